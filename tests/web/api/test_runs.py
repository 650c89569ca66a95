"""Each run of an application, with its own pods, times and outcome."""

import pytest

from corral.engine.events import PodGroupChanged
from corral.model.dialects import Dialect
from corral.model.gangs import PodGroup
from corral.model.pods import Phase
from tests.engine.harness import START, gang, queue, task_group, tree
from tests.support.web import WebHarness, open_site

API = "/api/v1"


@pytest.fixture
def sim():
    sim = WebHarness(tree(queue("a"), queue("owed", guaranteed={"vcore": 4})))
    sim.nodes(1)
    return sim


def job(sim, name, count=1, **fields):
    return sim.pods(name, count, **{"queue": "root.a", "controller": name, **fields})


def fail(sim, name):
    sim.cluster.finish(sim.get(name).uid, Phase.FAILED)


async def listed(site, path, *fields):
    items = (await site.get(API + path))["items"]
    return [tuple(it[each] for each in fields) if fields[1:] else it[fields[0]] for it in items]


async def test_times_are_the_pods_own_before_and_after_a_restart(sim):
    job(sim, "short", duration=20, cpu=3)
    sim.wait(1).pod("long-a", app="long", queue="root.a", controller="long", cpu=2, duration=10)
    sim.wait(1).pod("long-b", app="long", queue="root.a", controller="long", cpu=3)
    sim.wait(100)
    expected = [
        ("long", START + 1, START + 20, None, {"Succeeded": 1}),
        ("short", START, START, START + 20, {"Succeeded": 1}),
    ]
    pods = [
        ("short-0", START, START + 20),
        ("long-a", START + 20, START + 30),
        ("long-b", START + 30, None),
    ]
    links = []
    for _ in range(2):
        async with open_site(sim) as site:
            fields = ("id", "submitted", "started", "ended", "outcomes")
            assert await listed(site, "/applications", *fields) == expected
            assert await listed(site, "/pods", "name", "started", "ended") == pods
            assert await listed(site, "/applications", "queue", "user") == [("root.a", "ada")] * 2
            links = links or await listed(site, "/applications", "id", "run")
            for name, run in links:
                one = await site.get(f"{API}/applications/team/{name}?run={run}")
                times = {each["state"]: each["time"] for each in one["timeline"]}
                assert name == "short" or times["Running"] == START + 20
            story = (await site.get(f"{API}/pods/team/long-b/explanation"))["story"]
            assert (story[-1]["time"], story[-1]["text"]) == (START + 30, "Bound to node n1")
        sim.restart()
        sim.wait(5)


async def test_an_outcome_stands_beside_the_state(sim):
    for name in ("good", "bad", "stopped", "retried", "half"):
        job(sim, name, 2 if name == "half" else 1, cpu="100m")
    job(sim, "waited", cpu=9)
    sim.wait(5).finish("good-0", "half-0")
    sim.delete("stopped-0", "waited-0", "half-1")
    fail(sim, "bad-0")
    fail(sim, "retried-0")
    sim.wait(10).pod("again", app="retried", queue="root.a", controller="retried", duration=1)
    expected = {
        "good": "Succeeded",
        "bad": "Failed",
        "stopped": "Deleted",
        "retried": "Succeeded",
        "half": "Mixed",
        "waited": "Deleted",
    }
    async with open_site(sim.wait(2)) as site:
        for state in ("Completing", "Completed"):
            assert dict(await listed(site, "/applications", "id", "outcome")) == expected
            assert set(await listed(site, "/applications?state=finished", "state")) == {state}
            sim.wait(30)
        failed = await listed(site, "/applications?state=failed", "id", "message")
        assert failed == [("bad", "pod bad-0 failed")]
        assert await listed(site, "/pods?state=failed", "name") == ["bad-0", "retried-0"]
        assert await listed(site, "/applications?search=waited", "started") == [None]
        events = await listed(site, "/events?subject=application", "text", "warning")
        assert ("Application bad completed (failed)", True) in events
        assert ("Application waited completed (deleted)", False) in events


@pytest.mark.parametrize("seen_first", ["the Job", "the deletion"])
async def test_a_job_that_deletes_its_pods_as_it_fails_has_failed(sim, seen_first):
    job(sim, "slow")
    failed = {"dialect": Dialect.JOB, "uid": "slow", "failure": "DeadlineExceeded"}
    group = PodGroup(namespace="team", name="slow", min_member=1, **failed)
    changes = [lambda: sim.cluster.put("job", PodGroupChanged(group)), lambda: sim.delete("slow-0")]
    for change in changes if seen_first == "the Job" else changes[::-1]:
        sim.wait(1)
        change()
    async with open_site(sim) as site:
        found = await listed(site, "/applications?state=failed", "outcome", "message")
    assert found == [("Failed", "Job slow failed (DeadlineExceeded)")]


async def test_executors_that_their_driver_deleted_do_not_spoil_its_success(sim):
    driver = sim.pod("driver", app="spark", queue="root.a", duration=9)
    sim.settle().pod("exec", app="spark", queue="root.a", owner_pod=driver.uid)
    sim.wait(5).delete("exec")
    async with open_site(sim.wait(5)) as site:
        assert await listed(site, "/applications", "outcome") == ["Succeeded"]


async def test_a_gang_that_timed_out_and_a_rejected_job_keep_all_their_pods(sim):
    spec = gang(task_group("all", 4), timeout=60, hard=True)
    sim.pod("hog", app="hog", queue="root.a", cpu=2)
    job(sim.settle(), "mpi", 4, gang=spec, task_group="all")
    job(sim, "lost", 2, queue="root.nowhere")
    sim.wait(1).pod("lost-2", app="lost", queue="root.nowhere", controller="lost")
    async with open_site(sim) as site:
        for seconds in (0, 100):  # The third is rejected only after a pause.
            sim.wait(seconds)
            lost = await site.get(f"{API}/applications/team/lost")
            assert [it["name"] for it in lost["pods"]["items"]] == ["lost-0", "lost-1", "lost-2"]
        assert "root.nowhere does not exist" in lost["application"]["message"]
        assert await listed(site, "/applications?state=rejected", "outcomes") == [{"Rejected": 3}]
        mpi = await site.get(f"{API}/applications/team/mpi")
    assert [it["outcome"] for it in mpi["pods"]["items"]] == ["TimedOut"] * 4
    assert (mpi["application"]["state"], mpi["application"]["outcome"]) == ("Failed", "TimedOut")
    assert mpi["application"]["message"] == "its gang did not get all its room within 1m"

    sim.restart()
    async with open_site(sim.wait(1)) as site:
        again = await site.get(f"{API}/applications/team/lost")
        assert again["application"]["message"] == lost["application"]["message"]
        for before, name in ((lost, "lost"), (mpi, "mpi")):
            path = f"/pods?namespace=team&application={name}"
            expected = [(it["outcome"], it["summary"]) for it in before["pods"]["items"]]
            assert await listed(site, path, "outcome", "summary") == expected


async def test_time_in_which_only_waiting_pods_are_left_is_not_running_time(sim):
    job(sim, "job", duration=20)
    sim.pod("huge", app="job", queue="root.a", cpu=9)
    async with open_site(sim.wait(5)) as site:
        assert await listed(site, "/applications", "ranUntil", "ended") == [(None, None)]
        sim.wait(95)
        assert await listed(site, "/applications", "ranUntil", "ended") == [(START + 20, None)]
        sim.delete("huge")
        sim.settle()
        assert await listed(site, "/applications", "ranUntil", "ended") == [(START + 20, sim.now)]
        assert await listed(site, "/pods?node=n1", "summary") == [
            "It ran on node n1, and succeeded."
        ]


@pytest.mark.parametrize("pause", [1, 100])
@pytest.mark.parametrize("controlled", [True, False])
async def test_each_run_and_each_pod_keeps_its_own_link(sim, pause, controlled):
    uids = []
    for number in range(3):
        owner = f"job{number}" if controlled else None
        uids.append(sim.pod("p", app="job", queue="root.a", controller=owner, cpu=1 + number).uid)
        if number < 2:
            fail(sim.wait(5), "p")
            sim.wait(pause).delete("p")
    async with open_site(sim) as site:
        assert await listed(site, "/applications", "run") == uids[::-1]
        for cpu, uid in enumerate(uids, 1):
            one = await site.get(f"{API}/applications/team/job?run={uid}")
            assert [it["uid"] for it in one["pods"]["items"]] == [uid]
            assert one["peak"]["cpu"] == 1000 * cpu
            pod = await site.get(f"{API}/pods/team/p/explanation?uid={uid}")
            assert (pod["uid"], pod["run"], pod["outcome"]) == (uid, uid, [None, "Failed"][cpu < 3])
        await site.get(f"{API}/applications/team/job?run=forgotten", 404)
        await site.get(f"{API}/pods/team/p/explanation?uid=forgotten", 404)


async def test_a_preempted_pod_is_told_from_its_namesake(sim):
    victim = sim.pod("web-0", app="web", queue="root.a", cpu=4, controller="set")
    sim.settle().pod("asker", app="asker", queue="root.owed")
    sim.wait(35).pod("web-0", app="web", queue="root.a", cpu=4, controller="set")
    async with open_site(sim) as site:
        found = await listed(site, "/pods?state=preempted", "uid", "outcome")
        assert found == [(victim.uid, "Preempted")]
        assert await listed(site, "/applications?search=web", "outcomes") == [{"Preempted": 1}]
        events = await listed(site, "/events?subject=pod", "kind", "uid")
        assert ("pod preempted", victim.uid) in events


async def test_search_finds_a_job_by_its_owner_and_by_any_of_its_users(sim):
    sim.pod("x7k2p", queue="root.a", owners=("Job/Nightly",))
    sim.pod("other", queue="root.a", user="bo")
    async with open_site(sim) as site:
        for query in ("search=nightly", "search=BO", "user=bo"):
            assert await listed(site, f"/applications?{query}", "owners") == [["Job/Nightly"]]
        assert await listed(site, "/pods?search=job/night", "name") == ["x7k2p"]


async def test_counts_agree_with_the_lists_that_they_lead_to():
    sim = WebHarness()
    sim.nodes(1)
    sim.pod("agent", node="n1", foreign=True)
    sim.pod("done", app="done", namespace="gone", duration=1)
    sim.pod("train-run", app="train")
    sim.pod("train-gated", app="train", gated=True)
    sim.pod("alone", app="alone", gated=True)
    sim.pod("mpi", app="mpi", gang=gang(task_group("all", 3)), task_group="all")
    async with open_site(sim.wait(40)) as site:

        async def total(path):
            return (await site.get(API + path))["total"]

        counts = (await site.get(f"{API}/overview"))["counts"]
        assert counts["waitingPods"] == await total("/pods?state=waiting") == 5
        assert counts["boundPods"] == await total("/pods?state=bound") == 2
        assert await listed(site, "/pods?state=gated", "name") == ["train-gated", "alone"]
        waiting = await listed(site, "/applications?state=waiting", "id", "waitingPods")
        assert waiting == [("mpi", 1), ("train", 1)]
        for name, count in waiting:
            own = f"namespace=team&application={name}&placeholders=hidden"
            assert await total(f"/pods?state=waiting&{own}") == count
        for path, count in await listed(site, "/queues", "path", "waitingPods"):
            assert await total(f"/pods?state=waiting&queue={path}") == count
        # Its dynamic queue has gone with it.
        for query in ("state=ended&node=n1", "queue=root.gone"):
            assert await listed(site, f"/pods?{query}", "name") == ["done"]
        assert await listed(site, "/applications?queue=root.gone", "id") == ["done"]
