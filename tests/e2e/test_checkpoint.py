"""Past run times outlast a scheduler, in a ConfigMap of the real API server."""

import json

import pytest
from structlog.testing import capture_logs

from corral.service import checkpoint
from tests.e2e.test_faults import documented_account
from tests.support.cluster import open_cluster
from tests.support.manifests import config_map, node, pod
from tests.support.replicas import until_leading
from tests.support.scheduler import scheduler_for

STORED = config_map({}, name=checkpoint.NAME)
KEYS_OF_A_RUN = 2


async def run_to_its_end(cluster, name):
    """The node has room for one pod, so the next one's binding shows that the end was seen."""
    await cluster.node_of(await cluster.create(pod(name, duration="1s")))
    await cluster.node_of(await cluster.create(pod(f"{name}-next")))
    await cluster.patch(f"{name}-next", {"status": {"phase": "Failed"}}, subresource="status")


async def stored_runs(cluster):
    return json.loads((await cluster.get(STORED))["data"][checkpoint.KEY])["runs"]


async def test_what_a_leader_learnt_is_kept_by_the_next(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=1))
        settings = {"kubeconfig": await documented_account(cluster), "leader_elect": True}
        first, second = (scheduler_for(cluster, **settings) for _ in range(2))
        async with first, second:
            await run_to_its_end(cluster, "etl")
            await first.stop()
            before = await stored_runs(cluster)
            await until_leading(second)
            await run_to_its_end(cluster, "train")
        after = await stored_runs(cluster)
    assert (len(before), len(after)) == (KEYS_OF_A_RUN, 2 * KEYS_OF_A_RUN)
    assert before.items() < after.items()


async def test_a_bad_checkpoint_is_a_warning_and_is_replaced_while_running(
    control_plane, monkeypatch
):
    monkeypatch.setattr(checkpoint, "SHORTEST_PAUSE", 0.1)
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=1))
        await cluster.create(config_map({checkpoint.KEY: "{oops"}, name=checkpoint.NAME))
        with capture_logs() as logs:
            async with scheduler_for(cluster):
                await run_to_its_end(cluster, "etl")
                await cluster.wait_for(STORED, lambda it: "runs" in it["data"][checkpoint.KEY])
    [warning] = [it for it in logs if "checkpoint" in it["event"]]
    assert (warning["log_level"], "malformed" in warning["cause"]) == ("warning", True)


async def test_a_later_releases_checkpoint_is_left_as_it_is(control_plane):
    later = {checkpoint.KEY: '{"format": 2, "patterns": []}'}
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([node("n1", cpu=1), config_map(later, name=checkpoint.NAME)])
        with capture_logs() as logs:
            async with scheduler_for(cluster):
                await run_to_its_end(cluster, "etl")
        assert (await cluster.get(STORED))["data"] == later
    [warning] = [it for it in logs if "checkpoint" in it["event"]]
    assert warning["cause"] == "it has format 2, and this release reads format 1"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "truncated"),
        ("[]", "Expected `object`"),
        ('{"format": 2, "runs": 1}', "it has format 2"),
        ('{"format": 1, "runs": {"a": [-1]}}', r"\$.runs"),
        ('{"format": 1, "runs": {"a": [1e999]}}', r"\$.runs"),
        pytest.param('{"a":' * 100_000, "recursion", id="deep"),
    ],
)
def test_what_is_no_checkpoint(text, cause):
    with pytest.raises(ValueError, match=cause):
        checkpoint.decode(text)
