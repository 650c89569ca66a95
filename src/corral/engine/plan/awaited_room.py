"""Room that a request can wait for: on the nodes that are closest to being free."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from corral.engine.plan.counting import Available
from corral.engine.plan.free_room import FreeRoom
from corral.engine.plan.outcomes import Move
from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.fit import Fit
from corral.engine.state.gangs import gang_of
from corral.engine.state.holds import ON_COURSE_FOR, is_holding
from corral.engine.state.nodes.table import Host, Mask
from corral.engine.state.nodes.tally import Counts, NodeSums
from corral.engine.state.pods import SEATED, TrackedPod

MAX_REFUSALS = 64

# A node's score is its gap, which is a few units at most, plus these. The lowest wins.
_BEHIND_A_HOLD = 1e9
_NEEDS_A_SERVICE = 1e7
_STALLED = 1e5
_RULE_OBJECTS = 0.5
_DISPLACES = 1e-3
_NEW_HOST = 1e-6
_STILL = 1e-9


class AwaitedRoom(FreeRoom):
    """The room of DaemonSets and other schedulers is never awaited, and a service's last."""

    is_free = False

    @cached_property
    def _own(self) -> NodeSums:
        """The room of this request's members and of the rest of its gang, which cannot give way."""
        own = NodeSums()
        if (gang := gang_of(self.request)) is not None:
            for pod in (*gang.members(), *gang.placeholders()):
                if pod.state in SEATED and pod.host is not None and not pod.leaving:
                    own.shift(pod.host.row, pod.spec.request, 1)
        for hold in self.holds.all if self.request.claim else ():
            if hold is not self.request.hold and hold.owner.claim == self.request.claim:
                for pod, host in hold.members.items():
                    own.shift(host.row, pod.spec.request, 1)
        return own

    @cached_property
    def _penalties(self) -> Counts:
        nodes, request = self.cluster.nodes, self.request
        penalties = np.full(nodes.size, _NEW_HOST)
        penalties[[host.row for host in self.held.values()]] = 0
        # Among equals, take a node where pods come and go. Others may never clear.
        departed = np.array([host.last_departure for host in nodes.rows])
        penalties[: len(departed)] += _STILL * (departed < self.holds.now - ON_COURSE_FOR)
        for host, when in self.holds.stalled.get(request, {}).items():
            penalties[host.row] += _STALLED * (host.last_departure <= when)
        for hold in self.holds.all:
            if hold is request.hold or (request.claim and hold.owner.claim == request.claim):
                continue
            for pod, host in hold.members.items():
                is_lesser = pod in self.lesser.get(host, ())
                penalty = _DISPLACES if is_lesser else _BEHIND_A_HOLD
                penalties[host.row] = max(penalties[host.row], penalty)
        return penalties

    def available(self, pod: TrackedPod) -> Available:
        return self._eventually

    def attraction(self, fit: Fit) -> Counts:
        closeness = 1 / (1 + self._gaps(fit)) ** 4
        scores: Counts = fit.static * closeness / (1 + self._penalties)
        scores[[host.row for host in self.held.values() if self._penalties[host.row] < 1]] += 1
        return scores

    def moves(
        self, pod: TrackedPod, fit: Fit, among: Mask | None, tightest: bool
    ) -> Iterator[Move]:
        nodes, gaps = self.cluster.nodes, self._gaps(fit)
        usable = fit.passing(EvictionHelps.NEVER)
        usable &= True if among is None else among
        scores = gaps + self._penalties
        for resource, amount in pod.spec.request.items():
            eventually = self._eventually(resource)
            usable &= eventually >= amount
            services = self.ledger.services.column(resource, nodes.size)
            scores += _NEEDS_A_SERVICE * (eventually - services < amount)
        allowed = fit.passing(*EvictionHelps) if fit.others else usable
        scores += _RULE_OBJECTS * ~allowed
        for key in (key for each in fit.others for key in each.one_per()):
            codes = nodes.label(key).codes
            has_member = self._own.column("pods", nodes.size) > 0
            usable &= allowed | ~np.isin(codes, codes[has_member])
        scores[~usable] = np.inf
        refusals = 0
        while len(scores) and scores[row := int(scores.argmin())] < np.inf:
            host, is_behind = nodes.rows[row], bool(scores[row] >= _BEHIND_A_HOLD)
            scores[row] = np.inf
            blockers = [] if allowed[row] else self._blockers(fit, host)
            if blockers is not None:
                lesser = () if is_behind else filter(is_holding, self.lesser.get(host, ()))
                released = list(dict.fromkeys((*lesser, *blockers)))
                gap = float(gaps[row]) + len(blockers)
                yield Move(pod, host, released, gap=gap, is_behind=is_behind)
            elif (refusals := refusals + 1) > MAX_REFUSALS:
                return

    def make(self, move: Move) -> None:
        super().make(move)
        self._own.shift(move.host.row, move.pod.spec.request, 1)

    def unmake(self, move: Move) -> None:
        super().unmake(move)
        self._own.shift(move.host.row, move.pod.spec.request, -1)

    def stands(self, move: Move, fit: Fit) -> bool:
        return bool(fit.static[move.host.row]) and all(pod.host for pod in move.released)

    def _eventually(self, resource: str) -> Counts:
        nodes = self.cluster.nodes
        lasting = self.ledger.lasting.column(resource, nodes.size)
        return nodes.allocatable(resource) - lasting - self._own.column(resource, nodes.size)

    def _gaps(self, fit: Fit) -> Counts:
        """Pods that are leaving already count for little."""
        size = self.cluster.nodes.size
        gaps = np.zeros(size)
        for resource, amount in fit.pod.request.items():
            soon = self.free(resource) + 0.99 * self.ledger.leaving.column(resource, size)
            gaps += np.maximum(1 - soon / float(amount), 0)
        return gaps

    def _blockers(self, fit: Fit, host: Host) -> list[TrackedPod] | None:
        """Return pods that must end before a host's rules allow a member, if that would do."""
        self.ledger.effort += 2
        own = {pod for batch in self.request.batches for pod in batch}
        nearby = [pod for pod in (*host.pods, *fit.neighbours(host)) if pod not in own]
        curable = [each for each in fit.others if each.eviction_helps is not EvictionHelps.NEVER]
        with self.ledger.trial():
            ending = [pod for pod in nearby if not pod.is_lasting and pod.hold is None]
            for pod in ending:
                self.ledger.release(pod)
            return ending if all(each.allows(host) for each in curable) else None
