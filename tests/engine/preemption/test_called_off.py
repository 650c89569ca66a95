"""An eviction that has failed is not repeated once nobody needs the room."""

import pytest

from corral.engine.actions import EvictPod
from corral.engine.events import Outcome, WriteFinished
from tests.engine.preemption.scenes import Scene


@pytest.mark.parametrize("outcome", [Outcome.UNKNOWN, Outcome.THROTTLED])
@pytest.mark.parametrize("in_flight", [False, True], ids=["between attempts", "in flight"])
@pytest.mark.parametrize("asker", ["is deleted", "finds other room"])
def test_the_victim_is_spared(outcome, in_flight, asker):
    sim = Scene(nodes=2)
    sim.occupy("cheap", cpu=4, priority=-5)
    sim.occupy("other", cpu=4, node="n2")
    sim.answer_evictions("hold" if in_flight else outcome)
    sim.ask(cpu=4)
    attempts = len(sim.sent(EvictPod))
    assert attempts

    if asker == "is deleted":
        sim.delete("ask")
    else:
        sim.finish("other-0")
    sim.settle()
    while sim.held:
        sim.cluster.watch.append(WriteFinished(sim.held.pop().id, outcome))
    sim.release()
    assert not sim.wait(1).core.tree.root.leaving
    assert (sim.wait(100).victims(), len(sim.sent(EvictPod))) == ([], attempts)
