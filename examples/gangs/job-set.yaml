# A JobSet of the shape that Kubeflow Trainer makes. The download runs alone. Then the nodes
# start together, and a placeholder holds the launcher's room until they are ready.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: tune
  annotations:
    corral.io/gang: "true"
spec:
  replicatedJobs:
    - name: download
      template:
        spec:
          completions: 1
          parallelism: 1
          template:
            metadata:
              annotations:
                corral.io/duration: 5s
            spec:
              schedulerName: yunikorn
              restartPolicy: Never
              containers:
                - name: main
                  image: busybox:1.37
                  command: [sleep, "5"]
                  resources:
                    requests: {cpu: "3", memory: 1Gi}
    - name: node
      dependsOn: [{name: download, status: Complete}]
      template:
        spec:
          completions: 2
          parallelism: 2
          template:
            metadata:
              annotations:
                corral.io/duration: 20s
            spec:
              schedulerName: yunikorn
              restartPolicy: Never
              containers:
                - name: main
                  image: busybox:1.37
                  command: [sleep, "20"]
                  resources:
                    requests: {cpu: "3", memory: 1Gi}
    - name: launcher
      dependsOn: [{name: node, status: Ready}]
      template:
        spec:
          completions: 1
          parallelism: 1
          template:
            metadata:
              annotations:
                corral.io/duration: 10s
            spec:
              schedulerName: yunikorn
              restartPolicy: Never
              containers:
                - name: main
                  image: busybox:1.37
                  command: [sleep, "10"]
                  resources:
                    requests: {cpu: "3", memory: 1Gi}
