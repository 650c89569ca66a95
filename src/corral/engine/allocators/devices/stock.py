"""How many devices of each class the nodes have, and the least that a claim takes of them.

Both become ordinary resources: `deviceclass.resource.kubernetes.io/CLASS` in a node's allocatable
and in a pod's request. So quotas, holds, forecasts and preemption count devices as they count
cores. The count may promise too much, as a selector can refuse a device, and never too little.
The allocator has the last word.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from corral.engine.allocators.devices.bookings import shares
from corral.engine.allocators.devices.matching import (
    Matcher,
    Matchers,
    Verdict,
    can_serve,
    consumption,
)
from corral.engine.allocators.devices.table import DeviceTable, Shape
from corral.engine.state.nodes.table import Mask
from corral.model.devices import ClaimSpec, DeviceClass, DeviceRequest
from corral.model.nodes import Node
from corral.model.quantity import DEVICE_CLASS, WHOLE_DEVICE
from corral.model.resources import Amounts, Totals, add

_IN_CLASS = (Verdict.MATCH, Verdict.TAINTED, Verdict.FLAWED_POOL)


@dataclass(slots=True, eq=False)
class _Count:
    matcher: Matcher
    by_node: dict[str, int] = field(default_factory=dict)
    networked: int = 0
    shapes: tuple[Shape, ...] = ()
    basis: object = None


class Stock:
    def __init__(self, table: DeviceTable, matchers: Matchers) -> None:
        self._table = table
        self._matchers = matchers
        self._counts: dict[str, _Count] = {}
        self.backed: dict[str, str] = {}
        """The class behind each extended resource."""
        self.changed: dict[str, None] = {}
        """The nodes whose counts have changed. `DeviceIntake` empties it."""
        self.is_sweeping = False
        """So have all nodes' counts."""
        self.version = 0
        """Changes whenever a claim's price may have."""
        self.recounts = 0

    def set_class(self, name: str, new: DeviceClass | None) -> None:
        classes = self._matchers.classes
        if classes.pop(name, None) is None and new is None:
            return
        count = self._counts.pop(name, None)
        if new is not None:
            classes[name] = new
            matcher = self._matchers.get(DeviceRequest(name="", device_class=name))
            count = self._counts[name] = count or _Count(matcher)
            count.matcher, count.basis = matcher, None
        # Of two classes for one resource the newest wins, and then the first by name.
        ranked = sorted(classes.values(), key=lambda it: (-it.created, it.name), reverse=True)
        backed = {it.extended_resource: it.name for it in ranked if it.extended_resource}
        self.is_sweeping |= backed != self.backed or new is None
        self.backed = backed
        self.version += 1

    def settle(self) -> None:
        table = self._table
        for name, count in self._counts.items():
            if count.basis != table.version and self._matchers.is_current(count.matcher):
                count.basis = table.version
                self._recount(name, count)
                self.recounts += 1

    def of(self, node: Node) -> Totals:
        """Return what devices add to a node's allocatable."""
        amounts = {
            DEVICE_CLASS + name: WHOLE_DEVICE * count.by_node[node.name]
            for name, count in self._counts.items()
            if node.name in count.by_node
        }
        for resource, name in self.backed.items():
            if not node.allocatable.get(resource):
                count = self._counts[name]
                add(amounts, {resource: count.by_node.get(node.name, 0) + count.networked})
        return amounts

    @property
    def networked(self) -> Totals:
        """The devices that belong to no node."""
        counts = self._counts.items()
        return {
            DEVICE_CLASS + name: WHOLE_DEVICE * it.networked for name, it in counts if it.networked
        }

    def with_extended(self, bill: Amounts) -> Amounts:
        """A claim is no way round the quota of the extended resource that its class stands for.

        That is counted in whole devices, so shares are rounded up.
        """
        backed = {
            resource: whole
            for resource, name in self.backed.items()
            if (whole := -(-bill.get(DEVICE_CLASS + name, 0) // WHOLE_DEVICE))
        }
        return {**bill, **backed} if backed else bill

    def is_local(self, name: str) -> bool:
        """Whether the nodes' counts cover a class. If not, a pod's request must not name it."""
        return name not in self._counts or not self._counts[name].networked

    def members(self, name: str) -> Mask:
        """Return the slots of a class, or none while they are being counted."""
        count = self._counts.get(name)
        is_counted = count is not None and count.basis == self._table.version
        return count.matcher.matching if count and is_counted else self._table.alive[:0]

    def price(self, spec: ClaimSpec) -> Totals:
        """Return what a claim takes of a node's counts at least, whichever devices it gets."""
        price: Totals = {}
        for alternatives in spec.requests:
            if len(names := {it.device_class for it in alternatives}) == 1:
                name = names.pop()
                if name in self._counts and self.is_local(name):
                    shapes = self._counts[name].shapes
                    add(
                        price, {DEVICE_CLASS + name: min(_least(it, shapes) for it in alternatives)}
                    )
        return price

    def _recount(self, name: str, count: _Count) -> None:
        table = self._table
        members = np.any([count.matcher.having(each) for each in _IN_CLASS], axis=0)
        size = len(members)
        by_place = np.bincount(
            table.place[:size][members], None, len(table.place_codes) + 1
        ).tolist()
        by_node = {
            place: by_place[code]
            for place, code in table.place_codes.items()
            if isinstance(place, str) and by_place[code]
        }
        self.changed.update(
            dict.fromkeys(sorted(it for it, _ in by_node.items() ^ count.by_node.items()))
        )
        networked = int(np.count_nonzero(members & ~table.is_local[:size]))
        self.is_sweeping |= networked != count.networked and name in self.backed.values()
        is_used = np.bincount(table.shape[:size][members], None, len(table.shape_codes))
        shapes = tuple(shape for shape, code in table.shape_codes.items() if is_used[code])
        if not any(is_shareable for is_shareable, _ in shapes):
            shapes = ()
        self.version += (bool(networked), shapes) != (bool(count.networked), count.shapes)
        count.by_node, count.networked, count.shapes = by_node, networked, shapes


def _least(request: DeviceRequest, shapes: Iterable[Shape]) -> int:
    """A share counts as the mean over the capacities, as only those sum to at most a device."""
    if request.admin_access:
        return 0
    parts = (shares(consumption(request, it), it[1]) for it in shapes if can_serve(request, it))
    return (request.count or 1) * min((sum(it) // len(it) for it in parts), default=WHOLE_DEVICE)
