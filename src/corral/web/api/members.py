"""Users and groups, with what they use and their limits."""

from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import nsmallest
from itertools import islice

from corral.config.values import WILDCARD, Limit
from corral.engine.views import (
    WAITING,
    Account,
    GangRequest,
    Queue,
    Quota,
    TrackedPod,
    unstarted_gang,
)
from corral.model.resources import Resources, Totals, add, total
from corral.web.api.paging import select, slices
from corral.web.api.parameters import MembersQuery
from corral.web.api.replies.queues import Member, MemberLimit, MemberPage
from corral.web.context import Context
from corral.web.pacing import Pacer
from corral.web.recording.set_aside import Tally

MAX_LISTED = 100
"""Of one member's queues, and of its users or groups."""


async def users(context: Context, query: MembersQuery) -> MemberPage:
    """Users, with their usage by queue and their limits."""
    return await _members(context, query, "user")


async def groups(context: Context, query: MembersQuery) -> MemberPage:
    """Groups, with their users' usage by queue and their limits."""
    return await _members(context, query, "group")


async def _members(context: Context, query: MembersQuery, kind: str) -> MemberPage:
    queues = list(context.view.queues.values())
    limiting: dict[str, list[Queue]] = {}
    accounts: list[Account] = []
    async for some in slices(queues):
        for queue in some:
            accounts += queue.accounts.values()
            for name in _limits(queue, kind):
                limiting.setdefault(name, []).append(queue)
    by_name: dict[str, list[Account]] = {name: [] for name in limiting}
    async for part in slices(accounts):
        for account in part:
            for name in _names(account, kind):
                by_name.setdefault(name, []).append(account)
    text = query.search.lower()
    page = await select(
        list(by_name),
        [lambda names: [name for name in names if text in name.lower()]],
        key=str,
        key_type=str,
        cursor=query.cursor,
        limit=query.limit,
    )
    items, pacer, tally = [], Pacer(), context.recorder.set_aside.tally(context.view)
    for name in page.items:
        items.append(await _member(tally, kind, name, by_name[name], limiting.get(name, [])))
        await pacer.breathe()
    return MemberPage(context.clock(), page.total, page.next, items)


def _limits(queue: Queue, kind: str) -> dict[str, Limit]:
    return queue.user_limits if kind == "user" else queue.group_limits


def _names(account: Account, kind: str) -> Iterable[str]:
    if kind == "user":
        return (account.identity.user,)
    return {*account.identity.groups, *([WILDCARD] if account.group == WILDCARD else [])}


async def _member(
    tally: Tally, kind: str, name: str, accounts: list[Account], limiting: list[Queue]
) -> Member:
    by_queue: dict[Queue, Totals] = {}
    used: Totals = {}
    held: Totals = {}
    related: set[str] = set()
    limits: dict[tuple[Queue, str, str], MemberLimit] = {}
    pacer = Pacer()
    for account in accounts:
        add(by_queue.setdefault(account.queue, {}), tally.in_use(account))
        add(used, account.used)
        add(held, tally.held(account))
        related.update(account.identity.groups if kind == "user" else [account.identity.user])
        if len(account.quotas) > len(account.queue.lineage):
            blocked = await _blocked(account)
            for key, quota in _quotas(account, kind, name):
                if key not in limits:
                    limits[key] = _limit(*key, quota)
                limits[key].blocked_pods += blocked[quota]
        await pacer.breathe()
    for queue in limiting:
        if (key := (queue, kind, name)) not in limits and name in _limits(queue, kind):
            limits[key] = _limit(*key, queue.member_quotas.get((kind, name)))
    return Member(
        name=name,
        related=nsmallest(MAX_LISTED, related),
        used=used,
        in_use=total(by_queue.values()),
        held=held,
        applications=len({tenant.app for account in accounts for tenant in account.tenants}),
        queues={queue.path: used for queue, used in islice(by_queue.items(), MAX_LISTED)},
        limits=sorted(limits.values(), key=_tightest_first)[:MAX_LISTED],
    )


def _quotas(
    account: Account, kind: str, name: str
) -> Iterator[tuple[tuple[Queue, str, str], Quota]]:
    """A user meets the limits of the group that is charged, and a group those of the wildcard."""
    members = [("user", name)] if kind == "user" else []
    if account.group is not None and (kind == "user" or account.group in (name, WILDCARD)):
        members.append(("group", account.group))
    for queue in account.queue.lineage:
        for member in members:
            if quota := queue.member_quotas.get(member):
                yield (queue, *member), quota


async def _blocked(account: Account) -> Counter[Quota]:
    """Count the account's waiting pods that each limit of its user or group has no room for."""
    quotas, blocked = account.quotas[: -len(account.queue.lineage)], Counter[Quota]()
    for tenant in [each for each in account.tenants if each.app.pending]:
        async for part in slices(list(tenant.app.pods)):
            waiting = [it for it in part if it.state is WAITING and it.tenant is tenant]
            alike = Counter(_asker(pod) for pod in waiting if not pod.placeholder)
            for asker, count in alike.items():
                for quota in quotas:
                    need = asker.needs.get(quota, {}) if isinstance(asker, GangRequest) else asker
                    is_full = 0 < quota.max_apps <= len(quota.apps) and tenant.app not in quota.apps
                    blocked[quota] += count if is_full or quota.shortfall(need) else 0
    return blocked


def _asker(pod: TrackedPod) -> GangRequest | Resources:
    gang = unstarted_gang(pod)
    return (gang and gang.request) or pod.spec.request


def _limit(queue: Queue, kind: str, name: str, quota: Quota | None) -> MemberLimit:
    named = _limits(queue, kind)
    if quota is None:
        most, slots = dict(named[name].max_resources), named[name].max_applications
        return MemberLimit(queue.path, {}, most, 0, slots, kind, name, 0)
    figures = (dict(quota.used), dict(quota.max), len(quota.apps), quota.max_apps)
    return MemberLimit(queue.path, *figures, kind, name if name in named else WILDCARD, 0)


def _tightest_first(limit: MemberLimit) -> tuple[bool, float, str]:
    parts = [limit.used.get(name, 0) / most for name, most in limit.maximum.items() if most]
    parts += [limit.running_applications / limit.max_applications] if limit.max_applications else []
    return not limit.blocked_pods, -max(parts, default=0), limit.queue
