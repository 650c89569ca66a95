"""Elects one leader among the replicas, through a Lease.

The leader rewrites the Lease every few seconds. A standby takes it once it names no holder, or has
not changed for its duration. Each measures time on its own clock, so clocks need not agree.

A Lease stops nobody from writing, so the leader stops itself. It may send for `Timing.authority`
from the moment that it *sent* its last successful renewal, and a standby waits for the longer
`Timing.duration` from the moment that it *saw* that renewal. The difference is the time that a
write already sent has to land.

A leader whose authority has lapsed keeps trying. Every update is conditional on the version that
was read, so a late renewal that succeeds proves that nobody else has led meanwhile.
"""

import asyncio
import copy
import math
import secrets
import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
import structlog

from corral.kube.client import Client
from corral.kube.errors import ApiError, KubeError, WithheldError, one_line

NAME = "corral"

_ANNOTATION_PREFIX = "corral.io/leader-"
_FOOTPRINT = "footprint"

log = structlog.get_logger()


@dataclass(frozen=True, slots=True, kw_only=True)
class Timing:
    """In seconds."""

    duration: int = 15
    authority: float = 10
    renew_every: float = 2
    look_every: float = 0.5  # As a standby, and after a failure.
    request_timeout: float = 4
    release_timeout: float = 1
    longest_stall: float = 60  # Of the event loop, after which a standby should have its chance.

    @property
    def margin(self) -> int:
        """How long a write that was sent is given to land."""
        return math.ceil(self.duration - self.authority)


TIMING = Timing()


class LeaseLostError(KubeError):
    """Another replica may have led, so all that this one has decided is out of date."""


@dataclass(frozen=True, slots=True)
class Holder:
    identity: str
    card: Mapping[str, str]
    """What it says about itself."""


class _Spec(msgspec.Struct, rename="camel", omit_defaults=True):
    holder_identity: str = ""
    lease_duration_seconds: int | None = None
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _Lease(msgspec.Struct):
    metadata: dict[str, Any]  # Whole, so that an update keeps other people's labels.
    spec: _Spec = msgspec.field(default_factory=_Spec)


class Election:
    """One replica's part, for one run. It leads at most once, and publishes `card()` meanwhile."""

    def __init__(
        self, client: Client, namespace: str, card: Callable[[], Mapping[str, str]]
    ) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(6)}"
        self.timing = TIMING
        self.won = asyncio.Event()
        self.trouble: str | None = None
        """Why the last attempt failed, if it did."""
        self.footprint: str | None = None
        """Once it has won, what the last leader gave to `release`, if nobody has led since."""
        self._client = client
        self._title = f"the Lease {namespace}/{NAME}"
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._card = card
        self._seen: _Spec | None = None
        self._rival: Holder | None = None
        self._free_at = self._leads_until = -math.inf
        self._may_hold = False
        self._resigned = False

    @property
    def leading(self) -> bool:
        return _now() < self._leads_until

    @property
    def is_overdue(self) -> bool:
        """Whether it leads, and has missed a renewal."""
        timing = self.timing
        return 0 < self._leads_until - _now() < timing.authority - 1.5 * timing.renew_every

    @property
    def rival(self) -> Holder | None:
        """The other replica that holds the Lease, as far as this one knows."""
        return self._rival if _now() < self._free_at else None

    def check(self) -> None:
        """Raise `WithheldError` unless this replica may send a write at this instant."""
        if self._resigned:
            raise WithheldError("not sent, as this replica is stopping")
        if not self.leading:
            raise WithheldError(f"not sent, as this replica does not hold {self._title} now")

    def resign(self) -> None:
        """Allow no further write."""
        self._resigned = True

    async def enter(self) -> None:
        """Make the first attempt. Raises `KubeError` if the API server refuses it."""
        try:
            await self._attempt()
        except KubeError as error:
            if isinstance(error, ApiError) and error.status in (401, 403, 404):
                raise KubeError(f"cannot use {self._title}: {error}") from error
            self._complain(error)

    async def run(self) -> None:
        """Try to win, and then renew, until cancelled. Raises `LeaseLostError`."""
        while True:
            at_ease = self.leading and not self.trouble
            await asyncio.sleep(self.timing.renew_every if at_ease else self.timing.look_every)
            try:
                await self._attempt()
            except LeaseLostError:
                self._leads_until, self._may_hold = -math.inf, False
                raise
            except KubeError as error:
                self._complain(error)
            else:
                if self.trouble:
                    log.info("recovered", resource="leases")
                self.trouble = None

    async def renew_through(self, client: Client) -> None:
        """Make one attempt beside `run`, from any thread. Raises `KubeError`."""
        twin = copy.copy(self)
        twin._client = client
        await twin._attempt()
        if self.leading:
            self._leads_until = max(self._leads_until, twin._leads_until)

    async def release(self, *, calm: float, footprint: str | None = None) -> None:
        """Let a standby take over, once the `calm` seconds with no write in doubt reach the margin.

        `footprint` is passed on only if they already have.
        """
        wait = math.ceil(max(self.timing.margin - calm, 0))
        self._resigned, self._leads_until = True, -math.inf
        try:
            async with asyncio.timeout(self.timing.release_timeout):
                while self._may_hold:
                    await self._try_to_release(wait, footprint)
        except (KubeError, TimeoutError) as error:
            cause = str(error) or "the API server did not answer in time"
            log.warning("cannot release the Lease, so it will have to expire", cause=cause)

    async def _try_to_release(self, wait: int, footprint: str | None) -> None:
        lease = await self._read()
        if lease is not None and lease.spec.holder_identity == self.identity:
            lease.spec.holder_identity = self.identity if wait else ""
            lease.spec.lease_duration_seconds = wait or 1
            card = {_FOOTPRINT: footprint} if footprint and not wait else {}
            if not await self._write(lease, card):
                return  # A renewal that was cancelled has landed after all.
            log.info("released the Lease", free_in=wait)
        self._may_hold = False

    async def _attempt(self) -> None:
        lease = await self._read()
        holder = lease.spec.holder_identity if lease else ""
        if holder == self.identity or (lease is None and self.leading):
            await self._claim(lease)
        elif self.won.is_set():
            cause = f"{one_line(holder)} holds it" if holder else "it was cleared or deleted"
            raise LeaseLostError(f"this replica has lost {self._title}: {cause}")
        else:
            self._observe(lease)
            if _now() >= self._free_at:
                await self._claim(lease)

    def _observe(self, lease: _Lease | None) -> None:
        if lease is None:
            if self._seen is not None and self._seen.holder_identity:
                # Deleting a Lease does not stop its holder, who may have just renewed it.
                self._free_at = _now() + self.timing.duration
            self._seen = None
            return
        spec, previous = lease.spec, self._rival
        if spec != self._seen:
            duration = spec.lease_duration_seconds or self.timing.duration
            self._free_at = _now() + duration if spec.holder_identity else -math.inf
        self._seen = spec
        card = {
            key.removeprefix(_ANNOTATION_PREFIX): value
            for key, value in _annotations(lease).items()
            if key.startswith(_ANNOTATION_PREFIX)
        }
        self._rival = Holder(spec.holder_identity, card) if spec.holder_identity else None
        if self._rival and (previous is None or previous.identity != self._rival.identity):
            log.info("standing by", leader=self._rival.identity)

    async def _claim(self, current: _Lease | None) -> None:
        lease = current or _Lease({"name": NAME})
        spec = lease.spec
        if spec.holder_identity != self.identity:
            self.footprint = _annotations(lease).get(_ANNOTATION_PREFIX + _FOOTPRINT)
            spec = _Spec(
                holder_identity=self.identity,
                acquire_time=_timestamp(),
                lease_transitions=spec.lease_transitions + (current is not None),
            )
        spec.lease_duration_seconds = self.timing.duration
        self._may_hold, sent_at = True, _now()
        if await self._write(_Lease(lease.metadata, spec), self._card()):
            self._leads_until = max(self._leads_until, sent_at + self.timing.authority)
            self._rival = None
            if not self.won.is_set():
                log.info("won the Lease", identity=self.identity)
                self.won.set()

    async def _read(self) -> _Lease | None:
        path = f"{self._collection}/{NAME}"
        try:
            reply = await self._client.request("GET", path, timeout=self.timing.request_timeout)
            return msgspec.json.decode(reply, type=_Lease)
        except ApiError as error:
            if error.reason == "NotFound":
                return None
            raise
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise KubeError(f"the answer to GET {path} is not a Lease: {error}") from None

    async def _write(self, lease: _Lease, card: Mapping[str, str]) -> bool:
        """Return False if somebody else wrote first."""
        annotations = {
            key: value
            for key, value in _annotations(lease).items()
            if not key.startswith(_ANNOTATION_PREFIX)
        } | {_ANNOTATION_PREFIX + key: value for key, value in card.items()}
        manifest = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": lease.metadata | {"annotations": annotations},
            "spec": msgspec.structs.replace(lease.spec, renew_time=_timestamp()),
        }
        exists = "resourceVersion" in lease.metadata
        method, path = ("PUT", f"/{NAME}") if exists else ("POST", "")
        try:
            await self._client.request(
                method, self._collection + path, body=manifest, timeout=self.timing.request_timeout
            )
        except ApiError as error:
            if error.status == 409:
                return False
            raise
        return True

    def _complain(self, error: KubeError) -> None:
        problem = f"cannot use {self._title}: {error}"
        if problem != self.trouble:
            log.warning(problem)
        self.trouble = problem


def _annotations(lease: _Lease) -> dict[str, str]:
    return lease.metadata.get("annotations") or {}


def _now() -> float:
    """Linux's monotonic clock stands still while the machine is suspended. This one does not."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def _timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
