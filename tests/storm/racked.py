"""The storm, on nodes in zones and racks, with pods that ask to be close together."""

import sys
from collections import defaultdict

from corral.model.topology import HOSTNAME, Locality, Slice
from tests.storm import storm
from tests.storm.rest import Rest
from tests.storm.timed import TimedStorm
from tests.storm.witness import gang_of
from tests.support.seeds import main

LEVELS = ("zone", "rack")
LOCALITIES = [
    None,
    Locality(),
    Locality(preferred="rack"),
    Locality(preferred=HOSTNAME),
    Locality(required="zone", preferred="rack"),
    Locality(required="rack"),
    Locality(required=HOSTNAME),
    Locality(slices=(Slice("rack", 2),)),
    Locality(required="row"),
]


class RackedRest(Rest):
    def _could_start(self, pods, gang=None):
        """Whether a required level can be met is left to the comparison with brute force."""
        asked = (pod.submission.locality for pod in (*pods, *self.gangs.get(gang, ())))
        is_bound = any(each and (each.required or each.slices) for each in asked)
        return not is_bound and super()._could_start(pods, gang)


class RackedStorm(TimedStorm):
    rest = RackedRest

    def __init__(self, seed):
        self._paths = {}
        self._keeps_labels = seed % 2
        super().__init__(seed)

    def configure(self, queues=None, **options):
        super().configure(queues, levels=LEVELS, **options)

    def node(self, name, *, labels, **settings):
        rack = self._dice.choice([{}, *[{"rack": "r0"}] * 3, {"rack": "r1"}])
        if not (self._keeps_labels and name in self._paths):
            self._paths[name] = labels | rack
        super().node(name, labels=self._paths[name], **settings)

    def check_rest(self):
        super().check_rest()
        domains = defaultdict(set)
        for pod in self.live() if self._keeps_labels else ():
            asked = pod.submission and pod.submission.locality
            if asked and asked.required and pod.submission.groups and pod.node:
                path = [*map(self._paths[pod.node].get, LEVELS), pod.node]
                path = path[: (*LEVELS, HOSTNAME).index(asked.required) + 1]
                assert asked.required == HOSTNAME or all(path), f"{pod} is in no domain"
                domains[gang_of(pod)].add(tuple(path))
        assert all(len(each) == 1 for each in domains.values()), f"a level is broken: {domains}"

    def _submission(self, rng):
        return super()._submission(rng) | {"locality": rng.choice(LOCALITIES)}


def play(seed):
    return storm.play(seed, RackedStorm)


if __name__ == "__main__":
    sys.exit(main("storm.racked", play))
