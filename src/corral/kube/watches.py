"""Follows the cluster, and turns what changes into the engine's events."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import structlog
from msgspec.structs import replace

from corral.config.configmaps import CONFIGS, DEFAULTS, ConfigMapData
from corral.engine import events
from corral.engine.actions import BindPod, DeletePod, EvictPod, FailPod, Write
from corral.engine.events import Event
from corral.kube import decode
from corral.kube.client import Client
from corral.kube.decode.dialects import volcano
from corral.kube.decode.storage import STORAGE_KINDS, StorageKind
from corral.kube.decode.wire import Wire
from corral.kube.device_watch import DeviceWatch
from corral.kube.errors import KubeError
from corral.kube.group_status import GroupStatuses, Pace
from corral.kube.group_watch import GroupWatch
from corral.kube.hindsight import Hindsight
from corral.kube.informer import Deleted, Informer, Metadata, Tuning, Undecodable, key_of
from corral.model.devices import DeviceSlice
from corral.model.pods import Pod
from corral.model.quantity import is_device

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _Kind:
    path: str
    shape: type[Any]
    decode: Callable[[Any], Any]
    changed: Callable[[Any], Event]
    removed: Callable[..., Event]
    """Takes the namespace, if the kind has one, and the name."""


def _storage_kind(kind: StorageKind) -> _Kind:
    def removed(*names: str) -> Event:
        return events.StorageRemoved(kind.value, "/".join(names))

    return _Kind(kind.path, kind.shape, kind.decode, events.StorageChanged, removed)


# fmt: off
_NODES = _Kind("/api/v1/nodes",
               decode.WireNode, decode.decode_node, events.NodeChanged, events.NodeRemoved)
_KINDS = (
    _Kind("/api/v1/namespaces",
          decode.WireObject, decode.decode_namespace,
          events.NamespaceChanged, events.NamespaceRemoved),
    _Kind("/apis/scheduling.k8s.io/v1/priorityclasses",
          decode.WireObject, decode.decode_priority_class,
          events.PriorityClassChanged, events.PriorityClassRemoved),
    _Kind("/apis/policy/v1/poddisruptionbudgets",
          decode.WireBudget, decode.decode_budget, events.BudgetChanged, events.BudgetRemoved),
    *map(_storage_kind, STORAGE_KINDS.values()),
)
# fmt: on


class ClusterWatch:
    """Delivers every object that the engine needs, and then every change, while `run` runs."""

    def __init__(
        self,
        client: Client,
        *,
        scheduler_names: frozenset[str],
        deliver: Callable[[list[Event]], Awaitable[None]],
        tuning: Tuning | None = None,
        pace: Pace | None = None,
    ) -> None:
        self._deliver = deliver
        self._decoder = decode.PodDecoder(scheduler_names)
        self.group_statuses = GroupStatuses(client, pace)
        self._groups = GroupWatch(client, deliver, self.group_statuses, tuning)
        self._devices = DeviceWatch(client, deliver, self._restate_device_users, tuning)
        # By uid: the waiting pods that ask for devices, while these may turn out to be unreadable.
        self._device_users: dict[str, Pod] = {}
        self._pod_delivery = asyncio.Lock()
        self._cards: dict[str, DeviceSlice] = {}  # By node.
        self._waiting: dict[str, tuple[str, bool]] = {}  # By uid: version, and has a condition.
        # The uids of pods that we have changed, until the watch shows it.
        self._unseen_decided: set[str] = set()
        self._unseen_deleted: set[str] = set()
        self._informers: list[Informer[Any]] = [
            Informer(client, "/api/v1/pods", decode.WirePod, self._on_pods, tuning=tuning),
            Informer(client, _NODES.path, _NODES.shape, self._on_nodes, tuning=tuning),
        ]
        self.hindsight = Hindsight(client, self._informers[0], self._decoder)
        for kind in _KINDS:
            handler = partial(self._on_objects, kind)
            self._informers.append(Informer(client, kind.path, kind.shape, handler, tuning=tuning))

    async def run(self) -> None:
        """Run until cancelled. Raises `KubeError` if a first list or watch is refused."""
        informers = (each.run() for each in self._informers)
        await _run_together([*informers, self._groups.run(), self._devices.run()])

    async def synced(self) -> None:
        """Return once the first list of every kind has been delivered."""
        await _all_synced(self._informers)
        await self._groups.synced.wait()
        await self._devices.synced()

    async def catch_up(self, enough: str | None = None) -> None:
        """Return once every change to a pod so far, or up to a `footprint`, has been delivered.

        So has every allocation of a device, as the API server would let another claim have it
        too. Volumes need no such care: a write to one is conditional on its version.
        """
        await _run_together([self._informers[0].catch_up(enough), self._devices.catch_up()])
        await self._devices.synced()

    def expect(self, write: Write) -> None:
        """Note a write that has landed, or may have."""
        pod = write.pod
        if isinstance(write, BindPod | FailPod):
            if pod.uid in self._waiting:
                self._unseen_decided.add(pod.uid)
        elif isinstance(write, DeletePod) or (isinstance(write, EvictPod) and not write.dry_run):
            uid, _ = self._informers[0].known.get(f"{pod.namespace}/{pod.name}", (None, None))
            if uid == pod.uid:
                self._unseen_deleted.add(pod.uid)

    def footprint(self) -> str | None:
        """Return a version of the pods that shows every expected write, if the watch is there."""
        return None if self._unseen_decided or self._unseen_deleted else self._informers[0].latest

    def trouble(self) -> str | None:
        """Say why the engine's picture may be out of date, if it may."""
        return _first_trouble(self._informers) or self._devices.trouble()

    def troubles(self) -> list[str]:
        found = (*(each.trouble for each in self._informers), self._devices.trouble())
        return [each for each in found if each]

    @property
    def is_listing_pods(self) -> bool:
        """Whether changes to pods come from a list at the moment, and so out of order."""
        return self._informers[0].latest is None

    def pod_version(self, pod: Pod) -> str | None:
        """Return a resource version at which a pod of ours was waiting for a node.

        At that version it had a `PodScheduled` condition only if `pod` has one. So a write that
        is conditional on it cannot land on a bound pod, and knows whether it changes the status.
        """
        version, has_condition = self._waiting.get(pod.uid, (None, False))
        return version if has_condition == (pod.condition is not None) else None

    async def _on_pods(self, changes: list[decode.WirePod | Undecodable | Deleted]) -> None:
        async with self._pod_delivery:
            if batch := self._pod_events(changes):
                await self._deliver(batch)

    def _pod_events(self, changes: list[decode.WirePod | Undecodable | Deleted]) -> list[Event]:
        batch: list[Event] = []
        for change in changes:
            if isinstance(change, Deleted):
                self._stop_waiting(change.uid)
                self._unseen_deleted.discard(change.uid)
                self.group_statuses.forget_pod(change.uid)
                batch.append(events.PodRemoved(change.uid))
            elif isinstance(change, Undecodable):
                # Not even its metadata can be read. Whatever the engine knew of it stays charged.
                self._stop_waiting(change.metadata.uid)
                _log_unreadable("pods", change.metadata, change.cause)
            else:
                pod = self._decoder.convert(change)
                if pod.deleted_at is not None:
                    self._unseen_deleted.discard(pod.uid)
                if pod.node or pod.submission is None or pod.ended:
                    self._stop_waiting(pod.uid)
                else:
                    version = change.metadata.resource_version
                    self._waiting[pod.uid] = (version, pod.condition is not None)
                    if not self._devices.is_complete and _asks_for_devices(pod):
                        self._devices.need()
                        self._device_users[pod.uid] = pod
                        pod = _obstructed(pod, self._devices.obstacle)
                    elif self._device_users:
                        self._device_users.pop(pod.uid, None)
                self.group_statuses.note_pod(pod, volcano.group_name(change.metadata.annotations))
                batch.append(events.PodChanged(pod))
        return batch

    async def _restate_device_users(self) -> None:
        async with self._pod_delivery:
            pods = [_obstructed(pod, self._devices.obstacle) for pod in self._device_users.values()]
            if pods:
                await self._deliver([*map(events.PodChanged, pods)])

    def _stop_waiting(self, uid: str) -> None:
        self._device_users.pop(uid, None)
        self._waiting.pop(uid, None)
        self._unseen_decided.discard(uid)

    async def _on_nodes(self, changes: list[decode.WireNode | Undecodable | Deleted]) -> None:
        """Cards come before their node and go after it, or it would look like a plain GPU node."""
        nodes = [_translate(_NODES, change) for change in changes]
        added: list[Event] = []
        stale = {}
        for change in changes:
            name = change.key if isinstance(change, Deleted) else change.metadata.name
            cards = decode.decode_cards(change) if isinstance(change, decode.WireNode) else None
            if cards is None and name in self._cards:
                stale[name] = self._cards.pop(name).key
            elif cards is not None and cards != self._cards.get(name):
                stale.pop(name, None)
                self._cards[name] = cards
                added.append(events.DevicesChanged(cards))
                if cards.flaw:
                    log.warning("cannot read a node's GPUs", node=name, cause=cards.flaw)
        removed: list[Event] = [events.DevicesRemoved(DeviceSlice, key) for key in stale.values()]
        for batch in filter(None, (added, nodes, removed)):
            await self._deliver(batch)

    async def _on_objects(self, kind: _Kind, changes: list[Any]) -> None:
        await self._deliver([_translate(kind, change) for change in changes])


class _ConfigMap(Wire):
    metadata: Metadata
    data: dict[str, str] | None = None
    binary_data: dict[str, bytes] | None = None


class ConfigMapWatch:
    """Calls `changed(defaults, configs)` once both are known, and whenever their content changes.

    A map that does not exist is None. Changes that come during a call are merged into the next.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        changed: Callable[[ConfigMapData | None, ConfigMapData | None], Awaitable[None]],
    ) -> None:
        self._changed = changed
        self._maps: dict[str, _ConfigMap] = {}
        self._stale = asyncio.Event()
        self._synced = asyncio.Event()
        # A watch for each name, so that the namespace's other maps are never downloaded.
        self._informers = [
            Informer(
                client,
                f"/api/v1/namespaces/{namespace}/configmaps",
                _ConfigMap,
                partial(self._on_changes, name),
                field_selector=f"metadata.name={name}",
            )
            for name in (DEFAULTS, CONFIGS)
        ]

    async def run(self) -> None:
        """Run until cancelled. Raises `KubeError` if refused, and whatever `changed` raises."""
        await _run_together([self._report(), *(informer.run() for informer in self._informers)])

    async def synced(self) -> None:
        """Return once the first call of `changed` has returned."""
        await self._synced.wait()

    def trouble(self) -> str | None:
        return _first_trouble(self._informers)

    def uid(self, name: str) -> str | None:
        """Return the uid of the map named `DEFAULTS` or `CONFIGS`, if it exists."""
        return self._maps[name].metadata.uid if name in self._maps else None

    async def _on_changes(
        self, name: str, changes: list[_ConfigMap | Undecodable | Deleted]
    ) -> None:
        for change in changes:
            if isinstance(change, Deleted):
                self._maps.pop(name, None)
            elif isinstance(change, Undecodable):
                _log_unreadable("configmaps", change.metadata, change.cause)
            else:
                self._maps[name] = change
        self._stale.set()

    async def _report(self) -> None:
        await _all_synced(self._informers)
        reported = None
        while True:
            self._stale.clear()
            current = (self._content(DEFAULTS), self._content(CONFIGS))
            if current != reported:
                reported = current
                await self._changed(*current)
            self._synced.set()
            await self._stale.wait()

    def _content(self, name: str) -> ConfigMapData | None:
        if (found := self._maps.get(name)) is None:
            return None
        return ConfigMapData(data=found.data or {}, binary_data=found.binary_data or {})


def _asks_for_devices(pod: Pod) -> bool:
    return bool(pod.device_claims) or any(map(is_device, pod.request))


def _obstructed(pod: Pod, obstacle: str | None) -> Pod:
    if obstacle is None or pod.constraints.unsupported:
        return pod
    detail = f"the pod asks for devices, and {obstacle}"
    return replace(pod, constraints=replace(pod.constraints, unsupported=detail))


def _translate(kind: _Kind, change: Any) -> Event:
    """An object that cannot be read counts as absent."""
    if isinstance(change, Deleted):
        return kind.removed(*change.key.split("/"))
    try:
        if isinstance(change, Undecodable):
            raise decode.DecodeError(change.cause)
        return kind.changed(kind.decode(change))
    except decode.DecodeError as error:
        _log_unreadable(kind.path.rpartition("/")[2], change.metadata, str(error))
        return kind.removed(*key_of(change.metadata).split("/"))


def _log_unreadable(resource: str, metadata: Metadata, cause: str) -> None:
    log.warning("cannot read an object", resource=resource, name=key_of(metadata), cause=cause)


async def _run_together(jobs: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run until a job fails, and raise its error bare. Several refusals need only one message."""
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except ExceptionGroup as failures:
        first, *others = failures.exceptions
        if all(isinstance(other, KubeError) for other in others):
            raise first from first.__cause__
        raise


async def _all_synced(informers: Iterable[Informer[Any]]) -> None:
    for informer in informers:
        await informer.synced.wait()


def _first_trouble(informers: Iterable[Informer[Any]]) -> str | None:
    return next((informer.trouble for informer in informers if informer.trouble), None)
