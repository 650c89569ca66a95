"""Two pods on one node can name the same inline disk only if both uses are shareable."""

from collections.abc import Iterator

from corral.engine.filters.base import Relief
from corral.engine.filters.volume_base import VolumeFilter
from corral.engine.nodes.table import Mask


class DiskConflicts(VolumeFilter):
    __slots__ = ()
    relief = Relief.SAME_NODE

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        in_use = self.storage.mounts.disks
        for disk in self.pod.constraints.disks:
            clashing = (False,) if disk.shareable else (False, True)
            tallies = (in_use.get((disk.kind, disk.identity, each)) for each in clashing)
            if users := [tally.by_node(self.nodes.size) for tally in tallies if tally]:
                yield f"have {disk.kind} disk {disk.identity} in use", sum(users[1:], users[0]) > 0
