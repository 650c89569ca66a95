"""Everything that the engine keeps incrementally, recomputed from the pods."""

from collections import Counter

from corral.engine.state.applications import Application
from corral.engine.state.gangs import Gang, Phase
from corral.engine.state.holds import PROMISED, SOFT
from corral.engine.state.nodes.table import Host, NodeTable
from corral.engine.state.nodes.tally import NodeSums
from corral.engine.state.pods import (
    DISMISSED,
    GONE,
    NEW,
    NOMINATED,
    PLACED,
    SEATED,
    WAITING,
    TrackedPod,
)
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.timers import Due
from corral.engine.step.core import Core
from corral.model.quantity import MAX_AMOUNT
from corral.model.resources import total


def check(core: Core) -> None:
    nodes = core.cluster.nodes
    apps = [app for queue in core.tree.queues.values() for app in queue.applications]
    known = (
        *core.lifecycle.pods.values(),
        *core.nominations.pods.values(),
        *core.device_intake.remains.values(),
    )
    pods = list(dict.fromkeys((*known, *(pod for app in apps for pod in app.pods))))
    for pod in pods:
        _check_pod(core, pod)
    assert sum(len(host.pods) for host in nodes.hosts.values()) == sum(bool(p.host) for p in pods)
    for host in nodes.hosts.values():
        check_host(nodes, host)
    assert nodes.capacity == total([nodes.networked, *(node.allocatable for _, node in nodes)])
    assert nodes.count == len(list(nodes)) == nodes.present.sum()
    for app in apps:
        check_application(app)
    _check_quotas(core, apps)
    _check_line(core)
    assert core.tree.past_use.counted.keys() <= {it for it in pods if it.state in SEATED}
    _check_holds(core, pods)
    for gang in dict.fromkeys(pod.role.gang for pod in pods if pod.role):
        _check_gang(core, gang)

    placed = [(pod.spec, pod.host.row) for pod in pods if pod.host and not pod.room_only]
    core.cluster.peers.check_invariants(placed)
    ties = core.cluster.ties
    assert ties.keys() <= {pod.spec.uid for pod in pods}
    scopes = {uid: (tie.scope, *tie.slices) for uid, tie in ties.items()}
    assert Counter((it, row) for pod, row in placed for it in scopes.get(pod.uid, ())) == {
        (scope, row): count
        for scope in {each for own in scopes.values() for each in own}
        for row, count in scope.rows.counts.items()
    }
    for allocator in core.cluster.allocators:
        allocator.check_invariants([pod for pod in pods if pod.host])
    ports = Counter(
        (port.port, port.protocol, port.address, pod.host.row)
        for pod in pods
        if pod.host
        for port in pod.spec.constraints.ports
    )
    assert ports == {
        (*key, address, row): count
        for key, by_address in core.cluster.ports.tallies.items()
        for address, tally in by_address.items()
        for row, count in tally.counts.items()
    }


def check_host(nodes: NodeTable, host: Host) -> None:
    assert host.node is not None or host.pods, f"{host} should have been dropped"
    assert all(pod.host is host for pod in host.pods), host
    assert host.used == total(pod.spec.request for pod in host.pods), host
    for resource in host.allocatable:
        assert nodes.free(resource)[host.row] == max(host.free(resource), -MAX_AMOUNT), host


def check_application(app: Application) -> None:
    waiting = [pod for pod in app.pods if pod.state is WAITING]
    assert all(pod.tenant and pod.tenant.app is app for pod in app.pods), app
    assert app.real_pods == sum(not pod.placeholder for pod in app.pods), app
    assert app.used == total(p.bill for p in app.pods if _is_billed(p) and not p.placeholder)
    assert app.pending == total(pod.spec.request for pod in waiting), app
    assert app.priorities.counts == Counter(pod.priority for pod in waiting if not app.held), app
    for tenant in app.tenants.values():
        assert tenant.placed == sum(p.tenant is tenant and p.state in PLACED for p in app.pods)
        assert tenant.has_slot or not tenant.placed, app


def _is_billed(pod: TrackedPod) -> bool:
    return pod.host is not None and not pod.room_only


def _check_pod(core: Core, pod: TrackedPod) -> None:
    assert pod.state is not GONE, pod
    assert pod.tenant is None or pod in pod.tenant.app.pods, pod
    is_reserved = pod.hold is not None and pod.hold.strength is SOFT and pod in pod.hold.members
    assert (pod.host is not None) == (pod.state in PLACED or is_reserved), pod
    assert pod.host is None or core.cluster.nodes.hosts[pod.host.name] is pod.host, pod
    assert not _is_billed(pod) or pod.bill == core.cluster.bill(pod), pod
    if is_reserved:
        assert pod.state is WAITING, pod
        assert pod.room_only, pod
    if pod.state is WAITING:
        held_back = pod.role is not None and (
            pod.role.holds_back or pod.role.gang in core.roster.changed
        )
        is_tried = pod in core.line.cohort_of or core.timers.is_set(Due.POD_RETRIED, pod)
        assert is_tried or held_back, f"nothing would ever try {pod}"
    if pod.state in (NEW, DISMISSED):
        assert pod not in core.line.cohort_of, pod


def _check_quotas(core: Core, apps: list[Application]) -> None:
    billed: dict[Quota, list[TrackedPod]] = {queue: [] for queue in core.tree.queues.values()}
    slots: dict[Quota, Counter[Application]] = {}
    for app in apps:
        for tenant in app.tenants.values():
            assert app.queue.accounts[tenant.account.identity] is tenant.account, app
            for quota in tenant.account.quotas:
                billed.setdefault(quota, []).extend(
                    pod for pod in app.pods if pod.tenant is tenant and _is_billed(pod)
                )
                slots.setdefault(quota, Counter())[app] += tenant.has_slot
    for quota, pods in billed.items():
        assert quota.used == total(pod.bill for pod in pods), quota
        assert quota.leaving == total(pod.bill for pod in pods if pod.will_leave), quota
        assert quota.apps == +slots.get(quota, Counter()), quota
    for queue in core.tree.queues.values():
        children, own = queue.children.values(), queue.applications
        assert queue.pending == total([*(c.pending for c in children), *(a.pending for a in own)])
        shown = [*(child.priority for child in children), *(a.priorities.highest for a in own)]
        assert queue.priorities.counts == Counter(each for each in shown if each is not None)
        assert queue.namespaces == Counter(app.namespace for app in own), queue


def _check_line(core: Core) -> None:
    for lane in core.line.lanes.values():
        assert lane.cohorts, "an empty lane"
        ready = lane in (core.line.urgent if lane.urgent else lane.branch.ready_lanes)
        assert ready == (lane.wait is None), lane.head
        assert (lane in core.parking.room.slots) == bool(lane.wait and lane.wait.on_room)
        for cohort in lane.cohorts:
            assert core.line.cohorts[cohort.app][lane] is cohort
            assert all(core.line.cohort_of[each] is cohort for each in cohort.requests)
    parked = {lane for lane in core.line.lanes.values() if lane.wait is not None}
    assert all(lanes.keys() <= parked for lanes in core.cluster.signals.listeners.values())


def _check_holds(core: Core, pods: list[TrackedPod]) -> None:
    holds = core.holds.all
    assert {pod.hold for pod in pods} - {None} <= holds.keys()
    for hold in holds:
        assert hold.owner.hold is hold, hold
        is_stopped = hold.owner.tenant is not None and hold.owner.owner.app.stop is not None
        assert not is_stopped or core.gangs.busy, hold
        for pod, host in hold.members.items():
            assert (pod.hold, pod.host) == (hold, host), pod
            assert pod.state is (NOMINATED if hold.strength is PROMISED else WAITING), pod
    for queue in core.tree.queues.values():
        needs = {hold: hold.needs[queue] for hold in holds if queue in hold.needs}
        assert queue.held == total(needs.values()), queue
        assert queue.kept == total(need for hold, need in needs.items() if hold.keeps_quota), queue
    used = [pod for pod in pods if _is_billed(pod)]
    for sums, counted in (
        (core.ledger.lasting, [pod for pod in used if pod.is_lasting]),
        (core.ledger.held, [pod for pod in pods if pod.room_only]),
        (core.ledger.leaving, [pod for pod in used if pod.will_leave]),
    ):
        recount = NodeSums()
        for pod in counted:
            recount.shift(pod.place.row, pod.spec.request, 1)
        assert {name: each.counts for name, each in sums.tallies.items()} == {
            name: each.counts for name, each in recount.tallies.items()
        }


def _check_gang(core: Core, gang: Gang) -> None:
    for role in gang.all_roles:
        assert all(pod.role is role for pod in (*role.members, *role.placeholders.values())), gang
        assert role.placed == sum(pod.state in SEATED for pod in role.members), gang
    if gang.phase is Phase.WAITING and not core.gangs.busy:
        assert gang.request in core.line.cohort_of or not gang.members(), gang
