"""Follows the objects that declare gangs, whichever of their definitions a cluster has.

One request every few seconds asks which API groups are served. A kind gets an informer only
once its group is among them, so the dialects that a cluster does not use cost it nothing.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog

from corral.engine.events import DialectFollowed, Event, PodGroupChanged, PodGroupRemoved
from corral.kube.client import Client
from corral.kube.decode import DecodeError, parse
from corral.kube.decode.dialects import READERS, SOURCES, WireGroup
from corral.kube.decode.wire import Wire
from corral.kube.errors import ApiError, KubeError
from corral.kube.group_status import GroupStatuses
from corral.kube.informer import Deleted, Informer, Tuning, Undecodable
from corral.model.dialects import Dialect

_LOOK_AGAIN = 1.0

log = structlog.get_logger()


class _Version(Wire):
    group_version: str


class _ApiGroup(Wire):
    versions: tuple[_Version, ...] = ()


class _ApiGroups(Wire):
    groups: tuple[_ApiGroup, ...]


async def served_versions(client: Client) -> dict[Dialect, str]:
    """Return the version to read of each dialect whose API group is served. Raises `KubeError`."""
    try:
        listed = parse(_ApiGroups, await client.request("GET", "/apis"))
    except DecodeError as error:
        raise KubeError(f"the answer to GET /apis is not a list of groups: {error}") from None
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return {dialect: source.versions[0] for dialect, source in SOURCES.items()}
    served = {each.group_version for group in listed.groups for each in group.versions}
    return {
        dialect: version
        for dialect, source in SOURCES.items()
        for version in reversed(source.versions)
        if f"{source.api_group}/{version}" in served
    }


class GroupWatch:
    def __init__(
        self,
        client: Client,
        deliver: Callable[[list[Event]], Awaitable[None]],
        statuses: GroupStatuses,
        tuning: Tuning | None = None,
    ) -> None:
        self.synced = asyncio.Event()
        """Set once every kind that is served and in working order has been delivered."""
        self._client = client
        self._deliver = deliver
        self._statuses = statuses
        self._tuning = tuning or Tuning()
        self._informers: dict[Dialect, Informer[WireGroup]] = {}
        self._followed: dict[Dialect, bool] = {}

    async def run(self) -> None:
        """Run until cancelled. Raises `KubeError` if the credentials are refused at the start."""
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    pause = await self._discover(tasks)
                    await asyncio.sleep(pause)
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from failures.exceptions[0].__cause__

    async def _discover(self, tasks: asyncio.TaskGroup) -> float:
        """Start the informers that are missing, and return how long to wait for the next look."""
        try:
            versions = await served_versions(self._client)
        except KubeError as error:
            if self.synced.is_set():  # The other watches report an outage.
                return self._tuning.absent_poll
            log.warning(f"cannot list the API groups: {error}")
            return min(self._tuning.absent_poll, _LOOK_AGAIN)
        for dialect, version in versions.items():
            path = SOURCES[dialect].path(version)
            if informer := self._informers.get(dialect):
                informer.path = path  # An upgrade of the cluster can retire a version.
                continue
            handler = partial(self._on_changes, dialect)
            informer = self._informers[dialect] = Informer(
                self._client, path, WireGroup, handler, optional=True, tuning=self._tuning
            )
            tasks.create_task(self._follow(informer))
        if not self.synced.is_set():
            await self._first_lists()
        for dialect in SOURCES:
            is_followed = dialect in self._informers and not self._informers[dialect].is_absent
            if is_followed != self._followed.get(dialect):
                self._followed[dialect] = is_followed
                await self._deliver([DialectFollowed(dialect, is_followed)])
        self.synced.set()
        return self._tuning.absent_poll

    async def _follow(self, informer: Informer[WireGroup]) -> None:
        while True:
            try:
                await informer.run()
            except KubeError:
                if not self.synced.is_set():
                    raise
                await asyncio.sleep(self._tuning.absent_poll)

    async def _first_lists(self) -> None:
        """An extension whose webhook is down cannot be listed, and must not stop the scheduler."""
        for informer in self._informers.values():
            while not informer.synced.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._tuning.longest_backoff):
                        await informer.synced.wait()
                if informer.trouble:
                    break

    async def _on_changes(
        self, dialect: Dialect, changes: list[WireGroup | Undecodable | Deleted]
    ) -> None:
        reader = READERS[dialect]
        batch: list[Event] = []
        for change in changes:
            if isinstance(change, Deleted):
                namespace, _, name = change.key.rpartition("/")
                self._statuses.forget_group(dialect, namespace, name)
                batch.append(PodGroupRemoved(namespace, name, dialect))
            elif isinstance(change, Undecodable):
                batch.append(PodGroupChanged(reader.group(change.metadata, flaw=change.cause)))
            else:
                group = reader.decode(change)
                self._statuses.note_group(group, change, self._informers[dialect].path)
                batch.append(PodGroupChanged(group))
        await self._deliver(batch)
