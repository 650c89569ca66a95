# The cluster of a RayJob, as KubeRay creates it with `ray.io/gang-scheduling-enabled`. Every pod
# declares the gang. The GPU group scales from zero, and the submitter's pod comes later, so only
# that one gets a placeholder.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata:
      name: tune-head
      labels:
        applicationId: tune
        queue: root.default
        ray.io/cluster: tune
        ray.io/group: headgroup
        ray.io/node-type: head
      annotations:
        yunikorn.apache.org/task-group-name: headgroup
        yunikorn.apache.org/task-groups: &groups >-
          [{"name": "headgroup", "minMember": 1, "minResource": {"cpu": "1", "memory": "2Gi"}},
           {"name": "cpu-group", "minMember": 2, "minResource": {"cpu": "3", "memory": "4Gi"}},
           {"name": "gpu-group", "minMember": 0, "minResource": {"cpu": "4", "nvidia.com/gpu": "1"}},
           {"name": "submittergroup", "minMember": 1, "minResource": {"cpu": "500m", "memory": "200Mi"}}]
    spec:
      schedulerName: yunikorn
      containers:
        - name: ray-head
          image: registry.k8s.io/pause:3.7
          resources:
            limits: {cpu: "1", memory: 2Gi}
  - &worker
    apiVersion: v1
    kind: Pod
    metadata:
      name: tune-cpu-group-worker-1
      labels: &labels
        applicationId: tune
        queue: root.default
        ray.io/cluster: tune
        ray.io/group: cpu-group
        ray.io/node-type: worker
      annotations: &annotations
        yunikorn.apache.org/task-group-name: cpu-group
        yunikorn.apache.org/task-groups: *groups
    spec:
      schedulerName: yunikorn
      initContainers:
        - name: wait-gcs-ready
          image: busybox:1.37
          command: ["true"]
          resources:
            limits: {cpu: 200m, memory: 256Mi}
      containers:
        - name: ray-worker
          image: registry.k8s.io/pause:3.7
          resources:
            limits: {cpu: "3", memory: 4Gi}
  - <<: *worker
    metadata: {name: tune-cpu-group-worker-2, labels: *labels, annotations: *annotations}
