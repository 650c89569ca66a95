"""The one place where a pod is charged to a node, an application, a user, a group and queues.

Gangs, preemption and explanations ask "what if?" by making real charges inside a trial and
rolling them back, so they see exactly what an ordinary placement would see.
"""

from collections.abc import Iterable
from types import TracebackType

from corral.engine.state.applications import Application, Tenant
from corral.engine.state.cluster import Allocations, Allocator, Cluster
from corral.engine.state.nodes.table import Host
from corral.engine.state.nodes.tally import NodeSums
from corral.engine.state.pods import TrackedPod
from corral.engine.state.signals import Change
from corral.model.pods import Pod
from corral.model.resources import shift_all

_Before = tuple[TrackedPod, Host | None, bool, Allocations | None]


class Ledger:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._undo: list[_Before] | None = None
        self.version = 0
        """Changes whenever a change is kept."""
        self.billed: dict[Application, None] = {}
        """Applications whose usage may have changed. The line empties it."""
        self.repriced: dict[TrackedPod, None] = {}
        """Likewise the pods whose bill may have changed while they stayed where they are."""
        self.touched: dict[TrackedPod, None] | None = None
        """Pods whose charge may have changed, while the planner keeps a table of them."""
        self.leaving = NodeSums()
        self.lasting = cluster.lasting
        self.services = NodeSums()
        """What is used on each node by pods that are leaving, are lasting, or are services."""
        self.held = NodeSums()
        """What is charged to each node alone, mostly by soft holds."""
        self.changed: dict[int, None] = {}
        """The rows whose pods may now end at other times. The timeline empties it."""
        self.has_surprises = False
        """Usage may have risen without a decision of ours. Quota enforcement resets it."""
        self.effort = 0
        """The work that planning has done in this step, in units of one plain placement."""

    def charge(
        self,
        pod: TrackedPod,
        host: Host,
        *,
        room_only: bool = False,
        assumed: Allocations | None = None,
    ) -> None:
        assert pod.host is None, pod
        if self._undo is not None:
            self._undo.append((pod, None, False, None))
        pod.host, pod.room_only = host, room_only
        host.pods[pod] = None
        cluster, request = self._cluster, pod.spec.request
        pod.allocations = cluster.occupy(pod, host, assumed)
        is_plain = not pod.allocations and cluster.limits.gpu_resources.isdisjoint(request)
        pod.bill = request if is_plain else cluster.bill(pod)
        self._bill(pod, 1)
        if cluster.rebilled:
            self._follow_payers()

    def release(self, pod: TrackedPod) -> None:
        host = pod.place
        if self._undo is not None:
            self._undo.append((pod, host, pod.room_only, pod.allocations))
        self._bill(pod, -1)
        self._cluster.vacate(pod, host)
        del host.pods[pod]
        pod.host, pod.room_only, pod.allocations = None, False, None
        if self._cluster.rebilled:
            self._follow_payers()

    def recharge(self, pod: TrackedPod) -> None:
        """Have the allocators look at a charged pod again. It keeps what it can."""
        host, room_only, assumed = pod.place, pod.room_only, pod.allocations
        self.release(pod)
        self.charge(pod, host, room_only=room_only, assumed=assumed)

    def choose_again(self, pods: Iterable[TrackedPod], kind: type[Allocator]) -> None:
        """Have one allocator choose anew for charged pods."""
        index = self._cluster.allocators.index(self._cluster.allocator(kind))
        places = [
            (
                pod,
                pod.place,
                tuple(None if at == index else it for at, it in enumerate(pod.allocations or ())),
            )
            for pod in pods
        ]
        for pod, _, _ in places:
            self.release(pod)
        for pod, host, kept in places:
            self.charge(pod, host, assumed=kept or None)

    def bill_again(self, pods: Iterable[TrackedPod]) -> None:
        """Follow a change to what the nodes or the devices of some pods cost."""
        for pod in pods:
            if pod.host is not None and (bill := self._cluster.bill(pod)) != pod.bill:
                self._bill(pod, -1)
                pod.bill = bill
                self._bill(pod, 1)
                if pod.tenant is not None:
                    self.repriced[pod] = None

    def _follow_payers(self) -> None:
        self.bill_again(self._cluster.rebilled)
        self._cluster.rebilled.clear()

    def restore(self, pod: TrackedPod) -> None:
        """Charge a bound pod again, after a trial has released it."""
        self.charge(pod, self._cluster.nodes.hosts[pod.bound_to], assumed=())

    def trial(self) -> "Trial":
        """Open a block whose charges and releases are undone unless it commits. Trials nest."""
        return Trial(self)

    def assign(self, pod: TrackedPod, tenant: Tenant | None) -> None:
        """Say who pays for a pod, whether or not it is charged yet."""
        self._rebill(pod, tenant, pod.leaving, pod.stuck)

    def set_leaving(self, pod: TrackedPod, leaving: bool, *, stuck: bool = False) -> None:
        self._rebill(pod, pod.tenant, leaving, stuck)

    def update(self, pod: TrackedPod, spec: Pod) -> None:
        """Swap in a newer version of a charged pod."""
        old, host, room_only, assumed = pod.spec, pod.place, pod.room_only, pod.allocations
        if old.limit != spec.limit:
            self._cluster.signals.fire(Change.EXPECTED_ENDS)
        self.changed[host.row] = None
        if takes_the_same_place(old, spec):
            pod.spec = spec
            if not room_only:
                self._cluster.peers.refresh(spec)
            if (old.submission, old.unready, old.phase) != (
                spec.submission,
                spec.unready,
                spec.phase,
            ):
                self.touch(pod)
        else:
            self.release(pod)
            pod.spec = spec
            self.charge(pod, host, room_only=room_only, assumed=assumed)

    def touch(self, pod: TrackedPod) -> None:
        """Note a change that bears on whether a pod can be a victim."""
        self.version += 1
        if self.touched is not None:
            self.touched[pod] = None

    def _rebill(self, pod: TrackedPod, tenant: Tenant | None, leaving: bool, stuck: bool) -> None:
        assert self._undo is None, "only charges and releases can be rolled back"
        if pod.host is not None:
            self._bill(pod, -1)
        pod.tenant, pod.leaving, pod.stuck = tenant, leaving, stuck
        if pod.host is not None:
            self._bill(pod, 1)

    def _bill(self, pod: TrackedPod, sign: int) -> None:
        self.version += 1
        if self.touched is not None:
            self.touched[pod] = None
        if pod.room_only:
            self.held.shift(pod.place.row, pod.spec.request, sign)
            return
        self.changed[pod.place.row] = None
        tenant, submission = pod.tenant, pod.spec.submission
        if pod.leaving or submission is None or submission.required_node or submission.service:
            sums = (
                self.lasting if pod.is_lasting else self.leaving if pod.leaving else self.services
            )
            sums.shift(pod.place.row, pod.spec.request, sign)
            if sums is self.lasting and sign < 0:
                self._cluster.signals.fire(Change.LASTING)
        if tenant is None:
            return
        request, account, app = pod.bill, tenant.account, tenant.app
        shift_all(account.sums if pod.placeholder else (app.used, *account.sums), request, sign)
        if pod.leaving and not pod.stuck:
            shift_all([account.leaving, *(it.leaving for it in account.quotas)], request, sign)
        if sign < 0:
            self._cluster.signals.fired += account.limited
        self.billed[app] = None


class Trial:
    __slots__ = ("_committed", "_ledger", "_marks", "_outer", "_undo")

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._committed = False
        self._outer = ledger._undo
        self._undo: list[_Before] = []
        self._marks = (ledger.version, len(ledger._cluster.signals.fired))

    def __enter__(self) -> "Trial":
        self._ledger._undo = self._undo
        return self

    @property
    def version(self) -> int:
        """The ledger's, as of before the trial."""
        return self._marks[0]

    def commit(self) -> None:
        self._committed = True

    def savepoint(self) -> int:
        return len(self._undo)

    def rewind(self, savepoint: int) -> None:
        """Undo what was done since a savepoint."""
        ledger = self._ledger
        ledger._undo = None
        while len(self._undo) > savepoint:
            pod, host, room_only, assumed = self._undo.pop()
            if host is None:
                ledger.release(pod)
            else:
                ledger.charge(pod, host, room_only=room_only, assumed=assumed)
        ledger._undo = self._undo

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        ledger = self._ledger
        if not self._committed:
            self.rewind(0)
            ledger.version, fired = self._marks
            del ledger._cluster.signals.fired[fired:]
        elif self._outer is not None:
            self._outer += self._undo
        ledger._undo = self._outer


def _tenure(pod: Pod) -> object:
    return pod.submission and (pod.submission.required_node, pod.submission.service)


def takes_the_same_place(old: Pod, new: Pod) -> bool:
    """Whether every filter and quota judges two versions of a pod alike."""
    return (
        old.request == new.request
        and old.cards == new.cards
        and old.labels == new.labels
        and old.constraints == new.constraints
        and old.priority == new.priority
        and _tenure(old) == _tenure(new)
        and (old.deleted_at is None) == (new.deleted_at is None)
    )
