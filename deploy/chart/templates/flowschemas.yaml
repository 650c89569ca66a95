{{- if and .Values.flowSchema.enabled (not (include "corral.isShadow" .)) }}
{{- $namespace := quote .Release.Namespace }}
# A backlog of bindings must not delay the renewal of the Lease.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: corral-leader-election
  labels: {{- include "corral.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 210
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {namespace: {{ $namespace }}, name: {{ quote .Values.serviceAccount }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ $namespace }}]
          verbs: [get, create, update]
---
# Without this, Corral would queue with every other ServiceAccount in workload-low.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: corral
  labels: {{- include "corral.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 810
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {namespace: {{ $namespace }}, name: {{ quote .Values.serviceAccount }}}
        {{- if .Values.embedAdmissionController }}
        - kind: ServiceAccount
          serviceAccount: {namespace: {{ $namespace }}, name: {{ quote .Values.admissionController.serviceAccount }}}
        {{- end }}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true, verbs: ["*"]}
{{- end }}
