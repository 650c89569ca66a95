{{- if eq .Values.auth.mode "kubernetes" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: corral-viewer
  labels: {{- include "corral.labels" . | nindent 4 }}
rules:
  - {nonResourceURLs: [/ws/v1/*, /corral/api/*, /metrics], verbs: [get]}
  # It checks a file, and changes nothing.
  - {nonResourceURLs: [/ws/v1/validate-conf], verbs: [post]}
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
