"""A node must match the node affinity of the volumes that the pod's claims are bound to."""

from collections.abc import Iterator

import numpy as np

from corral.engine.allocators.volumes.catalog import Gain
from corral.engine.allocators.volumes.supply import label_topics, reachable
from corral.engine.rules.volume_base import VolumeFilter
from corral.engine.state.nodes.table import Mask
from corral.engine.state.signals import Topic
from corral.model.volumes import Volume


class VolumeAffinity(VolumeFilter):
    __slots__ = ()

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        for volume in self._volumes():
            allowed = reachable(self.nodes, volume.affinity)
            if migration := volume.migration:
                is_migrated = self.storage.mounts.migrated.column(migration.plugin)
                allowed = np.where(is_migrated, reachable(self.nodes, migration.affinity), allowed)
            yield f"do not match the node affinity of volume {volume.name}", ~allowed

    def remedies(self) -> Iterator[Topic]:
        for volume in self._volumes():
            yield from label_topics(volume.affinity)
            if migration := volume.migration:
                yield Gain.MIGRATION, migration.plugin
                yield from label_topics(migration.affinity)

    def _volumes(self) -> Iterator[Volume]:
        for _, claim in self.catalog.claims_of(self.pod):
            if volume := self.catalog.volumes.get(claim.volume):
                yield volume
