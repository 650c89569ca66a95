"""Keeps past run times and remembered use in a ConfigMap, so that they outlast a restart.

Scheduling never depends on it: whatever goes wrong here is a warning.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Annotated, TypeVar

import msgspec
import structlog

from corral.engine.events import Event, RunsRecalled, UseRecalled
from corral.engine.views import Memory, Recollection, View
from corral.kube.client import Client
from corral.kube.errors import ApiError, KubeError, one_line
from corral.service.lifecycle import Scope

NAME = "corral-runtimes"
KEY = "runs.json"
USE_KEY = "use.json"
FORMAT = 1
SHORTEST_PAUSE = 5.0
BYTES_PER_SECOND = 4000
"""A larger checkpoint is written less often: a full one about once a minute."""
TIMEOUT = 2.0
LONGEST_PAUSE = 60.0
"""While remembered pods run. One that ends while no replica leads counts until the last save."""
MAX_USE_BYTES = 400_000

log = structlog.get_logger()

_Key = Annotated[str, msgspec.Meta(max_length=16)]
_Figure = Annotated[float, msgspec.Meta(gt=0, lt=1e20)]


class _Header(msgspec.Struct):
    format: int


class _Stored(_Header):
    runs: dict[_Key, tuple[_Figure, ...]]


class _Past(msgspec.Struct, omit_defaults=True):
    queue: str
    halflife: Annotated[float, msgspec.Meta(ge=1, lt=1e20)]
    seconds: dict[str, Annotated[float, msgspec.Meta(ge=0, lt=1e100)]]
    user: str | None = None


class _StoredUse(_Header):
    saved: _Figure
    use: list[_Past]


_S = TypeVar("_S", bound=_Header)


class _NewerFormatError(ValueError):
    pass


def encode(memory: Memory) -> str:
    runs = {key: tuple(float(f"{it:.7g}") for it in figures) for key, figures in memory.items()}
    return msgspec.json.encode(_Stored(FORMAT, runs)).decode()


def decode(text: str) -> Memory:
    """Raises `ValueError` with the cause if this is no checkpoint that we can read."""
    return _decode(text, _Stored).runs


def encode_use(stored: Recollection) -> str:
    """If there is too much, the users who have been idle the longest are left out."""
    kept, size = [], 0
    for (queue, user), (halflife, seconds) in sorted(
        stored.figures.items(), key=lambda each: each[0][1] is not None
    ):
        past = _Past(
            queue, halflife, {name: float(f"{it:.9g}") for name, it in seconds.items()}, user
        )
        if (size := size + len(msgspec.json.encode(past)) + 1) > MAX_USE_BYTES:
            break
        kept.append(past)
    return msgspec.json.encode(_StoredUse(FORMAT, stored.time, kept)).decode()


def decode_use(text: str) -> UseRecalled:
    """Raises `ValueError`, like `decode`."""
    stored = _decode(text, _StoredUse)
    return UseRecalled(
        stored.saved, {(it.queue, it.user): (it.halflife, it.seconds) for it in stored.use}
    )


def _decode(text: str, shape: type[_S]) -> _S:
    try:
        if (found := msgspec.json.decode(text, type=_Header).format) != FORMAT:
            kind = _NewerFormatError if found > FORMAT else ValueError
            raise kind(f"it has format {found}, and this release reads format {FORMAT}")
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(one_line(str(error))) from None


_PARTS: dict[str, tuple[str, Callable[[str], Event]]] = {
    KEY: ("past run times", lambda text: RunsRecalled(decode(text))),
    USE_KEY: ("remembered use", decode_use),
}


class Checkpoint:
    def __init__(
        self,
        client: Client,
        namespace: str,
        view: View,
        deliver: Callable[[list[Event]], Awaitable[None]],
        clock: Callable[[], float],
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
        self._clock = clock
        self._saved_use = (0, 0.0)
        """Its version, and the time."""
        self._sizes: dict[str, int] = {}
        self._newer_keys: set[str] = set()
        """What a later release stored is left for it, as a rollback is often undone."""
        self._trouble = ""

    async def start(self, scope: Scope) -> None:
        """Give the engine what was stored. From then on store what it learns, and at the stop."""
        await self._attempt(self._read)
        await scope.enter(self._saving_at_exit())
        scope.spawn(self._keep(), name="keep the checkpoint")

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(max(SHORTEST_PAUSE, sum(self._sizes.values()) / BYTES_PER_SECOND))
            # A write before a read would replace all that earlier schedulers have learnt.
            await self._attempt(self._write if self._is_read else self._read)

    @asynccontextmanager
    async def _saving_at_exit(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self._is_read:
                self._saved_use = self._saved_use[0], 0.0
                await self._attempt(self._write)

    async def _attempt(self, call: Callable[[], Awaitable[None]]) -> None:
        try:
            await call()
        except KubeError as error:
            if self._trouble != str(error):
                what = "past run times" + " and remembered use" * self._view.past_use.is_on
                self._log.warning(f"{what} may not outlast a restart", cause=str(error))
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
        for key, (what, recall) in _PARTS.items():
            if (text := (found.get("data") or {}).get(key)) is None:
                continue
            try:
                await self._deliver([recall(text)])
            except _NewerFormatError as error:
                self._newer_keys.add(key)
                self._log.warning(
                    f"neither reading nor saving the checkpoint of {what}",
                    cause=str(error),
                    remedy="upgrade, or delete the ConfigMap and restart",
                )
            except ValueError as error:
                self._log.warning(f"ignoring the checkpoint of {what}", cause=str(error))
        self._is_read = True

    async def _write(self) -> None:
        predictor, use, now = self._view.predictor, self._view.past_use, self._clock()
        is_due = bool(use.counted) and now >= self._saved_use[1] + LONGEST_PAUSE
        # Until it is ready, the engine has not counted all the pods that ran since the last save.
        if (is_due or use.version != self._saved_use[0]) and self._view.ready and self.may_write():
            saved = use.version, now
            await self._apply(USE_KEY, encode_use(use.recollection(now)), "corral-use")
            self._saved_use = saved
        if (version := predictor.version) != self._saved_version and self.may_write():
            await self._apply(KEY, encode(predictor.memory()), "corral")
            self._saved_version = version

    async def _apply(self, key: str, text: str, manager: str) -> None:
        """Each key has its own manager, as an apply removes those of its keys that it omits."""
        if key in self._newer_keys:
            return
        self._sizes[key] = len(text)
        # An apply creates the object if need be, and its right can be limited to this one name.
        await self._client.request(
            "PATCH",
            self._path,
            body={
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": NAME},
                "data": {key: text},
            },
            params={"fieldManager": manager, "force": "true"},
            content_type="application/apply-patch+yaml",
            timeout=TIMEOUT,
        )
