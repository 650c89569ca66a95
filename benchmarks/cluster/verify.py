"""Checks a finished placement, since a fast wrong answer is worth nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from benchmarks.cluster.shapes import APP, Manifest, Workload, name_of
from corral.sandbox.fit import Demand, demand_of, find_misfit


def find_faults(workload: Workload, pods: list[Manifest]) -> list[str]:
    """Judge the pods that the API server holds after a run."""
    nodes = {name_of(node): node for node in workload.nodes}
    placed = [pod for pod in pods if pod["spec"].get("nodeName") in nodes]
    missing = set(map(name_of, workload.pending)) - set(map(name_of, placed))
    return [
        *(f"{name} is not on a node" for name in sorted(missing)),
        *_faults_on_nodes(placed, nodes),
        *_faults_in_applications(placed, nodes),
    ]


def find_device_faults(pods: list[Manifest], claims: list[Manifest]) -> list[str]:
    """A claim has its pod's name, and a pool its node's."""
    by_name, faults = {name_of(pod): pod for pod in pods}, []
    users: dict[tuple[str, str], str] = {}
    for claim in claims:
        name, status = name_of(claim), claim.get("status", {})
        results = status.get("allocation", {}).get("devices", {}).get("results", ())
        consumers = [each["name"] for each in status.get("reservedFor", ())]
        if [it["pool"] for it in results] != [
            by_name[name]["spec"].get("nodeName")
        ] or consumers != [name]:
            faults.append(f"{name} has not reserved one device of its node")
        for each in results:
            if (first := users.setdefault((each["pool"], each["device"]), name)) != name:
                faults.append(f"{name} has the device of {first}")
    return faults


def count_victims(workload: Workload, pods: list[Manifest]) -> int:
    return len(set(map(name_of, workload.running)) - set(map(name_of, pods)))


def _faults_on_nodes(pods: list[Manifest], nodes: dict[str, Manifest]) -> Iterator[str]:
    neighbours: dict[str, list[Demand]] = defaultdict(list)
    for pod in pods:
        host, demand = pod["spec"]["nodeName"], demand_of(pod["spec"])
        if misfit := find_misfit(demand, neighbours[host], nodes[host]["status"]["allocatable"]):
            yield f"{name_of(pod)} overcommits {host}: {misfit.message}"
        neighbours[host].append(demand)
        if not pod["spec"].get("nodeSelector", {}).items() <= _labels(nodes[host]).items():
            yield f"{name_of(pod)} does not select {host}"


def _faults_in_applications(pods: list[Manifest], nodes: dict[str, Manifest]) -> Iterator[str]:
    """In every shape, an application's pods have the same constraints, which select just them."""
    applications = defaultdict(list)
    for pod in pods:
        applications[_labels(pod)[APP]].append(pod)

    def count_by(key: str, members: list[Manifest]) -> Counter[str]:
        return Counter(_labels(nodes[pod["spec"]["nodeName"]])[key] for pod in members)

    for app, members in applications.items():
        spec = members[0]["spec"]
        for constraint in spec.get("topologySpreadConstraints", ()):
            key = constraint["topologyKey"]
            counts = count_by(key, members)
            sizes = [counts[domain] for domain in {_labels(node)[key] for node in nodes.values()}]
            if (skew := max(sizes) - min(sizes)) > constraint["maxSkew"]:
                yield f"{app} has a skew of {skew} over {key}"
        apart = spec.get("affinity", {}).get("podAntiAffinity", {})
        for term in apart.get("requiredDuringSchedulingIgnoredDuringExecution", ()):
            [(domain, count)] = count_by(term["topologyKey"], members).most_common(1)
            if count > 1:
                yield f"{app} has {count} pods in {domain}"


def _labels(manifest: Manifest) -> dict[str, str]:
    return dict(manifest["metadata"]["labels"])
