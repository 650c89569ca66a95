"""The scheduler: an engine, joined to Kubernetes by a loop, behind an HTTP server."""

from collections.abc import Callable, Mapping
from ipaddress import ip_address

import structlog
from aiohttp import web

from corral import __version__
from corral.engine.views import MAX_IN_FLIGHT
from corral.history.location import locate
from corral.kube.client import open_client
from corral.kube.lease import Election
from corral.kube.network import open_session
from corral.service.access import Doorkeeper
from corral.service.checkpoint import Checkpoint
from corral.service.contact import Contact
from corral.service.controls import ControlKeeper
from corral.service.groups import open_group_resolver
from corral.service.kubernetes import Kubernetes
from corral.service.leadership import Leadership, card
from corral.service.lifecycle import Scope, Service
from corral.service.loop import Clock, Loop
from corral.service.settings import Settings
from corral.web.access import require_tokens
from corral.web.address import Address
from corral.web.application import build_application, keep_up
from corral.web.certificate import Certificate
from corral.web.context import Context
from corral.web.forwarding import Leader, NoLeaderYetError, forward_to_leader
from corral.web.probes import probe_routes
from corral.web.server import address_of, listen, open_server, serve_tls

# With room for Kubernetes events and lists, so that those never wait for the engine's writes.
_CONNECTIONS = MAX_IN_FLIGHT + 32

log = structlog.get_logger()


class Scheduler(Service):
    """Schedules a cluster's pods from `start` to `stop`, or for one `async with` block.

    `start` returns once the scheduler listens and has read the whole cluster. It keeps trying
    while the API server is unreachable, and raises the cause of any other failure.
    With `leader_elect` it may then be a standby, and it fails if it ever loses the Lease.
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
        self._leadership: Leadership | None = None
        self._certificate: Certificate | None = None
        self._stage = ""

    @property
    def address(self) -> str | None:
        """The `HOST:PORT` that the HTTP server listens on, from early in a start until the stop."""
        return str(self._address) if self._address else None

    async def _set_up(self, scope: Scope) -> None:
        settings = self.settings
        scope.defer(self._forget_the_run)

        self._stage = "loading credentials"
        context, doorkeeper = (
            Context(Clock(), locate(settings.history, settings.history_retention)),
            Doorkeeper(),
        )
        context.more_metrics, context.cluster_warnings = self._metrics, self._shortfalls
        context.obstacles = self._obstacles
        await self._serve(scope, context, doorkeeper)
        client = await scope.enter(open_client(settings.kubeconfig, connections=_CONNECTIONS))
        groups = await scope.enter(open_group_resolver())
        if settings.auth == "kubernetes":
            await doorkeeper.connect(scope, client)
        log.info("starting", version=__version__, address=self.address, server=client.server)

        self._stage = "reading the cluster"
        loop = Loop(context.engine, context.clock, context.recorder.vitals)
        unfenced = await scope.enter(client.apart(connections=1))
        checkpoint = Checkpoint(
            unfenced, settings.namespace, context.engine.view, loop.deliver, context.clock
        )
        controls = ControlKeeper(client, settings.namespace, context.view, loop.deliver)
        context.unread_controls = lambda: controls.flaw
        self._kubernetes = Kubernetes(
            client, groups, settings, loop, checkpoint, controls, self._on_log_levels
        )
        keeper, prober = self._kubernetes.config, await scope.enter(client.apart(connections=1))
        contact = Contact(client, prober, self._kubernetes.troubles)
        context.written, context.outage = lambda: keeper.written, contact.outage
        scope.spawn(contact.run(), name="note contact with the API server")
        if context.archive.is_durable:
            context.archive.gaps.hindsight = self._kubernetes.hindsight
        scope.spawn(keep_up(context), name="keep records")
        if settings.leader_elect:
            # Apart, so that a renewal never waits behind a backlog of bindings.
            lease_client = await scope.enter(client.apart(connections=2))
            election = Election(lease_client, settings.namespace, self._card)
            checkpoint.may_write = lambda: election.leading
            self._leadership = Leadership(election, client, self._kubernetes, loop)
            await self._leadership.start(scope)
        else:
            scope.spawn(loop.run(), name="decide")
            await self._kubernetes.follow(scope)
            self._stage = "charging the pods that are already bound"
            await self._kubernetes.begin(scope)
            await loop.ready.wait()
        self._stage = "stopping"  # The only way left not to be running.
        log.info("ready", scheduler_names=",".join(settings.scheduler_names))

    async def _serve(self, scope: Scope, context: Context, doorkeeper: Doorkeeper) -> None:
        settings, middlewares = self.settings, []
        if settings.auth == "kubernetes":
            middlewares.append(require_tokens(doorkeeper.judge))
        if settings.leader_elect:
            middlewares.append(forward_to_leader(self._locate, await scope.enter(open_session())))
        routes = [*probe_routes(self._obstacles), web.get("/metrics", self._scrape)]
        app, wanted = (
            build_application(context, routes, middlewares),
            Address.parse(settings.listen),
        )
        if settings.tls_cert and settings.tls_key:
            self._certificate = certificate = Certificate(settings.tls_cert, settings.tls_key)
            listener = scope.hold(listen(wanted))
            self._address = address_of(listener)
            scope.spawn(serve_tls(listener, app, lambda: certificate.context), name="serve")
            scope.spawn(certificate.run(), name="follow the certificate")
        else:
            self._address = await scope.enter(open_server(wanted, app))
        is_local = ip_address(self._address.host).is_loopback
        if settings.auth == "kubernetes" and not (is_local or self._certificate):
            log.warning("clients will send their tokens unencrypted: give --tls-cert and --tls-key")
        if settings.leader_elect and not settings.advertised(self._address):
            log.warning("standbys cannot forward to this replica: give --advertise, or set $POD_IP")

    def _forget_the_run(self) -> None:
        self._address = self._kubernetes = self._leadership = self._certificate = None

    def _card(self) -> dict[str, str]:
        assert self._address is not None
        digest = self._certificate.digest if self._certificate else None
        return card(self.settings.advertised(self._address), digest)

    def _locate(self) -> Leader | None:
        if self._leadership is None:
            raise NoLeaderYetError("this replica is starting")
        return self._leadership.locate()

    def _obstacles(self) -> list[str]:
        troubles = self._kubernetes.troubles() if self._kubernetes else []
        troubles += self._leadership.troubles() if self._leadership else []
        return troubles or ([] if self.running else [self._stage])

    def _leads(self) -> bool:
        if self._leadership is None:
            return not self.settings.leader_elect
        return self._leadership.leads

    async def _scrape(self, request: web.Request) -> web.StreamResponse:
        """A standby gives only what is its own, so a sum over replicas counts nothing twice."""
        from corral.web.rest import metrics

        return await (metrics.metrics if self._leads() else metrics.standby_metrics)(request)

    def _shortfalls(self) -> list[str]:
        return list(self._kubernetes.guarantees.warnings.values()) if self._kubernetes else []

    def _metrics(self) -> bytes:
        from corral.service import metrics  # At a scrape, not at launch.

        config = self._kubernetes.config if self._kubernetes else None
        role = metrics.render_role(leads=self._leads())
        return metrics.render(config) + role + metrics.render_shortfall(len(self._shortfalls()))
