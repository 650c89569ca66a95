# Each team gets a guarantee, which it can preempt for. The sandbox queue goes.
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: analytics
            resources:
              guaranteed: {vcore: 32, memory: 128Gi}
          - name: etl
            resources:
              guaranteed: {vcore: 64, memory: 256Gi}
          - name: research
            resources:
              guaranteed: {vcore: 96, memory: 512Gi}
