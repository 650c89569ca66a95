"""Follows one collection, and tells a handler of every change in order.

An informer lists the collection, then watches from the list's version. It remembers only each
object's uid and version. That is enough to turn a fresh list into the changes that were missed:
an unknown version is an upsert, a new uid under an old name is a deletion and then an upsert, and
whatever a *complete* list lacks is a deletion.

Pages are therefore handed over as they arrive. If a list breaks off, the next one starts from
the top and corrects what the first had said. No watch starts until some list has been completed.
"""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Generic

import structlog

from corral.kube.client import Client
from corral.kube.errors import ApiError, CredentialsError, KubeError
from corral.kube.listing import (
    Bookmark,
    BrokenWatchError,
    ListMetadata,
    Metadata,
    Reader,
    Removed,
    T,
    Undecodable,
)

__all__ = ["Deleted", "Informer", "Metadata", "Tuning", "Undecodable", "key_of"]

_TURNS_TO_SEND = 2  # Of the loop, from making a request's task to its bytes leaving.
_CATCH_UP_LOOKS = 10
_CATCH_UP_PAUSE = 0.02
_ORDERED = re.compile(r"[0-9]{1,40}")  # Other versions cannot be compared.

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Deleted:
    """An object is gone, or no longer matches the selector."""

    key: str
    uid: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Tuning:
    """Sizes, and times in seconds."""

    page_size: int = 1000
    page_timeout: float = 65  # The server gives up after 60.
    watch_seconds: int = 30  # A watch asks for between this and twice this.
    watch_grace: float = 5  # A watch that outlasts its time by this much is dead.
    first_backoff: float = 0.25
    longest_backoff: float = 10
    absent_poll: float = 3  # How often to look for an optional collection.
    outlasts_refusals: bool = False  # Whether a refusal before the first sync is retried too.


def key_of(metadata: Metadata) -> str:
    """Return `namespace/name`, or the name alone for an object outside namespaces."""
    return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name


class _HandlerError(Exception):
    """Carries a handler's own `KubeError` past the code that retries ours."""


class Informer(Generic[T]):
    """Delivers the collection at `path`, decoded as `kind`, for as long as `run` runs.

    The handler gets non-empty batches of changes, in order: an object that was added or changed,
    `Undecodable` in place of one that does not fit `kind`, or `Deleted`. Until it returns, at
    most one more page is read. An `optional` collection counts as empty while it is absent or
    forbidden. For one that the cluster `may_lack`, being absent is a refusal like being forbidden.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        kind: type[T],
        handler: Callable[[list[T | Undecodable | Deleted]], Awaitable[None]],
        *,
        field_selector: str | None = None,
        optional: bool = False,
        may_lack: bool = False,
        tuning: Tuning | None = None,
    ) -> None:
        self.path = path
        self.synced = asyncio.Event()
        """Set, for good, once the handler has had a whole list and the watch is open."""
        self.trouble: str | None = None
        """Why the collection cannot be followed at the moment, if so."""
        self.is_absent = False
        """Whether an optional collection was missing or forbidden at the last attempt."""
        self.latest: str | None = None
        """The version of the last change or whole list. Bookmarks differ between watches."""
        self.skipped: tuple[str, float] | None = None
        """The version and time after which a list took a watch's place. Its reader resets it."""

        self._client = client
        self._reader = Reader(path, kind)
        self._handler = handler
        self._selector = {"fieldSelector": field_selector} if field_selector else {}
        self._optional = optional
        self._refusals = (401, 403, 404) if may_lack else (401, 403)
        self._outlasts_refusals = bool(tuning and tuning.outlasts_refusals) and not may_lack
        self._tuning = tuning or Tuning()
        self._known: dict[str, tuple[str, str]] = {}
        self._version: str | None = None  # Where a watch can resume; None calls for a list.
        self._heard: tuple[str, float] | None = None  # `latest`, when it was last known to be so.
        self._backoff = 0.0
        self._handling = asyncio.Lock()  # Held for a whole list, or for a batch of a watch.
        self._lists = 0  # A watch ends once a list has begun after it.

    @property
    def known(self) -> Mapping[str, tuple[str, str]]:
        """The uid and resourceVersion by key of all that the handler has been given. Live."""
        return self._known

    async def run(self) -> None:
        """Follow the collection until cancelled.

        Raises `KubeError` if it is refused before the first sync, and whatever the handler
        raises. Every other failure is logged, shown in `trouble` and retried.
        """
        try:
            while True:
                pause = await self._attempt()
                await asyncio.sleep(pause)
        except _HandlerError as carrier:
            raise carrier.args[0] from carrier.args[0].__cause__

    async def catch_up(self, enough: str | None = None) -> None:
        """Return once the handler has had every change before this call, or up to `enough`.

        `run` must run.
        """
        if enough and await self._watch_reaches(enough):
            return
        while True:
            try:
                if not await self._watch_reaches(await self._present()):
                    await self._list()
                return
            except KubeError as error:
                await asyncio.sleep(self._recover("list", error))

    async def _present(self) -> str:
        """The whole cluster's version, which the watch of a quiet collection does not reach."""
        params = {**self._selector, "limit": "1"}
        _, present = self._reader.page(await self._client.request("GET", self.path, params=params))
        return present.resource_version

    async def _watch_reaches(self, version: str) -> bool:
        for _ in range(_CATCH_UP_LOOKS):
            async with self._handling:
                ours = self._version or ""
            if (
                _ORDERED.fullmatch(ours)
                and _ORDERED.fullmatch(version)
                and int(ours) >= int(version)
            ):
                return True
            await asyncio.sleep(_CATCH_UP_PAUSE)
        return False

    async def _attempt(self) -> float:
        """List if need be, and watch once. Returns how long to wait before the next attempt."""
        verb = "list"
        try:
            if self._version is None:
                await self._list()
            verb = "watch"
            await self._watch()
        except KubeError as error:
            if self._optional and isinstance(error, ApiError) and error.status in (403, 404):
                self._version, self.is_absent = None, True
                if verb == "list":
                    await self._forget(set(self._known))
                self._mark_healthy()
                return self._tuning.absent_poll
            return self._recover(verb, error)
        return self._next_backoff()

    def _recover(self, verb: str, error: KubeError) -> float:
        status = error.status if isinstance(error, ApiError) else None
        resource = self.path.rpartition("/")[2]
        problem = f"cannot {verb} {resource}: {error}"
        is_refusal = status in self._refusals or isinstance(error, CredentialsError)
        if is_refusal and not (self.synced.is_set() or self._outlasts_refusals):
            raise KubeError(problem) from error

        delay = self._next_backoff()
        if isinstance(error, ApiError):
            delay = max(delay, min(error.retry_after or 0, 60))
            if status == 410 or "ResourceVersionTooLarge" in error.causes:
                log.info("listing again", resource=resource, cause=error.message)
                self._version = None
                return delay
        self.trouble = problem
        log.warning(problem, retry_in=round(delay, 2))
        return delay

    def _next_backoff(self) -> float:
        """The first retry after a good watch is immediate; later ones wait longer and longer."""
        delay = self._backoff * random.uniform(0.5, 1)
        self._backoff = min(
            self._backoff * 2 or self._tuning.first_backoff, self._tuning.longest_backoff
        )
        return delay

    def _mark_healthy(self) -> None:
        if self.trouble:
            log.info("recovered", resource=self.path.rpartition("/")[2])
        self.trouble = None
        self.synced.set()

    async def _list(self) -> None:
        async with self._handling:
            self._lists += 1
            self._version = self.latest = None
            unseen = set(self._known)
            try:
                async with asyncio.TaskGroup() as ahead:
                    version = await self._list_pages(ahead, unseen)
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from failures.exceptions[0].__cause__
            self.skipped = self.skipped or self._heard
            await self._forget(unseen)
            self._version = self.latest = version
            self._heard = (version, time.time())

    async def _list_pages(self, ahead: asyncio.TaskGroup, unseen: set[str]) -> str:
        """Have the server work on each page while the handler works on the one before."""
        page = await self._page(None)
        while not isinstance(page, KubeError):
            objects, position = page
            if position.next_page:
                following = ahead.create_task(self._page(position.next_page))
                for _ in range(_TURNS_TO_SEND):
                    await asyncio.sleep(0)
            changes: list[T | Undecodable | Deleted] = []
            for item in objects:
                unseen.discard(self._note(item, changes))
            await self._deliver(changes)
            if not position.next_page:
                return position.resource_version
            page = await following
        raise page

    async def _page(
        self, token: str | None
    ) -> tuple[list[T | Undecodable], ListMetadata] | KubeError:
        """Return a failure, since raising it would cancel the delivery of the page before."""
        params: dict[str, str | int] = {**self._selector, "limit": self._tuning.page_size}
        if token:
            params["continue"] = token
        try:
            return self._reader.page(
                await self._client.request(
                    "GET", self.path, params=params, timeout=self._tuning.page_timeout
                )
            )
        except KubeError as error:
            return error

    async def _forget(self, keys: set[str]) -> None:
        while keys:
            batch = [keys.pop() for _ in range(min(len(keys), self._tuning.page_size))]
            await self._deliver([Deleted(key, self._known.pop(key)[0]) for key in batch])
            await asyncio.sleep(0)

    async def _watch(self) -> None:
        assert self._version is not None
        lists = self._lists
        seconds = random.randint(self._tuning.watch_seconds, 2 * self._tuning.watch_seconds)
        params: dict[str, str | int] = {
            **self._selector,
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        timeout = seconds + self._tuning.watch_grace
        async with self._client.stream(self.path, params=params, timeout=timeout) as batches:
            self.is_absent = False
            self._mark_healthy()
            opened_at = time.monotonic()
            try:
                async for lines in batches:
                    async with self._handling:
                        if self._lists != lists:
                            return
                        await self._apply(lines)
            finally:
                # A watch that ends at once, over and over, must not make us spin.
                if time.monotonic() - opened_at >= 1:
                    self._backoff = 0

    async def _apply(self, lines: list[bytes]) -> None:
        changes: list[T | Undecodable | Deleted] = []
        now = time.time()
        try:
            for line in filter(None, lines):
                event = self._reader.event(line)
                metadata = event.object.metadata
                if isinstance(event, Removed):
                    if previous := self._known.pop(key := key_of(metadata), None):
                        changes.append(Deleted(key, previous[0]))
                elif not isinstance(event, Bookmark):
                    self._note(event.object, changes)
                self._version = metadata.resource_version or None
                if not isinstance(event, Bookmark):
                    self.latest = self._version
                if self.latest:
                    self._heard = (self.latest, now)
        except (ApiError, BrokenWatchError) as error:
            if not (isinstance(error, ApiError) and error.status == 429):
                self._version = None
            await self._deliver(changes)  # What came before the failure is already noted.
            raise
        await self._deliver(changes)

    def _note(self, item: T | Undecodable, changes: list[T | Undecodable | Deleted]) -> str:
        """Remember an object, add what is news about it to `changes`, and return its key."""
        metadata = item.metadata
        key = key_of(metadata)
        current = (metadata.uid, metadata.resource_version)
        previous = self._known.get(key)
        if previous != current:
            if previous and previous[0] != metadata.uid:
                changes.append(Deleted(key, previous[0]))
            self._known[key] = current
            changes.append(item)
        return key

    async def _deliver(self, changes: list[T | Undecodable | Deleted]) -> None:
        if changes:
            try:
                await self._handler(changes)
            except KubeError as error:
                raise _HandlerError(error) from None
