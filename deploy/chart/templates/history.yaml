{{- $volume := dig "volume" dict (.Values.history | default dict) }}
{{- if and $volume.enabled (not $volume.existingClaim) (not (include "corral.isShadow" .)) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: corral-history
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "corral.labels" . | nindent 4 }}
  annotations:
    # What was billed must outlive an uninstall.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $volume.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $volume.size | default "10Gi" | quote }}}
{{- end }}
