"""The gangs that wait behind one that holds room. When it is done, only the next is woken."""

from collections.abc import Callable, Collection

from corral.engine.line.lanes import Lane
from corral.engine.state.gangs import GangRequest, Reach
from corral.engine.state.holds import SOFT, Holds

First = Callable[[Collection[Lane]], Lane]
"""Chooses the lane that the line would serve first."""


class Succession:
    def __init__(self, holds: Holds) -> None:
        self._holds = holds
        self.waiting: dict[Lane, GangRequest] = {}
        self._called: dict[Lane, Reach] = {}
        """Their turn has come, but they hold nothing yet. Their rivals need not be woken."""
        self.is_open = False

    def open(self) -> None:
        """Follow the end of a gang's hold."""
        self._called.clear()
        self.is_open = bool(self.waiting)

    def pass_on(self, lane: Lane) -> None:
        """Follow a lane that has no use for its turn."""
        if self._called.pop(lane, None) is not None:
            self.is_open = bool(self.waiting)

    def unopposed(self) -> dict[Lane, GangRequest]:
        """Return those that wait, though no rival holds room."""
        left = self.waiting
        for hold in self._holds.of_gangs if left else ():
            if hold.strength is SOFT and isinstance(hold.owner, GangRequest):
                left = _clear_of(hold.owner.reach, left)
        return left

    def call(self, first: First) -> list[Lane]:
        """Return the lanes whose turn has come: one from each set of rivals."""
        self.is_open, left, called = False, self.unopposed(), []
        for reach in self._called.values():
            left = _clear_of(reach, left)
        while left:
            called.append(lane := first(left))
            reach = self._called[lane] = left[lane].reach
            left = _clear_of(reach, left)
            left.pop(lane, None)
        return called


def _clear_of(reach: Reach, lanes: dict[Lane, GangRequest]) -> dict[Lane, GangRequest]:
    return {lane: request for lane, request in lanes.items() if not reach.meets(request.reach)}
