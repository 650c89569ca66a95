"""The limits that a pod or a gang has met, and who is using them."""

from collections.abc import Iterator
from heapq import nlargest
from itertools import islice

from corral.engine.explain import wording
from corral.engine.explain.conditions import no_slots
from corral.engine.explain.finding import APPLICATIONS, Finding, Shortage
from corral.engine.explain.report import Cause, Holder, LimitHit
from corral.engine.reasons import NoDeviceQuota
from corral.engine.state.applications import Application
from corral.engine.state.gangs import needs_of
from corral.engine.state.pods import Request
from corral.engine.state.queues.queue import Queue
from corral.engine.state.queues.quotas import Quota

MAX_HOLDERS = 5


def no_slot(quota: Quota) -> Finding:
    summary = f"It waits for its application's turn: {no_slots(quota)}."
    remedies = [
        "Wait for one of those applications to end.",
        f"Raise maxapplications for {quota.title}.",
    ]
    return Finding(Cause.SLOT, summary, remedies, [Shortage(quota, APPLICATIONS, 1)])


def no_quota(request: Request, who: str = "the pod") -> Finding | None:
    """Name every maximum that has no room for a request, in the order that they are checked."""
    shortages = [
        Shortage(quota, resource, need[resource])
        for quota, need in needs_of(request).items()
        for resource in quota.shortfall(need)
    ]
    return _short_of(shortages, who) if shortages else None


def no_device_quota(request: Request, reason: NoDeviceQuota) -> Finding:
    quota = next(each for each in needs_of(request) if each.title == reason.limit)
    if not quota.shortfall({reason.resource: reason.wanted}):
        summary = f"What {quota.title} has left of {reason.resource} is held for a gang."
        return Finding(Cause.HELD, summary, ["Wait for that gang to start."], seeks_room=True)
    finding = _short_of([Shortage(quota, reason.resource, reason.wanted)], "the pod")
    finding.remedies.append("Let it accept other devices or GPU models, for which there is quota.")
    return finding


def _short_of(shortages: list[Shortage], who: str) -> Finding:
    # A limit that can never be met matters more than one that is only full.
    quota, resource, wanted = max(shortages, key=_is_hopeless)
    used, most = quota.used.get(resource, 0), quota.max[resource]
    if hopeless := wanted > most:
        summary = (
            f"It can never run here: {who} needs {wording.quantity(resource, wanted)}, "
            f"and the maximum of {quota.title} is {wording.amount(resource, most)}."
        )
    else:
        summary = (
            f"It waits for quota: {quota.title} may use {wording.quantity(resource, most)} and "
            f"uses {wording.amount(resource, used)}, and {who} needs "
            f"{wording.amount(resource, wanted)} more."
        )
    remedies = list(_remedies(shortages))
    return Finding(Cause.QUOTA, summary, remedies, shortages, seeks_room=True, hopeless=hopeless)


def limit_hits(shortages: list[Shortage]) -> list[LimitHit]:
    """Only the first limit lists its largest applications, as ranking them can be slow."""
    hits = []
    for index, (quota, resource, wanted) in enumerate(shortages):
        if resource == APPLICATIONS:
            most, used = quota.max_apps, len(quota.apps)
            holders = [_holder(app, 1) for app in islice(quota.apps, MAX_HOLDERS)]
        else:
            most, used = quota.max[resource], quota.used.get(resource, 0)
            holders = _members(quota, resource) if isinstance(quota, Queue) else []
            holders += _applications(quota, resource) if index == 0 else ()
        hits.append(LimitHit(quota.title, resource, most, used, wanted, holders))
    return hits


def _is_hopeless(shortage: Shortage) -> bool:
    return shortage.wanted > shortage.quota.max[shortage.resource]


def _remedies(shortages: list[Shortage]) -> Iterator[str]:
    needs: dict[Quota, dict[str, int]] = {}
    for quota, resource, wanted in shortages:
        needs.setdefault(quota, {})[resource] = quota.used.get(resource, 0) + wanted
    frees, raises = [], []
    for quota, need in needs.items():
        gaps = [wording.quantity(name, amount - quota.max[name]) for name, amount in need.items()]
        enough = [wording.quantity(name, amount) for name, amount in need.items()]
        frees.append(f"{quota.title} frees {wording.listing(gaps)}")
        raises.append(f"of {quota.title} to {wording.listing(enough)}")
    if any(map(_is_hopeless, shortages)):
        yield "Ask for less, or submit it to a queue with a higher limit."
    else:
        yield f"Wait until {', and '.join(frees)}."
    yield f"Raise the maximum {', and '.join(raises)}."


def _members(queue: Queue, resource: str) -> list[Holder]:
    """Split a parent's usage by child, and a leaf's by user."""
    uses = {child.path: child.used.get(resource, 0) for child in queue.children.values()}
    if not queue.children:
        for identity, account in queue.accounts.items():
            uses[identity.user] = uses.get(identity.user, 0) + account.used.get(resource, 0)
    largest = nlargest(MAX_HOLDERS, uses, key=uses.__getitem__)
    kind = "queue" if queue.children else "user"
    return [Holder(kind, name, uses[name]) for name in largest if uses[name]]


def _applications(quota: Quota, resource: str) -> list[Holder]:
    is_queue = isinstance(quota, Queue)

    def use(app: Application) -> int:
        if app.gang is None and (is_queue or len(app.tenants) == 1):
            return app.used.get(resource, 0)
        return sum(  # With placeholders, and without other users' pods.
            pod.bill.get(resource, 0)
            for pod in app.pods
            if pod.host and not pod.room_only and (is_queue or quota in pod.owner.account.quotas)
        )

    largest = nlargest(MAX_HOLDERS, quota.apps, key=use)
    return [_holder(app, used) for app in largest if (used := use(app))]


def _holder(app: Application, amount: int) -> Holder:
    return Holder("application", f"{app.namespace}/{app.id}", amount)
