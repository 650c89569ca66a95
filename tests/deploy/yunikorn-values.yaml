# Every value of YuniKorn's chart, as somebody who runs it might have set them.
image: {repository: apache/yunikorn, tag: scheduler-1.9.0, pullPolicy: Always}
pluginImage: {repository: apache/yunikorn, tag: scheduler-plugin-1.9.0}
imagePullSecrets: [mirror]
serviceAccount: batch
hostNetwork: true
nodeSelector: {pool: system}
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: fast, operator: Exists}]}}
priorityClassName: system-cluster-critical
podLabels: {team: platform}
podAnnotations: {prometheus.io/scrape: "true"}
podSecurityContext: {runAsUser: 4444}
schedulerSecurityContext: {readOnlyRootFilesystem: false}
webSecurityContext: {}
resources:
  requests: {cpu: 1, memory: 2Gi}
  limits: {cpu: 4, memory: 4Gi}
goMemoryLimitPercentage: 80
goGC: 100
service: {type: NodePort, port: 8080, portWeb: 8889}
ingress:
  enabled: true
  ingressClassName: internal
  annotations: {}
  hosts: [{host: batch.example.com, paths: [], pathType: Prefix}]
  tls: [{secretName: batch, hosts: [batch.example.com]}]
web:
  image: {repository: apache/yunikorn, tag: web-1.9.0}
  resources: {requests: {cpu: 100m}}
embedAdmissionController: true
enableSchedulerPlugin: false
enableWebService: true
userLabelKey: yunikorn.apache.org/username
configuration: null
operatorPlugins: null
placeHolderImage: example.invalid/pause
admissionController:
  replicaCount: 1
  serviceAccount: batch-admission
  image: {repository: apache/yunikorn, tag: admission-1.9.0}
  hostNetwork: true
  resources: {limits: {cpu: 500m, memory: 500Mi}}
  goMemoryLimitPercentage: 80
  goGC: 100
  nodeSelector: {pool: edge}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  service: {type: ClusterIP}
  processNamespaces: ^spark-
  bypassNamespaces: ^old$
  labelNamespaces: null
  noLabelNamespaces: null
yunikornDefaults:
  admissionController.filtering.bypassNamespaces: ""
  admissionController.webHook.amServiceName: batch-webhook
  event.ringBufferCapacity: 1000000
  service.disableGangScheduling: false
  queues.yaml: |
    partitions:
      - name: default
        queues:
          - {name: root, submitacl: "*"}
