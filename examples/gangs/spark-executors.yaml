# What the driver creates once it runs. A real one also makes itself their owner.
apiVersion: v1
kind: List
items:
  - &executor
    apiVersion: v1
    kind: Pod
    metadata:
      name: spark-pi-exec-1
      labels: &labels
        queue: root.default
        spark-app-name: spark-pi
        spark-app-selector: spark-5d1c0a7e93b84f26a1c47be08d2f6c39
        spark-role: executor
        sparkoperator.k8s.io/app-name: spark-pi
        sparkoperator.k8s.io/launched-by-spark-operator: "true"
      annotations: &annotations
        yunikorn.apache.org/task-group-name: spark-executor
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: spark-kubernetes-executor
          image: registry.k8s.io/pause:3.7
          resources:
            requests: {cpu: "2", memory: 4505Mi}
            limits: {memory: 4505Mi}
  - <<: *executor
    metadata: {name: spark-pi-exec-2, labels: *labels, annotations: *annotations}
  - <<: *executor
    metadata: {name: spark-pi-exec-3, labels: *labels, annotations: *annotations}
