# Nobody has a guarantee, so whoever comes first keeps the cluster.
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: analytics
          - name: etl
          - name: research
          - name: sandbox
