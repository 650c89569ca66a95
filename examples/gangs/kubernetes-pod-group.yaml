# Kubernetes 1.37, with the GenericWorkload feature gate. In 1.36 the version is v1alpha2.
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata:
  name: align
spec:
  schedulingPolicy:
    gang: {minCount: 3}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: align
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations:
        corral.io/duration: 20s
    spec:
      schedulingGroup: {podGroupName: align}
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "20"]
          resources:
            requests: {cpu: "3", memory: 1Gi}
