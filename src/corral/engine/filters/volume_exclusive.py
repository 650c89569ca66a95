"""A `ReadWriteOncePod` claim serves one pod in the whole cluster."""

from collections.abc import Iterator

from corral.engine.filters.base import Relief
from corral.engine.filters.volume_base import VolumeFilter
from corral.engine.nodes.table import Mask
from corral.engine.signals import Topic
from corral.engine.volumes.catalog import Gain
from corral.model.volumes import READ_WRITE_ONCE_POD, VolumeClaim


class ExclusiveClaims(VolumeFilter):
    __slots__ = ()
    relief = Relief.ANY_NODE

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
