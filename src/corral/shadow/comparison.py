"""Comparing the shadow's books with YuniKorn's.

The two are never read at the same instant, so a figure counts as a mismatch only once both sides
have kept it unchanged for a while.
"""

import asyncio
import os
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import aiohttp
import msgspec

from corral.engine.views import Figures, amounts
from corral.model.resources import total
from corral.shadow import HEADER
from corral.shadow.books import AppEntry, Books, QueueEntry, read_yunikorns
from corral.shadow.causes import Cause
from corral.shadow.report import Compared, Finding, Mismatch, Report
from corral.shadow.tally import MAX_LISTED
from corral.shadow.timing import LAG

TIMEOUT = 30.0
_MAX_REPLY = 512 * 2**20
_PATHS = ("queues", "applications/active")
_FIELDS = {
    "maximum": "Its maximum is",
    "guaranteed": "It is guaranteed",
    "max_applications": "Its limit on applications is",
    "used": "It uses",
}


class _BadReplyError(Exception):
    pass


class _Gap(NamedTuple):
    subject: str
    field: str
    detail: str
    cause: Cause | None
    is_final: bool = False
    """No lag could explain it."""


class Comparison:
    def __init__(self, address: str) -> None:
        self.address = address
        self.unconfirmed: dict[_Gap, float] = {}
        self._trouble: str | None = "It has not read YuniKorn's REST API yet."
        self._compared: Compared | None = None
        self._mismatches: dict[tuple[str, str], Mismatch] = {}
        self._counts: Counter[Cause] = Counter()
        """Each cause has its own cap, so that a common one cannot hide an unexplained one."""

    async def fetch(self, session: aiohttp.ClientSession) -> Books | None:
        """Return YuniKorn's books. A failure becomes a finding."""
        try:
            async with asyncio.timeout(TIMEOUT):
                return read_yunikorns(*[await self._get(session, path) for path in _PATHS])
        except TimeoutError:
            cause = f"no answer within {TIMEOUT:g} s"
        except _BadReplyError as error:
            cause = str(error)
        except aiohttp.ClientResponseError:
            cause = "it does not answer in HTTP"
        except (aiohttp.ClientError, OSError) as error:
            number = getattr(error, "errno", None)
            cause = os.strerror(number) if number and number > 1 else str(error) or "no reply"
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            cause = f"it does not answer as YuniKorn does ({error})"
        self._trouble = f"YuniKorn's REST API at {self.address} cannot be read: {cause}."
        self.unconfirmed.clear()
        return None

    def update(self, ours: Books, theirs: Books, now: float) -> None:
        before, self.unconfirmed, self._trouble = self.unconfirmed, {}, None
        self._compared = Compared(
            address=self.address,
            time=now,
            queues=len(theirs.queues),
            applications=len(theirs.applications),
        )
        for gap in _gaps(ours, theirs):
            if (key := (gap.subject, gap.field)) in self._mismatches:
                continue
            if not gap.is_final and now < before.get(gap, now) + LAG:
                self.unconfirmed[gap] = before.get(gap, now)
            elif self._counts[cause := gap.cause or Cause.UNEXPLAINED] < MAX_LISTED:
                self._counts[cause] += 1
                self._mismatches[key] = Mismatch(
                    subject=gap.subject, time=now, cause=cause, detail=gap.detail
                )

    def add_to(self, report: Report) -> None:
        known = {(each.subject, each.detail) for each in report.mismatches}
        report.mismatches += (
            each for each in self._mismatches.values() if (each.subject, each.detail) not in known
        )
        report.compared = self._compared or report.compared
        if self._trouble:
            report.findings.insert(
                sum(each.blocks for each in report.findings),
                Finding(text=self._trouble, blocks=True),
            )

    async def _get(self, session: aiohttp.ClientSession, path: str) -> bytes:
        url = f"{self.address}/ws/v1/partition/default/{path}"
        async with session.get(url, allow_redirects=False) as reply:
            if HEADER in reply.headers:
                raise _BadReplyError("a shadow answers there, so give YuniKorn's own address")
            if reply.status != 200:
                raise _BadReplyError(f"it answered HTTP {reply.status}")
            body = bytearray()
            async for chunk in reply.content.iter_any():
                body += chunk
                if len(body) > _MAX_REPLY:
                    raise _BadReplyError("its reply is too large")
            return bytes(body)


def _gaps(ours: Books, theirs: Books) -> Iterator[_Gap]:
    own: dict[str, list[AppEntry]] = {}
    for app in ours.applications:
        own.setdefault(app.id, []).append(app)
    others = {app.id: app for app in theirs.applications}
    # A queue's usage differs for the same reason as that of an application in it.
    suspected: dict[str, Cause] = {}
    regrouped = next((it.cause for it in ours.applications if it.cause is Cause.DIALECTS), None)
    for app_id in {**own, **others}:
        alike, other = own.get(app_id, []), others.get(app_id)
        cause = next((each.cause for each in alike if each.cause), None)
        is_shared = app_id.endswith("-autogen")
        for gap in _app_gaps(app_id, alike, other, cause or (regrouped if is_shared else None)):
            if gap.field == "used" and not gap.cause and alike:
                queue = ours.queues.get(alike[0].queue)
                gap = gap._replace(cause=queue.causes.get("used") if queue else None)
            if gap.cause:
                suspected |= {each.queue: gap.cause for each in (*alike, other) if each}
            yield gap
    for path in {**ours.queues, **theirs.queues}:
        yield from _queue_gaps(
            path, ours.queues.get(path), theirs.queues.get(path), suspected.get(path)
        )


def _app_gaps(
    app_id: str, alike: list[AppEntry], other: AppEntry | None, cause: Cause | None
) -> Iterator[_Gap]:
    subject = f"application {app_id}"
    used, their_used = total(each.used for each in alike), other.used if other else {}
    # An ID can be used again, so only applications that use the same are known to be the same.
    is_final = bool(used) and used == their_used
    for field, verb in (("queue", "It is in"), ("user", "Its user is")):
        values = sorted({getattr(each, field) for each in alike})
        if other and alike and values != [getattr(other, field)]:
            detail = _both(verb, " and ".join(values), getattr(other, field))
            yield _Gap(subject, field, detail, cause, is_final)
    if used != their_used:
        yield _Gap(subject, "used", _both("It uses", _shown(used), _shown(their_used)), cause)


def _queue_gaps(
    path: str, own: QueueEntry | None, other: QueueEntry | None, suspected: Cause | None
) -> Iterator[_Gap]:
    subject = f"queue {path}"
    if own is None or other is None:
        if (only := own or other) and not only.dynamic:
            yield _Gap(subject, "", f"Only {'Corral' if own else 'YuniKorn'} has it.", None)
        return
    for field, verb in _FIELDS.items():
        mine, theirs = getattr(own, field), getattr(other, field)
        if mine != theirs and (field != "used" or (own.leaf and other.leaf)):
            cause = own.causes.get(field) or (suspected if field == "used" else None)
            yield _Gap(subject, field, _both(verb, _shown(mine), _shown(theirs)), cause)


def _both(verb: str, ours: str, theirs: str) -> str:
    return f"{verb} {ours} in Corral, and {theirs} in YuniKorn."


def _shown(value: Figures | int) -> str:
    if not value:
        return "none"
    if isinstance(value, int):
        return f"{value:,}"
    pods = f", pods {value['pods']:,}" if "pods" in value and len(value) > 1 else ""
    return amounts(value) + pods
