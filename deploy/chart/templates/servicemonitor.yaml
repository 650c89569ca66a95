{{- if and .Values.serviceMonitor.enabled (not (include "corral.isShadow" .)) }}
{{- /* Each replica answers /metrics for itself. It would pass /ws/v1/metrics on to the leader. */}}
{{- $scheme := ternary "http" "https" (empty .Values.tls.secretName) }}
{{- $endpoint := dict "port" "yunikorn-core" "path" "/metrics" "scheme" $scheme }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: corral
  namespace: {{ .Release.Namespace | quote }}
  {{- $labels := include "corral.labels" . | fromYaml }}
  labels: {{- include "corral.overlay" (list $labels .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "corral.selector" "yunikorn-scheduler" | nindent 6 }}
  endpoints:
    - {{- include "corral.overlay" (list $endpoint .Values.serviceMonitor.endpoint) | nindent 6 }}
{{- end }}
