"""What Corral would have made of another scheduler's decisions. Asking changes nothing.

A shadow holds no room, where a scheduler would. So it says that a request would start only if
that is so whatever the other waiting requests might hold.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from corral.config.values import Backfill
from corral.engine.allocators.volumes.storage import Storage
from corral.engine.explain.evidence import Evidence
from corral.engine.plan import laws, limits, rights
from corral.engine.plan.outcomes import Blocked, Paused, Plan, Way
from corral.engine.plan.victims import fixed_tier
from corral.engine.reasons import Law, NoQuota, NoRoom, Objection, Reason, Unlawful
from corral.engine.rules.base import Filter
from corral.engine.rules.fit import Fit
from corral.engine.rules.preferences import has_soft_taints, most_preferred
from corral.engine.rules.static import static_filters
from corral.engine.state.gangs import GangRequest
from corral.engine.state.nodes.table import Host, Mask
from corral.engine.state.pods import Request, TrackedPod
from corral.engine.state.protections import Protections
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.runtimes import Runtimes, Source
from corral.engine.step.following import Following

T = TypeVar("T")

MAX_STARTS = 1000
_MAX_LENDERS = 8
_MAX_PAUSES = 20


class Breach(NamedTuple):
    quota: Quota
    resource: str | None
    """None stands for its limit on applications."""


class Misfit(NamedTuple):
    rule: Filter | None
    """None if there is no such node."""
    causes: list[str]


class Outranked(NamedTuple):
    better: Host


class Start(NamedTuple):
    pod: TrackedPod
    node: str
    way: Way


Verdict = Breach | Misfit | Outranked | Reason


@dataclass(eq=False)
class Judge:
    evidence: Evidence
    protections: Protections
    runtimes: Runtimes
    following: Following
    _wanted: Mask = field(default_factory=lambda: np.zeros(0, dtype=np.bool_))
    """The nodes that might be held, as of the last survey."""

    def binding(self, pod: TrackedPod, node: str, settled: float) -> Verdict | None:
        """Say what keeps a pod off a node. No node outranks it that has freed room since then."""
        cluster, tenant, spec = self.evidence.cluster, pod.owner, pod.spec
        nodes, host = cluster.nodes, cluster.nodes.hosts.get(node)
        with self.evidence.what_if(without=[pod, *islice(_stand_ins(pod, host), 1)]):
            if quota := tenant.lacks_quota(spec.request):
                return Breach(quota, min(quota.shortfall(spec.request)))
            if tenant.account.capped and (quota := tenant.lacks_slot()):
                return Breach(quota, None)
            if blocked := limits.obstacle(fit := Fit(cluster, spec)):
                return blocked.reason
            if host is None or host.node is None:
                return Misfit(None, [])
            if not fit.allows(host):
                rules = (*static_filters(nodes, spec.constraints.node_rules), fit.room, *fit.others)
                rule = next(each for each in rules if not each.allows(host))
                return Misfit(rule, list(rule.explain(np.arange(nodes.size) == host.row)))
            has_wishes = spec.constraints.preferences or has_soft_taints(nodes)
            if not (has_wishes and cluster.preferences) or pod.role or fit.domains:
                return None
            choices = fit.feasible() & (nodes.last_departure < settled)
            choices[: len(self._wanted)] &= ~self._wanted
            choices[host.row] = True
            best = most_preferred(cluster, spec, choices)
            return None if best[host.row] else Outranked(nodes.rows[int(best.argmax())])

    def survey(self, last_binding: float) -> list[Start]:
        """Return the waiting pods that would start now, the first in line first."""
        evidence, nodes = self.evidence, self.evidence.cluster.nodes
        ready: list[Iterator[Request]] = []
        stuck: list[Request] = []
        holders: dict[Request, int] = {}
        for first, count, alike in self._lines():
            with evidence.what_if():
                blocked = self._place(first) if first.size else None
            if blocked and not (first.claim or isinstance(blocked.reason, NoRoom | NoQuota)):
                continue
            if self._is_under_way(first):
                holders[first] = count
            elif blocked is None:
                ready.append(alike)
            else:
                stuck.append(first)
                # A lone pod holds a node only once another has been bound ahead of it.
                is_overtaken = blocked.quota is None and first.spec.created <= last_binding
                may_hold = is_overtaken and evidence.settings.options.reservations
                if (may_hold or not self._is_lone(first)) and evidence.planner.might_ever_fit(
                    first
                ):
                    holders[first] = count
        self._wanted = np.zeros(nodes.size, dtype=np.bool_)
        for each in holders:
            is_known = not self._is_under_way(each)
            self._wanted |= self._reach(each, Fit.passing) if is_known else nodes.present
        return [*self._preempting(stuck, holders), *self._starting(ready, holders)]

    def bar(self, asker: Request) -> Unlawful | None:
        """Return the law that keeps a request from preempting now."""
        evidence, leaf = self.evidence, asker.owner.app.queue
        enabled = evidence.settings.partition.preemption
        if law := rights.bar(asker, evidence.cluster, evidence.holds, enabled=enabled):
            return law
        is_early = evidence.timers.now < asker.spec.created + leaf.properties.preemption_delay
        return Unlawful(Law.DELAY, leaf.title) if is_early and not asker.is_daemon else None

    def shield(self, victim: TrackedPod, asker: TrackedPod) -> Objection | None:
        """Say what keeps a running pod from being evicted for one that may preempt."""
        leaf, need = asker.owner.app.queue, asker.spec.request
        if not asker.is_daemon:
            boundary, other = laws.fence(leaf, need), victim.owner.app.queue
            exposed = laws.exposure(leaf, asker.spec.priority, boundary, other, need)
            if isinstance(exposed, Unlawful):
                return exposed
            if victim.spec.priority > exposed.highest_priority:
                return Unlawful(Law.HIGHER_PRIORITY)
            contended = [name for name in need if victim.place.free(name) < need[name]]
            if not laws.can_lose(exposed.protectors, victim.spec.request, contended):
                return Unlawful(Law.WOULD_FALL_BELOW)
            if young := self.protections.youth(victim):
                return young
        return self.protections.objection(victim, {}) if self.protections.spending(victim) else None

    def worth(self, pod: TrackedPod) -> int:
        """Victims are taken in this order."""
        return fixed_tier(self.protections, pod)

    def plan(self, request: Request, way: Way) -> Plan | Blocked | Paused:
        return self._finish(partial(self.evidence.planner.plan, request, way))

    def _lines(self) -> Iterator[tuple[Request, int, Iterator[Request]]]:
        """Yield each set of like requests: the first, the nodes that they could hold, and all."""
        for each in self.following.requests():
            yield each, sum(role.minimum for role in each.gang.all_roles), iter([each][: each.size])
        line = self.evidence.line
        for lane in line.ordered(list(line.lanes.values())):
            alike = (it for each in lane.cohorts.ascending() for it in each.requests.ascending())
            yield lane.head, sum(len(each.requests) for each in lane.cohorts), alike

    def _starting(self, ready: list[Iterator[Request]], holders: dict[Request, int]) -> list[Start]:
        evidence, wanted = self.evidence, self._wanted
        lone = sum(count for each, count in holders.items() if self._is_lone(each))
        held = sum(holders.values()) - lone
        held += min(lone, evidence.holds.most_reservations(evidence.cluster.nodes.count))
        kept = {q for it in holders if not self._is_lone(it) for q in it.owner.account.limited}
        lent_for = self._lent_until(holders) - evidence.timers.now if ready else 0
        starts: list[Start] = []
        with evidence.what_if():
            for alike in ready:
                for request in islice(alike, max(0, MAX_STARTS - len(starts))):
                    room = self._reach(request, Fit.feasible) if holders else wanted
                    is_ample = request.size == 1 and (room.sum() > held or (room & ~wanted).any())
                    is_clear = is_ample or not (room & wanted).any()
                    is_clear = is_clear and kept.isdisjoint(request.owner.account.limited)
                    runs = (self.runtimes.duration(batch[0]) for batch in request.batches)
                    # Predictions depend on what a scheduler has seen, so they prove nothing here.
                    may_borrow = all(
                        s <= lent_for and by is not Source.PREDICTION for s, by in runs
                    )
                    if not (is_clear or may_borrow) or self._place(request):
                        break
                    way = Way.FREE if is_clear else Way.BORROW
                    starts += (Start(it, it.place.name, way) for b in request.batches for it in b)
        return starts

    def _preempting(self, stuck: list[Request], holders: dict[Request, int]) -> list[Start]:
        """Only the first that may preempt is asked, as its victims would change the rest."""
        asker = next((each for each in stuck if not self.bar(each)), None)
        if asker is None or not all(
            it is asker or (self._is_lone(it) and it.spec.priority <= asker.spec.priority)
            for it in holders
        ):
            return []
        if not (isinstance(plan := self.plan(asker, Way.EVICT), Plan) and plan.victims):
            return []
        return [Start(pod, host.name, Way.EVICT) for pod, host in plan.hosts.items()]

    def _lent_until(self, holders: dict[Request, int]) -> float:
        is_off = self.evidence.settings.options.backfill is Backfill.OFF
        if is_off or len(holders) > _MAX_LENDERS or any(map(self._is_under_way, holders)):
            return 0
        plans = (self.plan(each, Way.AWAIT) for each in holders)
        return min(((isinstance(it, Plan) and it.outlook.start) or 0 for it in plans), default=0)

    def _is_lone(self, request: Request) -> bool:
        is_pod = isinstance(request, TrackedPod) and request.claim is None
        return is_pod and not self._is_under_way(request)

    def _is_under_way(self, request: Request) -> bool:
        """Whether it may have been given room already, or need more than its pods show."""
        catalog = self.evidence.cluster.allocator(Storage).catalog
        return any(
            len(role.members) + len(role.placeholders) + role.finished < role.minimum
            for role in (request.gang.all_roles if isinstance(request, GangRequest) else ())
        ) or any(
            pod.virtual
            or pod.spec.nominated_node
            or pod.spec.device_claims
            or catalog.delayed_claims(pod.spec)
            for pod, *_ in request.batches
        )

    def _reach(self, request: Request, nodes_for: Callable[[Fit], Mask]) -> Mask:
        mask = np.zeros(self.evidence.cluster.nodes.size, dtype=np.bool_)
        for batch in request.batches:
            mask |= nodes_for(Fit(self.evidence.cluster, batch[0].spec))
        return mask

    def _place(self, request: Request) -> Blocked | None:
        outcome = self._finish(partial(self.evidence.planner.place, request))
        return Blocked(NoRoom()) if isinstance(outcome, Paused) else outcome

    def _finish(self, ask: Callable[[], T]) -> T:
        """Continue a search that pauses, but not for ever."""
        for _ in range(_MAX_PAUSES):
            self.evidence.ledger.effort = 0
            if not isinstance(outcome := ask(), Paused):
                break
        self.evidence.planner.finish()
        self.evidence.holds.lifted.clear()
        return outcome


def _stand_ins(pod: TrackedPod, host: Host | None) -> Iterator[TrackedPod]:
    """Yield the placeholders that a member may be replacing, those on its node first."""
    if pod.role is not None and not pod.placeholder:
        for each in (*(host.pods if host else ()), *islice(pod.role.placeholders.values(), 1)):
            if each.placeholder and each.tenant is pod.tenant:
                yield each
