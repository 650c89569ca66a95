{{- if eq .Values.auth.mode "kubernetes" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: corral-viewer
  labels: {{- include "corral.labels" . | nindent 4 }}
rules:
  - {nonResourceURLs: [/ws/v1/*, /api/v1/*], verbs: [get]}
{{- with .Values.auth.viewers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: corral-viewer
  labels: {{- include "corral.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: corral-viewer}
subjects: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
