"""The storm, with an operator's orders, remembered use, shields and preemption within queues."""

import sys

import yaml

from corral.engine.actions import BindPod, EvictPod
from corral.service import checkpoint
from tests.engine.operated import Operated
from tests.engine.turmoil import LEAVES
from tests.storm import insides, storm
from tests.storm.rest import Rest
from tests.storm.timed import TimedStorm
from tests.storm.witness import is_placeholder
from tests.support.seeds import main

SHIELD = 8
QUEUES = [*LEAVES, "root", "root.p", "root.dyn"]


def is_stopped(orders, engine, uid):
    """Whether an order that has been accepted names a pod's application, or a queue above it."""
    path = f"{insides.queue_of(engine, uid)}."
    return any(
        order.name == insides.application_id(engine, uid)
        if order.verb == "hold"
        else order.verb == "pause" and path.startswith(f"{order.name}.")
        for order in orders
        if order.answer and not order.refused
    )


class RuledRest(Rest):
    orders = ()

    def _could_start(self, pods, gang=None):
        concerned = (*pods, *self.gangs.get(gang, ()))
        is_free = not any(is_stopped(self.orders, self.engine, pod.uid) for pod in concerned)
        return is_free and super()._could_start(pods, gang)

    def _check_rooms(self):
        super()._check_rooms()
        for pod in (*(room.pod for room in self.rooms), *filter(is_placeholder, self.live)):
            assert not is_stopped(self.orders, self.engine, pod.uid), f"room is kept for {pod}"


class RuledStorm(Operated, TimedStorm):
    def __init__(self, seed):
        self._shields = seed % 2
        self._had_room = set()
        super().__init__(seed)

    def rest(self, cluster, witness):
        rest = RuledRest(cluster, witness)
        rest.orders = self.orders
        return rest

    def configure(self, queues=None, **options):
        document = yaml.safe_load(queues) if queues else None
        if document:
            document["partitions"][0]["queues"][0]["properties"] = {
                "corral.fairshare.halflife": self._dice.choice(["0s", "5s", "1h", "1h"]),
                "corral.preemption.inqueue": self._dice.choice(["true", "false"]),
                "corral.preemption.minruntime": f"{SHIELD * self._shields}s",
            }
        super().configure(document and yaml.safe_dump(document), **options)

    def restart(self):
        use = checkpoint.encode_use(self.view.past_use.recollection(self.now))
        super().restart()
        self.engine.apply([checkpoint.decode_use(use)], self.now)

    def do_add_daemon(self, rng):
        if not self._shields:  # Their victims could not be told from the others.
            super().do_add_daemon(rng)

    def do_order_application(self, rng):
        waiting = [pod.uid for pod in self.live() if not pod.node]
        if name := insides.application_id(self.engine, self._pick(rng, waiting)):
            verb = rng.choice(["hold", "boost", "move"])
            self.order(verb, name, by=rng.choice([0, -3, 7]), queue=rng.choice(QUEUES))

    do_order_more = do_order_application

    def do_pause(self, rng):
        self.order("pause", rng.choice(QUEUES))

    def do_undo(self, rng):
        if order := self._pick(rng, [it for it in self.orders if it.verb in ("hold", "pause")]):
            self.order("release" if order.verb == "hold" else "resume", order.name)

    def step(self):
        # By name, as a placeholder's room is set aside before it has a uid.
        self._had_room = {room.pod.name for room in insides.rooms(self.engine)}
        super().step()

    def perform(self, action):
        is_repeated = action in self.actions  # A write in doubt is sent until it is settled.
        if isinstance(action, BindPod) and not (is_repeated or action.pod.name in self._had_room):
            is_barred = is_stopped(self.view.controls, self.engine, action.pod.uid)
            assert not is_barred, f"{action.pod} starts against an order"
        if isinstance(action, EvictPod) and self._shields and not action.pod.submission.placeholder:
            assert self.now >= (action.pod.started or 0) + SHIELD, f"{action.pod} is too young"
        super().perform(action)

    def drain(self):
        for order in self.orders:
            if order.verb == "pause":
                self.order("resume", order.name)
        self.calm_down()
        super().drain()
        assert not self.orders


def play(seed):
    return storm.play(seed, RuledStorm)


if __name__ == "__main__":
    sys.exit(main("storm.ruled", play))
