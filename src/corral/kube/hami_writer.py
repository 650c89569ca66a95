"""Tells HAMi's device plugin which cards a pod gets.

A kubelet does not say which pod it is starting, so the plugin takes the one that the node's lock
names. Hence a node is locked before each binding, and the plugin unlocks it.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from urllib.parse import quote

from corral.engine.actions import BindPod
from corral.engine.events import Outcome, WriteFinished
from corral.kube.containers import PodContainers, parse_outline
from corral.kube.decode import WireObject, names
from corral.kube.decode.hami import ALLOCATED, REGISTER, VENDOR, is_json, read_register
from corral.kube.decode.wire import Memo, Parser
from corral.kube.errors import ApiError, KubeError
from corral.kube.requests import Requests, is_refusal, pod_path, timestamp
from corral.model import hami
from corral.model.devices import Grant

LOCK = "hami.io/mutex.lock"
_NODE = "hami.io/vgpu-node"
_LOCK_SECONDS = 300
_LOOK_AGAIN = 0.25

Bind = Callable[[BindPod, dict[str, str]], Awaitable[WriteFinished]]
_parse_node = Parser(WireObject)


class HamiWriter:
    """`bind` sends the binding, with annotations for the pod."""

    def __init__(self, requests: Requests, bind: Bind) -> None:
        self._requests = requests
        self._bind = bind
        self._busy_until: Memo[str, float] = Memo()
        """By node. It spares the API server a look by each of the pods that wait for one lock."""

    async def bind(self, write: BindPod) -> WriteFinished:
        """Raises `KubeError`."""
        pod, path = write.pod, pod_path(write.pod.namespace, write.pod.name)
        busy = f"HAMi is starting another pod on {write.node}"
        locked = WriteFinished(write.id, Outcome.THROTTLED, busy, _LOOK_AGAIN, awaits_turn=True)
        if time.monotonic() < self._busy_until.get(write.node, 0):
            return locked
        self._busy_until.keep(write.node, time.monotonic() + _LOOK_AGAIN / 2)
        # The node comes first: if the plugin has unlocked it for this pod, the pod is seen bound.
        node = await self._requests.read(_node_path(write.node), _parse_node)
        outline = await self._requests.read(path, parse_outline)
        if outline and outline.metadata.uid == pod.uid and outline.spec.node_name:
            return WriteFinished(write.id, Outcome.DONE, node=outline.spec.node_name)
        if not outline or outline.metadata.uid != pod.uid or outline.is_over:
            return WriteFinished(write.id, Outcome.GONE, "the pod has been deleted")
        try:
            if node is None:
                raise ValueError("it has been deleted")
            cards = _spell(write.cards, outline.spec, node.metadata.annotations.get(REGISTER, ""))
        except ValueError as error:
            return WriteFinished(write.id, Outcome.REFUSED, f"node {write.node}: {error}")
        holder = f"{pod.namespace},{pod.name}"
        if not await self._lock(node, holder):
            return locked
        annotations = _annotations(write.node, cards)
        metadata = {
            "uid": pod.uid,
            "resourceVersion": outline.metadata.resource_version,
            "annotations": annotations,
            "labels": {_NODE: write.node} if names.is_label_value(write.node) else {},
        }
        try:
            await self._requests.send("PATCH", path, {"metadata": metadata})
            # Repeated in the binding, they are right even if it lands after another's attempt.
            answer = await self._bind(write, annotations)
        except ApiError as error:
            if error.status == 409:  # The pod has changed, perhaps by an earlier binding of ours.
                return WriteFinished(write.id, Outcome.THROTTLED, str(error), _LOOK_AGAIN)
            if is_refusal(error):
                await self._unlock(write.node, holder)
            raise
        if answer.outcome is Outcome.GONE or answer.node not in (None, write.node):
            await self._unlock(write.node, holder)
        return answer

    async def _lock(self, node: WireObject, holder: str) -> bool:
        since, _, rival = node.metadata.annotations.get(LOCK, "").partition(",")
        if rival != holder and _is_recent(since) and await self._is_starting(rival):
            return False
        try:
            await self._set_lock(node, f"{timestamp()},{holder}")
        except ApiError as error:
            if error.status == 409:
                return False
            raise
        return True

    async def _is_starting(self, holder: str) -> bool:
        namespace, _, name = holder.partition(",")
        if not (namespace and name):  # An older HAMi writes only the time.
            return True
        outline = await self._requests.read(pod_path(namespace, name), parse_outline)
        # A lock that names a running pod is left over, as from an attempt whose answer was lost.
        return outline is not None and not outline.is_over and outline.status.phase != "Running"

    async def _unlock(self, name: str, holder: str) -> None:
        """If this fails, the next pod breaks the lock in the end."""
        with suppress(KubeError):
            node = await self._requests.read(_node_path(name), _parse_node)
            if node and node.metadata.annotations.get(LOCK, "").partition(",")[2] == holder:
                await self._set_lock(node, None)

    async def _set_lock(self, node: WireObject, text: str | None) -> None:
        metadata = {"resourceVersion": node.metadata.resource_version, "annotations": {LOCK: text}}
        await self._requests.send("PATCH", _node_path(node.metadata.name), {"metadata": metadata})


def _is_recent(since: str) -> bool:
    try:
        return abs(time.time() - datetime.fromisoformat(since).timestamp()) < _LOCK_SECONDS
    except ValueError:
        return False


def _annotations(node: str, cards: str) -> dict[str, str]:
    now = str(int(time.time()))
    return {
        _NODE: node,
        "hami.io/vgpu-time": now,
        "hami.io/vgpu-devices-to-allocate": cards,
        ALLOCATED: cards,
        "hami.io/bind-phase": "allocating",
        "hami.io/bind-time": now,
    }


def _spell(grants: tuple[Grant, ...], pod: PodContainers, register: str) -> str:
    """List each container's cards. Raises `ValueError`."""
    memory = {card.id: card.devmem for card in read_register(register)}

    def card(grant: Grant) -> str:
        name = grant.device.name
        if name not in memory:
            raise ValueError(f"it no longer has card {name}")
        share = grant.consumed or {hami.MEMORY: memory[name], hami.CORES: 100}
        return f"{name},{VENDOR},{share.get(hami.MEMORY, 0)},{share.get(hami.CORES, 0)}:"

    pooled = [grant for grant in grants if not grant.request]
    entries = [""] * len(pod.init_containers + pod.containers)
    for portion in pod.portions(hami.GPU):
        own = [grant for grant in grants if grant.request == portion.container]
        dealt = pooled[portion.devices.start : portion.devices.stop]
        entries[portion.position] = "".join(map(card, own or dealt))
    # A plugin that writes the older register knows nothing of init containers.
    skipped = 0 if is_json(register) else len(pod.init_containers)
    return "".join(f"{entry};" for entry in entries[skipped:])


def _node_path(name: str) -> str:
    return f"/api/v1/nodes/{quote(name, safe='')}"
