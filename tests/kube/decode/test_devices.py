import json

import pytest

from corral.config.values import Options
from corral.engine.actions import CreatePlaceholder
from corral.kube.decode import DecodeError, WireNode, decode_cards, decode_node, parse
from corral.kube.decode.devices import DEVICE_KINDS, WireDeviceObject
from corral.kube.placeholders import render_placeholder
from corral.model import hami
from corral.model.cel import compile_selector
from corral.model.devices import Capacity, DeviceConstraint, DeviceId, Grant, PodClaim, Version
from corral.model.nodes import Taint
from corral.model.quantity import NANO
from tests.support import manifests
from tests.support.decoding import decode_pod
from tests.support.device_manifests import (
    BY_CLASS,
    DRIVER,
    alternative,
    device,
    device_claim,
    device_class,
    device_slice,
    hami_node,
    request,
    share,
    taint_rule,
    uses,
)

GPU_0 = {"driver": DRIVER, "pool": "n1", "device": "gpu-0"}
ID_0 = DeviceId(DRIVER, "n1", "gpu-0")


def decode(manifest):
    wire = parse(WireDeviceObject, json.dumps(manifest).encode())
    return DEVICE_KINDS[manifest["kind"]].decode(wire)


def node_and_cards(manifest):
    wire = parse(WireNode, json.dumps(manifest).encode())
    return decode_node(wire), decode_cards(wire)


def test_a_slice():
    policy = {"default": "2", "validRange": {"min": "1", "step": "1", "max": "4"}}
    gpu = device(
        "gpu-0",
        attributes={
            "on": False,
            "n": 0,
            "x.io/s": "",
            "v": {"version": "1.2.3"},
            "l": {"ints": [1]},
        },
        capacity={"lanes": {"value": "8", "requestPolicy": policy}},
        consumesCounters=[{"counterSet": "card", "counters": {"memory": {"value": "3"}}}],
        taints=[{"key": "hot", "effect": "NoExecute"}, {"key": "note", "effect": "None"}],
    )
    counters = [{"name": "card", "counters": {"memory": {"value": "5"}}}]
    found = decode(device_slice("n1", [gpu], slices=2, generation=7, sharedCounters=counters))
    assert (found.generation, found.slice_count, found.flaw) == (7, 2, "")
    assert found.counters == {("card", "memory"): 5 * NANO}
    (first,) = found.devices
    assert (first.id, first.node, first.taints) == (ID_0, "n1", (Taint("hot", "", "NoExecute"),))
    assert first.attributes == {
        f"{DRIVER}/on": False,
        f"{DRIVER}/n": 0,
        "x.io/s": "",
        f"{DRIVER}/v": Version("1.2.3"),
    }
    assert first.capacity == {"lanes": Capacity(8 * NANO, 2 * NANO, (), NANO, NANO, 4 * NANO)}
    assert first.counters == {("card", "memory"): 3 * NANO}


def test_each_device_can_have_its_own_nodes():
    rack = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]}
    devices = [
        device("a", nodeName="n1"),
        device("b", nodeSelector=rack),
        device("c", allNodes=True),
    ]
    found = decode(device_slice(None, devices, pool="p", perDeviceNodeSelection=True))
    places = [(each.node, each.reach and str(each.reach[0])) for each in found.devices]
    assert places == [("n1", None), ("", "rack Exists"), ("", None)]


@pytest.mark.parametrize(
    ("devices", "flaw"),
    [
        (
            [device("a", capacity={"memory": "lots"})],
            "spec.devices[0].capacity.memory.value: 'lots'",
        ),
        ([device("a", attributes={"n": {"int": "x"}})], "spec.devices[0].attributes.int: expected"),
        ([{}], "spec.devices[0].name: is required"),
    ],
)
def test_a_slice_that_cannot_be_read_still_names_its_pool(devices, flaw):
    found = decode(device_slice("n1", devices, generation=3))
    assert (found.pool, found.node, found.generation, found.devices) == ("n1", "n1", 3, ())
    assert found.flaw.startswith(flaw)


def test_a_claims_requests():
    either = [
        alternative("true", name="big", allocationMode="All"),
        alternative(name="two", count=2),
    ]
    constraints = [{"distinctAttribute": "x.io/numa", "requests": ["any"]}]
    manifest = device_claim(
        "c", request(), {"name": "any", "firstAvailable": either}, constraints=constraints
    )
    spec = decode(manifest).spec
    found = [[(each.name, each.count, each.selectors) for each in it] for it in spec.requests]
    assert found == [[("gpu", 1, ())], [("any/big", None, ("true",)), ("any/two", 2, ())]]
    assert spec.constraints == (DeviceConstraint("x.io/numa", ("any",), is_distinct=True),)
    assert decode(manifest).spec is spec


@pytest.mark.parametrize(
    ("wanted", "flaw"),
    [
        (request(allocationMode="Most"), "allocationMode 'Most' is unknown"),
        ({"name": "gpu", "roughly": {}}, "needs either exactly or firstAvailable"),
        (request(count="two"), "count: expected int"),
        (request(capacity={"requests": {"memory": "?"}}), "'?' is not a quantity"),
    ],
)
def test_a_claim_that_cannot_be_read_keeps_its_devices(wanted, flaw):
    status = {
        "allocation": {"devices": {"results": [{"request": "gpu", **GPU_0}]}},
        "reservedFor": [{"uid": "u1"}],
    }
    claim = decode(device_claim("c", wanted) | {"status": status})
    assert flaw in claim.flaw
    assert (claim.allocation.grants, claim.consumers) == ((Grant("gpu", ID_0),), ("u1",))


@pytest.mark.parametrize(
    ("true", "awaited", "failure"),
    [([], "attached", ""), (["attached"], "", ""), (["broken"], "attached", "broken")],
)
def test_binding_conditions(true, awaited, failure):
    result = {**GPU_0, "bindingConditions": ["attached"], "bindingFailureConditions": ["broken"]}
    conditions = [{"type": it, "status": str(it in true)} for it in ("attached", "broken")]
    other = {**GPU_0, "device": "gpu-1", "conditions": [{"type": "attached", "status": "True"}]}
    status = {
        "allocation": {"devices": {"results": [result]}},
        "devices": [{**GPU_0, "conditions": conditions}, other],
    }
    claim = decode(device_claim("c") | {"status": status})
    assert (claim.awaited, claim.failure) == (awaited, failure)


def test_classes_and_taint_rules():
    found = decode(device_class("gpu", "true", extendedResourceName="x.io/gpu"))
    assert (found.selectors, found.extended_resource) == (("true",), "x.io/gpu")
    with pytest.raises(DecodeError, match="missing required field cel"):
        decode(device_class("gpu", selectors=[{"sql": "1"}]))
    rule = decode(taint_rule("r", "hot", pool="n1"))
    assert (rule.taint, rule.pool, rule.device) == (Taint("hot"), "n1", "")
    assert decode(taint_rule("r", "hot", effect="None")) is None


def test_a_pods_claims():
    manifest = manifests.pod("p", **uses("shared"))
    for name in ("made", "awaited", "needless"):
        manifest["spec"]["resourceClaims"].append({"name": name, "resourceClaimTemplateName": "t"})
    statuses = [{"name": "made", "resourceClaimName": "p-made-x"}, {"name": "needless"}]
    pod = decode_pod(manifest | {"status": {"resourceClaimStatuses": statuses}})
    assert pod.constraints.unsupported is None
    assert pod.device_claims == (
        PodClaim("c0", "shared"),
        PodClaim("made", "p-made-x", is_generated=True),
        PodClaim("awaited", None, is_generated=True),
    )


def test_a_placeholder_holds_devices_without_asking_its_kubelet():
    groups = [{"name": "g", "minMember": 2, "minResource": {"cpu": "1", f"{BY_CLASS}gpu": "2"}}]
    notes = {
        f"{manifests.YUNIKORN}task-groups": json.dumps(groups),
        f"{manifests.YUNIKORN}task-group-name": "g",
    }
    member = decode_pod(manifests.pod("p", resources={f"{BY_CLASS}gpu": 2}, annotations=notes))
    manifest = render_placeholder(CreatePlaceholder(1, member, member), Options(), "yunikorn")
    assert manifest["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1"}
    assert (
        decode_pod(manifest).request == member.request == member.submission.gang.groups[0].request
    )

    held = {
        key: text for key, text in manifest["metadata"]["annotations"].items() if "holds" in key
    }
    assert held
    assert decode_pod(manifests.pod("p", annotations=held)).request == {"cpu": 1000, "pods": 1}


@pytest.mark.parametrize(
    "register",
    [
        '[{"id":"A","count":10,"devmem":1000,"devcore":100,"type":"L4","health":true},{"id":"B"}]',
        "A,10,1000,100,L4,0,true,0,hami-core:B,10,1000,100,L4,0,false,1,hami-core:",
        "A,10,1000,100,L4,0,true:",
    ],
)
def test_a_nodes_healthy_cards(register):
    node, cards = node_and_cards(hami_node("n1", register=register))
    (card,) = cards.devices
    assert (card.id, card.node, card.is_shareable) == ((hami.DRIVER, "n1", "A"), "n1", True)
    amounts = {name: each.value for name, each in card.capacity.items()}
    assert amounts == {hami.MEMORY: 1000, hami.CORES: 100, hami.SHARERS: 10}
    assert (
        share(20, gpumem=1000, gpumem_percentage=100, gpucores=100).items()
        <= node.allocatable.items()
    )


@pytest.mark.parametrize(
    "register",
    [
        "[",
        "{}",
        "[1]",
        '[{"id":"A","devmem":-1}]',
        '[{"id":"A"},{"id":"A"}]',
        '[{"id":"a;b"}]',
        "A,1:",
        "A,x,1,1,L4,0,true:",
    ],
)
def test_a_register_that_cannot_be_read_spoils_only_the_cards(register):
    node, cards = node_and_cards(hami_node("n1", register=register))
    assert cards.flaw.startswith("annotation hami.io/node-nvidia-register")
    assert (cards.devices, node.allocatable["cpu"]) == ((), 4000)


def test_a_pods_shares():
    def shares(resources, **options):
        return decode_pod(manifests.pod("p", resources=resources, **options)).constraints.gpu_shares

    assert shares(share(2)) == ()
    assert shares(share(2, gpumem=3000, gpucores=30)) == (
        hami.share("main", 2, memory=3000, cores=30),
    )
    assert shares(share(gpumem_percentage=25)) == (hami.share("main", 1, percent=25),)

    def chosen(key, text):
        (wanted,) = shares(share(gpumem=1), annotations={f"nvidia.com/{key}": text})
        cards = node_and_cards(hami_node("n1"))[1].devices
        (selector,) = map(compile_selector, wanted.selectors)
        return [selector.judge(card) for card in cards]

    assert chosen("use-gputype", "a100, l4") == [True, True]
    assert chosen("nouse-gputype", 'L4,"\\') == [False, False]
    assert chosen("use-gpuuuid", "GPU-1") == [False, True]
    assert chosen("nouse-gpuuuid", "GPU-1,GPU-7") == [True, False]


def test_a_bound_pods_cards():
    def bound(text, **spec):
        notes = {"hami.io/vgpu-devices-allocated": text}
        return decode_pod(manifests.pod("p", annotations=notes, **spec))

    assert bound("A,NVIDIA,3000,30:;").cards == ()
    pod = bound(";A,NVIDIA,3000,30:B,NVIDIA,1,100:C,NVIDIA,x:;", nodeName="n1")
    assert [(each.request, each.device.name, each.consumed) for each in pod.cards] == [
        ("main", "A", {hami.MEMORY: 3000, hami.CORES: 30, hami.SHARERS: 1}),
        ("main", "B", None),
        ("main", "C", None),
    ]
