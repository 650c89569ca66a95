"""Each claim that waits for its first consumer needs a volume on the node, existing or new."""

from collections.abc import Iterable, Iterator

import numpy as np

from corral.engine.allocators.volumes.supply import Match, reachable
from corral.engine.reasons import Reason, VolumeProblem
from corral.engine.rules.volume_base import VolumeFilter
from corral.engine.state.nodes.table import Mask
from corral.engine.state.signals import Topic


class VolumeBinding(VolumeFilter):
    __slots__ = ()

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        if problem := self.catalog.obstacle(self.pod):
            yield f"are of no use while {problem}", self.nodes.present
        elif claims := self.catalog.delayed_claims(self.pod):
            for match in self.storage.supply.matches(claims):
                yield from self._judge(match)

    def obstacle(self) -> tuple[Reason, Iterable[Topic]] | None:
        problem = self.catalog.obstacle(self.pod)
        return (VolumeProblem(problem), list(self.catalog.topics(self.pod))) if problem else None

    def remedies(self) -> Iterator[Topic]:
        for claim in self.catalog.delayed_claims(self.pod):
            yield from self.storage.supply.topics(claim)

    def _judge(self, match: Match) -> Iterator[tuple[str, Mask]]:
        supply, claim, lacking = self.storage.supply, match.claim, ~match.found
        storage_class = self.catalog.classes[claim.storage_class]
        if match.node and not match.shared:
            lacking = self._named([match.node])
            yield f"are not node {match.node}, which claim {claim.name} is tied to", ~lacking
        if match.volume and (match.final or not storage_class.provisions):
            yield f"cannot reach volume {match.volume.name} of claim {claim.name}", lacking
        elif not storage_class.provisions:
            yield f"have no free volume for claim {claim.name}", lacking
        else:
            allowed = reachable(self.nodes, storage_class.topologies)
            where = f"the allowed topologies of storage class {storage_class.name}"
            yield f"are outside {where}", lacking & ~allowed
            if match.shared:
                return
            full = lacking & allowed & ~supply.with_capacity(claim)
            yield f"have too little storage capacity for claim {claim.name}", full
            if not match.node and (refused := supply.refused.get(claim.key)):
                cause = f"were turned down by the provisioner of claim {claim.name}"
                yield cause, lacking & self._named(refused)

    def _named(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(self.nodes.size, dtype=np.bool_)
        mask[[host.row for name in names if (host := self.nodes.hosts.get(name))]] = True
        return mask
