# A values file of YuniKorn's chart works here. docs/installing.md lists what it ignores.

# The scheduler and the admission controller run one image, which you build from the Dockerfile.
image:
  repository: corral
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The keys of the ConfigMap yunikorn-defaults, such as queues.yaml and log.level.
yunikornDefaults: {}

# The values of spec.schedulerName to answer to. The admission controller gives pods the first.
schedulerNames: [yunikorn, corral]

# Where both programs listen. "::" suits IPv6 and dual-stack clusters.
listenAddress: 0.0.0.0

# The scheduler. One replica leads, and the others stand by.
replicaCount: 2
serviceAccount: yunikorn-admin
hostNetwork: false
resources:
  requests: {cpu: 200m, memory: 1Gi}
  limits: {memory: 2Gi}
nodeSelector: {}
tolerations: []
affinity: {}
# Default: replicas prefer different nodes.
topologySpreadConstraints: []
# Set it above your batch jobs', or a full cluster has no room for a new replica.
priorityClassName: ""
podLabels: {}
podAnnotations: {}
# Both are laid over a context that meets the restricted Pod Security level. null removes a field.
podSecurityContext: {}
schedulerSecurityContext: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

auth:
  # none: whoever reaches the Service may read the API and the UI.
  # kubernetes: they need a bearer token, and a binding to the ClusterRole corral-viewer.
  mode: none
  # The subjects of that binding, such as {kind: Group, name: platform}.
  viewers: []
tls:
  # A Secret with tls.crt and tls.key. With it, both ports of the Service speak HTTPS.
  secretName: ""
ldap:
  # A Secret with the settings of the ldap group resolver.
  secretName: ""

# Both ports of yunikorn-service lead to the same server, with the API and the UI.
service:
  type: ClusterIP
  port: 9080
  portWeb: 9889
  annotations: {}
# false leaves portWeb out.
enableWebService: true

ingress:
  enabled: false
  ingressClassName: ""
  annotations: {}
  # Such as {host: corral.example.com, paths: [/], pathType: Prefix}.
  hosts: []
  # For hosts that name none.
  pathType: Prefix
  tls: []

serviceMonitor:
  enabled: false
  labels: {}
  # Further fields of its endpoint, such as authorization and tlsConfig.
  endpoint:
    interval: 30s

podDisruptionBudget:
  enabled: true

# Gives Corral the same share of a busy API server as kube-scheduler has.
flowSchema:
  enabled: true

# Made only for a priority class of the system, which GKE admits only under a ResourceQuota.
resourceQuota:
  enabled: true

embedAdmissionController: true
admissionController:
  # Whether pods are admitted (Ignore) or refused (Fail) while no replica answers.
  failurePolicy: Ignore
  timeoutSeconds: 10
  # Pods and workloads in other namespaces are neither changed nor checked.
  namespaceSelector: {}
  service:
    type: ClusterIP
    port: 443

  replicaCount: 2
  serviceAccount: yunikorn-admission-controller
  # Set it if the API server cannot reach pods' addresses. Each replica then needs its own node.
  hostNetwork: false
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  podSecurityContext: {}
  securityContext: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
