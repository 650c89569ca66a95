# A Volcano PodGroup and its pods, as an operator in Volcano mode declares them.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: fit
spec:
  minMember: 3
  minTaskMember: {worker: 3}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fit
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations:
        scheduling.k8s.io/group-name: fit
        volcano.sh/task-spec: worker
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
