"""Follows the Kubernetes events in which a scheduler says whom it has preempted, and for whom.

Unlike an informer it lists nothing and remembers nothing: a busy cluster has very many events.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable

from corral.kube.client import Client
from corral.kube.decode.wire import Wire
from corral.kube.errors import KubeError
from corral.kube.listing import Metadata, Reader, Upserted

_PATH = "/api/v1/events"
_REASONS = ("Informational", "Preempted")
"""YuniKorn's, and that of Corral and kube-scheduler."""
PREEMPTOR = re.compile(r"Preempted by (?:pod |.{1,400} with )?([^\s,]+)(?:,| from app| on node)")
_WATCH_SECONDS = 300
_PAUSE = 5.0


class _Subject(Wire):
    uid: str = ""


class _Event(Wire):
    metadata: Metadata
    involved_object: _Subject
    message: str = ""


class PreemptionWatch:
    """Calls `announce` with the victim's uid, and the preemptor's uid or its namespace and name."""

    def __init__(self, client: Client, announce: Callable[[str, str], Awaitable[None]]) -> None:
        self.trouble: str | None = None
        self._client = client
        self._announce = announce
        self._reader = Reader(_PATH, _Event)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for reason in _REASONS:
                tasks.create_task(self._follow(reason))

    async def _follow(self, reason: str) -> None:
        while True:
            pause = asyncio.get_running_loop().time() + _PAUSE
            try:
                await self._watch(reason)
            except KubeError as error:
                self.trouble = f"cannot watch events: {error}"
            await asyncio.sleep(pause - asyncio.get_running_loop().time())

    async def _watch(self, reason: str) -> None:
        _, present = self._reader.page(
            await self._client.request("GET", _PATH, params={"limit": 1})
        )
        params: dict[str, str | int] = {
            "watch": "true",
            "fieldSelector": f"reason={reason}",
            "resourceVersion": present.resource_version,
            "timeoutSeconds": _WATCH_SECONDS,
        }
        async with self._client.stream(_PATH, params=params, timeout=_WATCH_SECONDS + 5) as batches:
            self.trouble = None
            async for lines in batches:
                for line in (each for each in lines if b"Preempted by " in each):
                    change = self._reader.event(line)
                    if not (isinstance(change, Upserted) and isinstance(change.object, _Event)):
                        continue
                    if found := PREEMPTOR.match(change.object.message):
                        await self._announce(change.object.involved_object.uid, found[1])
