"""The admission controller: a server, the caches that it answers from, and its registration."""

import asyncio
import ssl
from collections.abc import Callable, Mapping
from typing import Any

import structlog
from aiohttp import web

from corral import __version__
from corral.admission import webhooks
from corral.admission.catalog import Catalog
from corral.admission.certificates import Authority
from corral.admission.mutation import Mutator
from corral.admission.policy import Policy, load_policy
from corral.admission.registrar import Registrar
from corral.admission.reviews import Allowed, Request
from corral.admission.server import review_route, serve
from corral.admission.settings import AdmissionSettings
from corral.admission.validation import Validator
from corral.config.configmaps import ConfigMapData
from corral.config.problems import ConfigError
from corral.config.values import Configuration
from corral.kube.client import Client, open_client
from corral.kube.informer import Informer
from corral.kube.watches import ConfigMapWatch
from corral.service.lifecycle import Scope, Service
from corral.web.address import Address
from corral.web.probes import probe_routes
from corral.web.server import listen

LogLevels = Callable[[Mapping[str, int]], None]

log = structlog.get_logger()


class AdmissionController(Service):
    """Reviews pods, workloads and the ConfigMaps from `start` to `stop`.

    `start` returns once the webhooks are registered. It keeps trying while the API server is
    unreachable, and raises the cause of any other failure. A stop leaves the webhooks registered,
    for the other replicas.
    """

    def __init__(
        self, settings: AdmissionSettings, *, on_log_levels: LogLevels = lambda _: None
    ) -> None:
        super().__init__()
        self.settings = settings
        self.address: Address | None = None
        """Where it listens, from early in a start until the stop."""
        self._on_log_levels = on_log_levels
        self._replica: _Replica | None = None

    def renew_certificate(self) -> None:
        """Have a new server certificate issued. A signal handler may call this."""
        if replica := self._replica:
            replica.loop.call_soon_threadsafe(replica.registrar.renew)

    async def _set_up(self, scope: Scope) -> None:
        common = self.settings.common
        scope.defer(self._forget_the_run)
        listener = listen(Address.parse(common.listen))
        scope.defer(listener.close)
        self.address = Address(*listener.getsockname()[:2])
        client = await scope.enter(open_client(common.kubeconfig))
        log.info("starting", version=__version__, address=str(self.address), server=client.server)

        self._replica = replica = _Replica(client, self.settings, self._on_log_levels)
        routes = [
            *probe_routes(lambda: [] if self.running else replica.obstacles()),
            web.get("/health", _yunikorns_health),
            review_route("/mutate", replica.mutate),
            review_route("/validate-conf", replica.validate),
        ]
        scope.spawn(serve(listener, routes, replica.context), name="serve")
        await replica.follow(scope)
        log.info("ready")

    def _forget_the_run(self) -> None:
        self.address = self._replica = None


async def unregister(settings: AdmissionSettings) -> list[str]:
    """Delete the webhook configurations, and name those that existed. Raises `KubeError`."""
    async with open_client(settings.common.kubeconfig) as client:
        return [slot.name for slot in webhooks.slots(client) if await slot.delete()]


async def _yunikorns_health(_: web.Request) -> web.Response:
    return web.Response(text="OK\r\n")


class _Replica:
    """The state of one run."""

    def __init__(
        self, client: Client, settings: AdmissionSettings, on_log_levels: LogLevels
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.registrar = Registrar(client, settings)
        namespaces = Catalog(client, "/api/v1/namespaces")
        classes = Catalog(client, "/apis/scheduling.k8s.io/v1/priorityclasses")
        self._informers: list[Informer[Any]] = [
            namespaces.informer,
            classes.informer,
            *self.registrar.informers,
        ]
        self._config_maps = ConfigMapWatch(client, settings.namespace, self._configure)
        self._mutator = Mutator(settings, namespaces.annotations, classes.annotations)
        self._validator = Validator(client, settings.namespace)
        self._on_log_levels = on_log_levels
        self._policy = Policy()
        self._configuration: Configuration | None = None
        self._synced = False
        self._stopgap: ssl.SSLContext | None = None

    async def follow(self, scope: Scope) -> None:
        """Start to follow the cluster, and return once the webhooks are registered."""
        scope.spawn(self._config_maps.run(), name="watch the ConfigMaps")
        for informer in self._informers:
            scope.spawn(informer.run(), name=f"watch {informer.path}")
        await self._config_maps.synced()
        for informer in self._informers:
            await informer.synced.wait()
        self._synced = True
        scope.spawn(self.registrar.run(), name="register")
        await self.registrar.registered.wait()

    def obstacles(self) -> list[str]:
        """Say why a replica that is not running is not."""
        if self.registrar.registered.is_set():
            return ["stopping"]
        troubles = [informer.trouble for informer in self._informers]
        troubles += [self._config_maps.trouble(), self.registrar.trouble]
        stage = "registering the webhooks" if self._synced else "reading the cluster"
        return list(filter(None, troubles)) or [stage]

    def context(self) -> ssl.SSLContext:
        if self.registrar.context is not None:
            return self.registrar.context
        # Probes check no certificate, and should hear what holds a start up.
        self._stopgap = self._stopgap or Authority.create().server_context(["localhost"])
        return self._stopgap

    async def mutate(self, request: Request) -> Allowed:
        if not self._synced:
            raise web.HTTPServiceUnavailable(text="not ready: reading the cluster\n")
        return await self._mutator.review(request, self._policy)

    async def validate(self, request: Request) -> Allowed:
        if not self._synced:
            raise web.HTTPServiceUnavailable(text="not ready: reading the cluster\n")
        return await self._validator.review(request)

    async def _configure(
        self, defaults: ConfigMapData | None, configs: ConfigMapData | None
    ) -> None:
        previous = self._configuration
        try:
            self._policy, self._configuration = load_policy(defaults, configs, previous)
        except ConfigError as error:
            if previous is None:
                raise
            cause = "; ".join(map(str, error.problems))
            log.error("settings refused; the previous ones stay in force", cause=cause)
            return
        if self._configuration != previous:
            self.registrar.use_service(self._policy.service)
            self._on_log_levels(self._configuration.options.log_levels)
            log.info("settings reloaded" if previous else "settings loaded")
