"""Rankings for remembered use, where busy siblings overtake each other with no event.

Between events such a key only grows, so a stored one is a lower bound. Only the entries that come
to the top need a second look.
"""

from collections.abc import Callable, Iterable, Iterator
from heapq import heappop, heappush
from itertools import chain, count
from typing import Generic, TypeVar

from corral.engine.state.ranking import Key, Ranking

T = TypeVar("T")
U = TypeVar("U")
_Stream = Iterator[tuple[Key, T]]


class Drifting(Ranking[T]):
    """A key that has fallen must be `set` again."""

    __slots__ = ("_current",)

    def __init__(self, current: Callable[[T], Key]) -> None:
        super().__init__()
        self._current = current

    def first(self) -> T:
        while (key := self._current(top := super().first())) != self.first_key():
            self.set(top, key)
        return top

    def ascending(self) -> Iterator[T]:
        return self.expanded(lambda item: iter([(self._current(item), item)]))

    def expanded(self, stream: Callable[[T], _Stream[U]]) -> Iterator[U]:
        """Merge a sorted stream for each item, none of whose keys is below the item's."""
        if self:
            self.first()
        return _merged((self.key(item), stream(item)) for item in Ranking.ascending(self))


class ByUser(Generic[T]):
    """A ranking whose keys have a part for each user, which can change without moving the items."""

    def __init__(self, user_of: Callable[[T], str], full_key: Callable[[str, Key], Key]) -> None:
        self._user_of, self._full_key = user_of, full_key
        self._items: dict[str, Ranking[T]] = {}
        self._users: Drifting[str] = Drifting(self._best_key)

    def __bool__(self) -> bool:
        return bool(self._items)

    def __contains__(self, item: T) -> bool:
        return item in self._items.get(self._user_of(item), ())

    def first(self) -> T:
        return self._items[self._users.first()].first()

    def ascending(self) -> Iterator[T]:
        def stream(user: str) -> _Stream[T]:
            items = self._items[user]
            return ((self._full_key(user, items.key(it)), it) for it in items.ascending())

        return self._users.expanded(stream)

    def set(self, item: T, key: Key) -> None:
        user = self._user_of(item)
        self._items.setdefault(user, Ranking()).set(item, key)
        self.rerank(user)

    def discard(self, item: T) -> None:
        if item in self:
            self._items[user := self._user_of(item)].discard(item)
            if not self._items[user]:
                del self._items[user]
                self._users.discard(user)

    def rerank(self, user: str) -> None:
        """Follow a user whose part of the key may have fallen."""
        if user in self._items:
            self._users.set(user, self._best_key(user))

    def _best_key(self, user: str) -> Key:
        return self._full_key(user, self._items[user].first_key())


def _merged(streams: Iterable[tuple[Key, _Stream[T]]]) -> Iterator[T]:
    """Each stream comes with a lower bound, in order, and is opened only once that is reached."""
    heads: list[tuple[Key, int, T, _Stream[T]]] = []
    serials = count()

    def take_head(stream: _Stream[T]) -> None:
        if head := next(stream, None):
            heappush(heads, (head[0], next(serials), head[1], stream))

    for bound, stream in chain(streams, [(None, iter(()))]):
        while heads and (bound is None or heads[0][0] <= bound):
            *_, item, rest = heappop(heads)
            yield item
            take_head(rest)
        take_head(stream)
