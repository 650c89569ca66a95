"""What each user and group uses, queue by queue, beside their limits."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from aiohttp import web

from corral.config.names import is_group_name, is_user_name
from corral.config.values import WILDCARD, Limit
from corral.engine.views import Queue
from corral.model.resources import Totals, add
from corral.web.context import Context
from corral.web.pacing import Pacer
from corral.web.replies import RequestError, Streamed, send_json
from corral.web.rest.paths import IN_PARTITION, Json, partition_of, present, segment
from corral.web.units import resources

routes = web.RouteTableDef()


class _Branch(NamedTuple):
    used: Totals
    running: list[str]
    children: list[Queue]


class _Usage:
    """Of one user or group: a copy of their part of the tree, and their applications' groups."""

    def __init__(self) -> None:
        self.branches: dict[Queue, _Branch] = {}
        self.groups: dict[str, str] = {}

    def branch(self, queue: Queue) -> _Branch:
        if queue not in self.branches:
            self.branches[queue] = _Branch({}, [], [])
            if queue.parent:
                self.branch(queue.parent).children.append(queue)
        return self.branches[queue]


@routes.get(IN_PARTITION + "/usage/{kind:user|group}s")
async def everybody(request: web.Request) -> web.StreamResponse:
    """Usage and limits, by queue."""
    context, is_user = partition_of(request), request.match_info["kind"] == "user"
    found = await _survey(context, is_user)
    return await send_json(request, (_render(context, is_user, *each) for each in found.items()))


@routes.get(IN_PARTITION + "/usage/{kind:user|group}/{name:[^/]+}")
async def somebody(request: web.Request) -> web.StreamResponse:
    """Usage and limits, by queue."""
    context, kind = partition_of(request), request.match_info["kind"]
    name, is_user = segment(request, "name"), kind == "user"
    if not (is_user_name if is_user else is_group_name)(name):
        raise RequestError(400, f"Invalid {kind} name")
    found = await _survey(context, is_user, only=name)
    if name not in found:
        raise RequestError(404, f"{kind.title()} not found")
    return await send_json(request, _render(context, is_user, name, found[name]))


async def _survey(context: Context, of_users: bool, only: str | None = None) -> dict[str, _Usage]:
    """Find those who have an application, or whom a limit names."""
    found: dict[str, _Usage] = defaultdict(_Usage)
    pacer = Pacer()
    for queue in list(context.view.queues.values()):
        for limited in queue.user_limits if of_users else queue.group_limits:
            if limited != WILDCARD and only in (None, limited):
                found[limited].branch(queue)
        for account in list(queue.accounts.values()):
            name = account.identity.user if of_users else account.group
            if name is not None and only in (None, name):
                usage = found[name]
                running = [tenant.app.id for tenant in account.tenants if tenant.has_slot]
                for each in queue.lineage:
                    branch = usage.branch(each)
                    add(branch.used, account.used)
                    branch.running.extend(running)
                if account.group is not None:
                    usage.groups |= dict.fromkeys(running, account.group)
            await pacer.breathe()
        await pacer.breathe()
    return found


def _render(context: Context, is_user: bool, name: str, usage: _Usage) -> Json:
    def limit_in(queue: Queue) -> Limit | None:
        if is_user:
            return queue.user_limits.get(name) or queue.user_limits.get(WILDCARD)
        return queue.group_limits.get(name)

    def render_each(queues: list[Queue]) -> Iterator[Json]:
        for queue in queues:
            (used, running, children), limit = usage.branches[queue], limit_in(queue)
            shown = {
                "queuePath": queue.path,
                "resourceUsage": resources(used),
                "runningApplications": list(dict.fromkeys(running)),
                "maxResources": limit and resources(limit.max_resources),
                "maxApplications": limit and limit.max_applications,
                "children": children and render_each(children),
            }
            yield Streamed(present(shown)) if children else present(shown)

    tree = next(render_each([context.view.root]))
    if is_user:
        return Streamed(present({"userName": name, "groups": usage.groups, "queues": tree}))
    return Streamed(present({"groupName": name, "applications": [*usage.groups], "queues": tree}))
