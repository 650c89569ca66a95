"""The clusters that contenders start from. A shape is a function from a size to a workload."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from corral.sandbox.nodes import simulated_node

Manifest = dict[str, Any]

NAMESPACE = "default"
SCHEDULER_NAME = "yunikorn"  # kube-scheduler answers to it too, so that both get the same pods.
AMPLE_RATE = 100_000
QUEUES = 20
ZONES = 10
NODES_PER_RACK = 20
DEVICES_PER_NODE = 8

ZONE = "topology.kubernetes.io/zone"
RACK = "example.com/rack"
HOST = "kubernetes.io/hostname"
YUNIKORN = "yunikorn.apache.org/"
APP = YUNIKORN + "app-id"


@dataclass(frozen=True)
class Size:
    nodes: int
    pods: int

    def __post_init__(self) -> None:
        # Within these bounds every shape can be placed in full, in any order.
        if self.nodes < ZONES or self.nodes % ZONES:
            raise ValueError(f"--nodes must be a positive multiple of {ZONES}, the number of zones")
        if not 1 <= self.pods <= 4 * self.nodes:
            raise ValueError("--pods must be at least 1, and at most four for each node")

    @property
    def pods_per_app(self) -> int:
        return min(100, self.nodes // 2)


@dataclass(frozen=True, kw_only=True)
class Workload:
    nodes: list[Manifest]
    pending: list[Manifest]
    running: list[Manifest] = field(default_factory=list)
    priority_classes: list[Manifest] = field(default_factory=list)
    device_classes: list[Manifest] = field(default_factory=list)
    slices: list[Manifest] = field(default_factory=list)
    claims: list[Manifest] = field(default_factory=list)
    first_queue: Manifest = field(default_factory=dict)
    """Settings of queue 0. The other queues have none."""
    contenders: tuple[str, ...] = ("corral", "kube-scheduler", "yunikorn", "limit")

    rate_limit: int = AMPLE_RATE
    """Each scheduler's requests a second, and its burst."""

    def answer(self) -> dict[str, str]:
        """A valid placement, for the limit. Shapes are built so that round robin is one."""
        return {
            name_of(pod): name_of(self.nodes[index % len(self.nodes)])
            for index, pod in enumerate(self.pending)
        }

    def config_map(self) -> Manifest:
        queues = [{"name": f"q{index}"} for index in range(QUEUES)]
        queues[0] |= self.first_queue
        root = {"name": "root", "submitacl": "*", "queues": queues}
        data = {
            "queues.yaml": json.dumps({"partitions": [{"name": "default", "queues": [root]}]}),
            "kubernetes.qps": str(self.rate_limit),
            "kubernetes.burst": str(self.rate_limit),
        }
        return {"metadata": {"name": "yunikorn-configs"}, "data": data}


def plain(size: Size) -> Workload:
    """Applications of 100 equal pods."""
    return Workload(
        nodes=_nodes(size.nodes),
        pending=_applications(size, lambda app: {}),
        contenders=(
            "corral",
            "corral-elected",
            "corral-history",
            "kube-scheduler",
            "yunikorn",
            "limit",
        ),
    )


def spread(size: Size) -> Workload:
    """The same, with each application spread evenly over zones."""

    def over_zones(app: Manifest) -> Manifest:
        constraint = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        return {"topologySpreadConstraints": [constraint | {"labelSelector": app}]}

    return Workload(nodes=_nodes(size.nodes), pending=_applications(size, over_zones))


def anti(size: Size) -> Workload:
    """The same, with no two pods of an application on one host."""

    def apart(app: Manifest) -> Manifest:
        terms = [{"topologyKey": HOST, "labelSelector": app}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        return {"affinity": {"podAntiAffinity": required}}

    return Workload(nodes=_nodes(size.nodes), pending=_applications(size, apart))


def unique(size: Size) -> Workload:
    """Each pod its own application, with a random size and rack."""
    chance = random.Random(0)
    nodes = _nodes(size.nodes)
    chance.shuffle(nodes)
    pending = [
        _pod(
            f"solo-{index}",
            queue=index % QUEUES,
            cpu=f"{chance.randint(100, 4000)}m",
            memory=f"{chance.randint(128, 16384)}Mi",
            nodeSelector={RACK: nodes[index % size.nodes]["metadata"]["labels"][RACK]},
        )
        for index in range(size.pods)
    ]
    return Workload(nodes=nodes, pending=pending)


def gang(size: Size) -> Workload:
    """The plain shape, with each application a gang whose pods all exist."""
    pending = _applications(size, lambda app: {})
    for start in range(0, size.pods, size.pods_per_app):
        members = pending[start : start + size.pods_per_app]
        requests = members[0]["spec"]["containers"][0]["resources"]["requests"]
        group = {"name": "workers", "minMember": len(members), "minResource": requests}
        for member in members:
            member["metadata"]["annotations"] = {
                YUNIKORN + "task-group-name": "workers",
                YUNIKORN + "task-groups": json.dumps([group]),
                # The timeout runs from a pod's creation, and a saved cluster may be days old.
                YUNIKORN + "schedulingPolicyParameters": "placeholderTimeoutInSeconds=31536000",
            }
    return Workload(nodes=_nodes(size.nodes), pending=pending, contenders=("corral", "yunikorn"))


def preempt(size: Size) -> Workload:
    """A fifth of the nodes, all full, and a twentieth of the pods, each needing four victims."""
    # YuniKorn 1.9 evicts two victims for a pod and never more, so these would wait for ever.
    return _preemptors(size, victims=4, contenders=("corral", "kube-scheduler"))


def evict(size: Size) -> Workload:
    """The same, with each pod needing one victim."""
    return _preemptors(size, victims=1, contenders=("corral", "kube-scheduler", "yunikorn"))


def _preemptors(size: Size, victims: int, contenders: tuple[str, ...]) -> Workload:
    cpu, memory = 4 * victims, 16 * victims
    nodes = _nodes(size.nodes // 5)
    pending = [
        _pod(
            f"owner-{index // 100}",
            index,
            cpu=str(cpu),
            memory=f"{memory}Gi",
            priorityClassName="urgent",
        )
        for index in range(max(1, size.pods // 20))
    ]
    guaranteed = {"vcore": cpu * len(pending), "memory": f"{memory * len(pending)}Gi"}
    return Workload(
        nodes=nodes,
        pending=pending,
        running=_fill(nodes),
        priority_classes=[{"metadata": {"name": "urgent"}, "value": 1000}],
        first_queue={
            "resources": {"guaranteed": guaranteed},
            "properties": {"preemption.delay": "1ms"},
        },
        contenders=contenders,
    )


def steady(size: Size) -> Workload:
    """Two fifths of the nodes, all full, and twice the pods. Running ones leave, one for one."""
    chance, nodes = random.Random(0), _nodes(size.nodes * 2 // 5)
    # Any of these fits in the room of one running pod, and no two ever do.
    pending = []
    for app in range(max(1, size.pods // 5)):
        cpu, memory = f"{chance.randint(3800, 4000)}m", f"{chance.randint(1024, 16384)}Mi"
        pending += [
            _pod(f"new-{app}", n, queue=app % QUEUES, cpu=cpu, memory=memory) for n in range(10)
        ]
    return Workload(
        nodes=nodes,
        pending=pending,
        running=_fill(nodes),
        contenders=("corral", "kube-scheduler", "yunikorn"),
    )


def claims(size: Size) -> Workload:
    """A fifth of the nodes, with 8 devices each, and for each device a pod with its own claim."""
    driver, nodes = "gpu.example.com", _nodes(size.nodes // 5)

    def selecting(expression: str) -> Manifest:
        return {"selectors": [{"cel": {"expression": expression}}]}

    def publish(node: str) -> Manifest:
        devices = [
            {
                "name": f"gpu-{n}",
                "attributes": {"uuid": {"string": f"{node}-{n}"}, "model": {"string": "H100"}},
                "capacity": {"memory": {"value": "80Gi"}},
            }
            for n in range(DEVICES_PER_NODE)
        ]
        pool = {"name": node, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
        return {"metadata": {"name": node}, "spec": spec}

    large = selecting(f"device.capacity['{driver}'].memory.isGreaterThan(quantity('40Gi'))")
    wanted = {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu", **large}}]}
    pending = [
        _pod(f"app-{index // 100}", index, queue=index // 100 % QUEUES)
        for index in range(DEVICES_PER_NODE * len(nodes))
    ]
    for pod in pending:
        pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name_of(pod)}]
    return Workload(
        nodes=nodes,
        pending=pending,
        device_classes=[
            {"metadata": {"name": "gpu"}, "spec": selecting(f"device.driver == '{driver}'")}
        ],
        slices=[publish(name_of(node)) for node in nodes],
        claims=[{"metadata": {"name": name_of(it)}, "spec": {"devices": wanted}} for it in pending],
        contenders=("corral", "kube-scheduler"),
    )


SHAPES = {
    shape.__name__: shape
    for shape in (plain, spread, anti, unique, gang, preempt, evict, steady, claims)
}


def crowded(nodes: int, *, running: int, blocked: int) -> Workload:
    """Nodes with two cores free at least, pods that need four, and last of all one that fits."""
    hosts = _nodes(nodes)
    old = [
        _pod(f"old-{n // 100}", n, queue=n // 100 % QUEUES, cpu="3", nodeName=f"node-{n % nodes}")
        for n in range(running)
    ]
    stuck = [
        _pod(f"stuck-{n // 100}", n, queue=n // 100 % QUEUES, cpu="4", memory=f"{64 + n // 100}Mi")
        for n in range(blocked)
    ]
    fitting = _pod("fitting", queue=1, cpu="10m", memory="1Mi", priorityClassName="urgent")
    return Workload(
        nodes=hosts,
        running=old,
        pending=[*stuck, fitting],
        priority_classes=[{"metadata": {"name": "urgent"}, "value": 1000}],
        first_queue={"resources": {"max": {"vcore": 100}}},
    )


def name_of(manifest: Manifest) -> str:
    return str(manifest["metadata"]["name"])


def _nodes(count: int) -> list[Manifest]:
    racks = max(1, count // NODES_PER_RACK)
    return [
        simulated_node(
            f"node-{index}",
            {"cpu": "32", "memory": "256Gi", "pods": "110"},
            {ZONE: f"zone-{index % ZONES}", RACK: f"rack-{index % racks}"},
        )
        for index in range(count)
    ]


def _fill(nodes: list[Manifest]) -> list[Manifest]:
    """Eight pods on each node, in rounds over the nodes. None is in queue 0."""
    return [
        _pod(
            f"borrower-{index // 100}",
            index,
            queue=1 + index // 100 % (QUEUES - 1),
            cpu="4",
            memory="16Gi",
            nodeName=name_of(nodes[index % len(nodes)]),
            terminationGracePeriodSeconds=0,  # The API server removes it without a kubelet.
        )
        for index in range(8 * len(nodes))
    ]


def _applications(size: Size, constrain: Callable[[Manifest], Manifest]) -> list[Manifest]:
    """`constrain` takes the selector of a pod's application, and gives fields for its spec."""
    pods = []
    for index in range(size.pods):
        number, member = divmod(index, size.pods_per_app)
        app = f"app-{number}"
        fields = constrain({"matchLabels": {APP: app}})
        pods.append(_pod(app, member, queue=number % QUEUES, **fields))
    return pods


def _pod(
    app: str, member: int = 0, *, queue: int = 0, cpu: str = "1", memory: str = "4Gi", **spec: Any
) -> Manifest:
    requests = {"cpu": cpu, "memory": memory}
    container = {"name": "main", "image": "work", "resources": {"requests": requests}}
    labels = {APP: app, YUNIKORN + "queue": f"root.q{queue}"}
    return {
        "metadata": {"name": f"{app}-{member}", "labels": labels},
        "spec": {"schedulerName": SCHEDULER_NAME, "containers": [container], **spec},
    }
