"""At rest, exactly the pods that their quotas would admit are `Unschedulable`."""

from collections import Counter, defaultdict
from random import Random

import pytest

from corral.model.constraints import UNCONSTRAINED, Claim, Constraints
from tests.engine.harness import Harness, amounts, queue, selecting, tree

GROUPS = {"ada": ("lab",), "bo": ("lab", "ops"), "cy": ("ops",)}
RULES = [
    {"name": "provided"},
    {
        "name": "tag",
        "value": "namespace",
        "create": True,
        "parent": {"name": "fixed", "value": "d"},
    },
]
QUEUES = ["root.p.a", "root.p.a", "root.p.b", "root.p", "root.c", ""]
CONSTRAINTS = [*[UNCONSTRAINED] * 5, selecting(no="node"), Constraints(claims=(Claim("absent"),))]


def any_queues(random):
    def cores(least, most):
        return random.choice([{}, {"vcore": random.randint(least, most)}])

    def limits():
        caps = [{"maxresources": {"vcore": random.randint(1, 3)}}, {"maxapplications": 1}]
        names = [{"users": [random.choice(["ada", "*"])]}, {"groups": ["lab"]}]
        return [each | random.choice(caps) for each in names if random.random() < 0.4]

    leaves = [
        queue("a", max=cores(3, 5), limits=limits(), maxapplications=random.randint(0, 2)),
        queue("b", max=cores(3, 5), properties={"application.sort.policy": "fair"}),
    ]
    template = {"maxapplications": random.randint(0, 2), "resources": {"max": cores(1, 4)}}
    return tree(
        queue("p", *leaves[: random.choice([0, 2, 2, 2])], max=cores(5, 8)),
        queue("d", parent=True, max=cores(4, 6), limits=limits(), childtemplate=template),
        *[queue("c", limits=limits())] * random.randint(0, 1),
        rules=RULES,
        usergroupresolver={"type": random.choice(["", "os"])},
    )


def change_something(sim, random, name):
    match random.choices(["pods", "delete", "reload", "quota", "restart"], [10, 6, 2, 2, 1])[0]:
        case "pods":
            sim.pods(
                name,
                random.randint(1, 3),
                app=random.choice("ABCDE"),
                cpu=random.choice([1, 1, 2, 3]),
                namespace=random.choice(["x", "x", "y", "absent"]),
                user=random.choice(list(GROUPS)),
                queue=random.choice(QUEUES),
                priority=random.choice([0, 0, 5]),
                constraints=random.choice(CONSTRAINTS),
            )
        case "delete" if sim.live():
            sim.delete(random.choice(sim.live()).name)
        case "reload":
            sim.configure(any_queues(random))
        case "quota":
            quota = random.choice([None, amounts(cpu=random.randint(1, 4))])
            most = random.choice([None, 1, 2])
            sim.namespace(random.choice("xy"), quota=quota, max_applications=most)
        case "restart":
            sim.restart()


def check_marks(sim):
    marks = defaultdict(list)
    for pod in sim.live():
        if pod.node is None:
            marks[pod.condition.reason].append(sim.core.lifecycle.pods[pod.uid])
    cores, apps = Counter(), defaultdict(set)

    def admits(quota, pod):
        app = pod.tenant.app
        has_slot = app in quota.apps or len({*quota.apps, *apps[quota], app}) <= quota.max_apps
        left = quota.headroom().get("cpu", float("inf")) - cores[quota]
        return pod.spec.request["cpu"] <= left and (has_slot or not quota.max_apps)

    for pod in marks.pop("Unschedulable", []):
        for quota in pod.tenant.account.quotas:
            assert admits(quota, pod), f"{pod} is beyond {quota}"
            cores[quota] += pod.spec.request["cpu"]
            apps[quota].add(pod.tenant.app)
    for pod in marks.pop("SchedulingSkipped", []):
        assert not all(admits(quota, pod) for quota in pod.tenant.account.quotas), pod
    assert not marks


@pytest.mark.parametrize("seed", range(25))
def test_the_marks_follow_any_changes(seed):
    random = Random(seed)
    sim = Harness(any_queues(random))
    sim.groups = GROUPS
    sim.nodes(2, cpu=3)
    sim.namespace("x")
    for step in range(40):
        change_something(sim, random, f"job{step}")
        if random.random() < 0.6:
            check_marks(sim.wait(20))
