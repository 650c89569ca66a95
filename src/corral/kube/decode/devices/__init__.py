"""The objects of `resource.k8s.io`: classes, slices, claims and taint rules.

A slice or a claim that cannot be read still becomes a value, which has a `flaw`. A class that
cannot be read raises `DecodeError`.
"""

from collections.abc import Callable
from typing import NamedTuple

from corral.kube.decode.devices.claims import decode_claim, read_claim_spec
from corral.kube.decode.devices.common import WireDeviceObject
from corral.kube.decode.devices.supply import decode_class, decode_slice, decode_taint_rule
from corral.model.devices import DeviceClaim, DeviceClass, DeviceObject, DeviceSlice, TaintRule

__all__ = [
    "API",
    "DEVICE_KINDS",
    "DeviceKind",
    "WireDeviceObject",
    "decode_claim",
    "decode_slice",
    "read_claim_spec",
]

API = "/apis/resource.k8s.io"


class DeviceKind(NamedTuple):
    plural: str
    decode: Callable[[WireDeviceObject], DeviceObject | None]
    value: type[DeviceObject]


DEVICE_KINDS = {
    "DeviceClass": DeviceKind("deviceclasses", decode_class, DeviceClass),
    "DeviceTaintRule": DeviceKind("devicetaintrules", decode_taint_rule, TaintRule),
    "ResourceClaim": DeviceKind("resourceclaims", decode_claim, DeviceClaim),
    "ResourceSlice": DeviceKind("resourceslices", decode_slice, DeviceSlice),
}
"""By the `kind` of a manifest, which `kind.decode(parse(WireDeviceObject, data))` reads."""
