# One queue for each namespace, and the fullest node first.
partitions:
  - name: default
    nodesortpolicy: {type: binpacking}
    placementrules: [{name: tag, value: namespace, create: true}]
    queues: [{name: root, submitacl: "*"}]
