{{- if include "corral.isShadow" . }}
{{- range list "yunikorn-scheduler" "corral-scheduler" }}
{{- $found := lookup "apps/v1" "Deployment" $.Release.Namespace . }}
{{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) $.Release.Name }}
{{- fail (printf "This would remove the Deployment %s. Install the shadow as a release of its own, such as corral-shadow" .) }}
{{- end }}
{{- end }}
{{- if ne .Values.auth.mode "none" }}
{{- fail "A shadow cannot check tokens, since a review is not a read. Set auth.mode to none" }}
{{- end }}

{{- $args := list "run" "--shadow" }}
{{- with .Values.shadow.yunikorn }}
{{- $args = append $args (print "--yunikorn=" .) }}
{{- end }}
{{- if .Values.tls.secretName }}
{{- $args = concat $args (list "--tls-cert=/run/secrets/tls/tls.crt" "--tls-key=/run/secrets/tls/tls.key") }}
{{- end }}
{{- /* These may be YuniKorn's, whose account can write and whose port may be taken. */}}
{{- $own := dict "replicaCount" 1 "serviceAccount" "corral-shadow" "hostNetwork" false "deploymentName" "" }}
{{- include "corral.workload" (dict
  "root" .
  "name" "corral-shadow"
  "component" "corral-shadow"
  "values" (include "corral.overlay" (list (deepCopy .Values) $own) | fromYaml)
  "podContexts" (list .Values.podSecurityContext)
  "containerContexts" (list .Values.schedulerSecurityContext)
  "args" $args
  "port" 9080
  "portName" "http"
  "scheme" (ternary "HTTP" "HTTPS" (empty .Values.tls.secretName))
  "secrets" (dict "/run/secrets/tls" .Values.tls.secretName "/run/secrets/ldap" .Values.ldap.secretName)
) }}
---
{{- include "corral.serviceAccount" (list . "corral-shadow") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: corral-shadow
  labels: {{- include "corral.labels" . | nindent 4 }}
rules:
  {{- /* Whatever the scheduler watches. */}}
  {{- range (include "corral.schedulerRules" . | fromYaml).rules }}
  {{- if has "watch" .verbs }}
  - {{ set . "verbs" (list "list" "watch") | toJson }}
  {{- end }}
  {{- end }}
  # They tell a preemption from any other deletion.
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: corral-shadow
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "corral.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [yunikorn-defaults, yunikorn-configs, corral-controls]
    verbs: [list, watch]
{{- include "corral.bindings" (list . "corral-shadow" "corral-shadow") }}
{{- end }}
