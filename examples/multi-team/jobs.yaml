# Asks for 12 cores: the 6 that its queue is guaranteed, and 6 more while there is room.
apiVersion: batch/v1
kind: Job
metadata:
  name: nightly-etl
spec:
  completions: 6
  parallelism: 6
  template:
    metadata:
      labels:
        yunikorn.apache.org/app-id: nightly-etl
        yunikorn.apache.org/queue: root.analytics.etl
      annotations:
        yunikorn.apache.org/user.info: '{"user": "loader", "groups": ["analytics"]}'
        corral.io/duration: 60s
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: "2", memory: 8Gi}
---
# The limit of 4 cores for each analyst runs two of these four pods at a time.
apiVersion: batch/v1
kind: Job
metadata:
  name: adhoc-query
spec:
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels:
        yunikorn.apache.org/app-id: adhoc-query
        yunikorn.apache.org/queue: root.analytics.adhoc
      annotations:
        yunikorn.apache.org/user.info: '{"user": "analyst", "groups": ["analytics"]}'
        corral.io/duration: 60s
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: "2", memory: 4Gi}
---
# Asks for 40 cores. Its queue's max lets at most 16 pods run at once.
apiVersion: batch/v1
kind: Job
metadata:
  name: parameter-sweep
spec:
  completions: 20
  parallelism: 20
  template:
    metadata:
      labels:
        yunikorn.apache.org/app-id: parameter-sweep
        yunikorn.apache.org/queue: root.research
      annotations:
        yunikorn.apache.org/user.info: '{"user": "scientist", "groups": ["research"]}'
        corral.io/duration: 60s
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: "2", memory: 4Gi}
---
# Names no queue, so it lands in root.guests.<namespace>, where two pods fit at a time.
apiVersion: batch/v1
kind: Job
metadata:
  name: visitor
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      labels:
        yunikorn.apache.org/app-id: visitor
      annotations:
        yunikorn.apache.org/user.info: '{"user": "visitor", "groups": ["visitors"]}'
        corral.io/duration: 60s
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: work
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: "1", memory: 1Gi}
