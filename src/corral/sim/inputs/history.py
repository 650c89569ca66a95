"""A scenario from the history: the pods, nodes and configuration of a past period.

Each pod arrives when it did, and runs for as long as it did. So what was a consequence then, such
as a pod that replaced a preempted one, is an input now.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from corral.config.configmaps import ConfigMapData, load_configuration
from corral.config.problems import ConfigError
from corral.config.values import Configuration
from corral.engine import events
from corral.history import documents, surroundings
from corral.history.location import locate
from corral.history.periods import format_moment, parse_window
from corral.history.records import HistoryError, Kind, Outcome, PodRecord
from corral.history.store.database import Database
from corral.history.store.reading import Past, count_pods, read_past
from corral.model.controls import Control
from corral.model.gangs import PodGroup
from corral.model.nodes import Node
from corral.model.pods import Identity, Phase, Pod, Submission
from corral.model.policies import Namespace, PriorityClass
from corral.model.resources import Resources
from corral.model.values import EMPTY, Labels
from corral.sim.cluster import Behaviour
from corral.sim.inputs import configuration
from corral.sim.inputs.problems import MAX_PODS, InputError, Notes
from corral.sim.scenario import Arrival, Scenario

T = TypeVar("T")

_SLACK = 2.0
"""Added to a victim's run, so that it does not end just before its eviction.

Delays count from Kubernetes' times, which are whole seconds, so an eviction can be replayed later.
"""


def load(url: str, since: str, until: str, queues: str | None) -> Scenario:
    """Raises `InputError`. Nothing is written to the database."""
    now = time.time()
    try:
        location = locate(url)
        start, end = parse_window(since, until, now, "before")
        if not location.url:
            raise ValueError("the URL is empty")
        if location.file and not location.file.exists():
            raise ValueError(f"there is no file {location.file}")
        end = end or now
        with closing(Database(location, read_only=True)) as database, database.reading() as it:
            if count_pods(it, start, end) > MAX_PODS:
                raise ValueError(f"the period has over {MAX_PODS:,} pods: choose a shorter one")
            past = read_past(it, start, end)
    except (ValueError, HistoryError) as error:
        raise InputError("--history", str(error)) from None
    return _Builder(past, start, end).build(queues)


class _Builder:
    def __init__(self, past: Past, since: float, until: float) -> None:
        self._past, self._since, self._until = past, since, until
        self._scenario, self._notes = Scenario(), Notes()
        self._decoded: dict[tuple[object, str], Any] = {}

    def build(self, queues: str | None) -> Scenario:
        scenario, notes = self._scenario, self._notes
        start = max(self._since, self._past.began)
        pods = [pod for pod in self._past.pods if (pod.finished or math.inf) >= start]
        pods.sort(key=lambda pod: (pod.created, pod.serial, pod.uid))
        ours = [pod for pod in pods if pod.kind is Kind.POD]
        if not ours:
            period = f"{format_moment(self._since)} and {format_moment(self._until)}"
            raise InputError("--history", f"no pod was recorded between {period}")
        # Kubernetes' times are in whole seconds.
        start = math.floor(start)
        first = min((it.created for it in ours if (it.bound or math.inf) >= start), default=start)
        scenario.origin = max(first, math.floor(self._since))
        self._furnish()
        for record in pods:
            if record.kind is Kind.POD:
                scenario.arrivals.append(
                    self._arrival(record, is_running=_was_bound(record, start))
                )
            else:
                self._add_foreign(record)
        if queues is not None:
            scenario.configuration = configuration.override(scenario.configuration, queues, notes)
            scenario.reloads = []
        notes.add(f"time zero is {format_moment(scenario.origin)}")
        scenario.notes = notes.texts() + scenario.guarantee_warnings()
        return scenario

    def _decode(self, text: str, kind: type[T]) -> T | None:
        """Pods share what is equal, as they do when they come from Kubernetes."""
        if (kind, text) not in self._decoded:
            try:
                self._decoded[kind, text] = documents.decode(text, kind)
            except msgspec.DecodeError:
                self._notes.add("some of the history cannot be read, and is played without details")
                self._decoded[kind, text] = None
        found: T | None = self._decoded[kind, text]
        return found

    def _furnish(self) -> None:
        scenario, origin = self._scenario, self._scenario.origin
        versions: dict[tuple[str, str], list[Any]] = defaultdict(list)
        for row in self._past.objects:
            versions[row.kind, row.name].append(row)
        for (kind, _), rows in versions.items():
            first = max((n for n, row in enumerate(rows) if row.since <= origin), default=0)
            if kind == surroundings.NODE:
                self._add_node(rows[first:])
            elif kind == surroundings.CONFIGURATION:
                loaded = [(row.since, self._configuration(row.body)) for row in rows[first:]]
                scenario.configuration, scenario.reloads = loaded[0][1], loaded[1:]
            elif kind == surroundings.ORDERS:
                self._add_orders(rows[first:])
            elif kind in _OBJECTS:
                self._add_object(rows[first:], *_OBJECTS[kind])

    def _add_object(
        self, rows: list[Any], kind: type[Any], changed: Callable[[Any], events.Event]
    ) -> None:
        """It is there from time zero and stays, as a pod may need it later than it did then."""
        scenario = self._scenario
        for row in rows:
            if value := self._decode(row.body, kind):
                if row is not rows[0]:
                    scenario.changes.append((row.since, changed(value)))
                elif isinstance(value, Namespace):
                    scenario.namespaces[value.name] = value
                elif isinstance(value, PriorityClass):
                    scenario.priority_classes.append(value)
                else:
                    scenario.pod_groups.append(value)

    def _add_orders(self, rows: list[Any]) -> None:
        """The engine judges them anew, as other pods may be waiting under other queues."""
        scenario, origin = self._scenario, self._scenario.origin
        for row, removed in self._lifetimes(rows):
            # An order that is older than its application is refused, and none is older than this.
            orders = tuple(
                replace(order, time=max(order.time, origin))
                for order in self._decode(row.body, tuple[Control, ...]) or ()
            )
            scenario.changes.append((max(row.since, origin), events.ControlsChanged(orders)))
            if removed is not None:
                scenario.changes.append((removed, events.ControlsChanged(())))
            self._notes.add("operators' orders are given when they were")

    def _add_node(self, rows: list[Any]) -> None:
        scenario = self._scenario
        for row, removed in self._lifetimes(rows):
            if (node := self._decode(row.body, Node)) is None:
                continue
            if node.name not in scenario.nodes and row.since > scenario.origin:
                scenario.late_nodes.add(node.name)
            if node.name in scenario.nodes or row.since > scenario.origin:
                scenario.changes.append((row.since, events.NodeChanged(node)))
            scenario.nodes.setdefault(node.name, node)
            if removed is not None and removed < self._until:
                scenario.changes.append((removed, events.NodeRemoved(node.name)))
                self._notes.add("nodes come and go as they did, and utilisation is of all of them")

    def _lifetimes(self, rows: list[Any]) -> Iterator[tuple[Any, float | None]]:
        """Yield an object's versions from time zero on, with when each was removed, if it was."""
        for row, following in zip(rows, [*rows[1:], None], strict=True):
            if (until := row.until or math.inf) > self._scenario.origin:
                is_replaced = following is not None and following.since <= until
                yield row, None if is_replaced else row.until

    def _configuration(self, body: str) -> Configuration:
        try:
            data = ConfigMapData(self._decode(body, Labels) or {})
            return load_configuration(None, data).configuration
        except ConfigError as error:
            cause = f"its configuration is not valid any more: {error.problems[0]}"
            raise InputError("--history", cause) from None

    def _pod(self, record: PodRecord) -> Pod:
        texts = self._past.documents
        spec = self._decode(texts.get(record.spec or 0, ""), documents.Spec)
        if spec is None:
            _, application, queue, user = record.owner
            asked = Submission(application=application, queue=queue, identity=Identity(user))
            spec = documents.Spec(asked if record.kind is Kind.POD else None)
        rules = spec.constraints
        if rules.claims or rules.disks or rules.devices or rules.gpu_shares:
            self._notes.count(
                "volumes are not replayed, and devices are only counted, by class", "pod"
            )
            rules = replace(rules, claims=(), disks=(), devices=(), gpu_shares=())
        return Pod(
            uid=record.uid,
            namespace=record.owner.namespace,
            name=record.name,
            request=self._decode(record.request, Resources) or EMPTY,
            created=_finer(record.created, record.arrived),
            labels=self._decode(texts.get(record.labels or 0, "{}"), Labels) or EMPTY,
            constraints=rules,
            priority=spec.priority,
            submission=spec.submission,
            limit=spec.limit,
            grace=spec.grace,
        )

    def _arrival(self, record: PodRecord, *, is_running: bool) -> Arrival:
        pod, bound, finished = self._pod(record), record.bound, record.finished
        duration, grace = None, 0.0
        if bound is not None and finished is not None:
            duration = _finer(finished - bound, record.stayed)
            if record.preempted is not None:
                duration, grace = duration + _SLACK, max(finished - record.preempted, 0.0)
                self._notes.count("a pod that was preempted runs only as long as it did", "pod")
        elif finished is not None:
            withdrawn = max(finished, pod.created + 0.001)
            self._scenario.changes.append((withdrawn, events.PodRemoved(record.uid)))
            self._notes.count("a pod that never started is withdrawn when it was", "pod")
        else:
            self._notes.count("a pod that has not ended yet runs for ever", "pod")
        if is_running:
            pod = replace(pod, node=record.node, phase=Phase.RUNNING, started=bound)
        elif record.created < self._scenario.origin:
            self._notes.count("waits that began before time zero are counted from then", "pod")
        # A victim's replacement is in the history already.
        has_controller = pod.submission is not None and pod.submission.controller is not None
        controlled = has_controller and record.outcome is not Outcome.PREEMPTED
        behaviour = Behaviour(duration=duration, grace=grace, controlled=controlled)
        is_daemon = pod.submission is not None and pod.submission.required_node is not None
        kind = "DaemonSet" if is_daemon else ""
        return Arrival(pod=pod, behaviour=behaviour, dated=True, owner_kind=kind)

    def _add_foreign(self, record: PodRecord) -> None:
        pod = replace(self._pod(record), node=record.node, phase=Phase.RUNNING, limit=None)
        changes = self._scenario.changes
        changes.append((record.bound or record.created, events.PodChanged(pod)))
        if record.finished is not None:
            changes.append((record.finished, events.PodRemoved(pod.uid)))


_OBJECTS: dict[str, tuple[type[Any], Any]] = {
    surroundings.NAMESPACE: (Namespace, events.NamespaceChanged),
    surroundings.PRIORITY_CLASS: (PriorityClass, events.PriorityClassChanged),
    surroundings.GROUP: (PodGroup, events.PodGroupChanged),
}


def _finer(stated: float, observed: float | None) -> float:
    """Fractions of a second keep events in their order. But a scheduler may have looked late."""
    return observed if observed is not None and abs(observed - stated) < 2 else stated


def _was_bound(record: PodRecord, before: float) -> bool:
    return record.bound is not None and record.bound < before
