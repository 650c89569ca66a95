# Borrows all 24 cores. Its budget lets four of its twelve pods be evicted.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  completions: 12
  parallelism: 12
  # Without this, each eviction counts towards the backoffLimit of 6.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      labels:
        yunikorn.apache.org/app-id: sweep
        yunikorn.apache.org/queue: root.experiments
      annotations:
        corral.io/termination-delay: 2s
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: "2"}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sweep
spec:
  minAvailable: 8
  selector:
    matchLabels:
      yunikorn.apache.org/app-id: sweep
