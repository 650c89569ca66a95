"""The loads. Each takes a scale, which multiplies the nodes and whatever makes it hard."""

import json
from collections.abc import Callable
from functools import partial

from benchmarks.loads.scene import (
    CORES,
    DEPARTURES_A_SECOND,
    HOST,
    PREFIX,
    RACK,
    RACK_SIZE,
    SLOTS,
    ZONE,
    ZONES,
    Scene,
    affinity,
    cores,
)

SECONDS = 300
NODES = 500
TEAMS = 20
ARRIVALS = SECONDS * DEPARTURES_A_SECOND


def _teams(scale: int, limit: str) -> Scene:
    """A full cluster. Each team may have an equal share as its `guaranteed` or its `most`."""
    scene = Scene(NODES * scale)
    share = {limit: NODES * scale * CORES // TEAMS} if limit else {}
    scene.queues = {f"team{n}": cores(**share) for n in range(TEAMS)}
    running = TEAMS // 2 if limit == "guaranteed" else TEAMS  # So the other half may preempt.
    scene.fill(lambda slot: f"team{slot % running}", departing=True)
    return scene


def _arrival(number: int, backlog: int) -> int:
    return max(number - backlog, 0) // DEPARTURES_A_SECOND


def steady(scale: int, backlog: int, limit: str = "") -> Scene:
    """Pods that all differ in size wait, and arrive as fast as others end."""
    scene, backlog = _teams(scale, limit), backlog * scale
    between = scene.dice.randrange
    for number in range(backlog + ARRIVALS):
        size = f"{between(1000, 8000)}m", f"{between(1024, 16384)}Mi"
        time, queue = _arrival(number, backlog), f"team{between(TEAMS)}"
        scene.pod(f"job{number}", queue, *size, time=time, duration=scene.lifetime())
    return scene


def many_gangs(scale: int) -> Scene:
    """Gangs of 8 wait in queues that are at their maximum."""
    scene = _teams(scale, "most")
    for number in range(1000 * scale):
        scene.gang(f"gang{number}", f"team{number % TEAMS}", 8, duration=scene.lifetime())
    return scene


def fragmented_gangs(scale: int, gangs: int, rule: dict[str, str]) -> Scene:
    """Gangs of 64 find room for 56: in any one rack, or on different hosts."""
    scene, room = Scene(NODES * scale, CORES + 1), 56  # The extra core is for the small pods.
    for number, node in enumerate(scene.nodes):
        if "together" in rule:
            free = len(range(number % RACK_SIZE, room, RACK_SIZE))
        else:
            free = SLOTS // 2 if number < room else 0
        for _ in range(SLOTS - free):
            scene.pod(f"on-{node.name}", "small", nodeName=node.name)
    scene.trickle(SECONDS, 1)
    for number in range(gangs * scale):
        app = f"gang{number}"
        scene.gang(app, f"team{number % 10}", 64, rules=affinity(app, **rule), duration=3600)
    return scene


def tenants(scale: int) -> Scene:
    """One pod waits in each of many dynamic queues, each of another user."""
    scene, count = Scene(NODES * scale), 10_000 * scale
    scene.queues["users"] = {"parent": True, "childtemplate": cores(most=64)}
    scene.fill(lambda slot: f"users.user{slot % (count // 10)}", departing=True)
    for number in range(count + ARRIVALS):
        user = f"user{number % count}"
        scene.pod(
            f"job{number}",
            f"users.{user}",
            time=_arrival(number, count),
            duration=scene.lifetime(),
            annotations={f"{PREFIX}user.info": json.dumps({"user": user, "groups": [user]})},
        )
    return scene


def gang_almost_preempts(scale: int) -> Scene:
    """The borrower's own guarantee leaves gangs of 256 one member short."""
    scene, need = Scene(NODES * scale), 256 * 16
    kept = NODES * scale * CORES - need + 16
    scene.queues = {"owner": cores(guaranteed=need), "borrower": cores(guaranteed=kept)}
    scene.fill(lambda _: "borrower", departing=False)
    scene.node(8, pool="small")
    scene.trickle(SECONDS, "100m", nodeSelector={"pool": "small"})
    for number in range(10 * scale):
        scene.gang(f"gang{number}", "owner", 256, 16, time=1)
    return scene


def gang_preempts(scale: int) -> Scene:
    """A gang evicts half of the cluster, whose pods have disruption budgets."""
    nodes, budgets = 1000 * scale, 2000 * scale
    scene = Scene(nodes)
    scene.queues["owner"] = cores(guaranteed=nodes * CORES)
    scene.fill(lambda _: "borrower", departing=False, services=budgets)
    for number in range(budgets):
        scene.budget(f"service-{number}", allowed=nodes * SLOTS // budgets)
    scene.gang("gang", "owner", nodes, 16, time=1)
    scene.trickle(100, "100m")
    return scene


def one_pod_stalls(scale: int, members: int, terms: int) -> Scene:
    """One pod declares a gang with many terms, for which every zone is slightly too small."""
    scene = Scene(NODES * scale)
    per_node = (members - 1) // (NODES * scale // ZONES + 1)
    rules = affinity("gang", together=ZONE, more_apart=terms)
    cpu = f"{CORES * 1000 // per_node}m"
    scene.gang("gang", "tenant", members, cpu, "64Mi", present=1, rules=rules, time=1)
    scene.trickle(100, "100m")
    return scene


LOADS: dict[str, Callable[[int], Scene]] = {
    "steady": partial(steady, backlog=1000),
    "steady-deep": partial(steady, backlog=10_000),
    "guarantee": partial(steady, backlog=1000, limit="guaranteed"),
    "guarantee-deep": partial(steady, backlog=10_000, limit="guaranteed"),
    "many-gangs": many_gangs,
    "fragmented-racks": partial(fragmented_gangs, gangs=20, rule={"together": RACK}),
    "fragmented-hosts": partial(fragmented_gangs, gangs=100, rule={"apart": HOST}),
    "tenants": tenants,
    "gang-almost-preempts": gang_almost_preempts,
    "gang-preempts": gang_preempts,
    "one-pod-stalls": partial(one_pod_stalls, members=10_000, terms=400),
    "most-members": partial(one_pod_stalls, members=10_000, terms=9),
    "most-terms": partial(one_pod_stalls, members=2000, terms=49),
}
