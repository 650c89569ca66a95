# A driver as Spark Operator submits it with `batchScheduler: yunikorn`. It alone declares the
# gang. Its executors do not exist yet, so each gets a placeholder.
apiVersion: v1
kind: Pod
metadata:
  name: spark-pi-driver
  labels:
    queue: root.default
    spark-app-name: spark-pi
    spark-app-selector: spark-5d1c0a7e93b84f26a1c47be08d2f6c39
    spark-role: driver
    sparkoperator.k8s.io/app-name: spark-pi
    sparkoperator.k8s.io/launched-by-spark-operator: "true"
  annotations:
    yunikorn.apache.org/task-group-name: spark-driver
    yunikorn.apache.org/task-groups: >-
      [{"name": "spark-driver", "minMember": 1, "minResource": {"cpu": "1", "memory": "896Mi"}},
       {"name": "spark-executor", "minMember": 3, "minResource": {"cpu": "2", "memory": "4505Mi"}}]
spec:
  schedulerName: yunikorn
  restartPolicy: Never
  containers:
    - name: spark-kubernetes-driver
      image: registry.k8s.io/pause:3.7
      resources:
        requests: {cpu: "1", memory: 896Mi}
        limits: {memory: 896Mi}
