"""In-tree volume sources, which pods and PersistentVolumes spell alike."""

from collections.abc import Iterator, Sequence

from msgspec import field

from corral.kube.decode.wire import Wire, in_order
from corral.model.volumes import MIGRATED_DRIVERS, Disk, Handle


class _ById(Wire):
    volume_id: str = field(default="", name="volumeID")


class _Gce(Wire):
    pd_name: str = ""
    read_only: bool = False


class _Azure(Wire):
    disk_uri: str = field(default="", name="diskURI")


class _Iscsi(Wire):
    iqn: str = ""
    read_only: bool = False


class _Rbd(Wire):
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class WireSources(Wire):
    aws_elastic_block_store: _ById | None = None
    gce_persistent_disk: _Gce | None = None
    azure_disk: _Azure | None = None
    cinder: _ById | None = None
    portworx_volume: _ById | None = None
    iscsi: _Iscsi | None = None
    rbd: _Rbd | None = None


def read_disks(volumes: Sequence[WireSources]) -> tuple[Disk, ...]:
    disks = {disk for volume in volumes for disk in _disks(volume)}
    return in_order(disks) if disks else ()


def read_migrated(wire: WireSources, zones: str = "") -> tuple[str, Handle] | None:
    """Return the in-tree plugin of a volume that a CSI driver now attaches, and its handle."""
    if ebs := wire.aws_elastic_block_store:
        plugin, name = "aws-ebs", ebs.volume_id.rpartition("/")[2]  # Perhaps aws://zone/name.
    elif gce := wire.gce_persistent_disk:
        plugin, name = "gce-pd", f"projects/UNSPECIFIED/{_gce_location(zones)}/disks/{gce.pd_name}"
    elif wire.azure_disk:
        plugin, name = "azure-disk", wire.azure_disk.disk_uri
    elif wire.cinder:
        plugin, name = "cinder", wire.cinder.volume_id
    elif wire.portworx_volume:
        plugin, name = "portworx-volume", wire.portworx_volume.volume_id
    else:
        return None
    plugin = f"kubernetes.io/{plugin}"
    return plugin, Handle(MIGRATED_DRIVERS[plugin], name)


def _gce_location(zones: str) -> str:
    first, several, _ = zones.partition("__")
    return f"regions/{first.rpartition('-')[0]}" if several else f"zones/{first or 'UNSPECIFIED'}"


def _disks(wire: WireSources) -> Iterator[Disk]:
    if migrated := read_migrated(wire):
        _, handle = migrated
        if ebs := wire.aws_elastic_block_store:
            yield Disk("EBS", ebs.volume_id, False, handle)
        elif gce := wire.gce_persistent_disk:
            yield Disk("GCE", gce.pd_name, gce.read_only, handle)
        else:
            yield Disk(handle.driver, handle.id, True, handle)
    elif iscsi := wire.iscsi:
        yield Disk("iSCSI", iscsi.iqn, iscsi.read_only)
    elif rbd := wire.rbd:
        # Images are the same if they have any one monitor in common.
        for monitor in rbd.monitors:
            yield Disk("RBD", f"{rbd.pool}/{rbd.image} at {monitor}", rbd.read_only)
