"""The storm, with limits, hints, backfill, maintenance and further dialects of gang."""

from msgspec.structs import replace

from corral.config.values import Backfill
from corral.engine import events
from corral.model.dialects import Dialect, Membership
from corral.model.gangs import PodGroup
from tests.engine.turmoil import random_constraints, random_queues
from tests.storm import storm
from tests.storm.storm import Storm

DIALECTS = [Dialect.VOLCANO, Dialect.KUBERNETES, Dialect.KUEUE, Dialect.JOB]


class TimedStorm(Storm):
    _last_end = 0

    def _submission(self, rng):
        """Hints are as often wrong as right, and some limits cut their pods off."""
        return super()._submission(rng) | {
            "limit": rng.choice([None, None, 10, 100, 900]),
            "expected_runtime": rng.choice([None, None, 4, 40, 600]),
            "disrupts_gang": rng.choice([None, None, True]),
        }

    def do_reload(self, rng):
        self.configure(
            random_queues(rng),
            reservation_timeout=rng.choice([50, 3600]),
            always_placeholders=rng.random() < 0.2,
            backfill=rng.choice([*Backfill, Backfill.PREDICTED]),
            overrun_margin=rng.choice([None, 0, 5]),
        )

    def do_plan_maintenance(self, rng):
        if node := self._pick(rng, self.cluster.nodes.values()):
            delay = rng.choice([None, None, -1, 20, 200, 2000])
            self.cluster.put_node(replace(node, goes_away=delay and self.now + delay))

    def do_lower_limit(self, rng):
        if pod := self._pick(rng, [each for each in self.live() if each.limit and not each.node]):
            self.cluster.update(replace(pod, limit=pod.limit / 2))

    def do_submit_in_dialect(self, rng):
        name, size, dialect = f"set{next(self._names)}", rng.randint(1, 4), rng.choice(DIALECTS)
        if dialect is Dialect.KUEUE:
            member = Membership(dialect=dialect, name=name, size=size)
        else:
            member = Membership(dialect=dialect, name=name, asked=True)
            group = PodGroup(dialect=dialect, namespace="team", name=name, min_member=size)
            self.cluster.put(group, events.PodGroupChanged(group))
        shape = {"cpu": rng.choice([1, 2, 4]), "constraints": random_constraints(rng)}
        self.pods(name, size, member_of=(member,), **shape, **self._submission(rng))

    def check_rest(self):
        """A pod that waits for a node under maintenance learns of other runs a little late."""
        while self.now < self._last_end + 10:
            self.wait(10)
        super().check_rest()

    def step(self):
        if any(isinstance(it, events.PodChanged) and it.pod.ended for it in self.cluster.watch):
            self._last_end = self.now
        super().step()


def play(seed):
    """Even seeds have the features of this file. Odd ones keep a fuller cluster without them."""
    return storm.play(seed, Storm if seed % 2 else TimedStorm)
