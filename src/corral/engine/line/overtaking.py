"""Noticing that smaller pods take the room that a larger request could have used.

Held room is idle room. So a lone pod holds a node only once it has been overtaken.
"""

import math
from collections.abc import Container, Iterable
from itertools import islice

from corral.engine.line.lanes import Lane
from corral.engine.line.line import Line
from corral.engine.line.parking import Parking
from corral.engine.state.gangs import GangRequest
from corral.engine.state.holds import Holds
from corral.engine.state.nodes.table import NodeTable
from corral.engine.state.pods import TrackedPod
from corral.engine.state.queues.quotas import Account, Quota
from corral.engine.state.rank import has_used_less
from corral.engine.state.timers import Due, Timers
from corral.model.resources import Resources

MIN_AGE = 2.0
_REVIEW_DELAY = 0.25
_REVIEW_DELAY_PER_LANE = 2e-4
_NEW_PER_REVIEW = 8
_LANES_PER_REVIEW = 1024
_MAX_NOTED = 16


class Overtaking:
    def __init__(
        self, nodes: NodeTable, line: Line, parking: Parking, holds: Holds, timers: Timers
    ) -> None:
        self._nodes = nodes
        self._line = line
        self._parking = parking
        self._holds = holds
        self._timers = timers
        self._winners: dict[Resources, list[int]] = {}
        """The rows that pods of each size have taken since the last review."""
        self._quotas: dict[Quota, None] = {}
        """Those that they have used, and that a gang waits for."""
        self._passers: dict[Account, TrackedPod] = {}
        """One of them for each account, where use is remembered."""

    def note_placement(self, pod: TrackedPod) -> None:
        parking = self._parking
        wanted = [each for each in pod.owner.account.limited if each in parking.gangs_by_quota]
        if not (parking.room or wanted):
            return
        self._quotas.update(dict.fromkeys(wanted))
        if pod.owner.app.queue.past_use.is_on and len(self._passers) < _MAX_NOTED:
            self._passers[pod.owner.account] = pod
        if len(self._winners) < _MAX_NOTED:
            rows = self._winners.setdefault(pod.spec.request, [])
            if len(rows) < _MAX_NOTED:
                rows.append(pod.place.row)
        delay = max(_REVIEW_DELAY, len(parking.room) * _REVIEW_DELAY_PER_LANE)
        self._timers.start(Due.OVERTAKING_REVIEWED, None, self._timers.now + delay)

    def review(self) -> None:
        """Send the first few of the overtaken back to the planner, with leave to hold room."""
        parking, line = self._parking, self._line
        line.refresh()
        vacant = self._holds.most_reservations(self._nodes.count) - len(self._holds.reservations)
        rank = -math.inf
        if vacant <= 0 and not parking.gangs_for_room:  # Then one can only replace a lesser one.
            rank = self._holds.lowest_rank()
        larger = parking.room.larger_than(self._winners, rank)
        unopposed = parking.succession.unopposed()
        gangs = dict.fromkeys(unopposed)
        for quota in self._quotas:
            gangs.update(parking.gangs_by_quota.get(quota, {}))
        self._winners.clear()
        self._quotas.clear()
        lanes: Iterable[Lane] = islice(line.in_order(larger), _LANES_PER_REVIEW)
        if vacant <= 0:
            gangs.update((lane, None) for lane in parking.gangs_for_room if lane in larger)
            lanes = (it for it in islice(lanes, _NEW_PER_REVIEW) if self._holds.lesser(it.head))
        most = (
            min(vacant, _NEW_PER_REVIEW)
            if vacant > 0 and not parking.gangs_for_room
            else _NEW_PER_REVIEW
        )
        chosen = self._first(lanes, most, ())
        chosen += self._first(
            islice(line.in_order(gangs), _LANES_PER_REVIEW), _NEW_PER_REVIEW, unopposed
        )
        self._passers.clear()
        for lane in chosen:
            lane.is_overtaken = True
        parking.wake(chosen)

    def _first(self, lanes: Iterable[Lane], most: int, unopposed: Container[Lane]) -> list[Lane]:
        """A pod whose hold expired lets the others have their turn first."""
        fresh: list[Lane] = []
        stalled: list[Lane] = []
        for lane in lanes:
            if lane in unopposed or self._may_hold(lane):
                (stalled if lane.head in self._holds.stalled else fresh).append(lane)
                if len(fresh) == most:
                    break
        return fresh or stalled[:most]

    def _may_hold(self, lane: Lane) -> bool:
        request = lane.head
        if isinstance(request, GangRequest) and request.gang.obstacle is not None:
            return False
        capacity = self._nodes.capacity
        passers = [pod for pod in self._passers.values() if pod.tenant]
        if passers and all(has_used_less(each, request, capacity) for each in passers):
            return False  # It was their turn. Its own comes as their use grows.
        earliest = max(request.spec.created + MIN_AGE, lane.hold_after)
        return request.hold is None and self._timers.now >= earliest
