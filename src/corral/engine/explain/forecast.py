"""When a waiting pod is expected to start, what it waits for, and how sure that is."""

import math
from collections.abc import Iterator
from itertools import accumulate, islice, takewhile

from corral.config.values import Backfill
from corral.engine.explain import controls, wording
from corral.engine.explain.diagnosis import stop_of, unstarted_gang
from corral.engine.explain.evidence import Evidence
from corral.engine.explain.report import Certainty, Forecast
from corral.engine.line.lanes import Lane
from corral.engine.line.lookahead import upcoming
from corral.engine.plan.outlook import outlook
from corral.engine.plan.projection import Projection
from corral.engine.reasons import BehindGang, HeldQuota, Law, NoQuota, NoRoom, NoSlot, Unlawful
from corral.engine.rules.base import EvictionHelps, PodFilter
from corral.engine.rules.fit import Fit
from corral.engine.state.gangs import title_of
from corral.engine.state.holds import PROMISED, Hold
from corral.engine.state.nodes.table import Mask
from corral.engine.state.pods import NOMINATED, WAITING, Request, TrackedPod
from corral.engine.state.runtimes import Source
from corral.engine.state.timeline import End
from corral.model.pods import Pod

MAX_AHEAD = 200
_MAX_STEPS = 1000
_MAX_NAMED = 3
_LIMITS_TRIED = 3
_SOURCES = {
    Source.LIMIT: "its limit",
    Source.HINT: "its hint",
    Source.QUEUE_DEFAULT: "its queue's default",
    Source.PREDICTION: "past runs",
}


class Forecaster:
    """Forecasts that are asked for between the same two steps share their work."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._projected: dict[object, tuple[dict[Request, Forecast], Iterator[None]]] = {}

    def forget(self) -> None:
        self._projected.clear()

    def forecast(self, pod: TrackedPod, now: float, *, advise: bool) -> Forecast | None:
        """`now` can be long after the last step, as an idle engine takes none."""
        evidence, gang = self._evidence, unstarted_gang(pod)
        if pod.state not in (WAITING, NOMINATED):
            return None
        if control := stop_of(pod):
            return Forecast(unknown_because=controls.state(control))
        request = gang.request if gang else pod
        if request is None or (lane := evidence.line.lane_of(request)) is None:
            why = (
                "its gang is not ready to be placed" if gang else "it is backing off after an error"
            )
            return Forecast(unknown_because=why)
        found = self._held(request.hold, now) if request.hold else self._in_line(lane, request)
        if advise and lane.wait and lane.wait.may_borrow and request.size <= MAX_AHEAD:
            found.limit_to_start_now = self._limit_to_start(request, now)
        return found

    def _held(self, hold: Hold, asked: float) -> Forecast:
        evidence, now = self._evidence, self._evidence.timers.now
        timeline = evidence.planner.timeline
        if hold.strength is PROMISED:
            victims = evidence.binder.evictions.of_hold[hold].victims
            nearby = (pod for host in hold.members.values() for pod in host.pods if pod.will_leave)
            leaving = dict.fromkeys((*victims, *nearby))
            start = max([now, *(timeline.runtimes.end_of(pod, now)[0] for pod in leaving)])
            stopping = f"{wording.counted(len(leaving), 'preempted pod')} to stop"
            return Forecast(start, Certainty.ESTIMATED, [stopping])
        expected = outlook(
            timeline, hold.owner, hold.members, hold.needs, hold.outlook.blockers, now
        )
        last = sorted(set(expected.awaited), reverse=True)
        waits_for = [_describe(end, asked) for end in last[:_MAX_NAMED]]
        if len(last) > _MAX_NAMED:
            waits_for.append(f"{wording.counted(len(last) - _MAX_NAMED, 'pod')} that end sooner")
        if expected.start is not None:
            is_sure = all(end.source is Source.LIMIT and end.when >= now for end in last)
            # Others can take the quota of a lone pod, which holds none.
            is_sure &= hold.keeps_quota or not hold.owner.owner.account.limited
            is_sure &= not hold.is_provisional
            rules = [batch[0].spec.constraints for batch in hold.owner.batches]
            # A hold keeps room. It does not keep other pods where its owner's rules want them.
            is_sure &= not any(it.affinity or it.anti_affinity or it.spread for it in rules)
            is_sure &= not any(
                it.is_about_devices
                and not it.follows_room
                and it.eviction_helps is not EvictionHelps.NEVER
                for it in self._filters(hold.owner)
            )
            certainty = Certainty.PROMISED if is_sure else Certainty.ESTIMATED
            return Forecast(expected.start, certainty, waits_for)
        if expected.unknown_on is not None:
            why = f"a pod in its way on node {expected.unknown_on.name} has no expected end"
        elif any(quota.shortfall(need) for quota, need in hold.needs.items()):
            why = "pods that use its quota have no expected end"
        else:
            why = "another request holds some of its nodes first"
        return Forecast(None, Certainty.UNKNOWN, waits_for, why)

    def _in_line(self, lane: Lane, request: Request) -> Forecast:
        if lane.wait and not _waits_for_ends(lane):
            is_slot = isinstance(lane.wait.reason, NoSlot)
            why = (
                "it waits for a whole application to end"
                if is_slot
                else "no pod's end would let it start"
            )
            return Forecast(unknown_because=why)
        objections = lane.no_victims.objections if lane.no_victims else ()
        if any(isinstance(it, Unlawful) and it.law is Law.DELAY for it in objections):
            return Forecast(unknown_because="it may preempt once its queue's delay has passed")
        reach = self._reach(request)
        for each in self._filters(request):
            if each.limits_quota and each.explain(reach):
                return Forecast(unknown_because="its quota depends on the devices that it gets")
            if each.follows_room and each.explain(reach & self._roomy(each.pod)):
                return Forecast(unknown_because="it needs certain devices, not only enough of them")
            if each.follows_room or each.limits_quota:
                continue
            is_apart_from_its_own = any(each.one_per()) and not each.explain(reach)
            if (
                each.depends_on_order
                or any(each.all_in_one())
                or not (each.eviction_helps is EvictionHelps.NEVER or is_apart_from_its_own)
            ):
                return Forecast(unknown_because="its rules depend on where other pods will run")
        if not reach.any():
            return Forecast(unknown_because="no node suits it")
        too_far = Forecast(unknown_because="too many requests are ahead of it")
        if self._is_far_back(lane, request):
            return too_far
        key = (reach.tobytes(), *lane.account.limited)
        if key not in self._projected:
            known: dict[Request, Forecast] = {}
            self._projected[key] = known, self._project(lane, reach, known)
        known, more = self._projected[key]
        while request not in known and next(more, False) is None:
            pass
        return known.get(request) or too_far

    def _filters(self, request: Request) -> list[PodFilter]:
        fits = (Fit(self._evidence.cluster, batch[0].spec) for batch in request.batches)
        return [each for fit in fits for each in fit.others]

    def _roomy(self, pod: Pod) -> Mask:
        mask = self._evidence.cluster.nodes.present.copy()
        Fit(self._evidence.cluster, pod).room.narrow(mask)
        return mask

    def _is_far_back(self, lane: Lane, request: Request) -> bool:
        """Whether its own lane alone has too many ahead of it. Counting spares a projection."""
        own = self._evidence.line.cohort_of[request]
        earlier = takewhile(lambda each: each is not own, lane.cohorts.ascending())
        return any(ahead > MAX_AHEAD for ahead in accumulate(len(it.requests) for it in earlier))

    def _project(self, own: Lane, reach: Mask, known: dict[Request, Forecast]) -> Iterator[None]:
        """Forecast one request after another, of those that compete with a lane."""
        evidence, quotas = self._evidence, set(own.account.limited)
        timeline = evidence.planner.timeline
        projection = Projection(evidence.cluster, evidence.holds, timeline, own.account)
        holders = [
            title_of(hold.owner)
            for hold in evidence.holds.all
            if any(reach[host.row] for host in islice(hold.members.values(), MAX_AHEAD))
        ]
        ahead, why = 0, ""
        competes: dict[Lane, bool] = {}
        for lane, request in islice(upcoming(evidence.line, evidence.cluster), 2 * MAX_AHEAD):
            if ahead > MAX_AHEAD or projection.steps > _MAX_STEPS:
                return
            if request.hold or (lane.wait and not _waits_for_ends(lane)):
                continue
            if lane.wait and lane.wait.quota and lane.wait.quota not in quotas:
                continue
            if lane not in competes:
                shares_quota = not quotas.isdisjoint(lane.account.limited)
                competes[lane] = shares_quota or bool((self._reach(request) & reach).any())
            if not competes[lane]:
                continue
            waits_for = [f"{each}, which holds room" for each in holders[:_MAX_NAMED]]
            waits_for += [f"{wording.counted(ahead, 'request')} ahead of it"] * bool(ahead)
            if why:
                known[request] = Forecast(None, Certainty.UNKNOWN, waits_for, why)
            elif (start := projection.start(request)) is None:
                why = f"it is behind {title_of(request)}, whose start is unknown"
                own_why = "work that is in its way has no expected end"
                known[request] = Forecast(None, Certainty.UNKNOWN, waits_for, own_why)
            else:
                waits_for = waits_for or ["running pods to end"]
                known[request] = Forecast(start, Certainty.ESTIMATED, waits_for)
            ahead += 1
            yield None

    def _reach(self, request: Request) -> Mask:
        cluster = self._evidence.cluster
        mask = cluster.nodes.present & False
        for batch in request.batches:
            mask |= Fit(cluster, batch[0].spec).passing(EvictionHelps.NEVER)
        return mask

    def _limit_to_start(self, request: Request, now: float) -> int | None:
        evidence = self._evidence
        if evidence.settings.options.backfill is Backfill.OFF or not evidence.holds.lenders:
            return None
        loans = evidence.planner.loans()
        grace = max((batch[0].spec.grace for batch in request.batches), default=0)
        held = [pod for hold in evidence.holds.all for pod in hold.members]
        times = sorted({hold.outlook.until for hold in loans.holds}, reverse=True)
        for until in (*times[: _LIMITS_TRIED - 1], *times[_LIMITS_TRIED - 1 :][-1:]):
            with evidence.what_if(beside=held):
                limit = math.floor(until - now - grace)
                seconds = limit + grace + now - evidence.timers.now
                if limit > 0 and evidence.planner.could_borrow(request, loans, seconds):
                    return limit
        return None


def _waits_for_ends(lane: Lane) -> bool:
    return lane.wait is None or isinstance(
        lane.wait.reason, NoRoom | NoQuota | HeldQuota | BehindGang
    )


def _describe(end: End, now: float) -> str:
    pod, left = end.pod, wording.duration(max(math.ceil(end.when - now), 0))
    if pod.leaving:
        return f"pod {pod.spec}, which is stopping"
    basis = (
        "a guess, as it has run longer than expected" if end.is_outlived else _SOURCES[end.source]
    )
    return f"pod {pod.spec} to end, in {left} by {basis}"
