{{- if not (include "corral.isShadow" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-defaults
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "corral.labels" . | nindent 4 }}
  annotations:
    {{- /* A scheduler that is still stopping must not fall back to queues with no limits. */}}
    helm.sh/resource-policy: keep
data: {{- include "corral.defaults" . | nindent 2 }}
{{- end }}
