"""Finds the last versions of pods that were deleted while no watch of ours was open.

A list shows only that they are gone, and the history needs to know when they ended. The API server
keeps the last few minutes of changes, so a watch from an earlier version tells. After its own
restart it has none, but etcd still has the old versions, and each pod's last is found by bisection.
"""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import msgspec

from corral.kube import decode
from corral.kube.client import Client
from corral.kube.errors import ApiError, KubeError
from corral.kube.informer import Informer
from corral.kube.listing import Stub
from corral.model.pods import Pod

PATIENCE = 15.0
MOST_WATCHED = 50_000
MOST_BISECTED = 500
_ATTEMPT_SECONDS = 3.0
_ATTEMPTS = 5
_SEARCHERS = 4
_FAILURES = (KubeError, msgspec.DecodeError, decode.DecodeError)


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Page(msgspec.Struct):
    items: list[msgspec.Raw]


class Hindsight:
    def __init__(
        self, client: Client, informer: Informer[decode.WirePod], decoder: decode.PodDecoder
    ) -> None:
        self._client, self._informer, self._decoder = client, informer, decoder

    @property
    def version(self) -> str | None:
        """How far the pods have been delivered, unless a list or an outage is under way."""
        return None if self._informer.trouble else self._informer.latest

    @property
    def gap(self) -> tuple[str, float] | None:
        """The version and the time after which a list has taken the place of changes."""
        return self._informer.skipped

    def close_gap(self) -> None:
        self._informer.skipped = None

    async def deleted_since(self, version: str) -> tuple[list[Pod], bool]:
        """Return as many as can be found in time, and whether those are all."""
        found: list[Pod] = []
        position = [version]
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                for attempt in range(_ATTEMPTS):
                    await asyncio.sleep(0.05 * attempt)
                    with suppress(*_FAILURES):
                        await self._watch(position, found)
                        return found, True
        return found, False

    async def last_versions(self, version: str, pods: Iterable[tuple[str, str, str]]) -> list[Pod]:
        """Each is a namespace, a name and a uid, of a pod that still existed at `version`."""
        found: list[Pod] = []
        present = self._informer.latest or ""

        async def search(wanted: Iterator[tuple[str, str, str]]) -> None:
            for each in wanted:
                with suppress(*_FAILURES):
                    if last := await self._bisect(int(version), int(present), *each):
                        found.append(last)

        if version.isdecimal() and present.isdecimal():
            shared = islice(pods, MOST_BISECTED)
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as searchers:
                    for _ in range(_SEARCHERS):
                        searchers.create_task(search(shared))
        return found

    async def _watch(self, position: list[str], found: list[Pod]) -> None:
        """Read up to the informer's version, or until there is no more. `position` moves along."""
        path, target = self._informer.path, self._informer.latest or ""
        while len(found) < MOST_WATCHED and not _has_reached(start := position[0], target):
            params = {"watch": "true", "resourceVersion": start, "timeoutSeconds": "1"}
            async with self._client.stream(
                path, params=params, timeout=_ATTEMPT_SECONDS
            ) as batches:
                async for lines in batches:
                    for line in filter(None, lines):
                        event = msgspec.json.decode(line, type=_Event)
                        if event.type == "ERROR":
                            raise KubeError("the API server cannot go back so far")
                        stub = msgspec.json.decode(event.object, type=Stub)
                        position[0] = stub.metadata.resource_version
                        if event.type == "DELETED":
                            found.append(self._decoder.decode(bytes(event.object)))
                    if _has_reached(position[0], target):
                        return
                    await asyncio.sleep(0)
            if position[0] == start:
                return

    async def _bisect(
        self, there: int, gone: int, namespace: str, name: str, uid: str
    ) -> Pod | None:
        while gone - there > 1:
            middle = (there + gone) // 2
            try:
                pod = await self._pod_at(middle, namespace, name)
            except ApiError as error:
                if error.status != 410:
                    raise
                there = middle  # It has been compacted, so only a later version can be of use.
                continue
            if pod is None or pod.uid != uid:
                gone = middle
            elif pod.ended:
                return pod
            else:
                there = middle
        return None

    async def _pod_at(self, version: int, namespace: str, name: str) -> Pod | None:
        path = f"/api/v1/namespaces/{namespace}/pods"
        params = {
            "fieldSelector": f"metadata.name={name}",
            "resourceVersion": str(version),
            "resourceVersionMatch": "Exact",
        }
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                body = await self._client.request(
                    "GET", path, params=params, timeout=_ATTEMPT_SECONDS
                )
                items = msgspec.json.decode(body, type=_Page).items
                return self._decoder.decode(bytes(items[0])) if items else None
            except _FAILURES as error:
                if attempt == _ATTEMPTS or (isinstance(error, ApiError) and error.status == 410):
                    raise
                await asyncio.sleep(0.05 * attempt)
        return None


def _has_reached(version: str, target: str) -> bool:
    return version.isdecimal() and target.isdecimal() and int(version) >= int(target)
