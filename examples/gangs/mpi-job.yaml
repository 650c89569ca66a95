# The launcher is created once the workers are ready. A placeholder holds its room until then.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: solve
  annotations:
    corral.io/gang: "true"
spec:
  launcherCreationPolicy: WaitForWorkersReady
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template: &pod
        metadata:
          annotations:
            corral.io/duration: 20s
        spec:
          schedulerName: yunikorn
          containers:
            - name: main
              image: busybox:1.37
              command: [sleep, "20"]
              resources:
                requests: {cpu: "3", memory: 1Gi}
    Worker:
      replicas: 2
      template: *pod
