"""The two building blocks of every immutable value."""

from typing import Any, NoReturn, TypeVar

import msgspec

K = TypeVar("K")
V = TypeVar("V")


class Value(msgspec.Struct, frozen=True, gc=False):
    """A record compared and hashed by content.

    Values form no cycles, so the garbage collector need not track the millions of them.
    Subclasses repeat `frozen=True` for the type checker.
    """


class FrozenMap(dict[K, V]):
    """A dict that cannot change, so it can be shared and used as a key."""

    __slots__ = ("_hash",)
    _hash: int

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a FrozenMap cannot change")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse


Labels = FrozenMap[str, str]
EMPTY: FrozenMap[Any, Any] = FrozenMap()
