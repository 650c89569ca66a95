"""How long each HTTP route takes on a large simulated cluster, and how long it holds up the loop.

    python -m benchmarks.web [--nodes 5000] [--pods 100000] [--only TEXT]

The server runs here, and the client in another process, as a real one would. A task that does
nothing but yield notes the longest gap between its turns: that is the stall which a decision, a
watch or a probe would have met. It is given by the clock, and in this thread's CPU time, which
other programs on the machine do not affect. To measure another route, add it to `ROUTES`.
"""

import argparse
import asyncio
import gc
import http.client
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import uvloop
from msgspec.structs import replace

from benchmarks.harness import collect_as_in_production
from corral.config.queues import parse_queues
from corral.config.values import Configuration, Options
from corral.engine.engine import Engine
from corral.engine.events import Configured
from corral.model.nodes import Node
from corral.model.pods import Identity, Phase, Pod, Submission
from corral.model.values import FrozenMap
from corral.sim.cluster import SimulatedCluster
from corral.sim.simulation import Simulation
from corral.web.address import Address
from corral.web.application import build_application, keep_up
from corral.web.context import Context
from corral.web.server import open_server

START = 1_800_000_000.0
GI = 2**30
IDLE_TURN_SECONDS = 0.0001
P = "/ws/v1/partition/default"


class Route(NamedTuple):
    path: str
    accept: str = "application/json"
    body: str | None = None
    status: int = 200


def queues_yaml(count: int) -> str:
    leaves = "".join(
        f"          - {{name: q{n}, resources: {{guaranteed: {{vcore: 100}}}}}}\n"
        for n in range(count)
    )
    leaves += "          - {name: capped, resources: {max: {vcore: 1}}}\n"
    root = "      - name: root\n        submitacl: '*'\n        queues:\n"
    return f"partitions:\n  - name: default\n    queues:\n{root}{leaves}"


ROUTES = [
    Route("/ws/v1/clusters"),  # The first also pays for the imports.
    Route("/ws/v1/partitions"),
    Route("/ws/v1/config"),
    Route("/ws/v1/config", accept="application/x-yaml"),
    Route("/ws/v1/validate-conf", body=queues_yaml(5000)),
    Route(f"{P}/queues"),
    Route(f"{P}/queue/root.q0/applications"),
    Route(f"{P}/applications/active"),
    Route(f"{P}/application/app-0"),
    Route(f"{P}/nodes"),
    Route(f"{P}/node/node-0"),
    Route(f"{P}/usage/users"),
    Route("/ws/v1/scheduler/node-utilizations"),
    Route("/ws/v1/scheduler/healthcheck"),  # The first waits for a whole check.
    Route("/ws/v1/events/batch"),
    Route("/ws/v1/metrics"),
    Route("/debug/fullstatedump"),
    Route("/api/v1/openapi.json"),  # Pays for the imports.
    Route("/api/v1/overview"),
    Route("/api/v1/queues"),
    Route("/api/v1/queues/root.q0/usage?seconds=86400"),
    Route("/api/v1/applications"),
    Route("/api/v1/applications?state=waiting&search=app"),
    Route("/api/v1/applications/team/app-0"),
    Route("/api/v1/pods?state=waiting"),
    Route("/api/v1/pods?queue=root.q0&search=app"),
    Route("/api/v1/pods/team/app-0-0/explanation"),
    Route("/api/v1/pods/team/too-large/explanation"),
    Route("/api/v1/pods/team/over-quota/explanation"),
    Route("/api/v1/pods/team/ap-0-0/explanation", status=404),
    Route("/api/v1/holds"),
    Route("/api/v1/nodes?groupBy=zone"),
    Route("/api/v1/nodes/node-0"),
    Route("/api/v1/topology?namespace=team&application=app-0"),
    Route("/api/v1/users"),
    Route("/api/v1/groups"),
    Route("/api/v1/events"),
    Route("/api/v1/config"),
]


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=100_000)
    parser.add_argument("--queues", type=int, default=20)
    parser.add_argument("--app-size", type=int, default=100, help="pods in each application")


def build_cluster(options: argparse.Namespace, *, running: float) -> SimulatedCluster:
    """With a share of the pods `running` from the start. If any are, the rest fit no node."""
    cluster = SimulatedCluster(START)
    parsed = parse_queues(queues_yaml(options.queues))
    levels = Options(levels=("zone", "rack"))
    configuration = Configuration(
        partition=parsed.partition, document=parsed.document, options=levels
    )
    cluster.put(Configuration, Configured(configuration))
    size = FrozenMap({"cpu": 32_000, "memory": 256 * GI, "pods": 110})
    for n in range(options.nodes):
        labels = FrozenMap({"host": f"node-{n}", "zone": f"z{n % 10}", "rack": f"r{n % 250}"})
        cluster.put_node(Node(name=f"node-{n}", allocatable=size, labels=labels))
    usual, huge = (FrozenMap({"cpu": cpu, "memory": 4 * GI, "pods": 1}) for cpu in (1000, 64_000))
    for n in range(options.pods):
        app, place = divmod(n, options.app_size)
        if not place:
            queue, who = f"root.q{app % options.queues}", Identity(f"user{app % 200}", ("staff",))
            submission = Submission(application=f"app-{app}", queue=queue, identity=who)
            labels = FrozenMap({"applicationId": f"app-{app}", "queue": queue, "role": "worker"})
        runs = n < running * options.pods
        pod = Pod(
            uid=f"00000000-0000-4000-8000-{n:012}",
            namespace="team",
            name=f"app-{app}-{place}",
            request=huge if running and not runs else usual,
            created=START,
            labels=labels,
            submission=submission,
            node=f"node-{n % options.nodes}" if runs else None,
            phase=Phase.RUNNING if runs else Phase.PENDING,
        )
        cluster.create(pod)
    for name, queue in (("too-large", submission.queue), ("over-quota", "root.capped")):
        last = replace(submission, application=name, queue=queue)
        waits = {"request": huge, "submission": last, "node": None, "phase": Phase.PENDING}
        cluster.create(replace(pod, uid=name, name=name, **waits))
    return cluster


def fetch(address: Address, route: Route) -> tuple[float, int]:
    """Return the seconds to the last byte, and the size as sent."""
    began, connection = time.perf_counter(), http.client.HTTPConnection(*address, timeout=120)
    headers = {"Accept": route.accept, "Accept-Encoding": "gzip"}
    connection.request("POST" if route.body else "GET", route.path, route.body, headers)
    reply = connection.getresponse()
    size = len(reply.read())
    assert reply.status == route.status, (route.path, reply.status)
    return time.perf_counter() - began, size


async def watch_turns(work: asyncio.Future) -> tuple[float, float, float]:
    """Return the CPU time of all busy turns, and the longest turn by the clock and in CPU time."""
    busy = by_clock = by_cpu = 0.0
    while not work.done():
        clock, cpu = time.perf_counter(), time.thread_time()
        await asyncio.sleep(0)
        by_clock = max(by_clock, time.perf_counter() - clock)
        spent = time.thread_time() - cpu
        by_cpu = max(by_cpu, spent)
        busy += spent if spent > IDLE_TURN_SECONDS else 0
    return busy, by_clock, by_cpu


async def measure_routes(context: Context, client: ProcessPoolExecutor, only: str) -> None:
    loop = asyncio.get_running_loop()
    print("| Route | Response, ms | In CPU time | Longest stall, ms | In CPU time | Sent, kB |")
    print("|---|---|---|---|---|---|")
    async with (
        open_server(Address("127.0.0.1", 0), build_application(context)) as address,
        asyncio.TaskGroup() as tasks,
    ):
        upkeep = tasks.create_task(keep_up(context))
        for route in (each for each in ROUTES if only in each.path):
            reply = loop.run_in_executor(client, fetch, address, route)
            busy, stall, cpu_stall = await watch_turns(reply)
            seconds, size = reply.result()
            name = route.path.replace(P, "P") + (" (YAML)" if "yaml" in route.accept else "")
            figures = (1e3 * seconds, 1e3 * busy, 1e3 * stall, 1e3 * cpu_stall, size / 1e3)
            print(f"| `{name}` |", *(f"{each:,.0f} |" for each in figures), flush=True)
        upkeep.cancel()


def measure_recorder(options: argparse.Namespace) -> None:
    """Place every pod without a recorder, then with one whose calls are timed."""
    cluster = build_cluster(options, running=0)
    context = Context(lambda: cluster.now)
    spent = {"recorder": 0.0, "timer": 0.0}

    def timed(method):
        def call(*arguments):
            first, second = time.perf_counter(), time.perf_counter()
            method(*arguments)
            spent["recorder"] += time.perf_counter() - second
            spent["timer"] += second - first

        return call

    for name in ("pod_moved", "application_moved"):
        setattr(context.recorder, name, timed(getattr(context.recorder, name)))
    for engine in (Engine(), context.engine):
        cluster = build_cluster(options, running=0)
        began = time.perf_counter()
        Simulation(cluster, engine).run(START + 1)
        if engine is not context.engine:
            print(
                f"Without a recorder: {1e6 * (time.perf_counter() - began) / options.pods:.1f} µs"
            )
    each = 1e6 * (spent["recorder"] - spent["timer"]) / options.pods
    print(f"The recorder adds: {each:.1f} µs, from a pod's arrival to its binding")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_cluster_options(parser)
    parser.add_argument("--running", type=float, default=0.95, help="the share that does not wait")
    parser.add_argument("--only", default="", help="measure the routes that contain this")
    parser.add_argument("--recorder", action="store_true", help="measure its cost for each pod")
    options = parser.parse_args()
    collect_as_in_production()
    if options.recorder:
        measure_recorder(options)
        return
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as client:
        started = client.submit(time.sleep, 0)
        cluster = build_cluster(options, running=options.running)
        context = Context(lambda: cluster.now)
        Simulation(cluster, context.engine).run(START + 1)
        started.result()
        gc.collect()
        uvloop.run(measure_routes(context, client, options.only))


if __name__ == "__main__":
    main()
