"""Both schedulers' verdicts on the same cluster, side by side."""

import json
import subprocess
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from corral.kube.client import open_client
from tests.differential.candidate import ask_corral, read_cluster
from tests.differential.reference import ask_kube_scheduler
from tests.differential.scenario import clear, install
from tests.support.cluster import Cluster

CASES_PER_CLUSTER = 200


def minor_version(control_plane):
    """The 34 of kube-scheduler 1.34.3."""
    said = subprocess.check_output([control_plane.kube_scheduler, "--version"], timeout=60)
    return int(said.split(b".")[1])


@asynccontextmanager
async def open_comparison(control_plane):
    """Give a function that installs a scenario, and returns kube-scheduler's and Corral's verdicts.

    The control plane must run no controllers, which would change the volumes between the two.
    """
    async with open_client(control_plane.kubeconfig, qps=0, connections=16) as client:
        cluster = Cluster(control_plane, client, "default")

        async def compare(scenario):
            await clear(cluster)
            await install(cluster, scenario)
            events = await read_cluster(client)
            return await ask_kube_scheduler(cluster, scenario), ask_corral(events, scenario.name)

        yield compare


@dataclass
class Report:
    totals: Counter = field(default_factory=Counter)
    decisive: Counter = field(default_factory=Counter)
    differences: list[str] = field(default_factory=list)

    def add(self, scenario, theirs, ours):
        assert theirs.keys() == ours.keys() == scenario.waiting.keys()
        nodes = len(scenario.of_kind("Node"))
        self.totals["clusters"] += 1
        for name, pod in scenario.waiting.items():
            expected = theirs[name].nodes
            if expected is None:
                self.totals["pods left out, as kube-scheduler gave up"] += 1
                continue
            if twin := scenario.twins.get(name):
                expected = theirs[twin].nodes
                self.totals["cases held to the verdict on a twin"] += 1
                self.totals["of those, misread by kube-scheduler"] += expected != theirs[name].nodes
            if ours[name].nodes != expected:
                self.differences.append(
                    f"{scenario.name}, {name}:\n"
                    f"  only kube-scheduler allows {sorted(expected - ours[name].nodes)}\n"
                    f"  only Corral allows {sorted(ours[name].nodes - expected)}\n"
                    f"  kube-scheduler: {theirs[name].message}\n"
                    f"  Corral: {ours[name].message}\n"
                    f"  {json.dumps(pod)}"
                    + "".join(f"\n  {json.dumps(it)}" for it in scenario.claims_of(pod))
                )
            if name not in scenario.twins.values():
                self.totals["cases"] += 1
                self.totals["cases that fit some nodes but not all"] += 0 < len(expected) < nodes
                self.totals["verdicts"] += nodes
                self.totals["verdicts that allow"] += len(expected)
                self.decisive.update(ours[name].decisive)

    def __str__(self):
        return "\n".join(
            [
                *self.differences,
                *(f"{count:8} {what}" for what, count in self.totals.items()),
                f"{len(self.differences):8} differences",
                "The only filter to reject a node:",
                *(f"{count:8} {what}" for what, count in self.decisive.most_common()),
            ]
        )
