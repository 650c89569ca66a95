"""Devices and shares of GPUs, from manifests and tables to the results."""

import json

import pytest

from corral.sim.inputs.load import load_hardware
from corral.sim.inputs.problems import InputError, Notes
from corral.sim.output import text
from corral.sim.output.report import render
from corral.sim.what_if import vary
from tests.sim.runs import (
    by_name,
    command,
    owned,
    play,
    queue_named,
    queues,
    refusal,
    scenario_of,
    simulate,
    write,
)
from tests.support.manifests import job, manifest, node, pod

API, DRIVER = "resource.k8s.io/v1", "gpu.example.com"
CLASS = "deviceclass.resource.kubernetes.io/gpu"
GPU_CLASS = manifest(API, "DeviceClass", "gpu", spec={})
POOL = "pool,nodes,cpu,memory,gpu,model\ng,1,32,128Gi,2,H100\n"


def devices_of(name, count, **fields):
    listed = [{"name": f"gpu-{number}", **fields} for number in range(count)]
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": listed}
    return manifest(API, "ResourceSlice", name, spec=spec)


def wanted(**fields):
    return {
        "devices": {"requests": [{"name": "g", "exactly": {"deviceClassName": "gpu", **fields}}]}
    }


def template(**fields):
    return manifest(API, "ResourceClaimTemplate", "one", spec={"spec": wanted(**fields)})


def claiming(item, claim=None):
    spec = item["spec"].get("template", item)["spec"]
    source = {"resourceClaimName": claim} if claim else {"resourceClaimTemplateName": "one"}
    spec["resourceClaims"] = [{"name": "gpu", **source}]
    return item


def timed(name, seconds=60, **options):
    return pod(name, annotations={"corral.io/duration": f"{seconds}s"}, **options)


def hami_node(register):
    item = node("n1", resources={"nvidia.com/gpu": 10})
    item["metadata"]["annotations"] = {"hami.io/node-nvidia-register": register}
    return item


def test_pods_take_turns_on_the_devices_that_their_templates_ask_for():
    pods = [claiming(timed(name)) for name in "abc"]
    result = simulate([node("n1"), GPU_CLASS, devices_of("n1", 2), template(), *pods])
    first, second = (f"{DRIVER}/n1/gpu-{number}" for number in range(2))
    assert by_name(result, "devices") == {"a": (first,), "b": (second,), "c": (first,)}
    assert by_name(result, "started") == {"a": 0, "b": 0, "c": 60}
    assert (result.utilisation[CLASS].capacity, result.utilisation[CLASS].mean) == (2, 0.75)
    assert queue_named(result, "root").usage[CLASS].peak == 2


def test_each_pod_of_a_job_gets_a_claim_of_its_own():
    result = simulate(
        [node("n1"), GPU_CLASS, devices_of("n1", 4), template(count=2), claiming(job("j", count=2))]
    )
    assert len({device for each in result.pods for device in each.devices}) == 4


def test_a_shared_claim_counts_once_for_as_long_as_any_pod_has_it():
    shared = manifest(API, "ResourceClaim", "both", spec=wanted())
    pods = [claiming(timed("a", 60), "both"), claiming(timed("b", 120), "both")]
    result = simulate([node("n1"), GPU_CLASS, devices_of("n1", 2), shared, *pods])
    assert len(set(by_name(result, "devices").values())) == 1
    usage = queue_named(result, "root").usage[CLASS]
    assert (usage.peak, usage.mean) == (1, 1)


def test_consumable_capacity_reads_as_parts_of_a_device():
    shareable = devices_of(
        "n1", 1, allowMultipleAllocations=True, capacity={"memory": {"value": "80Gi"}}
    )
    asked = template(capacity={"requests": {"memory": "20Gi"}})
    result = simulate([node("n1"), GPU_CLASS, shareable, asked, claiming(job("j", count=3))])
    assert queue_named(result, "root").usage[CLASS].final == 0.75
    assert any(CLASS in line and "0.75" in line for line in text.describe(result))


def test_a_dump_keeps_its_allocations_and_a_removed_nodes_pod_gets_new_ones():
    running = owned(claiming(pod("a", nodeName="n1")), "ReplicaSet", "r")
    running["metadata"]["uid"] = "uid-a"
    running["status"] = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "a-gpu"}]}
    results = [{"request": "g", "driver": DRIVER, "pool": "n1", "device": "gpu-1"}]
    status = {"allocation": {"devices": {"results": results}}, "reservedFor": [{"uid": "uid-a"}]}
    claim = owned(manifest(API, "ResourceClaim", "a-gpu", spec=wanted(), status=status), "Pod", "a")
    claim["metadata"]["ownerReferences"][0]["uid"] = "uid-a"
    scenario = scenario_of([node("n1"), GPU_CLASS, devices_of("n1", 2), claim, running])
    assert by_name(play(scenario).result, "devices") == {"a": (f"{DRIVER}/n1/gpu-1",)}

    added = load_hardware([write("more.yaml", [node("n2"), devices_of("n2", 1)])], Notes())
    varied = vary(scenario, add=added.nodes.values(), add_devices=added.devices, remove=["n1"])
    assert by_name(play(varied).result, "devices") == {"a": (f"{DRIVER}/n2/gpu-0",)}


def test_a_missing_template_is_named():
    result = simulate([node("n1"), claiming(pod("a"))])
    assert 'the input has no ResourceClaimTemplate named "one" (1 pod)' in result.notes
    assert result.pods[0].status == "waiting"


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (template(allocationMode="Some"), "allocationMode 'Some' is unknown"),
        (template(selector=[]), "did you mean selectors?"),
        (template(count="two"), "count"),
        (devices_of("n1", 1, capacity={"memory": {"value": "lots"}}), "capacity.memory"),
        (manifest(API, "ResourceSlice", "s", spec={}), "needs a driver and a pool"),
        (manifest(API, "ResourceClaimTemplate", "t", spec=wanted()), "spec"),
        (manifest(API, "ResourceSlise", "s"), "did you mean ResourceSlice?"),
    ],
)
def test_a_flawed_manifest_is_refused_with_its_place(item, cause):
    message = refusal("bad.yaml", [item])
    assert message.startswith("bad.yaml:1: ")
    assert cause in message


def test_an_older_version_is_ignored_and_not_misread():
    old = devices_of("n1", 1) | {"apiVersion": "resource.k8s.io/v1beta1"}
    assert any("use resource.k8s.io/v1" in note for note in scenario_of([old]).notes)


def test_hamis_annotations_share_a_card():
    card = {"id": "GPU-a", "count": 10, "devmem": 16000, "devcore": 100, "health": True}
    pods = [pod(name, resources={"nvidia.com/gpu": 1, "nvidia.com/gpumem": 6000}) for name in "abc"]
    result = simulate([hami_node(json.dumps([card])), *pods])
    given = ("hami.io/n1/GPU-a",)
    assert by_name(result, "devices") == {"a": given, "b": given, "c": ()}
    assert (result.utilisation["GPUs"].final, result.stranded_gpu.final) == (0.75, 0.25)


def test_a_malformed_annotation_costs_only_its_node():
    result = simulate([hami_node("[{"), pod("a"), pod("b", resources={"nvidia.com/gpu": 1})])
    assert by_name(result, "status") == {"a": "running", "b": "waiting"}
    assert any("Node n1: its GPUs are not used" in note for note in result.notes)


@pytest.mark.parametrize(
    ("columns", "cells", "by_default", "shared"),
    [
        ("gpu", "0.5", 2, 4),
        ("gpu", "0.125", 2, 16),
        ("gpu", "1.5", 1, 1),
        ("gpu", "25%", 8, 8),
        ("gpu", '"33,3 %"', 6, 6),
        ("gpu", "100%", 2, 2),
        ("gpu,gpu_milli", "1,470", 2, 4),
        ("gpu,gpu_milli", "2,500", 1, 2),
        ("gpu,gpu_milli", "1,0", 2, 2),
    ],
)
def test_a_fraction_is_rounded_up_unless_it_is_a_percentage_or_sharing_is_asked_for(
    columns, cells, by_default, shared
):
    jobs = f"job,pods,{columns}\na,20,{cells}\n"
    results = (simulate(POOL, jobs, share_gpus=share_gpus) for share_gpus in (False, True))
    assert [result.statuses["running"] for result in results] == [by_default, shared]


@pytest.mark.parametrize("cell", ["150%", "-5%", "%", "half%"])
def test_a_percentage_is_of_one_gpu(cell):
    with pytest.raises(InputError, match=r'2\.csv:2: column "gpu"'):
        scenario_of(POOL, f"job,gpu\na,{cell}\n")


def test_a_models_quota_counts_shares_as_themselves():
    limits = {"max": {"gpu.corral.io/H100": "1.5"}, "guaranteed": {"gpu.corral.io/H100": 1}}
    result = simulate(POOL, "job,queue,pods,gpu\na,root.t,8,25%\n", queues=queues(t=limits))
    usage = queue_named(result, "root.t").usage["gpu.corral.io/H100"]
    assert (result.statuses["running"], usage.final, usage.max) == (6, 1.5, 1.5)
    assert not [note for note in result.notes if "guarantees" in note]


def test_a_column_of_devices_counts_whole_ones():
    result = simulate("pool,gpu.corral.io/L4\nn1,4\n", "job,pods,gpu.corral.io/L4\na,3,2\n")
    assert result.utilisation["gpu.corral.io/L4"].capacity == 4
    assert result.statuses["running"] == 2


def test_stranded_gpu_is_averaged_over_the_run():
    jobs = "job,cpu,gpu,duration\ntrain,4,1,400s\ncrunch,28,0,100s\n"
    summary = play(scenario_of(POOL, jobs))
    stranded = summary.result.stranded_gpu
    assert (stranded.gpus, stranded.mean, stranded.final) == (2, 0.25, 0)
    assert "Mean stranded GPU" in render([], summary)
    assert simulate([node("n1"), pod("a")]).stranded_gpu is None


def test_the_command_compares_a_run_with_packing():
    nodes = write("nodes.csv", "pool,nodes,cpu,gpu\ng,2,32,2\n")
    jobs = write("jobs.csv", "job,arrival,pods,cpu,gpu\nsmall,0,4,1,0.5\nlarge,10,1,1,2\n")
    done = command(nodes, jobs, "--share-gpus", "--compare", "corral.packing=gpu", "--json")
    assert done.returncode == 0, done.stderr
    before = json.loads(done.stdout)
    assert before["pods"][-1]["devices"] == []
    assert len(before["what_if"]["pods"][-1]["devices"]) == 2
