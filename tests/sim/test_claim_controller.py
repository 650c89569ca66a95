"""The simulated cluster treats claims as Kubernetes does. No engine takes part."""

import pytest
from msgspec.structs import replace

from corral.engine.actions import AllocateClaim, BindPod, ReleaseClaim
from corral.engine.events import Outcome
from corral.model import hami
from corral.model.devices import Allocation, DeviceClaim, Grant
from corral.model.values import FrozenMap
from tests.engine.hardware import asking, cards, gpus, overcommitted
from tests.engine.harness import Harness

FIRST, SECOND = gpus("n1", 2).devices


@pytest.fixture
def sim():
    sim = Harness()
    sim.node("n1")
    sim.cluster.devices.put(gpus("n1", 2))
    sim.cluster.devices.put(DeviceClaim(namespace="team", name="shared", spec=asking()))
    return sim


def claim_of(sim, pod):
    return sim.cluster.devices.get(DeviceClaim, f"team/{pod.device_claims[0].claim}")


def allocate(sim, pod, device, claim=None):
    allocation = Allocation((Grant("gpu", device.id),))
    claim = claim or claim_of(sim, pod)
    write = AllocateClaim(1, pod, claim=claim, allocation=allocation, devices=(device,))
    return sim.cluster.perform(write).outcome


def test_a_device_can_be_allocated_twice_and_the_oracle_sees_it(sim):
    one, other = sim.pods("job", 2, claims=[asking()])
    assert allocate(sim, one, FIRST) is Outcome.DONE
    assert not overcommitted(sim.cluster)
    assert allocate(sim, other, FIRST) is Outcome.DONE
    assert "has 2 users" in overcommitted(sim.cluster)[0]


def test_an_allocation_can_be_repeated_and_not_replaced(sim):
    pod = sim.pod("a", claims=["shared"])
    outcomes = [allocate(sim, pod, device) for device in (FIRST, FIRST, SECOND)]
    assert outcomes == [Outcome.DONE, Outcome.DONE, Outcome.GONE]
    assert claim_of(sim, pod).consumers == (pod.uid,)


def test_a_shared_claim_is_deallocated_with_its_last_consumer(sim):
    one, other = sim.pods("job", 2, claims=["shared"])
    allocate(sim, one, FIRST)
    allocate(sim, other, FIRST)
    sim.finish("job-0")
    assert (sim.devices("job-0"), sim.devices("job-1")) == ([], ["gpu-0"])
    sim.delete("job-1")
    assert claim_of(sim, one).allocation is None


def test_a_slow_controller_makes_and_deletes_generated_claims_late(sim):
    sim.cluster.devices.delay = 5
    assert sim.pod("a", claims=[asking()]).device_claims[0].claim is None
    sim.cluster.advance(sim.now + 5)
    pod = sim.get("a")
    allocate(sim, pod, FIRST)
    sim.delete("a")
    assert claim_of(sim, pod).allocation
    sim.cluster.advance(sim.now + 5)
    assert claim_of(sim, pod) is None


def test_an_allocation_that_lands_after_its_pod_has_gone_is_taken_back(sim):
    pod = sim.pod("a", claims=["shared"])
    sim.delete("a")
    assert allocate(sim, pod, FIRST) is Outcome.DONE
    assert claim_of(sim, pod).allocation is None


def test_a_release_needs_the_current_version(sim):
    pod = sim.pod("a", claims=["shared"])
    stale = claim_of(sim, pod)
    allocate(sim, pod, FIRST)
    assert sim.cluster.perform(ReleaseClaim(2, pod, stale)).outcome is Outcome.GONE
    assert sim.cluster.perform(ReleaseClaim(3, pod, claim_of(sim, pod))).outcome is Outcome.DONE
    assert claim_of(sim, pod).allocation is None


def test_an_extended_claim_is_created_and_satisfies_the_kubelet(sim):
    pod = sim.pod("a", gpu=1)
    allocate(sim, pod, FIRST, DeviceClaim(namespace="team", name="a-gpu", is_extended=True))
    sim.cluster.perform(BindPod(2, pod, "n1"))
    assert sim.cluster.devices.get(DeviceClaim, "team/a-gpu").owner == pod.uid
    assert sim.placed() == {"a": "n1"}


@pytest.mark.parametrize(("broken", "report"), [(False, ("", "")), (True, ("Attached", "Lost"))])
def test_a_driver_reports_on_binding_conditions(sim, broken, report):
    sim.cluster.devices.attach_delay = 5
    sim.cluster.devices.broken = {str(FIRST.id)} if broken else set()
    pod = sim.pod("a", claims=["shared"])
    allocate(sim, pod, replace(FIRST, conditions=("Attached",), failure_conditions=("Lost",)))
    assert claim_of(sim, pod).awaited == "Attached"
    sim.cluster.advance(sim.now + 5)
    assert (claim_of(sim, pod).awaited, claim_of(sim, pod).failure) == report


def test_cards_lock_their_node_and_can_be_overcommitted(sim):
    sim.cluster.devices.lock_time = 2
    sim.cluster.devices.put(pool := cards("n1", 1))
    share = (Grant("main", pool.devices[0].id, FrozenMap({hami.MEMORY: 9000})),)
    first, second = (BindPod(1, pod, "n1", share) for pod in sim.pods("job", 2))
    assert sim.cluster.perform(first).outcome is Outcome.DONE
    assert sim.cluster.perform(second).outcome is Outcome.THROTTLED
    sim.cluster.advance(sim.now + 2)
    assert sim.cluster.perform(second).outcome is Outcome.DONE
    assert overcommitted(sim.cluster) == ["hami.io/n1/card-0/memory: 18000 of 16000"]
