"""One contender's run, on its own copy of a saved cluster."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

import uvloop

from benchmarks.cluster import observer
from benchmarks.cluster.shapes import Workload, name_of
from benchmarks.cluster.state import CLAIMS, PODS
from benchmarks.cluster.subject import launch
from benchmarks.cluster.verify import count_victims, find_device_faults, find_faults
from corral.kube.client import Client, open_client
from corral.sandbox.control_plane import ControlPlane, open_control_plane
from corral.sandbox.errors import SandboxError
from corral.sandbox.processes import Process
from corral.sandbox.programs import Programs

_EVENTS_QUIET = 2.0


@dataclass(frozen=True, kw_only=True)
class Moment:
    """Seconds since the contender's launch, on the clock and of its CPU."""

    seconds: float
    cpu_seconds: float


@dataclass(frozen=True, kw_only=True)
class Result:
    pods: int
    last_binding: Moment
    last_event: Moment | None
    """Never before the last binding, and late by up to a tenth of a second."""
    events: int
    peak_rss_bytes: int
    victims: int
    observer_cpu_seconds: float


def race(
    contender: str, workload: Workload, state: Path, timeout: float, programs: Programs
) -> Result:
    """Raises `SandboxError` if the contender dies, runs out of time or places a pod wrongly."""
    with open_control_plane(programs, controller_manager=False, saved_state=state) as control_plane:
        return uvloop.run(measure(contender, workload, control_plane, timeout))


async def measure(
    contender: str, workload: Workload, control_plane: ControlPlane, timeout: float
) -> Result:
    names = [name_of(pod) for pod in workload.pending]
    async with open_client(control_plane.kubeconfig, qps=0) as client:
        await observer.warm_up(client, *[CLAIMS] * bool(workload.claims))
        with launch(contender, control_plane, workload) as subject:
            own_cpu = time.process_time()

            def now() -> Moment:
                seconds = time.monotonic() - subject.launch
                return Moment(seconds=seconds, cpu_seconds=subject.cpu_seconds())

            await _wait_for_bindings(client, names, subject.process, timeout)
            last_binding, own_cpu = now(), time.process_time() - own_cpu
            events: dict[int, Moment] = {}
            if contender != "limit":
                await observer.follow_events(
                    client, _EVENTS_QUIET, lambda count: events.update({count: now()})
                )
            peak_rss = subject.memory(peak=True)
        pods = (await client.json("GET", PODS, params={"resourceVersion": "0"}))["items"]
        claims = (await client.json("GET", CLAIMS))["items"] if workload.claims else []

    if faults := find_faults(workload, pods) + find_device_faults(pods, claims):
        raise SandboxError(f"{contender} made {len(faults)} faults, such as: {faults[0]}")
    event_count = max(events, default=0)
    return Result(
        pods=len(names),
        last_binding=last_binding,
        last_event=events.get(event_count),
        events=event_count,
        peak_rss_bytes=peak_rss,
        victims=count_victims(workload, pods),
        observer_cpu_seconds=own_cpu,
    )


async def _wait_for_bindings(
    client: Client, pods: list[str], process: Process, timeout: float
) -> None:
    deadline = time.monotonic() + timeout
    try:
        async with asyncio.TaskGroup() as group:
            bound = group.create_task(observer.wait_until_bound(client, pods))
            while not bound.done():
                process.check()
                if time.monotonic() > deadline:
                    raise process.failure(f"had not bound every pod after {timeout:g} s")
                await asyncio.wait([bound], timeout=0.5)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
