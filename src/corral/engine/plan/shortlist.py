"""The hosts that are still worth a trial, the cheapest-looking first."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from corral.engine.state.nodes.table import Host


class Price(NamedTuple):
    """What it takes to make room on a host, in brief."""

    tier: int
    """That of the dearest victim."""
    pods: float


class Prospect(NamedTuple):
    host: Host
    at_least: Price


class Shortlist:
    """A gang's members share one, so a host that was tried goes back in at its real price."""

    def __init__(self, prospects: Iterator[Prospect]) -> None:
        self._untried = prospects
        self._next = next(prospects, None)
        self._tried: list[tuple[Price, int, Host]] = []
        self._serials = count()

    def peek(self) -> Prospect | None:
        if self._tried and (self._next is None or self._tried[0][0] <= self._next.at_least):
            price, _, host = self._tried[0]
            return Prospect(host, price)
        return self._next

    def drop_first(self) -> None:
        if self.peek() is self._next:
            self._next = next(self._untried, None)
        else:
            heappop(self._tried)

    def put_back(self, host: Host, price: Price) -> None:
        heappush(self._tried, (price, next(self._serials), host))
