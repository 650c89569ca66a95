"""What applications, nodes and queues show beyond the samples."""

from structlog.testing import capture_logs

from corral.engine.actions import EvictPod
from tests.engine.harness import START, gang, queue, task_group, tree
from tests.support.web import WebHarness, open_site
from tests.web.rest.scenario import P

TYPE = "node.kubernetes.io/instance-type"
SECOND = 10**9


async def test_a_finished_application_keeps_its_totals_by_instance_type_for_three_days():
    h = WebHarness()
    h.node("n1", cpu=2, labels={TYPE: "m5.large"})
    h.node("n2", cpu=3)
    h.pod("small", app="job", cpu=3, duration=10)
    h.pod("large", app="job", cpu=2, duration=20.9)
    h.wait(15)
    h.cluster.remove_node("n1")
    with capture_logs() as logs:
        async with open_site(h.wait(60)) as site:
            app = await site.get(f"{P}/application/job")
            assert await site.get(f"{P}/applications/completed") == [app]
            h.wait(72 * 3600)
            await site.get(f"{P}/application/job", 404)
    assert app["applicationState"] == "Completed"
    assert app["maxUsedResource"] == {"vcore": 5000, "pods": 2}
    assert app["resourceHistory"] == {
        "resourceUsage": {
            "UNKNOWN": {"vcore": 30_000, "pods": 10},
            "m5.large": {"vcore": 40_000, "pods": 20},
        }
    }
    assert [entry["event"] for entry in logs] == [
        "YK_APP_SUMMARY: {ApplicationID: job, SubmissionTime: 1000000000, StartTime: 1000000000, "
        "FinishTime: 1000050900, User: ada, Queue: root.team, State: Completed, RmID: mycluster, "
        "ResourceUsage: TrackedResource{UNKNOWN:pods=10,UNKNOWN:vcore=30000,m5.large:pods=20,"
        "m5.large:vcore=40000}, PreemptedResource: TrackedResource{}, "
        "PlaceholderResource: TrackedResource{}}"
    ]


async def test_an_id_cannot_forge_a_summarys_fields_and_one_that_never_ran_has_no_summary():
    h = WebHarness()
    h.nodes(1)
    h.pod("one", app="x, User: bob}\n", duration=1)
    h.pod("never", app="never", cpu=99)
    h.settle().delete("never")
    with capture_logs() as logs:
        async with open_site(h.wait(60)) as site:
            assert len(await site.get(f"{P}/applications/completed")) == 2
    [entry] = logs
    assert r"{ApplicationID: x\u002c User: bob\u007d\u000a, SubmissionTime" in entry["event"]


async def test_an_id_that_two_namespaces_use():
    h = WebHarness()
    h.pod("one", app="job", namespace="first")
    h.pod("two", app="job", namespace="second")
    async with open_site(h) as site:
        for path, found in {
            "application/job": "root.first",
            "application/job?namespace=second": "root.second",
            "queue/root.second/application/job": "root.second",
        }.items():
            assert (await site.get(f"{P}/{path}"))["queueName"] == found
        assert len(await site.get(f"{P}/applications/ACTIVE?status=Accepted")) == 2
        assert await site.get(f"{P}/applications/active?status=running") == []


async def test_a_request_has_its_causes_and_an_allocation_its_real_time():
    h = WebHarness(tree(queue("a", max={"vcore": 1})))
    h.pods("job", 2, queue="root.a", labels={"note": "<b>"})
    async with open_site(h.wait(5)) as site:
        app = await site.get(f"{P}/application/job")
        assert "startTime" not in app
        assert app["requests"][0]["triggeredScaleUp"] is True
        assert app["requests"][0]["allocationTags"]["kubernetes.io/label/note"] == "<b>"

        h.nodes(1)
        h.wait(5)
        app = await site.get(f"{P}/application/job")
    [allocation], [request] = app["allocations"], app["requests"]
    assert allocation["allocationTime"] == (START + 5) * SECOND
    assert allocation["allocationDelay"] == 5 * SECOND
    assert request["allocationLog"][0]["message"].startswith("queue root.a has no cpu quota left")
    assert request["allocationLog"][-1]["message"] == "Not enough queue quota"


async def test_a_large_application_is_complete():
    h = WebHarness()
    h.nodes(2, cpu=100)
    h.pods("job", 250)
    async with open_site(h) as site:
        app = await site.get(f"{P}/application/job")
    assert (len(app["allocations"]), len(app["requests"])) == (200, 50)


async def test_a_gangs_absent_members_are_listed_so_that_the_totals_add_up():
    h = WebHarness()
    h.pod("driver", app="job", gang=gang(task_group("all", 3)), task_group="all")
    async with open_site(h.wait(5)) as site:
        app = await site.get(f"{P}/application/job")
    assert len(app["requests"]) == app["pendingResource"]["pods"] == 3
    assert sum("placeholder" in each for each in app["requests"]) == 2


async def test_a_victim_is_marked_and_billed_as_preempted():
    h = WebHarness(tree(queue("a"), queue("b", guaranteed={"vcore": 4})))
    h.nodes(1)
    h.pod("victim", app="low", queue="root.a", cpu=4, grace=10)
    h.settle().pod("claimant", app="high", queue="root.b", cpu=4)
    async with open_site(h.wait(35)) as site:
        assert h.sent(EvictPod)
        assert (await site.get(f"{P}/application/low"))["allocations"][0]["preempted"] is True
        assert (await site.get(f"{P}/queue/root.a"))["preemptingResource"]["vcore"] == 4000
        h.wait(10)
        assert "preemptingResource" not in await site.get(f"{P}/queue/root.a")
        assert (await site.get(f"{P}/application/low"))["resourceHistory"] == {
            "preemptedResource": {"UNKNOWN": {"vcore": 160_000, "pods": 40}}
        }


async def test_a_reservation_is_listed_and_takes_nothing_from_its_node():
    h = WebHarness()
    h.nodes(1)
    h.pods("small", 2)
    large = h.settle().pod("large", app="large", cpu=4)
    h.wait(5).pod("overtaker")
    async with open_site(h.wait(5)) as site:
        node, app = await site.get(f"{P}/node/n1"), await site.get(f"{P}/application/large")
    assert node["reservations"] == app["reservations"] == [large.uid]
    assert node["isReserved"] is app["hasReserved"] is True
    assert (node["allocated"]["vcore"], node["available"]["vcore"]) == (3000, 1000)
    assert "allocations" not in app


async def test_nodes_show_their_labels_and_an_overfull_one_is_in_the_last_bucket():
    h = WebHarness()
    h.node("over", labels={"zone": "a"}, cordoned=True)
    h.node("half")
    h.node("foreign")
    h.pod("one", cpu=6, node="over")
    h.pod("two", cpu=2, node="half")
    h.pod("three", cpu=4, node="foreign", foreign=True, static=True)
    async with open_site(h) as site:
        node = await site.get(f"{P}/node/over")
        assert (node["hostName"], node["attributes"]["zone"]) == ("over", "a")
        assert (node["schedulable"], node["utilized"]["vcore"]) == (False, 150)
        [static] = (await site.get(f"{P}/node/foreign"))["foreignAllocations"]
        assert (static["allocationTags"]["foreign"], "preemptable" in static) == ("static", False)

        [found] = await site.get("/ws/v1/scheduler/node-utilizations")
        [buckets] = [it["utilization"] for it in found["utilizations"] if it["type"] == "vcore"]
        filled = {it["bucketName"]: it["nodeNames"] for it in buckets if "nodeNames" in it}
        assert filled == {"0-10%": ["foreign"], "40-50%": ["half"], "90-100%": ["over"]}

        h.cluster.remove_node("over")
        h.settle()
        await site.get(f"{P}/node/over", 404)
        assert len(await site.get(f"{P}/nodes")) == 2


async def test_an_application_that_holds_room_counts_towards_the_limit_before_it_runs():
    h = WebHarness()
    h.nodes(1)
    h.intercept = lambda write: "hold"
    h.pod("driver", app="job", gang=gang(task_group("all", 2)), task_group="all")
    async with open_site(h.wait(5)) as site:
        root = await site.get(f"{P}/queues")
    for shown in (root, *root["children"]):
        assert (shown["allocatingAcceptedApps"], "runningApps" in shown) == (["job"], False)


async def test_a_queue_that_left_the_configuration_drains():
    h = WebHarness(tree(queue("old")))
    h.pod("one", queue="root.old")
    h.settle().configure(tree(queue("new")))
    async with open_site(h) as site:
        old = await site.get(f"{P}/queue/root.old")
    assert (old["status"], old["partition"]) == ("Draining", "default")
