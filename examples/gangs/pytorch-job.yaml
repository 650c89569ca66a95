# A PyTorchJob of Kubeflow's training operator, which needs no gang scheduler to be configured.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: vision
  annotations:
    corral.io/gang: "true"
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        metadata:
          annotations:
            corral.io/duration: 20s
        spec:
          schedulerName: yunikorn
          restartPolicy: Never
          containers:
            - name: pytorch
              image: busybox:1.37
              command: [sleep, "20"]
              resources:
                requests: {cpu: "3", memory: 1Gi}
    Worker:
      replicas: 2
      template: *pod
