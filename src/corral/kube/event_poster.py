"""Posts Kubernetes events in the background, from a bounded queue.

Equal events form a series, which is one object on the server. Its second occurrence is written
at once. Later ones are counted in memory, and the count is written a minute later.

An event costs the API server as much as a binding, so the service pauses the poster while
bindings are in flight. Once events have waited too long, a trickle goes out regardless.
Warnings always go first.
"""

import asyncio
import re
import socket
import time
from collections import OrderedDict, deque
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import structlog

from corral.engine.actions import PostEvent
from corral.kube.client import Client
from corral.kube.errors import ApiError, KubeError
from corral.model.policies import Namespace

_CONTROLLER = "yunikorn"
_CONCURRENCY = 8
_ATTEMPTS = 4
_TIMEOUT = 15
_REMEMBERED = 4096
_TRICKLE_INTERVAL = 0.05
_COMPLAINT_INTERVAL = 60
_NOT_IN_A_NAME = re.compile(r"[^a-z0-9]+")

log = structlog.get_logger()


class _Key(NamedTuple):
    """What the occurrences of a series share. A note cannot be edited, so it is part of this."""

    kind: str
    namespace: str
    name: str
    uid: str
    reason: str
    action: str
    note: str
    warning: bool


@dataclass(slots=True)
class _Series:
    key: _Key
    first: int
    """In nanoseconds, and unique, since it also names the object."""
    last: int
    count: int = 1
    written: int = 0
    since: float = 0.0
    """When it joined the queue that it is in, on the monotonic clock."""


class EventPoster:
    """Takes events at any time, and posts them while `run` runs. Times are in seconds."""

    def __init__(
        self,
        client: Client,
        *,
        capacity: int = 65_536,
        longest_hold: float = 15,
        series_interval: float = 60,
    ) -> None:
        self.dropped = 0
        """How many events were lost, to a full queue or to the API server."""
        self._client = client
        self._capacity = capacity
        self._longest_hold = longest_hold
        self._series_interval = series_interval
        self._instance = _cut(f"corral-{socket.gethostname()}", 128)
        self._pending: dict[_Key, _Series] = {}  # In one of the three queues, or in flight.
        self._warnings: deque[_Series] = deque()
        self._normal: deque[_Series] = deque()
        self._counting: deque[_Series] = deque()
        self._posted: OrderedDict[_Key, _Series] = OrderedDict()
        self._wake = asyncio.Event()
        self._paused = False
        self._stamp = 0
        self._trickle_at = 0.0
        self._complain_at = 0.0

    @property
    def pending(self) -> int:
        """How many events are still to be written."""
        return len(self._pending)

    def post(self, event: PostEvent) -> None:
        about = event.regarding
        if isinstance(about, str):
            subject = ("Node", "", about, "")
        elif isinstance(about, Namespace):
            subject = ("Namespace", "", about.name, "")
        else:
            subject = ("Pod", about.namespace, about.name, about.uid)
        action = event.action or event.reason
        self._record(_Key(*subject, event.reason, action, event.message, event.warning))

    def post_on(
        self,
        kind: str,
        namespace: str,
        name: str,
        uid: str | None,
        reason: str,
        message: str,
        warning: bool = False,
    ) -> None:
        """Post an event about any object of the core API group."""
        self._record(_Key(kind, namespace, name, uid or "", reason, reason, message, warning))

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        if self._warnings or self._normal:
            self._wake.set()

    async def run(self) -> None:
        """Post until cancelled. What is still queued then is not written."""
        slots = asyncio.Semaphore(_CONCURRENCY)
        async with asyncio.TaskGroup() as group:
            while True:
                await slots.acquire()
                task = group.create_task(self._send(await self._next()))
                task.add_done_callback(lambda _: slots.release())

    def _record(self, key: _Key) -> None:
        self._stamp = now = max(time.time_ns(), self._stamp + 1)
        series = self._pending.get(key)
        if series is None:
            if len(self._pending) >= self._capacity:
                self._drop(1, "the queue is full")
                return
            series = self._posted.pop(key, None) or _Series(key, now, now, count=0)
            self._pending[key] = series
            self._enqueue(series)
        series.count += 1
        series.last = now

    def _enqueue(self, series: _Series, *, counted: bool = False) -> None:
        if series.written > 1 and not counted:
            queue = self._counting
        else:
            queue = self._warnings if series.key.warning else self._normal
        if not queue:
            self._wake.set()
        series.since = time.monotonic()
        queue.append(series)

    async def _next(self) -> _Series:
        while True:
            now, counting = time.monotonic(), self._counting
            while counting and counting[0].since + self._series_interval <= now:
                self._enqueue(counting.popleft(), counted=True)
            alarms = [counting[0].since + self._series_interval] if counting else []
            if queues := [queue for queue in (self._warnings, self._normal) if queue]:
                oldest = min(queue[0].since for queue in queues)
                overdue_at = max(oldest + self._longest_hold, self._trickle_at)
                if not self._paused or overdue_at <= now:
                    self._trickle_at = now + _TRICKLE_INTERVAL
                    return queues[0].popleft()
                alarms.append(overdue_at)
            self._wake.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(max(min(alarms) - now, 0.002) if alarms else None):
                    await self._wake.wait()

    async def _send(self, series: _Series) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                await self._write(series)
                break
            except KubeError as error:
                pause = _pause_before_retry(error, attempt)
                if pause is None:
                    del self._pending[series.key]
                    self._drop(series.count - series.written, error)
                    return
            await asyncio.sleep(pause)
        if series.count > series.written:
            self._enqueue(series)
            return
        self._posted[series.key] = self._pending.pop(series.key)
        if len(self._posted) > _REMEMBERED:
            self._posted.popitem(last=False)

    async def _write(self, series: _Series) -> None:
        key, count = series.key, series.count
        path = f"/apis/events.k8s.io/v1/namespaces/{key.namespace or 'default'}/events"
        name = _event_name(series)
        repeats = {"series": {"count": count, "lastObservedTime": _micro_time(series.last)}}
        if series.written:
            try:
                await self._client.request(
                    "PATCH",
                    f"{path}/{name}",
                    body=repeats,
                    content_type="application/merge-patch+json",
                    timeout=_TIMEOUT,
                )
            except ApiError as error:
                if error.status != 404:  # Events expire.
                    raise
            else:
                series.written = count
                return
        manifest = self._manifest(series, name) | (repeats if count > 1 else {})
        try:
            await self._client.request("POST", path, body=manifest, timeout=_TIMEOUT)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            count = 1  # An earlier attempt landed, and may have had a lower count.
        series.written = count

    def _manifest(self, series: _Series, name: str) -> dict[str, Any]:
        key = series.key
        return {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": name},
            "eventTime": _micro_time(series.first),
            "type": "Warning" if key.warning else "Normal",
            "reason": _cut(key.reason, 128),
            "action": _cut(key.action, 128),
            "note": _cut(key.note, 1024),
            "reportingController": _CONTROLLER,
            "reportingInstance": self._instance,
            "regarding": {
                "apiVersion": "v1",
                "kind": key.kind,
                "namespace": key.namespace,
                "name": key.name,
                "uid": key.uid,
            },
        }

    def _drop(self, count: int, cause: str | KubeError) -> None:
        self.dropped += count
        if isinstance(cause, ApiError) and (
            cause.status == 404 or "NamespaceTerminating" in cause.causes
        ):
            return  # It is normal for a namespace to go before its events are out.
        if (now := time.monotonic()) >= self._complain_at:
            self._complain_at = now + _COMPLAINT_INTERVAL
            log.warning("dropping Kubernetes events", cause=str(cause), dropped=self.dropped)


def _pause_before_retry(error: KubeError, attempt: int) -> float | None:
    if attempt == _ATTEMPTS:
        return None
    backoff = 0.25 * 4.0 ** (attempt - 1)
    if not isinstance(error, ApiError):
        return backoff
    if error.status == 429 or error.status >= 500:
        return min(error.retry_after or backoff, 60)
    return None


def _event_name(series: _Series) -> str:
    subject = _NOT_IN_A_NAME.sub("-", series.key.name.lower())[:200].strip("-")
    return f"{subject or 'event'}.{series.first:x}"


def _micro_time(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat(timespec="microseconds")


def _cut(text: str, size: int) -> str:
    """Cut to `size` bytes, on a character boundary."""
    return text.encode(errors="replace")[:size].decode(errors="ignore")
