# Four ranks that are of no use apart. The Job creates them together, so they need no placeholders.
# If they still lack room a minute after the first could have run, they fail.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels:
        yunikorn.apache.org/app-id: train
        yunikorn.apache.org/queue: root.default
      annotations:
        yunikorn.apache.org/task-group-name: ranks
        yunikorn.apache.org/task-groups: >-
          [{"name": "ranks", "minMember": 4, "minResource": {"cpu": "4", "memory": "8Gi"}}]
        yunikorn.apache.org/schedulingPolicyParameters: >-
          placeholderTimeoutInSeconds=60 gangSchedulingStyle=Hard
        corral.io/duration: 20s
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: rank
          image: busybox:1.37
          command: [sleep, "20"]
          resources:
            requests: {cpu: "4", memory: 8Gi}
