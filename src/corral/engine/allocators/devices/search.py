"""Finding devices on one node for all of a pod's requests at once.

The scarcest request goes first, and choices are taken back until all are served. A search that
runs out of steps counts as a failure on that node.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from corral.engine.allocators.devices.matching import Matcher, Verdict, consumption
from corral.engine.allocators.devices.table import DeviceTable, Slot, reaches
from corral.engine.state.nodes.table import Host
from corral.model import hami
from corral.model.devices import MAX_DEVICES_PER_CLAIM, DeviceConstraint, DeviceRequest, Grant

MAX_STEPS = 4000
"""A step looks at one device, and takes about a microsecond or two."""

Option = tuple[Slot, Grant]
Ranker = Callable[[Host, list[Option]], None]
"""Sorts a request's options in place, best first."""


class Want(NamedTuple):
    """One request, or the chosen one of its alternatives."""

    claim: int
    """Numbers the claims of the pod."""
    request: DeviceRequest
    matcher: Matcher
    constraints: tuple[DeviceConstraint, ...]

    @property
    def may_repeat(self) -> bool:
        """As in kube-scheduler, shares of one device can make up a count. HAMi's cards cannot."""
        request = self.request
        is_plain = request.device_class != hami.CLASS and not request.admin_access
        return is_plain and (request.count or 0) > 1


class Search:
    def __init__(self, table: DeviceTable, host: Host, steps: int, rank: Ranker | None) -> None:
        self._table = table
        self._host = host
        self._rank = rank
        self.steps = steps
        """Those that are left. A negative number means that a failure proves nothing."""
        self._slots = list(table.on(host))
        self._chosen: list[tuple[Want, Slot, Grant]] = []
        self._values: dict[tuple[int, DeviceConstraint], list[object]] = {}

    def run(self, wants: Sequence[Want]) -> list[tuple[int, Grant]] | None:
        """Return the grants with their claims' numbers, in the order of the requests."""
        tasks: list[tuple[Want, int, list[Option]]] = []
        sizes: dict[int, int] = {}
        for want in wants:
            options = self._options(want)
            count = want.request.count or self._count_all(want)
            if want.may_repeat and count <= MAX_DEVICES_PER_CLAIM:
                options += [it for it in options if it[1].consumed is not None] * (count - 1)
            sizes[want.claim] = sizes.get(want.claim, 0) + count
            if not 0 < count <= len(options) or sizes[want.claim] > MAX_DEVICES_PER_CLAIM:
                return None
            tasks.append((want, count, options))
        tasks.sort(key=lambda task: len(task[2]) - task[1])
        is_found = not tasks or self._fill(tasks, 0, tasks[0][1], tasks[0][2])
        chosen = list(self._chosen)
        while self._chosen:
            self._take_back()
        if len(wants) > 1:
            chosen.sort(key=lambda each: wants.index(each[0]))
        return [(want.claim, grant) for want, _, grant in chosen] if is_found else None

    def _options(self, want: Want) -> list[Option]:
        request, options = want.request, []
        for slot in self._slots:
            if want.matcher.verdict(slot) == Verdict.MATCH:
                device = slot.device
                share = (
                    consumption(request, (True, device.capacity)) if device.is_shareable else None
                )
                if request.admin_access or self._table.has_room(slot, share):
                    options.append(
                        (slot, Grant(request.name, device.id, share, request.admin_access))
                    )
        if len(options) > 1:
            if any(grant.consumed is not None for _, grant in options):
                options.sort(key=self._share_left)
                if self._rank is not None:
                    self._rank(self._host, options)
            options.sort(key=lambda each: bool(each[0].device.conditions))
        return options

    def _share_left(self, option: Option) -> float:
        """Filling one device before the next keeps others whole."""
        device = option[0].device
        if (load := self._table.loads.get(device.id)) is None:
            return 0
        capacity = device.capacity
        return -sum(load.consumed.get(it, 0) / max(capacity[it].value, 1) for it in capacity)

    def _count_all(self, want: Want) -> int:
        """All means all: those that are tainted or in use too, and it needs whole pools."""
        node = self._host.node
        if any(reaches(place, node) for pool in self._table.troubled for place in pool.places):
            return 0
        selected = (Verdict.MATCH, Verdict.TAINTED)
        slots = (slot for slot in self._slots if want.matcher.verdict(slot) in selected)
        return sum(not self._is_shared_out(want.request, slot) for slot in slots)

    def _is_shared_out(self, request: DeviceRequest, slot: Slot) -> bool:
        """kube-scheduler leaves such a device out of `All`, where it would wait for a whole one."""
        share = consumption(request, (slot.device.is_shareable, slot.device.capacity))
        return not (share is None or request.admin_access or self._table.has_room(slot, share))

    def _fill(
        self, tasks: list[tuple[Want, int, list[Option]]], at: int, left: int, options: list[Option]
    ) -> bool:
        """Give task `at` so many more of these options, and then serve the later tasks."""
        if not left:
            return at + 1 == len(tasks) or self._fill(tasks, at + 1, *tasks[at + 1][1:])
        want = tasks[at][0]
        if want.constraints or (at and left == tasks[at][1]):  # Too few may be left to try.
            self.steps -= len(options)
            options = [each for each in options if self._allows(want, *each)]
        for position in range(len(options) - left + 1):
            self.steps -= 4
            if self.steps < 0:
                return False
            if self._allows(want, *options[position]):
                self._take(want, *options[position])
                if self._fill(tasks, at, left - 1, options[position + 1 :]):
                    return True
                self._take_back()
        return False

    def _allows(self, want: Want, slot: Slot, grant: Grant) -> bool:
        if not (grant.admin_access or self._table.has_room(slot, grant.consumed)):
            return False
        if grant.consumed is None and any(
            other is slot and it.claim == want.claim for it, other, _ in self._chosen
        ):
            return False  # Admin access takes nothing, but one claim lists a device once.
        for rule in want.constraints:
            value, others = _value(slot, rule), self._values.get((want.claim, rule))
            if value is None or (others and (value in others) == rule.is_distinct):
                return False
        return True

    def _take(self, want: Want, slot: Slot, grant: Grant) -> None:
        self._chosen.append((want, slot, grant))
        self._table.shift(grant, 1, for_a_moment=True)
        for rule in want.constraints:
            self._values.setdefault((want.claim, rule), []).append(_value(slot, rule))

    def _take_back(self) -> None:
        want, _, grant = self._chosen.pop()
        self._table.shift(grant, -1, for_a_moment=True)
        for rule in want.constraints:
            self._values[want.claim, rule].pop()


def _value(slot: Slot, rule: DeviceConstraint) -> object:
    """With its type, as Python takes `True` for 1."""
    value = slot.device.attributes.get(rule.attribute)
    return None if value is None else (type(value), value)
