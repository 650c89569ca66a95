"""The claims as the watch last showed them, the pods that name each, and what those then ask for.

A change to a claim is the topic `(DeviceClaim, its key)`.
"""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from corral.engine.allocators.devices.bookings import Booking, Bookings
from corral.engine.allocators.devices.stock import Stock
from corral.engine.allocators.volumes.catalog import Index
from corral.engine.state.signals import Signals
from corral.model.constraints import Constraints
from corral.model.devices import MAX_CONSUMERS, ClaimSpec, DeviceClaim, Grant, PodClaim
from corral.model.pods import Pod
from corral.model.quantity import DEVICE_CLASS
from corral.model.resources import Resources, add
from corral.model.values import FrozenMap

_Tokens = tuple[ClaimSpec | str, ...]
_MAX_PRICES = 4096


class Claims:
    def __init__(self, bookings: Bookings, stock: Stock, signals: Signals) -> None:
        self._bookings = bookings
        self._stock = stock
        self._signals = signals
        self.by_key: dict[str, DeviceClaim] = {}
        """One for extended resources is under `extended_key`, whatever its name."""
        self.pods: dict[str, Pod] = {}
        """By uid, those that ask for devices by name, as the watch showed them."""
        self.ended: dict[str, Pod] = {}
        """By uid, the pods of ours that have ended, and had a claim for extended resources."""
        self.named_by: Index[str, str] = Index()
        self.releasing: set[str] = set()
        self.changed: dict[str, None] = {}
        """Keys of claims that, or whose pods, have changed. `DeviceIntake` empties it."""
        self.repriced: dict[str, None] = {}
        """Likewise the uids of pods that may now ask for something else."""
        self.displaced: list[Booking] = []
        """Likewise the bookings that their claims have contradicted."""
        self._aliases: dict[str, str] = {}
        self._prices: dict[object, tuple[Resources, Constraints]] = {}

    def set(self, name: str, new: DeviceClaim | None) -> None:
        key = self._aliases.pop(name, name)
        if new is not None and new.is_extended and new.owner:
            # A second one for the same pod is left under its own name, so its devices count too.
            own = extended_key(new.owner)
            if key == own or own not in self.by_key:
                key = self._aliases[name] = own
        old = self.by_key.pop(key, None)
        if new is not None:
            self.by_key[key] = new
        if old is None or new is None or self._ends_release(old, new):
            self.releasing.discard(key)
        self._book(key, old, new)
        self.note_change(key)

    def _ends_release(self, old: DeviceClaim, new: DeviceClaim) -> bool:
        """A waiting pod's claim for extended resources loses its finalizer, and only then goes."""
        is_halfway = new.is_extended and old.is_protected and not new.is_protected
        return old.version != new.version and (not is_halfway or new.owner in self.ended)

    def note_change(self, key: str) -> None:
        self.changed[key] = None
        self.repriced.update(self.named_by.get(key, {}))
        self._signals.fire((DeviceClaim, key))

    def follow(self, spec: Pod) -> None:
        """Take in a version of a pod that has not ended."""
        old, self.pods[spec.uid] = self.pods.get(spec.uid), spec
        if old is None or old.device_claims != spec.device_claims:
            self._link(old, -1)
            self._link(spec, 1)
        elif old.node != spec.node:
            self.changed.update(dict.fromkeys(keys_of(spec)))

    def note_end(self, spec: Pod) -> None:
        if spec.has_extended_claim and spec.submission:
            self.ended[spec.uid] = spec
            self.changed[extended_key(spec.uid)] = None

    def forget(self, uid: str) -> None:
        self._link(self.pods.pop(uid, None), -1)
        self.repriced.pop(uid, None)

    def of(self, spec: Pod) -> Iterator[tuple[str, DeviceClaim]]:
        """Yield those of a pod's claims that exist, with their keys."""
        for key in keys_of(spec):
            if (claim := self.by_key.get(key)) is not None:
                yield key, claim

    def problem(self, spec: Pod) -> str | None:
        """Say why a pod cannot use its claims on any node."""
        for wanted in spec.device_claims:
            if fact := self._flaw(spec, wanted):
                # The pods of one job wait together, so the words must be true of each.
                return f"claim {wanted.name if wanted.is_generated else wanted.claim} {fact}"
        return None

    def is_being_made(self, spec: Pod) -> bool:
        """Whether a pod only waits for Kubernetes to follow its template, as each does at first."""
        entries = (it for it in spec.device_claims if it.is_generated)
        return any(f"{spec.namespace}/{it.claim}" not in self.by_key for it in entries)

    def priced(self, spec: Pod) -> Pod:
        """Return a pod whose request has its devices, and whose constraints tell its claims."""
        tokens: list[ClaimSpec | str] = []
        counted: list[ClaimSpec] = []
        if spec.node is None and (problem := self.problem(spec)):
            tokens.append(f"{spec.namespace}: {problem}")
        for key, claim in () if tokens else self.of(spec):
            booking = self._bookings.by_claim.get(key)
            is_pinned = spec.node is None and booking and (booking.is_stored or booking.is_sent)
            # Who pays for a shared claim is only known when the first pod is placed.
            if is_pinned or len(self.named_by[key]) > 1:
                tokens.append(key)
            else:
                tokens.append(claim.spec)
                counted.append(claim.spec)
        basis = (spec.request, spec.constraints, *tokens, self._stock.version)
        if basis not in self._prices:
            if len(self._prices) >= _MAX_PRICES:
                self._prices.clear()
            self._prices[basis] = self._price(spec, tuple(tokens), counted)
        request, constraints = self._prices[basis]
        return replace(spec, request=request, constraints=constraints)

    def _price(
        self, spec: Pod, tokens: _Tokens, counted: list[ClaimSpec]
    ) -> tuple[Resources, Constraints]:
        request = dict(spec.request)
        for name in classes_in(spec.request):
            if not self._stock.is_local(name):
                tokens += (f"{request.pop(DEVICE_CLASS + name)} of {name}",)
        for each in counted:
            add(request, self._stock.price(each))
        return FrozenMap(request), replace(spec.constraints, devices=tokens)

    def _flaw(self, spec: Pod, wanted: PodClaim) -> str | None:
        claim = self.by_key.get(key := f"{spec.namespace}/{wanted.claim}")
        if claim is None or wanted.claim is None:
            return (
                "has not been made from its template" if wanted.is_generated else "does not exist"
            )
        if claim.is_deleting:
            return "is being deleted"
        if wanted.is_generated and claim.owner != spec.uid:
            return "was not made for this pod"
        if claim.flaw:
            return f"cannot be used: {claim.flaw}"
        if key in self.releasing:
            return "is giving back devices that it could not use"
        if len(claim.consumers) >= MAX_CONSUMERS and spec.uid not in claim.consumers:
            return f"has {MAX_CONSUMERS} pods already, which is the most"
        return None

    def _link(self, spec: Pod | None, sign: int) -> None:
        for key in keys_of(spec) if spec else ():
            assert spec is not None
            (self.named_by.link if sign > 0 else self.named_by.unlink)(key, spec.uid)
            self.changed[key] = None
            if len(pods := self.named_by.get(key, {})) == (2 if sign > 0 else 1):
                self.repriced.update(pods)

    def _book(self, key: str, old: DeviceClaim | None, new: DeviceClaim | None) -> None:
        """Whatever a claim stores is the truth, whoever wrote it."""
        bookings, stored = self._bookings, new.allocation if new else None
        booking = bookings.by_claim.get(key)
        if booking is not None:
            is_same_claim = new is not None and (old is None or old.uid == new.uid)
            if stored is None and is_same_claim and not booking.is_stored:
                return
            if not (stored and _same(stored.grants, booking.allocation.grants)):
                del bookings.by_claim[key]
                booking.is_stored = booking.is_sent = False
                booking.is_withdrawn = True
                bookings.refresh(booking)
                self.displaced.append(booking)
                booking = None
        if new is not None and stored is not None:
            if booking is None:
                classes = {it.name: it.device_class for each in new.spec.requests for it in each}
                booking = bookings.by_claim[key] = bookings.make(key, stored, classes)
                booking.order = dict.fromkeys(new.consumers)
            booking.is_stored, booking.is_sent = True, False
            bookings.refresh(booking)


def extended_key(uid: str) -> str:
    return f" {uid}"


def keys_of(spec: Pod) -> list[str]:
    return list({f"{spec.namespace}/{it.claim}": None for it in spec.device_claims if it.claim})


@lru_cache(maxsize=4096)
def classes_in(request: Resources) -> tuple[str, ...]:
    return tuple(it.removeprefix(DEVICE_CLASS) for it in request if it.startswith(DEVICE_CLASS))


def _same(first: tuple[Grant, ...], second: tuple[Grant, ...]) -> bool:
    """The names of requests are left out, as those for extended resources are not ours."""

    def uses(grants: tuple[Grant, ...]) -> Counter[object]:
        return Counter((it.device, it.consumed, it.admin_access) for it in grants)

    return first == second or uses(first) == uses(second)
