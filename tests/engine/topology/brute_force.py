"""Every placement of a gang on a small tree. It uses nothing of the scheduler."""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

DEPTHS = {"block": 1, "rack": 2, "kubernetes.io/hostname": 3}
CORES = 4


@dataclass
class Problem:
    paths: dict
    """Each node's block, rack and name. None stands for a label that it lacks."""
    residents: dict
    """Each pod's node and cores."""
    members: list
    """The cores of each rank. Only the first may differ from the rest."""
    required: str
    slices: list
    """Levels and sizes."""

    def domain(self, node, level):
        path = self.paths[node][: DEPTHS[level]]
        return (node,) if len(path) == 3 else None if None in path else path

    def share(self, nodes, level):
        domains = {self.domain(node, level) for node in nodes}
        return len(domains) == 1 and None not in domains

    def keeps_levels(self, nodes):
        runs = [(nodes, self.required)] * bool(self.required)
        for level, size in self.slices:
            runs += [(nodes[at : at + size], level) for at in range(0, len(nodes), size)]
        return all(self.share(*each) for each in runs)

    def has_room(self, nodes, without=()):
        used = Counter()
        others = (each for name, each in self.residents.items() if name not in without)
        for node, cores in (*others, *zip(nodes, self.members, strict=True)):
            used[node] += cores
        return max(used.values()) <= CORES

    def placements(self, without=()):
        """Ranks in the order of paths lose nothing: whole slices are then neighbours."""
        names = sorted(self.paths, key=lambda name: str(self.paths[name]))
        size = len(self.members)
        if len(set(self.members)) == 1:
            every = combinations_with_replacement(names, size)
        else:
            rests = combinations_with_replacement(names, size - 1)
            every = ((first, *rest) for first, rest in product(names, rests))
        return (it for it in every if self.has_room(it, without) and self.keeps_levels(it))

    def can_start(self, without=()):
        return any(self.placements(without))

    def span(self, nodes):
        return tuple(len({self.domain(node, level) for node in nodes}) for level in DEPTHS)
