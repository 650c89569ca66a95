"""Queues, and the rules that place applications in them."""

from typing import NamedTuple

from aiohttp import web

from corral.config.durations import format_duration
from corral.config.values import Rule, RuleKind, Template
from corral.engine.views import MIN_PRIORITY, RECOVERY_PATH, Application, AppState, Queue
from corral.model.resources import Amounts, Totals, add
from corral.web.context import Context
from corral.web.pacing import paced_filter
from corral.web.replies import RequestError, Streamed, send_json
from corral.web.rest.paths import IN_PARTITION, IN_QUEUE, Json, partition_of, present, queue_of
from corral.web.rest.pods import victims
from corral.web.units import PARTITION, percentages, resources

routes = web.RouteTableDef()


class _Survey(NamedTuple):
    preempting: dict[Queue, Totals]
    starting: dict[Queue, list[Application]]
    """Those that count towards a queue's limit, but do not run yet."""


@routes.get(IN_PARTITION + "/queues")
async def all_queues(request: web.Request) -> web.StreamResponse:
    """The tree."""
    context = partition_of(request)
    shown = await render_tree(context, context.view.root, subtree=True)
    return await send_json(request, shown)


@routes.get(IN_QUEUE)
async def one_queue(request: web.Request) -> web.StreamResponse:
    """One queue, and with `?subtree` its descendants."""
    context, queue = partition_of(request), queue_of(request)
    shown = await render_tree(context, queue, subtree="subtree" in request.query)
    if shown is None:
        raise RequestError(404, "Queue not found")
    return await send_json(request, shown)


@routes.get(IN_PARTITION + "/placementrules")
async def placement_rules(request: web.Request) -> web.StreamResponse:
    """The rules, in order."""
    return await send_json(request, iter(render_rules(partition_of(request))))


def maximum(context: Context, queue: Queue) -> Amounts:
    return queue.max if queue.parent else context.view.nodes.capacity


def preempting(context: Context) -> dict[Queue, Totals]:
    """Unlike a queue's `leaving`, this leaves out pods that their owners are deleting."""
    found: dict[Queue, Totals] = {}
    for pod in victims(context):
        for queue in pod.tenant.app.queue.lineage if pod.tenant else ():
            add(found.setdefault(queue, {}), pod.spec.request)
    return found


async def render_tree(context: Context, top: Queue, *, subtree: bool) -> Json | None:
    """Return None if the queue was removed meanwhile."""
    survey = _Survey(preempting(context), {})
    for app in await paced_filter(top.apps, lambda app: app.state is AppState.ACCEPTED):
        for queue in app.queue.lineage:
            survey.starting.setdefault(queue, []).append(app)
    return _render(context, top, survey, subtree=subtree)


def render_rules(context: Context) -> list[Json]:
    recovery = {"name": "recovery", "parameters": {"queue": RECOVERY_PATH}}
    return [*map(_rule, context.view.partition.rules), recovery]


def _render(context: Context, queue: Queue, survey: _Survey, *, subtree: bool) -> Json | None:
    if context.view.queues.get(queue.path) is not queue:
        return None
    properties, priority, most = queue.properties, queue.priority, maximum(context, queue)
    starting = [app.id for app in survey.starting.get(queue, ()) if app in queue.apps]
    children = list(queue.children.values())
    shown = {
        "queuename": queue.path,
        "status": "Draining" if queue.draining else "Active",
        "partition": PARTITION,
        "isLeaf": queue.is_leaf,
        "isManaged": queue.config is not None,
        "currentPriority": MIN_PRIORITY if priority is None else priority,
        "sortingPolicy": "fair" if properties.fair or not queue.is_leaf else "fifo",
        "prioritySorting": properties.sort_by_priority,
        "isPriorityFence": properties.priority_fence,
        "preemptionEnabled": not properties.preemption_disabled,
        "isPreemptionFence": properties.preemption_fence,
        "preemptionDelay": format_duration(properties.preemption_delay),
        "quotaPreemptionDelay": format_duration(properties.quota_preemption_delay),
    } | present(
        {
            "parent": queue.parent and queue.parent.path,
            "childNames": [child.path for child in children],
            "maxResource": resources(most),
            "guaranteedResource": resources(queue.guaranteed),
            "allocatedResource": resources(queue.used),
            "pendingResource": resources(queue.pending),
            "preemptingResource": resources(survey.preempting.get(queue, {})),
            "headroom": resources(_headroom(context, queue)),
            "absUsedCapacity": percentages(queue.used, most),
            "properties": _shown_properties(queue),
            "template": queue.template and _template(queue.template),
            "maxRunningApps": queue.max_apps,
            "runningApps": len(queue.apps) - len(starting),
            "allocatingAcceptedApps": starting,
            "priorityOffset": properties.priority_offset,
        }
    )
    if not (subtree and children):
        return shown
    below = (_render(context, child, survey, subtree=True) for child in children)
    return Streamed(shown, children=below)


def _shown_properties(queue: Queue) -> dict[str, str]:
    """A dynamic queue obeys its parent's properties too, but YuniKorn lists only its template's."""
    if queue.config is not None:
        return dict(queue.raw_properties)
    template = queue.parent.template if queue.parent and queue.path != RECOVERY_PATH else None
    return dict(template.properties) if template and queue.is_leaf else {}


def _headroom(context: Context, queue: Queue) -> dict[str, int]:
    room: dict[str, int] = {}
    for each in queue.lineage:
        for name, most in maximum(context, each).items():
            left = most - each.used.get(name, 0)
            room[name] = min(left, room.get(name, left))
    return room


def _template(template: Template) -> Json:
    return present(
        {
            "maxApplications": template.max_applications,
            "maxResource": resources(template.max_resources),
            "guaranteedResource": resources(template.guaranteed),
            "properties": dict(template.properties),
        }
    )


def _rule(rule: Rule) -> Json:
    parameters = {"create": str(rule.create).lower()}
    if rule.kind is RuleKind.TAG:
        parameters["tagName"] = rule.value
    elif rule.kind is RuleKind.FIXED:
        is_qualified = rule.value.partition(".")[0] == "root"
        parameters |= {"queue": rule.value, "qualified": str(is_qualified).lower()}
    users, groups, deny = rule.filter.users, rule.filter.groups, rule.filter.deny
    listed = {
        "type": "deny" if deny else "allow",
        "userList": users.names,
        "groupList": groups.names,
        "userExp": users.expression,
        "groupExp": groups.expression,
    }
    return present(
        {
            "name": rule.kind,
            "parameters": parameters,
            "filter": bool(users or groups or deny) and present(listed),
            "parentRule": rule.parent and _rule(rule.parent),
        }
    )
