"""A CSI driver that sets `preventPodSchedulingIfMissing` must have registered on the node."""

from collections.abc import Iterator

from corral.engine.allocators.volumes.catalog import Gain
from corral.engine.rules.volume_base import VolumeFilter
from corral.engine.state.nodes.table import Mask
from corral.engine.state.signals import Topic
from corral.model.constraints import Constraints
from corral.model.volumes import CsiDriver


class RequiredDrivers(VolumeFilter):
    __slots__ = ()
    remedy = "Run the driver's node plugin on more nodes"

    @staticmethod
    def may_apply(rules: Constraints) -> bool:
        return bool(rules.claims or rules.disks)

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        for driver in self._required():
            yield f"lack CSI driver {driver}", self.storage.mounts.registered.column(driver) == 0

    def remedies(self) -> Iterator[Topic]:
        for driver in self._required():
            yield from ((CsiDriver, driver), (Gain.DRIVER, driver))

    def _required(self) -> list[str]:
        drivers = self.catalog.drivers
        handles = self.storage.mounts.handles_of(self.pod) if drivers else ()
        names = dict.fromkeys(handle.driver for handle in handles)
        return [name for name in names if name in drivers and drivers[name].required_on_node]
