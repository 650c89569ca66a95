"""The one search: place a request's members by trial on the ledger, whatever the way to room.

It counts first, then chooses sets of nodes, then places one member after another. A small request
takes moves back and tries others, so within `MAX_RETRIES` it misses no plan. A large one gets a few
orders instead, and pauses when a step's effort is spent.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from corral.engine.plan import counting
from corral.engine.plan.counting import Domain, Kind
from corral.engine.plan.free_room import FreeRoom
from corral.engine.plan.layouts import MAX_LAYOUTS, Layouts
from corral.engine.plan.outcomes import Move, Paused
from corral.engine.rules.fit import Fit
from corral.engine.state.ledger import Trial
from corral.engine.state.nodes.table import Mask
from corral.engine.state.pods import TrackedPod

SMALL_REQUEST = 12
SMALL_CLUSTER = 16
MAX_RETRIES = 400
RETRIES_ON_MANY_NODES = 48
EFFORT_PER_STEP = 1100
COMPARED = 4
"""So many layouts are each given victims, and the least damage wins."""


class _Attempt(NamedTuple):
    order: list[int]
    tightest: bool
    domain: Domain | None
    layout: int | None = None


class Search:
    """Use it inside a trial in which the request holds nothing."""

    def __init__(self, room: FreeRoom, trial: Trial, progress: Paused) -> None:
        self._room = room
        self._trial = trial
        self._progress = progress
        self._batches = batches = room.request.batches
        self._fits = [Fit(room.cluster, batch[0].spec) for batch in batches]
        self._size = room.request.size
        self._depends_on_order = any(
            each.depends_on_order for fit in self._fits for each in fit.others
        )
        self._is_uniform = len(batches) < 2 and not self._depends_on_order
        self._retries = 0
        if self._size <= SMALL_REQUEST and (room.may_err or not self._is_uniform):
            is_small = room.cluster.nodes.count <= SMALL_CLUSTER
            self._retries = MAX_RETRIES if is_small else RETRIES_ON_MANY_NODES
        self._pause_at = room.ledger.effort + EFFORT_PER_STEP
        self._versions = trial.version, room.cluster.nodes.version
        self._is_unchanged = progress.versions == self._versions
        self.kinds: list[Kind] = []
        self._roomy: list[Mask | None] = [None] * len(batches)
        self._layouts: Layouts | None = None
        self.most_placed = 0
        self.victims: list[TrackedPod] = []
        self.is_paused = False
        self.is_long = self._size > SMALL_REQUEST

    def run(self) -> list[Move] | None:
        """Return the moves, and leave them made. None means no plan, or a pause."""
        room, progress = self._room, self._progress
        if self._size > 1:
            self.kinds = [
                Kind(fit, len(batch), counting.copies_by_node(fit, room.available(batch[0])))
                for fit, batch in zip(self._fits, self._batches, strict=True)
            ]
            if (most := sum(map(counting.placeable, self.kinds))) < self._size:
                self.most_placed = most
                room.note_misfit(self._batches, self.kinds)
                return None
            if room.is_short_in_all(self._batches, self.kinds):
                return None
            self._roomy = counting.roomy(self.kinds)
            if room.cluster.ties:
                self._layouts = Layouts(room, self.kinds) or None
        attempts = self._attempts()
        compared = COMPARED if self._layouts and room.may_err and not progress.is_settled else 0
        while progress.attempt < len(attempts):
            savepoint = self._trial.savepoint()
            moves = self._descend(attempts[progress.attempt])
            if self.is_paused or (moves is not None and progress.attempt >= compared):
                return moves
            if moves is not None:
                self._compare(moves, savepoint)
            progress.attempt, progress.moves = progress.attempt + 1, []
            if progress.attempt == compared and progress.best:
                _, progress.attempt, progress.moves = progress.best
                compared, progress.is_settled, self._is_unchanged = 0, True, False
        return None

    def _compare(self, moves: list[Move], savepoint: int) -> None:
        """Take a plan back, and remember it if it is the best so far."""
        assert self._layouts is not None
        self._trial.rewind(savepoint)
        for move in reversed(moves):
            self._room.unmake(move)
        depth = sum(each.depth for each in self._layouts.chosen.values() if each)
        cost, progress = (-depth, *self._room.damage(self.victims)), self._progress
        if progress.best is None or cost < progress.best[0]:
            progress.best = cost, progress.attempt, moves

    def _attempts(self) -> list[_Attempt]:
        order = counting.hardest_first(self._fits)
        if self._layouts is None:
            return self._plain_attempts(order)
        laid_out = self._layouts.in_order(order)
        attempts = [_Attempt(laid_out, True, None, choice) for choice in range(MAX_LAYOUTS)]
        # The filters keep to what is required whatever is tried, but only by luck for many members.
        is_bound = any(fit.domains and fit.domains.bounds for fit in self._fits)
        return attempts if is_bound and self.is_long else attempts + self._plain_attempts(order)

    def _plain_attempts(self, order: list[int]) -> list[_Attempt]:
        if self._is_uniform or self._size < 2:
            return [_Attempt(order, False, None)]
        inside = [
            _Attempt(order, True, it) for it in counting.domains(self.kinds, self._room.attraction)
        ]
        anywhere = [_Attempt(order, True, None)]
        if len(order) > 1:
            anywhere.append(_Attempt(order[::-1], True, None))
        if self._room.is_free:  # The node sort policy has the first word.
            return [_Attempt(order, False, None), *inside, *anywhere]
        return inside + anywhere

    def _descend(self, attempt: _Attempt) -> list[Move] | None:
        room, trial = self._room, self._trial
        placed = [0] * len(self._batches)
        path: list[tuple[int, Move, int, Iterator[tuple[int, Move]]]] = []
        seen: set[frozenset[object]] = set()
        earlier = {move.pod: move for move in self._progress.moves}
        retries = self._retries if attempt.tightest or self._is_uniform or not room.is_free else 0
        if self._layouts and attempt.layout is not None:
            self._layouts.begin(attempt.layout)
        options = self._options(attempt, placed, earlier)
        while True:
            if len(path) == self._size:
                moves = [move for _, move, _, _ in path]
                if (victims := room.victims(moves)) is not None:
                    self.victims = victims
                    return moves
            elif self._must_pause(len(path)):
                self._progress.versions = self._versions
                self.is_paused, self._progress.moves = True, [move for _, move, _, _ in path]
                return None
            elif option := next(options, None):
                index, move = option
                if retries:
                    places = Counter((it, each.host) for it, each, _, _ in path)
                    places[index, move.host] += 1
                    if (state := frozenset(places.items())) in seen:
                        continue
                    seen.add(state)
                path.append((index, move, trial.savepoint(), options))
                room.make(move)
                placed[index] += 1
                self.most_placed = max(self.most_placed, len(path))
                options = self._options(attempt, placed, earlier)
                continue
            # A dead end. Take the last move back, or all of them if no retry is left.
            can_retry = bool(path and retries and self._retries)
            self._retries -= can_retry
            for _ in range(1 if can_retry else len(path)):
                index, move, savepoint, options = path.pop()
                trial.rewind(savepoint)
                room.unmake(move)
                placed[index] -= 1
            if not can_retry:
                return None

    def _must_pause(self, placed: int) -> bool:
        """A search that paused before it had got any further would never end."""
        before = len(self._progress.moves) if self._is_unchanged else 0
        return self.is_long and placed > before and self._room.ledger.effort > self._pause_at

    def _options(
        self, attempt: _Attempt, placed: list[int], earlier: dict[TrackedPod, Move]
    ) -> Iterator[tuple[int, Move]]:
        room, domain = self._room, attempt.domain
        for index in attempt.order:
            if placed[index] == len(self._batches[index]):
                continue
            pod, fit = self._batches[index][placed[index]], self._fits[index]
            among = domain.nodes if domain and domain.kinds[index] else self._roomy[index]
            if self._layouts and attempt.layout is not None:
                among = among if (laid_out := self._layouts.among(index, pod)) is None else laid_out
                if laid_out is not None and not laid_out.any():
                    return
            if self._is_unchanged and (move := earlier.pop(pod, None)):
                yield index, move
            if fit.others or room.cluster.peers.term_counts:
                fit = Fit(room.cluster, pod.spec)
            again = [move] if (move := earlier.pop(pod, None)) and room.stands(move, fit) else []
            room.ledger.effort += 0 if again else fit.weight
            for move in chain(again, room.moves(pod, fit, among, attempt.tightest)):
                yield index, move
            if self.is_long or not self._depends_on_order:
                return
