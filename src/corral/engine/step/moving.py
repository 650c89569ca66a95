"""Whether an operator may move an application to another queue."""

from corral.engine.explain.wording import quantity
from corral.engine.state.applications import Application
from corral.engine.state.pods import SEATED, TrackedPod
from corral.engine.state.queues.limits import link_quotas
from corral.engine.state.queues.queue import RECOVERY_PATH, Queue
from corral.engine.state.queues.quotas import Account, Quota
from corral.engine.state.queues.tree import QueueTree
from corral.model.resources import Totals, add, total


def obstacle_to_move(tree: QueueTree, namesakes: list[Application], path: str) -> str:
    """Say what stands in the way, if anything. The queue's ACL does not: an operator asks."""
    app, queue = namesakes[0], tree.queues.get(path)
    if queue is None or path == RECOVERY_PATH:
        return "there is no such queue"
    if not queue.is_leaf:
        return "that is a parent queue"
    if queue.draining:
        return "that queue is draining"
    if namesakes[1:]:
        return f"its pods are in {len(namesakes)} queues"
    if queue is app.queue:
        return "it is there already"
    return _beyond_limits(app, queue)


def _beyond_limits(app: Application, queue: Queue) -> str:
    """What runs must fit beside the queue's other work. What waits must fit some day."""
    payers: dict[Quota, list[TrackedPod]] = {}
    for tenant in app.tenants.values():
        link_quotas(account := Account(queue, tenant.account.identity))
        pods = [pod for pod in app.pods if pod.tenant is tenant]
        for quota in account.quotas:
            if quota not in tenant.account.quotas:
                payers.setdefault(quota, []).extend(pods)
    for quota, pods in payers.items():
        running = total(pod.bill for pod in pods if pod.state in SEATED)
        for name, gap in quota.shortfall(running).items():
            return (
                f"its running pods would take {quota.title} {quantity(name, gap)} past its maximum"
            )
        if running and 0 < quota.max_apps <= len(quota.apps):
            return f"{quota.title} is at its limit of {quota.max_apps} running applications"
        for who, need in _requests(pods):
            for name, most in quota.max.items():
                if need.get(name, 0) > most:
                    wanted, limit = quantity(name, need[name]), quantity(name, most)
                    return f"{who} needs {wanted}, but the maximum of {quota.title} is {limit}"
    return ""


def _requests(pods: list[TrackedPod]) -> list[tuple[str, Totals]]:
    """Return each size of pod, and the least that each gang needs."""
    needs = [("a pod", dict(each)) for each in dict.fromkeys(pod.spec.request for pod in pods)]
    for gang in dict.fromkeys(pod.role.gang for pod in pods if pod.role):
        need: Totals = {}
        for role in gang.all_roles:
            sizes = [pod.spec.request for pod in role.members]
            if role.template is not None:
                sizes.append(role.template.request)
            if sizes:
                least = {name: min(each.get(name, 0) for each in sizes) for name in sizes[0]}
                add(need, least, max(0, role.minimum - role.finished))
        needs.append(("its gang", need))
    return needs
