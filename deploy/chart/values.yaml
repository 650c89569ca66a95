# A values file of YuniKorn's chart works here. docs/installing.md lists what it ignores.
# `make docs` builds the manual's table from this file. A comment describes the values below it.

# The image of both programs, which you build. The tag defaults to Corral's version, and a
# repository that ends in @sha256:DIGEST takes none.
image:
  repository: corral
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

shadow:
  # Install only a shadow, as a release of its own beside YuniKorn's.
  enabled: false
  # YuniKorn's REST API, for the shadow to compare with, or "".
  yunikorn: http://yunikorn-service:9080

# The keys of the ConfigMap yunikorn-defaults.
yunikornDefaults: {}

# The names to answer to. Pods are given the first.
schedulerNames: [yunikorn, corral]

# Use "::" on IPv6 and dual-stack clusters.
listenAddress: 0.0.0.0

# For tools that look for `yunikorn-scheduler` and `yunikorn-scheduler-k8s`. Set them after a switch.
deploymentName: corral-scheduler
containerName: corral
# The scheduler's pods. CPU has no limit, since throttling delays decisions.
replicaCount: 2
serviceAccount: yunikorn-admin
resources:
  requests: {cpu: 200m, memory: 1Gi}
  limits: {memory: 2Gi}
# Each replica then needs its own node.
hostNetwork: false
# Set it above your jobs', or a full cluster has no room for a new replica.
priorityClassName: ""
# As in a pod. By default, replicas prefer different nodes.
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# Laid over a restricted context. null removes a field.
podSecurityContext: {}
schedulerSecurityContext: {}

# The mode kubernetes asks for tokens, and binds the ClusterRole corral-viewer to viewers such as
# {kind: Group, name: platform}.
auth:
  mode: none
  viewers: []
# Who may hold, boost, move and pause, such as {kind: Group, name: platform}.
operators: []
# A Secret with tls.crt and tls.key, for HTTPS on both ports.
tls:
  secretName: ""
# A Secret with the settings of the ldap group resolver.
ldap:
  secretName: ""

# Where usage is kept. With neither a Secret nor a volume, it is in memory.
history:
  # A Secret whose key `url` is postgresql://USER:PASSWORD@HOST/DATABASE.
  secretName: ""
  # An SQLite file on a claim that the chart makes, or on yours. It needs `replicaCount: 1`.
  volume:
    enabled: false
    size: 10Gi
    storageClassName: ""
    existingClaim: ""
  # How long it is kept.
  retention: 400d

# Both ports of yunikorn-service serve the API and the UI.
service:
  type: ClusterIP
  port: 9080
  portWeb: 9889
  annotations: {}
# false leaves portWeb out.
enableWebService: true

# Each host is {host, paths, pathType}.
ingress:
  enabled: false
  ingressClassName: ""
  annotations: {}
  hosts: []
  pathType: Prefix
  tls: []

# For the Prometheus Operator. With tokens the endpoint needs authorization, and with TLS tlsConfig.
serviceMonitor:
  enabled: false
  labels: {}
  endpoint: {interval: 30s}

# Lets the scheduler patch nodes and pods, which it needs for GPUs that HAMi shares.
hami:
  enabled: false

# A drain takes one replica at a time.
podDisruptionBudget:
  enabled: true

# Gives Corral kube-scheduler's share of a busy API server.
flowSchema:
  enabled: true

# Made only for a system priority class, which GKE admits only under a quota. It limits nothing.
resourceQuota:
  enabled: true

# Without it, pods must name the scheduler, and can claim any user.
embedAdmissionController: true
admissionController:
  # Whether pods are admitted (Ignore) or refused (Fail) while no replica answers.
  failurePolicy: Ignore
  timeoutSeconds: 10
  # Other namespaces are neither changed nor checked.
  namespaceSelector: {}
  # Set it if the API server cannot reach pods, as on EKS with an overlay network.
  hostNetwork: false

  # As for the scheduler.
  service:
    type: ClusterIP
    port: 443
  replicaCount: 2
  deploymentName: corral-admission
  containerName: corral
  serviceAccount: yunikorn-admission-controller
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  podLabels: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podSecurityContext: {}
  securityContext: {}
