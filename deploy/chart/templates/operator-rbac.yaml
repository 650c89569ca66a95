{{- if not (include "corral.isShadow" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: corral-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "corral.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [corral-controls], verbs: [get, create, patch]}
{{- with .Values.operators }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: corral-operator
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "corral.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: corral-operator}
subjects: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
