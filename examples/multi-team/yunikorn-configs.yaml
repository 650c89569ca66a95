# Two teams with guarantees, and a capped queue for every other namespace.
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-configs
data:
  log.level: info
  corral.reservations.timeout: 30m
  queues.yaml: |
    partitions:
      - name: default
        placementrules:
          # A pod that names a queue gets it, if the ACLs allow.
          - name: provided
          # Any other pod goes to root.guests.<its namespace>.
          - name: tag
            value: namespace
            create: true
            parent: {name: fixed, value: root.guests}
        queues:
          - name: root
            adminacl: " platform"
            queues:
              - name: analytics
                submitacl: " analytics"
                resources:
                  guaranteed: {vcore: 8, memory: 32Gi}
                  max: {vcore: 24, memory: 96Gi}
                queues:
                  - name: etl
                    resources:
                      guaranteed: {vcore: 6, memory: 24Gi}
                    properties:
                      priority.offset: "100"
                  - name: adhoc
                    maxapplications: 10
                    properties:
                      application.sort.policy: fair
                    limits:
                      - limit: each analyst
                        users: ["*"]
                        maxresources: {vcore: 4, memory: 16Gi}
              - name: research
                submitacl: " research"
                resources:
                  guaranteed: {vcore: 8, memory: 32Gi}
                  max: {vcore: 32, memory: 128Gi}
              - name: guests
                parent: true
                submitacl: "*"
                resources:
                  max: {vcore: 8, memory: 32Gi, nvidia.com/gpu: 0}
                childtemplate:
                  maxapplications: 3
                  resources:
                    max: {vcore: 2, memory: 8Gi}
