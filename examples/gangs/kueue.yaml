# A Kueue pod group. The pods say it all, so it needs no definition.
apiVersion: batch/v1
kind: Job
metadata:
  name: render
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      labels:
        kueue.x-k8s.io/pod-group-name: render
      annotations:
        kueue.x-k8s.io/pod-group-total-count: "3"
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
