"""Room that is held for waiting work, with the pods that it awaits and those that borrow it."""

import math
from collections.abc import Hashable, Iterable

from corral.engine.views import Hold, TrackedPod, View
from corral.history.held_room import borrowers, idle_room
from corral.model.resources import total
from corral.web.api.paging import select
from corral.web.api.parameters import HoldsQuery
from corral.web.api.replies.work import HoldInfo, HoldPage, Occupant
from corral.web.context import Context
from corral.web.pacing import Pacer
from corral.web.recording.outcomes import started_at

MAX_NAMED = 20


async def holds(context: Context, query: HoldsQuery) -> HoldPage:
    """Room that is held for a gang or a large pod, and who uses it meanwhile."""
    view = context.view
    page = await select(
        [hold for hold in view.holds() if hold.owner.tenant is not None],
        key=lambda hold: (hold.since, hold.owner.serial),
        key_type=tuple[float, int],
        cursor=query.cursor,
        limit=query.limit,
    )
    items, pacer = [], Pacer()
    for hold in page.items:
        if hold.owner.hold is hold and hold.members:  # It may have ended since.
            items.append(_info(context, hold))
        await pacer.breathe()
    return HoldPage(context.clock(), page.total, page.next, items)


def _info(context: Context, hold: Hold) -> HoldInfo:
    view, now = context.view, context.clock()
    owner, lent = hold.owner, borrowers([hold])
    nodes = sorted({host.name for host in hold.members.values()})
    awaited = {end.pod: None for end in hold.outlook.awaited if end.pod.host is not None}
    member = next((pod for pod in hold.members if not pod.virtual), None)
    member = member or owner.owner.app.originator or next(iter(hold.members))
    return HoldInfo(
        namespace=member.spec.namespace,
        application=owner.owner.app.id,
        run=context.recorder.runs.live[owner.owner.app].uid,
        pod=member.spec.name,
        uid=None if member.virtual else member.spec.uid,
        queue=owner.owner.app.queue.path,
        since=hold.since,
        preempting=not hold.needs,
        pods=len(hold.members),
        node_count=len(nodes),
        nodes=nodes[:MAX_NAMED],
        held=total(pod.spec.request for pod in hold.members),
        idle=idle_room([hold]),
        lent=total(pod.spec.request for pod in lent),
        first_expected_start=hold.promised_start,
        forecast=view.forecast(member, now, advise=False),
        awaited=_occupants(view, (pod for pod in awaited if pod not in hold.borrowers)),
        borrowers=_occupants(view, lent),
    )


def _occupants(view: View, pods: Iterable[TrackedPod]) -> list[Occupant]:
    """Return the applications that end last, each by its last pod."""
    grouped: dict[Hashable, list[TrackedPod]] = {}
    for pod in pods:
        grouped.setdefault(pod.tenant.app if pod.tenant else pod, []).append(pod)
    found = []
    for alike in grouped.values():
        last = max(alike, key=lambda pod: view.expected_end(pod)[0])
        end, source = view.expected_end(last)
        occupant = Occupant(
            namespace=last.spec.namespace,
            application=last.tenant.app.id if last.tenant else None,
            pod=last.spec.name,
            uid=last.spec.uid,
            pods=len(alike),
            started=started_at(last),
            expected_end=end if math.isfinite(end) else None,
            source=source,
        )
        found.append(occupant)
    return sorted(found, key=lambda each: -(each.expected_end or math.inf))[:MAX_NAMED]
