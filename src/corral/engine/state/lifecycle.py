"""State changes of pods and applications, and the counts that follow from them."""

from collections import OrderedDict
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from corral.engine.state import applications, pods
from corral.engine.state.applications import ACCEPTED, Application, AppState, Tenant
from corral.engine.state.ledger import Ledger
from corral.engine.state.observer import Observer
from corral.engine.state.pods import (
    BINDING,
    BOUND,
    NEW,
    PLACED,
    SEATED,
    WAITING,
    PodState,
    TrackedPod,
)
from corral.engine.state.queues.queue import Priorities
from corral.engine.state.queues.tree import QueueTree
from corral.engine.state.runtimes import Runtimes
from corral.engine.state.signals import Change, Signals
from corral.engine.state.timers import Due, Timers
from corral.model.controls import Verb
from corral.model.pods import Pod
from corral.model.resources import shift_all

S = TypeVar("S")

COMPLETION_DELAY = 30.0
ESTIMATES_REVIEWED_AFTER = 10.0
MAX_STORY = 16
MAX_FINISHED = 10_000
FINISHED_LIFETIME = 72 * 3600.0


@dataclass(eq=False)
class Lifecycle:
    ledger: Ledger
    tree: QueueTree
    runtimes: Runtimes
    signals: Signals
    timers: Timers
    observer: Observer

    def __post_init__(self) -> None:
        self._serials = count()
        self.pods: dict[str, TrackedPod] = {}
        """By uid: all that exist in Kubernetes, and that wait for us or use a node."""
        self.stand_ins: dict[str, TrackedPod] = {}
        """Likewise the virtual pods of applications."""
        self.unadmitted: dict[TrackedPod, None] = {}
        """The pods that wait and have no application yet, such as gated ones."""
        self.reranked: dict[Application, None] = {}
        """Applications whose place in line may have changed. The line empties it."""
        self.regrouped: dict[Application, None] = {}
        """Likewise those that gained or lost a slot under `maxapplications`."""
        self.active: dict[tuple[str, str], list[Application]] = {}
        """By namespace and ID. Users who are placed in different queues get one each."""
        self.finished: OrderedDict[tuple[str, str, AppState], Application] = OrderedDict()

    def track(self, spec: Pod, *, virtual: bool = False) -> TrackedPod:
        pod = TrackedPod(spec, next(self._serials), virtual=virtual)
        if not virtual:
            self.pods[spec.uid] = pod
            if spec.node is None:
                self.unadmitted[pod] = None
        return pod

    def move(self, pod: TrackedPod, state: PodState, cause: str) -> None:
        before = pod.state
        if state is before:
            return
        assert state in pods.TRANSITIONS[before], f"{pod} cannot become {state}"
        pod.state = state
        if before is NEW:
            self.unadmitted.pop(pod, None)
        _log(pod.story, (self.timers.now, state, cause))
        if state is BOUND:
            self.runtimes.note_start(pod, self.timers.now)
        if self.tree.past_use.is_on:
            self.tree.past_use.count(pod)
        if (tenant := pod.tenant) is not None:
            if before is WAITING or state is WAITING:
                self._shift_pending(pod, 1 if state is WAITING else -1)
            if change := (state in PLACED) - (before in PLACED):
                tenant.placed += change
                if not (tenant.has_slot and tenant.placed):
                    self._review_slot(tenant)
            if pod.role is not None and not pod.placeholder:
                pod.role.count_placed((state in SEATED) - (before in SEATED))
            if tenant.app.state is ACCEPTED and state in (BINDING, BOUND) and not pod.placeholder:
                self.move_app(tenant.app, AppState.RUNNING)
        self.observer.pod_moved(pod, before, cause, self.timers.now)

    def note_end(self, pod: TrackedPod, last: Pod) -> None:
        """Call this while a pod that has ended is still in its gang and its application."""
        self.runtimes.note_end(pod, last, self.timers.now)
        if Change.MAINTENANCE in self.signals.listeners:  # Its run may show that others are short.
            when = self.timers.now + ESTIMATES_REVIEWED_AFTER
            self.timers.start(Due.TOPIC_FIRES, Change.MAINTENANCE, when)

    def respecify(self, pod: TrackedPod, spec: Pod) -> None:
        """Swap in a newer version of a pod that waits outside the line and holds nothing."""
        self._shift_pending(pod, -1)
        pod.spec = spec
        self._shift_pending(pod, 1)

    def move_app(self, app: Application, state: AppState, cause: str = "") -> None:
        assert state in applications.TRANSITIONS[app.state], f"{app} cannot become {state}"
        app.state = state
        _log(app.log, (self.timers.now, state, cause))
        if state in (AppState.FAILING, AppState.COMPLETED):
            namesakes = self.active[app.namespace, app.id]
            namesakes.remove(app)
            if not namesakes:
                del self.active[app.namespace, app.id]
        if not applications.TRANSITIONS[state]:
            self._remember(app)
        self.observer.application_moved(app, self.timers.now)

    def open(self, app: Application) -> None:
        self.active.setdefault((app.namespace, app.id), []).append(app)
        app.queue.applications[app] = None
        if self.tree.controls.in_force:
            self.follow_controls(app)
        self.move_app(app, AppState.ACCEPTED, app.placed_by)

    def follow_controls(self, app: Application) -> None:
        """Take on an operator's hold or boost. None of its requests may be in the line."""
        app.held = self.tree.controls.get(Verb.HOLD, app.namespace, app.id)
        app.boost = self.tree.controls.get(Verb.BOOST, app.namespace, app.id)
        before, app.priorities = app.priorities.highest, Priorities()
        for pod in () if app.held else app.pods:
            if pod.state is WAITING:
                app.priorities.swap(None, pod.priority)
        app.queue.swap_priority(before, app.priorities.highest)
        self.ledger.billed[app] = None

    def enrol(self, pod: TrackedPod, tenant: Tenant) -> None:
        app = tenant.app
        self.ledger.assign(pod, tenant)
        app.pods[pod] = None
        if pod.virtual:
            self.stand_ins[pod.spec.uid] = pod
        if pod.spec.created < app.submitted:
            app.submitted = pod.spec.created
            self.reranked[app] = None
        if pod.placeholder:
            return
        app.real_pods += 1
        if app.originator is None:
            app.originator = pod
        if app.misses:
            self.forgive(app)
        if app.state is AppState.COMPLETING:
            self.timers.cancel(Due.APPLICATION_COMPLETES, app)
            may_run = tenant.lacks_slot() is None
            self.move_app(app, AppState.RUNNING if may_run else AppState.ACCEPTED)
            self._set_slot(tenant, may_run)

    def expel(self, pod: TrackedPod) -> None:
        """Take a pod that neither waits nor holds anything out of its application."""
        app = pod.owner.app
        pod.tenant = None
        del app.pods[pod]
        if pod.virtual and self.stand_ins.get(pod.spec.uid) is pod:
            del self.stand_ins[pod.spec.uid]
        app.real_pods -= not pod.placeholder
        if app.real_pods:
            return
        if app.state in (AppState.ACCEPTED, AppState.RUNNING):
            self.move_app(app, AppState.COMPLETING)
            when = self.timers.now + COMPLETION_DELAY
            self.timers.set(Due.APPLICATION_COMPLETES, app, when)
        for tenant in app.tenants.values():
            self._review_slot(tenant)
        if not app.pods and not self.timers.is_set(Due.APPLICATION_COMPLETES, app):
            self.close(app)

    def forgive(self, app: Application) -> None:
        """End an application's back-off."""
        app.misses = 0
        if app.backed_off_until:
            app.backed_off_until = 0.0
            self.timers.cancel(Due.APPLICATION_FORGIVEN, app)
            self.reranked[app] = None

    def close(self, app: Application) -> None:
        queue = app.queue
        self.move_app(app, AppState.FAILED if app.state is AppState.FAILING else AppState.COMPLETED)
        self.forgive(app)
        for tenant in app.tenants.values():
            account = tenant.account
            del account.tenants[tenant]
            if not account.tenants:
                del queue.accounts[account.identity]
        app.tenants.clear()
        app.originator = None
        del queue.applications[app]
        self.tree.lend_namespace(queue, app.namespace, -1)

    def _remember(self, app: Application) -> None:
        key = (app.namespace, app.id, app.state)
        self.finished.pop(key, None)
        self.finished[key] = app
        too_old = self.timers.now - FINISHED_LIFETIME
        while (
            len(self.finished) > MAX_FINISHED
            or next(iter(self.finished.values())).log[-1][0] < too_old
        ):
            self.finished.popitem(last=False)

    def _shift_pending(self, pod: TrackedPod, sign: int) -> None:
        app, spec = pod.owner.app, pod.spec
        shift_all((app.pending, *app.queue.pending_sums), spec.request, sign)
        priorities = app.priorities
        before = priorities.highest
        if app.held is None:
            priorities.swap(*((None, pod.priority) if sign > 0 else (pod.priority, None)))
        if priorities.highest != before:
            app.queue.swap_priority(before, priorities.highest)
            self.reranked[app] = None
        self.ledger.billed[app] = None

    def _review_slot(self, tenant: Tenant) -> None:
        # A running application keeps its slot between one pod's end and the next one's start.
        keeps = tenant.has_slot and tenant.app.state is AppState.RUNNING
        self._set_slot(tenant, tenant.placed > 0 or keeps)

    def _set_slot(self, tenant: Tenant, held: bool) -> None:
        if held == tenant.has_slot:
            return
        tenant.has_slot, app = held, tenant.app
        for quota in tenant.account.quotas:
            if slots := quota.apps.get(app, 0) + (1 if held else -1):
                quota.apps[app] = slots
            else:
                del quota.apps[app]
                if quota.max_apps:
                    self.signals.fired.append(quota)
        if tenant.account.capped or len(app.tenants) > 1:
            self.regrouped[app] = None
            self.signals.fire(app)


def _log(entries: list[tuple[float, S, str]], entry: tuple[float, S, str]) -> None:
    """Keep the beginning and the most recent entries."""
    entries.append(entry)
    if len(entries) > MAX_STORY:
        del entries[2]
