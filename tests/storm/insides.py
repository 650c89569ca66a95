"""All that the oracles read from inside the engine: facts that the cluster cannot show.

Nothing here is a verdict. Whether a pod fits, or may wait, is for the oracles to work out.
"""

from typing import NamedTuple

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
        for host in engine._core.cluster.nodes.hosts.values()
        for pod in host.pods
        if pod.state != "Bound" and (pod.virtual or not pod.bound_to)
    ]


def kept_quota(engine):
    """The members that a gang keeps quota for, and no node yet."""
    return [
        Room(pod.spec, None, pod.tenant.app.queue.path)
        for hold in engine._core.holds.all
        if hold.keeps_quota
        for batch in hold.owner.batches
        for pod in batch
        if pod.host is None
    ]


def queue_of(engine, uid):
    """The path of the queue that a pod was placed in, or None."""
    pod = engine._core.lifecycle.pods.get(uid)
    return pod.tenant.app.queue.path if pod and pod.tenant else None


def explanation(engine, uid, now):
    """What `corral explain` would say, or None for a pod that the engine does not know."""
    pod = engine._core.lifecycle.pods.get(uid)
    return pod and engine.view.explain(pod, now)


def expected_start(engine, uid):
    forecast = engine.view.forecast(engine._core.lifecycle.pods[uid], advise=True)
    return forecast and forecast.start


def leftovers(engine):
    """Whatever the engine still keeps about pods, by a name for the failure's message."""
    core = engine._core
    root = core.tree.root
    kept = {
        "pods": core.lifecycle.pods,
        "lanes": core.line.lanes,
        "applications": core.lifecycle.active,
        "holds": core.holds.all or core.holds.stalled,
        "places in line": core.line.cohort_of or core.line.cohorts,
        "writes": core.binder.writes or core.statuses.told or core.statuses._firsts,
        "usage": root.used or root.pending or root.apps,
        "listeners": core.cluster.signals.listeners,
        "victims": core.protections.unseen or core.binder.evictions.of_hold,
    }
    return {name: each for name, each in kept.items() if each}


def application_id(engine, uid):
    pod = engine._core.lifecycle.pods.get(uid)
    return pod.tenant.app.id if pod and pod.tenant else None
