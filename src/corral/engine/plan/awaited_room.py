"""Room that a request can wait for: on the nodes that will be free soonest.

A *place* is room for one more member on a node. The request can start once enough places are
free. Of the places that are free by then it takes the latest, which leaves the nodes that are idle
now to others. Where no end is known, it takes the nodes that are closest to being free.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import NamedTuple

import numpy as np

from corral.engine.plan.counting import Available
from corral.engine.plan.free_room import FreeRoom
from corral.engine.plan.outcomes import Move
from corral.engine.plan.outlook import quota_time
from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import GangRequest, gang_of
from corral.engine.state.holds import ON_COURSE_FOR, Holds, is_holding
from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.table import Host, Mask
from corral.engine.state.nodes.tally import Counts, NodeSums
from corral.engine.state.nodes.tree import Level
from corral.engine.state.pods import SEATED, Request, TrackedPod
from corral.engine.state.timeline import Timeline
from corral.model.resources import Resources, Totals, add

MAX_REFUSALS = 64

# A place's score is below 2 if its time is known, and otherwise its gap plus `_UNKNOWN`. These
# are added to it, and the lowest wins.
_BEHIND_A_HOLD = 1e9
_NEEDS_A_SERVICE = 1e7
_LACKS_QUOTA = 1e6
_STALLED = 1e5
_UNKNOWN = 10.0
_RULE_OBJECTS = 0.5
_DISPLACES = 1e-3
_NEW_HOST = 1e-6
_STILL = 1e-9


class _Places(NamedTuple):
    """Row r, column j is about the place on node r that follows j others."""

    exists: Mask
    times: Counts
    gaps: Counts
    """The shares of a member's needs that are not free yet."""
    needs_service: Mask


class AwaitedRoom(FreeRoom):
    """The room of DaemonSets and other schedulers is never awaited, and a service's last."""

    is_free = minds_preferences = False

    def __init__(
        self, cluster: Cluster, ledger: Ledger, holds: Holds, request: Request, timeline: Timeline
    ) -> None:
        super().__init__(cluster, ledger, holds, request)
        timeline.catch_up()
        self._timeline = timeline
        self._held_rows = np.array([host.row for host in self.held.values()], dtype=np.intp)
        self._rows_by_request: dict[Resources, list[int]] = {}
        for pod, host in self.held.items():
            self._rows_by_request.setdefault(pod.spec.request, []).append(host.row)
        self._start: float | None = None
        self._closest: dict[Resources, float] = {}
        self._billed: Totals = {}
        self.quota_time = quota_time(timeline, request)

    @cached_property
    def _own(self) -> NodeSums:
        """The room of this request's members and of the rest of its gang, which cannot give way."""
        own = NodeSums()
        if (gang := gang_of(self.request)) is not None and (gang.has_run or gang.placeholders()):
            seats = Counter(
                (pod.host.row, pod.spec.request)
                for pod in (*gang.members(), *gang.placeholders())
                if pod.state in SEATED and pod.host is not None and not pod.leaving
            )
            for (row, request), count in seats.items():
                own.shift(row, request, count)
            self.ledger.effort += seats.total() // 50
        for hold in self.holds.all if self.request.claim else ():
            if hold is not self.request.hold and hold.owner.claim == self.request.claim:
                for pod, host in hold.members.items():
                    own.shift(host.row, pod.spec.request, 1)
        return own

    @cached_property
    def _penalties(self) -> Counts:
        nodes, request = self.cluster.nodes, self.request
        penalties = np.full(nodes.size, _NEW_HOST)
        penalties[self._held_rows] = 0
        # Among equals, take a node where pods come and go. Others may never clear.
        penalties += _STILL * (nodes.last_departure < self.holds.now - ON_COURSE_FOR)
        for host, when in self.holds.stalled.get(request, {}).items():
            penalties[host.row] += _STALLED * (nodes.last_departure[host.row] <= when)
        lesser = set(self.holds.lesser(request))
        displaced: list[int] = []
        behind: list[int] = []
        for hold in self.holds.all:
            if not (hold is request.hold or (request.claim and hold.owner.claim == request.claim)):
                rows = displaced if hold in lesser else behind
                rows += [host.row for host in hold.members.values()]
        penalties[displaced] += _DISPLACES
        penalties[behind] = _BEHIND_A_HOLD
        return penalties

    def terms(self) -> AbstractContextManager[None]:
        """A gang can wait for the quota of a GPU model too. A lone pod holds no quota."""
        is_gang = isinstance(self.request, GangRequest)
        return self.cluster.limits.awaiting(self._billed if is_gang else None)

    def available(self, pod: TrackedPod) -> Available:
        return self._eventually

    def attraction(self, fit: Fit) -> Counts:
        places = self._places(fit, 1)
        is_known = places.times[:, 0] < math.inf
        hours = (np.where(is_known, places.times[:, 0], 0) - self.holds.now) / 3600
        closeness = np.where(is_known, 1 + 1 / (1 + abs(hours)), 1 / (1 + places.gaps[:, 0]) ** 4)
        scores: Counts = fit.static * closeness / (1 + self._penalties)
        scores[self._held_rows[self._penalties[self._held_rows] < 1]] += 1
        return scores

    def rank_domains(
        self, batch: Sequence[TrackedPod], fit: Fit, level: Level, among: Mask
    ) -> list[int]:
        most = 1 if any(key for each in fit.others for key in each.one_per()) else len(batch)
        costs = self._costs(self._places(fit, most), level, len(batch))
        domains = among.nonzero()[0]
        order: list[int] = domains[costs[domains].argsort(kind="stable")].tolist()
        return order

    def _costs(self, places: _Places, level: Level, size: int) -> Counts:
        """Score each domain by when it will be free, or else by how far from that it is."""
        start, self._start, count = self._start, math.inf, len(level.parents)
        scores = self._scores(places, has_slack=False)
        self._start = start
        rows, columns = places.exists.nonzero()
        order = np.lexsort((scores[rows, columns], level.codes[rows]))
        rows, columns = rows[order], columns[order]
        codes = level.codes[rows]
        ranks = np.arange(len(codes)) - codes.searchsorted(codes)
        rows, columns, codes, ranks = (it[ranks < size] for it in (rows, columns, codes, ranks))
        last = np.full(count, np.inf)
        last[codes[ranks == size - 1]] = scores[rows, columns][ranks == size - 1]
        is_known = last < _UNKNOWN
        gaps = np.bincount(codes, places.gaps[rows, columns], count)
        if len(self._held_rows):  # As with nodes, an estimate never moves it to a fuller domain.
            own = level.codes[self._held_rows[0]]
            is_guess = places.times[rows, columns] >= self._timeline.first_estimate[rows]
            is_known &= (gaps <= gaps[own]) | (np.bincount(codes, is_guess, count) == 0)
        penalties = np.bincount(codes, self._penalties[rows], count)
        services = _NEEDS_A_SERVICE * (last >= _NEEDS_A_SERVICE)
        costs = np.where(is_known, last, _UNKNOWN + gaps + penalties + services)
        return np.where(level.is_named & (last < np.inf), costs, np.inf)

    def deal(self, batch: Sequence[TrackedPod], fit: Fit) -> list[Move]:
        """Place a request of equal members that only need room, all at once and with no trial.

        The request's own hold is left as it is. Members that can have no place are left out.
        """
        held = np.bincount(self._held_rows, minlength=self.cluster.nodes.size).astype(float)
        places = self._places(fit, len(batch), held)
        if (rule := fit.domains) is not None and rule.required >= 0:
            places.exists[~fit.passing(EvictionHelps.NEVER)] = False
            level = rule.tree[rule.required]
            if len(costs := self._costs(places, level, len(batch))) and costs.min() < np.inf:
                places.exists[level.codes != costs.argmin()] = False
            else:
                return []
        self._start = self._earliest(places, len(batch))
        scores = self._scores(places, has_slack=self._start == self.quota_time).ravel()
        is_lone = len(batch) == 1 and len(scores) > 0
        few = scores.argmin(0, keepdims=True) if is_lone else scores.argsort(kind="stable")
        best = few[: len(batch)]
        best = best[scores[best] < np.inf]
        hosts = [self.cluster.nodes.rows[row] for row in (best // places.gaps.shape[1]).tolist()]
        gaps, behind = (
            places.gaps.ravel()[best].tolist(),
            (scores[best] > _BEHIND_A_HOLD / 2).tolist(),
        )
        return [self._move(*each, ()) for each in zip(batch, hosts, gaps, behind, strict=False)]

    def moves(
        self, pod: TrackedPod, fit: Fit, among: Mask | None, tightest: bool
    ) -> Iterator[Move]:
        nodes = self.cluster.nodes
        if self._start is None:
            self._start = max(self._earliest_for(it, among) for it in self.request.batches)
        places = self._places(fit, 1)
        has_slack = len(self.request.batches) > 1 or self._start == self.quota_time
        usable = fit.passing(EvictionHelps.NEVER)
        usable &= True if among is None else among
        allowed = fit.passing(*EvictionHelps) if fit.others else usable
        for key in (key for each in fit.others for key in each.one_per()):
            codes = nodes.label(key).codes
            has_member = self._own.column("pods", nodes.size) > 0
            usable &= allowed | ~np.isin(codes, codes[has_member])
        is_ruled_out, lacks_quota = ~allowed, np.zeros_like(allowed)
        if any(each.is_about_devices for each in fit.others):
            is_ruled_out, lacks_quota = self._judge_devices(fit, usable, allowed)
        places.times[is_ruled_out] = np.inf  # Which pods are in the way is only seen in a trial.
        scores = self._scores(places, has_slack=has_slack)[:, 0] + _RULE_OBJECTS * is_ruled_out
        scores += _LACKS_QUOTA * lacks_quota
        scores[~usable] = np.inf
        self.ledger.effort += 3 * fit.weight
        refusals = 0
        while len(scores) and scores[row := int(scores.argmin())] < np.inf:
            host, is_behind = nodes.rows[row], bool(scores[row] > _BEHIND_A_HOLD / 2)
            scores[row] = np.inf
            blockers = [] if allowed[row] else self._blockers(fit, host)
            if blockers is not None:
                yield self._move(pod, host, float(places.gaps[row, 0]), is_behind, blockers)
            elif (refusals := refusals + 1) > MAX_REFUSALS:
                return

    def _judge_devices(self, fit: Fit, usable: Mask, allowed: Mask) -> tuple[Mask, Mask]:
        """Return where more than room is in the way, and where quota is short for now.

        The nodes for which quota cannot be awaited are cleared from `usable`.
        """
        roomy, passing, paid = usable.copy(), usable.copy(), np.ones_like(usable)
        fit.room.narrow(roomy)
        for each in fit.others:
            if each.limits_quota:
                each.narrow(usable)
                with self.cluster.limits.awaiting(None):
                    each.narrow(paid)
            elif not each.follows_room:
                each.narrow(passing)
        return ~passing | (roomy & ~allowed), ~paid

    def make(self, move: Move) -> None:
        super().make(move)
        self._own.shift(move.host.row, move.pod.spec.request, 1)
        add(self._billed, move.pod.bill)

    def unmake(self, move: Move) -> None:
        super().unmake(move)
        self._own.shift(move.host.row, move.pod.spec.request, -1)
        add(self._billed, move.pod.bill, -1)

    def stands(self, move: Move, fit: Fit) -> bool:
        return bool(fit.static[move.host.row]) and all(pod.host for pod in move.released)

    def _move(
        self,
        pod: TrackedPod,
        host: Host,
        gap: float,
        is_behind: bool,
        blockers: Sequence[TrackedPod],
    ) -> Move:
        released = blockers
        if host in self.lesser and not is_behind:
            released = list(dict.fromkeys((*filter(is_holding, self.lesser[host]), *blockers)))
        return Move(pod, host, released, (), (), gap + len(blockers), is_behind)

    def _eventually(self, resource: str) -> Counts:
        nodes = self.cluster.nodes
        lasting = self.ledger.lasting.column(resource, nodes.size)
        return nodes.allocatable(resource) - lasting - self._own.column(resource, nodes.size)

    def _places(self, fit: Fit, most: int, held: Counts | int = 0) -> _Places:
        """`held` counts the members that are still charged to each node by the request's hold."""
        nodes, timeline, now = self.cluster.nodes, self._timeline, self.holds.now
        amounts = {name: float(amount) for name, amount in fit.pod.request.items()}
        ever = np.where(fit.static, float(most), 0)
        beside_services = ever.copy()
        for name, amount in amounts.items():
            room = self._eventually(name)
            np.minimum(ever, room // amount, out=ever)
            services = self.ledger.services.column(name, nodes.size)
            np.minimum(beside_services, (room - services) // amount, out=beside_services)
        np.maximum(ever, 0, out=ever)
        counts = np.arange(1, max(1, ever.max(initial=0)) + 1)
        gaps, copies = np.zeros((nodes.size, len(counts))), ever[:, None]
        for name, amount in amounts.items():
            free = self.free(name) + held * amount
            soon = (free + 0.99 * self.ledger.leaving.column(name, nodes.size)) / amount
            gaps += np.maximum(counts - soon[:, None], 0)
            copies = np.minimum(copies, (free[:, None] + timeline.freed(name)) / amount)
        self.ledger.effort += 2 + (gaps.size + timeline.times.size) // 2000
        times = np.maximum(_times_of(np.maximum(copies, 0), counts, timeline.times), now)
        exists = counts <= ever[:, None]
        if nodes.going:
            starts = np.where(times < np.inf, times, now)
            exists &= starts + self.cluster.duration(fit.pod) <= nodes.goes_away()[:, None]
        if self.held:
            self._distrust_estimates(fit.pod.request, times, gaps)
        return _Places(exists, times, gaps, counts > beside_services[:, None])

    def _distrust_estimates(self, request: Resources, times: Counts, gaps: Counts) -> None:
        """An estimate never moves a hold to a fuller node, or it would start to collect anew."""
        rows = self._rows_by_request.get(request, [])
        if request not in self._closest:
            held = np.bincount(rows, minlength=len(gaps)) if rows else np.zeros(len(gaps))
            waiting = gaps[(np.arange(gaps.shape[1]) < held[:, None]) & (gaps > 0)]
            self._closest[request] = waiting.min() if len(waiting) else 0 if rows else math.inf
        is_guess = times >= self._timeline.first_estimate[:, None]
        is_guess[rows] = False
        times[is_guess & (gaps > self._closest[request])] = np.inf

    def _earliest_for(self, batch: Sequence[TrackedPod], among: Mask | None) -> float:
        fit = Fit(self.cluster, batch[0].spec)
        most = 1 if any(key for each in fit.others for key in each.one_per()) else len(batch)
        places = self._places(fit, most)
        if among is not None:
            places.exists[~among] = False
        return self._earliest(places, len(batch))

    def _earliest(self, places: _Places, size: int) -> float:
        times = places.times[places.exists & (self._penalties < 1)[:, None]]
        start = float(np.partition(times, size - 1)[size - 1]) if len(times) >= size else math.inf
        return max(start, self.quota_time)

    def _scores(self, places: _Places, *, has_slack: bool) -> Counts:
        """With slack, any number of idle nodes could be given up, which no estimate is worth."""
        assert self._start is not None
        is_known, span = places.times < np.inf, self._start - self.holds.now
        waits = np.where(is_known, places.times - self.holds.now, 0)
        by_time = 1 + waits / (waits + 3600)
        if span < math.inf:
            is_in_time = waits <= span
            if has_slack:
                is_in_time &= places.times < self._timeline.first_estimate[:, None]
            by_time = np.where(is_in_time, -waits / (span + 1), by_time)
        by_gap = _UNKNOWN + places.gaps + _NEEDS_A_SERVICE * places.needs_service
        scores = np.where(is_known, by_time, by_gap) + self._penalties[:, None]
        return np.where(places.exists, scores, np.inf)

    def _blockers(self, fit: Fit, host: Host) -> list[TrackedPod] | None:
        """Return pods that must end before a host's rules allow a member, if that would do."""
        own = {pod for batch in self.request.batches for pod in batch}
        nearby = [pod for pod in (*host.pods, *fit.neighbours(host)) if pod not in own]
        curable = [each for each in fit.others if each.eviction_helps is not EvictionHelps.NEVER]
        # Those that end last are put back first, so the soonest are left to wait for.
        nearby.sort(key=self.cluster.expected_end, reverse=True)
        ending = {
            pod: (pod.place, pod.allocations) for pod in nearby if not (pod.is_lasting or pod.hold)
        }
        self.ledger.effort += (2 + len(ending)) * fit.weight
        with self.ledger.trial():
            # Whether other holds give way is a matter of rank, which the scores have seen to.
            held = [pod for pod, _ in self.holds.on(host) if pod not in own and pod.allocations]
            for pod in (*ending, *held):
                self.ledger.release(pod)
            if not all(each.allows(host) for each in curable):
                return None
            for pod, (place, allocations) in ending.items():
                self.ledger.charge(pod, place, assumed=allocations)
                if not all(each.allows(host) for each in curable):
                    self.ledger.release(pod)
            return [pod for pod in ending if pod.host is None]


def _times_of(copies: Counts, counts: Counts, times: Counts) -> Counts:
    """Return when each node first has room for each of `counts` members, or infinity."""
    size, width = times.shape
    offsets = np.arange(size)[:, None]
    # Lifting each row above the one before it lets one search serve them all.
    lifted = np.broadcast_to(np.floor(copies), times.shape) + offsets * (len(counts) + 1)
    found = lifted.ravel().searchsorted(counts + offsets * (len(counts) + 1))
    is_found = found < (offsets + 1) * width
    return np.where(is_found, times.ravel()[found * is_found], np.inf)
