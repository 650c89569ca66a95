"""A `ReadWriteOncePod` claim serves one pod in the whole cluster."""

from collections.abc import Iterator

from corral.engine.allocators.volumes.catalog import Gain
from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.volume_base import VolumeFilter
from corral.engine.state.nodes.table import Mask
from corral.engine.state.signals import Topic
from corral.model.volumes import READ_WRITE_ONCE_POD, VolumeClaim


class ExclusiveClaims(VolumeFilter):
    __slots__ = ()
    eviction_helps = EvictionHelps.ANYWHERE

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        for claim in self._taken():
            cause = f"cannot mount ReadWriteOncePod claim {claim.name}, which another pod uses"
            yield cause, self.nodes.present

    def remedies(self) -> Iterator[Topic]:
        return ((Gain.UNUSED_CLAIM, claim.key) for claim in self._taken())

    def _taken(self) -> Iterator[VolumeClaim]:
        for wanted, claim in self.catalog.claims_of(self.pod):
            is_exclusive = wanted.owner is None and READ_WRITE_ONCE_POD in claim.access_modes
            if is_exclusive and claim.key in self.storage.mounts.named:
                yield claim
