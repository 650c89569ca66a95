"""What stops a request before any node is looked at."""

from corral.engine.plan.outcomes import Blocked
from corral.engine.reasons import ExceedsLimit, HeldQuota, NoQuota, NoSlot, Stopped, Unsupported
from corral.engine.rules.fit import Fit
from corral.engine.state.applications import Application
from corral.engine.state.gangs import needs_of, title_of
from corral.engine.state.holds import Holds, Lends
from corral.engine.state.pods import Request
from corral.engine.state.queues.quotas import Quota
from corral.model.resources import Amounts


def stopped(request: Request) -> Blocked | None:
    """Whoever lifts the order wakes the request."""
    return Blocked(Stopped(control)) if (control := request.owner.app.stop) else None


def obstacle(fit: Fit) -> Blocked | None:
    """Return what no node and no quota would cure."""
    if detail := fit.pod.constraints.unsupported:
        return Blocked(Unsupported(detail))
    for each in fit.others:
        if found := each.obstacle():
            return Blocked(found[0], retry_on=found[1])
    return None


def no_slot(request: Request) -> Blocked | None:
    starters: dict[Quota, set[Application]] = {}
    for tenant in dict.fromkeys(pod.owner for batch in request.batches for pod in batch):
        for quota in tenant.account.quotas if tenant.account.capped else ():
            if quota.max_apps and not tenant.has_slot and tenant.app not in quota.apps:
                apps = starters.setdefault(quota, set())
                apps.add(tenant.app)
                if len(quota.apps) + len(apps) > quota.max_apps:
                    return Blocked(NoSlot(quota.title), quota)
    return None


def no_quota(request: Request, holds: Holds | None, lends: Lends | None = None) -> Blocked | None:
    needs = [(quota, need) for quota, need in needs_of(request).items() if quota.max]
    for quota, need in needs:
        if quota.shortfall(need):
            return Blocked(NoQuota(quota.title), quota)
    for quota, need in needs:
        if holds and (blocked := held_quota(request, holds, quota, need, lends)):
            return blocked
    return None


def held_quota(
    request: Request, holds: Holds, quota: Quota, need: Amounts, lends: Lends | None = None
) -> Blocked | None:
    if hold := holds.keeping(request, quota, need, lends):
        return Blocked(HeldQuota(quota.title, title_of(hold.owner)), quota, (hold,))
    return None


def beyond_maximum(request: Request) -> Blocked | None:
    for quota, need in needs_of(request).items():
        for resource, most in quota.max.items():
            if need.get(resource, 0) > most:
                return Blocked(ExceedsLimit(quota.title, resource, need[resource], most))
    return None
