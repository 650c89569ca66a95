# A PodGroup and its pods, as MPI Operator declares them with `--gang-scheduling=yunikorn`.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: solver
spec:
  minMember: 3
---
apiVersion: batch/v1
kind: Job
metadata:
  name: solver
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: solver
      annotations:
        corral.io/duration: 20s
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: mpi
          image: busybox:1.37
          command: [sleep, "20"]
          resources:
            requests: {cpu: "2", memory: 1Gi}
