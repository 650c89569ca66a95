"""Two pods on one node can name the same inline disk only if both uses are shareable."""

from collections.abc import Iterator

from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.volume_base import VolumeFilter
from corral.engine.state.nodes.table import Mask
from corral.model.constraints import Constraints


class DiskConflicts(VolumeFilter):
    __slots__ = ()
    eviction_helps = EvictionHelps.ON_NODE

    @staticmethod
    def may_apply(rules: Constraints) -> bool:
        return bool(rules.disks)

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        in_use = self.storage.mounts.disks
        for disk in self.pod.constraints.disks:
            clashing = (False,) if disk.shareable else (False, True)
            tallies = (in_use.get((disk.kind, disk.identity, each)) for each in clashing)
            if users := [tally.by_node(self.nodes.size) for tally in tallies if tally]:
                yield f"have {disk.kind} disk {disk.identity} in use", sum(users[1:], users[0]) > 0
