"""Users and groups, with what they use and their limits."""

from collections.abc import Iterable
from heapq import nsmallest
from itertools import islice

from corral.config.values import WILDCARD, Limit
from corral.engine.views import Account, Queue
from corral.model.resources import Totals, add, total
from corral.web.api.paging import select, slices
from corral.web.api.parameters import MembersQuery
from corral.web.api.replies import Member, MemberLimit, MemberPage
from corral.web.context import Context
from corral.web.pacing import Pacer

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
    items, pacer = [], Pacer()
    for name in page.items:
        items.append(await _member(kind, name, by_name[name], limiting.get(name, [])))
        await pacer.breathe()
    return MemberPage(context.clock(), page.total, page.next, items)


def _limits(queue: Queue, kind: str) -> dict[str, Limit]:
    return queue.user_limits if kind == "user" else queue.group_limits


def _names(account: Account, kind: str) -> Iterable[str]:
    if kind == "user":
        return (account.identity.user,)
    return {*account.identity.groups, *([WILDCARD] if account.group == WILDCARD else [])}


async def _member(kind: str, name: str, accounts: list[Account], limiting: list[Queue]) -> Member:
    by_queue: dict[Queue, Totals] = {}
    related: set[str] = set()
    async for part in slices(accounts):
        for account in part:
            add(by_queue.setdefault(account.queue, {}), account.used)
            related.update(account.identity.groups if kind == "user" else [account.identity.user])
    limits = []
    for queue in dict.fromkeys([*limiting, *(each for leaf in by_queue for each in leaf.lineage)]):
        if quota := queue.member_quotas.get((kind, name)):
            figures = (dict(quota.used), dict(quota.max), len(quota.apps), quota.max_apps)
            limits.append(MemberLimit(queue.path, *figures))
        elif limit := _limits(queue, kind).get(name):
            most = dict(limit.max_resources)
            limits.append(MemberLimit(queue.path, {}, most, 0, limit.max_applications))
    return Member(
        name=name,
        related=nsmallest(MAX_LISTED, related),
        used=total(by_queue.values()),
        applications=sum(len(account.tenants) for account in accounts),
        queues={queue.path: used for queue, used in islice(by_queue.items(), MAX_LISTED)},
        limits=sorted(limits, key=lambda limit: limit.queue)[:MAX_LISTED],
    )
