# It names no level, so its queue's preference for one rack applies.
apiVersion: batch/v1
kind: Job
metadata:
  name: tune
spec:
  completions: 2
  parallelism: 2
  completionMode: Indexed
  template:
    metadata:
      labels:
        yunikorn.apache.org/app-id: tune
        yunikorn.apache.org/queue: root.training
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: "4"}
