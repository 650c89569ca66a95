"""Cycles of start and stop against the real API server. `CORRAL_CYCLES=1000` sets their number."""

import asyncio
import gc
import os
import random
from collections import Counter
from contextlib import suppress

import pytest
from structlog.testing import capture_logs

from corral.engine.engine import Engine
from tests.support.cluster import open_cluster
from tests.support.leaks import no_leaks
from tests.support.manifests import config_map, node, pod
from tests.support.scheduler import scheduler_for

CYCLES = int(os.environ.get("CORRAL_CYCLES", "80"))


class Callers:
    """Several tasks that use one scheduler at once, and are cancelled at random."""

    def __init__(self, scheduler, start_time):
        self.outcomes = Counter()
        self._scheduler = scheduler
        self._start_time = start_time
        self._chance = random.Random(0)

    async def cycle(self):
        scheduler, chance = self._scheduler, self._chance
        others = [scheduler.start, scheduler.stop, scheduler.wait, self._block, self._visit]
        async with asyncio.TaskGroup() as tasks:
            calls = [tasks.create_task(scheduler.start())]
            for call in chance.choices(others, k=chance.randint(1, 4)):
                calls.append(tasks.create_task(self._later(call)))
            for call in calls:
                if chance.random() < 0.3:
                    tasks.create_task(self._cancel(call))
            if chance.random() < 0.5:
                await asyncio.wait(calls[:1])
            await self._pause()
            self.outcomes["stopped while running" if scheduler.running else "stopped earlier"] += 1

            # Nothing may start after the last stop, which is itself cancelled at times.
            for call in calls:
                call.cancel()
            stops = [tasks.create_task(scheduler.stop()) for _ in range(chance.randint(1, 3))]
            await asyncio.sleep(0)  # A task that is cancelled before its first turn never calls.
            await self._turns()
            for stop in stops:
                if chance.random() < 0.5:
                    self.outcomes["stops cancelled"] += stop.cancel()
        self.outcomes["starts cancelled"] += calls[0].cancelled()

    async def _block(self):
        async with self._scheduler:
            await self._pause()

    async def _visit(self):
        """Keep a request to the HTTP server open until the server hangs up."""
        host, _, port = (self._scheduler.address or "").rpartition(":")
        if port:
            with suppress(ConnectionError):
                reader, writer = await asyncio.open_connection(host, int(port))
                try:
                    writer.write(b"GET /ws/v1/events/stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
                    await reader.read()
                finally:
                    writer.transport.abort()

    async def _later(self, call):
        await self._pause()
        await call()

    async def _cancel(self, task):
        await self._pause()
        task.cancel()

    async def _pause(self):
        """Last anything from no turn of the loop to a whole start."""
        if self._chance.random() < 0.7:
            await asyncio.sleep(self._chance.uniform(0, self._start_time))
        await self._turns()

    async def _turns(self):
        for _ in range(self._chance.randrange(12)):
            await asyncio.sleep(0)


def engines():
    gc.collect()
    return sum(type(it) is Engine for it in gc.get_objects())


async def time_a_start(scheduler):
    clock = asyncio.get_running_loop().time
    began = clock()
    async with scheduler:
        return clock() - began


@pytest.mark.timeout(180 + CYCLES)
async def test_cycles_with_concurrent_callers_and_cancellations_leak_nothing(control_plane, caplog):
    async with open_cluster(control_plane, kubelet=False) as cluster:
        await cluster.create_all([node("n1", cpu=4), config_map({"log.level": "info"})])
        scheduler, engines_before = scheduler_for(cluster), engines()
        callers = Callers(scheduler, min([await time_a_start(scheduler) for _ in range(3)]))
        with capture_logs() as logs:
            for _ in range(CYCLES):
                await cluster.create(pod("train"))  # So that writes are cut off too.
                async with no_leaks():
                    await callers.cycle()
                assert (scheduler.running, scheduler.address) == (False, None)
                await cluster.delete("train", grace=0)
        print(f"{CYCLES:,} cycles:", dict(callers.outcomes))

        assert [entry for entry in logs if entry["log_level"] == "error"] == []
        assert [it.getMessage() for it in caplog.records if it.name == "asyncio"] == []
        assert len(+callers.outcomes) == 4, "some way of ending never occurred"
        async with scheduler:
            assert await cluster.node_of(await cluster.create(pod("last", cpu=4))) == "n1"
        assert engines() <= engines_before
