"""How much of the room that is held stands idle, and how much is lent."""

from collections.abc import Iterable

from corral.engine.views import Hold, Host, TrackedPod
from corral.model.resources import Totals, add


def borrowers(holds: Iterable[Hold]) -> list[TrackedPod]:
    return list({pod: None for hold in holds for pod in hold.borrowers if pod.host is not None})


def idle_room(holds: Iterable[Hold]) -> Totals:
    """A hold is charged on top of the pods that are still there, so some of it is in use."""
    held: dict[Host, Totals] = {}
    for hold in holds:
        for pod, host in hold.members.items():
            add(held.setdefault(host, {}), pod.spec.request)
    idle: Totals = {}
    for host, amounts in held.items():
        for resource, amount in amounts.items():
            unused = min(amount, max(amount + host.free(resource), 0))
            idle[resource] = idle.get(resource, 0) + unused
    return idle
