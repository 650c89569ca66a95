{{- $used := list .Values.priorityClassName }}
{{- if .Values.embedAdmissionController }}
{{- $used = append $used .Values.admissionController.priorityClassName }}
{{- end }}
{{- $critical := list }}
{{- range list "system-cluster-critical" "system-node-critical" }}
{{- if has . $used }}{{ $critical = append $critical . }}{{ end }}
{{- end }}
{{- /* The value is absent after an upgrade with --reuse-values from a chart that lacked it. */}}
{{- if and $critical (dig "enabled" true (.Values.resourceQuota | default dict)) }}
# GKE admits pods of these classes only in a namespace that has a quota for them. The quota also
# counts other programs' pods, so it is too large ever to be reached.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: corral-{{ if include "corral.isShadow" . }}shadow-{{ end }}critical-pods
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "corral.labels" . | nindent 4 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $critical }}}
{{- end }}
