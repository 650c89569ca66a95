{{- if and .Values.embedAdmissionController (not (include "corral.isShadow" .)) }}
{{- $values := .Values.admissionController }}
{{- /* The controller registers its own webhooks. Kubernetes deletes them with their owner. */}}
{{- $args := list "admission"
  "--owner-cluster-role=corral-admission"
  (print "--scheduler-service-account=" .Values.serviceAccount)
  (print "--service-port=" $values.service.port)
  (print "--failure-policy=" $values.failurePolicy)
  (print "--timeout-seconds=" $values.timeoutSeconds)
}}
{{- with $values.namespaceSelector }}
{{- $args = append $args (print "--namespace-selector=" (toJson .)) }}
{{- end }}
{{- include "corral.workload" (dict
  "root" .
  "name" "corral-admission"
  "component" "yunikorn-admission-controller"
  "values" $values
  "podContexts" (list .Values.admissionPodSecurityContext $values.podSecurityContext)
  "containerContexts" (list .Values.admissionContainerSecurityContext $values.securityContext)
  "args" $args
  "port" 9089
  "portName" "webhook-api"
  "scheme" "HTTPS"
) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "corral.admissionService" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "corral.labels" . | nindent 4 }}
    component: yunikorn-admission-controller
spec:
  type: {{ $values.service.type }}
  {{- /* YuniKorn's pods match too, so that they answer during a switch until ours are ready. */}}
  selector:
    app: yunikorn
    component: yunikorn-admission-controller
  ports:
    - {port: {{ $values.service.port }}, targetPort: webhook-api}
---
{{- /* The controller fills it. With no `data` here, an upgrade leaves the certificates alone. */}}
apiVersion: v1
kind: Secret
metadata:
  name: admission-controller-secrets
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "corral.labels" . | nindent 4 }}
type: Opaque
{{- end }}
