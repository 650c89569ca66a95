"""Sees when the last pod is bound, at almost no cost to a machine that is being measured.

Watching every pod would make the API server encode each binding once more. Instead the observer
waits for a few random pods, each through a watch on its name. When those are bound few others
are left, whatever the scheduler's order, and only those few are listed and watched.
"""

import asyncio
import random
import time
from collections.abc import Callable

import msgspec

from benchmarks.cluster.state import NODES, PODS
from corral.kube.client import Client
from corral.kube.errors import ApiError

_SENTINELS = 40
_WATCH_TIMEOUT = 24 * 3600  # The caller has its own, shorter deadline.
_EVENT_POLL = 0.1
_UNBOUND = "spec.nodeName="


async def warm_up(client: Client, *other_paths: str) -> None:
    """Wait for the API server to load its caches, so that no contender does."""
    for path in (NODES, PODS, *other_paths):
        while True:
            try:
                params = {"resourceVersion": "0", "labelSelector": "no-such-label"}
                await client.request("GET", path, params=params)
                break
            except ApiError as error:
                if error.status != 429:
                    raise
                await asyncio.sleep(0.1)


async def wait_until_bound(client: Client, pods: list[str]) -> None:
    for name in random.Random(0).sample(pods, min(_SENTINELS, len(pods))):
        await wait_for_binding(client, name)
    await _wait_until_left(client, _UNBOUND, set(pods))


async def wait_for_binding(client: Client, name: str) -> None:
    await _wait_until_left(client, f"{_UNBOUND},metadata.name={name}", {name})


async def follow_events(client: Client, quiet: float, on_more: Callable[[int], None]) -> None:
    """Report the number of Kubernetes events whenever it grows, until it rests for `quiet`."""
    count, changed = 0, time.monotonic()
    while time.monotonic() - changed < quiet:
        page = await client.json("GET", "/api/v1/events", params={"limit": 1})
        latest = len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
        if latest > count:
            count, changed = latest, time.monotonic()
            on_more(count)
        await asyncio.sleep(_EVENT_POLL)


async def _wait_until_left(client: Client, selector: str, pods: set[str]) -> None:
    """Return once none of `pods` matches the selector."""
    while True:
        params = {"fieldSelector": selector, "resourceVersion": "0"}  # From the cache.
        matching = await client.json("GET", PODS, params=params)
        waiting = pods & {pod["metadata"]["name"] for pod in matching["items"]}
        if not waiting:
            return
        params |= {"watch": "true", "resourceVersion": matching["metadata"]["resourceVersion"]}
        async with client.stream(PODS, params=params, timeout=_WATCH_TIMEOUT) as batches:
            async for lines in batches:
                for event in map(msgspec.json.decode, lines):
                    if event["type"] == "DELETED":
                        waiting.discard(event["object"]["metadata"]["name"])
                if not waiting:
                    return
