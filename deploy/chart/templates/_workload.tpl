{{/*
The Deployment and the disruption budget of either program. It takes a map:

  root             the chart's context
  name, component  the objects' default name, and their `component` label
  values           the values that both programs have, such as `resources`
  podContexts, containerContexts
                   lists of security contexts, to lay over the chart's own
  args             after which come those that both programs take
  port, portName, scheme
  secrets          the name of a Secret to mount, or "", by directory
  env, claim       optional: more variables, and a claim to mount at /var/lib/corral
*/}}
{{- define "corral.workload" -}}
{{- $root := .root }}
{{- $values := .values }}
{{- $name := $values.deploymentName | default .name }}
{{- $found := lookup "apps/v1" "Deployment" $root.Release.Namespace $name }}
{{- if and $found (not (include "corral.isOurs" $found)) }}
{{- fail (printf "deploymentName: the Deployment %s is not Corral's, and its selector cannot be changed. Switch as docs/switching.md says, and set deploymentName in a later upgrade." $name) }}
{{- end }}
{{- $selector := include "corral.selector" .component }}
{{- $volumes := $values.extraVolumes | default list }}
{{- $mounts := $values.extraVolumeMounts | default list }}
{{- with .claim }}
{{- $volumes = append $volumes (dict "name" "history" "persistentVolumeClaim" (dict "claimName" .)) }}
{{- $mounts = append $mounts (dict "name" "history" "mountPath" "/var/lib/corral") }}
{{- end }}
{{- range $directory, $secret := .secrets }}
{{- if $secret }}
{{- $volumes = append $volumes (dict "name" (base $directory) "secret" (dict "secretName" $secret)) }}
{{- $mounts = append $mounts (dict "name" (base $directory) "mountPath" $directory "readOnly" true) }}
{{- end }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name | quote }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- include "corral.labels" $root | nindent 4 }}
    component: {{ .component }}
spec:
  replicas: {{ $values.replicaCount }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  strategy:
    {{- if .claim }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    {{- if $values.hostNetwork }}
    {{- /* A new replica may need the port of the one that it replaces. */}}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
    {{- end }}
  template:
    metadata:
      {{- $labels := merge (fromYaml $selector) (include "corral.labels" $root | fromYaml) }}
      labels: {{- merge $labels ($values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $values.serviceAccount | quote }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      {{- if $values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with $root.Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ if kindIs "string" . }}{{ quote . }}{{ else }}{{ quote .name }}{{ end }}
        {{- end }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" "topologySpreadConstraints" }}
      {{- with index $values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if not $values.topologySpreadConstraints }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
          matchLabelKeys: [pod-template-hash]
      {{- end }}
      {{- $pod := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
      securityContext: {{- include "corral.overlay" (prepend .podContexts $pod) | nindent 8 }}
      containers:
        - name: {{ $values.containerName | default "corral" | quote }}
          image: {{ include "corral.image" $root | quote }}
          imagePullPolicy: {{ $root.Values.image.pullPolicy }}
          args:
            {{- range .args }}
            - {{ quote . }}
            {{- end }}
            - "--listen={{ include "corral.listenHost" $root }}:{{ .port }}"
            {{- range $root.Values.schedulerNames }}
            - {{ print "--scheduler-name=" . | quote }}
            {{- end }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- with concat (.env | default list) ($values.extraEnv | default list) }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: {{ .portName }}, containerPort: {{ .port }}}
          startupProbe:
            httpGet: {path: /healthz, port: {{ .portName }}, scheme: {{ .scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: {{ .portName }}, scheme: {{ .scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: {{ .portName }}, scheme: {{ .scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            {{- /* Time to leave the Service before the port closes. */}}
            preStop: {exec: {command: [sleep, "5"]}}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with $values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- $container := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
          securityContext: {{- include "corral.overlay" (prepend .containerContexts $container) | nindent 12 }}
          {{- with $mounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if $root.Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels: {{- include "corral.labels" $root | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
