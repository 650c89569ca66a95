"""The periodic health check, under the names of YuniKorn's nine checks.

It recomputes one node or one application at a time, each whole within a turn of the loop. A
difference is a bug in the engine, which can then no longer be trusted: the check records it and
raises, so that a restart rebuilds the state.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from corral.config.values import Options
from corral.engine.engine import Engine
from corral.engine.views import Application, Host, check_application, check_host
from corral.model.resources import Amounts, total
from corral.web.pacing import Pacer
from corral.web.recording.recorder import Recorder

_USUAL_INTERVAL = Options().health_check_interval
_READY_POLL_SECONDS = 0.25


class Check(NamedTuple):
    name: str
    description: str
    succeeded: bool = True
    diagnosis: str = "No fault was found"


_ERRORS = Check("Scheduling errors", "Whether any waiting pod's last attempt to bind failed")
_FAILED_NODES = Check("Failed nodes", "Whether any node was refused; Corral accepts them all")
_NEGATIVE_TOTAL = Check("Negative resources", "Whether the partition has a negative amount")
_NEGATIVE_NODE = Check("Negative resources", "Whether any node has a negative amount")
_TOTAL = Check("Consistency of data", "Whether the partition's capacity is the sum of its nodes")
_NODE = Check("Consistency of data", "Whether each node's usage is the sum of its pods")
_RESERVATIONS = Check("Reservation check", "How many nodes are reserved")
_ORPHAN_ON_NODE = Check(
    "Orphan allocation on node check", "Whether each pod on a node is in its application"
)
_ORPHAN_IN_APP = Check(
    "Orphan allocation on app check",
    "Whether each application's pods are on their nodes, and add up to its totals",
)
_GUARANTEES = Check("Guarantees", "A warning: the queues are guaranteed more than the cluster has")
_CHECKS = (
    *(_ERRORS, _FAILED_NODES, _NEGATIVE_TOTAL, _NEGATIVE_NODE, _TOTAL, _NODE),
    *(_RESERVATIONS, _ORPHAN_ON_NODE, _ORPHAN_IN_APP),
)


class BrokenInvariantError(Exception):
    pass


class Health:
    def __init__(
        self, engine: Engine, recorder: Recorder, shortfalls: Callable[[], list[str]]
    ) -> None:
        self.checks: list[Check] = []
        """The last result. Empty until there is one."""
        self._engine = engine
        self._view = engine.view
        self._recorder = recorder
        self._shortfalls = shortfalls
        self._verified: object = None
        self._wanted = asyncio.Event()
        self._checked = asyncio.Event()

    async def run(self) -> None:
        """The first check waits for its interval or for a reader, since a launch is busy."""
        while not self._engine.ready:  # noqa: ASYNC110 - the engine has no events to wait on
            await asyncio.sleep(_READY_POLL_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._interval or _USUAL_INTERVAL):
                await self._wanted.wait()
        while True:
            if self._interval or not self.checks:  # A reload can turn the repeats off and on.
                await self.check()
            await asyncio.sleep(self._interval or _USUAL_INTERVAL)

    async def result(self, timeout: float = 5) -> list[Check]:
        """Return the last result, after waiting for the first if the engine is ready."""
        if not self.checks and self._engine.ready:
            self._wanted.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._checked.wait()
        return self.checks

    async def check(self) -> None:
        """Raises `BrokenInvariantError`. A state that has been verified is not verified again."""
        view = self._view
        state = (view.version, view.nodes.version, self._recorder.history.end)
        if state != self._verified:
            pacer = Pacer(share=0.1)  # A binding takes several turns, and waits a slice in each.
            for check, subject, verify in self._verifications():
                try:
                    verify()
                except AssertionError as error:
                    diagnosis = f"The totals of {subject} are wrong"
                    self._record(check._replace(succeeded=False, diagnosis=diagnosis))
                    raise BrokenInvariantError(f"{check.name}: {diagnosis}") from error
                await pacer.breathe()
            self._verified = state
        self._record()

    @property
    def _interval(self) -> float:
        return self._view.options.health_check_interval

    def _record(self, *findings: Check) -> None:
        view, failing = self._view, self._recorder.failing
        reserved = f"{len(set(view.reservations.values()))} of {view.nodes.count} nodes"
        findings += (_RESERVATIONS._replace(diagnosis=f"{reserved} are reserved"),)
        if failing:
            oldest = min(failing, key=lambda pod: pod.serial)
            cause = self._recorder.notes[oldest][-1].condition.message
            diagnosis = f"Pods that cannot be bound: {len(failing)}. {oldest.spec}: {cause}"
            findings += (_ERRORS._replace(succeeded=False, diagnosis=diagnosis),)
        found = {each.description: each for each in findings}
        self.checks = [found.get(each.description, each) for each in _CHECKS]
        if shortfalls := self._shortfalls():
            self.checks.append(_GUARANTEES._replace(diagnosis=". ".join(shortfalls)))
        self._checked.set()

    def _verifications(self) -> Iterator[tuple[Check, object, Callable[[], None]]]:
        view, nodes = self._view, self._view.nodes
        root = view.root
        yield _NEGATIVE_TOTAL, "the partition", partial(_not_negative, nodes.capacity, root.used)
        yield _TOTAL, "the partition", self._capacity_adds_up
        for host in list(nodes.hosts.values()):
            for check, verify in (
                (_NEGATIVE_NODE, partial(_not_negative, host.allocatable, host.used)),
                (_NODE, partial(check_host, view.nodes, host)),
                (_ORPHAN_ON_NODE, partial(_in_their_applications, host)),
            ):
                if nodes.hosts.get(host.name) is host:
                    yield check, host, verify
        for queue in list(view.queues.values()):
            for app in list(queue.applications):
                yield _ORPHAN_IN_APP, app, partial(check_application, app)
                yield _ORPHAN_IN_APP, app, partial(_on_their_nodes, app)

    def _capacity_adds_up(self) -> None:
        nodes = self._view.nodes
        assert nodes.capacity == total([nodes.networked, *(node.allocatable for _, node in nodes)])


def _not_negative(*many: Amounts) -> None:
    assert all(amount >= 0 for amounts in many for amount in amounts.values())


def _in_their_applications(host: Host) -> None:
    assert all(pod.tenant is None or pod in pod.tenant.app.pods for pod in host.pods)


def _on_their_nodes(app: Application) -> None:
    assert all(pod.host is None or pod in pod.host.pods for pod in app.pods)
