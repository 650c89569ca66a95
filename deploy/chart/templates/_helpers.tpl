{{/* The labels of every object. */}}
{{- define "corral.labels" -}}
app: yunikorn
release: {{ .Release.Name | quote }}
app.kubernetes.io/name: corral
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/*
Selects the pods of a component. The admission controller leaves pods with `app: yunikorn` to the
default scheduler, and network policies that were written for YuniKorn still match.
*/}}
{{- define "corral.selector" -}}
app: yunikorn
component: {{ . }}
app.kubernetes.io/name: corral
{{- end }}

{{/* An image that is YuniKorn's, from an old values file, gives way to the default. A digest needs no tag. */}}
{{- define "corral.image" -}}
{{- $repository := .Values.image.repository }}
{{- $tag := .Values.image.tag | default "" | toJson | trimAll "\"" }}
{{- if include "corral.isYunikornImage" . }}
{{- $repository = "corral" }}
{{- $tag = "" }}
{{- end }}
{{- if or (not $tag) (hasPrefix "scheduler-" $tag) }}
{{- $tag = .Chart.AppVersion }}
{{- end }}
{{- $repository }}{{ if not (contains "@" $repository) }}:{{ $tag }}{{ end }}
{{- end }}

{{- define "corral.isYunikornImage" -}}
{{- $name := base .Values.image.repository }}
{{- if and (contains "yunikorn" $name) (not (contains "corral" $name)) }}true{{ end }}
{{- end }}

{{/* Takes a Deployment. Corral's may have been given the name of YuniKorn's. */}}
{{- define "corral.isOurs" -}}
{{- if eq (dig "spec" "selector" "matchLabels" "app.kubernetes.io/name" "" .) "corral" }}true{{ end }}
{{- end }}

{{/* The value is absent after an upgrade with --reuse-values from a chart that lacked it. */}}
{{- define "corral.isShadow" -}}
{{- if (.Values.shadow | default dict).enabled }}true{{ end }}
{{- end }}

{{- define "corral.listenHost" -}}
{{- if contains ":" .Values.listenAddress }}[{{ .Values.listenAddress }}]
{{- else }}{{ .Values.listenAddress }}
{{- end }}
{{- end }}

{{/* The data of yunikorn-defaults. Older charts of YuniKorn had values for some of its keys. */}}
{{- define "corral.defaults" -}}
{{- $given := dict "queues.yaml" .Values.configuration "service.placeholderImage" .Values.placeHolderImage }}
{{- range list "processNamespaces" "bypassNamespaces" "labelNamespaces" "noLabelNamespaces" }}
{{- $_ := set $given (print "admissionController.filtering." .) (index $.Values.admissionController .) }}
{{- end }}
{{- $data := dict }}
{{- range list $given (.Values.yunikornDefaults | default dict) }}
{{- range $key, $value := . }}
{{- if kindIs "string" $value }}
{{- $_ := set $data $key $value }}
{{- else if not (kindIs "invalid" $value) }}
{{- /* toString would turn 1000000 into 1e+06. */}}
{{- $_ := set $data $key (toJson $value) }}
{{- end }}
{{- end }}
{{- end }}
{{- toYaml $data }}
{{- end }}

{{- define "corral.admissionService" -}}
{{- $defaults := include "corral.defaults" . | fromYaml }}
{{- get $defaults "admissionController.webHook.amServiceName" | trim | default "yunikorn-admission-controller-service" }}
{{- end }}

{{/*
Takes the root and a name. An account that something else made is used as it is. YuniKorn's chart
makes its accounts in hooks, and a rollback to it needs them to be still there.
*/}}
{{- define "corral.serviceAccount" -}}
{{- $root := first . }}
{{- $found := lookup "v1" "ServiceAccount" $root.Release.Namespace (last .) }}
{{- $owner := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found }}
{{- if or (not $found) (eq $owner $root.Release.Name) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ last . | quote }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels: {{- include "corral.labels" $root | nindent 4 }}
{{- end }}
{{- end }}

{{/* Takes the root, a name and a ServiceAccount. Binds the ClusterRole and the Role of that name. */}}
{{- define "corral.bindings" -}}
{{- $root := first . }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ index $ 1 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $root.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "corral.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ index $ 1 }}}
subjects:
  - kind: ServiceAccount
    name: {{ last $ | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}
{{- end }}

{{/* Takes maps, and lays each over those before it, field by field. null removes a field. */}}
{{- define "corral.overlay" -}}
{{- $result := first . }}
{{- range rest . }}
{{- range $key, $value := . }}
{{- if kindIs "invalid" $value }}
{{- $_ := unset $result $key }}
{{- else }}
{{- $_ := set $result $key $value }}
{{- end }}
{{- end }}
{{- end }}
{{- toYaml $result }}
{{- end }}
