"""Preemption against the real Eviction API, with real Jobs and the real disruption controller."""

import json
import re
import shlex
from contextlib import asynccontextmanager

from tests.support.checkout import CHECKOUT
from tests.support.cluster import open_cluster
from tests.support.manifests import (
    config_map,
    daemon_set,
    disruption_budget,
    gang_annotations,
    job,
    node,
    pod,
)
from tests.support.proxy import open_proxy
from tests.support.scheduler import scheduler_for
from tests.support.waiting import eventually

OWNER = {
    "name": "owner",
    "resources": {"guaranteed": {"vcore": 8}},
    "properties": {"preemption.delay": "1ms"},
}
ROOT = {"name": "root", "submitacl": "*", "queues": [OWNER, {"name": "guest"}]}
QUEUES = json.dumps({"partitions": [{"name": "default", "queues": [ROOT]}]})


@asynccontextmanager
async def open_scene(control_plane, nodes=1, settings=None):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create(config_map({"queues.yaml": QUEUES, **(settings or {})}))
        await cluster.create_all([node(f"n{number}") for number in range(1, nodes + 1)])
        yield cluster, proxy
        assert not cluster.rejections


async def borrow(cluster, name, count, **options):
    """Run a Job in the queue that has no guarantee."""
    created = await cluster.create(job(name, count=count, app=name, queue="root.guest", **options))
    await cluster.wait_for(created, lambda it: it["status"].get("ready") == count)


async def protect(cluster, name, healthy, least):
    budget = await cluster.create(disruption_budget(name, {"workload": name}, minAvailable=least))
    await cluster.wait_for(budget, lambda it: it["status"].get("currentHealthy") == healthy)
    return budget


def ask(cpu):
    return pod("ask", app="ask", queue="root.owner", cpu=cpu)


def evictions(proxy, *, dry_run=False):
    """The names of the pods, in the order of the requests."""
    bodies = [each.json() for each in proxy.seen("POST", "/eviction$")]
    return [
        it["metadata"]["name"] for it in bodies if bool(it["deleteOptions"]["dryRun"]) == dry_run
    ]


async def nomination(cluster, target):
    nominated = await cluster.wait_for(target, lambda it: it["status"].get("nominatedNodeName"))
    return nominated["status"]["nominatedNodeName"]


async def let_die(cluster, names):
    for name in names:
        await cluster.patch(
            name, {"metadata": {"annotations": {"corral.io/termination-delay": "0"}}}
        )


async def test_the_example_does_what_it_says(control_plane, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    readme = (CHECKOUT / "examples/preemption/README.md").read_text()
    borrowing, asking, relaxing = re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)

    async def run(commands):
        for line in commands.splitlines():
            await cluster.kubectl(*shlex.split(line)[1:])

    async def has_victims(count):
        return len(await cluster.list("Event", fields="reason=Preempted")) == count

    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        await cluster.create_all([node(f"n{number}", cpu=8) for number in range(3)])
        await run(borrowing)
        await run(asking)
        [third] = await cluster.list("Pod", labels="job-name=report", fields="spec.nodeName=")
        budget = f"disruption budget {cluster.namespace}/sweep allows no more"
        await cluster.event(third, "PodUnschedulable", message=budget)
        await eventually(lambda: has_victims(4))
        await run(relaxing)
        await eventually(lambda: has_victims(6))
        assert not cluster.rejections


async def test_room_is_held_while_victims_terminate_even_across_a_restart(control_plane):
    async with open_scene(control_plane, nodes=2) as (cluster, proxy):
        async with scheduler_for(cluster, proxy):
            await borrow(cluster, "sweep", 8, termination_delay="never")
            await cluster.create(ask(3))
            promised = await nomination(cluster, "ask")
            await eventually(lambda: len(evictions(proxy)) == 3)
            notice = f"Preempted by pod {cluster.namespace}/ask, whose queue root.owner is under"
            for victim in (victims := evictions(proxy)):
                await cluster.event(victim, "Preempted", message=notice)
                await cluster.condition(victim, "DisruptionTarget", "True")
                assert await cluster.node_of(victim) == promised
        assert sorted(evictions(proxy, dry_run=True)) == sorted(victims)

        async def has_died():
            remains = await cluster.get(victims[0])  # Its Job may keep it, by a finalizer.
            return remains is None or remains["status"]["phase"] == "Failed"

        async with scheduler_for(cluster, proxy):
            await let_die(cluster, victims[:1])
            await eventually(has_died)
            await cluster.create(pod("thief", app="thief", queue="root.guest"))
            await cluster.condition("thief", "PodScheduled", "False", message="insufficient cpu")
            await let_die(cluster, victims[1:])
            assert await cluster.node_of("ask") == promised
        assert evictions(proxy) == victims


async def test_a_budget_that_only_the_dry_run_reveals_costs_nobody_their_pod(control_plane):
    async with open_scene(control_plane, nodes=2) as (cluster, proxy):
        async with scheduler_for(cluster, proxy):
            await eventually(lambda: proxy.silence_watches("/poddisruptionbudgets"))
            on_n1 = {"cpu": 2, "nodeSelector": {"kubernetes.io/hostname": "n1"}}
            await borrow(cluster, "db", 1, **on_n1)
            await borrow(cluster, "cache", 1, **on_n1)
            shy = {"yunikorn.apache.org/allow-preemption": "false"}
            await borrow(cluster, "shy", 2, cpu=2, annotations=shy)
            await protect(cluster, "db", healthy=1, least=1)
            await cluster.create(ask(4))
            assert await cluster.node_of("ask") == "n2"
        tried = [name.partition("-")[0] for name in evictions(proxy, dry_run=True)]
        assert (sorted(tried[:2]), tried[2:]) == (["cache", "db"], ["shy", "shy"])
        assert [name.partition("-")[0] for name in evictions(proxy)] == ["shy", "shy"]


async def test_plain_deletion_passes_a_budget_and_marks_its_victims(control_plane):
    settings = {"corral.preemption.method": "delete"}
    async with (
        open_scene(control_plane, settings=settings) as (cluster, proxy),
        scheduler_for(cluster, proxy),
    ):
        await borrow(cluster, "db", 1, cpu=4, termination_delay="never")
        await protect(cluster, "db", healthy=1, least=1)
        [victim] = await cluster.list("Pod")
        await cluster.create(ask(1))
        await cluster.condition(victim, "DisruptionTarget", "True", reason="PreemptionByScheduler")
        await let_die(cluster, [victim])
        assert await cluster.node_of("ask") == "n1"
        assert not proxy.seen("POST", "/eviction$")


async def test_a_daemon_set_makes_room_on_every_node_of_a_full_cluster(control_plane):
    async with (
        open_scene(control_plane, nodes=2) as (cluster, proxy),
        scheduler_for(cluster, proxy),
    ):
        await borrow(cluster, "sweep", 8)
        agent = await cluster.create(daemon_set("agent", app="agent", queue="root.guest"))
        await cluster.wait_for(agent, lambda it: it["status"].get("numberReady") == 2)
        assert len(evictions(proxy)) == 2
        for victim in evictions(proxy):
            await cluster.event(victim, "Preempted", message="which can run only on this node")


async def test_a_gang_waits_for_a_budget_that_covers_all_its_victims(control_plane):
    async with (
        open_scene(control_plane, nodes=2) as (cluster, proxy),
        scheduler_for(cluster, proxy),
    ):
        await borrow(cluster, "sweep", 4, cpu=2)
        budget = await protect(cluster, "sweep", healthy=4, least=1)
        members = gang_annotations(2, cpu=4)
        mpi = await cluster.create(
            job("mpi", count=2, cpu=4, app="mpi", queue="root.owner", annotations=members)
        )
        member, *_ = await eventually(lambda: cluster.list("Pod", labels="workload=mpi"))
        await cluster.condition(member, "PodScheduled", "False", message="sweep allows no more")
        assert not proxy.seen("POST", "/eviction$")
        await cluster.patch(budget, {"spec": {"minAvailable": 0}})
        await cluster.wait_for(mpi, lambda it: it["status"].get("ready") == 2)
        assert len(set(evictions(proxy))) == 4


async def test_a_budget_that_always_allows_it_gives_up_a_pod_that_turns_unready(control_plane):
    async with open_scene(control_plane) as (cluster, proxy), scheduler_for(cluster, proxy):
        await borrow(cluster, "db", 4)
        spec = {"minAvailable": 4, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
        budget = await cluster.create(disruption_budget("db", {"workload": "db"}, **spec))
        await cluster.wait_for(budget, lambda it: it["status"].get("currentHealthy") == 4)
        await cluster.condition(
            await cluster.create(ask(1)), "PodScheduled", message="db allows no"
        )
        sick, *_ = await cluster.list("Pod", labels="workload=db")
        unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        await cluster.patch(sick, unready, subresource="status")
        await cluster.node_of("ask")
        assert evictions(proxy) == [sick["metadata"]["name"]]
