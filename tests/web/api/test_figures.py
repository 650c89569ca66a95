"""Figures that would mislead if they were the engine's totals as they stand."""

import pytest

from corral.engine.actions import BindPod
from corral.model.nodes import Node, Taint
from tests.engine.harness import amounts, gang, queue, task_group, tree
from tests.support.web import WebHarness, open_site

API = "/api/v1"
GPU = "nvidia.com/gpu"


async def one(site, path):
    (item,) = (await site.get(API + path))["items"]
    return item


async def test_the_chart_has_the_largest_users_of_each_resource():
    sim = WebHarness()
    sim.node("n", cpu=200, gpu=8)
    for team in range(30):
        sim.pods(f"t{team}", 2, namespace=f"t{team:02}", cpu=2)
    sim.settle().recorder.sample(sim.now)
    sim.wait(100).pod("train", namespace="zoo", gpu=8)
    async with open_site(sim) as site:
        overview = await site.get(f"{API}/overview")
    assert overview["usage"]["queues"]["root.zoo"][GPU][-1] == 8
    assert "root.zoo" in [each["path"] for each in overview["queues"]]


async def test_demand_and_history_outlast_the_last_node_with_a_resource():
    sim = WebHarness(tree(queue("org", queue("ml"), queue("idle"))), levels=("host",))
    sim.node("cpu")
    sim.node("gpu", gpu=8)
    sim.pods("train", 2, queue="root.org.ml", gpu=8)
    sim.settle().recorder.sample(sim.now)
    sim.wait(10).delete("train-0")
    sim.cluster.remove_node("gpu")
    sim.settle().recorder.sample(sim.now)
    async with open_site(sim.wait(5)) as site:
        cluster = (await site.get(f"{API}/overview"))["usage"]
        org = await site.get(f"{API}/queues/org/usage?seconds=10")
        assert (await site.get(f"{API}/topology?resource={GPU}"))["domains"][0]["allocatable"] == 0
    assert (cluster["used"][GPU][0], cluster["capacity"][GPU][-1]) == (8, 0)
    assert (cluster["totals"]["used"][GPU], cluster["totals"]["pending"][GPU]) == (80, 120)
    assert (list(org["queues"]), org["totals"]["used"][GPU]) == (["root.org.ml"], 40)


@pytest.mark.parametrize(
    ("limit", "whose"),
    [
        ({"groups": ["data"], "maxresources": {"vcore": 2}}, ("group", "data")),
        ({"groups": ["*"], "maxresources": {"vcore": 2}}, ("group", "*")),
        ({"users": ["*"], "maxresources": {"vcore": 2}}, ("user", "*")),
        ({"users": ["ada"], "maxapplications": 1}, ("user", "ada")),
    ],
)
async def test_the_limit_that_blocks_a_user_comes_first(limit, whose):
    roomy = [{"users": ["ada"], "maxresources": {"vcore": 1}}]
    named = [{"groups": ["others"], "maxapplications": 9}] if whose == ("group", "*") else []
    leaves = [queue(name, limits=roomy) for name in "abc"]
    sim = WebHarness(tree(*leaves, queue("z", limits=[*named, limit])))
    sim.node("n", cpu=16)
    sim.pod("full", app="full", queue="root.a", groups=["data"])
    for name, cpu in (("first", 1), ("second", 2)):
        sim.settle().pod(name, app=name, queue="root.z", groups=["data"], cpu=cpu)
    async with open_site(sim) as site:
        first, full, *rest = (await one(site, "/users?search=ada"))["limits"]
    assert (first["queue"], first["kind"], first["name"]) == ("root.z", *whose)
    assert (first["blockedPods"], full["queue"], full["blockedPods"], len(rest)) == (
        1,
        "root.a",
        0,
        2,
    )


async def test_a_queue_has_the_tightest_limits_from_it_up():
    template = {"maxapplications": 2, "resources": {"max": {"vcore": 10, "memory": "1Gi"}}}
    parent = queue("org", max={"vcore": 3}, maxapplications=2, parent=True, childtemplate=template)
    sim = WebHarness(tree(parent, rules=[{"name": "provided", "create": True}]))
    sim.pod("p", queue="root.org.new")
    async with open_site(sim) as site:
        new = await one(site, "/queues?queue=org.new")
    assert (new["maximum"]["cpu"], new["limitedBy"]) == (10_000, {"cpu": "root.org"})
    assert new["effectiveMaximum"] == {"cpu": 3000, "memory": 2**30}
    assert new["effectiveMaxApplications"] == 2


async def test_a_queue_is_starved_only_below_its_guarantee_with_pods_waiting():
    owed = {"vcore": 2, "memory": "8Gi"}
    queues = [queue(name, guaranteed=owed) for name in ("fed", "idle", "starved")]
    sim = WebHarness(tree(*queues, queue("plain")))
    sim.nodes(1, cpu=2)
    sim.pods("fed", 3, queue="root.fed", memory="1Gi")
    sim.settle().pods("starved", 3, queue="root.starved")
    sim.pod("plain", app="plain", queue="root.plain")
    async with open_site(sim) as site:
        found = await one(site, "/queues?show=starved")
        assert (await site.get(f"{API}/overview"))["counts"]["starvedQueues"] == 1
    assert (found["path"], found["shortfall"]) == ("root.starved", {"cpu": 2000})


async def test_a_queue_that_waits_for_gpus_is_starved_of_the_models_that_it_is_owed():
    h100, l4 = "gpu.corral.io/H100", "gpu.corral.io/L4"
    queues = queue("fed", guaranteed={l4: 1}), queue("starved", guaranteed={h100: 4, l4: 1})
    sim = WebHarness(tree(*queues))
    sim.nodes(1, gpu=2, labels={"nvidia.com/gpu.product": "L4"})
    sim.pods("fed", 3, gpu=1, queue="root.fed")
    sim.pods("starved", 3, gpu=1, queue="root.starved")
    async with open_site(sim.settle()) as site:
        found = await one(site, "/queues?show=starved")
    assert (found["path"], found["shortfall"]) == ("root.starved", {h100: 2000})


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"ready": False}, "notReady"),
        ({"ready": None, "cordoned": True}, "unknown"),
        ({"taints": (Taint("node.kubernetes.io/unreachable"),)}, "unknown"),
    ],
)
async def test_a_dead_node_has_no_free_room(fields, status):
    sim = WebHarness(levels=("host",))
    sim.node("alive", gpu=1)
    sim.node("dead", gpu=8)
    sim.settle().cluster.put_node(Node(name="dead", allocatable=amounts(gpu=8), **fields))
    async with open_site(sim) as site:
        nodes, overview = await site.get(f"{API}/nodes"), await site.get(f"{API}/overview")
        assert (nodes["statuses"], nodes["free"][GPU]) == (["ready", status], [1, 0])
        assert (overview["unavailable"], overview["counts"]["downNodes"]) == ({GPU: 8}, 1)
        assert (await site.get(f"{API}/topology"))["domains"][0]["free"] == 1
        assert (await site.get(f"{API}/nodes/dead"))["free"] == {}
        assert "Node dead not ready" in str(await site.get(f"{API}/events"))
        sim.cluster.remove_node("dead")
        sim.settle()
        assert (await site.get(f"{API}/overview"))["unavailable"] == {}


@pytest.mark.parametrize("how", ["awaits room", "preempts", "binds", "has placeholders"])
async def test_room_that_is_held_is_neither_placed_nor_used(how):
    owed = {"vcore": 8} if how == "preempts" else None
    sim = WebHarness(
        tree(queue("a", guaranteed=owed), queue("hog")),
        always_placeholders=how == "has placeholders",
    )
    sim.nodes(2)
    if how in ("awaits room", "preempts"):
        sim.pod("hog", app="hog", queue="root.hog", user="bo", cpu=4, grace=float("inf"))
    sim.settle()
    if how == "binds":
        sim.intercept = lambda write: "hold" if isinstance(write, BindPod) else None
    spec = gang(task_group("all", 2, cpu=4))
    if how == "has placeholders":
        sim.pod("driver", app="mpi", queue="root.a", cpu=0, gang=spec)
    else:
        sim.pods("mpi", 2, queue="root.a", cpu=4, gang=spec, task_group="all")
    async with open_site(sim.wait(35)) as site:
        app, own = await one(site, "/applications?queue=a"), await one(site, "/queues?queue=a")
        user, nodes = await one(site, "/users?search=ada"), await site.get(f"{API}/nodes")
    for used, held in (
        (app["used"], app["held"]),
        *((it["inUse"], it["held"]) for it in (own, user)),
    ):
        assert (used.get("cpu", 0), held["cpu"]) == (0, 8000)
    (group,) = app["gang"]["groups"]
    assert (group["placed"], app["placedPods"]) == (0, how == "has placeholders")
    assert group["held"] == app["heldPods"] == (0 if how == "has placeholders" else 2)
    assert nodes["held"]["cpu"] == [4000, 4000]


async def test_nothing_partial_is_given_during_a_start():
    sim = WebHarness(tree(queue("a")))
    async with open_site(sim) as site:
        sim.context.engine.ready = False
        for path in ("/queues?queue=b", "/config", "/pods", "/nodes/n1"):
            async with site.http.get(API + path) as reply:
                assert (reply.status, reply.headers["Corral-Notices"]) == (503, "starting")
        for path in ("/status", "/overview"):
            found = await site.get(API + path)
            assert (found["asOf"], [it["kind"] for it in found["notices"]]) == (None, ["starting"])
