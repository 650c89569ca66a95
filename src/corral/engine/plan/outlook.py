"""When the room and the quota that a request waits for will be free, and whose end frees them."""

import math
from collections.abc import Iterable, Mapping

from corral.engine.state.gangs import gang_of, needs_of
from corral.engine.state.holds import Outlook
from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import Request, TrackedPod
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.timeline import End, Timeline
from corral.model.resources import Amounts, Totals, add


def outlook(
    timeline: Timeline,
    request: Request,
    hosts: Mapping[TrackedPod, Host],
    quotas: Mapping[Quota, Amounts],
    blockers: Iterable[TrackedPod],
    now: float,
) -> Outlook:
    """`blockers` must end whatever their size, as a rule keeps a member away from them."""
    timeline.catch_up()
    awaited, is_known = for_quota(timeline, request, quotas)
    unknown_on = None
    needs: dict[Host, Totals] = {}
    for pod, host in hosts.items():
        if host in needs:
            add(needs[host], pod.spec.request)
        else:
            needs[host] = dict(pod.spec.request)
    for host, need in needs.items():
        short = _shortage(host, need)
        if short and not _collect(request, short, timeline.ends.get(host.row, ()), awaited):
            unknown_on = host
    blockers = [pod for pod in blockers if pod.host is not None]
    for pod in blockers:
        if end := next((it for it in timeline.ends.get(pod.place.row, ()) if it.pod is pod), None):
            awaited.append(end)
        else:
            unknown_on = pod.place
    is_known = is_known and unknown_on is None and len(hosts) == request.size
    until = max(now, max(awaited).when) if awaited else now
    return Outlook(until if is_known else None, until, awaited, blockers, unknown_on)


def for_quota(
    timeline: Timeline, request: Request, needs: Mapping[Quota, Amounts]
) -> tuple[list[End], bool]:
    """Return the known ends that give a request its quota, and whether they are enough."""
    awaited: list[End] = []
    is_known = True
    for quota, need in needs.items():
        if quota.max and (short := quota.shortfall(need)):
            accounts = (batch[0].owner.account for batch in request.batches)
            leaf = next((each.queue for each in accounts if quota in each.quotas), None)
            is_known &= leaf is None or _collect(
                request, short, timeline.ends_under(quota, leaf), awaited
            )
    return awaited, is_known


def quota_time(timeline: Timeline, request: Request) -> float:
    awaited, is_known = for_quota(timeline, request, needs_of(request))
    return max((end.when for end in awaited), default=-math.inf) if is_known else math.inf


def _shortage(host: Host, need: Totals) -> Totals:
    """Return what a host lacks, if nothing that is only held there counts."""
    for pod in host.pods:
        if pod.room_only and pod.hold is not None:
            for name, amount in pod.spec.request.items():
                if name in need:
                    need[name] -= amount
    return {name: gap for name, amount in need.items() if (gap := amount - host.free(name)) > 0}


def _collect(request: Request, short: Totals, ends: Iterable[End], awaited: list[End]) -> bool:
    """Add ends to `awaited` until they make up a shortage. Return whether they do."""
    gang = gang_of(request)
    for end in ends:
        pod = end.pod
        is_own = pod.role is not None and pod.role.gang is gang
        if not is_own and not short.keys().isdisjoint(freed := pod.bill):
            awaited.append(end)
            short = {it: left for it, gap in short.items() if (left := gap - freed.get(it, 0)) > 0}
            if not short:
                return True
    return False
