"""Works out what an expression reads of a device, and the most that it can cost.

The CEL library cannot be interrupted and has no cost limit, so an expression is judged before it
runs. Each part is given a `Bound` on how large its value can be, starting from the limits that
the API server sets on a device. Costs are in microseconds, and pessimistic.
"""

import re
from collections.abc import Mapping
from functools import reduce
from itertools import zip_longest
from math import prod
from typing import NamedTuple

from corral.model.cel.library import compile_pattern
from corral.model.cel.syntax import Call, Collection, Constant, Loop, Name, Select, Syntax

MAX_COST = 50_000
TOO_COSTLY = "it costs too much to evaluate"
Path = tuple[str, ...]
"""The fields and keys that lead from `device` to a value."""

_STEP, _PYTHON_CALL, _COPY = 0.5, 10.0, 0.05
_NUMBER_LENGTH = 32
_INDEXES = ("_[_]", "_[?_]", "_?._")
_REPEATS = re.compile(r"([0-9]{1,4})\}")
_WIDE_CLASSES = re.compile(r"\\[pP]|\\x\{|[^\0-\x7f]")


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Functions by what they return. One that is in no group is not supported.
_SCALAR = _names("""
    !_ -_ _&&_ _||_ _-_ _*_ _/_ _%_ _==_ _!=_ _<_ _<=_ _>_ _>=_ @not_strictly_false bool double int
    uint type startsWith endsWith hasValue optional.none duration timestamp
""")
_OF_PAIRS = _names("contains indexOf lastIndexOf sets.contains sets.equivalent sets.intersects")
_NO_LARGER = _names("""
    dyn bytes string charAt lowerAscii upperAscii substring trim reverse slice sort distinct
    @sortByAssociatedKeys optional.of optional.ofNonZeroValue or orValue value first last
""")
_IN_PYTHON = _names("""
    quantity isQuantity semver isSemver sign compareTo isGreaterThan isLessThan add sub isInteger
    asInteger asApproximateFloat major minor patch isSorted sum min max
""")


class RefusedError(Exception):
    """The expression will not be run. The message says why."""


class Bound(NamedTuple):
    lengths: tuple[int, ...] = ()
    """Of a list or map, of those inside it, and so on."""
    text: int = 0
    """The length of the longest string in it."""
    constants: frozenset[int | str | None] | None = None
    """All that it can be or hold, if that is known."""
    path: Path | None = None
    """Set if it is exactly this part of the device."""

    @property
    def size(self) -> int:
        return prod(length or 1 for length in self.lengths) * (1 + self.text // 16)

    @property
    def length(self) -> int:
        return self.lengths[0] if self.lengths else 0

    def member(self) -> "Bound":
        return Bound(self.lengths[1:], self.text, self.constants)

    def resized(self, length: int) -> "Bound":
        return Bound((length, *self.lengths[1:]) if self.lengths else (), self.text)

    def either(self, other: "Bound") -> "Bound":
        lengths = tuple(map(max, zip_longest(self.lengths, other.lengths, fillvalue=0)))
        return Bound(lengths, max(self.text, other.text))


def _any_of(bounds: list[Bound]) -> Bound:
    known = [each.constants for each in bounds if each.constants is not None]
    constants = frozenset().union(*known) if len(known) == len(bounds) else None
    return reduce(Bound.either, bounds, Bound())._replace(constants=constants)


# A device has at most 32 attributes and capacities, with names and values of 64 bytes.
_DEVICE = Bound((4, 32, 32), 64, path=())


class Analysis:
    """Raises `RefusedError`."""

    def __init__(self, syntax: Syntax) -> None:
        self.cost = 0.0
        self.reads: set[Path] = set()
        self.words: set[str] = set()
        """Its strings and field names, any of which may be used as a domain."""
        self.enumerated: list[memoryview] = []
        """Each `attributes` or `capacity` whose domains are counted, listed or searched."""
        self._times = 1
        self._read(syntax, {"device": _DEVICE})

    def _charge(self, cost: float) -> None:
        self.cost += min(cost, MAX_COST + 1) * self._times
        if self.cost > MAX_COST:
            raise RefusedError(TOO_COSTLY)

    def _read(self, syntax: Syntax, scope: Mapping[str, Bound]) -> Bound:
        return self._used(self._visit(syntax, scope))

    def _used(self, bound: Bound) -> Bound:
        """Note that the outcome may depend on all of a value."""
        if bound.path is None:
            return bound
        self.reads.add(bound.path)
        return bound._replace(path=None)

    def _visit(self, syntax: Syntax, scope: Mapping[str, Bound]) -> Bound:
        self._charge(_STEP)
        match syntax:
            case Constant(value, length):
                if isinstance(value, str):
                    self.words.add(value)
                return Bound((), length, frozenset([value]))
            case Name(name):
                if name[0] == ".":  # It looks past the variables of loops.
                    raise RefusedError(f"Corral does not support the leading dot in {name[:40]}")
                return scope.get(name, Bound())
            case Select(operand, field):
                self.words.add(name := str(field, "utf-8"))
                return self._member(self._visit(operand, scope), name)
            case Collection(members):
                inside = _any_of([self._read(each, scope) for each in members])
                return self._built(inside._replace(lengths=(len(members), *inside.lengths)))
            case Call(function, arguments):
                if function in ("@in", "size") and arguments:
                    self._note_enumerated(arguments[-1], scope)
                return self._call(function, arguments, scope)
            case Loop():
                return self._loop(syntax, scope)

    def _member(self, container: Bound, name: str) -> Bound:
        path = None if container.path is None else (*container.path, name)
        if path in (("driver",), ("allowMultipleAllocations",)):
            return Bound((), container.text, path=path)
        return container.member()._replace(path=path)

    def _note_enumerated(self, syntax: Syntax, scope: Mapping[str, Bound]) -> None:
        match syntax:
            case Select(Name(name), field) if scope.get(name) == _DEVICE:
                if bytes(field) in (b"attributes", b"capacity"):
                    self.enumerated.append(field)

    def _built(self, bound: Bound) -> Bound:
        """Charge for making a value. That also bounds what later parts can do with it."""
        self._charge(min(bound.size, 10**9) * _COPY)
        return bound

    def _loop(self, loop: Loop, scope: Mapping[str, Bound]) -> Bound:
        self._note_enumerated(loop.over, scope)
        over = self._read(loop.over, scope)
        total = self._visit(loop.start, scope)
        if not isinstance(loop.over, Collection) or loop.over.members:  # Else it is `cel.bind`.
            item = over.member()
            if loop.variables[1]:  # The first variable may be an index, which is no constant.
                item = item._replace(constants=None)
            inner = {**scope, **dict.fromkeys(loop.variables, item), loop.accumulator: total}
            times, self._times = self._times, self._times * max(over.length, 1)
            self._read(loop.condition, inner)
            step = self._read(loop.step, inner)
            total = self._built(step.resized(step.length * over.length))
            self._times = times
        return self._visit(loop.result, {**scope, loop.accumulator: total})

    def _call(self, function: str, arguments: list[Syntax], scope: Mapping[str, Bound]) -> Bound:
        bounds = [self._visit(each, scope) for each in arguments]
        match arguments:
            case [_, Constant(str(name))] if function in _INDEXES:
                return self._member(bounds[0], name)
            case [Constant(str(name)), _] if function == "@in" and len(bounds[1].path or ()) == 2:
                self._used(self._member(bounds[1], name))
                return Bound()
        return self._apply(function, list(map(self._used, bounds)))

    def _apply(self, function: str, bounds: list[Bound]) -> Bound:
        first, second, third, *_ = *bounds, Bound(), Bound(), Bound()
        if function in _INDEXES:
            self._built(second)  # A key is hashed.
            return first.member()
        if function == "_?_:_":
            return _any_of([second, third])
        if function == "size":
            self._built(Bound((), first.text))  # A string's characters are counted.
            return Bound()
        size = sum(self._built(each).size for each in bounds)
        if function in _OF_PAIRS:
            self._charge(first.size * second.size * _STEP)
        elif function in ("distinct", "sort", "@sortByAssociatedKeys"):
            self._charge(size * first.length * _COPY)
        elif function in _IN_PYTHON:
            self._charge(_PYTHON_CALL + size * 2)
        elif function in ("matches", "find", "findAll"):
            self._match(second, first.text * (first.text if function == "findAll" else 1))
        if function in _SCALAR or function in _OF_PAIRS or function in ("@in", "matches"):
            return Bound()
        if function in _NO_LARGER or function in _IN_PYTHON:
            return _any_of([*bounds, Bound((), _NUMBER_LENGTH)])
        return self._built(_result(function, first, second, third))

    def _match(self, pattern: Bound, text: int) -> None:
        if pattern.constants is None:
            raise RefusedError(f"{TOO_COSTLY}: a regular expression must be written out in it")
        costs = [0.0]
        for each in sorted(each for each in pattern.constants if isinstance(each, str)):
            # RE2 limits the size of its program only after it has parsed and expanded the text.
            repeats, wide = sum(map(int, _REPEATS.findall(each))), len(_WIDE_CLASSES.findall(each))
            self._charge(_PYTHON_CALL + len(each) + repeats + 500 * wide)
            try:
                instructions = compile_pattern(each).programsize
            except ValueError as error:
                raise RefusedError(str(error)) from None
            self.cost += instructions
            costs.append(instructions * (3 + text * _COPY) + text * _COPY * _PYTHON_CALL)
        self._charge(max(costs))


def _result(function: str, first: Bound, second: Bound, third: Bound) -> Bound:
    """Bound the value of a function that can return more than it is given."""
    match function:
        case "_+_":
            joined = first.either(second).resized(first.length + second.length)
            return joined._replace(text=first.text + second.text)
        case "cel.@mapInsert":
            function = "transformMap"  # The library can parse this macro, but not run it.
        case "flatten":
            return first.resized(prod(length or 1 for length in first.lengths))
        case "lists.range" if first.constants is not None:
            return Bound((max([0, *(each for each in first.constants if isinstance(each, int))]),))
        case "lists.range":
            raise RefusedError(f"{TOO_COSTLY}: the length of a range must be written out in it")
        case "find":
            return Bound((), first.text)
        case "split" | "findAll":
            return Bound((first.text + 1,), first.text)
        case "join":
            return Bound((), first.length * (first.text + second.text))
        case "replace":
            return Bound((), first.text + (first.text + 1) * third.text)
        case "strings.quote":
            return Bound((), 2 * first.text + 2)
        case "format":  # A number can be written with 1,000 decimals, after 309 digits.
            return Bound((), first.text + second.size * 1400)
    raise RefusedError(f"Corral does not support the function {function[:40]}()")
