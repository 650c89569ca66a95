"""Writes the status of each PodGroup whose pods are ours. It follows from those pods alone.

A status is written when our view of it changes, and never because somebody else has changed it.
So Corral cannot get into a fight with a controller that also writes there.

Some operators create no pods until a Volcano PodGroup is `Inqueue`, and such a group names no
scheduler. A running Volcano puts a condition on every group within a second or so. Corral
therefore admits a group without pods only after a pause, and only if no Volcano seems to run.
"""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote

import structlog

from corral.kube.client import Client
from corral.kube.decode.dialects import WireGroup
from corral.kube.decode.wire import Parser, Wire
from corral.kube.errors import ApiError, KubeError
from corral.model.dialects import Dialect
from corral.model.gangs import PodGroup
from corral.model.pods import Phase, Pod

_MERGE = "application/merge-patch+json"
_OURS = "corral"
"""The `transitionID` of the conditions that we put on Volcano's groups."""
_VOLCANO_TYPES = ("Scheduled", "Unschedulable")
_LONGEST_MESSAGE = 2048

log = structlog.get_logger()

Key = tuple[Dialect, str, str]
Status = dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Pace:
    """Times in seconds."""

    pause: float = 0.5  # Between rounds, so that a gang's bindings make one write.
    volcano_turn: float = 3  # How long a new group is left for Volcano to take up.
    volcano_memory: float = 300  # How long a condition shows that Volcano runs.
    timeout: float = 15


class _WireStatus(Wire):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[dict[str, Any], ...] = ()


_parse_status = Parser(_WireStatus)


@dataclass(slots=True)
class _Object:
    group: PodGroup
    collection: str
    version: str
    status: _WireStatus
    first_seen: float
    written: Status | None = None


@dataclass(slots=True)
class _Record:
    found: _Object | None = None
    pods: dict[str, Pod] = field(default_factory=dict)
    """By uid. They include other schedulers' pods."""


class GroupStatuses:
    """Takes note of groups and pods at all times, and writes only while `run` runs."""

    def __init__(self, client: Client, pace: Pace | None = None) -> None:
        self._client = client
        self._pace = pace or Pace()
        self._records: dict[Key, _Record] = {}
        self._homes: dict[str, Key] = {}
        self._stale: dict[Key, None] = {}
        self._has_work = asyncio.Event()
        self._volcano_seen = 0.0
        self._subresources: dict[str, tuple[str, ...]] = {}
        self._refused: set[str] = set()

    def note_group(self, group: PodGroup, wire: WireGroup, collection: str) -> None:
        if group.dialect not in _REPORTED:
            return
        key = (group.dialect, group.namespace, group.name)
        record = self._records.setdefault(key, _Record())
        status, _ = _parse_status.salvage(wire.status, "status")
        old = record.found
        record.found = _Object(
            group,
            collection,
            wire.metadata.resource_version,
            status,
            old.first_seen if old else time.time(),
            old.written if old else None,
        )
        if group.dialect is Dialect.VOLCANO:
            self._volcano_seen = max(self._volcano_seen, _last_foreign_write(status))
        self._touch(key)

    def forget_group(self, dialect: Dialect, namespace: str, name: str) -> None:
        if record := self._records.get(key := (dialect, namespace, name)):
            record.found = None
            self._touch(key)

    def note_pod(self, pod: Pod, volcano_group: str) -> None:
        """`volcano_group` is for another scheduler's pod, which has no submission to name it."""
        key: Key | None = None
        if pod.submission is None:
            key = (Dialect.VOLCANO, pod.namespace, volcano_group) if volcano_group else None
        elif pod.submission.groups and not pod.submission.placeholder:
            first = pod.submission.groups[0]
            key = (first.dialect, pod.namespace, first.name) if first.dialect in _REPORTED else None
        if self._homes.get(pod.uid) != key:
            self.forget_pod(pod.uid)
        if key is not None:
            self._homes[pod.uid] = key
            self._records.setdefault(key, _Record()).pods[pod.uid] = pod
            self._touch(key)

    def forget_pod(self, uid: str) -> None:
        if (key := self._homes.pop(uid, None)) is not None:
            del self._records[key].pods[uid]
            self._touch(key)

    async def run(self) -> None:
        """Write statuses, one at a time, until cancelled."""
        while True:
            await self._has_work.wait()
            await asyncio.sleep(self._pace.pause)
            self._has_work.clear()
            keys, self._stale = self._stale, {}
            for key in keys:
                record = self._records.get(key)
                if record and record.found and not await self._update(record.found, record.pods):
                    self._touch(key)
                await asyncio.sleep(0)

    def _touch(self, key: Key) -> None:
        record = self._records.get(key)
        if record and (record.found or record.pods):
            self._stale[key] = None
            self._has_work.set()
        else:
            self._records.pop(key, None)
            self._stale.pop(key, None)

    async def _update(self, found: _Object, pods: dict[str, Pod]) -> bool:
        """Return False if the group needs another look, even though nothing changes."""
        ours = [pod for pod in pods.values() if pod.submission]
        if ours or (found.written and not pods):
            wanted = _REPORTED[found.group.dialect](found, _Tally(found.group, ours))
        elif pods or not _awaits_admission(found):
            return True
        elif self._is_volcanos_turn(found):
            return False
        else:
            wanted = {"phase": "Inqueue"}
        if wanted != found.written and not _shows(found.status, wanted):
            try:
                await self._patch(found, wanted)
            except KubeError as error:
                if not (isinstance(error, ApiError) and error.status in (400, 403, 404, 422)):
                    return False
                if found.collection not in self._refused:
                    self._refused.add(found.collection)
                    log.warning("cannot write the status of a PodGroup", cause=str(error))
        group = found.group
        record = self._records.get((group.dialect, group.namespace, group.name))
        if record and record.found and record.found.group.uid == group.uid:
            record.found.written = wanted  # The watch may have replaced `found` meanwhile.
        return True

    def _is_volcanos_turn(self, found: _Object) -> bool:
        pace = self._pace
        until = max(found.first_seen + pace.volcano_turn, self._volcano_seen + pace.volcano_memory)
        return time.time() < until

    async def _patch(self, found: _Object, wanted: Status) -> None:
        """Whether a definition has the status subresource shows only by trying it."""
        base, _, plural = found.collection.rpartition("/")
        group = found.group
        path = f"{base}/namespaces/{group.namespace}/{plural}/{quote(group.name, safe='')}"
        patch = {"metadata": {"resourceVersion": found.version}, "status": _merged(found, wanted)}
        suffixes = self._subresources.get(found.collection, ("/status", ""))
        for suffix in suffixes:
            try:
                await self._client.request(
                    "PATCH",
                    path + suffix,
                    body=patch,
                    content_type=_MERGE,
                    timeout=self._pace.timeout,
                )
            except ApiError as error:
                if error.status != 404 or suffix == suffixes[-1]:
                    self._subresources.pop(found.collection, None)
                    raise
            else:
                self._subresources[found.collection] = (suffix,)
                return


def _awaits_admission(found: _Object) -> bool:
    return found.group.dialect is Dialect.VOLCANO and found.status.phase in ("", "Pending")


def _last_foreign_write(status: _WireStatus) -> float:
    latest = 0.0
    for condition in status.conditions:
        if condition.get("transitionID") != _OURS:
            with suppress(TypeError, ValueError, OverflowError):
                written = datetime.fromisoformat(condition.get("lastTransitionTime", ""))
                latest = max(latest, written.timestamp())
    return min(latest, time.time())


class _Tally:
    """How far a group's pods have got."""

    def __init__(self, group: PodGroup, pods: list[Pod]) -> None:
        phases, needed = Counter(pod.phase for pod in pods), max(group.min_member, 1)
        running, succeeded = phases[Phase.RUNNING], phases[Phase.SUCCEEDED]
        live = [pod for pod in pods if not pod.ended and pod.deleted_at is None]
        self.counts = {"running": running, "succeeded": succeeded, "failed": phases[Phase.FAILED]}
        self.exists = len(live) + succeeded >= needed
        self.is_bound = sum(pod.node is not None for pod in live) + succeeded >= needed
        self.is_running = running + succeeded >= needed
        self.has_succeeded = not live and succeeded >= needed
        self.has_failed = not live and phases[Phase.FAILED] > 0
        self.complaint = next((pod.condition.message for pod in live if pod.condition), "")


def _coscheduling(_: _Object, tally: _Tally) -> Status:
    phases = {
        "Finished": tally.has_succeeded,
        "Running": tally.is_running,
        "Failed": tally.has_failed,
        "Scheduling": tally.exists,
    }
    return {"phase": next(filter(phases.get, phases), "Pending"), **tally.counts}


def _volcano(_: _Object, tally: _Tally) -> Status:
    phase = "Completed" if tally.has_succeeded else "Running" if tally.is_bound else "Inqueue"
    if tally.is_bound:
        condition = _condition("Scheduled", "True", "Scheduled", "")
    elif tally.complaint:
        reason = "NotEnoughResources" if tally.exists else "NotEnoughTasks"
        condition = _condition("Unschedulable", "True", reason, tally.complaint)
    else:
        return {"phase": phase, **tally.counts}
    return {"phase": phase, **tally.counts, "condition": condition | {"transitionID": _OURS}}


def _kubernetes(found: _Object, tally: _Tally) -> Status:
    is_old = "/v1alpha2/" in found.collection
    kind = "PodGroupScheduled" if is_old else "PodGroupInitiallyScheduled"
    if _has_condition(found.status, {"type": kind, "status": "True"}):
        return {}  # That is final.
    if tally.is_bound:
        return {"condition": _condition(kind, "True", "Scheduled", "")}
    if tally.complaint:
        return {"condition": _condition(kind, "False", "Unschedulable", tally.complaint)}
    return {}


_REPORTED = {
    Dialect.COSCHEDULING: _coscheduling,
    Dialect.VOLCANO: _volcano,
    Dialect.KUBERNETES: _kubernetes,
}
"""Each gives the fields to write. `condition` stands for the one condition that is ours."""


def _condition(kind: str, status: str, reason: str, message: str) -> dict[str, str]:
    return {"type": kind, "status": status, "reason": reason, "message": message[:_LONGEST_MESSAGE]}


def _has_condition(status: _WireStatus, wanted: dict[str, str]) -> bool:
    return any(
        all(each.get(key, "") == text for key, text in wanted.items()) for each in status.conditions
    )


def _shows(status: _WireStatus, wanted: Status) -> bool:
    return all(
        _has_condition(status, value) if name == "condition" else getattr(status, name) == value
        for name, value in wanted.items()
    )


def _merged(found: _Object, wanted: Status) -> Status:
    """A merge patch replaces a list, so it must repeat the conditions that are not ours."""
    fields = dict(wanted)
    if (ours := fields.pop("condition", None)) is None:
        return fields
    replaced = _VOLCANO_TYPES if found.group.dialect is Dialect.VOLCANO else (ours["type"],)
    since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    for each in found.status.conditions:
        if (each.get("type"), each.get("status")) == (ours["type"], ours["status"]):
            since = each.get("lastTransitionTime", since)
    others = [each for each in found.status.conditions if each.get("type") not in replaced]
    return fields | {"conditions": [*others, ours | {"lastTransitionTime": since}]}
