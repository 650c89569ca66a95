"""A node's CSI drivers must be able to attach the volumes that the pod adds."""

from collections.abc import Iterator

import numpy as np

from corral.engine.allocators.volumes.catalog import Gain, Index
from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.volume_base import VolumeFilter
from corral.engine.state.nodes.table import Mask
from corral.engine.state.signals import Topic
from corral.model.constraints import Constraints
from corral.model.volumes import Handle


class AttachLimits(VolumeFilter):
    """A volume that a pod on the node mounts costs nothing. One that is only attached does."""

    __slots__ = ()
    eviction_helps = EvictionHelps.ON_NODE

    @staticmethod
    def may_apply(rules: Constraints) -> bool:
        return bool(rules.claims or rules.disks)

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        mounts, size = self.storage.mounts, self.nodes.size
        for driver, handles in self._limited().items():
            added = np.full(size, len(handles))
            for handle in handles:
                if tally := mounts.mounted.get(handle):
                    added -= tally.by_node(size) > 0
            over = mounts.counts.column(driver) + added > mounts.limits.column(driver)
            yield f"cannot attach enough volumes of driver {driver}", over & (added > 0)

    def remedies(self) -> Iterator[Topic]:
        for driver, handles in self._limited().items():
            yield Gain.ATTACH_SLOT, driver
            yield from ((Gain.MOUNTED, handle) for handle in handles)

    def _limited(self) -> Index[str, Handle]:
        """Return the pod's volumes by driver, for the drivers that have a limit anywhere."""
        mounts = self.storage.mounts
        by_driver: Index[str, Handle] = Index()
        if mounts.limits:
            for handle in mounts.handles_of(self.pod):
                if handle.driver in mounts.limits:
                    by_driver.link(handle.driver, handle)
        return by_driver
