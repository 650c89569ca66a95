{{- range $component, $account := dict "yunikorn-scheduler" "yunikorn-admin" "yunikorn-admission-controller" "yunikorn-admission-controller" }}
{{- $labels := dict "app" "yunikorn" "component" $component "release" $.Release.Name | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  annotations: {helm.sh/hook: pre-install}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $component }}
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace }}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $component }}}
spec:
  replicas: 1
  selector: {matchLabels: {{ $labels }}}
  template:
    metadata: {labels: {{ $labels }}}
    spec:
      serviceAccountName: {{ $account }}
      containers: [{name: main, image: example.invalid/yunikorn}]
---
{{- end }}
apiVersion: v1
kind: Service
metadata: {name: yunikorn-service}
spec:
  selector: {app: yunikorn, component: yunikorn-scheduler, release: {{ .Release.Name }}}
  ports:
    - {name: yunikorn-core, port: 9080, targetPort: http1}
    - {name: yunikorn-service, port: 9889, targetPort: http2}
---
apiVersion: v1
kind: Service
metadata: {name: yunikorn-admission-controller-service}
spec:
  selector: {app: yunikorn, component: yunikorn-admission-controller, release: {{ .Release.Name }}}
  ports: [{port: {{ .Values.admissionController.service.port }}, targetPort: webhook-api}]
---
apiVersion: v1
kind: Secret
metadata: {name: admission-controller-secrets}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-defaults
  annotations: {helm.sh/resource-policy: keep}
data: {{ toJson .Values.yunikornDefaults }}
