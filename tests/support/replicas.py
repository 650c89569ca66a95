"""Replicas of the scheduler that share a Lease."""

import sys
from dataclasses import asdict

from corral.kube.lease import NAME
from tests.support.manifests import manifest
from tests.support.scheduler import metrics, open_command
from tests.support.waiting import eventually

LEASE = manifest("coordination.k8s.io/v1", "Lease", NAME)


def open_replica(cluster, timing, *arguments, via=None, **options):
    """Run `corral run --leader-elect` with another `Timing` than its own."""
    code = (
        f"from corral.kube import lease; lease.TIMING = lease.Timing(**{asdict(timing)});"
        "from corral.__main__ import main; main()"
    )
    place = ("--kubeconfig", (via or cluster).kubeconfig, "--namespace", cluster.namespace)
    return open_command(
        *place, "--leader-elect", *arguments, program=(sys.executable, "-c", code), **options
    )


async def leads(scheduler):
    return (await metrics(scheduler.address, "/metrics"))["corral_leader"] == 1


async def until_leading(scheduler):
    await eventually(lambda: leads(scheduler))
