"""A cluster in mid-job: one gang is half started, and another waits for a node."""

import json

from tests.support.gangs import await_placeholders, is_unschedulable, node_name, nodes
from tests.support.manifests import YUNIKORN, config_map, manifest, pod

LEASE = manifest("coordination.k8s.io/v1", "Lease", "corral")
QUEUES = """
partitions:
  - name: default
    placementrules:
      - name: provided
        filter: {type: deny, users: [mallory], groups: [guests]}
      - {name: tag, value: namespace, parent: {name: fixed, value: root.tenants}}
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: batch
            maxapplications: 10
            properties: {priority.offset: "1"}
            resources: {guaranteed: {vcore: 4}, max: {vcore: 16}}
            limits:
              - {users: [mira], maxresources: {vcore: 16}, maxapplications: 5}
              - {groups: [data], maxresources: {vcore: 16}, maxapplications: 5}
          - name: tenants
            parent: true
            childtemplate: {maxapplications: 2, resources: {max: {vcore: 1}}}
"""
GPU_POOL = {"pool": "gpu"}
GPU_TAINT = {"key": "gpu", "effect": "NoSchedule"}


def work(name, app, cpu, user="mira", annotations=None, **spec):
    identity = {YUNIKORN + "user.info": json.dumps({"user": user, "groups": ["data"]})}
    annotations = identity | (annotations or {})
    return pod(name, app=app, queue="root.batch", cpu=cpu, annotations=annotations, **spec)


def member(name, app, cpu, group, groups=None, **spec):
    annotations = {YUNIKORN + "task-group-name": group}
    if groups:
        annotations[YUNIKORN + "task-groups"] = json.dumps(groups)
    return work(name, app, cpu, annotations=annotations, **spec)


def executor(number):
    return member(f"executor-{number}", "spark", 2, "executors")


def trainer(number):
    place = {"nodeSelector": GPU_POOL, "tolerations": [GPU_TAINT]}
    group = {"name": "trainers", "minMember": 2, "minResource": {"cpu": 1}, **place}
    return member(f"trainer-{number}", "train", 1, "trainers", [group], **place)


async def prepare(cluster):
    await cluster.create_all([*nodes("n1", "n2"), config_map({"queues.yaml": QUEUES})])


async def play(cluster):
    """A scheduler must be running. The nodes are left with one free core between them."""
    groups = [
        {"name": "driver", "minMember": 1, "minResource": {"cpu": 1}},
        {"name": "executors", "minMember": 3, "minResource": {"cpu": 2}},
    ]
    await cluster.node_of(await cluster.create(member("driver", "spark", 1, "driver", groups)))
    await await_placeholders(cluster, 3, node_name)
    await cluster.node_of(await cluster.create(executor(1)))
    await await_placeholders(cluster, 2)

    await cluster.wait_for(await cluster.create(trainer(1)), is_unschedulable)
    await await_placeholders(cluster, 3, lambda it: node_name(it) or is_unschedulable(it))
    await cluster.wait_for(await cluster.create(work("rival", "rival", 2)), is_unschedulable)
