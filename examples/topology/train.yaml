# Three whole nodes, which must be in one rack. The annotation also makes the Job a gang.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completions: 3
  parallelism: 3
  completionMode: Indexed
  template:
    metadata:
      labels:
        yunikorn.apache.org/app-id: train
        yunikorn.apache.org/queue: root.training
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: "8"}
