"""Kubernetes as the source of a loop's events, and as the world that it acts on."""

from collections.abc import Callable, Mapping

from corral.config.values import Configuration
from corral.engine.actions import PostEvent, Write
from corral.engine.events import Configured, Event, GroupsResolved, Outcome, Synced, WriteFinished
from corral.kube.client import Client
from corral.kube.event_poster import EventPoster
from corral.kube.watches import ClusterWatch
from corral.kube.writer import Writer
from corral.service.checkpoint import Checkpoint
from corral.service.configuration import ConfigKeeper
from corral.service.controls import ControlKeeper
from corral.service.groups import GroupResolver
from corral.service.guarantees import GuaranteeCheck
from corral.service.lifecycle import Scope
from corral.service.loop import Loop
from corral.service.settings import Settings


class Kubernetes:
    def __init__(
        self,
        client: Client,
        groups: GroupResolver,
        settings: Settings,
        loop: Loop,
        checkpoint: Checkpoint,
        controls: ControlKeeper,
        on_log_levels: Callable[[Mapping[str, int]], None],
    ) -> None:
        names = frozenset(settings.scheduler_names)
        self._client = client
        self._groups = groups
        self._loop = loop
        self._checkpoint = checkpoint
        self._controls = controls
        self._on_log_levels = on_log_levels
        self._configuration = Configuration()
        self.guarantees = GuaranteeCheck()
        self._poster = EventPoster(client)
        self._cluster = ClusterWatch(client, scheduler_names=names, deliver=self._deliver)
        self.hindsight = self._cluster.hindsight
        self._writer = Writer(
            client,
            pod_version=self._cluster.pod_version,
            options=self._configuration.options,
            scheduler_names=names,
        )
        self.config = ConfigKeeper(
            client, settings.namespace, self._poster, check=self._check, apply=self._configure
        )

    async def follow(self, scope: Scope) -> None:
        """Start to deliver events, and return once every first list is among them."""
        scope.spawn(self.config.watch.run(), name="watch the ConfigMaps")
        scope.spawn(self._cluster.run(), name="watch the cluster")
        scope.spawn(self._controls.watch.run(), name="watch the operators' orders")
        await self.config.watch.synced()
        await self._controls.watch.synced.wait()
        await self._cluster.synced()

    async def catch_up(self, footprint: str | None) -> None:
        """Return once all that an earlier leader did has been delivered."""
        await self._cluster.catch_up(footprint)

    def footprint(self) -> str | None:
        """How far the next leader's watch must get to see our answered writes, if that is known."""
        return self._cluster.footprint()

    async def begin(self, scope: Scope) -> None:
        """Let the engine decide. Nothing is written before this."""
        self.config.posts_refusals = True
        scope.spawn(self._poster.run(), name="post events")
        await self._checkpoint.start(scope)
        scope.spawn(self._cluster.group_statuses.run(), name="write the PodGroups' statuses")
        scope.spawn(self._controls.answer(self._poster), name="answer the operators' orders")
        self._loop.act_on(self)
        await self._deliver([Synced()])

    def troubles(self) -> list[str]:
        """Say why events may be missing at the moment."""
        watches = [self._cluster.trouble(), self.config.watch.trouble()]
        return list(filter(None, [*watches, self._controls.watch.trouble]))

    async def write(self, write: Write) -> WriteFinished:
        answer = await self._writer.perform(write)
        if answer.outcome in (Outcome.DONE, Outcome.UNKNOWN):
            self._cluster.expect(write)
        return answer

    async def resolve_groups(self, user: str) -> GroupsResolved:
        return await self._groups.resolve(self._configuration.partition.resolver, user)

    def post(self, event: PostEvent) -> None:
        self._poster.post(event)

    def hold_events(self, held: bool) -> None:
        if held:
            self._poster.pause()
        else:
            self._poster.resume()

    async def _deliver(self, events: list[Event]) -> None:
        await self._loop.deliver(events)
        self.guarantees.see(events)

    def _check(self, configuration: Configuration) -> None:
        self._groups.check(configuration.partition.resolver)

    async def _configure(self, configuration: Configuration) -> None:
        self._configuration = configuration
        self._writer.options = options = configuration.options
        self._client.set_rate(options.qps, options.burst)
        self._on_log_levels(options.log_levels)
        await self._deliver([Configured(configuration)])
