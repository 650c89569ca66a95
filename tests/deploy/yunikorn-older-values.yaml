# Values that some of YuniKorn's charts have and others lack, or that files have kept from earlier.
replicaCount: 1
goMemoryLimit: 1GiB
admissionControllerReplicaCount: 3
admissionControllerServiceAccount: gatekeeper
admissionPodSecurityContext: {runAsUser: 5555}
admissionContainerSecurityContext: {runAsGroup: 6666, readOnlyRootFilesystem: false}
admissionController:
  goMemoryLimit: 100MiB
  securityContext: {runAsGroup: 7777}
ingress:
  enabled: true
  hosts: [{host: batch.example.com, paths: []}]
  pathType: ImplementationSpecific
