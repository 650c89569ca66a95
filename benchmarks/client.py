"""What `kube/pool.py` saves over aiohttp's own client, on the real API server.

Run `python -m benchmarks.client`. Each client posts the same bindings, 64 at a time, as dry runs.
"""

import argparse
import asyncio
import ssl
import statistics
import time
from collections.abc import Awaitable, Callable

import aiohttp
import msgspec
import uvloop

from corral.kube.client import open_client
from corral.sandbox.control_plane import ControlPlane, open_control_plane

IN_FLIGHT = 64
PODS = "/api/v1/namespaces/default/pods"
POD = {"metadata": {"name": "pod"}, "spec": {"containers": [{"name": "main", "image": "none"}]}}
PATH = f"{PODS}/pod/binding?dryRun=All"
BINDING = msgspec.json.encode({"metadata": POD["metadata"], "target": {"name": "node"}})


async def time_posts(post: Callable[[], Awaitable[object]], count: int) -> tuple[float, float]:
    """Return the microseconds of this process's CPU for a request, and the requests a second."""
    remaining = iter(range(count))

    async def post_some() -> None:
        for _ in remaining:
            await post()

    cpu, started = time.process_time(), time.monotonic()
    async with asyncio.TaskGroup() as group:
        for _ in range(IN_FLIGHT):
            group.create_task(post_some())
    return 1e6 * (time.process_time() - cpu) / count, count / (time.monotonic() - started)


async def compare(control_plane: ControlPlane, count: int, repeats: int) -> None:
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=control_plane.ca_file))
    headers = {"Authorization": f"Bearer {control_plane.token}", "Content-Type": "application/json"}
    async with (
        open_client(control_plane.kubeconfig, qps=0, connections=IN_FLIGHT) as client,
        aiohttp.ClientSession(
            control_plane.server,
            connector=connector,
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            raise_for_status=True,
        ) as session,
    ):

        async def by_pool() -> bytes:
            return await client.request("POST", PATH, body=BINDING)

        async def by_aiohttp() -> bytes:
            async with session.post(PATH, data=BINDING, allow_redirects=False) as response:
                return await response.read()

        await client.request("POST", PODS, body=POD)
        clients = {"Corral's client": by_pool, "aiohttp.ClientSession": by_aiohttp}
        for post in clients.values():
            await time_posts(post, 4 * IN_FLIGHT)  # Opens the connections.
        runs: dict[str, list[tuple[float, float]]] = {name: [] for name in clients}
        for name, post in list(clients.items()) * repeats:
            runs[name].append(await time_posts(post, count))
    for name, results in runs.items():
        cpu, rate = map(statistics.median, zip(*results, strict=True))
        print(f"{name:24}{cpu:6.0f} µs of CPU a request{rate:8,.0f} requests a second")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.client", description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000, help="in each run")
    parser.add_argument("--repeats", type=int, default=5, help="the median is reported")
    options = parser.parse_args()
    with open_control_plane(controller_manager=False) as control_plane:
        uvloop.run(compare(control_plane, options.requests, options.repeats))


if __name__ == "__main__":
    main()
