"""The programs of a run, and the shadow's report."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import msgspec

from corral.shadow.report import Report
from tests.support.cluster import Cluster
from tests.support.scheduler import Command, fetch, open_program, readiness
from tests.support.yunikorn import environment_for


@asynccontextmanager
async def open_corral(cluster: Cluster, *flags: str) -> AsyncIterator[tuple[Command, str]]:
    """Give `corral run` and its address, once it is ready."""
    place = (f"--kubeconfig={cluster.kubeconfig}", f"--namespace={cluster.namespace}")
    command = (sys.executable, "-m", "corral", "run", "--listen=127.0.0.1:0", *place, *flags)
    async with open_program(*command, env=dict(os.environ), echo=False) as program:
        address = (await program.logged("starting"))["address"]
        await readiness(address, 200)
        yield program, address


@asynccontextmanager
async def open_yunikorn(cluster: Cluster, binary: str, rest: str) -> AsyncIterator[Command]:
    environment = environment_for(cluster, cluster.namespace)
    async with open_program(binary, env=environment, echo=False) as program, asyncio.timeout(600):
        while not await _has_nodes(rest):
            if program.process.returncode is not None:
                raise RuntimeError(f"YuniKorn has ended:\n{program.output[-2000:]}")
            await asyncio.sleep(0.5)
        yield program


async def report_of(address: str) -> Report:
    return msgspec.json.decode((await fetch(address, "/api/v1/shadow"))[1], type=Report)


async def _has_nodes(rest: str) -> bool:
    try:
        return "nodeID" in (await fetch(rest, "/ws/v1/partition/default/nodes"))[1]
    except aiohttp.ClientError:
        return False
