"""One run: a workload under faults, then calm in which all must finish, then the checker."""

import asyncio
import itertools
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import uvloop

from corral.kube.client import open_client
from corral.sandbox.control_plane import open_control_plane
from corral.sandbox.kubelets import open_kubelets
from tests.chaos.checker import Violation, check
from tests.chaos.faults import KINDS, Faults
from tests.chaos.history import History, open_recorder
from tests.chaos.workload import Workload, furnish
from tests.support.cluster import Cluster
from tests.support.proxy import open_proxy
from tests.support.running import running
from tests.support.scheduler import open_command
from tests.support.waiting import eventually, in_thread

KILL, RESTART, COMPACTION = "SIGKILL", "API server restart", "etcd compaction"
PATIENCE = 150
"""Seconds for the work to finish after the faults, and for a run to cover everything."""


@dataclass(frozen=True)
class Report:
    violations: list
    faults: Counter
    work: Counter
    history: History
    log: list
    """What the scheduler printed, over all its lives."""


def play(seed, duration, silence):
    """Run on a control plane of its own. The seed fixes the choices, but not their timing."""

    async def main():
        async with (
            open_client(control_plane.kubeconfig, qps=0) as client,
            open_kubelets(client),
            open_recorder(control_plane) as recorder,
            running(recorder),
            open_proxy(control_plane) as proxy,
        ):
            cluster = Cluster(control_plane, client, "default")
            await furnish(cluster)
            return await _Run(cluster, recorder, proxy, seed, silence).play(duration)

    with open_control_plane() as control_plane:
        return uvloop.run(main())


class _Run:
    def __init__(self, cluster, recorder, proxy, seed, silence):
        self._control_plane = cluster.control_plane
        self._recorder = recorder
        self._proxy = proxy
        self._silence = silence
        self._chance = random.Random(seed)
        self._faults = Faults(proxy, seed, silence)
        self._workload = Workload(cluster, recorder.pods, seed)
        self._scheduler = None
        self._killed = None
        self._log = []
        self._violations = []

    async def play(self, duration):
        async with asyncio.TaskGroup() as tasks:
            scheduler = tasks.create_task(self._keep_a_scheduler_running())
            users = tasks.create_task(self._workload.run())
            async with running(self._faults):
                await self._strike(duration)
            self._workload.close()
            hang_up = tasks.create_task(self._hang_up_on_silent_watches())
            await self._settle(users)
            for task in (scheduler, users, hang_up):
                task.cancel()
        history = await self._recorder.history()
        violations = self._violations + check(history)
        return Report(violations, self._faults.counts, self._work(), history, self._log)

    async def _keep_a_scheduler_running(self):
        while True:
            async with open_command("--kubeconfig", self._proxy.kubeconfig, echo=False) as command:
                self._scheduler = command
                try:
                    status = await command.exit_status(timeout=None)
                finally:
                    self._log += command.lines
            if command is not self._killed:
                detail = f"with status {status}: {command.output[-1500:]}"
                self._violations.append(Violation("scheduler exited", detail))
            # No scheduler can allow for a dead predecessor's binding that has yet to land.
            await self._faults.let_writes_land()

    async def _strike(self, duration):
        """Deal the heavy blows for `duration` seconds, then wait for what has yet to occur.

        The last third has no kills, since a new scheduler would hide what the old one had leaked.
        """
        clock = asyncio.get_running_loop().time
        began = clock()
        blows = [self._kill, self._compact, self._restart, *[self._kill, self._compact] * 7]
        for blow in itertools.cycle(blows):
            elapsed = (clock() - began) / duration
            if elapsed >= 1 and self._faults.counts[RESTART]:
                break
            await asyncio.sleep(self._chance.uniform(1, 4))
            if blow != self._kill or elapsed < 2 / 3:
                await blow()
        with suppress(AssertionError):
            await eventually(lambda: not self._uncovered(), PATIENCE)
        self._violations += [Violation("never seen", it) for it in self._uncovered()]

    async def _kill(self):
        """Kill the scheduler in the middle of a write, if it makes one soon."""
        target = self._chance.choice(
            [("POST", "/binding$"), ("POST", "/eviction$"), ("POST", "/pods$"), ("DELETE", "")]
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(3):
                await self._proxy.next_request(*target)
        self._killed = self._scheduler
        with suppress(ProcessLookupError):
            self._scheduler.process.kill()
            self._faults.counts[KILL] += 1

    async def _restart(self):
        await in_thread(self._control_plane.restart_api_server)
        self._faults.counts[RESTART] += 1

    async def _compact(self):
        """Forget all that the recorder has, and make the scheduler's watches resume."""
        await in_thread(self._control_plane.compact, self._recorder.version)
        self._faults.counts[COMPACTION] += 1
        self._faults.counts["watch reset"] += self._proxy.drop_watches()

    async def _hang_up_on_silent_watches(self):
        await asyncio.sleep(self._silence)
        self._proxy.drop_watches(only_silent=True)

    async def _settle(self, users):
        async def is_at_rest():
            return (
                all(pod.gone if pod.placeholder else pod.over for pod in recorder.pods.values())
                and not self._proxy.writes_in_flight
                and not await recorder.unfinished_jobs()
                and await recorder.is_up_to_date()
            )

        recorder = self._recorder
        try:
            async with asyncio.timeout(PATIENCE):
                await asyncio.wait([users])
                await eventually(is_at_rest, timeout=None)
                await self._workload.claim_everything()
                await eventually(is_at_rest, timeout=None)
        except TimeoutError:
            self._violations.append(Violation("no rest", f"{PATIENCE} s after the last fault"))

    def _work(self):
        pods = self._recorder.pods.values()
        real = [pod for pod in pods if not pod.placeholder]
        return Counter(
            {
                "pods bound": sum(bool(pod.node) for pod in real),
                "Jobs": len({pod.app for pod in real if pod.of_job and pod.node}),
                "gangs": len({pod.app for pod in real if pod.gang_size and pod.node}),
                "placeholders": sum(bool(pod.node) for pod in pods if pod.placeholder),
                "evictions": sum(pod.evicted for pod in pods),
            }
        )

    def _uncovered(self):
        faults = [it for it in (*KINDS, KILL, RESTART, COMPACTION) if not self._faults.counts[it]]
        return faults + [name for name, count in self._work().items() if not count]
