"""Where a pod with volumes may go, what it is told otherwise, and what wakes it."""

import pytest

from corral.model.constraints import Claim
from corral.model.selectors import EVERYTHING, NOTHING, Selector
from corral.model.values import FrozenMap
from corral.model.volumes import (
    OLD_ZONE,
    READ_WRITE_ONCE_POD,
    REGION,
    ZONE,
    Attachment,
    ClaimRef,
    CsiDriver,
    CsiNode,
    Disk,
    Handle,
    Migration,
    StorageCapacity,
    StorageClass,
    Volume,
    VolumeClaim,
)
from tests.engine.volumes.rig import DRIVER, Rig, on

ALL = "n1 n2 n3"


@pytest.fixture
def rig():
    return Rig()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (None, "volume claim data does not exist"),
        ({"deleting": True}, "volume claim data is being deleted"),
        ({"lost": True, "volume": "old"}, "volume claim data has lost its volume old"),
        ({"storage_class": "fast"}, "storage class fast of claim data does not exist"),
        ({"storage_class": ""}, "volume claim data is not bound yet"),
        ({"storage_class": "eager"}, "volume claim data is not bound yet"),
        ({"volume": "spare"}, "volume claim data is not bound yet"),
        ({"volume": "old", "bound": True}, "volume old of claim data does not exist"),
    ],
)
def test_an_unusable_claim_is_named_until_it_is_put_right(rig, fields, cause):
    rig.put(StorageClass(name="eager", provisioner=DRIVER))
    rig.volume("spare")
    if fields:
        rig.claim("data", **fields)
    rig.user("p", "data")
    assert rig.allowed("data") == ""
    assert rig.why("p") == f"Unschedulable: {cause}"
    rig.bound("data", node="n2")
    assert rig.settle().placed() == {"p": "n2"}


def test_an_ephemeral_claim_must_belong_to_its_pod(rig):
    rig.user("p", Claim("p-tmp", "me"))
    assert "p-tmp has not been created yet" in rig.settle().why("p")
    rig.claim("p-tmp", "dynamic", controller="predecessor")
    assert "p-tmp was not created for this pod" in rig.wait(3).why("p")
    rig.claim("p-tmp", "dynamic", controller="me")
    assert "p" in rig.settle().placed()


def test_a_bound_volume_s_affinity_follows_node_labels(rig):
    rig.bound("data", affinity=on(zone="c"))
    rig.user("p", "data")
    assert "3 do not match the node affinity of volume pv-data" in rig.settle().why("p")
    rig.node("n2", labels={"zone": "c"})
    assert rig.settle().placed() == {"p": "n2"}


def test_a_migrated_volume_uses_its_driver_s_labels_where_it_is_migrated(rig):
    rig.bound("data", affinity=on(old="a"), migration=Migration("plugin", on(zone="a")))
    rig.user("p", "data")
    assert rig.allowed("data") == ""
    for name in ("n2", "n3"):
        rig.put(CsiNode(name=name, migrated_plugins=("plugin",)))
    assert rig.settle().placed() == {"p": "n2"}


@pytest.mark.parametrize(
    ("labels", "allowed"),
    [
        ({ZONE: "a"}, "bare new"),
        ({ZONE: "b__a"}, "bare new"),
        ({OLD_ZONE: "a"}, "bare new old"),
        ({OLD_ZONE: "b"}, "bare"),
        ({ZONE: "a", REGION: "r"}, "bare"),
        ({ZONE: "b__"}, "bare new old"),
    ],
)
def test_zone_labels(rig, labels, allowed):
    for name in ALL.split():
        rig.cluster.remove_node(name)
    rig.node("bare")
    rig.node("new", labels={ZONE: "a"})
    rig.node("old", labels={OLD_ZONE: "a"})
    rig.bound("data", labels=FrozenMap(labels))
    assert rig.allowed("data") == allowed


@pytest.mark.parametrize(
    "flaw",
    [
        {"size": 4},
        {"storage_class": "other"},
        {"block": True},
        {"attributes_class": "gold"},
        {"access_modes": ("ReadOnlyMany",)},
        {"labels": FrozenMap()},
        {"available": False},
        {"deleting": True},
        {"claim": ClaimRef("team/other")},
        {"claim": ClaimRef("team/data", "a predecessor")},
    ],
    ids=str,
)
def test_a_volume_must_suit_its_claim(rig, flaw):
    sound = {"size": 5, "labels": FrozenMap({"tier": "ssd"})}
    rig.claim("data", size=5, selector=Selector.of({"tier": "ssd"}))
    rig.volume("good", "n1", **sound)
    rig.volume("bad", "n2", **sound | flaw)
    assert rig.allowed("data") == "n1"


def test_claims_pick_smallest_first_and_share_no_volume(rig):
    rig.claim("large", size=5)
    rig.claim("small", size=1)
    rig.volume("zonal", size=9, affinity=on(zone="a"))
    rig.volume("tiny", "n2")
    rig.volume("huge", "n2", size=99)
    assert rig.allowed("large", "small") == "n2"
    rig.user("p", "large", "small")
    rig.settle()
    assert [rig.read(VolumeClaim, it).volume for it in ("large", "small")] == ["zonal", "tiny"]


def test_a_volume_that_is_set_aside_wins_whatever_the_selector(rig):
    rig.claim("data", selector=NOTHING)
    rig.volume("mine", "n3", size=9, claim=ClaimRef("team/data"), available=False)
    rig.volume("free", "n1")
    assert rig.allowed("data") == "n3"
    rig.put(StorageClass(name="local", provisioner=DRIVER, waits_for_consumer=True))
    assert rig.allowed("data") == ALL
    rig.edit(Volume, "mine", bound_by_controller=True)
    assert rig.allowed("data") == "n3"


def test_provisioning_needs_an_allowed_topology_unless_a_volume_exists(rig):
    rig.edit(StorageClass, "dynamic", topologies=on(zone="b"))
    rig.claim("data", "dynamic")
    assert rig.allowed("data") == "n3"
    rig.volume("spare", "n1", "dynamic")
    assert rig.allowed("data") == "n1 n3"
    rig.edit(VolumeClaim, "data", selected_node="n1")
    assert rig.allowed("data") == ""
    rig.edit(VolumeClaim, "data", selected_node="n3")
    assert rig.allowed("data") == "n3"


def test_storage_capacity_counts_only_if_the_driver_reports_it(rig):
    def report(name, nodes, size, storage_class="dynamic"):
        rig.put(StorageCapacity(name=name, storage_class=storage_class, nodes=nodes, size=size))

    rig.claim("data", "dynamic", size=5)
    report("a", Selector.of({"zone": "a"}), 4)
    report("b", Selector.of({"zone": "b"}), 4)
    report("nowhere", NOTHING, 9)
    report("other", EVERYTHING, 9, "local")
    assert rig.allowed("data") == ALL
    rig.put(CsiDriver(name=DRIVER, reports_capacity=True))
    rig.user("p", "data")
    assert "3 have too little storage capacity for claim data" in rig.settle().why("p")
    report("b", Selector.of({"zone": "b"}), 5)
    assert rig.settle().placed() == {"p": "n3"}


def test_only_a_read_write_once_pod_claim_is_exclusive(rig):
    rig.bound("shared")
    rig.bound("solo", claim={"access_modes": (READ_WRITE_ONCE_POD,)})
    rig.user("first", "shared", "solo", node="n1", foreign=True)
    rig.user("second", "solo")
    assert rig.allowed("shared") == ALL
    assert "ReadWriteOncePod claim solo" in rig.why("second")
    rig.finish("first")
    assert list(rig.settle().placed()) == ["second"]


@pytest.mark.parametrize("theirs", [False, True])
@pytest.mark.parametrize("ours", [False, True])
def test_a_disk_is_shared_only_if_both_pods_can_share(rig, ours, theirs):
    rig.user("first", disks=[Disk("GCE", "d", theirs)], node="n1")
    assert rig.allowed(disks=[Disk("GCE", "d", ours)]) == (ALL if ours and theirs else "n2 n3")
    assert rig.allowed(disks=[Disk("GCE", "e"), Disk("EBS", "d")]) == ALL


def test_attach_limits_count_distinct_volumes(rig):
    rig.user("early", "a", node="n1", foreign=True)  # Known before its claim.
    rig.user("twin", "a", node="n1", foreign=True)
    rig.limit(2, "n1", "n2")
    rig.bound("a")
    rig.bound("b")
    rig.bound("foreign", handle=Handle("other.example.com", "x"))
    rig.claim("new", "dynamic")
    inline = Disk("EBS", "x", handle=Handle(DRIVER, "x"))
    assert rig.allowed("a", "b", "foreign") == ALL
    assert rig.allowed("b", "new") == rig.allowed("b", disks=[inline]) == "n2 n3"
    assert rig.allowed("a", "b", "new") == "n3"
    rig.limit(0, "n1")
    assert rig.allowed("a") == ALL


def test_a_volume_that_is_only_attached_counts_again(rig):
    rig.limit(1)
    rig.bound("data", node="n1")
    rig.put(Attachment(name="va", driver=DRIVER, node="n1", volume="pv-data"))
    rig.user("p", "data")
    assert f"1 cannot attach enough volumes of driver {DRIVER}" in rig.settle().why("p")
    rig.storage.remove(Attachment, "va")
    assert rig.settle().placed() == {"p": "n1"}


@pytest.mark.parametrize("cure", ["departure", "higher limit", "no limit", "new node"])
def test_a_pod_at_the_attach_limit_is_woken(rig, cure):
    rig.limit(1)
    for number in range(4):
        rig.claim(f"c{number}", "dynamic")
        rig.user(f"p{number}", f"c{number}")
    assert sorted(rig.wait(60).placed()) == ["p0", "p1", "p2"]
    {
        "departure": lambda: rig.finish("p1"),
        "higher limit": lambda: rig.limit(2, "n2"),
        "no limit": lambda: rig.storage.remove(CsiNode, "n2"),
        "new node": lambda: rig.node("n4"),
    }[cure]()
    assert "p3" in rig.settle().placed()


def test_unrelated_storage_changes_wake_nobody(rig):
    rig.limit(5)
    rig.claim("data")
    rig.user("p", "data")
    rig.user("q", "missing")
    assert "3 have no free volume for claim data" in rig.settle().why("p")
    rig.volume("other", "n1", "dynamic")
    rig.bound("theirs")
    rig.edit(VolumeClaim, "data")
    rig.put(Attachment(name="va", driver=DRIVER, node="n1", volume="pv-theirs"))
    rig.storage.remove(Attachment, "va")
    rig.limit(6)
    rig.engine.apply(rig.cluster.watch, rig.now)
    assert not rig.core.cluster.signals.fired
    rig.volume("wanted", "n2")
    assert rig.settle().placed() == {"p": "n2"}
