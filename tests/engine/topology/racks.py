"""Blocks of racks of nodes. Node `b0-r1-n2` is in rack `r1` of block `b0`, and has four cores."""

from corral.model.topology import Locality
from tests.engine.backfill.cluster import Busy

LEVELS = ("block", "rack")


def near(**asked):
    return Locality(**{"source": "annotation example.com/near", **asked})


class Racks(Busy):
    def __init__(self, *blocks, queues=None, **options):
        """Each block is the number of nodes in each of its racks."""
        super().__init__(queues, **{"levels": LEVELS, **options})
        for block, racks in enumerate(blocks):
            for rack, size in enumerate(racks):
                labels = {"block": f"b{block}", "rack": f"r{rack}"}
                for number in range(size):
                    self.node(f"b{block}-r{rack}-n{number}", labels=labels)
        self.zero = self.now

    def fill(self, *prefixes, cpu=4, **settings):
        for node in [name for name in self.cluster.nodes if name.startswith(prefixes)]:
            self.pod(f"on-{node}", node=node, cpu=cpu, started=self.now, **settings)
        return self.settle()

    def nodes_of(self, job):
        pods = (pod for pod in self.live() if pod.name.startswith(f"{job}-") and pod.node)
        return [pod.node for pod in pods]

    def racks_of(self, job):
        return sorted({node.rpartition("-")[0] for node in self.nodes_of(job)})
