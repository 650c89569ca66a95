{{- if and .Values.embedAdmissionController (not (include "corral.isShadow" .)) }}
{{- $account := .Values.admissionController.serviceAccount }}
{{- if ne $account .Values.serviceAccount }}
{{- include "corral.serviceAccount" (list . $account) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: corral-admission
  labels: {{- include "corral.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
  # Kubernetes cannot restrict `create` by name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [yunikorn-admission-controller-mutations, yunikorn-admission-controller-validations]
    verbs: [get, list, watch, update, delete]
  # This role owns the webhook configurations.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [corral-admission]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: corral-admission
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "corral.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [yunikorn-defaults, yunikorn-configs]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [admission-controller-secrets]
    verbs: [get, list, watch, update]
{{- include "corral.bindings" (list . "corral-admission" $account) }}
{{- end }}
