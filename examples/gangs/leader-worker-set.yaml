# The workers are created once the leader is ready. Placeholders hold their room until then.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serve
spec:
  replicas: 1
  startupPolicy: LeaderReady
  leaderWorkerTemplate:
    size: 3
    workerTemplate:
      spec:
        schedulerName: yunikorn
        containers:
          - name: main
            image: busybox:1.37
            command: [sleep, "infinity"]
            resources:
              requests: {cpu: "3", memory: 1Gi}
