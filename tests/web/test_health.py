import asyncio

import pytest

from corral.engine.actions import BindPod
from corral.engine.events import Outcome, Synced
from corral.web.health import BrokenInvariantError
from tests.engine.devices.rig import GPU_CLASS, GPUS, networked
from tests.support.waiting import eventually
from tests.support.web import WebHarness, open_site

ROUTE = "/ws/v1/scheduler/healthcheck"


def busy(**options):
    h = WebHarness(**options)
    h.nodes(2)
    h.pods("job", 3)
    return h


def failed(h):
    return [(each.name, each.diagnosis) for each in h.context.health.checks if not each.succeeded]


async def test_there_is_no_result_before_the_cluster_has_been_read():
    h = busy()
    h.cluster.watch.remove(Synced())
    async with open_site(h) as site:
        await site.get(ROUTE, 404)


async def test_devices_that_are_on_no_node_count_towards_the_capacity():
    h = busy()
    h.cluster.devices.put(GPU_CLASS)
    h.cluster.devices.put(networked(2))
    assert h.settle().view.nodes.capacity[GPUS] == 2000
    await h.context.health.check()
    assert failed(h) == []


async def test_a_failing_binding_is_unhealthy_only_while_it_lasts_and_an_overfull_node_never():
    h = busy(health_check_interval=0.01)
    h.pod("intruder", foreign=True, node="n1", cpu=9)
    h.intercept = lambda write: Outcome.REFUSED if isinstance(write, BindPod) else None
    async with open_site(h) as site:
        assert (await site.get(ROUTE))["Healthy"] is False
        [(name, diagnosis)] = failed(h)
        assert name == "Scheduling errors"
        assert diagnosis.startswith("Pods that cannot be bound: 3. team/job-0: binding to node")
        h.release()
        h.wait(10)
        await eventually(lambda: not failed(h))
        assert (await site.get(ROUTE))["Healthy"] is True


@pytest.mark.parametrize(
    ("damage", "name", "subject"),
    [
        (lambda h: h.core.cluster.nodes.hosts["n2"].used.update(cpu=1), "Consistency", "host n2"),
        (lambda h: h.core.cluster.nodes.hosts["n2"].used.update(cpu=-1), "Negative", "host n2"),
        (lambda h: h.core.cluster.nodes.capacity.update(cpu=1), "Consistency", "partition"),
        (lambda h: h.core.tree.root.used.update(cpu=-1), "Negative", "partition"),
        (lambda h: h.application("job-0").used.clear(), "Orphan allocation on app", "team/job"),
        (lambda h: h.application("job-0").pods.clear(), "Orphan allocation on node", "host n"),
    ],
)
async def test_a_broken_invariant_is_recorded_and_raised(damage, name, subject):
    h = busy(health_check_interval=0.001).settle()
    damage(h)
    with pytest.raises(BrokenInvariantError, match=subject):
        await asyncio.wait_for(h.context.health.run(), 20)
    [(found, diagnosis)] = failed(h)
    assert found.startswith(name)
    assert subject in diagnosis
