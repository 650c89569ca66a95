"""Changing a scenario, and telling how two runs of the same pods differ."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from fnmatch import fnmatchcase

from msgspec import Struct

from corral.config.problems import quote
from corral.config.values import Configuration
from corral.engine.views import counted
from corral.model.devices import DeviceObject
from corral.model.nodes import Node
from corral.sim.cluster import unplaced
from corral.sim.inputs.problems import InputError
from corral.sim.results import PodResult, QueueResult, Result, Status, Waits
from corral.sim.scenario import Arrival, Scenario


def vary(
    scenario: Scenario,
    *,
    configuration: Configuration | None = None,
    add: Iterable[Node] = (),
    add_devices: Iterable[DeviceObject] = (),
    remove: Sequence[str] = (),
    notes: Iterable[str] = (),
) -> Scenario:
    """Return a changed copy. Each of `remove` is a name, a glob or `LABEL=VALUE`."""
    removed = {name for pattern in remove for name in _matching(pattern, scenario.nodes)}
    nodes = {name: node for name, node in scenario.nodes.items() if name not in removed}
    for node in add:
        if node.name in nodes:
            raise InputError("--add-nodes", f"there is a node named {quote(node.name)} already")
        nodes[node.name] = node
    arrivals, displaced = list(scenario.arrivals), 0
    for index, arrival in enumerate(arrivals):
        if arrival.pod.node in removed and not arrival.is_over:
            arrivals[index] = _displace(arrival)
            displaced += 1
    notes = [*notes]
    if removed:
        notes.append(f"removed {counted(len(removed), 'node')}, with {counted(displaced, 'pod')}")
    varied = replace(
        scenario,
        configuration=configuration or scenario.configuration,
        nodes=nodes,
        devices=[
            *(it for it in scenario.devices if getattr(it, "node", "") not in removed),
            *add_devices,
        ],
        arrivals=arrivals,
    )
    return replace(varied, notes=notes + varied.guarantee_warnings())


def _matching(pattern: str, nodes: Mapping[str, Node]) -> list[str]:
    label, is_label, value = pattern.partition("=")
    found = [
        name
        for name, node in nodes.items()
        if (node.labels.get(label) == value if is_label else fnmatchcase(name, pattern))
    ]
    if not found:
        raise InputError("--remove-nodes", f"no node matches {quote(pattern)}")
    return found


def _displace(arrival: Arrival) -> Arrival:
    pod = arrival.pod
    is_tied = arrival.owner_kind == "DaemonSet" or pod.deleted_at is not None
    if is_tied or not arrival.behaviour.controlled:
        return replace(arrival, lost=True)
    pending = unplaced(pod, arrival.behaviour)
    return replace(arrival, pod=pending, dated=False, offset=0.0, is_displaced=True)


class Change(StrEnum):
    STARTS = "starts"
    NO_LONGER_STARTS = "no-longer-starts"
    PREEMPTED = "preempted"
    """More often than before."""
    SPARED = "spared"
    """Preempted less often than before."""
    OTHER_STATUS = "other-status"


class MovedApplication(Struct, kw_only=True):
    """A queue of None means that the application is rejected."""

    namespace: str
    id: str
    before: str | None
    after: str | None
    pods: int
    reason: str | None


class ChangedPod(Struct, kw_only=True, gc=False):
    namespace: str
    name: str
    application: str | None
    change: Change
    before: Status
    after: Status


class QueueSide(Struct, kw_only=True):
    wait: Waits | None
    running: int
    waiting: int
    preemptions: int
    share: float
    """Of the cluster, on average, in the resource where it is largest."""


class ChangedQueue(Struct, kw_only=True):
    """A side is None where the queue has no pods."""

    name: str
    before: QueueSide | None
    after: QueueSide | None


class Changes(Struct, kw_only=True):
    applications: list[MovedApplication]
    queues: list[ChangedQueue]
    pods: list[ChangedPod]


def compare(before: Result, after: Result) -> Changes:
    pairs = list(zip(before.pods, after.pods, strict=True))
    old, new = ({q.name: _side(q) for q in each.queues if q.pods} for each in (before, after))
    return Changes(
        applications=_moves(pairs),
        queues=[
            ChangedQueue(name=name, before=old.get(name), after=new.get(name))
            for name in sorted(old | new, key=lambda name: name.split("."))
        ],
        pods=list(_changed_pods(pairs)),
    )


def _side(queue: QueueResult) -> QueueSide:
    return QueueSide(
        wait=queue.wait,
        running=queue.running,
        waiting=queue.waiting,
        preemptions=queue.preemptions,
        share=max((usage.share or 0.0 for usage in queue.usage.values()), default=0.0),
    )


def _moves(pairs: Iterable[tuple[PodResult, PodResult]]) -> list[MovedApplication]:
    moves: dict[tuple[str, str, str | None, str | None], MovedApplication] = {}
    for old, new in pairs:
        were_judged = all(pod.queue or pod.status is Status.REJECTED for pod in (old, new))
        if old.queue == new.queue or not were_judged or new.application is None:
            continue
        key = (new.namespace, new.application, old.queue, new.queue)
        if key not in moves:
            moves[key] = MovedApplication(
                namespace=new.namespace,
                id=new.application,
                before=old.queue,
                after=new.queue,
                pods=0,
                reason=None if new.queue else new.reason,
            )
        moves[key].pods += 1
    return list(moves.values())


def _changed_pods(pairs: Iterable[tuple[PodResult, PodResult]]) -> Iterator[ChangedPod]:
    for old, new in pairs:
        if (old.started is None) != (new.started is None):
            change = Change.STARTS if old.started is None else Change.NO_LONGER_STARTS
        elif old.preemptions != new.preemptions:
            change = Change.PREEMPTED if new.preemptions > old.preemptions else Change.SPARED
        elif old.status is not new.status:
            change = Change.OTHER_STATUS
        else:
            continue
        yield ChangedPod(
            namespace=new.namespace,
            name=new.name,
            application=new.application,
            change=change,
            before=old.status,
            after=new.status,
        )
