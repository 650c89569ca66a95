"""All that the web layer depends on, whether the cluster is real or simulated."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from aiohttp import web

from corral.config.written import Written
from corral.engine.engine import Engine
from corral.history.archive import Archive
from corral.history.journal import Journal
from corral.history.location import Location
from corral.web.health import Health
from corral.web.recording.recorder import Recorder

if TYPE_CHECKING:
    from corral.shadow.watcher import Watcher

CONTEXT = web.AppKey["Context"]("context")


class Outage(NamedTuple):
    since: float
    """When the picture of the cluster was last known to be current."""
    cause: str


class Streams:
    """What the readers of the event stream share."""

    def __init__(self) -> None:
        self.readers: dict[object, tuple[str, float]] = {}
        """The address of each, and when it connected."""
        self.turn = asyncio.Lock()
        self.lines: dict[int, bytes] = {}
        """Recent records by ID, so that each is encoded once for all."""


class Context:
    """Makes an engine with a recorder. The caller drives the engine, and handlers only read it.

    The engine changes whenever a handler awaits, so never iterate over its state across an await.
    """

    def __init__(
        self, clock: Callable[[], float], history: Location | None = None, *, shadow: bool = False
    ) -> None:
        self.clock = clock
        """Gives the engine's time."""
        self.started = clock()
        self.instance = os.urandom(16)
        """Tells a reader of events that their IDs have started again."""
        history = history or Location()
        self.recorder = Recorder(Journal(is_durable=bool(history.url)))
        self.engine = Engine(self.recorder, shadow=shadow)
        self.recorder.chargeback.is_silent = shadow
        self.shadow: Watcher | None = None
        self.view = self.engine.view
        self.recorder.follow(self.view, self.started)
        self.archive = Archive(self.recorder.journal, self.engine, clock, history)
        self.archive.on_unsummarised = lambda bills: self.recorder.chargeback.recall(
            bills, lambda owner: (owner.namespace, owner.application) in self.view.active
        )
        self.health = Health(self.engine, self.recorder, lambda: self.cluster_warnings())
        self.streams = Streams()
        self.validations = asyncio.Lock()
        self.more_metrics: Callable[[], bytes] = bytes
        """Gives further metrics, in Prometheus' text format."""
        self.cluster_warnings: Callable[[], list[str]] = list
        """Gives what is wrong with the configuration on this cluster, as opposed to any."""
        self.written: Callable[[], Written | None] = lambda: None
        """Gives what the ConfigMaps say, if that can differ from what the engine has."""
        self.obstacles: Callable[[], Sequence[str]] = list
        """Gives what a start is waiting for."""
        self.unread_controls: Callable[[], str] = str
        """Gives why the operators' orders cannot be read, if so."""
        self.outage: Callable[[], Awaitable[Outage | None]] = _no_outage

    async def catch_up(self) -> None:
        """Return once the pods that had ended before the start are in their runs."""
        while self.engine.ready and self.recorder.earlier.adopt_some(self.view, self.clock()):  # noqa: ASYNC110
            await asyncio.sleep(0)


async def _no_outage() -> None:
    return None


def context_of(request: web.Request) -> Context:
    return request.app[CONTEXT]
