"""A cluster and its workload, written as manifests and decoded as a watch's would be."""

import json
import random
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from corral.kube import decode
from corral.model.nodes import Node
from corral.model.policies import DisruptionBudget

Json = dict[str, Any]

PREFIX = "yunikorn.apache.org/"
HOST, ZONE, RACK = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "rack"
CORES, SLOTS = 32, 8
"""Of a node. A slot is room for a pod of 4 cores."""
ZONES, RACK_SIZE = 3, 20
DEPARTURES_A_SECOND = 2


class Arrival(NamedTuple):
    time: float
    duration: float | None
    manifest: Json


def peer_term(key: str, labels: Mapping[str, str]) -> Json:
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def affinity(app: str, *, together: str = "", apart: str = "", more_apart: int = 0) -> Json:
    """Keep its pods in one domain or in different ones, and away from `more_apart` rivals."""
    ours = {f"{PREFIX}app-id": app}
    repelling = [peer_term(HOST, {f"rival-{n}": "yes"}) for n in range(more_apart)]
    terms = {
        "podAffinity": [peer_term(together, ours)] if together else [],
        "podAntiAffinity": repelling + ([peer_term(apart, ours)] if apart else []),
    }
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    return {"affinity": {kind: {required: each} for kind, each in terms.items() if each}}


def cores(*, guaranteed: int = 0, most: int = 0) -> Json:
    amounts = {"guaranteed": guaranteed, "max": most}
    return {"resources": {key: {"vcore": amount} for key, amount in amounts.items() if amount}}


class Scene:
    def __init__(self, nodes: int, allocatable: int = CORES) -> None:
        self.dice = random.Random(0)
        self.nodes: list[Node] = []
        self.budgets: list[DisruptionBudget] = []
        self.arrivals: list[Arrival] = []
        self.queues: dict[str, Json] = {}
        """Root's children that are configured. The others are created as pods name them."""
        for _ in range(nodes):
            self.node(allocatable)

    def configuration(self) -> str:
        children = [{"name": name, **settings} for name, settings in self.queues.items()]
        root = {"name": "root", "submitacl": "*", "queues": children}
        rules = [{"name": "provided", "create": True}]
        return json.dumps(
            {"partitions": [{"name": "default", "placementrules": rules, "queues": [root]}]}
        )

    def node(self, cpu: int, **labels: str) -> None:
        number = len(self.nodes)
        name = f"node-{number}"
        labels |= {HOST: name, ZONE: f"zone-{number % ZONES}", RACK: f"r{number // RACK_SIZE}"}
        manifest = {
            "metadata": {"name": name, "labels": labels},
            "status": {"allocatable": {"cpu": str(cpu), "memory": "128Gi", "pods": "110"}},
        }
        wire = decode.parse(decode.WireNode, json.dumps(manifest).encode())
        self.nodes.append(decode.decode_node(wire))

    def budget(self, service: str, allowed: int) -> None:
        manifest = {
            "metadata": {"name": service, "namespace": "default"},
            "spec": {"selector": {"matchLabels": {"service": service}}},
            "status": {"disruptionsAllowed": allowed},
        }
        wire = decode.parse(decode.WireBudget, json.dumps(manifest).encode())
        self.budgets.append(decode.decode_budget(wire))

    def pod(
        self,
        app: str,
        queue: str,
        cpu: object = 4,
        memory: str = "8Gi",
        *,
        time: float = 0,
        duration: float | None = None,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        **spec: object,
    ) -> None:
        name = f"{app}-{len(self.arrivals)}"
        job = {"apiVersion": "batch/v1", "kind": "Job", "name": app, "uid": app, "controller": True}
        identity = {f"{PREFIX}app-id": app, f"{PREFIX}queue": f"root.{queue}"}
        metadata = {"namespace": "default", "name": name, "uid": name, "ownerReferences": [job]}
        metadata |= {"labels": {**identity, **(labels or {})}, "annotations": annotations or {}}
        container = {"name": "main", "resources": {"requests": {"cpu": str(cpu), "memory": memory}}}
        spec |= {"schedulerName": "yunikorn", "containers": [container]}
        status = {"phase": "Running" if "nodeName" in spec else "Pending"}
        manifest = {"metadata": metadata, "spec": spec, "status": status}
        self.arrivals.append(Arrival(time, duration, manifest))

    def gang(
        self,
        app: str,
        queue: str,
        size: int,
        cpu: object = 4,
        memory: str = "8Gi",
        *,
        present: int = 0,
        rules: Json | None = None,
        **settings: Any,
    ) -> None:
        """One task group, all of whose members exist unless `present` says how many do."""
        request = {"cpu": str(cpu), "memory": memory}
        group = {"name": "all", "minMember": size, "minResource": request, **(rules or {})}
        declaration = {
            f"{PREFIX}task-groups": json.dumps([group], separators=(",", ":")),
            f"{PREFIX}task-group-name": "all",
        }
        for _ in range(present or size):
            self.pod(app, queue, cpu, memory, annotations=declaration, **settings, **rules or {})

    def fill(self, queue_of: Callable[[int], str], *, departing: bool, services: int = 0) -> None:
        """Put a pod in every slot. Its queue follows from the slot's number."""
        slots = len(self.nodes) * SLOTS
        for slot in range(slots):
            node, queue = self.nodes[slot // SLOTS].name, queue_of(slot)
            left = self.dice.uniform(1, slots / DEPARTURES_A_SECOND) if departing else None
            labels = {"service": f"service-{slot % services}"} if services else None
            self.pod(f"{queue}-on-{node}", queue, duration=left, labels=labels, nodeName=node)

    def trickle(self, seconds: int, cpu: object, **spec: Any) -> None:
        """A small pod each second, of an innocent queue, that runs for half a minute."""
        for second in range(seconds):
            self.pod(f"small{second}", "small", cpu, "1Gi", time=second, duration=30, **spec)

    def lifetime(self) -> float:
        return self.dice.uniform(600, 3400)
