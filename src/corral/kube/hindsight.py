"""Finds the last versions of pods that were deleted while no watch of ours was open.

A list shows only that they are gone. The API server keeps the last few minutes of changes, so a
watch from an earlier version tells when they ended. Only the history needs that.
"""

import asyncio
from contextlib import suppress

import msgspec
import structlog

from corral.kube import decode
from corral.kube.client import Client
from corral.kube.errors import KubeError
from corral.kube.informer import Informer
from corral.kube.listing import Stub
from corral.model.pods import Pod

PATIENCE = 20.0
MOST_PODS = 50_000
_ATTEMPT_SECONDS = 3.0
_ATTEMPTS = 4

log = structlog.get_logger()


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Hindsight:
    def __init__(
        self, client: Client, informer: Informer[decode.WirePod], decoder: decode.PodDecoder
    ) -> None:
        self._client, self._informer, self._decoder = client, informer, decoder

    @property
    def version(self) -> str | None:
        """How far the pods have been delivered, unless something before that was skipped."""
        return None if self._informer.skipped_from else self._informer.latest

    def take_gap(self) -> str | None:
        """Return the version after which a list has taken the place of changes, if one has."""
        gap, self._informer.skipped_from = self._informer.skipped_from, None
        return gap

    async def deleted_since(self, version: str) -> list[Pod]:
        """Return as many as can be found in time."""
        found: list[Pod] = []
        position, failures, cause = [version], 0, "it took too long"
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                while failures < _ATTEMPTS:
                    try:
                        await self._read(position, found)
                        return found
                    except (KubeError, msgspec.DecodeError) as error:
                        failures, cause = failures + 1, str(error)
                        await asyncio.sleep(0.1 * failures)
        log.info("pods that were deleted unseen will have estimated ends", cause=cause)
        return found

    async def _read(self, position: list[str], found: list[Pod]) -> None:
        """Read up to the informer's version, or until there is no more. `position` moves along."""
        target = self._informer.latest or ""
        while len(found) < MOST_PODS and not _has_reached(start := position[0], target):
            params = {"watch": "true", "resourceVersion": start, "timeoutSeconds": "1"}
            watch = self._client.stream(
                self._informer.path, params=params, timeout=_ATTEMPT_SECONDS
            )
            async with watch as batches:
                async for lines in batches:
                    for line in filter(None, lines):
                        event = msgspec.json.decode(line, type=_Event)
                        if event.type == "ERROR":
                            raise KubeError("the API server cannot go back so far")
                        stub = msgspec.json.decode(event.object, type=Stub)
                        position[0] = stub.metadata.resource_version
                        if event.type == "DELETED":
                            with suppress(decode.DecodeError):
                                found.append(self._decoder.decode(bytes(event.object)))
                    if _has_reached(position[0], target):
                        return
                    await asyncio.sleep(0)
            if position[0] == start:
                return


def _has_reached(version: str, target: str) -> bool:
    return version.isdecimal() and target.isdecimal() and int(version) >= int(target)
