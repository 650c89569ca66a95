"""One run: a workload under faults, then calm in which all must finish, then the checker."""

import asyncio
import itertools
import json
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import uvloop

from corral.kube.client import open_client
from corral.kube.lease import Timing
from corral.sandbox.control_plane import open_control_plane
from corral.sandbox.kubelets import open_kubelets
from tests.chaos import usage
from tests.chaos.checker import Violation, check
from tests.chaos.devices import CLAIMS, Claim
from tests.chaos.faults import KINDS, Faults
from tests.chaos.history import History, open_recorder
from tests.chaos.workload import Workload, furnish
from tests.support.cluster import Cluster
from tests.support.proxy import open_proxy
from tests.support.replicas import open_replica
from tests.support.running import running
from tests.support.scheduler import fetch, open_command
from tests.support.waiting import eventually, in_thread

KILL, RESTART, COMPACTION = "SIGKILL", "API server restart", "etcd compaction"
PATIENCE = 150
ETCD_MEMORY = 60
"""Usage can be exact only while etcd remembers deleted pods. Kubernetes keeps five minutes."""
LONGEST_HOLD = 330
"""A gang keeps a lost member's room for five minutes, even if its other members have ended."""
"""Seconds for the work to finish after the faults, and for a run to cover everything."""
BRISK = Timing(duration=5, authority=3, renew_every=0.5, look_every=0.2, request_timeout=1)


@dataclass(frozen=True)
class Report:
    violations: list
    faults: Counter
    work: Counter
    history: History
    log: list
    """What the scheduler printed, over all its lives."""
    usage: dict
    """With a database: by queue, the millicore-seconds that were reported, and the true ones."""


def play(seed, duration, silence, *, database=None, replicas=1):
    """Run on a control plane of its own. The seed fixes the choices, but not their timing."""

    async def main():
        async with (
            open_client(control_plane.kubeconfig, qps=0) as client,
            open_kubelets(client),
            open_recorder(control_plane) as recorder,
            running(recorder),
            open_recorder(control_plane, CLAIMS, Claim) as claims,
            running(claims),
            open_proxy(control_plane) as proxy,
        ):
            cluster = Cluster(control_plane, client, "default")
            await furnish(cluster)
            run = _Run(cluster, recorder, claims, proxy, seed, silence)
            return await run.play(duration, database, replicas)

    with open_control_plane(devices=True) as control_plane:
        return uvloop.run(main())


class _Run:
    def __init__(self, cluster, recorder, claims, proxy, seed, silence):
        self._control_plane = cluster.control_plane
        self._recorder = recorder
        self._claims = claims
        self._proxy = proxy
        self._silence = silence
        self._chance = random.Random(seed)
        self._faults = Faults(proxy, seed, silence)
        self._workload = Workload(cluster, recorder.pods, seed)
        self._cluster = cluster
        self._schedulers = []
        self._killed = []
        self._recorded = []
        self._memory = 0
        self._log = []
        self._violations = []

    async def play(self, duration, database, replicas):
        options = ("--history", database) if database else ()
        self._memory = ETCD_MEMORY if database else 0
        if replicas > 1:
            start = partial(open_replica, self._cluster, BRISK, *options, via=self._proxy)
        else:
            start = partial(open_command, "--kubeconfig", self._proxy.kubeconfig, *options)
        async with asyncio.TaskGroup() as tasks:
            schedulers = [
                tasks.create_task(self._keep_a_scheduler_running(start)) for _ in range(replicas)
            ]
            users = tasks.create_task(self._workload.run())
            async with running(self._faults):
                await self._strike(duration)
            self._workload.close()
            hang_up = tasks.create_task(self._hang_up_on_silent_watches())
            await self._settle(users)
            figures = await self._check_usage() if database else {}
            for task in (*schedulers, users, hang_up):
                task.cancel()
        history = replace(await self._recorder.history(), claim_changes=list(self._claims.changes))
        violations = self._violations + check(history)
        return Report(violations, self._faults.counts, self._work(), history, self._log, figures)

    async def _check_usage(self):
        async def report():
            if leader := self._leader():
                status, text = await fetch(leader[1], "/api/v1/usage?since=1d")
                return status == 200 and json.loads(text)
            return None

        pods = list(self._recorder.pods.values())
        figures, violations = usage.compare(await eventually(report, PATIENCE), pods)
        self._violations += violations
        return figures

    def _leader(self):
        """Return the command that leads, and its address."""
        for command in self._schedulers:
            entries = [json.loads(line) for line in command.lines if line.startswith("{")]
            if len(self._schedulers) == 1 or any(it["event"] == "leading" for it in entries):
                return command, next((it["address"] for it in entries if "address" in it), None)
        return None

    async def _keep_a_scheduler_running(self, start):
        while True:
            async with start(echo=False) as command:
                self._schedulers.append(command)
                try:
                    status = await command.exit_status(timeout=None)
                finally:
                    self._schedulers.remove(command)
                    self._log += command.lines
            if command not in self._killed and "Lease" in "".join(command.lines[-1:]):
                self._faults.counts["Lease lost"] += 1
            elif command not in self._killed:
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
            [
                ("POST", "/binding$"),
                ("POST", "/eviction$"),
                ("POST", "/pods$"),
                ("DELETE", ""),
                ("PATCH", "/resourceclaims/"),
            ]
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(3):
                await self._proxy.next_request(*target)
        if leader := self._leader():
            self._killed.append(leader[0])
            with suppress(ProcessLookupError):
                leader[0].process.kill()
                self._faults.counts[KILL] += 1

    async def _restart(self):
        await in_thread(self._control_plane.restart_api_server)
        self._faults.counts[RESTART] += 1

    async def _compact(self):
        """Forget what the recorders have, and make the scheduler's watches resume."""
        now = asyncio.get_running_loop().time()
        self._recorded.append((now, min(self._recorder.version, self._claims.version)))
        old = (version for time, version in self._recorded if time <= now - self._memory)
        await in_thread(self._control_plane.compact, max(old, default=1))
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
                and await self._claims.is_up_to_date()
            )

        recorder = self._recorder
        try:
            async with asyncio.timeout(PATIENCE):
                await asyncio.wait([users])
                await eventually(is_at_rest, timeout=None)
            async with asyncio.timeout(LONGEST_HOLD):
                await self._workload.claim_everything()
                await eventually(is_at_rest, timeout=None)
        except TimeoutError:
            self._violations.append(Violation("no rest", "long after the last fault"))

    def _work(self):
        pods = self._recorder.pods.values()
        real = [pod for pod in pods if not pod.placeholder]
        return Counter(
            {
                "pods bound": sum(bool(pod.node) for pod in real),
                "Jobs": len({pod.app for pod in real if pod.of_job and pod.node}),
                "gangs": len({pod.app for pod in real if pod.gang_size and pod.node}),
                "placeholders": sum(bool(pod.node) for pod in pods if pod.placeholder),
                "pods with claims": sum(bool(pod.node and pod.devices) for pod in real),
                "gangs with claims": len(
                    {it.app for it in real if it.gang_size and it.node and it.devices}
                ),
                "pods with HAMi's cards": sum(bool(pod.node and pod.cards) for pod in real),
                "evictions": sum(pod.evicted for pod in pods),
            }
        )

    def _uncovered(self):
        faults = [it for it in (*KINDS, KILL, RESTART, COMPACTION) if not self._faults.counts[it]]
        return faults + [name for name, count in self._work().items() if not count]
