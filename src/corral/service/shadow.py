"""The shadow: it watches a cluster that another scheduler runs, judges it, and writes nothing."""

import asyncio
import time
from collections.abc import Callable, Mapping
from functools import partial

import structlog

from corral import __version__
from corral.config.configmaps import CONFIGS, DEFAULTS
from corral.config.problems import ConfigError
from corral.config.values import Configuration
from corral.engine.actions import PostEvent, Write
from corral.engine.events import (
    Configured,
    Event,
    GroupsResolved,
    PodChanged,
    PodRemoved,
    Synced,
    WriteFinished,
)
from corral.engine.views import sentence
from corral.kube.client import Client, open_client
from corral.kube.errors import KubeError
from corral.kube.event_poster import EventPoster
from corral.kube.informer import Tuning
from corral.kube.network import open_session
from corral.kube.preemption_watch import PreemptionWatch
from corral.kube.watches import ClusterWatch
from corral.service.access import Doorkeeper
from corral.service.configuration import ConfigKeeper
from corral.service.contact import Contact
from corral.service.controls import ControlKeeper
from corral.service.groups import GroupResolver, open_group_resolver
from corral.service.lifecycle import Scope
from corral.service.loop import Clock, Loop
from corral.service.scheduler import Scheduler
from corral.service.settings import Settings
from corral.shadow.comparison import Comparison
from corral.shadow.watcher import PreemptionAnnounced, Relisted, Watcher
from corral.web.api.shadow import books_of
from corral.web.application import keep_up
from corral.web.context import Context

COMPARE_EVERY = 10.0
_RETRY_SECONDS = 3.0
_REST_PER_WORK = 10
_MOST_PROBLEMS = 5

_SetLevels = Callable[[Mapping[str, int]], None]

log = structlog.get_logger()


class Shadow(Scheduler):
    """`start` returns once it listens. What keeps it from judging is in its report."""

    def __init__(
        self,
        settings: Settings,
        *,
        yunikorn: str | None = None,
        on_log_levels: _SetLevels = lambda _: None,
    ) -> None:
        """`yunikorn` is the address of a REST API to compare with."""
        super().__init__(settings, on_log_levels=on_log_levels)
        self._yunikorn = yunikorn
        self._sight: _Sight | None = None

    async def _set_up(self, scope: Scope) -> None:
        settings = self.settings
        scope.defer(self._forget_the_run)
        self._sight, context = None, Context(Clock(), shadow=True)
        context.obstacles = self._obstacles
        context.shadow = watcher = Watcher(context.engine, context.clock(), self._troubles)
        client = await scope.enter(open_client(settings.kubeconfig, read_only=True))
        await self._serve(scope, context, Doorkeeper())
        log.info("starting a shadow", version=__version__, address=self.address)

        loop = Loop(watcher, context.clock, context.recorder.vitals)
        groups = await scope.enter(open_group_resolver())
        self._sight = sight = _Sight(client, groups, settings, loop, self._on_log_levels)
        watcher.remarks = sight.remarks
        contact = Contact(client, client, sight.cluster.troubles)
        context.written, context.outage = lambda: sight.config.written, contact.outage
        scope.spawn(contact.run(), name="note contact with the API server")
        scope.spawn(keep_up(context), name="keep records")
        scope.spawn(loop.run(), name="judge")
        controls = ControlKeeper(client, settings.namespace, context.view, loop.deliver)
        scope.spawn(sight.run(controls), name="watch")
        if self._yunikorn:
            watcher.comparison = Comparison(self._yunikorn)
            scope.spawn(_compare(context, watcher.comparison, loop), name="compare")

    def _troubles(self) -> list[str]:
        return [sentence(each) for each in self._sight.troubles()] if self._sight else []

    def _obstacles(self) -> list[str]:
        is_ready = self._sight is not None and self._sight.loop.ready.is_set()
        return self._troubles() or ([] if is_ready else ["reading the cluster"])


class _Sight:
    """Runs the watches, and stands in for the cluster: it performs only lookups of groups."""

    def __init__(
        self,
        client: Client,
        groups: GroupResolver,
        settings: Settings,
        loop: Loop,
        on_log_levels: _SetLevels,
    ) -> None:
        self._groups = groups
        self._namespace = settings.namespace
        self.loop = loop
        self._on_log_levels = on_log_levels
        self.cluster = ClusterWatch(
            client,
            scheduler_names=frozenset(settings.scheduler_names),
            deliver=self._deliver,
            tuning=Tuning(outlasts_refusals=True),
        )
        self._preemptions = PreemptionWatch(client, self._announce)
        self._new_keeper = partial(
            ConfigKeeper,
            client,
            settings.namespace,
            EventPoster(client),
            check=lambda it: groups.check(it.partition.resolver),
            apply=self._configure,
        )
        self.config = self._new_keeper()
        self._configuration = Configuration()
        self._configured = asyncio.Event()
        self._failure: ConfigError | KubeError | None = None

    async def run(self, controls: ControlKeeper) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.cluster.run())
            tasks.create_task(self._preemptions.run())
            tasks.create_task(self._follow_configuration())
            await self._configured.wait()
            await self.cluster.synced()
            tasks.create_task(controls.watch.run())  # Only now, as bad credentials would end it.
            await controls.watch.synced.wait()
            self.loop.act_on(self)
            await self.loop.deliver([Synced()])
            await self.loop.ready.wait()
            log.info("ready")

    def troubles(self) -> list[str]:
        found, written = self.cluster.troubles(), self.config.written
        failure = self._failure or (written and written.errors and ConfigError(written.errors))
        if isinstance(failure, ConfigError):
            problems = failure.problems[:_MOST_PROBLEMS]
            return [*(f"Corral refuses the configuration: {each}" for each in problems), *found]
        trouble = str(failure) if failure else self.config.watch.trouble()
        return [*found, trouble] if trouble else found

    def remarks(self) -> list[str]:
        found = []
        if self.config.written and not any(map(self.config.watch.uid, (CONFIGS, DEFAULTS))):
            found.append(
                f"Namespace {self._namespace} has no ConfigMap {CONFIGS} or {DEFAULTS}, "
                "so it judges by the default queues. If that is wrong, see --namespace."
            )
        if trouble := self._preemptions.trouble:
            found.append(sentence(f"some preemptions may go unnoticed: {trouble}"))
        return found

    async def write(self, write: Write) -> WriteFinished:
        raise AssertionError(f"a shadow's engine ordered {write!r}")

    def post(self, event: PostEvent) -> None:
        raise AssertionError(f"a shadow's engine ordered {event!r}")

    def hold_events(self, held: bool) -> None:
        pass

    async def resolve_groups(self, user: str) -> GroupsResolved:
        return await self._groups.resolve(self._configuration.partition.resolver, user)

    async def _follow_configuration(self) -> None:
        """Where a scheduler would refuse to start, wait for the cause to be put right."""
        while True:
            try:
                await self.config.watch.run()
            except (ConfigError, KubeError) as error:
                if str(error) != str(self._failure):
                    log.error("cannot use the configuration", cause=str(error))
                self._failure, self.config = error, self._new_keeper()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _configure(self, configuration: Configuration) -> None:
        self._configuration, self._failure = configuration, None
        self._on_log_levels(configuration.options.log_levels)
        await self.loop.deliver([Configured(configuration)])
        self._configured.set()

    async def _deliver(self, events: list[Event]) -> None:
        if self.cluster.is_listing_pods:
            events = [
                Relisted(it) if isinstance(it, PodChanged | PodRemoved) else it for it in events
            ]
        await self.loop.deliver(events)

    async def _announce(self, victim: str, preemptor: str) -> None:
        await self.loop.deliver([PreemptionAnnounced(victim, preemptor)])


async def _compare(context: Context, comparison: Comparison, loop: Loop) -> None:
    async with open_session() as session:
        await loop.ready.wait()
        while True:
            began = time.monotonic()
            theirs = await comparison.fetch(session)
            if theirs is not None and not context.obstacles():
                comparison.update(await books_of(context.view), theirs, context.clock())
            # A large cluster's reply is costly for YuniKorn to make.
            work = 0 if theirs is None else time.monotonic() - began
            await asyncio.sleep(max(COMPARE_EVERY, _REST_PER_WORK * work))
