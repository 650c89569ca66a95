# Small pods that ask for nothing. They spread, and leave no node in block east whole.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  completions: 5
  parallelism: 5
  completionMode: Indexed
  template:
    metadata:
      labels:
        yunikorn.apache.org/app-id: sweep
        yunikorn.apache.org/queue: root.experiments
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      nodeSelector: {example.com/block: east}
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: "1"}
