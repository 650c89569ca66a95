# A plain Job. The annotation makes a gang of as many pods as it runs at once.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  annotations:
    corral.io/gang: "true"
spec:
  completions: 3
  parallelism: 3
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
