"""Keeps the predictor's memory in a ConfigMap, so that it outlasts a restart or a failover.

Scheduling never depends on it: whatever goes wrong here is a warning.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Annotated

import msgspec
import structlog

from corral.engine.events import Event, RunsRecalled
from corral.engine.views import Memory, View
from corral.kube.client import Client
from corral.kube.errors import ApiError, KubeError, one_line
from corral.service.lifecycle import Scope

NAME = "corral-runtimes"
KEY = "runs.json"
FORMAT = 1
SHORTEST_PAUSE = 5.0
BYTES_PER_SECOND = 4000
"""A larger checkpoint is written less often: a full one about once a minute."""
TIMEOUT = 2.0

log = structlog.get_logger()

_Key = Annotated[str, msgspec.Meta(max_length=16)]
_Figure = Annotated[float, msgspec.Meta(gt=0, lt=1e20)]


class _Header(msgspec.Struct):
    format: int


class _Stored(_Header):
    runs: dict[_Key, tuple[_Figure, ...]]


def encode(memory: Memory) -> str:
    runs = {key: tuple(float(f"{it:.7g}") for it in figures) for key, figures in memory.items()}
    return msgspec.json.encode(_Stored(FORMAT, runs)).decode()


def decode(text: str) -> Memory:
    """Raises `ValueError` with the cause if this is no checkpoint that we can read."""
    try:
        if (found := msgspec.json.decode(text, type=_Header).format) != FORMAT:
            raise ValueError(f"it has format {found}, and this release reads format {FORMAT}")
        return msgspec.json.decode(text, type=_Stored).runs
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(one_line(str(error))) from None


class Checkpoint:
    def __init__(
        self,
        client: Client,
        namespace: str,
        view: View,
        deliver: Callable[[list[Event]], Awaitable[None]],
    ) -> None:
        """`client` must have no fence, as the last write comes after a leader has resigned."""
        self.may_write: Callable[[], bool] = lambda: True
        self._client = client
        self._path = f"/api/v1/namespaces/{namespace}/configmaps/{NAME}"
        self._log = log.bind(configmap=f"{namespace}/{NAME}")
        self._view = view
        self._deliver = deliver
        self._is_read = False
        self._saved_version = 0
        self._size = 0
        self._trouble = ""

    async def start(self, scope: Scope) -> None:
        """Give the engine what was stored. From then on store what it learns, and at the stop."""
        await self._attempt(self._read)
        await scope.enter(self._saving_at_exit())
        scope.spawn(self._keep(), name="keep the checkpoint")

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(max(SHORTEST_PAUSE, self._size / BYTES_PER_SECOND))
            # A write before a read would replace all that earlier schedulers have learnt.
            await self._attempt(self._write if self._is_read else self._read)

    @asynccontextmanager
    async def _saving_at_exit(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self._is_read:
                await self._attempt(self._write)

    async def _attempt(self, call: Callable[[], Awaitable[None]]) -> None:
        try:
            await call()
        except KubeError as error:
            if self._trouble != str(error):
                self._log.warning("past run times may not outlast a restart", cause=str(error))
            self._trouble = str(error)
        else:
            self._trouble = ""

    async def _read(self) -> None:
        try:
            found = await self._client.json("GET", self._path, timeout=TIMEOUT)
        except ApiError as error:
            if error.status != 404:
                raise
            found = {}
        if (text := (found.get("data") or {}).get(KEY)) is not None:
            try:
                await self._deliver([RunsRecalled(decode(text))])
            except ValueError as error:
                self._log.warning("ignoring the checkpoint of past run times", cause=str(error))
        self._is_read = True

    async def _write(self) -> None:
        predictor = self._view.predictor
        if (version := predictor.version) == self._saved_version or not self.may_write():
            return
        text = encode(predictor.memory())
        self._size = len(text)
        # An apply creates the object if need be, and its right can be limited to this one name.
        await self._client.request(
            "PATCH",
            self._path,
            body={
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": NAME},
                "data": {KEY: text},
            },
            params={"fieldManager": "corral", "force": "true"},
            content_type="application/apply-patch+yaml",
            timeout=TIMEOUT,
        )
        self._saved_version = version
