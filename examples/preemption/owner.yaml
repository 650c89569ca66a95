# Asks for the 12 cores that its queue is guaranteed. Each pod needs two victims.
apiVersion: batch/v1
kind: Job
metadata:
  name: report
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      labels:
        yunikorn.apache.org/app-id: report
        yunikorn.apache.org/queue: root.production
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: "4"}
