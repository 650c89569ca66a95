"""Random clusters, configurations and jobs that YuniKorn accepts, as Kubernetes objects."""

import json
import random
from dataclasses import dataclass, field

import yaml

from tests.support import manifests
from tests.support.manifests import YUNIKORN

USERS = {
    "ada": ["data"],
    "bo": ["data", "ops"],
    "cy": ["ops"],
    "system:serviceaccount:etl:x": ["sa"],
}
LEAVES = ["root.a", "root.b", "root.p.x", "root.p.y", "root.dyn.one", "root.dyn.two"]
NAMESPACES = ["red", "blue"]
SUBMITS_FOR = 25.0


@dataclass
class Job:
    at: float
    first: list[dict]
    later: list[dict] = field(default_factory=list)
    """Created once the first pod runs, as Spark's executors are."""


def queues(rng: random.Random) -> str:
    def rarely(usual: object, odd: object) -> object:
        return odd if rng.random() < 0.12 else usual

    def leaf(name: str) -> dict:
        properties = {"preemption.delay": rng.choice(["1s", "5s"])}
        for key, value in [
            ("application.sort.policy", "fair"),
            ("application.sort.priority", "disabled"),
            ("priority.policy", "fence"),
            ("priority.offset", str(rng.choice([-10, 10]))),
            ("preemption.policy", rng.choice(["fence", "disabled"])),
            ("application.unschedasks.backoff", "1"),
        ]:
            if rng.random() < 0.1:
                properties[key] = value
        limits = [
            {"users": ["*"], "maxresources": {rarely("vcore", "cpu"): 4}},
            {"groups": ["data"], "maxapplications": 1, "maxresources": {"vcore": 5}},
        ]
        most = rng.choice([{}, {}, {rarely("vcore", "cpu"): 5}, {"vcore": 8}])
        guaranteed = rng.choice([{}, {"vcore": 2}, {"vcore": 4}])
        return {
            "name": rarely(name, name.upper()),
            "resources": {"guaranteed": guaranteed, "max": most},
            "maxapplications": rng.choice([0, 0, 0, 2]),
            "properties": properties,
            "limits": [each for each in limits if rng.random() < 0.2],
        }

    template = {"resources": rng.choice([{}, {"max": {"vcore": 6}, "guaranteed": {"vcore": 3}}])}
    inherited = rarely({}, {"preemption.policy": "disabled"})
    parent = {"name": "p", "queues": [leaf("x"), leaf("y")]}
    parent["resources"] = {"max": rng.choice([{}, {"vcore": 8}])}
    dynamic = {"name": "dyn", "parent": True, "childtemplate": template, "properties": inherited}
    acl = rng.choice(["*", "*", "*", "system:serviceaccount:etl:x data,ops", " data,sa"])
    by_namespace = {"name": "tag", "value": "namespace", "create": True}
    by_namespace["parent"] = {"name": "fixed", "value": "root.dyn"}
    for_one = {"name": "fixed", "value": "root.dyn.own", "create": True}
    for_one["filter"] = {"type": rng.choice(["allow", "allow", "deny", "Deny"]), "users": ["cy"]}
    rules = [{"name": "provided", "create": rng.random() < 0.8}]
    partition = {
        "name": "default",
        "placementrules": [for_one] * (rng.random() < 0.2)
        + rules
        + [by_namespace] * rng.randint(0, 1),
        "nodesortpolicy": {"type": rng.choice(["fair", "binpacking"])},
        "queues": [
            {"name": "root", "submitacl": acl, "queues": [leaf("a"), leaf("b"), parent, dynamic]}
        ],
    }
    return yaml.safe_dump({"partitions": [partition]})


def fixtures(rng: random.Random) -> list[dict]:
    """The nodes, and all else that is there before the first job."""
    objects = [manifests.priority_class("high", 100)]
    for name in NAMESPACES:
        quota = {f"{YUNIKORN}namespace.quota": '{"cpu": "4"}'} if rng.random() < 0.2 else None
        objects.append(manifests.namespace(name, annotations=quota))
        if rng.random() < 0.3:
            guarded = {"colour": "red"}
            objects.append(
                manifests.disruption_budget("b", guarded, namespace=name, minAvailable=9)
            )
    for number in range(rng.randint(3, 6)):
        effect = rng.choice(["NoSchedule", "PreferNoSchedule"])
        spec = {"taints": [{"key": "special", "effect": effect}]} if rng.random() < 0.1 else {}
        spec["unschedulable"] = rng.random() < 0.08
        zone = {"zone": "ab"[number % 2]}
        objects.append(manifests.node(f"n{number}", cpu=rng.choice([4, 6]), labels=zone, **spec))
    return objects


def jobs(rng: random.Random) -> list[Job]:
    found = [_job(rng, f"job{number}") for number in range(rng.randint(8, 24))]
    if rng.random() < 0.25:
        agent = manifests.daemon_set(
            "agent", namespace="red", app="agent", queue="root.a", cpu="500m"
        )
        agent["spec"]["template"]["metadata"]["annotations"] = _user("ada")
        found.append(Job(rng.uniform(0, SUBMITS_FOR), [agent]))
    return sorted(found, key=lambda job: job.at)


def _job(rng: random.Random, name: str) -> Job:
    cpu, size, at = rng.choice([1, 1, 2, 3]), rng.randint(1, 4), rng.uniform(0, SUBMITS_FOR)
    common = {
        "namespace": rng.choice(NAMESPACES),
        "app": name,
        "queue": rng.choice([*LEAVES * 4, "root.absent", "root.a.below"]),
        "cpu": cpu,
        "duration": rng.choice([None, None, 3, 10, 20]),
        "termination_delay": rng.choice([0, 0, 2]),
        "labels": {"colour": rng.choice(["red", "blue"])},
        "annotations": _user(rng.choice(list(USERS))),
    } | ({"priorityClassName": "high"} if rng.random() < 0.2 else {})
    if rng.random() < 0.25:
        style = f"gangSchedulingStyle={rng.choice(['Soft', 'Hard'])}"
        policy = f"{style} placeholderTimeoutInSeconds={rng.choice([10, 600])}"
        common["annotations"] |= manifests.gang_annotations(size, cpu=cpu, parameters=policy)
        driver, *executors = (manifests.pod(f"{name}-{n}", **common) for n in range(size))
        return Job(at, [driver], executors) if rng.random() < 0.6 else Job(at, [driver, *executors])
    if rng.random() < 0.1:
        common["app"] = "shared"
    common |= _rules(rng)
    return Job(at, [manifests.pod(f"{name}-{n}", **common) for n in range(size)])


def _user(name: str) -> dict[str, str]:
    return {f"{YUNIKORN}user.info": json.dumps({"user": name, "groups": USERS[name]})}


def _rules(rng: random.Random) -> dict:
    key = rng.choice(["zone", "kubernetes.io/hostname"])
    peers = {"labelSelector": {"matchLabels": {"colour": "red"}}, "topologyKey": key}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [peers]}
    zone = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
    wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": zone}]}
    spread = peers | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return rng.choice(
        [
            *[{}] * 10,
            {"nodeSelector": {"zone": "b"}},
            {"tolerations": [{"operator": "Exists"}]},
            {"affinity": {"podAntiAffinity": required}},
            {"affinity": {"podAffinity": required}},
            {"affinity": {"nodeAffinity": wish}},
            {"topologySpreadConstraints": [spread]},
            {"activeDeadlineSeconds": 600},
        ]
    )
