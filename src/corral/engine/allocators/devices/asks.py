"""What each pod needs of devices, whether by claim, by extended resource or through HAMi."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from corral.engine.allocators.devices.bookings import Booking, Bookings
from corral.engine.allocators.devices.claims import Claims, classes_in, extended_key
from corral.engine.allocators.devices.demand import Demand, Part
from corral.engine.allocators.devices.matching import Matchers
from corral.engine.allocators.devices.stock import Stock
from corral.engine.allocators.devices.table import DeviceTable
from corral.engine.state.nodes.table import Mask
from corral.model import hami
from corral.model.devices import (
    ClaimSpec,
    DeviceRequest,
)
from corral.model.nodes import Node
from corral.model.pods import Pod
from corral.model.quantity import DEVICE_CLASS, WHOLE_DEVICE

_MAX_DEMANDS = 256
_CARDS = " cards"
"""Stands for HAMi's GPUs where a part names the resource that it applies to."""


class Ask(NamedTuple):
    """What one pod needs, as its claims stand."""

    keys: list[str]
    """For each part of the demand, the claim that its devices go to."""
    parts: tuple[Part, ...]
    pinned: list[Booking]
    """Claims that have their devices already."""


class Asks:
    def __init__(
        self,
        table: DeviceTable,
        matchers: Matchers,
        bookings: Bookings,
        stock: Stock,
        claims: Claims,
    ) -> None:
        self._table, self._matchers, self._bookings = table, matchers, bookings
        self._stock, self._claims = stock, claims
        self.as_watched: dict[str, Node] = {}
        """The nodes whose allocatable the stock has added to, without that."""
        self.stand_ins: dict[str, str] = {}
        """By uid, the claim that each stands for once its pods have gone."""
        self.carded: dict[str, str] = {}
        """The nodes that HAMi serves, by the names of their slices."""
        self._demands: dict[tuple[Part, ...], Demand] = {}
        self._basis: object = None

    def of(self, spec: Pod) -> Ask:
        ask, parts = Ask([], (), []), []
        if spec.uid in self.stand_ins:
            booking = self._bookings.by_claim.get(self.stand_ins[spec.uid])
            return Ask([], (), [booking] if booking else [])
        watched = self._claims.pods.get(spec.uid)
        if watched is None:  # It stands in for a pod, whose claims are not its own.
            parts = [Part(it) for it in spec.constraints.devices if isinstance(it, ClaimSpec)]
            ask.keys.extend("" for _ in parts)
        for key, claim in self._claims.of(watched) if watched else ():
            if booking := self._pin(key, spec.uid):
                ask.pinned.append(booking)
            else:
                ask.keys.append(key)
                parts.append(Part(claim.spec))
        is_real = not (spec.submission and spec.submission.placeholder)
        key = extended_key(spec.uid) if is_real else ""
        if booking := self._pin(key, spec.uid):
            ask.pinned.append(booking)
        else:
            for part in self._extended(watched or spec, is_priced=bool(parts and not watched)):
                ask.keys.append(key)
                parts.append(part)
        if self.carded and (count := spec.request.get(hami.GPU)):
            shares = spec.constraints.gpu_shares or (_whole_cards(count),)
            ask.keys.append("")
            parts.append(Part(ClaimSpec(tuple((it,) for it in shares)), _CARDS))
        return ask._replace(parts=tuple(parts))

    def missing_class(self, ask: Ask) -> str | None:
        requests = (it for part in ask.parts for each in part.spec.requests for it in each)
        return next(
            (it.device_class for it in requests if not self._matchers.class_of(it.device_class)),
            None,
        )

    def demand(self, ask: Ask) -> Demand | None:
        """None means that a class is missing."""
        basis = (self._table.nodes.version, self._table.version, self._stock.version)
        if basis != self._basis or len(self._demands) >= _MAX_DEMANDS:
            self._basis, self._demands = basis, {}
        if ask.parts not in self._demands:
            if self.missing_class(ask):
                return None
            where = [self.where(it.only_on) if it.only_on else None for it in ask.parts]
            demand = Demand(self._table, self._matchers, self._bookings, ask.parts, where)
            self._demands[ask.parts] = demand
        return self._demands[ask.parts]

    def _pin(self, key: str, uid: str) -> Booking | None:
        """Return the booking that a claim is tied to. What a pod assumed for itself is no tie."""
        booking = self._bookings.by_claim.get(key)
        if booking is None or booking.is_stored or booking.is_sent:
            return booking
        return booking if any(it.spec.uid != uid for it in booking.pods) else None

    def _extended(self, spec: Pod, *, is_priced: bool) -> Iterator[Part]:
        for name in () if is_priced else classes_in(spec.request):
            resource = DEVICE_CLASS + name
            yield Part(_plain(resource, name, -(-spec.request[resource] // WHOLE_DEVICE)))
        for resource, name in self._stock.backed.items():
            if resource in spec.request:
                yield Part(_plain(resource, name, spec.request[resource]), resource)

    def where(self, resource: str) -> Mask:
        """Return the nodes on which devices stand behind a resource, and no device plugin."""
        nodes = self._table.nodes

        def build() -> Mask:
            if resource == _CARDS:
                names = list(self.carded.values())
            else:
                names = [
                    name
                    for name, node in self.as_watched.items()
                    if not node.allocatable.get(resource)
                ]
            mask = nodes.present & False
            mask[[host.row for name in names if (host := nodes.hosts.get(name))]] = True
            return mask

        return nodes.cached((Asks, resource, self._table.version), build)


@lru_cache(maxsize=1024)
def _plain(resource: str, device_class: str, count: int) -> ClaimSpec:
    return ClaimSpec(((DeviceRequest(name=resource, device_class=device_class, count=count),),))


@lru_cache(maxsize=64)
def _whole_cards(count: int) -> DeviceRequest:
    return hami.share("", count)
