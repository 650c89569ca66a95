{{- if not (include "corral.isShadow" .) }}
{{- $yunikorn := lookup "apps/v1" "Deployment" .Release.Namespace "yunikorn-scheduler" }}
{{- if and (dig "spec" "replicas" 0 $yunikorn) (not (include "corral.isOurs" $yunikorn)) }}
{{- fail (printf "YuniKorn's scheduler is running, and two schedulers would overcommit nodes. Follow docs/switching.md, which stops it with: kubectl -n %s scale deployment yunikorn-scheduler --replicas=0" .Release.Namespace) }}
{{- end }}

{{- /* A single replica takes the Lease too: a rolling update runs two for a moment. */}}
{{- $args := list "run" "--leader-elect" (print "--auth=" .Values.auth.mode) }}
{{- if .Values.tls.secretName }}
{{- $args = concat $args (list "--tls-cert=/run/secrets/tls/tls.crt" "--tls-key=/run/secrets/tls/tls.key") }}
{{- end }}
{{- /* An upgrade with --reuse-values from an older chart has no `history`. */}}
{{- $history := .Values.history | default dict }}
{{- $claim := "" }}
{{- $env := list }}
{{- $podContexts := list .Values.podSecurityContext }}
{{- if dig "volume" "enabled" false $history }}
{{- if $history.secretName }}
{{- fail "history: give either secretName or volume.enabled, not both" }}
{{- end }}
{{- if gt (int .Values.replicaCount) 1 }}
{{- fail "history.volume: an SQLite file serves one replica. Set replicaCount to 1, or name PostgreSQL in history.secretName" }}
{{- end }}
{{- $claim = $history.volume.existingClaim | default "corral-history" }}
{{- $args = append $args "--history=sqlite:////var/lib/corral/history.db" }}
{{- $podContexts = prepend $podContexts (dict "fsGroup" 65532) }}
{{- else if $history.secretName }}
{{- $env = list (dict "name" "CORRAL_HISTORY" "valueFrom" (dict "secretKeyRef" (dict "name" $history.secretName "key" "url"))) }}
{{- end }}
{{- if and (or $claim $env) $history.retention }}
{{- $args = append $args (print "--history-retention=" $history.retention) }}
{{- end }}
{{- include "corral.workload" (dict
  "root" .
  "name" "corral-scheduler"
  "component" "yunikorn-scheduler"
  "values" .Values
  "podContexts" $podContexts
  "env" $env
  "claim" $claim
  "containerContexts" (list .Values.schedulerSecurityContext)
  "args" $args
  "port" 9080
  "portName" "http"
  "scheme" (ternary "HTTP" "HTTPS" (empty .Values.tls.secretName))
  "secrets" (dict "/run/secrets/tls" .Values.tls.secretName "/run/secrets/ldap" .Values.ldap.secretName)
) }}
---
apiVersion: v1
kind: Service
metadata:
  name: yunikorn-service
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "corral.labels" . | nindent 4 }}
    component: yunikorn-scheduler
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "corral.selector" "yunikorn-scheduler" | nindent 4 }}
  ports:
    - {name: yunikorn-core, port: {{ .Values.service.port }}, targetPort: http}
    {{- if and .Values.enableWebService (ne (int .Values.service.portWeb) (int .Values.service.port)) }}
    - {name: yunikorn-service, port: {{ .Values.service.portWeb }}, targetPort: http}
    {{- end }}
{{- end }}
