"""Everything that the engine keeps incrementally, recomputed from the pods."""

from collections import Counter
from typing import TYPE_CHECKING

from corral.engine.applications import Application
from corral.engine.gangs.gang import Gang, Phase
from corral.engine.nodes.table import Host
from corral.engine.pods import DISMISSED, GONE, NEW, PLACED, WAITING, TrackedPod
from corral.engine.queues.quotas import Quota
from corral.model.quantity import MAX_AMOUNT
from corral.model.resources import total

if TYPE_CHECKING:
    from corral.engine.world import World


def check(world: "World") -> None:
    nodes = world.cluster.nodes
    apps = [app for queue in world.tree.queues.values() for app in queue.applications]
    pods = list(dict.fromkeys((*world.pods.values(), *(pod for app in apps for pod in app.pods))))
    for pod in pods:
        _check_pod(world, pod)
    assert sum(len(host.pods) for host in nodes.hosts.values()) == sum(bool(p.host) for p in pods)
    for host in nodes.hosts.values():
        check_host(world, host)
    assert nodes.capacity == total(node.allocatable for _, node in nodes)
    assert nodes.count == len(list(nodes)) == nodes.present.sum()
    for app in apps:
        check_application(app)
    _check_quotas(world, apps)
    _check_line(world)
    for gang in dict.fromkeys(pod.squad.gang for pod in pods if pod.squad):
        _check_gang(world, gang)

    placed = [(pod.spec, pod.host.row) for pod in pods if pod.host and not pod.room_only]
    world.cluster.peers.check_invariants(placed)
    world.cluster.storage.check_invariants(placed)
    ports = Counter(
        (port.port, port.protocol, port.address, pod.host.row)
        for pod in pods
        if pod.host
        for port in pod.spec.constraints.ports
    )
    assert ports == {
        (*key, address, row): count
        for key, by_address in world.cluster.ports.tallies.items()
        for address, tally in by_address.items()
        for row, count in tally.counts.items()
    }


def check_host(world: "World", host: Host) -> None:
    nodes = world.cluster.nodes
    assert host.node is not None or host.pods, f"{host} should have been dropped"
    assert all(pod.host is host for pod in host.pods), host
    assert host.used == total(pod.spec.request for pod in host.pods), host
    for resource in host.allocatable:
        assert nodes.free(resource)[host.row] == max(host.free(resource), -MAX_AMOUNT), host


def check_application(app: Application) -> None:
    waiting = [pod for pod in app.pods if pod.state is WAITING]
    assert all(pod.tenant and pod.tenant.app is app for pod in app.pods), app
    assert app.real_pods == sum(not pod.placeholder for pod in app.pods), app
    assert app.used == total(
        p.spec.request for p in app.pods if _is_billed(p) and not p.placeholder
    )
    assert app.pending == total(pod.spec.request for pod in waiting), app
    assert app.priorities.counts == Counter(pod.spec.priority for pod in waiting), app
    for tenant in app.tenants.values():
        assert tenant.placed == sum(p.tenant is tenant and p.state in PLACED for p in app.pods)
        assert tenant.has_slot or not tenant.placed, app


def _is_billed(pod: TrackedPod) -> bool:
    return pod.host is not None and not pod.room_only


def _check_pod(world: "World", pod: TrackedPod) -> None:
    assert pod.state is not GONE, pod
    assert pod.tenant is None or pod in pod.tenant.app.pods, pod
    is_reserved = pod in world.reservations.held
    assert (pod.host is not None) == (pod.state in PLACED or is_reserved), pod
    assert pod.host is None or world.cluster.nodes.hosts[pod.host.name] is pod.host, pod
    if is_reserved:
        assert pod.state is WAITING, pod
        assert pod.room_only, pod
    if pod.state is WAITING:
        held_back = pod.squad is not None and pod.squad.gang.phase is not Phase.RUNNING
        assert pod.cohort or held_back or pod in world.timers, f"nothing would ever try {pod}"
    if pod.state in (NEW, DISMISSED):
        assert pod.cohort is None, pod


def _check_quotas(world: "World", apps: list[Application]) -> None:
    billed: dict[Quota, list[TrackedPod]] = {queue: [] for queue in world.tree.queues.values()}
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
        assert quota.used == total(pod.spec.request for pod in pods), quota
        assert quota.apps == +slots.get(quota, Counter()), quota
    for queue in world.tree.queues.values():
        assert queue.leaving == total(pod.spec.request for pod in billed[queue] if pod.leaving)
        children, own = queue.children.values(), queue.applications
        assert queue.pending == total([*(c.pending for c in children), *(a.pending for a in own)])
        shown = [*(child.priority for child in children), *(a.priorities.highest for a in own)]
        assert queue.priorities.counts == Counter(each for each in shown if each is not None)
        assert queue.namespaces == Counter(app.namespace for app in own), queue


def _check_line(world: "World") -> None:
    for lane in world.line.lanes.values():
        assert lane.cohorts, "an empty lane"
        ready = lane in (world.line.urgent if lane.urgent else lane.queue.ready_lanes)
        assert ready == (lane.wait is None), lane.head
        assert (lane in world.parking.room.slots) == bool(lane.wait and lane.wait.on_room)
        for cohort in lane.cohorts:
            assert cohort.app.cohorts[lane] is cohort
            assert all(pod.cohort is cohort for pod in cohort.pods)
    for lanes in world.cluster.signals.listeners.values():
        assert all(lane.wait is not None for lane in lanes)


def _check_gang(world: "World", gang: Gang) -> None:
    for squad in gang.all_squads:
        assert all(pod.squad is squad for pod in (*squad.members, *squad.seats.values())), gang
        assert squad.placed == sum(pod.state in PLACED for pod in squad.members), gang
    if gang.phase is Phase.WAITING and not world.gangs.busy:
        assert gang.ticket is not None, gang
        assert gang.ticket.cohort is not None, gang
        assert gang in world.gangs.collecting.collectors or not gang.held(), gang
