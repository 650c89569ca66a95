# Production is guaranteed half of the sandbox's 24 cores. Experiments may borrow them all.
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-configs
data:
  queues.yaml: |
    partitions:
      - name: default
        queues:
          - name: root
            submitacl: "*"
            queues:
              - name: production
                resources:
                  guaranteed: {vcore: 12}
                properties:
                  preemption.delay: 2s
              - name: experiments
