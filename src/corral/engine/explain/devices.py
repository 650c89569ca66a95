"""A node's devices, and who has them."""

from corral.engine.allocators.devices.bookings import Booking, shares
from corral.engine.allocators.devices.devices import Devices
from corral.engine.allocators.devices.table import Slot, reaches
from corral.engine.explain.report import Record
from corral.engine.state.nodes.table import Host
from corral.model.devices import Version
from corral.model.quantity import WHOLE_DEVICE


class DeviceUser(Record):
    claim: str | None
    """As `namespace/name`. None for a share of HAMi's, and for a hold."""
    pods: list[str]
    """As `namespace/name`. A claim can have devices and no pod."""
    uids: list[str]
    share: int
    """In thousandths of the device. Admin access takes none."""
    is_held: bool
    """The device is only set aside, and may still have another user."""


class DeviceState(Record):
    id: str
    name: str
    is_networked: bool
    is_shareable: bool
    attributes: dict[str, str]
    taints: list[str]
    used: int
    """In thousandths, of the capacity that is scarcest, and without holds."""
    users: list[DeviceUser]


def devices_on(devices: Devices, host: Host) -> list[DeviceState]:
    return [_state(devices, slot) for slot in devices.table.on(host)]


def pool_problems(devices: Devices, host: Host) -> list[str]:
    return [
        f"pool {pool.title} {pool.flaw or 'is incomplete'}"
        for pool in devices.table.troubled
        if any(reaches(place, host.node) for place in pool.places)
    ]


def _state(devices: Devices, slot: Slot) -> DeviceState:
    device, bookings = slot.device, devices.bookings.users_of([slot.device.id])
    in_use = [it for booking in bookings if not booking.is_held for it in _parts(booking, slot)]
    # A whole device is one figure, and a share has one for each capacity.
    used = max(map(sum, zip(*in_use, strict=False)), default=0)
    attributes = {
        name: value.text if isinstance(value, Version) else str(value)
        for name, value in device.attributes.items()
    }
    return DeviceState(
        str(device.id), device.id.name, not device.node, device.is_shareable, attributes,
        list(map(str, slot.taints)), min(used, WHOLE_DEVICE),
        [_user(devices, booking, slot) for booking in bookings],
    )  # fmt: skip


def _user(devices: Devices, booking: Booking, slot: Slot) -> DeviceUser:
    claim = devices.claims.by_key.get(booking.key)
    pods = [pod.spec for pod in booking.pods if pod.spec.uid not in devices.asks.stand_ins]
    share = sum(map(max, _parts(booking, slot)))
    uids = [pod.uid for pod in pods]
    return DeviceUser(
        claim.key if claim else None, list(map(str, pods)), uids, share, booking.is_held
    )


def _parts(booking: Booking, slot: Slot) -> list[list[int]]:
    return [
        shares(grant.consumed, slot.device.capacity)
        for grant in booking.allocation.grants
        if grant.device == slot.device.id and not grant.admin_access
    ]
