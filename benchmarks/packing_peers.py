"""Best fit and fragmentation gradient descent, as models that share no code with Corral.

They follow the description of Weng et al. (USENIX ATC 2023), including the rounding of scores to
whole numbers, without which FGD packs worse. Ties go to the first node.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

WHOLE = 1000


class Ask(NamedTuple):
    cpu: int
    memory: int
    gpus: int
    share: int
    """Thousandths of each GPU."""

    @property
    def demand(self) -> int:
        return self.gpus * self.share


class Room(NamedTuple):
    cpu: int
    memory: int
    gpus: tuple[int, ...]
    """The thousandths that are free on each, in rising order."""


Score = Callable[[Room, Room], int]
"""Judges a node by its room before and after a placement. The highest wins."""


def best_fit(before: Room, after: Room) -> int:
    return math.floor(100 * (1 - after.cpu / 256_000 - sum(after.gpus) / 16_000))


def fgd(workload: Sequence[Ask]) -> Score:
    """FGD is told the workload ahead of time, and keeps the commonest shapes that cover 95%."""
    typical: dict[tuple[int, int, int], int] = {}
    for shape, count in Counter((ask.cpu, ask.gpus, ask.share) for ask in workload).most_common():
        if sum(typical.values()) < 0.95 * len(workload):
            typical[shape] = count
    total = sum(typical.values())

    @cache
    def usable(gpus: tuple[int, ...]) -> list[tuple[int, float]]:
        """For each shape that these GPUs suit: its CPU, and the weighted GPU that it could use."""
        suitable = {shape: [free for free in gpus if free >= shape[2]] for shape in typical}
        return [
            (shape[0], sum(frees) * typical[shape] / total)
            for shape, frees in suitable.items()
            if 0 < shape[1] <= len(frees)
        ]

    @cache
    def fragmented(cpu: int, gpus: tuple[int, ...]) -> float:
        return sum(gpus) - sum(amount for needed, amount in usable(gpus) if needed <= cpu)

    def score(before: Room, after: Room) -> int:
        gain = fragmented(before.cpu, before.gpus) - fragmented(after.cpu, after.gpus)
        return math.floor(100 / (1 + math.exp(-gain / WHOLE)))

    return score


def _outcomes(room: Room, ask: Ask) -> Iterator[Room]:
    """Yield each way in which a pod could be placed on a node, on the fullest device first."""
    cpu, memory, gpus = room.cpu - ask.cpu, room.memory - ask.memory, room.gpus
    if cpu < 0 or memory < 0:
        return
    if not ask.gpus:
        yield Room(cpu, memory, gpus)
    elif ask.share == WHOLE:
        if gpus.count(WHOLE) >= ask.gpus:
            yield Room(cpu, memory, (0,) * ask.gpus + gpus[: -ask.gpus])
    else:
        for free in sorted({free for free in gpus if free >= ask.share}):
            left = list(gpus)
            left[left.index(free)] -= ask.share
            yield Room(cpu, memory, tuple(sorted(left)))


def place(nodes: Sequence[Room], asks: Sequence[Ask], score: Score) -> list[bool]:
    """Offer each pod once, and say which ones found room."""

    @cache
    def best(room: Room, ask: Ask) -> tuple[int, Room]:
        scored = ((score(room, after), after) for after in _outcomes(room, ask))
        return max(scored, key=lambda each: each[0], default=(-WHOLE, room))

    rooms, placed = list(nodes), []
    changed = list(range(len(rooms)))
    scores = {ask: np.zeros(len(rooms)) for ask in set(asks)}
    seen = dict.fromkeys(scores, 0)
    for ask in asks:
        for row in set(changed[seen[ask] :]):
            scores[ask][row] = best(rooms[row], ask)[0]
        seen[ask], row = len(changed), int(scores[ask].argmax())
        placed.append(bool(scores[ask][row] > -WHOLE))
        rooms[row] = best(rooms[row], ask)[1]
        changed.append(row)
    return placed
