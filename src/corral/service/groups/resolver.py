"""Group lookups with a deadline, a cache and a bound on how many run at once.

A lookup blocks in C, in the name service or in DNS, where no thread can be interrupted. So it runs
in a child process, which can always be killed. A child serves one lookup after another while
others wait, and ends when none does: a burst pays for few starts, and an idle resolver has no
children. The resolver starts no task. All work happens in the tasks of those who call `resolve`.
"""

import asyncio
import json
import math
import sys
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from corral.children import Child
from corral.config.problems import ConfigError, printable, quote
from corral.config.values import Resolver
from corral.engine.events import GroupsResolved
from corral.service.groups.ldap_settings import read_ldap_settings

KEEP_GROUPS = 300.0
KEEP_FAILURES = 30.0
_TURNS_TO_WAIT = 6
"""How many deadlines long a lookup may wait for a free child."""

_LOOKUP = (sys.executable, "-P", str(Path(__file__).with_name("lookup.py")))

_Key = tuple[Resolver, str]


class GroupResolver:
    """Get one from `open_group_resolver`."""

    def __init__(
        self, timeout: float, concurrency: int, cache_size: int, clock: Callable[[], float]
    ) -> None:
        self._timeout = timeout
        self._cache_size = cache_size
        self._clock = clock
        self._cache: OrderedDict[_Key, tuple[float, GroupsResolved]] = OrderedDict()
        self._slots = asyncio.Semaphore(concurrency)
        self._under_way: dict[_Key, asyncio.Event] = {}
        self._busy: set[Child] = set()
        self._idle: list[Child] = []
        self._closed = False

    def check(self, resolver: Resolver) -> None:
        """Raise `ConfigError` if this resolver cannot work here. No server is contacted."""
        if resolver is Resolver.LDAP:
            read_ldap_settings()

    async def resolve(self, resolver: Resolver, user: str) -> GroupsResolved:
        """Return a user's groups, or the reason why there are none."""
        if resolver is Resolver.USER_NAME:
            return GroupsResolved(user, (user,))
        key = resolver, user
        while other := self._under_way.get(key):
            await other.wait()
        if (cached := self._cache.get(key)) and self._clock() < cached[0]:
            return cached[1]
        self._under_way[key] = asyncio.Event()
        try:
            return await self._take_turn(key)
        finally:
            self._under_way.pop(key).set()
            while self._idle and len(self._idle) + len(self._busy) > len(self._under_way):
                self._idle.pop().close()

    async def _take_turn(self, key: _Key) -> GroupsResolved:
        try:
            async with asyncio.timeout(self._timeout * _TURNS_TO_WAIT):
                await self._slots.acquire()
        except TimeoutError:
            return _failure(key, "too many lookups are waiting")
        try:
            answer = await self._look_up(key)
        finally:
            self._slots.release()
        self._cache[key] = self._clock() + (KEEP_FAILURES if answer.error else KEEP_GROUPS), answer
        self._cache.move_to_end(key)
        if len(self._cache) > self._cache_size:
            self._cache.popitem(last=False)
        return answer

    async def _look_up(self, key: _Key) -> GroupsResolved:
        resolver, user = key
        if self._closed:
            return _failure(key, "the scheduler is stopping")
        try:
            # Read each time, so that a rotated password applies without a restart.
            ldap = read_ldap_settings() if resolver is Resolver.LDAP else None
            reply = await self._ask(
                {"user": user, "ldap": ldap, "seconds": math.ceil(self._timeout) + 1}
            )
        except TimeoutError:
            return _failure(key, f"no answer within {self._timeout:g}s")
        except (ConfigError, OSError, ValueError) as error:
            return _failure(key, "the scheduler is stopping" if self._closed else str(error))
        if "error" in reply:
            return _failure(key, reply["error"])
        return GroupsResolved(user, tuple(reply["groups"]))

    async def _ask(self, request: dict[str, Any]) -> Any:
        child = self._idle.pop() if self._idle else Child(_LOOKUP)
        self._busy.add(child)
        try:
            async with asyncio.timeout(self._timeout):
                reply = json.loads(await child.ask(json.dumps(request).encode()))
        except BaseException:
            child.close()
            raise
        finally:
            self._busy.remove(child)
        self._idle.append(child)
        return reply

    async def _close(self) -> None:
        self._closed = True
        for child in self._busy:
            child.kill()
        # Each caller now sees its child end, or its turn refused, and cleans up after itself.
        for done in list(self._under_way.values()):
            await done.wait()


def _failure(key: _Key, cause: str) -> GroupsResolved:
    resolver, user = key
    place = "LDAP" if resolver is Resolver.LDAP else "the operating system"
    error = f"cannot get the groups of {quote(user)} from {place}: {cause}"
    return GroupsResolved(user, error=printable(error.replace("\n", "; ")))


@asynccontextmanager
async def open_group_resolver(
    *,
    timeout: float = 10.0,
    concurrency: int = 4,
    cache_size: int = 10_000,
    clock: Callable[[], float] = time.monotonic,
) -> AsyncIterator[GroupResolver]:
    """Resolve groups until the block exits. Lookups still under way then answer with an error."""
    resolver = GroupResolver(timeout, concurrency, cache_size, clock)
    try:
        yield resolver
    finally:
        await resolver._close()
