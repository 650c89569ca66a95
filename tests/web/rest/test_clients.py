"""What YuniKorn's own clients assert of its replies."""

import pytest

from corral.model.constraints import Constraints, HostPort, Spread
from corral.model.nodes import Taint
from corral.model.selectors import Selector
from corral.model.volumes import StorageClass, VolumeClaim
from tests.engine.hardware import GPU_CLASS, asking, gpus
from tests.engine.harness import gang, queue, selecting, task_group, term, tree
from tests.engine.volumes.rig import mounting
from tests.support.web import WebHarness, open_site
from tests.web.rest.scenario import P

PORT = Constraints(ports=(HostPort(80),))
SPREAD = "node(s) didn't match pod topology spread constraints"


async def filter_texts(h):
    """What follows Corral's own message in the log of the application `job`."""
    async with open_site(h.wait(5)) as site:
        requests = (await site.get(f"{P}/application/job"))["requests"]
    return [[entry["message"] for entry in it["allocationLog"][1:]] for it in requests]


@pytest.mark.parametrize(
    ("node", "neighbour", "pod", "texts"),
    [
        ({"cordoned": True}, None, {}, ["node(s) were unschedulable"]),
        (
            {"taints": (Taint(key="gpu", effect="NoSchedule"),)},
            None,
            {"constraints": selecting(pool="a")},
            ["node(s) had untolerated taint(s)"],
        ),
        (
            {},
            None,
            {"constraints": selecting(pool="a")},
            ["node(s) didn't match Pod's node affinity/selector"],
        ),
        (
            {},
            PORT,
            {"constraints": PORT},
            ["node(s) didn't have free ports for the requested pod ports"],
        ),
        ({"pods": 1}, Constraints(), {"cpu": 4}, ["Insufficient cpu", "Too many pods"]),
        (
            {},
            None,
            {"constraints": Constraints(affinity=(term(role="db"),))},
            ["node(s) didn't match pod affinity rules"],
        ),
        (
            {},
            Constraints(),
            {"constraints": Constraints(anti_affinity=(term(role="old"),))},
            ["node(s) didn't match pod anti-affinity rules"],
        ),
        (
            {},
            Constraints(anti_affinity=(term(role="new"),)),
            {"labels": {"role": "new"}},
            ["node(s) didn't satisfy existing pods anti-affinity rules"],
        ),
        (
            {},
            None,
            {"constraints": Constraints(spread=(Spread(Selector.of({}), "zone"),))},
            [f"{SPREAD} (missing required label)"],
        ),
        ({}, None, {"constraints": mounting("lost")}, ['persistentvolumeclaim "lost" not found']),
        (
            {},
            None,
            {"constraints": mounting("immediate")},
            ["pod has unbound immediate PersistentVolumeClaims"],
        ),
        (
            {},
            None,
            {"constraints": mounting("local")},
            ["node(s) didn't find available persistent volumes to bind"],
        ),
    ],
)
async def test_the_allocation_log_has_kube_schedulers_words(node, neighbour, pod, texts):
    h = WebHarness()
    h.node("n1", **node)
    for name in ("immediate", "local"):
        h.cluster.storage.put(StorageClass(name=name, waits_for_consumer=name == "local"))
        h.cluster.storage.put(VolumeClaim(name=name, namespace="team", storage_class=name, size=1))
    if neighbour is not None:
        h.pod("old", node="n1", labels={"role": "old"}, constraints=neighbour)
    h.settle().pods("job", 2, **pod)
    assert await filter_texts(h) == [texts, texts]


@pytest.mark.parametrize("wanted", [1, 2], ids=["taken", "too few"])
async def test_a_pod_without_devices_has_them_too(wanted):
    h = WebHarness()
    h.node("n1")
    h.cluster.devices.put(GPU_CLASS)
    h.cluster.devices.put(gpus("n1", 1))
    h.pod("old", claims=[asking()])
    h.settle().pod("new", app="job", claims=[asking(wanted)])
    assert await filter_texts(h) == [["cannot allocate all claims"]]


async def test_each_pod_of_an_application_has_the_words_of_its_own_filters():
    h = WebHarness()
    h.node("closed", cordoned=True)
    h.node("open")
    h.pod("large", app="job", cpu=5)
    h.pod("choosy", app="job", constraints=selecting(pool="a"))
    assert await filter_texts(h) == [
        ["node(s) were unschedulable", "Insufficient cpu"],
        ["node(s) were unschedulable", "node(s) didn't match Pod's node affinity/selector"],
    ]


@pytest.mark.parametrize("template", [{}, {"application.sort.policy": "fair"}])
async def test_a_dynamic_queue_lists_only_its_templates_properties(template):
    root = {"properties": {"preemption.delay": "45s"}, "childtemplate": {"properties": template}}
    h = WebHarness(tree(queue("fixed"), root=root, rules=[{"name": "provided", "create": True}]))
    h.pod("one", queue="root.made.leaf")
    async with open_site(h) as site:
        fixed, parent, leaf = [
            await site.get(f"{P}/queue/root.{path}") for path in ("fixed", "made", "made.leaf")
        ]
    assert fixed["properties"] == {"preemption.delay": "45s"}
    assert "properties" not in parent
    assert leaf.get("properties", {}) == template
    assert leaf["preemptionDelay"] == "45s"


def placeholder_counts(app):
    return {
        it["taskGroupName"]: (it["count"], it.get("replaced", 0), it.get("timedout", 0))
        for it in app["placeholderData"]
    }


async def test_a_failed_application_keeps_its_placeholder_data():
    h = WebHarness()
    h.nodes(2)
    groups = task_group("a", 3, constraints=selecting(pool="none")), task_group("b", 3)
    h.pod("driver", app="job", gang=gang(*groups, hard=True, timeout=20))
    async with open_site(h.wait(60)) as site:
        [app] = await site.get(f"{P}/applications/completed")
    assert app["applicationState"] == "Failed"
    assert placeholder_counts(app) == {"a": (3, 0, 3), "b": (3, 0, 3)}


async def test_a_completed_application_keeps_its_placeholder_data():
    h = WebHarness()
    h.nodes(2)
    h.pod("driver", app="job", gang=gang(task_group("executors", 3)), duration=30)
    h.wait(5).pods("job", 2, task_group="executors", duration=5)
    async with open_site(h.wait(120)) as site:
        [app] = await site.get(f"{P}/applications/completed")
    assert placeholder_counts(app) == {"executors": (3, 2, 1)}


@pytest.mark.parametrize(
    ("cores", "policy", "counts"),
    [
        (8, {}, (3, 3, 0)),
        (2, {}, (3, 0, 0)),
        (2, {"timeout": 20}, (3, 0, 3)),
        (2, {"timeout": 20, "hard": True}, (3, 0, 3)),
    ],
    ids=["runs", "waits", "soft", "hard"],
)
async def test_members_that_needed_no_placeholder_count_as_in_yunikorn(cores, policy, counts):
    h = WebHarness()
    h.nodes(1, cpu=cores)
    h.pods("job", 6, gang=gang(task_group("all", 3), **policy), task_group="all")
    async with open_site(h.wait(60)) as site:
        assert placeholder_counts(await site.get(f"{P}/application/job")) == {"all": counts}
