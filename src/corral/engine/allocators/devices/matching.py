"""Which devices a request could have if they were free, and why not the others.

Selectors are users' programs. Each verdict is remembered, and a step spends only so much on new
ones: a matcher that has not seen every device yet is *behind*, and its pods wait for it.
"""

from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from corral.engine.allocators.devices.table import DeviceTable, Shape, Slot
from corral.engine.state.nodes.table import Mask
from corral.model import hami
from corral.model.cel import DeviceSelector, compile_selector
from corral.model.devices import Device, DeviceClass, DeviceRequest, Quantities
from corral.model.nodes import Effect
from corral.model.values import EMPTY, FrozenMap

TIME_PER_STEP = 20_000
"""In microseconds, as estimated: the engine reads no clock."""
_PER_DEVICE = 4
_MAX_MATCHERS = 1024
_HARD = (Effect.NO_SCHEDULE, Effect.NO_EXECUTE)


class Verdict(IntEnum):
    MATCH = 0
    OTHER_CLASS = 1
    ERROR = 2
    TOO_SMALL = 3
    TAINTED = 4
    FLAWED_POOL = 5
    SELECTOR = 6
    """The request's first selector is false. Higher codes are its later ones."""


class _OutOfTimeError(Exception):
    """The verdict on a device must wait. What its selectors have said so far is remembered."""


class Matcher:
    def __init__(self, table: DeviceTable, request: DeviceRequest, of: DeviceClass) -> None:
        self._table = table
        self.request = request
        self._class_selectors = len(of.selectors)
        self._texts = (*of.selectors, *request.selectors)
        self._memos: dict[str, tuple[DeviceSelector, dict[Hashable, bool | str]]] = {}
        self._spent = self._budget = 0
        self._has_advanced = False
        self._epoch = table.epoch
        self.verdicts = bytearray()
        """By slot."""
        self.error = ""
        self._column = np.zeros(0, dtype=np.int8)
        self._matching: tuple[object, Mask] = (None, table.alive[:0])

    @property
    def is_behind(self) -> bool:
        return len(self.verdicts) < len(self._table.slots) or self._epoch != self._table.epoch

    def advance(self, budget: int) -> int:
        """Judge devices for about so long. Return the time that it took."""
        table = self._table
        self._spent, self._budget, self._has_advanced = 0, budget, False
        if self._epoch != table.epoch:
            self._epoch, self.verdicts, self._column = table.epoch, bytearray(), self._column[:0]
            self._memos.clear()
        with suppress(_OutOfTimeError):
            while len(self.verdicts) < len(table.slots) and self._spent < budget:
                slot = table.slots[len(self.verdicts)]
                self.verdicts.append(self._judge(slot) if slot.index >= 0 else Verdict.OTHER_CLASS)
        return self._spent

    def having(self, verdict: int) -> Mask:
        if len(self._column) < len(self.verdicts):
            new = np.frombuffer(self.verdicts[len(self._column) :], dtype=np.int8)
            self._column = np.concatenate((self._column, new))
        mask: Mask = (self._column == verdict) & self._table.alive[: len(self._column)]
        return mask

    @property
    def matching(self) -> Mask:
        """Never modify the result."""
        basis = (self._table.version, len(self.verdicts))
        if self._matching[0] != basis:
            self._matching = basis, self.having(Verdict.MATCH)
        return self._matching[1]

    def verdict(self, slot: Slot) -> int:
        is_judged = slot.index < len(self.verdicts) and self._epoch == self._table.epoch
        return self.verdicts[slot.index] if is_judged else Verdict.OTHER_CLASS

    def shapes(self) -> dict[int, Shape]:
        """Return those of the matching devices, by their codes."""
        matching, table = self.matching, self._table
        is_used = np.bincount(table.shape[: len(matching)][matching], None, len(table.shape_codes))
        return {code: shape for shape, code in table.shape_codes.items() if is_used[code]}

    def _judge(self, slot: Slot) -> int:
        device, request = slot.device, self.request
        self._spent += _PER_DEVICE
        if (device.id.driver == hami.DRIVER) != (request.device_class == hami.CLASS):
            return Verdict.OTHER_CLASS
        for number, text in enumerate(self._texts, -self._class_selectors):
            if isinstance(found := self._ask(text, device), str):
                self.error = self.error or f"selector {quote(text)} fails: {found}"
                return Verdict.ERROR
            if not found:
                return Verdict.OTHER_CLASS if number < 0 else Verdict.SELECTOR + min(number, 100)
        if not can_serve(request, (device.is_shareable, device.capacity)):
            return Verdict.TOO_SMALL
        if slot.flaw:
            return Verdict.FLAWED_POOL
        ruled = (
            it for it in slot.rules if all(self._ask(text, device) is True for text in it.selectors)
        )
        for taint in (*slot.taints, *(rule.taint for rule in ruled)):
            if taint.effect in _HARD and not any(it.tolerates(taint) for it in request.tolerations):
                return Verdict.TAINTED
        return Verdict.MATCH

    def _ask(self, text: str, device: Device) -> bool | str:
        if text not in self._memos:
            self._spend(1000 + 4 * len(text))
            self._memos[text] = compile_selector(text), {}
        selector, memo = self._memos[text]
        self._spent += _PER_DEVICE
        if (key := selector.key(device)) not in memo:
            self._spend(selector.cost)
            memo[key] = selector.judge(device)
        return memo[key]

    def _spend(self, cost: int) -> None:
        """A request and its class can have 64 selectors, which is too many for one step."""
        if self._has_advanced and self._spent >= self._budget:
            raise _OutOfTimeError
        self._spent += cost
        self._has_advanced = True


class SizedMatcher(Matcher):
    """Requests come in many sizes, so they share one matcher for everything else."""

    def __init__(
        self, table: DeviceTable, request: DeviceRequest, of: DeviceClass, base: Matcher
    ) -> None:
        super().__init__(table, request, of)
        self._base = base

    def advance(self, budget: int) -> int:
        table, base = self._table, self._base
        spent = base.advance(budget)
        if base.is_behind:
            return spent
        column = np.frombuffer(bytes(base.verdicts), dtype=np.int8)
        serves = np.array([can_serve(self.request, it) for it in table.shape_codes], dtype=np.bool_)
        is_selected = np.isin(column, (Verdict.MATCH, Verdict.TAINTED, Verdict.FLAWED_POOL))
        self._column = column.copy()
        self._column[is_selected & ~serves[table.shape[: len(column)]]] = Verdict.TOO_SMALL
        self._epoch, self.error, self.verdicts = (
            table.epoch,
            base.error,
            bytearray(self._column.tobytes()),
        )
        return spent + 50 + len(column) // 50 + _PER_DEVICE * len(serves)


class Matchers:
    def __init__(self, table: DeviceTable) -> None:
        self._table = table
        self.classes: dict[str, DeviceClass] = {}
        self.budget = TIME_PER_STEP
        """What is left of this step's time, for selectors and for searches."""
        self.behind: OrderedDict[Matcher, None] = OrderedDict()
        self._known: OrderedDict[Hashable, Matcher] = OrderedDict()

    def class_of(self, name: str) -> DeviceClass | None:
        return DeviceClass(name=name) if name == hami.CLASS else self.classes.get(name)

    def get(self, request: DeviceRequest) -> Matcher:
        """For a request whose class exists. Those that differ only in name or count share one."""
        of = self.class_of(request.device_class)
        assert of is not None, request
        key = (bare := replace(request, name="", count=1, admin_access=False), of.selectors)
        if (matcher := self._known.get(key)) is None:
            if bare.capacity or bare.percent:
                base = self.get(replace(bare, capacity=EMPTY, percent=EMPTY))
                matcher = SizedMatcher(self._table, bare, of, base)
            else:
                matcher = Matcher(self._table, bare, of)
            self._known[key] = matcher
            if len(self._known) > _MAX_MATCHERS + len(self.behind):
                del self._known[
                    next(it for it, each in self._known.items() if each not in self.behind)
                ]
        return matcher

    def is_current(self, matcher: Matcher) -> bool:
        """Let a matcher catch up, if there is time. One that cannot goes on in `work`."""
        if matcher.is_behind and matcher not in self.behind:
            self.budget -= matcher.advance(self.budget)
            if matcher.is_behind:
                self.behind[matcher] = None
        return not matcher.is_behind

    def work(self) -> None:
        """Begin a step. Those that are behind take turns, so a slow one delays only itself."""
        left = TIME_PER_STEP
        while self.behind and left > 0:
            matcher, _ = self.behind.popitem(last=False)
            left -= 1 + matcher.advance(TIME_PER_STEP // 8)
            if matcher.is_behind:
                self.behind[matcher] = None
        self.budget = TIME_PER_STEP + min(left, 0)


def can_serve(request: DeviceRequest, shape: Shape) -> bool:
    is_shareable, capacity = shape
    if not capacity.keys() >= request.capacity.keys() | request.percent.keys():
        return False
    if is_shareable:
        return consumption(request, shape) is not None
    return all(capacity[name].value >= amount for name, amount in request.capacity.items())


@lru_cache(maxsize=4096)
def consumption(request: DeviceRequest, shape: Shape) -> Quantities | None:
    """Return what a request takes of a shareable device. None means all of another kind."""
    is_shareable, capacity = shape
    consumed = {}
    for name, each in capacity.items() if is_shareable else ():
        percent = request.percent.get(name)
        asked = request.capacity.get(name) if percent is None else each.value * percent // 100
        if (amount := each.consumed_by(asked)) is None or amount > each.value:
            return None
        consumed[name] = amount
    return FrozenMap(consumed) if is_shareable else None


def quote(selector: str) -> str:
    text = " ".join(selector.split())
    return f"`{text if len(text) <= 120 else text[:117] + '...'}`"
