"""The cluster on which the samples were taken."""

from pathlib import Path

from tests.engine.harness import gang, task_group
from tests.support.web import WebHarness

SAMPLES = Path(__file__).with_name("samples")
P = "/ws/v1/partition/default"

QUEUES = """
partitions:
  - name: default
    nodesortpolicy: {type: fair}
    placementrules:
      - name: provided
      - name: tag
        value: namespace
        create: true
        filter: {type: deny, users: [mallory], groups: [guests, interns]}
        parent: {name: fixed, value: root.tenants}
    queues:
      - name: root
        adminacl: " sre"
        submitacl: "*"
        queues:
          - name: analytics
            parent: true
            maxapplications: 12
            resources:
              guaranteed: {memory: 12Gi, vcore: 6}
              max: {memory: 40Gi, vcore: 12}
            limits:
              - limit: ines cap
                users: [ines]
                maxresources: {memory: 30Gi, vcore: 10}
                maxapplications: 3
              - limit: data group cap
                groups: [data]
                maxresources: {memory: 36Gi, vcore: 11}
                maxapplications: 8
            queues:
              - name: training
                maxapplications: 4
                resources: {guaranteed: {memory: 8Gi, vcore: 4}}
                properties: {preemption.delay: 45s, priority.offset: "10"}
              - name: reports
                maxapplications: 6
                resources: {max: {memory: 6Gi, vcore: 3}}
                properties: {application.sort.policy: fair}
          - name: tenants
            parent: true
            childtemplate:
              maxapplications: 5
              properties: {application.sort.policy: fifo}
              resources: {max: {memory: 4Gi, vcore: 2}}
"""


def sampled_cluster():
    keys = {"service.clusterId": "mycluster", "queues.yaml": QUEUES}
    h = WebHarness(QUEUES, keys=keys, always_placeholders=True)
    h.node("node-a", cpu=8, memory="32Gi")
    h.node("node-b", cpu=6, memory="16Gi")
    dns = {"cpu": "250m", "memory": "128Mi", "priority": 2000, "namespace": "kube-system"}
    h.pod("dns-0", foreign=True, node="node-a", **dns)
    h.settle()

    size = {"cpu": 1, "memory": "2Gi"}
    train = {"namespace": "ml", "queue": "root.analytics.training", "user": "ines", **size}
    members = {"gang": gang(task_group("workers", 3, **size)), "task_group": "workers"}
    for number in range(2):
        h.pod(f"train-worker-{number}", app="train-gang", groups=["data"], **train, **members)
        h.wait(2)

    report = {"namespace": "bi", "queue": "root.analytics.reports", "user": "omar", "priority": 5}
    h.pods("report", 3, app="weekly-report", groups=["data"], cpu="1500m", memory="1Gi", **report)
    shop = {"namespace": "shop", "user": "priya", "groups": ["web"], "cpu": "500m"}
    h.pod("web-0", app="shop-web", memory="512Mi", **shop)
    h.pod("migrate-0", app="shop-migrate", memory="256Mi", duration=2.5, **shop)
    h.pod("intruder", app="turned-away", user="mallory", groups=["guests"])
    return h.wait(60)
