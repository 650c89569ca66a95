"""State changes of pods and applications, and the counts that follow from them."""

from collections import OrderedDict
from typing import TYPE_CHECKING, TypeVar

from corral.engine import applications, pods
from corral.engine.applications import ACCEPTED, Application, AppState, Tenant
from corral.engine.pods import BINDING, BOUND, PLACED, WAITING, PodState, TrackedPod
from corral.model.pods import Pod
from corral.model.resources import shift_all

if TYPE_CHECKING:
    from corral.engine.world import World

S = TypeVar("S")

COMPLETION_DELAY = 30.0
MAX_STORY = 16
MAX_FINISHED = 10_000
FINISHED_LIFETIME = 72 * 3600.0


class Progress:
    def __init__(self, world: "World") -> None:
        self._world = world
        self.active: dict[tuple[str, str], list[Application]] = {}
        """By namespace and ID. Users who are placed in different queues get one each."""
        self.finished: OrderedDict[tuple[str, str, AppState], Application] = OrderedDict()

    def move(self, pod: TrackedPod, state: PodState, cause: str) -> None:
        before, world = pod.state, self._world
        if state is before:
            return
        assert state in pods.TRANSITIONS[before], f"{pod} cannot become {state}"
        pod.state = state
        _log(pod.story, (world.now, state, cause))
        if (tenant := pod.tenant) is not None:
            if before is WAITING or state is WAITING:
                self._shift_pending(pod, 1 if state is WAITING else -1)
            if change := (state in PLACED) - (before in PLACED):
                tenant.placed += change
                if pod.squad is not None and not pod.placeholder:
                    pod.squad.count_placed(change)
                if not (tenant.has_slot and tenant.placed):
                    self._review_slot(tenant)
            if tenant.app.state is ACCEPTED and state in (BINDING, BOUND) and not pod.placeholder:
                self.move_app(tenant.app, AppState.RUNNING)
        world.observer.pod_moved(pod, before, cause, world.now)

    def respecify(self, pod: TrackedPod, spec: Pod) -> None:
        """Swap in a newer version of a pod that waits outside the line and holds nothing."""
        self._shift_pending(pod, -1)
        pod.spec = spec
        self._shift_pending(pod, 1)

    def move_app(self, app: Application, state: AppState, cause: str = "") -> None:
        assert state in applications.TRANSITIONS[app.state], f"{app} cannot become {state}"
        app.state = state
        _log(app.log, (self._world.now, state, cause))
        if state in (AppState.FAILING, AppState.COMPLETED):
            namesakes = self.active[app.namespace, app.id]
            namesakes.remove(app)
            if not namesakes:
                del self.active[app.namespace, app.id]
        if not applications.TRANSITIONS[state]:
            self._remember(app)
        self._world.observer.application_moved(app, self._world.now)

    def open(self, app: Application) -> None:
        self.active.setdefault((app.namespace, app.id), []).append(app)
        app.queue.applications[app] = None
        self.move_app(app, AppState.ACCEPTED, app.placed_by)

    def enrol(self, pod: TrackedPod, tenant: Tenant) -> None:
        app, world = tenant.app, self._world
        world.ledger.assign(pod, tenant)
        app.pods[pod] = None
        if pod.spec.created < app.submitted:
            app.submitted = pod.spec.created
            world.line.rerank(app)
        if pod.placeholder:
            return
        app.real_pods += 1
        if app.originator is None:
            app.originator = pod
        if app.misses:
            world.line.forgive(app)
        if app.state is AppState.COMPLETING:
            world.timers.cancel(app)
            may_run = tenant.lacks_slot() is None
            self.move_app(app, AppState.RUNNING if may_run else AppState.ACCEPTED)
            self._set_slot(tenant, may_run)

    def expel(self, pod: TrackedPod) -> None:
        """Take a pod that neither waits nor holds anything out of its application."""
        app = pod.owner.app
        pod.tenant = None
        del app.pods[pod]
        app.real_pods -= not pod.placeholder
        if app.real_pods:
            return
        if app.state in (AppState.ACCEPTED, AppState.RUNNING):
            self.move_app(app, AppState.COMPLETING)
            when = self._world.now + COMPLETION_DELAY
            self._world.timers.set(app, when, lambda: self._complete(app))
        for tenant in app.tenants.values():
            self._review_slot(tenant)
        if not app.pods and app not in self._world.timers:
            self._close(app)

    def _complete(self, app: Application) -> None:
        if not app.pods:
            self._close(app)
        elif app.gang is not None:
            self._world.gangs.disband(app.gang, "its application has completed")

    def _close(self, app: Application) -> None:
        world, queue = self._world, app.queue
        self.move_app(app, AppState.FAILED if app.state is AppState.FAILING else AppState.COMPLETED)
        world.line.forgive(app)
        for tenant in app.tenants.values():
            account = tenant.account
            del account.tenants[tenant]
            if not account.tenants:
                del queue.accounts[account.identity]
        app.tenants.clear()
        app.originator = None
        del queue.applications[app]
        world.inventory.take_back_namespace(queue, app.namespace)

    def _remember(self, app: Application) -> None:
        key = (app.namespace, app.id, app.state)
        self.finished.pop(key, None)
        self.finished[key] = app
        too_old = self._world.now - FINISHED_LIFETIME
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
        if sign > 0:
            priorities.swap(None, spec.priority)
        else:
            priorities.swap(spec.priority, None)
        if priorities.highest != before:
            app.queue.swap_priority(before, priorities.highest)
            self._world.line.rerank(app)
        self._world.ledger.billed[app] = None

    def _review_slot(self, tenant: Tenant) -> None:
        # A running application keeps its slot between one pod's end and the next one's start.
        keeps = tenant.has_slot and tenant.app.state is AppState.RUNNING
        self._set_slot(tenant, tenant.placed > 0 or keeps)

    def _set_slot(self, tenant: Tenant, held: bool) -> None:
        if held == tenant.has_slot:
            return
        tenant.has_slot, app = held, tenant.app
        for quota in tenant.account.quotas:
            if count := quota.apps.get(app, 0) + (1 if held else -1):
                quota.apps[app] = count
            else:
                del quota.apps[app]
                if quota.max_apps:
                    self._world.cluster.signals.fired.append(quota)
        if tenant.account.capped or len(app.tenants) > 1:
            self._world.line.regroup(app)
            self._world.parking.wake(app.cohorts)
            self._world.cluster.signals.fire(app)


def _log(entries: list[tuple[float, S, str]], entry: tuple[float, S, str]) -> None:
    """Keep the beginning and the most recent entries."""
    entries.append(entry)
    if len(entries) > MAX_STORY:
        del entries[2]
