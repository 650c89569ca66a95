{{- if and .Values.ingress.enabled (not (include "corral.isShadow" .)) }}
{{- $ingress := .Values.ingress }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: corral
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "corral.labels" . | nindent 4 }}
  {{- with $ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.ingressClassName }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tls }}
  tls: {{- toYaml . | nindent 4 }}
  {{- end }}
  rules:
    {{- range $rule := $ingress.hosts | default nil | required "ingress.enabled needs at least one entry in ingress.hosts" }}
    - host: {{ $rule.host | default "" | quote }}
      http:
        paths:
          {{- range $rule.paths | default (list "/") }}
          - path: {{ quote . }}
            pathType: {{ $rule.pathType | default $ingress.pathType | default "Prefix" }}
            backend:
              service:
                name: yunikorn-service
                port: {number: {{ ternary $.Values.service.portWeb $.Values.service.port $.Values.enableWebService }}}
          {{- end }}
    {{- end }}
{{- end }}
