"""Corral allows a pod on exactly the nodes where the real kube-scheduler does."""

import inspect

import pytest

from corral.engine.rules.base import Filter
from corral.engine.rules.device_quota import DeviceQuota
from corral.engine.rules.devices import DeviceMatch, FreeDevices
from corral.engine.rules.domains import Domains
from corral.engine.rules.maintenance import Maintenance
from corral.engine.rules.node_features import NodeFeatures
from corral.engine.rules.volume_drivers import RequiredDrivers
from corral.sandbox.control_plane import open_control_plane
from corral.sandbox.programs import Programs
from tests.differential import devices
from tests.differential.candidate import OBSTACLE
from tests.differential.comparison import Report, minor_version, open_comparison
from tests.differential.dice import HOST
from tests.differential.generator import NAMESPACE_NAME, REQUIRED, generate
from tests.differential.scenario import SCHEDULER, Scenario
from tests.support import manifests

CLUSTERS, CASES = 4, 120
LEAST_DECISIVE = 3
TOO_NEW = (NodeFeatures, RequiredDrivers)
"""The API servers that are tested drop the fields that these filters read."""
ON_DEVICES = (DeviceMatch, FreeDevices)
OUR_OWN = (Maintenance, Domains, DeviceQuota)


@pytest.fixture(scope="module")
def bare_control_plane():
    """With the devices' gates on, kube-scheduler 1.34.3 puts hugepages on nodes that have none."""
    with open_control_plane(controller_manager=False) as running:
        yield running


@pytest.fixture
def bare_device_plane():
    if not Programs().has_devices:
        pytest.skip("devices need Kubernetes 1.34")
    with open_control_plane(controller_manager=False, devices=True) as running:
        yield running


def every_filter(base=Filter):
    """A new filter fails the test until the generator gives it something to reject."""
    for kind in base.__subclasses__():
        if kind.__subclasses__():
            yield from every_filter(kind)
        elif not inspect.isabstract(kind) and kind not in (*TOO_NEW, *ON_DEVICES, *OUR_OWN):
            yield kind.__name__


async def test_no_verdict_differs_on_random_clusters(bare_control_plane):
    report, minor = Report(), minor_version(bare_control_plane)
    async with open_comparison(bare_control_plane) as compare:
        for seed in range(CLUSTERS):
            scenario = generate(seed, CASES, minor)
            report.add(scenario, *await compare(scenario))
    assert not report.differences, str(report)

    # Agreement means little unless each filter, on its own, settled some verdicts.
    idle = [name for name in (*every_filter(), OBSTACLE) if report.decisive[name] < LEAST_DECISIVE]
    assert not idle, str(report)
    assert report.totals["cases that fit some nodes but not all"] > CLUSTERS * CASES / 2


async def test_no_verdict_differs_on_pods_that_claim_devices(bare_device_plane):
    report, scenario = Report(), devices.generate(0, 80, minor_version(bare_device_plane))
    async with open_comparison(bare_device_plane) as compare:
        report.add(scenario, *await compare(scenario))
    assert not report.differences, str(report)
    names = (OBSTACLE, *(kind.__name__ for kind in ON_DEVICES))
    assert min(report.decisive[name] for name in names) >= LEAST_DECISIVE, str(report)
    assert report.totals["cases that fit some nodes but not all"] >= 30, str(report)


async def test_a_purely_negative_namespace_selector_excludes_its_namespaces(bare_control_plane):
    """kube-scheduler 1.34.3 takes such a selector to cover every namespace. Older ones do not."""
    scenario = Scenario("negative selector")
    for name in ("excluded", "included"):
        scenario.add(manifests.namespace(name))
        scenario.add(manifests.node(f"has-{name}"))
        scenario.add(manifests.pod("db", namespace=name, nodeName=f"has-{name}"))
    others = {"key": NAMESPACE_NAME, "operator": "NotIn", "values": ["excluded"]}
    term = {
        "topologyKey": HOST,
        "labelSelector": {},
        "namespaceSelector": {"matchExpressions": [others]},
    }
    for name, kind in (("near", "podAffinity"), ("apart", "podAntiAffinity")):
        affinity = {kind: {REQUIRED: [term]}}
        scenario.add(
            manifests.pod(name, namespace="excluded", scheduler=SCHEDULER, affinity=affinity)
        )
    async with open_comparison(bare_control_plane) as compare:
        theirs, ours = await compare(scenario)

    assert (ours["near"].nodes, ours["apart"].nodes) == ({"has-included"}, {"has-excluded"})
    verdicts = theirs["near"].nodes, theirs["apart"].nodes
    if minor_version(bare_control_plane) >= 34:
        assert verdicts == ({"has-included", "has-excluded"}, set())
    else:
        assert verdicts == ({"has-included"}, {"has-excluded"})


async def test_a_claim_that_a_pod_names_twice_needs_one_volume(bare_control_plane):
    """kube-scheduler 1.34.3 looks for a volume for each mention."""
    scenario = Scenario("repeated claim")
    scenario.add(manifests.storage_class("local"))
    scenario.add(manifests.claim("data", storage_class="local"))
    for node, count in (("has-one", 1), ("has-two", 2)):
        scenario.add(manifests.node(node))
        for number in range(count):
            volume = manifests.local_volume(f"{node}-{number}", node=node, storage_class="local")
            scenario.add(volume, status={"phase": "Available"})
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": "data"}} for name in "ab"]
    scenario.add(manifests.pod("db", scheduler=SCHEDULER, volumes=volumes))
    async with open_comparison(bare_control_plane) as compare:
        theirs, ours = await compare(scenario)

    assert ours["db"].nodes == {"has-one", "has-two"}
    assert theirs["db"].nodes == {"has-two"}
