"""`python -m benchmarks.admission`: what the webhook adds to the creation of a pod.

One API server has a namespace for each contender: no webhook, one that allows everything, one that
returns a ready-made patch like Corral's, and Corral's. The third shows what any patch costs the API
server. Each is loaded in turn, for a second at a time, so that a slow spell of the machine falls on
all of them. Requests leave on a fixed schedule, whether or not the last is back.

The webhooks are also called directly, which leaves the API server out.
"""

import argparse
import asyncio
import base64
import gc
import itertools
import re
import socket
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import aiohttp
import msgspec
import psutil
import uvloop

from corral.admission.certificates import Authority
from corral.admission.policy import Policy
from corral.admission.reviews import Allowed, Request
from corral.admission.secret import SECRET
from corral.admission.server import review_route, serve
from corral.kube.client import Client, open_client
from corral.kube.decode import names
from corral.sandbox.control_plane import ControlPlane, open_control_plane
from corral.sandbox.processes import Process, ProcessGroup, open_process_group

WEBHOOKS = {
    "no-op": "no-op.corral.io",
    "fixed-patch": "fixed-patch.corral.io",
    "corral": "admission-webhook.yunikorn.mutate-pods",
}
CONTENDERS = ("none", *WEBHOOKS)
NAME_LABEL = "kubernetes.io/metadata.name"
HISTOGRAM = "apiserver_admission_webhook_admission_duration_seconds"
ADMIN = {"username": "admin", "groups": ["system:masters", "system:authenticated"]}
FIXED_PATCH = {
    "/metadata/annotations": {
        names.USER_INFO: '{"user":"admin","groups":["system:masters","system:authenticated"]}',
        names.ALLOW_PREEMPTION: "true",
    },
    "/metadata/labels/yunikorn.apache.org~1app-id": "yunikorn-corral-autogen",
    "/metadata/labels/applicationId": "yunikorn-corral-autogen",
    "/spec/schedulerName": "yunikorn",
}

_numbers = itertools.count()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.admission", description=__doc__)
    parser.add_argument("--rate", type=int, default=200, help="pods a second")
    parser.add_argument("--seconds", type=int, default=12, help="for each figure")
    parser.add_argument("--store", action="store_true", help="store the pods, not just admit them")
    parser.add_argument(
        "--validating", action="store_true", help="keep Corral checking a large ConfigMap meanwhile"
    )
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.serve:
        uvloop.run(_serve_peer(*options.serve))
        return
    with open_control_plane(controller_manager=False) as plane, open_process_group() as group:
        print(uvloop.run(_measure(plane, group, options)))


async def _measure(plane: ControlPlane, group: ProcessGroup, options: argparse.Namespace) -> str:
    async with (
        open_client(plane.kubeconfig, qps=0) as client,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=False)) as session,
    ):
        addresses, processes = await _install(client, plane, group)
        review = _review(await _create(client, "namespaces/none/pods", **_pod()))
        loads: dict[tuple[str, str], Callable[[], Awaitable[None]]] = {}
        for name in CONTENDERS:
            loads["create", name] = partial(_create_pod, client, name, options.store)
        for name, address in addresses.items():
            loads["direct", name] = partial(_call_directly, session, address, review)
        for load in loads.values():
            await _one_second(load, options.rate // 2)

        gc.disable()  # A pause of the client's own is not the webhook's.
        servers = {name: psutil.Process(process.pid) for name, process in processes.items()}
        calls_before = await _calls(client)
        cpu_before = {name: sum(server.cpu_times()[:2]) for name, server in servers.items()}
        samples = defaultdict(list)
        async with asyncio.TaskGroup() as tasks:
            busy = [tasks.create_task(_keep_validating(client))] if options.validating else []
            for key in list(loads) * options.seconds:
                samples[key] += await _one_second(loads[key], options.rate)
            for task in busy:
                task.cancel()
        calls_after = await _calls(client)

    titles = ["Webhook", "Create p50", "p99", "Added p50", "p99", "Direct p50", "p99"]
    titles += ["API server's calls within 5 ms", "CPU a review", "Memory"]
    rows = [titles, ["---"] * len(titles)]
    base = _percentiles(samples["create", "none"])
    for name in CONTENDERS:
        times, others = _percentiles(samples["create", name]), []
        if server := servers.get(name):
            calls, quick = (calls_after[name][i] - calls_before[name][i] for i in (0, 1))
            if calls != options.rate * options.seconds:
                raise SystemExit(f"the API server called {name} {calls:g} times, not once a pod")
            times += [ours - theirs for ours, theirs in zip(times, base, strict=True)]
            times += _percentiles(samples["direct", name])
            cpu = (sum(server.cpu_times()[:2]) - cpu_before[name]) / (2 * calls)
            memory = server.memory_info().rss >> 20
            others = [f"{quick / calls:.1%}", f"{1000 * cpu:.2f} ms", f"{memory} MiB"]
        cells = [name, *(f"{value:.1f} ms" for value in times), *others]
        rows.append(cells + [""] * (len(titles) - len(cells)))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


async def _install(
    client: Client, plane: ControlPlane, group: ProcessGroup
) -> tuple[dict[str, str], dict[str, Process]]:
    """Start each webhook in a process of its own, and return once the API server calls them all."""
    for name in CONTENDERS:
        await _create(client, "namespaces", metadata={"name": name})
    await _create(client, "namespaces/corral/secrets", metadata={"name": SECRET})
    addresses, processes = {}, {}
    for name in WEBHOOKS:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        service = await _create(
            client,
            f"namespaces/{name}/services",
            metadata={"name": Policy().service},
            spec={"ports": [{"port": port}]},
        )
        address = addresses[name] = f"{service['spec']['clusterIP']}:{port}"  # On loopback.
        command = [__file__, "--serve", name, str(plane.kubeconfig), address]
        if name == "corral":
            command = ["-m", "corral", "admission", f"--kubeconfig={plane.kubeconfig}"]
            command += ["--namespace=corral", f"--listen={address}", f"--service-port={port}"]
            command += [f'--namespace-selector={{"matchLabels":{{"{NAME_LABEL}":"corral"}}}}']
        processes[name] = group.start(name, [sys.executable, *command])
    async with asyncio.timeout(60):
        while not all(calls for calls, _ in (await _calls(client)).values()):
            for name, process in processes.items():
                process.check()
                await _create(client, f"namespaces/{name}/pods", **_pod())
    return addresses, processes


async def _one_second(load: Callable[[], Awaitable[None]], rate: int) -> list[float]:
    async def timed() -> float:
        started = time.perf_counter()
        await load()
        return time.perf_counter() - started

    began, tasks = time.perf_counter(), []
    async with asyncio.TaskGroup() as group:
        for index in range(rate):
            await asyncio.sleep(began + index / rate - time.perf_counter())
            tasks.append(group.create_task(timed()))
    return [task.result() for task in tasks]


async def _create_pod(client: Client, namespace: str, store: bool) -> None:
    path, params = f"/api/v1/namespaces/{namespace}/pods", {} if store else {"dryRun": "All"}
    reply = await client.request("POST", path, body=_pod(), params=params)
    routed = b'"schedulerName":"yunikorn"' in reply
    assert routed == (namespace in ("corral", "fixed-patch")), f"a wrong result in {namespace}"


async def _call_directly(session: aiohttp.ClientSession, address: str, review: bytes) -> None:
    headers = {"Content-Type": "application/json"}
    async with session.post(f"https://{address}/mutate", data=review, headers=headers) as reply:
        assert b'"allowed":true' in await reply.read(), f"a wrong answer from {address}"


def _pod() -> dict[str, Any]:
    requests = {"cpu": "1", "memory": "1Gi"}
    container = {"name": "main", "image": "example.invalid/a", "resources": {"requests": requests}}
    metadata = {"name": f"pod-{next(_numbers)}", "labels": {"team": "vision"}}
    return {"metadata": metadata, "spec": {"containers": [container]}}


def _review(pod: object) -> bytes:
    request = {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": "corral"}
    return msgspec.json.encode({"request": request | {"userInfo": ADMIN, "object": pod}})


async def _keep_validating(client: Client) -> None:
    leaves = ",".join(f"{{name: q{index}, maxapplications: 5}}" for index in range(20_000))
    queues = f"partitions: [{{name: default, queues: [{{name: root, queues: [{leaves}]}}]}}]"
    body = {"metadata": {"name": "yunikorn-configs"}, "data": {"queues.yaml": queues}}
    while True:
        path = "/api/v1/namespaces/corral/configmaps"
        await client.request("POST", path, body=body, params={"dryRun": "All"})


async def _calls(client: Client) -> dict[str, list[float]]:
    """The API server's own count of each webhook's calls: all, and those within 5 ms."""
    text = (await client.request("GET", "/metrics")).decode()

    def within(webhook: str, bound: str) -> float:
        series = rf'{HISTOGRAM}_bucket{{name="{re.escape(webhook)}".*le="{re.escape(bound)}"}}'
        return sum(map(float, re.findall(rf"^{series} (\S+)$", text, re.M)))

    return {name: [within(it, "+Inf"), within(it, "0.005")] for name, it in WEBHOOKS.items()}


def _percentiles(seconds: list[float]) -> list[float]:
    cuts = statistics.quantiles(seconds, n=100)
    return [1000 * cuts[49], 1000 * cuts[98]]


async def _create(client: Client, collection: str, **body: object) -> Any:
    return await client.json("POST", f"/api/v1/{collection}", body=body)


async def _serve_peer(name: str, kubeconfig: str, address: str) -> None:
    patch = [{"op": "add", "path": path, "value": value} for path, value in FIXED_PATCH.items()]
    verdict = Allowed(patch if name == "fixed-patch" else ())

    async def answer(_: Request) -> Allowed:
        return verdict

    host, _, port = address.partition(":")
    listener = socket.create_server((host, int(port)))
    authority, service = Authority.create(), Policy().service
    context = authority.server_context([f"{service}.{name}.svc"])
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    webhook = {
        "name": WEBHOOKS[name],
        "clientConfig": {
            "service": {"namespace": name, "name": service, "port": int(port), "path": "/mutate"},
            "caBundle": base64.b64encode(authority.pem).decode(),
        },
        "rules": [rule | {"resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {NAME_LABEL: name}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    async with open_client(kubeconfig) as client:
        path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
        await client.request("POST", path, body={"metadata": {"name": name}, "webhooks": [webhook]})
    gc.freeze()
    await serve(listener, [review_route("/mutate", answer)], lambda: context)


if __name__ == "__main__":
    main()
