"""The devices that drivers publish, as rows of columns, and how much of each is taken.

Use is recorded by a device's ID, so it outlives the device's slice. A device that changes gets a
new slot at the end, which is how those who judge devices know what they have not seen yet.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from corral.engine.state.nodes.table import Column, Host, Mask, NodeTable
from corral.engine.state.signals import Signals
from corral.model.devices import (
    Capacity,
    Device,
    DeviceId,
    DeviceSlice,
    Grant,
    Quantities,
    TaintRule,
)
from corral.model.nodes import Node, Taint
from corral.model.resources import Totals, add
from corral.model.selectors import NODE_NAME, NodeTerms
from corral.model.values import FrozenMap

Place = str | NodeTerms | None
"""A node's name, or the nodes that reach a device of the network. None is all of them."""
Shape = tuple[bool, FrozenMap[str, Capacity]]
"""Whether a device can be shared, and what it has to share."""
_SPARE_SLOTS = 256
_DEVICES_PER_STEP = 3000


class DeviceChange(Enum):
    SUPPLY = auto()
    """A class or a pool has changed."""
    FREED = auto()
    """Any device has been. Most pods need not listen, as its node's topic wakes them."""
    FREED_AFAR = auto()
    """So has one that bears on several nodes."""
    NEXT_STEP = auto()
    """There is time again to go on judging devices."""


@dataclass(slots=True, eq=False)
class Pool:
    title: str
    slices: dict[str, DeviceSlice] = field(default_factory=dict)
    slots: list["Slot"] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    counters: dict[tuple[str, str], int] = field(default_factory=dict)
    """What the devices in use leave of them."""
    flaw: str = ""
    """Finishes "pool X ...". No device of such a pool is allocated."""
    is_incomplete: bool = False


@dataclass(slots=True, eq=False)
class Slot:
    device: Device
    taints: tuple[Taint, ...]
    pool: Pool
    flaw: str
    rules: tuple[TaintRule, ...]
    """Those that taint it only if their selectors say so, which matchers find out."""
    index: int = -1


@dataclass(slots=True)
class Load:
    wholes: int = 0
    shares: int = 0
    consumed: Totals = field(default_factory=dict)


class DeviceTable:
    def __init__(self, nodes: NodeTable, signals: Signals) -> None:
        self.nodes = nodes
        self._signals = signals
        self.pools: dict[tuple[str, str], Pool] = {}
        self.troubled: dict[Pool, None] = {}
        """Those that are flawed or incomplete."""
        self.by_id: dict[DeviceId, Slot] = {}
        self.by_place: dict[Place, dict[Slot, None]] = {}
        self.networks: dict[Place, None] = {}
        """The places that are not one node."""
        self.loads: dict[DeviceId, Load] = {}
        self.version = 0
        """Counts the changes to pools, as opposed to their use."""
        self.epoch = 0
        """Changes when the slots are numbered anew."""
        self._slices: dict[str, DeviceSlice] = {}
        self._rules: dict[str, TaintRule] = {}
        self._changed: dict[tuple[str, str], None] = {}
        self._clock = 0
        self._stamps: Column = np.zeros(0, dtype=np.int64)
        self._shifted: dict[Slot, None] = {}
        self._renumber([])

    def set_slice(self, name: str, new: DeviceSlice | None) -> None:
        if (old := self._slices.pop(name, None)) is not None:
            del self.pools[old.driver, old.pool].slices[name]
            self._changed[old.driver, old.pool] = None
        if new is not None:
            key, self._slices[name] = (new.driver, new.pool), new
            self.pools.setdefault(key, Pool("/".join(key))).slices[name] = new
            self._changed[key] = None

    def set_rule(self, name: str, new: TaintRule | None) -> None:
        if new == self._rules.get(name):
            return
        rules = [each for each in (self._rules.pop(name, None), new) if each]
        if new is not None:
            self._rules[name] = new
        self._changed.update(
            (key, None)
            for key in self.pools
            if any(it.driver in ("", key[0]) and it.pool in ("", key[1]) for it in rules)
        )

    @property
    def is_behind(self) -> bool:
        return bool(self._changed)

    def settle(self) -> list[Slot]:
        """Follow some of the slices and rules that have changed, and return the new slots."""
        if not self._changed:
            return []
        first, seen = len(self.slots), 0
        while self._changed and seen < _DEVICES_PER_STEP:
            del self._changed[key := next(iter(self._changed))]
            self._rebuild(pool := self.pools[key])
            seen += 4 + len(pool.slots)
            if not pool.slices:
                del self.pools[key]
        added = self.slots[first:]
        if len(self.slots) > 2 * len(self.by_id) + _SPARE_SLOTS:
            self._renumber(list(self.by_id.values()))
        self.version += 1
        self._signals.fire(DeviceChange.SUPPLY)
        return added

    def on(self, host: Host) -> Iterator[Slot]:
        """Yield the devices that a host can use, its own first."""
        yield from self.by_place.get(host.name, ())
        for place in self.networks:
            if reaches(place, host.node):
                yield from self.by_place[place]

    def has_room(self, slot: Slot, consumed: Quantities | None) -> bool:
        """Whether a device can give so much more. None asks for all of it."""
        device = slot.device
        if (load := self.loads.get(device.id)) is None:
            left = slot.pool.counters
            return all(left.get(name, -1) >= amount for name, amount in device.counters.items())
        if consumed is None or load.wholes:
            return False
        return all(
            load.consumed.get(name, 0) + amount <= device.capacity[name].value
            for name, amount in consumed.items()
        )

    def is_overdrawn(self, device: DeviceId) -> bool:
        load, slot = self.loads.get(device), self.by_id.get(device)
        if load is not None and load.wholes and load.wholes + load.shares > 1:
            return True
        if load is None or slot is None:
            return False
        capacity = slot.device.capacity
        return any(slot.pool.counters.get(name, 0) < 0 for name in slot.device.counters) or any(
            name in capacity and used > capacity[name].value for name, used in load.consumed.items()
        )

    def shift(self, grant: Grant, sign: int, *, for_a_moment: bool = False) -> None:
        """Take or return a grant. The columns ignore one that is undone before they are read."""
        if grant.admin_access:
            return
        slot, load = self.by_id.get(grant.device), self.loads.get(grant.device)
        was_idle = load is None
        if load is None:
            load = self.loads[grant.device] = Load()
        if grant.consumed is None:
            load.wholes += sign
        else:
            load.shares += sign
            add(load.consumed, grant.consumed, sign)
        if is_idle := not (load.wholes or load.shares):
            del self.loads[grant.device]
        if slot is None:
            return
        if slot.device.counters and (was_idle or is_idle):
            _draw(slot, sign)
        if not for_a_moment:
            self._shifted[slot] = None
            if sign < 0:
                self._announce(slot)

    def stamps(self) -> tuple[Column, int]:
        """Bring the columns up to date. Return when each node's devices last changed, and now."""
        if len(self._stamps) != self.nodes.size:
            self._stamps = np.full(self.nodes.size, self._clock)
        self._clock += bool(self._shifted)
        while self._shifted:
            slot, _ = self._shifted.popitem()
            if slot.index >= 0:
                self._write_use(slot)
            if _is_far_reaching(slot):
                self._stamps[:] = self._clock
            elif host := self.nodes.hosts.get(slot.device.node):
                self._stamps[host.row] = self._clock
        return self._stamps, self._clock

    def count_by_node(self, chosen: Mask) -> Column:
        """Return how many of some slots each node reaches."""
        places = self.place_codes
        counts = np.bincount(self.place[: len(chosen)][chosen], minlength=len(places) + 1)

        def own_places() -> Column:
            codes = np.zeros(self.nodes.size, dtype=np.int64)
            codes[: len(self.nodes.rows)] = [places.get(it.name, 0) for it in self.nodes.rows]
            return codes

        by_node = counts[self.nodes.cached((DeviceTable, self.version), own_places)]
        for place in self.networks:
            if count := counts[places[place]]:
                by_node += count * self.reaching(place)
        return by_node

    def reaching(self, place: Place) -> Mask:
        """Never modify the result."""
        nodes = self.nodes
        if place is None:
            return nodes.present
        if not isinstance(place, str):
            return nodes.cached((DeviceTable, place), lambda: nodes.matching_any(place))
        mask = np.zeros(nodes.size, dtype=np.bool_)
        if host := nodes.hosts.get(place):
            mask[host.row] = True
        return mask

    def check_invariants(self, grants: list[Grant]) -> None:
        loads: dict[DeviceId, Load] = {}
        for grant in grants:
            load = loads.setdefault(grant.device, Load())
            load.wholes += grant.consumed is None
            load.shares += grant.consumed is not None
            add(load.consumed, grant.consumed or {})
        assert self.loads == loads
        self.stamps()
        for slot in self.by_id.values():
            load = loads.get(slot.device.id, Load())
            assert self.alive[slot.index], slot
            assert self.taken[slot.index] == bool(load.wholes), slot
            assert self.in_use[slot.index] == (slot.device.id in loads), slot
        assert self.alive.sum() == len(self.by_id) == sum(map(len, self.by_place.values()))

    def _rebuild(self, pool: Pool) -> None:
        newest = max((each.generation for each in pool.slices.values()), default=0)
        slices = [it for _, it in sorted(pool.slices.items()) if it.generation == newest]
        devices = [device for each in slices for device in each.devices]
        pool.is_incomplete = bool(slices) and len(slices) != slices[0].slice_count
        pool.flaw = _flaw(slices, devices, pool.is_incomplete)
        pool.places = list(dict.fromkeys(map(place_of, devices or slices)))
        self.troubled.pop(pool, None)
        if pool.flaw or pool.is_incomplete:
            self.troubled[pool] = None

        wanted = {it.id: self._slot(it, pool) for it in devices}
        for slot in pool.slots:
            new = wanted.get(slot.device.id)
            if new and _content(new) == _content(slot):
                wanted[slot.device.id] = slot
            else:
                self._remove(slot)
        pool.slots = list(wanted.values())
        pool.counters = {name: value for it in slices for name, value in it.counters.items()}
        for slot in pool.slots:
            if slot.index < 0:
                self._append(slot)
            if slot.device.id in self.loads:
                _draw(slot, 1)

    def _slot(self, device: Device, pool: Pool) -> Slot:
        rules = [
            rule
            for rule in self._rules.values()
            if all(
                it in ("", own)
                for it, own in zip((rule.driver, rule.pool, rule.device), device.id, strict=True)
            )
        ]
        taints = device.taints + tuple(it.taint for it in rules if not it.selectors)
        return Slot(device, taints, pool, pool.flaw, tuple(it for it in rules if it.selectors))

    def _append(self, slot: Slot) -> None:
        device, place = slot.device, place_of(slot.device)
        index = slot.index = len(self.slots)
        self.slots.append(slot)
        if index == len(self.alive):
            self._grow(index // 2 + 64)
        self.by_id[device.id] = slot
        self.by_place.setdefault(place, {})[slot] = None
        if not device.node:
            self.networks[place] = None
        shape = (device.is_shareable, device.capacity)
        self.alive[index] = True
        self.is_local[index] = bool(device.node)
        self.is_plain[index] = not (device.counters or device.conditions)
        self.place[index] = self.place_codes.setdefault(place, len(self.place_codes) + 1)
        self.shape[index] = self.shape_codes.setdefault(shape, len(self.shape_codes))
        self._write_use(slot)

    def _remove(self, slot: Slot) -> None:
        self.alive[slot.index], slot.index = False, -1
        del self.by_id[slot.device.id], self.by_place[place := place_of(slot.device)][slot]
        if not self.by_place[place]:
            del self.by_place[place]
            self.networks.pop(place, None)

    def _write_use(self, slot: Slot) -> None:
        device, index = slot.device, slot.index
        load = self.loads.get(device.id)
        self.in_use[index], self.taken[index] = load is not None, bool(load and load.wholes)
        for name, capacity in device.capacity.items() if device.is_shareable else ():
            if name not in self.left:
                self.left[name] = np.zeros(len(self.alive))
            self.left[name][index] = capacity.value - (load.consumed.get(name, 0) if load else 0)

    def _announce(self, slot: Slot) -> None:
        self._signals.fire(DeviceChange.FREED)
        if _is_far_reaching(slot):
            self._signals.fire(DeviceChange.FREED_AFAR)
        if host := self.nodes.hosts.get(slot.device.node):
            self._signals.fired.append(host)

    def _renumber(self, slots: list[Slot]) -> None:
        self.epoch += 1
        self.slots: list[Slot] = []
        """By index. One that has been removed has a negative index of its own."""
        self.place_codes: dict[Place, int] = {}
        self.shape_codes: dict[Shape, int] = {}
        self.place: Column = np.zeros(0, dtype=np.int64)
        self.shape: Column = np.zeros(0, dtype=np.int64)
        self.alive: Mask = np.zeros(0, dtype=np.bool_)
        self.is_local = self.alive.copy()
        self.is_plain = self.alive.copy()
        """It has no counters and no binding conditions."""
        self.in_use = self.alive.copy()
        self.taken = self.alive.copy()
        """It is in use as a whole. This, `in_use` and `left` are current after `stamps`."""
        self.left: dict[str, NDArray[np.float64]] = {}
        """Of each capacity, for shareable devices."""
        for slot in slots:
            self._append(slot)

    def _grow(self, extra: int) -> None:
        for name in ("place", "shape", "alive", "is_local", "is_plain", "in_use", "taken"):
            setattr(self, name, np.pad(getattr(self, name), (0, extra)))
        self.left = {name: np.pad(column, (0, extra)) for name, column in self.left.items()}


def place_of(it: Device | DeviceSlice) -> Place:
    return it.node or it.reach


def reaches(place: Place, node: Node | None) -> bool:
    if node is None or place is None or isinstance(place, str):
        return node is not None and place in (None, node.name)
    return any(
        all(
            it.accepts(node.name if it.key == NODE_NAME else node.labels.get(it.key))
            for it in term.requirements
        )
        for term in place
    )


def _content(slot: Slot) -> object:
    return slot.device, slot.taints, slot.flaw, slot.rules


def _is_far_reaching(slot: Slot) -> bool:
    return not slot.device.node or (bool(slot.device.counters) and len(slot.pool.places) > 1)


def _draw(slot: Slot, sign: int) -> None:
    left = slot.pool.counters
    for name, amount in slot.device.counters.items():
        if name in left:
            left[name] -= sign * amount


def _flaw(slices: list[DeviceSlice], devices: list[Device], is_incomplete: bool) -> str:
    if flaw := next((each.flaw for each in slices if each.flaw), ""):
        return f"cannot be read: {flaw}"
    for device, count in Counter(each.id for each in devices).most_common(1):
        if count > 1:
            return f"lists device {device.name} twice"
    if is_incomplete and slices[0].needs_whole_pool:
        return f"is incomplete, with {len(slices)} of {slices[0].slice_count} slices"
    return ""
