# Two levels, top first. Training may take back 32 cores, and its Jobs prefer one rack.
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-configs
data:
  corral.topology.levels: example.com/block,example.com/rack
  queues.yaml: |
    partitions:
      - name: default
        queues:
          - name: root
            submitacl: "*"
            queues:
              - name: training
                resources:
                  guaranteed: {vcore: 32}
                properties:
                  preemption.delay: 2s
                  corral.gang.jobs: "true"
                  corral.topology.preferred: rack
              - name: experiments
