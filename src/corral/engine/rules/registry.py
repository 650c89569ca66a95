"""Every filter but those of `static.py`. Explanations follow this order."""

from corral.engine.rules.base import PodFilter
from corral.engine.rules.device_quota import DeviceQuota
from corral.engine.rules.devices import DeviceMatch, FreeDevices
from corral.engine.rules.domains import Domains
from corral.engine.rules.maintenance import Maintenance
from corral.engine.rules.pod_affinity import PodAffinity, PodAntiAffinity
from corral.engine.rules.ports import HostPorts
from corral.engine.rules.spread import SpreadKeys, SpreadSkew
from corral.engine.rules.volume_affinity import VolumeAffinity
from corral.engine.rules.volume_binding import VolumeBinding
from corral.engine.rules.volume_disks import DiskConflicts
from corral.engine.rules.volume_drivers import RequiredDrivers
from corral.engine.rules.volume_exclusive import ExclusiveClaims
from corral.engine.rules.volume_limits import AttachLimits
from corral.engine.rules.volume_zone import VolumeZone

POD_FILTERS: tuple[type[PodFilter], ...] = (
    Maintenance,
    Domains,
    HostPorts,
    VolumeAffinity,
    VolumeZone,
    VolumeBinding,
    RequiredDrivers,
    ExclusiveClaims,
    DiskConflicts,
    AttachLimits,
    DeviceMatch,
    PodAffinity,
    PodAntiAffinity,
    SpreadKeys,
    SpreadSkew,
    DeviceQuota,
    FreeDevices,
)
