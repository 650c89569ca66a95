"""The scheduler: an engine, joined to Kubernetes by a loop, behind an HTTP server."""

from collections.abc import Callable, Mapping

import structlog

from corral import __version__
from corral.engine.outbox import MAX_IN_FLIGHT
from corral.kube.client import open_client
from corral.service.groups import open_group_resolver
from corral.service.kubernetes import Kubernetes
from corral.service.lifecycle import Scope, Service
from corral.service.loop import Clock, Loop
from corral.service.settings import Settings
from corral.web.address import Address
from corral.web.application import build_application, keep_up
from corral.web.context import Context
from corral.web.probes import probe_routes
from corral.web.server import open_server

# With room for Kubernetes events and lists, so that those never wait for the engine's writes.
_CONNECTIONS = MAX_IN_FLIGHT + 32

log = structlog.get_logger()


class Scheduler(Service):
    """Schedules a cluster's pods from `start` to `stop`, or for one `async with` block.

    `start` returns once the scheduler listens and has read the whole cluster. It keeps trying
    while the API server is unreachable, and raises the cause of any other failure.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        on_log_levels: Callable[[Mapping[str, int]], None] = lambda _: None,
    ) -> None:
        """`on_log_levels` is for the command: in another program, logging is not ours to set."""
        super().__init__()
        self._on_log_levels = on_log_levels
        self.settings = settings or Settings()
        self._address: Address | None = None
        self._kubernetes: Kubernetes | None = None
        self._stage = ""

    @property
    def address(self) -> str | None:
        """The `HOST:PORT` that the HTTP server listens on, from early in a start until the stop."""
        return str(self._address) if self._address else None

    async def _set_up(self, scope: Scope) -> None:
        settings = self.settings
        scope.defer(self._forget_the_run)

        self._stage = "loading credentials"
        context = Context(Clock())
        context.more_metrics = self._metrics
        app = build_application(context, probe_routes(self._obstacles))
        self._address = await scope.enter(open_server(Address.parse(settings.listen), app))
        client = await scope.enter(open_client(settings.kubeconfig, connections=_CONNECTIONS))
        groups = await scope.enter(open_group_resolver())
        log.info("starting", version=__version__, address=self.address, server=client.server)

        self._stage = "reading the cluster"
        loop = Loop(context.engine, context.clock, context.recorder.vitals)
        self._kubernetes = Kubernetes(client, groups, settings, loop, self._on_log_levels)
        loop.act_on(self._kubernetes)
        scope.spawn(loop.run(), name="decide")
        scope.spawn(keep_up(context), name="keep records")
        await self._kubernetes.follow(scope)

        self._stage = "charging the pods that are already bound"
        await loop.ready.wait()
        self._stage = "stopping"  # The only way left not to be running.
        log.info("ready", scheduler_names=",".join(settings.scheduler_names))

    def _forget_the_run(self) -> None:
        self._address = self._kubernetes = None

    def _obstacles(self) -> list[str]:
        troubles = self._kubernetes.troubles() if self._kubernetes else []
        return troubles or ([] if self.running else [self._stage])

    def _metrics(self) -> bytes:
        from corral.service.metrics import render  # At the first scrape, not at launch.

        return render(self._kubernetes.config if self._kubernetes else None)
