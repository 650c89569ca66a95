"""All that the oracles read from inside the engine: facts that the cluster cannot show.

Nothing here is a verdict. Whether a pod fits, or may wait, is for the oracles to work out.
"""

from typing import NamedTuple

from corral.engine.explain import explain
from corral.model.pods import Pod


class Room(NamedTuple):
    """Room on a node that is set aside for a pod that is not bound yet."""

    pod: Pod
    """For a member that does not exist, a stand-in with its application and task group."""
    node: str
    queue: str | None
    """None for another scheduler's pod."""


def rooms(engine):
    """Reservations, gangs' room, promises to preemptors, and bindings under way."""
    return [
        Room(pod.spec, host.name, pod.tenant.app.queue.path if pod.tenant else None)
        for host in engine.world.cluster.nodes.hosts.values()
        for pod in host.pods
        if pod.state != "Bound" and (pod.virtual or not pod.bound_to)
    ]


def queue_of(engine, uid):
    """The path of the queue that a pod was placed in, or None."""
    pod = engine.world.pods.get(uid)
    return pod.tenant.app.queue.path if pod and pod.tenant else None


def explanation(engine, uid, now):
    """What `corral explain` would say, or None for a pod that the engine does not know."""
    pod = engine.world.pods.get(uid)
    return pod and explain(engine.world, pod, now)


def leftovers(engine):
    """Whatever the engine still keeps about pods, by a name for the failure's message."""
    world = engine.world
    root = world.tree.root
    kept = {
        "pods": world.pods,
        "lanes": world.line.lanes,
        "applications": world.progress.active,
        "reservations": world.reservations.held,
        "collectors": world.gangs.collecting.collectors,
        "usage": root.used or root.pending or root.apps,
        "listeners": world.cluster.signals.listeners,
        "victims": world.evictions.unseen,
    }
    return {name: each for name, each in kept.items() if each}
