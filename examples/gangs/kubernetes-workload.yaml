# Kubernetes 1.35, with the GenericWorkload feature gate.
apiVersion: scheduling.k8s.io/v1alpha1
kind: Workload
metadata:
  name: fold
spec:
  podGroups:
    - name: ranks
      policy:
        gang: {minCount: 3}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fold
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations:
        corral.io/duration: 20s
    spec:
      workloadRef: {name: fold, podGroup: ranks}
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "20"]
          resources:
            requests: {cpu: "3", memory: 1Gi}
