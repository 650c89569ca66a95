"""Follows `resource.k8s.io`, as far as a cluster uses it.

Claims and classes are always followed. Slices, which are large, and taint rules are listed only
once something asks for a device. They come in that order: a slice must not reach the engine before
the claims that have taken its devices, or before the rules that taint them.

Once a kind has been listed, losing access to it is an outage. What was delivered stays, since
forgetting claims would make their devices look free.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial

import structlog

from corral.engine.events import DevicesChanged, DevicesRemoved, Event
from corral.kube.client import Client
from corral.kube.decode import DecodeError
from corral.kube.decode.devices import API, DEVICE_KINDS, DeviceKind, WireDeviceObject, decode_slice
from corral.kube.errors import ApiError, KubeError
from corral.kube.informer import Deleted, Informer, Tuning, Undecodable, key_of
from corral.model.devices import DeviceClaim, DeviceClass

_RULE_VERSIONS = ("v1", "v1beta2", "v1alpha3")
_RULE_POLLS = 10  # Taint rules are rarely served, so they are looked for this much less often.
_WHOLE_POOLS_FROM = (1, 35)

log = structlog.get_logger()


class DeviceWatch:
    """Calls `obstacle_changed` after each change of `obstacle`."""

    def __init__(
        self,
        client: Client,
        deliver: Callable[[list[Event]], Awaitable[None]],
        obstacle_changed: Callable[[], Awaitable[None]],
        tuning: Tuning | None = None,
    ) -> None:
        self.obstacle: str | None = None
        """Why no device can be allocated, as a clause."""
        self.is_complete = False
        """Every kind is followed, so there will never be an obstacle again."""
        self._client = client
        self._deliver = deliver
        self._obstacle_changed = obstacle_changed
        self._tuning = tuning or Tuning()
        self._informers: dict[str, Informer[WireDeviceObject]] = {}
        self._needed = asyncio.Event()
        self._at_rest = asyncio.Event()
        self._may_lag = False

    def need(self) -> None:
        """Note that something asks for a device."""
        if not self._needed.is_set():
            self._needed.set()
            if self.obstacle is None:
                self._at_rest.clear()

    async def run(self) -> None:
        """Run until cancelled. Nothing that the API server does ends it."""
        try:
            async with asyncio.TaskGroup() as tasks:
                await self._follow(tasks, DEVICE_KINDS["ResourceClaim"])
                await self._follow(tasks, DEVICE_KINDS["DeviceClass"])
                await self._set_obstacle(None)
                if not self._needed.is_set():
                    self._at_rest.set()
                    await self._needed.wait()
                if self._may_lag:
                    await self.catch_up()
                has_rules = await self._follow_rules(tasks)
                decode = partial(decode_slice, needs_whole_pool=await self._needs_whole_pools())
                await self._follow(tasks, DEVICE_KINDS["ResourceSlice"]._replace(decode=decode))
                self.is_complete = True
                await self._set_obstacle(None)
                self._at_rest.set()
                while not has_rules:
                    await asyncio.sleep(self._tuning.absent_poll * _RULE_POLLS)
                    has_rules = await self._follow_rules(tasks)
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from failures.exceptions[0].__cause__

    async def synced(self) -> None:
        """Return once all that is needed so far has been delivered, or there is an obstacle."""
        await self._at_rest.wait()

    async def catch_up(self) -> None:
        """Return once every allocation so far has been delivered, or will be before any slice."""
        claims = self._informers.get("resourceclaims")
        self._may_lag = not (claims and claims.synced.is_set() and self._needed.is_set())
        if claims and not self._may_lag:
            await claims.catch_up()

    def trouble(self) -> str | None:
        troubles = (each.trouble for each in self._informers.values() if each.synced.is_set())
        return next(filter(None, troubles), None)

    async def _follow(self, tasks: asyncio.TaskGroup, kind: DeviceKind) -> None:
        """Return once the first list has been delivered, however long that takes."""
        while refusal := await self._start(tasks, kind, "v1"):
            if refusal.status == 404:
                cause = "the API server does not serve resource.k8s.io/v1, as 1.34 and later do"
            else:
                cause = f"Corral lacks the right to list and watch {kind.plural}"
            await self._set_obstacle(cause)
            self._at_rest.set()
            await asyncio.sleep(self._tuning.absent_poll)

    async def _follow_rules(self, tasks: asyncio.TaskGroup) -> bool:
        for version in _RULE_VERSIONS:
            refusal = await self._start(tasks, DEVICE_KINDS["DeviceTaintRule"], version)
            if refusal is None:
                return True
            if refusal.status != 404:
                if not self.is_complete:
                    log.warning("device taint rules are not honoured", cause=str(refusal))
                break
        return False

    async def _start(
        self, tasks: asyncio.TaskGroup, kind: DeviceKind, version: str
    ) -> ApiError | None:
        """Follow a kind from now on, or return the answer that says it is absent or forbidden."""
        path = f"{API}/{version}/{kind.plural}"
        if kind.plural not in self._informers:
            handler = partial(self._on_changes, kind)
            self._informers[kind.plural] = Informer(
                self._client, path, WireDeviceObject, handler, may_lack=True, tuning=self._tuning
            )
        informer = self._informers[kind.plural]
        informer.path = path

        async def run() -> ApiError:
            while True:
                try:
                    await informer.run()
                except KubeError as error:
                    if isinstance(error.__cause__, ApiError):
                        return error.__cause__
                    await asyncio.sleep(self._tuning.absent_poll)  # The credentials have failed.

        running, listed = tasks.create_task(run()), tasks.create_task(informer.synced.wait())
        await asyncio.wait((running, listed), return_when=asyncio.FIRST_COMPLETED)
        listed.cancel()
        return running.result() if running.done() else None

    async def _needs_whole_pools(self) -> bool:
        """If the server does not say how old it is, take the stricter rule."""
        try:
            reply = await self._client.request("GET", "/version")
        except KubeError:
            return True
        found = re.search(rb'"gitVersion": ?"v([0-9]{1,9})\.([0-9]{1,9})', reply)
        return found is None or (int(found[1]), int(found[2])) >= _WHOLE_POOLS_FROM

    async def _set_obstacle(self, obstacle: str | None) -> None:
        if obstacle != self.obstacle:
            self.obstacle = obstacle
            if obstacle:
                log.info("pods that ask for devices will wait", cause=obstacle)
            await self._obstacle_changed()

    async def _on_changes(
        self, kind: DeviceKind, changes: list[WireDeviceObject | Undecodable | Deleted]
    ) -> None:
        batch: list[Event] = []
        for change in changes:
            if isinstance(change, Deleted):
                batch.append(DevicesRemoved(kind.value, change.key))
                continue
            key, item = key_of(change.metadata), None
            try:
                if isinstance(change, Undecodable):
                    raise DecodeError(change.cause)
                item = kind.decode(change)
            except DecodeError as error:
                log.warning(
                    "cannot read an object", resource=kind.plural, name=key, cause=str(error)
                )
                if kind.value is DeviceClaim:
                    continue  # Whatever the engine knew it to have stays taken.
            if isinstance(item, DeviceClaim) or (
                isinstance(item, DeviceClass) and item.extended_resource
            ):
                self.need()
            batch.append(DevicesChanged(item) if item else DevicesRemoved(kind.value, key))
        if batch:
            await self._deliver(batch)
