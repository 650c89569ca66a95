"""Noticing that smaller pods take the room that a larger request could have used.

Held room is idle room. So a lone pod holds a node only once it has been overtaken.
"""

from heapq import nsmallest

from corral.engine.line.lanes import Lane
from corral.engine.line.line import Line
from corral.engine.line.parking import Parking
from corral.engine.state.gangs import GangRequest
from corral.engine.state.holds import Holds
from corral.engine.state.pods import TrackedPod
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.timers import Due, Timers
from corral.model.resources import Resources

MIN_AGE = 2.0
_REVIEW_DELAY = 0.25
_REVIEW_DELAY_PER_LANE = 2e-4
_NEW_PER_REVIEW = 8
_LANES_PER_REVIEW = 1024
_MAX_NOTED = 16


class Overtaking:
    def __init__(self, line: Line, parking: Parking, holds: Holds, timers: Timers) -> None:
        self._line = line
        self._parking = parking
        self._holds = holds
        self._timers = timers
        self._winners: dict[Resources, list[int]] = {}
        """The rows that pods of each size have taken since the last review."""
        self._quotas: dict[Quota, None] = {}
        """Those that they have used, and that a gang waits for."""

    def note_placement(self, pod: TrackedPod) -> None:
        parking = self._parking
        wanted = [each for each in pod.owner.account.limited if each in parking.gangs_by_quota]
        if not (parking.room or wanted):
            return
        self._quotas.update(dict.fromkeys(wanted))
        if len(self._winners) < _MAX_NOTED:
            rows = self._winners.setdefault(pod.spec.request, [])
            if len(rows) < _MAX_NOTED:
                rows.append(pod.place.row)
        delay = max(_REVIEW_DELAY, len(parking.room) * _REVIEW_DELAY_PER_LANE)
        self._timers.start(Due.OVERTAKING_REVIEWED, None, self._timers.now + delay)

    def review(self) -> None:
        """Send the first few of the overtaken back to the planner, with leave to hold room."""
        losers: dict[Lane, None] = {}
        for request, rows in self._winners.items():
            most = _LANES_PER_REVIEW // len(self._winners)
            losers.update(dict.fromkeys(self._parking.room.larger_than(request, rows, most)))
        for quota in self._quotas:
            losers.update(self._parking.gangs_by_quota.get(quota, {}))
        unopposed = self._parking.succession.unopposed()
        losers.update(dict.fromkeys(unopposed))
        self._winners.clear()
        self._quotas.clear()
        self._line.refresh()
        lanes = [
            lane for lane in losers if lane in unopposed or (lane.cohorts and self._may_hold(lane))
        ]
        # A pod whose hold expired lets the others have their turn first.
        lanes = [lane for lane in lanes if lane.head not in self._holds.stalled] or lanes
        turns = self._line.in_order(lanes)
        for index in nsmallest(_NEW_PER_REVIEW, range(len(lanes)), key=turns.__getitem__):
            lanes[index].is_overtaken = True
            self._parking.wake([lanes[index]])

    def _may_hold(self, lane: Lane) -> bool:
        request = lane.head
        if isinstance(request, GangRequest) and request.gang.obstacle is not None:
            return False
        earliest = max(request.spec.created + MIN_AGE, lane.hold_after)
        return request.hold is None and self._timers.now >= earliest
