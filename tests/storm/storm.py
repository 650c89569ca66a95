"""Every feature at once, on a cluster whose watches and writes cannot be relied on."""

import math
import random
from itertools import cycle

from msgspec.structs import replace

from corral.engine import events
from corral.engine.actions import Write
from corral.engine.events import Outcome, WriteFinished
from corral.model.policies import PriorityClass
from corral.model.volumes import StorageClass, Volume, VolumeClaim
from corral.web.context import Context
from tests.engine.turmoil import Turmoil
from tests.engine.volumes.rig import DRIVER, mounting, on
from tests.storm import insides
from tests.storm.watches import Watches

MOVES = 60


class Storm(Turmoil):
    def __init__(self, seed):
        self.watches = Watches(random.Random(seed))
        self._strays = []
        self._was_standby = cycle([False, True])
        super().__init__(seed)
        self.cluster.storage.topology_label = "zone"
        self.cluster.storage.put(StorageClass(name="local", waits_for_consumer=True))
        self.cluster.storage.put(
            StorageClass(name="dynamic", provisioner=DRIVER, waits_for_consumer=True)
        )
        self.restart()

    def restart(self):
        """A first list is as late as it likes, but whole. The recorder listens, as in service.

        Every other scheduler has been a standby.
        """
        self.watches.forget()
        self.context = Context(lambda: self.now)
        if next(self._was_standby):
            self.brief(self.context.engine)
        self.attach(self.context.engine)
        listing, self.cluster.watch = self.cluster.watch, []
        self.overheard = list(listing)
        *objects, synced = listing
        self._dice.shuffle(objects)
        self.engine.apply([*objects, synced], self.now)

    def overhear(self):
        """A standby has watches of its own, so `step` notes events before it disturbs them."""

    def step(self):
        super().overhear()
        self.cluster.watch[:] = self.watches.carry(list(self.cluster.watch))
        super().step()

    def perform(self, action):
        if isinstance(action, Write) and self._dice.random() < self.fault_rate / 4:
            self._time_out_and_land(action)
        else:
            super().perform(action)

    def _time_out_and_land(self, write):
        def land():
            self._strays.remove(write)
            self.cluster.perform(write)

        self._strays.append(write)
        when = self.now + self._dice.choice([0.05, 2, 150])
        self.cluster.timers.set(object(), when, land)
        self.cluster.watch.append(WriteFinished(write.id, Outcome.UNKNOWN, "timed out"))

    def _is_quiet(self):
        return super()._is_quiet() and not (self._strays or self.watches or self.watches.unruly)

    def do_stall_watches(self, rng):
        self._catch_up()
        self.watches.stall_some()

    def do_heal_watches(self, rng):
        self.watches.heal()
        self.do_step(rng)

    def do_restart(self, rng):
        # No scheduler can know of a binding that its predecessor left on the way.
        self.allow_kubelet_failures |= bool(self._strays)
        super().do_restart(rng)

    def do_submit_with_volumes(self, rng):
        storage, name = self.cluster.storage, f"store{next(self._names)}"
        storage.delay = rng.choice([0, 0, 2, 20])
        for number in range(rng.randint(0, 2)):
            where = on(host=f"n{rng.randrange(5)}")
            storage.put(Volume(name=f"{name}-{number}", storage_class="local", affinity=where))
        kind = rng.choice(["local", "dynamic"])
        storage.put(VolumeClaim(name=name, namespace="team", storage_class=kind))
        self.pods(name, rng.randint(1, 2), constraints=mounting(name), **self._submission(rng))

    def do_protect_class(self, rng):
        guarded = PriorityClass(name="guarded", allow_preemption=rng.random() < 0.5)
        self.cluster.put(PriorityClass, events.PriorityClassChanged(guarded))

    def do_shrink_pod(self, rng):
        large = [each for each in self.live() if each.node and each.request["cpu"] > 1000]
        if (pod := self._pick(rng, large)) and pod not in self.placeholders():
            self.cluster.update(replace(pod, request=type(pod.request)(pod.request, cpu=1000)))

    def do_explain(self, rng):
        uid = self._pick(rng, self.cluster.pods)
        if found := insides.explanation(self.engine, uid, self.now):
            assert found.summary
            start = insides.expected_start(self.engine, uid)
            assert start is None or math.isfinite(start)

    def _submission(self, rng):
        guarded = {"priority_class": "guarded"} if rng.random() < 0.2 else {}
        return super()._submission(rng) | guarded

    def _catch_up(self):
        self._steps = 0
        self.step()

    def calm_down(self):
        self.watches.heal()
        self._catch_up()
        super().calm_down()


def play(seed, kind=Storm):
    """Run one seed. Any breach raises."""
    rng, sim = random.Random(seed), kind(seed)
    # Each seed has its own mix, so that rare combinations are common in some.
    moves = kind.moves()
    weights = [rng.choice([0, 1, 1, 4]) + move.__name__.startswith("do_wait") for move in moves]
    for move in rng.choices(moves, weights, k=MOVES):
        move(sim, rng)
    sim.calm_down()
    sim.drain()
    return sim
