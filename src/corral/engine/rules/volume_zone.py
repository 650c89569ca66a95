"""A node that has a zone or a region must be in those that its volumes' labels list."""

from collections.abc import Iterator

import numpy as np

from corral.engine.rules.volume_base import VolumeFilter
from corral.engine.state.nodes.table import Mask
from corral.engine.state.signals import Topic, node_label
from corral.model.selectors import Operator, Requirement
from corral.model.volumes import OLD_REGION, OLD_ZONE, REGION, ZONE

_CURRENT_LABEL = {ZONE: ZONE, REGION: REGION, OLD_ZONE: ZONE, OLD_REGION: REGION}


class VolumeZone(VolumeFilter):
    __slots__ = ()

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        for wanted, claim in self.catalog.claims_of(self.pod):
            volume = self.catalog.volumes.get(claim.volume)
            # kube-scheduler does not look at the labels of an ephemeral volume.
            if volume is None or not volume.labels or wanted.owner is not None:
                continue
            for key in _CURRENT_LABEL:
                # A list with an empty entry counts as no label at all.
                if all(values := tuple(volume.labels.get(key, "").split("__"))):
                    where = Requirement(key, Operator.IN, values)
                    yield f"are outside {where} of volume {volume.name}", self._outside(where)

    def remedies(self) -> Iterator[Topic]:
        return map(node_label, _CURRENT_LABEL)

    def _outside(self, where: Requirement) -> Mask:
        nodes = self.nodes

        def build() -> Mask:
            has = {key: nodes.label(key).codes != 0 for key in _CURRENT_LABEL}
            fallback = Requirement(_CURRENT_LABEL[where.key], Operator.IN, where.values)
            inside = np.where(has[where.key], nodes.satisfying(where), nodes.satisfying(fallback))
            outside: Mask = np.logical_or.reduce(list(has.values())) & ~inside
            return outside

        return nodes.cached((VolumeZone, where), build)
