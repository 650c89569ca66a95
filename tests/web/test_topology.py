"""The tree of domains and an application's span, as the API gives them."""

from tests.support.backfill import lending_cluster
from tests.support.racks import BLOCK, RACK, racked_cluster
from tests.support.web import WebHarness, open_site

ROUTE = "/api/v1/topology"


def figures(reply, *fields):
    return {"/".join(it["path"]): [it[field] for field in fields] for it in reply["domains"]}


async def test_a_domain_is_its_whole_path_and_counts_only_usable_room():
    async with open_site(racked_cluster()) as site:
        reply = await site.get(f"{ROUTE}?namespace=team&application=train")
        detail = await site.get("/api/v1/applications/team/train")
        cores = await site.get(f"{ROUTE}?resource=cpu")
    assert (reply["levels"], reply["resource"]) == ([BLOCK, RACK], "nvidia.com/gpu")
    assert list(figures(reply, "nodes", "idleNodes", "allocatable", "free", "pods").items()) == [
        ("", [6, 2, 48, 22, 3]),
        ("a", [2, 1, 16, 10, 1]),
        ("a/r1", [2, 1, 16, 10, 1]),
        ("b", [3, 0, 24, 4, 2]),
        ("b/r1", [1, 0, 8, 2, 1]),
        ("b/r2", [1, 0, 8, 0, 0]),
    ]
    homes = dict(zip(reply["nodes"]["names"], reply["nodes"]["domains"], strict=True))
    assert homes == {"no-block": 0, "a1": 2, "a2": 2, "no-rack": 3, "b1": 4, "b2": 5}
    assert reply["span"] == detail["span"] == {BLOCK: 2, RACK: 3}
    assert (figures(cores, "free", "pods")["a"], cores["span"]) == ([7000, 0], {})


async def test_an_application_without_gpus_is_shown_among_cores():
    sim = racked_cluster()
    sim.pod("etl", app="etl")
    async with open_site(sim.settle()) as site:
        assert (await site.get(f"{ROUTE}?namespace=team&application=etl"))["resource"] == "cpu"


async def test_the_tree_follows_a_label_that_changes():
    sim = racked_cluster()
    sim.node("no-rack", gpu=8, labels={BLOCK: "b", RACK: "r1"})
    async with open_site(sim.settle()) as site:
        reply = await site.get(f"{ROUTE}?namespace=team&application=train")
    assert (figures(reply, "nodes")["b/r1"], reply["span"][RACK]) == ([2], 2)


async def test_room_that_is_held_for_a_gang_is_shown_as_held():
    async with open_site(lending_cluster()) as site:
        reply = await site.get(f"{ROUTE}?namespace=team&application=pretrain")
    assert figures(reply, "free", "pods", "held") == {"": [0, 0, 3]}


async def test_an_empty_cluster_has_only_its_root_and_bad_parameters_are_refused():
    async with open_site(WebHarness().settle()) as site:
        assert figures(await site.get(ROUTE), "nodes") == {"": [0]}
        await site.get(f"{ROUTE}?application=train", status=400)
        await site.get(f"{ROUTE}?namespace=team&application=train", status=404)
        await site.get(f"{ROUTE}?resource=fpga", status=404)
