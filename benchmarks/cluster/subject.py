"""A running scheduler, seen from outside: its CPU, its memory and its own metrics."""

import asyncio
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.cluster.contenders import CONTENDERS
from benchmarks.cluster.shapes import Workload
from corral.sandbox.control_plane import ControlPlane
from corral.sandbox.processes import Process, open_process_group


class Subject:
    def __init__(self, process: Process, launch: float) -> None:
        self.process = process
        self.launch = launch

    def _family(self) -> list[psutil.Process]:
        """Corral writes its history from a child process, which counts too."""
        self.process.check()
        parent = psutil.Process(self.process.pid)
        children = [it for it in parent.children() if _is_history(it)]
        return [parent, *children]

    def cpu_seconds(self) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in self._family())

    async def load(self, seconds: float) -> float:
        """Return the share of a core that it uses over the next so many seconds."""
        before = self.cpu_seconds()
        await asyncio.sleep(seconds)
        return (self.cpu_seconds() - before) / seconds

    def memory(self, *, peak: bool) -> int:
        """Return its resident bytes."""
        statuses = "".join(Path(f"/proc/{it.pid}/status").read_text() for it in self._family())
        found = re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+) kB", statuses)
        return sum(map(int, found)) * 1024

    async def longest(self, histogram: str) -> float:
        """Return the bound of the highest bucket that one of Corral's histograms has used."""
        lines = map(json.loads, self.process.log.read_text().splitlines())
        address = next(line["address"] for line in lines if "address" in line)
        url, deadline = f"http://{address}/ws/v1/metrics", aiohttp.ClientTimeout(30)
        async with aiohttp.request("GET", url, timeout=deadline) as reply:
            families = text_string_to_metric_families(await reply.text())
        samples = next(each for each in families if each.name == histogram).samples
        counts = {float(each.labels["le"]): each.value for each in samples if "le" in each.labels}
        return min(bound for bound, count in counts.items() if count == max(counts.values()))


def _is_history(child: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return "corral.history.store.worker" in child.cmdline()
    return False


@contextmanager
def launch(contender: str, control_plane: ControlPlane, workload: Workload) -> Iterator[Subject]:
    command = CONTENDERS[contender](control_plane, workload)
    with open_process_group() as group:
        now = time.monotonic()
        yield Subject(group.start(contender, command), now)
