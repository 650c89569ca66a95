"""Follows the engine, and keeps what the engine has no use for.

Its methods run inside the scheduling step, several times for each pod. So they only count, and
append records that refer to values which already exist. Whatever can be worked out from the
engine's state is worked out when somebody asks. Each table here is either bounded, or keyed by
something that the engine holds and emptied when the engine lets go of it.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from corral.config.values import Limit, Options
from corral.engine.events import Event, PodGroupChanged
from corral.engine.views import (
    BOUND,
    DISMISSED,
    ERROR,
    FINAL,
    GONE,
    NEW,
    WAITING,
    Application,
    AppState,
    Host,
    Observer,
    PodState,
    Queue,
    Tenant,
    TrackedPod,
    View,
    no_slots,
)
from corral.history import times
from corral.history.journal import Journal
from corral.history.records import UNKNOWN_TYPE, Bill
from corral.model.nodes import Node
from corral.model.pods import Condition
from corral.model.resources import Amounts, add
from corral.model.values import EMPTY, Value
from corral.web.node_status import fault_of, is_out_of_service
from corral.web.recording import kinds
from corral.web.recording.chargeback import Chargeback
from corral.web.recording.earlier import Earlier
from corral.web.recording.figures import Counts, Sample, Vitals
from corral.web.recording.history import History, Kind, Record
from corral.web.recording.outcomes import outcome_of
from corral.web.recording.runs import Runs
from corral.web.recording.set_aside import SetAside
from corral.web.recording.trends import Trends

SAMPLE_SECONDS = 60
MAX_NOTES = 8
LATE_AFTER = 5.0
"""Seconds past its forecast. Word of a pod's end takes a moment to arrive."""


class Note(Value, frozen=True):
    """A cause of a pod's wait."""

    time: float
    condition: Condition


class _Settings(NamedTuple):
    is_leaf: bool
    max: Amounts = EMPTY
    guaranteed: Amounts = EMPTY
    user_limits: Mapping[str, Limit] = EMPTY
    group_limits: Mapping[str, Limit] = EMPTY


_Release = tuple[TrackedPod, Tenant, Record, Bill, str, int]


class Recorder(Observer):
    """Pass it to an engine, and then tell it to `follow` that engine's view."""

    def __init__(self, journal: Journal | None = None) -> None:
        self.history = History()
        self.journal = journal or Journal()
        self.chargeback = Chargeback(self.journal.note_summary)
        self.vitals = Vitals()
        self.counts = Counts()
        self.queues: dict[Queue, Counts] = {}
        """Of each queue's own applications, without those of its children."""
        self.samples: deque[Sample] = deque(maxlen=1440)
        """A day of them, a minute apart."""
        self.runs = Runs()
        self.earlier = Earlier(self.runs)
        self.trends = Trends()
        self.set_aside = SetAside()
        self.notes: dict[TrackedPod, tuple[Note, ...]] = {}
        """The latest causes of each waiting pod's wait, oldest first."""
        self.failing: set[TrackedPod] = set()
        """Pods whose last attempt to bind failed."""
        self.victims: set[TrackedPod] = set()
        self.rejected_pods = self.foreign_pods = 0
        self.holder_starts = dict.fromkeys(("on_time", "late", "unforecast"), 0)
        self.seconds_late = 0.0
        self.cordoned_nodes = self.removed_nodes = 0
        self.out_of_service: dict[str, Node] = {}
        """The nodes that are cordoned or down."""

        self._view: View
        self._is_starting = True
        self._options = Options()
        self._settings: dict[Queue, _Settings] = {}
        self._held_apps: dict[Application, Kind] = {}
        self._groups: dict[Application, dict[str, None]] = {}
        self._placeholder_requests: dict[TrackedPod, Amounts] = {}
        self._removed_nodes: dict[Host, Node] = {}
        self._last_release: _Release | None = None
        self._add = self.history.add
        self.history.resize(self._options.event_history_size)

    def follow(self, view: View, now: float) -> None:
        """Start from the queues that a new engine has."""
        self._view = view
        self.journal.follow(view)
        for queue in view.queues.values():
            self.queue_changed(queue, now)

    def sample(self, now: float) -> None:
        """Take the samples that are due. Call it every second."""
        self._removed_nodes = {host: it for host, it in self._removed_nodes.items() if host.pods}
        self.journal.held.sample(self._view, now)
        self.trends.sample(self._view, self.set_aside, now)
        if not self.samples or now // SAMPLE_SECONDS > self.samples[-1].time // SAMPLE_SECONDS:
            running = self.counts.apps.get(AppState.RUNNING, 0)
            self.samples.append(Sample(now, running, self._view.root.used.get("pods", 0)))

    def events_applied(self, events: Sequence[Event], now: float) -> None:
        self.journal.events_applied(events, now)
        for event in events:
            if type(event) is PodGroupChanged and event.group.failure:
                self.runs.note_failure(event.group)
        if self._is_starting:
            self.earlier.note_events(events)
            self._is_starting = not self._view.synced

    def pod_moved(self, pod: TrackedPod, before: PodState, cause: str, now: float) -> None:
        self.journal.pod_moved(pod, before, cause, now)
        state, tenant = pod.state, pod.tenant
        self.set_aside.note_move(pod)
        if pod.virtual:
            return
        if before is NEW and tenant is not None:
            self.runs.live[tenant.app].join(pod)
        elif (state is GONE or state is DISMISSED) and before is not DISMISSED:
            self._note_end(pod, now)
        if tenant is None:
            self._outsider_moved(pod, before, now)
        elif state is BOUND:
            self._bound(pod, tenant, before, now)
        elif before is NEW and state is WAITING:
            app, spec = tenant.app, pod.spec
            self.counts.waiting += 1
            self.queues[app.queue].waiting += 1
            self._add(Record(kinds.REQUESTED, now, app.id, spec.uid, spec.request))
        elif before is BOUND:
            self._released(pod, tenant, now)
        elif state is GONE or state is DISMISSED:
            app, spec = tenant.app, pod.spec
            self._end_wait(pod, self.queues[app.queue])
            kind = kinds.REQUEST_TIMED_OUT if _timed_out(pod, app) else kinds.REQUEST_CANCELLED
            self._add(Record(kind, now, app.id, spec.uid, spec.request, cause))

    def pod_told(self, pod: TrackedPod, condition: Condition, now: float) -> None:
        tenant, spec = pod.tenant, pod.spec
        if tenant is None:  # It waits for the object that names its queue.
            return
        app = tenant.app
        self.notes[pod] = (*self.notes.get(pod, ())[1 - MAX_NOTES :], Note(now, condition))
        self._add(Record(kinds.POD_NOTE, now, spec.uid, app.id, spec.request, condition.message))
        if condition.reason == ERROR:
            self.failing.add(pod)
        elif self.failing:
            self.failing.discard(pod)
        if tenant.account.capped and app not in self._held_apps and (full := tenant.lacks_slot()):
            held, self._held_apps[app] = (
                (kinds.APP_HELD_BY_QUEUE, kinds.APP_FREED_BY_QUEUE)
                if isinstance(full, Queue)
                else (kinds.APP_HELD_BY_QUOTA, kinds.APP_FREED_BY_QUOTA)
            )
            self._add(Record(held, now, app.id, message=no_slots(full)))

    def pod_preempted(self, pod: TrackedPod, cause: str, trimmed: Queue | None, now: float) -> None:
        tenant, spec = pod.tenant, pod.spec
        self.journal.pod_preempted(pod, cause, now)
        self.runs.note_preemption(pod, cause, now)
        if pod.state is not GONE:
            self.victims.add(pod)
        elif self._last_release is not None and self._last_release[0] is pod:
            # The watch showed the pod gone before the answer to its eviction arrived.
            _, tenant, record, bill, instance_type, seconds = self._last_release
            record.kind, request = kinds.PREEMPTED, record.resource or EMPTY
            billed = bill.placeholders if pod.placeholder else bill.used
            add(billed[instance_type], request, -seconds)
            add(bill.preempted.setdefault(instance_type, {}), request, seconds)
        if tenant is None:
            return
        app = tenant.app
        self.counts.preempted += 1
        if counts := self.queues.get(app.queue):
            counts.preempted += 1
        self._add(Record(kinds.POD_NOTE, now, spec.uid, app.id, spec.request, cause))
        if trimmed is not None:
            self._add(Record(kinds.QUEUE_TRIMMED, now, trimmed.path, spec.uid, trimmed.max, cause))

    def reservation_changed(self, pod: TrackedPod, host: Host, held: bool, now: float) -> None:
        kind = kinds.NODE_RESERVED if held else kinds.NODE_UNRESERVED
        self._add(Record(kind, now, host.name, pod.spec.uid, pod.spec.request))

    def holder_started(self, promised: float | None, now: float) -> None:
        if promised is None:
            self.holder_starts["unforecast"] += 1
        elif now <= promised + LATE_AFTER:
            self.holder_starts["on_time"] += 1
        else:
            self.holder_starts["late"] += 1
            self.seconds_late += now - promised

    def application_moved(self, app: Application, now: float) -> None:
        run = self.runs.live.get(app)
        self.runs.note_move(app, now)
        log, state, path = app.log, app.state, app.queue.path
        moved = Record(kinds.APP_STATES[state], now, app.id, "", None, log[-1][2])
        if run and state is AppState.COMPLETED:
            moved.outcome = run.outcome
        if state is AppState.REJECTED:
            self.counts.apps[state] = self.counts.apps.get(state, 0) + 1
            self._add(Record(kinds.APP_ADDED, now, app.id), moved)
            self.chargeback.close(app)
            return
        for apps in (self.counts.apps, self.queues[app.queue].apps):
            apps[state] = apps.get(state, 0) + 1
            if len(log) > 1:
                apps[log[-2][1]] -= 1
        if len(log) == 1:
            joined = Record(kinds.QUEUE_JOINED, now, path, app.id)
            self._add(Record(kinds.APP_ADDED, now, app.id), joined, moved)
        elif state not in FINAL:
            self._add(moved)
        else:
            self._held_apps.pop(app, None)
            for group in self._groups.pop(app, ()):
                self._add(Record(kinds.GROUP_UNLINKED, now, group, app.id))
            left = Record(kinds.QUEUE_LEFT, now, path, app.id)
            self._add(left, moved, Record(kinds.APP_REMOVED, now, app.id))
            self.chargeback.close(app)

    def application_requeued(self, app: Application, before: Queue, now: float) -> None:
        self.journal.application_requeued(app, now)
        self.runs.note_requeue(app)
        waiting = sum(not pod.virtual and pod.state is not BOUND for pod in app.pods)
        for queue, sign, kind in (before, -1, kinds.QUEUE_LEFT), (app.queue, 1, kinds.QUEUE_JOINED):
            counts = self.queues[queue]
            counts.waiting += sign * waiting
            counts.apps[app.state] = counts.apps.get(app.state, 0) + sign
            self._add(Record(kind, now, queue.path, app.id))

    def node_changed(self, before: Node | None, after: Node | None, now: float) -> None:
        self.journal.node_changed(before, after, now)
        nodes = self._view.nodes
        was_cordoned = before is not None and before.cordoned
        self.cordoned_nodes += (after is not None and after.cordoned) - was_cordoned
        if before is not None:
            self.out_of_service.pop(before.name, None)
        if after is not None:
            name = after.name
            if is_out_of_service(after):
                self.out_of_service[name] = after
            if before and bool(fault := fault_of(after)) != bool(fault_of(before)):
                self._add(Record(kinds.NODE_DOWN if fault else kinds.NODE_READY, now, name))
            if before is None:
                self._removed_nodes.pop(nodes.hosts[name], None)
                self._add(Record(kinds.NODE_ADDED, now, name, "", after.allocatable))
            elif after.allocatable != before.allocatable:
                self._add(Record(kinds.NODE_RESIZED, now, name, "", after.allocatable))
            if after.cordoned != was_cordoned:
                message = "schedulable: false" if after.cordoned else "schedulable: true"
                self._add(Record(kinds.NODE_SCHEDULABLE, now, name, message=message))
        elif before is not None:
            self.removed_nodes += 1
            self._add(Record(kinds.NODE_REMOVED, now, before.name))
            # Its pods outlive it for a while, and are still billed at its instance type.
            if (host := nodes.hosts[before.name]).pods:
                self._removed_nodes[host] = before
        resized = before is None or after is None or before.allocatable != after.allocatable
        if resized and self._view.synced:
            self._add(Record(kinds.QUEUE_MAX, now, "root", "", dict(nodes.capacity)))

    def queue_changed(self, queue: Queue, now: float) -> None:
        if not hasattr(self, "_view"):
            return  # The engine is still being built. `follow` catches up.
        if queue.parent is None:  # Every reload settles the root.
            self._options = options = self._view.options
            self.chargeback.cluster_id = options.cluster_id
            self.history.resize(options.event_history_size if options.event_tracking else 0)
        path, old = queue.path, self._settings.get(queue)
        self._settings[queue] = new = _Settings(
            queue.is_leaf, queue.max, queue.guaranteed, queue.user_limits, queue.group_limits
        )
        if old is None:
            old, self.queues[queue] = _Settings(queue.is_leaf), Counts()
            kind = kinds.QUEUE_ADDED if queue.config else kinds.DYNAMIC_QUEUE_ADDED
            self._add(Record(kind, now, path))
        if new.is_leaf != old.is_leaf:
            message = "leaf queue: true" if new.is_leaf else "leaf queue: false"
            self._add(Record(kinds.QUEUE_TYPE, now, path, message=message))
        if new.max != old.max:
            self._add(Record(kinds.QUEUE_MAX, now, path, "", new.max))
        if new.guaranteed != old.guaranteed:
            self._add(Record(kinds.QUEUE_GUARANTEED, now, path, "", new.guaranteed))
        self._limits_changed(path, old, new, now)

    def queue_removed(self, queue: Queue, now: float) -> None:
        if (old := self._settings.pop(queue, None)) is not None:
            del self.queues[queue]
            self.journal.counters.forget(queue.path)
            self._limits_changed(queue.path, old, _Settings(queue.is_leaf), now)
            kind = kinds.QUEUE_REMOVED if queue.config else kinds.DYNAMIC_QUEUE_REMOVED
            self._add(Record(kind, now, queue.path))

    def _limits_changed(self, path: str, old: _Settings, new: _Settings, now: float) -> None:
        for before, after, is_set, is_removed in (
            (old.user_limits, new.user_limits, kinds.USER_LIMIT_SET, kinds.USER_LIMIT_REMOVED),
            (old.group_limits, new.group_limits, kinds.GROUP_LIMIT_SET, kinds.GROUP_LIMIT_REMOVED),
        ):
            for name in {**before, **after}:
                if name not in after:
                    self._add(Record(is_removed, now, name, path))
                elif after[name] != before.get(name):
                    self._add(Record(is_set, now, name, path, after[name].max_resources))

    def _note_end(self, pod: TrackedPod, now: float) -> None:
        if pod.spec.submission is None:
            return
        if self._is_starting:
            self.earlier.note_end(pod, now)
        else:
            self.runs.note_end(pod, outcome_of(pod), now)

    def _outsider_moved(self, pod: TrackedPod, before: PodState, now: float) -> None:
        spec = pod.spec
        if spec.submission is None:
            self.foreign_pods += (pod.state is BOUND) - (before is BOUND)
            kind = kinds.NODE_RELEASED if before is BOUND else kinds.NODE_CHARGED
            self._add(Record(kind, now, pod.bound_to, spec.uid, spec.request))
        elif pod.state is DISMISSED:
            self.rejected_pods += 1

    def _end_wait(self, pod: TrackedPod, queue_counts: Counts) -> None:
        self.counts.waiting -= 1
        queue_counts.waiting -= 1
        if self.notes.pop(pod, None) is not None:
            self.failing.discard(pod)

    def _bound(self, pod: TrackedPod, tenant: Tenant, before: PodState, now: float) -> None:
        app, account, spec = tenant.app, tenant.account, pod.spec
        request, path, counts = spec.request, app.queue.path, self.queues[app.queue]
        self.counts.allocated += 1
        counts.allocated += 1
        if before is not NEW:
            self._end_wait(pod, counts)
            if not pod.placeholder:
                counts.waits.observe(now - spec.created if now > spec.created else 0)
        if pod.placeholder:
            self._placeholder_requests[pod] = (
                request  # Its replacement will leave only a remainder.
            )
        if self._held_apps and (freed := self._held_apps.pop(app, None)):
            self._add(Record(freed, now, app.id))
        self._add(
            Record(kinds.USER_CHARGED, now, account.identity.user, path, request),
            Record(kinds.NODE_CHARGED, now, pod.bound_to, spec.uid, request),
            Record(kinds.ALLOCATED, now, app.id, spec.uid, request),
        )
        if (group := account.group) is not None:
            if group not in (linked := self._groups.setdefault(app, {})):
                linked[group] = None
                self._add(Record(kinds.GROUP_LINKED, now, group, app.id))
            self._add(Record(kinds.GROUP_CHARGED, now, group, path, request))

    def _released(self, pod: TrackedPod, tenant: Tenant, now: float) -> None:
        app, account, spec, host = tenant.app, tenant.account, pod.spec, pod.place
        self.counts.released += 1
        self.queues[app.queue].released += 1
        bill = self.chargeback.before_release(app, account.identity.user)
        request = pod.bill
        kind, billed = kinds.ENDED if host.node else kinds.LOST_WITH_NODE, bill.used
        if pod.placeholder:
            request, billed = self._placeholder_requests.pop(pod), bill.placeholders
            if pod.room_only:
                kind = kinds.REPLACED
            elif _timed_out(pod, app):
                kind = kinds.TIMED_OUT
        if pod in self.victims:
            self.victims.remove(pod)
            kind, billed = kinds.PREEMPTED, bill.preempted

        node = host.node or self._removed_nodes.get(host)
        labels = node.labels if node else EMPTY
        instance_type = labels.get(self._options.instance_type_label) or UNKNOWN_TYPE
        last = pod.last or spec
        started = times.start_of(last, pod.bound_at, now)
        finished = times.end_of(last, started, now) or now
        bill.cover(spec.created, None if pod.placeholder else started, finished)
        seconds = int(finished - started)
        add(billed.setdefault(instance_type, {}), request, seconds)

        record = Record(kind, now, app.id, spec.uid, request)
        self._last_release = (pod, tenant, record, bill, instance_type, seconds)
        self._add(
            Record(kinds.USER_RELEASED, now, account.identity.user, app.queue.path, request),
            Record(kinds.NODE_RELEASED, now, host.name, spec.uid, request),
            record,
        )
        if account.group is not None:
            self._add(Record(kinds.GROUP_RELEASED, now, account.group, app.queue.path, request))


def _timed_out(pod: TrackedPod, app: Application) -> bool:
    if app.state is AppState.FAILING:  # Only a gang's timeout fails an application.
        return True
    role = app.gang.roles.get(pod.submission.task_group) if app.gang else None
    return pod.placeholder and role is not None and role.timed_out > 0
