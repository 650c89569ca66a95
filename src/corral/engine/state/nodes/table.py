"""Nodes as rows, and their resources, labels and taints as columns.

Every array has `size` entries. A row outlives its node while pods are still charged there,
and spare rows wait to be used, so `present` says which rows count.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from corral.model.nodes import Node
from corral.model.quantity import MAX_AMOUNT
from corral.model.resources import Amounts, Totals, add, shift_all
from corral.model.selectors import (
    NODE_NAME,
    NodeTerms,
    Operator,
    Requirement,
    Selector,
    parse_int64,
)
from corral.model.values import EMPTY

if TYPE_CHECKING:
    from corral.engine.state.pods import TrackedPod

Mask = NDArray[np.bool_]
Column = NDArray[np.int64]
T = TypeVar("T")

MAX_CACHED_COLUMNS = 64
MAX_CACHED_MASKS = 2048


class Host:
    """A node's name, and what is charged there."""

    __slots__ = ("allocatable", "name", "node", "pods", "row", "used")

    def __init__(self, name: str, row: int) -> None:
        self.name = name
        self.row = row
        self.node: Node | None = None
        self.allocatable: Amounts = EMPTY
        self.used: Totals = {}
        self.pods: dict[TrackedPod, None] = {}

    def free(self, resource: str) -> int:
        return self.allocatable.get(resource, 0) - self.used.get(resource, 0)

    def __repr__(self) -> str:
        return f"<host {self.name}>"


class Categories(NamedTuple):
    """A column of values that repeat, such as a label's. Code 0 means that there is none."""

    codes: NDArray[np.intp]
    code_of: dict[Any, int]

    @property
    def span(self) -> int:
        return len(self.code_of) + 1


class NodeTable:
    def __init__(self) -> None:
        self.hosts: dict[str, Host] = {}
        self.rows: list[Host] = []
        self.size = 0
        self.count = 0
        self.capacity: Totals = {}
        self.networked: Amounts = EMPTY
        """The part of `capacity` that is on no node: devices that are attached over a network."""
        self.present: Mask = np.zeros(0, dtype=np.bool_)
        self.last_departure: NDArray[np.float64] = np.zeros(0)
        self.going: dict[Host, float] = {}
        """The nodes that are due for maintenance, and when."""
        self.version = 0
        """Counts the changes to nodes, as opposed to what is charged on them."""
        self.shifted: dict[Host, None] = {}
        """Hosts whose usage changed. `NodeOrder` empties it."""
        self._unwritten: dict[Host, None] = {}
        self._spare_rows: list[int] = []
        self._label_keys: Totals = {}
        self._free: dict[str, Column] = {}
        self._allocatable: dict[str, Column] = {}
        self._zeros: Column = np.zeros(0, dtype=np.int64)
        self._columns: dict[Hashable, Any] = {}
        self._masks: dict[Hashable, Any] = {}

    def __iter__(self) -> Iterator[tuple[Host, Node]]:
        return ((host, host.node) for host in self.hosts.values() if host.node is not None)

    def host(self, name: str) -> Host:
        """Return the host of that name, making one if its node has not been seen."""
        host = self.hosts.get(name)
        if host is None:
            if self._spare_rows:
                row = self._spare_rows.pop()
                host = self.rows[row] = Host(name, row)
            else:
                host = Host(name, len(self.rows))
                self.rows.append(host)
                if host.row >= self.size:
                    self._grow()
            self.hosts[name] = host
        return host

    def set_node(self, host: Host, node: Node | None) -> None:
        self.count += (node is not None) - (host.node is not None)
        before = host.allocatable
        add(self._label_keys, dict.fromkeys(host.node.labels if host.node else (), 1), -1)
        add(self._label_keys, dict.fromkeys(node.labels if node else (), 1))
        host.node = node
        host.allocatable = dict(node.allocatable) if node else EMPTY  # A plain dict is faster.
        add(self.capacity, before, -1)
        add(self.capacity, host.allocatable)
        self.present[host.row] = node is not None
        self.going.pop(host, None)
        if node is not None and node.goes_away is not None:
            self.going[host] = node.goes_away
        for resource in {**before, **host.allocatable}:
            if resource not in self.capacity:
                self._free.pop(resource, None)
                self._allocatable.pop(resource, None)
                continue
            if resource not in self._free:
                self._add_resource(resource)
            self._allocatable[resource][host.row] = host.allocatable.get(resource, 0)
        self.shifted[host] = self._unwritten[host] = None
        self._forget()

    def set_networked(self, amounts: Amounts) -> None:
        add(self.capacity, self.networked, -1)
        add(self.capacity, amounts)
        self.networked = amounts

    def drop_if_unused(self, host: Host) -> None:
        if host.node is None and not host.pods and self.hosts.get(host.name) is host:
            del self.hosts[host.name]
            self.shifted.pop(host, None)
            self._unwritten.pop(host, None)
            for column in self._free.values():
                column[host.row] = 0
            self._spare_rows.append(host.row)

    def shift(self, host: Host, request: Amounts, sign: int) -> None:
        shift_all((host.used,), request, sign)
        self.shifted[host] = self._unwritten[host] = None

    def free(self, resource: str) -> Column:
        # Most decisions read no column, so the columns catch up only when one is read.
        while self._unwritten:
            host, _ = self._unwritten.popitem()
            for name, column in self._free.items():
                column[host.row] = max(host.free(name), -MAX_AMOUNT)
        return self._free.get(resource, self._zeros)

    def allocatable(self, resource: str) -> Column:
        return self._allocatable.get(resource, self._zeros)

    def goes_away(self) -> NDArray[np.float64]:
        def build() -> NDArray[np.float64]:
            times = np.full(self.size, math.inf)
            times[[host.row for host in self.going]] = list(self.going.values())
            return times

        return self.cached("goes away", build)

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Remember a mask, or something as small, until a node changes. Never modify it."""
        return _remember(self._masks, key, build, MAX_CACHED_MASKS)

    def categories(self, key: Hashable, value_of: Callable[[Node], Hashable | None]) -> Categories:
        def build() -> Categories:
            code_of: dict[Any, int] = {}
            codes = [0] * self.size
            for host, node in self:
                if (value := value_of(node)) is not None:
                    codes[host.row] = code_of.setdefault(value, len(code_of) + 1)
            return Categories(np.array(codes, dtype=np.intp), code_of)

        return _remember(self._columns, key, build, MAX_CACHED_COLUMNS)

    def label(self, key: str) -> Categories:
        if key == NODE_NAME:
            return self.categories(key, lambda node: node.name)
        if key not in self._label_keys:  # All the keys that no node has share one column.
            return self.categories(None, lambda _: None)
        return self.categories(key, lambda node: node.labels.get(key))

    def satisfying(self, requirement: Requirement) -> Mask:
        column = self.label(requirement.key)
        # Only a comparison has to look at every value. Otherwise, unlisted values are alike.
        if requirement.operator in (Operator.GT, Operator.LT):
            verdicts = np.zeros(column.span, dtype=np.bool_)
            codes, numbers = self.cached((int, requirement.key), lambda: _numbers(column))
            if (bound := parse_int64(" ".join(requirement.values))) is not None:
                is_above = requirement.operator is Operator.GT
                verdicts[codes] = numbers > bound if is_above else numbers < bound
        else:
            unlisted = requirement.operator in (Operator.NOT_IN, Operator.EXISTS)
            verdicts = np.full(column.span, unlisted)
            verdicts[0] = requirement.accepts(None)
            for value in requirement.values:
                if code := column.code_of.get(value):
                    verdicts[code] = requirement.operator in (Operator.IN, Operator.EXISTS)
        return verdicts[column.codes]

    def matching(self, selector: Selector) -> Mask:
        mask = self.present.copy()
        for requirement in selector.requirements:
            mask &= self.satisfying(requirement)
        return mask

    def matching_any(self, terms: NodeTerms) -> Mask:
        mask = np.zeros(self.size, dtype=np.bool_)
        for term in terms:
            mask |= self.matching(term)
        return mask

    def _add_resource(self, resource: str) -> None:
        self._allocatable[resource] = self._zeros.copy()
        column = self._free[resource] = self._zeros.copy()
        for host in self.hosts.values():
            if used := host.used.get(resource):
                column[host.row] = -min(used, MAX_AMOUNT)

    def _grow(self) -> None:
        extra = 8 * (self.size // 64 + 1)
        self.size += extra
        self.present = np.pad(self.present, (0, extra))
        self.last_departure = np.pad(self.last_departure, (0, extra), constant_values=-math.inf)
        self._zeros = np.zeros(self.size, dtype=np.int64)
        for columns in (self._free, self._allocatable):
            for resource, column in columns.items():
                columns[resource] = np.pad(column, (0, extra))
        self._forget()

    def _forget(self) -> None:
        self.version += 1
        self._columns.clear()
        self._masks.clear()


def _numbers(column: Categories) -> tuple[Column, Column]:
    """Return the codes of the values that are whole numbers, and those numbers."""
    parsed = ((code, parse_int64(value)) for value, code in column.code_of.items())
    pairs = np.array([pair for pair in parsed if pair[1] is not None], dtype=np.int64)
    return pairs.reshape(-1, 2)[:, 0], pairs.reshape(-1, 2)[:, 1]


def _remember(cache: dict[Hashable, Any], key: Hashable, build: Callable[[], T], limit: int) -> T:
    value: T | None = cache.get(key)
    if value is None:
        value = build()
        if len(cache) >= limit:
            del cache[next(iter(cache))]
        cache[key] = value
    return value
