"""Naming the request whose hold is all that keeps a pod off a node."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from msgspec.structs import replace

from corral.engine.explain import wording
from corral.engine.explain.evidence import Evidence
from corral.engine.explain.finding import Finding
from corral.engine.explain.report import Cause
from corral.engine.plan.outcomes import Blocked
from corral.engine.rules.fit import Fit
from corral.engine.state.gangs import title_of
from corral.engine.state.holds import Hold, is_holding
from corral.engine.state.nodes.table import Host
from corral.engine.state.nodes.tally import Counts
from corral.engine.state.pods import Request
from corral.engine.state.queues.queue import MAX_PRIORITY

MAX_EXAMINED = 16


class HeldRoom:
    """What is held on each node, as of now. One serves for any number of pods."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        held = [pod for hold in evidence.holds.all for pod in hold.members if is_holding(pod)]
        self._requests = [pod.spec.request for pod in held]
        self._rows = np.array([pod.place.row for pod in held], dtype=np.intp)
        self._room: dict[str, Counts] = {}

    def in_the_way(self, fit: Fit) -> tuple[Hold, Host] | None:
        """Return a hold without which a pod would fit now, and the node where it would."""
        evidence, rows = self._evidence, self._rows
        hopeful = fit.static[rows]
        for resource, amount in fit.pod.request.items():
            hopeful &= self._room_without_holds(resource) >= amount
        for row in islice(dict.fromkeys(rows[hopeful].tolist()), MAX_EXAMINED):
            members = dict(evidence.holds.on(host := evidence.cluster.nodes.rows[row]))
            with evidence.what_if(without=members if fit.others else ()):
                if fit.allows_but_for_room(host):
                    return next(iter(members.values())), host
        return None

    def _room_without_holds(self, resource: str) -> Counts:
        if resource not in self._room:
            amounts = np.array([each.get(resource, 0) for each in self._requests], dtype=float)
            free = self._evidence.cluster.nodes.free(resource)
            held = np.bincount(self._rows, amounts, len(free)).astype(float, copy=False)
            self._room[resource] = (held + free)[self._rows]
        return self._room[resource]


def held_room(evidence: Evidence, request: Request, finding: Finding, fit: Fit) -> None:
    """Correct the finding for a pod that fits nowhere, if a hold is all that is in its way."""
    if (found := HeldRoom(evidence).in_the_way(fit)) is None:
        return
    hold, host = found
    holder = title_of(hold.owner)
    finding.cause = Cause.HELD
    finding.summary = f"It would fit on node {host.name}, but that room is held for {holder}."
    finding.remedies = [
        f"Wait for room on another node, or for {holder} to end or give the room up.",
        *by_priority(evidence, request, hold),
        f"Add a node with room for {wording.quantities(fit.pod.request)}.",
    ]


def held_quota(evidence: Evidence, request: Request, barred: Blocked) -> Finding:
    (hold,), quota = barred.retry_on, barred.quota
    assert isinstance(hold, Hold)
    assert quota is not None
    holder, limit = title_of(hold.owner), quota.title
    summary = f"It waits for quota: what {limit} has left is held for {holder}."
    remedies = [
        f"Wait for {holder} to start, and then for pods of {limit} to end.",
        *by_priority(evidence, request, hold),
        f"Raise the maximum of {limit}.",
    ]
    return Finding(Cause.HELD, summary, remedies, seeks_room=True)


def by_priority(evidence: Evidence, request: Request, hold: Hold) -> Iterator[str]:
    """Advise a higher priority, unless the hold would not give way even to the highest."""
    highest = Request(replace(request.spec, priority=MAX_PRIORITY), request.serial)
    highest.tenant, highest.claim = request.tenant, request.claim
    if evidence.holds.outranks(highest, hold, by_age=False):
        yield f"Give it a higher priority than {title_of(hold.owner)}."
