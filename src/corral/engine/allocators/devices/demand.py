"""What a pod asks of devices, judged on all nodes at once.

Counting the free devices that match is enough for most claims. Where requests compete, or have
constraints or counters, a node that passes the count is searched, and the answer is kept until
that node's devices change. Pods that ask for the same share one `Demand`.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from corral.engine.allocators.devices.bookings import Bookings, shares
from corral.engine.allocators.devices.matching import Matcher, Matchers, consumption
from corral.engine.allocators.devices.search import MAX_STEPS, Ranker, Search, Want
from corral.engine.allocators.devices.table import DeviceTable
from corral.engine.state.nodes.table import Column, Host, Mask
from corral.model import hami
from corral.model.devices import (
    MAX_DEVICES_PER_CLAIM,
    ClaimSpec,
    DeviceConstraint,
    DeviceRequest,
    Grant,
)
from corral.model.quantity import DEVICE_CLASS
from corral.model.resources import Resources, Totals, add
from corral.model.values import FrozenMap

MAX_CHOICES = 128
"""Of the combinations of `firstAvailable` alternatives, only the best so many are tried."""
_HURRIED_STEPS = 400
_SEARCH_TIME = 30
NO_BILL = -1


class Part(NamedTuple):
    """One claim of a pod, or what it asks for without one."""

    spec: ClaimSpec
    only_on: str = ""
    """A resource. The part applies where devices stand behind it, and no device plugin."""


class Choice:
    """One alternative for each request."""

    def __init__(self, wants: Sequence[Want]) -> None:
        self.wants = wants
        self.classes = {(it.claim, it.request.name): it.request.device_class for it in wants}
        self.is_countable: bool | None = None
        self.least_bill: tuple[Resources, bool] | None = None
        self.judged_at: Column = np.zeros(0, dtype=np.int64)
        self.found: Column = np.zeros(0, dtype=np.int64)
        """For each node that was searched: the number of its bill, or `NO_BILL`."""


class Demand:
    def __init__(
        self,
        table: DeviceTable,
        matchers: Matchers,
        bookings: Bookings,
        parts: Sequence[Part],
        where: Sequence[Mask | None],
    ) -> None:
        """It is good until a node, a class or a pool changes."""
        self._table = table
        self._matchers = matchers
        self._bookings = bookings
        self.parts = parts
        self.where = where
        self.requests = [
            [Want(number, it, matchers.get(it), _constraints(part.spec, it)) for it in alternatives]
            for number, part in enumerate(parts)
            for alternatives in part.spec.requests
        ]
        self.wants = [want for alternatives in self.requests for want in alternatives]
        self._choices: list[Choice] | None = None
        self.bills: dict[Resources, int] = {}
        self.problem: str | None = None
        """Why no node could ever serve it, once that has been worked out."""
        self._suited: dict[Want, Mask] = {}
        self._shapes: dict[Matcher, dict[str, np.ndarray] | None] = {}

    @property
    def is_ready(self) -> bool:
        """Whether its selectors have seen every device. Until then, ask nothing else."""
        return self._choices is not None or all(
            [self._matchers.is_current(want.matcher) for want in self.wants]  # noqa: C419
        )

    @property
    def choices(self) -> list[Choice]:
        """Best first."""
        if self._choices is None:
            possible = [[it for it in each if self.suited(it).any()] for each in self.requests]
            self._choices = [Choice(it) for it in islice(product(*possible), MAX_CHOICES)]
        return self._choices

    def suited(self, want: Want) -> Mask:
        """Return the nodes with enough devices for one request, free or not."""
        if want not in self._suited:
            self._suited[want] = self._enough(want, want.matcher.matching)
        return self._suited[want]

    def free(self, want: Want) -> Mask:
        """Return the matching slots that can serve a request, but for their counters."""
        table, matching = self._table, want.matcher.matching
        if want.request.admin_access:
            return matching
        table.stamps()
        size = len(matching)
        if (needs := self._needs(want)) is None:
            return matching & ~table.in_use[:size]
        roomy = ~table.taken[:size]
        for name, by_shape in needs.items():
            roomy &= table.left[name][:size] >= by_shape[table.shape[:size]]
        return matching & (roomy | ~table.in_use[:size])

    def roomy(self, want: Want) -> Mask:
        return self._enough(want, self.free(want))

    def is_countable(self, choice: Choice) -> bool:
        """Whether a node that has enough for each request has enough for all together."""
        if choice.is_countable is None:
            choice.is_countable = self._is_countable(choice)
        return choice.is_countable

    def _is_countable(self, choice: Choice) -> bool:
        seen = np.zeros(len(self._table.slots), dtype=np.bool_)
        for want in choice.wants:
            matching = want.matcher.matching
            is_odd = seen | ~self._table.is_plain[: len(seen)]
            if want.constraints or not want.request.count or (matching & is_odd).any():
                return False
            if want.may_repeat and self._needs(want) is not None:
                return False
            seen |= matching
        return sum(want.request.count or 0 for want in choice.wants) <= MAX_DEVICES_PER_CLAIM

    def least_bill(self, choice: Choice) -> tuple[Resources, bool]:
        """Return the least that a choice costs on any node, and whether it never costs more."""
        choice.least_bill = choice.least_bill or self._least_bill(choice)
        return choice.least_bill

    def _least_bill(self, choice: Choice) -> tuple[Resources, bool]:
        bill: Totals = {}
        is_fixed = True
        for number, request, matcher, _ in choice.wants:
            is_everywhere = self.where[number] is None
            is_fixed &= is_everywhere
            # Without its cards a share would be billed as a whole GPU, which is not the least.
            if (is_everywhere or request.device_class == hami.CLASS) and not request.admin_access:
                each = {
                    max(shares(consumption(request, it), it[1])) for it in matcher.shapes().values()
                }
                add(
                    bill,
                    {
                        DEVICE_CLASS + request.device_class: min(each, default=0)
                        * (request.count or 1)
                    },
                )
                is_fixed &= len(each) == 1 and request.count is not None
        return FrozenMap(bill), is_fixed

    def counted(self, choice: Choice, among: Mask) -> Mask:
        mask = among.copy()
        for want in choice.wants:
            mask &= self.roomy(want)
        return mask

    def searched(self, choice: Choice, among: Mask) -> tuple[Column, bool]:
        """Search some nodes. Return the bills by number, and whether there was time for all."""
        stamps, now = self._table.stamps()
        if len(choice.found) != len(stamps):
            choice.found, choice.judged_at = np.full(len(stamps), NO_BILL), np.full(len(stamps), -1)
        stale = (among & (choice.judged_at < stamps)).nonzero()[0]
        choice.found[stale] = NO_BILL
        for position, row in enumerate(stale.tolist()):
            is_hurried = self._matchers.budget <= 0
            grants, is_sure = self.search(choice, self._table.nodes.rows[row], None)
            if is_hurried and (position > 8 or not is_sure):
                return np.where(among, choice.found, NO_BILL), False
            choice.judged_at[row] = now
            if grants is not None:
                choice.found[row] = self.bills.setdefault(
                    self.bill(choice, grants), len(self.bills)
                )
        return np.where(among, choice.found, NO_BILL), True

    def search(
        self, choice: Choice, host: Host, rank: Ranker | None
    ) -> tuple[list[tuple[int, Grant]] | None, bool]:
        """Return grants on one node, and whether the search came to its end."""
        wants = [it for it in choice.wants if (on := self.where[it.claim]) is None or on[host.row]]
        steps = MAX_STEPS if self._matchers.budget > 0 else _HURRIED_STEPS
        # However late it is, there must be time for a search that takes nothing back.
        counts = (
            min(it.request.count or MAX_DEVICES_PER_CLAIM, MAX_DEVICES_PER_CLAIM) for it in wants
        )
        steps += 40 * sum(counts)
        search = Search(self._table, host, steps, rank)
        grants = search.run(wants)
        self._matchers.budget -= _SEARCH_TIME + 2 * (steps - search.steps)
        return grants, search.steps >= 0

    def solutions(
        self, host: Host, rank: Ranker | None = None
    ) -> Iterator[tuple[Choice, list[tuple[int, Grant]]]]:
        for choice in self.choices:
            if all(self.suited(want)[host.row] for want in choice.wants):
                grants, is_sure = self.search(choice, host, rank)
                if grants is not None:
                    yield choice, grants
                elif not is_sure and self._matchers.budget <= 0:
                    return

    def bill(self, choice: Choice, grants: list[tuple[int, Grant]]) -> Resources:
        bill: Totals = {}
        for number, grant in grants:
            classes = {grant.request: choice.classes[number, grant.request]}
            add(bill, self._bookings.bill([grant], classes))
        return FrozenMap(bill)

    def _enough(self, want: Want, slots: Mask) -> Mask:
        count = min(want.request.count or 1, MAX_DEVICES_PER_CLAIM + 1)
        enough: Mask = (self._table.count_by_node(slots) >= count) & (
            count <= MAX_DEVICES_PER_CLAIM
        )
        if want.may_repeat and count <= MAX_DEVICES_PER_CLAIM and self._needs(want) is not None:
            codes = [code for code, shape in want.matcher.shapes().items() if shape[0]]
            shareable = slots & np.isin(self._table.shape[: len(slots)], codes)
            enough |= self._table.count_by_node(shareable) > 0
        return enough if (on := self.where[want.claim]) is None else enough | ~on

    def _needs(self, want: Want) -> dict[str, np.ndarray] | None:
        """For each capacity, what a request takes of each shape. None if it shares no device."""
        if want.matcher not in self._shapes:
            needs: dict[str, np.ndarray] = {}
            shapes, size = want.matcher.shapes(), len(self._table.shape_codes)
            for code, shape in shapes.items():
                for name, amount in (consumption(want.request, shape) or {}).items():
                    needs.setdefault(name, np.full(size, -np.inf))[code] = amount
            self._shapes[want.matcher] = needs if any(it[0] for it in shapes.values()) else None
        return self._shapes[want.matcher]


def _constraints(spec: ClaimSpec, request: DeviceRequest) -> tuple[DeviceConstraint, ...]:
    names = {request.name, request.name.partition("/")[0]}
    rules = (it for it in spec.constraints if not it.requests or names.intersection(it.requests))
    return tuple(dict.fromkeys(rules))
