"""A full cluster with a deep line, whose running pods are deleted and replaced from that line.

Once the contender has come to rest, pods first leave at a fixed pace, which shows how long a
node's room stays empty. Then they leave as fast as they are replaced, which shows the most refills
a second. The clock starts before the request that deletes a pod, and stops when a watch shows the
next binding on its node.
"""

import asyncio
import statistics
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import uvloop

from benchmarks.cluster import observer
from benchmarks.cluster.shapes import Workload, name_of
from benchmarks.cluster.state import PODS
from benchmarks.cluster.subject import Subject, launch
from benchmarks.cluster.verify import find_faults
from corral.kube.client import Client, open_client
from corral.sandbox.control_plane import ControlPlane, open_control_plane
from corral.sandbox.errors import SandboxError
from corral.sandbox.programs import Programs

PACE = 50
"""Departures a second."""
EMPTY_SLOTS = 64
"""When they leave as fast as they can, so many are not yet replaced."""
_PATIENCE = 120.0
_WATCH_TIMEOUT = 3600.0
_BOUND = "spec.nodeName!="
_AT_REST = 0.05


@dataclass(frozen=True, kw_only=True)
class Refills:
    per_second: float
    cpu_ms_per_refill: float
    median_ms: float
    p99_ms: float
    paced_load: float
    settled_after: float | None
    """None if it was still busy when the departures began."""
    peak_rss_mib: float


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""


class _Metadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""


class _Pod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)


class _Change(msgspec.Struct):
    type: str
    object: _Pod


class _Turnover:
    def __init__(self, client: Client, workload: Workload) -> None:
        self._client = client
        # Half of the line at most, so that it stays deep.
        self.leavers = deque(workload.running[: len(workload.pending) // 2])
        self._vacancies: dict[str, deque[asyncio.Future[None]]] = defaultdict(deque)

    async def replace_one(self) -> float:
        """Delete a running pod, and return how long it took to replace."""
        pod, refilled = self.leavers.popleft(), asyncio.get_running_loop().create_future()
        self._vacancies[pod["spec"]["nodeName"]].append(refilled)
        began = time.monotonic()
        async with asyncio.timeout(_PATIENCE):
            await self._client.request("DELETE", f"{PODS}/{name_of(pod)}")
            await refilled
        return time.monotonic() - began

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        page = await self._client.json("GET", PODS, params={"limit": 1})
        async with asyncio.TaskGroup() as group:
            task = group.create_task(self._follow(page["metadata"]["resourceVersion"]))
            yield
            task.cancel()

    async def _follow(self, version: str) -> None:
        """Watch the bound pods, among which a binding is an addition."""
        decode = msgspec.json.Decoder(_Change).decode
        while True:  # A busy API server ends a watch that has fallen behind.
            params = {"watch": "true", "fieldSelector": _BOUND, "resourceVersion": version}
            async with self._client.stream(PODS, params=params, timeout=_WATCH_TIMEOUT) as batches:
                async for lines in batches:
                    for change in map(decode, lines):
                        self._note(change)
                        version = change.object.metadata.resource_version

    def _note(self, change: _Change) -> None:
        if change.type == "ERROR":
            raise SandboxError("the watch on bindings cannot go on")
        if change.type == "ADDED":
            if not (vacancies := self._vacancies[change.object.spec.node_name]):
                raise SandboxError("a pod was bound to a full node")
            vacancies.popleft().set_result(None)

    async def at_a_pace(self, seconds: float) -> list[float]:
        began, tasks = time.monotonic(), []
        async with asyncio.TaskGroup() as group:
            for number in range(min(int(seconds * PACE), len(self.leavers) // 2)):
                await asyncio.sleep(began + number / PACE - time.monotonic())
                tasks.append(group.create_task(self.replace_one()))
        return [task.result() for task in tasks]

    async def flat_out(self, seconds: float) -> int:
        until, before = time.monotonic() + seconds, len(self.leavers)

        async def keep_one_slot_empty() -> None:
            while self.leavers and time.monotonic() < until:
                await self.replace_one()

        async with asyncio.TaskGroup() as group:
            for _ in range(EMPTY_SLOTS):
                group.create_task(keep_one_slot_empty())
        return before - len(self.leavers)


def refill(
    contender: str,
    workload: Workload,
    state: Path,
    seconds: float,
    settle: float,
    programs: Programs,
) -> Refills:
    """Raises `SandboxError` if the contender dies, leaves room empty or places a pod wrongly."""
    with open_control_plane(programs, controller_manager=False, saved_state=state) as control_plane:
        try:
            return uvloop.run(_measure(contender, workload, control_plane, seconds, settle))
        except* (SandboxError, TimeoutError) as errors:
            raise SandboxError(f"{contender} did not refill a node: {errors!r}") from None


async def _measure(
    contender: str, workload: Workload, control_plane: ControlPlane, seconds: float, settle: float
) -> Refills:
    async with open_client(control_plane.kubeconfig, qps=0) as client:
        await observer.warm_up(client)
        with launch(contender, control_plane, workload) as subject:
            found = await _drive(subject, _Turnover(client, workload), seconds, settle)
        pods = (await client.json("GET", PODS, params={"resourceVersion": "0"}))["items"]
    if faults := find_faults(replace(workload, pending=[]), pods):
        raise SandboxError(f"{len(faults)} faults, such as: {faults[0]}")
    return found


async def _drive(subject: Subject, turnover: _Turnover, seconds: float, settle: float) -> Refills:
    async with turnover.following():
        await turnover.replace_one()  # It has read the cluster.
    settled_after = None
    while settled_after is None and time.monotonic() - subject.launch < settle:
        if await subject.load(min(seconds, 2)) < _AT_REST:
            settled_after = time.monotonic() - subject.launch

    async with turnover.following():
        marks = [(time.monotonic(), subject.cpu_seconds())]
        latencies = await turnover.at_a_pace(seconds)
        marks.append((time.monotonic(), subject.cpu_seconds()))
        refills = await turnover.flat_out(seconds)
        marks.append((time.monotonic(), subject.cpu_seconds()))
    (began, first_cpu), (switched, second_cpu), (ended, last_cpu) = marks
    percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
    return Refills(
        per_second=refills / (ended - switched),
        cpu_ms_per_refill=1000 * (last_cpu - second_cpu) / refills,
        median_ms=1000 * percentiles[49],
        p99_ms=1000 * percentiles[98],
        paced_load=(second_cpu - first_cpu) / (switched - began),
        settled_after=settled_after,
        peak_rss_mib=subject.memory(peak=True) / 2**20,
    )
