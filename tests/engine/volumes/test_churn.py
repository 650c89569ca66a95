"""Random changes to storage, pods and nodes. The harness recounts everything after each step."""

import random

import pytest

from corral.engine.allocators.volumes.pool import NONE, Pool
from corral.engine.events import Outcome
from corral.engine.rules.fit import Fit
from corral.engine.state.nodes.table import NodeTable
from corral.engine.state.pods import WAITING
from corral.model.nodes import Node
from corral.model.selectors import EVERYTHING, Operator, Requirement, Selector
from corral.model.values import EMPTY, FrozenMap
from corral.model.volumes import (
    READ_WRITE_ONCE,
    READ_WRITE_ONCE_POD,
    ZONE,
    Attachment,
    ClaimRef,
    CsiDriver,
    Disk,
    Handle,
    StorageCapacity,
    StorageClass,
)
from tests.engine.volumes.rig import DRIVER, Rig, on

NODES = ["n1", "n2", "n3", "n4"]
CLAIMS = [f"c{number}" for number in range(6)]
VOLUMES = [f"v{number}" for number in range(8)]
CLASSES = ["local", "dynamic"]
AFFINITIES = [
    (EVERYTHING,),
    on(zone="a"),
    on(zone="b") + on(host="n1"),
    (Selector((Requirement("host", Operator.NOT_IN, ("n2",)),)),),
    *(on(host=name) for name in NODES),
]


def change_something(rig, dice, serial):
    pick = dice.choice

    def claim():
        modes = (pick([READ_WRITE_ONCE] * 4 + [READ_WRITE_ONCE_POD]),)
        bound = pick([{}, {}, {"volume": pick(VOLUMES), "bound": True}])
        rig.claim(pick(CLAIMS), pick(CLASSES), pick([1, 2]), access_modes=modes, **bound)

    def volume():
        rig.volume(
            pick(VOLUMES),
            storage_class=pick(CLASSES),
            size=pick([1, 2, 3]),
            affinity=pick(AFFINITIES),
            labels=pick([EMPTY, EMPTY, FrozenMap({ZONE: "a"})]),
            handle=pick([None, Handle(DRIVER, pick("xyz"))]),
            claim=pick([None, None, None, ClaimRef(f"team/{pick(CLAIMS)}")]),
        )

    def pod():
        disk = Disk("GCE", "d", pick([True, False]), Handle(DRIVER, "x"))
        disks, node = pick([[], [], [disk]]), pick([None, None, None, pick(NODES)])
        claims = dice.sample(CLAIMS, pick([0, 1, 1, 2]))
        rig.user(f"p{serial}", *claims, disks=disks, node=node, cpu=0)

    def capacity():
        nodes, size = pick(AFFINITIES)[0], pick([0, 1, 2])
        rig.put(StorageCapacity(name=pick("kl"), storage_class="dynamic", nodes=nodes, size=size))

    def storage_class():
        name, topologies = pick(CLASSES), pick(AFFINITIES[:3])
        fields = {"provisioner": DRIVER} if name == "dynamic" else {}
        rig.put(StorageClass(name=name, waits_for_consumer=True, topologies=topologies, **fields))

    def attachment():
        rig.put(Attachment(name=pick("st"), driver=DRIVER, node=pick(NODES), volume=pick(VOLUMES)))

    def weather():
        rig.release()
        rig.answer_writes(pick([None, None, None, "hold", Outcome.UNKNOWN, Outcome.REFUSED]))
        rig.storage.delay = pick([0, 0, 2, None])
        rig.storage.refused_nodes = set(dice.sample(NODES, pick([0, 2])))

    def some(things, act):
        return lambda: things and act(pick(list(things)))

    changes = [
        *[claim, volume, pod] * 4,
        *[capacity, storage_class, attachment, weather],
        lambda: rig.limit(pick([0, 1, 2, 3]), pick(NODES)),
        lambda: rig.put(CsiDriver(name=DRIVER, reports_capacity=pick([True, False]))),
        lambda: rig.node(pick(NODES), labels={"zone": pick("ab"), ZONE: pick("ab")}),
        lambda: pick([rig.restart, *[rig.settle] * 4])(),
        some(rig.cluster.nodes, rig.cluster.remove_node),
        some(rig.storage.objects, lambda key: rig.storage.remove(*key)),
        some(rig.storage.objects, lambda key: rig.put(rig.storage.objects[key])),
        *[some(rig.cluster.pods, rig.cluster.delete)] * 2,
    ]
    pick(changes)()


@pytest.mark.parametrize("seed", range(12))
def test_counts_stay_exact_and_no_pod_misses_its_chance(seed):
    dice, rig = random.Random(seed), Rig(volume_bind_timeout=10)
    for serial in range(200):
        change_something(rig, dice, serial)
        if dice.random() < 0.6:
            core = rig.wait(dice.choice([0, 0, 1, 4])).core
            for pod in core.lifecycle.pods.values():
                if pod.state is WAITING and rig.view.lane_of(pod):
                    assert not Fit(core.cluster, pod.spec).feasible().any(), (serial, pod)
    assert rig.writes()

    for uid in list(rig.cluster.pods):
        rig.cluster.delete(uid)
    storage = rig.wait(1000).core.storage
    assert storage.supply.held == storage.supply.refused == storage.mounts.mounted == {}


@pytest.mark.parametrize("seed", range(5))
def test_a_shelf_agrees_with_a_search_of_each_node(seed):
    dice, nodes, items = random.Random(seed), NodeTable(), {}
    shelf = Pool(nodes)
    for serial in range(300):
        if serial % 10 == 0:
            name = dice.choice(NODES)
            labels = FrozenMap({"host": name, "zone": dice.choice("ab")})
            nodes.set_node(nodes.host(name), Node(name=name, allocatable=EMPTY, labels=labels))
        key = dice.choice(VOLUMES)
        if items.pop(key, None):
            shelf.remove(key)
        items[key] = (dice.randrange(4), dice.choice(AFFINITIES))
        shelf.put(key, key, *items[key])

        requests, taken = sorted(dice.choices(range(4), k=3)), []
        for request in requests:
            taken.append(shelf.smallest(shelf.at_least(request), taken))
        for host, node in nodes:
            left = [
                key
                for key in sorted(items, key=lambda key: items[key][0])
                if any(term.matches(node.labels) for term in items[key][1])
            ]
            for request, ranks in zip(requests, taken, strict=True):
                expected = next((key for key in left if items[key][0] >= request), None)
                left = [key for key in left if key != expected]
                rank = ranks[host.row]
                assert (None if rank == NONE else shelf.item(rank)) == expected
