"""`corral.packing: gpu`, and the figure of stranded GPU."""

import random

import pytest

from corral.engine.allocators.devices.gpus import WINDOW
from corral.model import hami
from corral.model.constraints import Constraints
from tests.engine.devices.rig import Lab
from tests.engine.hardware import asking, cards, gpus
from tests.engine.harness import selecting


def lab(*, packs_gpus=True):
    return Lab(packs_gpus=packs_gpus)


def one_by_one(sim, *pods):
    for number, settings in enumerate(pods, start=len(sim.cluster.pods)):
        sim.pod(f"p{number}", **settings)
        sim.settle()
    return sim


def share(percent):
    return {"gpu": 1, "constraints": Constraints(gpu_shares=(hami.share("a", 1, percent=percent),))}


def by_node(sim, figure):
    column = getattr(sim.view.gpus(), figure)
    return {host.name: round(column[host.row], 3) for host, _ in sim.view.nodes}


@pytest.fixture(params=["cards", "consumable capacity"])
def shared(request):
    """A cluster to which nodes of shared GPUs can be added, and a way to ask for a percentage."""
    sim = lab()

    def add(name, count):
        is_hami = request.param == "cards"
        sim.node(name, cpu=64, gpu=10 * count * is_hami)
        sim.put(cards(name, count, sharers=100) if is_hami else gpus(name, count, memory=100))

    return sim, add, share if request.param == "cards" else lambda n: {"claims": [asking(memory=n)]}


@pytest.mark.parametrize(("packs_gpus", "starts"), [(True, True), (False, False)])
@pytest.mark.parametrize("through", ["the resource", "claims"])
def test_single_gpus_leave_a_node_whole(through, packs_gpus, starts):
    sim = lab(packs_gpus=packs_gpus)
    if through == "claims":
        sim.machines(2, 8)
        small, large = ({"claims": [asking(count)]} for count in (1, 8))
    else:
        sim.nodes(2, cpu=64, gpu=8)
        small, large = {"gpu": 1}, {"gpu": 8}
    one_by_one(sim, *({**small, "cpu": cpu} for cpu in (2, 10, 4, 8, 3, 9)), large)
    assert ("p6" in sim.placed()) == starts


def test_a_gang_is_packed_too():
    sim = lab()
    sim.nodes(4, cpu=64, gpu=8)
    sim.job("train", 8, gpu=2, cpu=8).settle()
    assert sorted(by_node(sim, "free").values()) == [0, 0, 8, 8]


def test_a_pod_without_a_gpu_keeps_off_cpus_that_gpus_need():
    sim = lab()
    sim.node("a-gpus", cpu=32, gpu=4)
    sim.node("b-plain", cpu=32)
    one_by_one(sim, {"cpu": 12}, {"cpu": 12}, *[{"cpu": 8, "gpu": 1}] * 4)
    assert list(sim.placed().values()) == ["b-plain"] * 2 + ["a-gpus"] * 4


@pytest.mark.parametrize(
    ("resource", "little", "much", "node"), [("cpu", 2, 20, 8), ("memory", "2Gi", "20Gi", "8Gi")]
)
def test_hungry_pods_get_the_node_with_most_beside_each_gpu(resource, little, much, node):
    sim = lab()
    sim.node("lean", gpu=4, **{"cpu": 64, "memory": "100Gi", resource: node})
    sim.node("rich", gpu=4, cpu=80, memory="80Gi")
    sim.pod("mistyped", gpu=1, memory="900Ti")
    one_by_one(sim, *({"gpu": 1, resource: size} for size in [much, little] * 4))
    assert list(sim.placed().values()) == ["rich", "lean"] * 4


def test_a_share_goes_where_it_leaves_no_sliver_and_not_to_the_fullest_gpu(shared):
    sim, add, asking_for = shared
    add("n1", 2)
    one_by_one(sim, *map(asking_for, (65, 40)))
    # The GPUs have 35 and 60 left. Requests of 35 and 30 are to come, so each has its place.
    for number, percent in enumerate((35, 35, 30, 30)):
        sim.pod(f"later{number}", gated=True, **asking_for(percent))
    sim.pod("now", **asking_for(30))
    assert sim.settle().devices("now") == sim.devices("p1")


def test_shares_are_paired_so_that_every_gpu_fills(shared):
    sim, add, asking_for = shared
    for number in range(4):
        add(f"n{number}", 2)
    one_by_one(sim, *map(asking_for, [70, 60, 30, 40] * 4))
    assert len(sim.placed()) == 16
    assert set(by_node(sim, "free").values()) == {0}


def test_a_share_in_megabytes_is_judged_by_each_size_of_card():
    sim = lab()
    for name, memory in (("large", 40000), ("small", 16000)):
        sim.node(name, cpu=64, gpu=10)
        sim.put(cards(name, 1, memory=memory))
    rules = Constraints(gpu_shares=(hami.share("a", 1, memory=16000),))
    one_by_one(sim, *[{"gpu": 1, "constraints": rules}] * 3)
    assert by_node(sim, "free") == by_node(sim, "stranded") == {"large": 0.2, "small": 0}
    assert by_node(sim, "capacity") == {"large": 1, "small": 1}


def test_a_pods_own_rules_come_first():
    sim = lab()
    sim.nodes(2, cpu=64, gpu=8)
    one_by_one(sim, {"gpu": 1}, {"gpu": 1, "constraints": selecting(host="n1")})
    assert sim.placed() == {"p0": "n2", "p1": "n1"}


def test_pods_spread_as_before_where_no_gpu_is_at_stake():
    sim = lab()
    sim.nodes(3)
    assert len(set(one_by_one(sim, {}, {}, {}).placed().values())) == 3


def test_it_can_be_switched_on_and_off():
    sim = lab(packs_gpus=False)
    sim.nodes(4, cpu=64, gpu=8)
    one_by_one(sim, {"gpu": 1}, {"gpu": 1})
    sim.configure(packs_gpus=True)
    one_by_one(sim, {"gpu": 1}, {"gpu": 1})
    assert len(set(sim.placed().values())) == 2
    sim.configure()
    assert len(set(one_by_one(sim, {"gpu": 1}).placed().values())) == 3


def test_looking_changes_no_decision():
    def play(looks):
        rng, sim = random.Random(1), lab()
        for number in range(6):
            sim.node(f"n{number}", cpu=rng.choice([16, 48]), gpu=40)
            sim.put(cards(f"n{number}", 4))
        for _ in range(50):
            one_by_one(sim, share(rng.choice([20, 30, 50, 70, 100])) | {"cpu": rng.randint(1, 6)})
            if looks:
                sim.view.gpus()
                sim.explain(sim.live()[-1].name)
        return {name: (node, sim.devices(name)) for name, node in sim.placed().items()}

    assert play(looks=True) == play(looks=False)


@pytest.mark.parametrize("packs_gpus", [True, False])
def test_gpus_are_stranded_where_the_cpus_have_run_out(packs_gpus):
    sim = lab(packs_gpus=packs_gpus)
    sim.nodes(2, cpu=16, gpu=4)
    assert by_node(sim.settle(), "stranded") == {"n1": 0, "n2": 0}
    sim.pod("a", cpu=4, gpu=1, node="n1")
    sim.pod("b", cpu=10, node="n1")
    assert by_node(sim.settle(), "stranded") == {"n1": 3, "n2": 0}
    sim.finish("b")
    assert by_node(sim.settle(), "stranded") == {"n1": 0, "n2": 0}


def test_a_sliver_is_stranded_for_the_part_of_the_mix_that_it_cannot_serve(shared):
    sim, add, asking_for = shared
    add("n1", 1)
    one_by_one(sim, asking_for(60), asking_for(20))
    assert (by_node(sim, "free"), by_node(sim, "stranded")) == ({"n1": 0.2}, {"n1": 0.15})


def test_a_pod_too_large_for_a_node_strands_nothing_there():
    sim = lab()
    sim.node("small", gpu=2)
    sim.node("large", gpu=8)
    sim.pod("one", gpu=1, node="large")
    sim.pod("eight", gpu=8)
    assert by_node(sim.settle(), "stranded")["small"] == 0


def test_nodes_and_devices_may_come_and_go():
    sim = lab().machines(2, 4)
    one_by_one(sim, {"claims": [asking()], "constraints": selecting(host="n1")})
    sim.cluster.remove_node("n2")
    sim.put(gpus("n1", 2))
    sim.node("n3", gpu=8)
    assert by_node(sim.settle(), "capacity") == {"n1": 2, "n3": 8}
    assert by_node(sim, "free") == {"n1": 1, "n3": 8}


def test_the_mix_forgets():
    sim = lab()
    sim.node("n1", cpu=8, gpu=2)
    sim.pod("old", cpu=6, gpu=1)
    assert by_node(sim.settle(), "stranded") == {"n1": 1}
    sim.pods("new", WINDOW, gpu=1, gated=True)
    assert by_node(sim.settle(), "stranded") == {"n1": 0}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("huge", [{"gpu": 2**62}, {"gpu": 1, "memory": 2**62}, {"cpu": 2**50}])
def test_an_absurd_pod_or_node_disturbs_no_other(huge):
    sim = lab()
    sim.nodes(2, cpu=64, gpu=8)
    sim.pod("absurd", **huge)
    one_by_one(sim, {"gpu": 1}, {"gpu": 1})
    assert sim.placed()["p1"] == sim.placed()["p2"]
    sim.node("vast", **huge)
    assert "p3" in one_by_one(sim, {"gpu": 1}).placed()
    assert min(by_node(sim, "stranded").values()) >= 0
