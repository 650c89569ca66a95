"""Each route, beside YuniKorn's reply on the same cluster."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.web import open_site
from tests.web.rest.scenario import SAMPLES, P, sampled_cluster

INDEX = json.loads((SAMPLES / "index.json").read_text())

# Objects whose keys are data. Their entries are compared as one.
MAPS = {"allocationTags", "attributes", "resourceUsage", "placeholderResource", "properties"}
# The differences that docs/rest.md lists, by the end of a field's path.
ADDED = (".hostName", ".pythonVersion", ".rmDiagnostics", "resourceHistory.resourceUsage")
# These depend on the node that a pod happened to get, or on a time that YuniKorn gets wrong.
INCIDENTAL = (".allocationDelay", ".originator", ".numOfNodes", ".nodeNames")


def sample(route):
    return json.loads((SAMPLES / INDEX[route]).read_text())


def shape(value, path=""):
    """Every path through a reply, with the type that is there."""
    if path.endswith(ADDED + INCIDENTAL):
        return set()
    found = {(path, "number" if type(value) in (int, float) else type(value).__name__)}
    if isinstance(value, list):
        found = found.union(*(shape(item, f"{path}[]") for item in value))
    elif isinstance(value, dict):
        is_map = path.rpartition(".")[2] in MAPS
        for key, member in value.items():
            found |= shape(member, f"{path}.{'*' if is_map else key}")
    return found


async def reply_to(route):
    async with open_site(sampled_cluster()) as site:
        return await site.get(route)


@pytest.mark.parametrize("route", INDEX, ids=INDEX.values())
async def test_a_reply_has_the_shape_of_its_sample(route):
    theirs = sample(route)
    if "rejected" in route:
        del theirs[0]["startTime"]  # The year 1.
    if route.endswith("node-a"):
        theirs["allocations"][0]["placeholder"] = True  # Theirs happened to go to node-b.
    assert shape(await reply_to(route)) == shape(theirs)


def canonical(value, *ignored):
    """Without the order of lists, which YuniKorn does not keep."""
    if isinstance(value, list):
        return sorted((canonical(item, *ignored) for item in value), key=json.dumps)
    if isinstance(value, dict):
        return {key: canonical(value[key], *ignored) for key in sorted(value) if key not in ignored}
    return value


@pytest.mark.parametrize(
    ("route", "ignored"),
    [
        ("/ws/v1/config", ["Checksum"]),
        ("/ws/v1/partitions", ["lastStateTransitionTime"]),
        (f"{P}/placementrules", []),
        (f"{P}/queues", ["partition"]),
        (f"{P}/queue/root.analytics", ["partition"]),
        (f"{P}/queue/root.analytics?subtree", ["partition"]),
        (f"{P}/usage/users", []),
        (f"{P}/usage/user/ines", []),
        (f"{P}/usage/groups", []),
        (f"{P}/usage/group/data", []),
        (
            f"{P}/applications/active",
            [
                *("submissionTime", "startTime", "time", "requestTime", "allocationTime"),
                *("allocationDelay", "allocationKey", "allocationTags", "allocationLog", "nodeId"),
                *("resourceHistory", "maxUsedResource"),
            ],
        ),
    ],
)
async def test_a_reply_has_the_values_of_its_sample(route, ignored):
    assert canonical(await reply_to(route), *ignored) == canonical(sample(route), *ignored)


async def test_the_health_checks_have_yunikorns_names_in_order():
    route = "/ws/v1/scheduler/healthcheck"
    ours, theirs = await reply_to(route), sample(route)
    assert ours["Healthy"] is True
    assert [(each["Name"], each["Succeeded"]) for each in ours["HealthChecks"]] == [
        (each["Name"], each["Succeeded"]) for each in theirs["HealthChecks"]
    ]


async def test_every_kind_of_event_in_the_sample_is_recorded():
    def kinds(reply):
        names = ("type", "eventChangeType", "eventChangeDetail")
        return {tuple(record.get(name, 0) for name in names) for record in reply["EventRecords"]}

    route = "/ws/v1/events/batch"
    # YuniKorn adds each node as unschedulable, and cancels the request of a replaced placeholder.
    assert kinds(sample(route)) - kinds(await reply_to(route)) == {(3, 1, 302), (2, 3, 100)}


def series_of(text):
    return {
        (family.type, each.name, *sorted(each.labels.items())): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }


async def test_yunikorns_series_are_exported_with_the_same_values():
    async with open_site(sampled_cluster()) as site:
        ours = series_of(await (await site.http.get("/ws/v1/metrics")).text())
    theirs = series_of((SAMPLES / "metrics.txt").read_text())
    inner_timings = ("node_sorting", "trynode", "trypreemption")
    theirs = {key: n for key, n in theirs.items() if not any(t in key[1] for t in inner_timings)}
    del theirs["gauge", "yunikorn_queue_app", ("queue", ""), ("state", "new")]  # It is -1.

    assert theirs.keys() - ours.keys() == set()
    comparable = [
        key for key in theirs if key[0] != "histogram" and "memory_node_usage" not in key[1]
    ]
    assert {key: ours[key] for key in comparable} == {key: theirs[key] for key in comparable}
