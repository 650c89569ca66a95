"""`corral sandbox`: the scheduler on a real, throwaway Kubernetes."""

import asyncio
import shlex
import signal
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Annotated, NoReturn

import uvloop
from cyclopts import Parameter, validators

import corral
from corral.kube.client import open_client
from corral.kube.errors import KubeError
from corral.sandbox import device_example, example
from corral.sandbox.control_plane import ControlPlane, open_control_plane
from corral.sandbox.errors import SandboxError
from corral.sandbox.hosted.host import open_deployments
from corral.sandbox.hosted.spec import Deployment, parse_deployments
from corral.sandbox.kubelets import open_kubelets
from corral.sandbox.programs import Programs
from corral.service import logs
from corral.service.settings import DEFAULT_LISTEN
from corral.web.address import Address
from corral.web.server import ListenError

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CHECK_SECONDS = 0.5

_Binary = Annotated[Path | None, Parameter(group="Your own binaries")]


def sandbox(
    *,
    nodes: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 3,
    listen: str = DEFAULT_LISTEN,
    scheduler: bool | None = None,
    deployment: Annotated[list[str] | None, Parameter(negative=())] = None,
    devices: bool = False,
    kubernetes_version: str | None = None,
    bin_dir: _Binary = None,
    etcd: _Binary = None,
    kube_apiserver: _Binary = None,
    kube_controller_manager: _Binary = None,
    kubectl: _Binary = None,
) -> None:
    """Try Corral on a real local control plane with simulated nodes, until Ctrl-C.

    Args:
        nodes: How many nodes to simulate, each with 8 cores and 32Gi.
        listen: HOST:PORT of the scheduler's HTTP server.
        scheduler: Whether to run the scheduler, or leave pods for one that you start.
            Default: yes, unless there is a --deployment.
        deployment: `[NAMESPACE/]NAME[:CONTAINER]=COMMAND`. Run a local command as the pod of a
            Deployment, with $KUBECONFIG, $NAMESPACE, $POD_NAME and $POD_IP. Can be repeated.
        devices: Add GPUs, and Jobs that claim and share them. Needs Kubernetes 1.34.
        kubernetes_version: The version to install and run, from 1.30 to 1.34. Default: 1.34.
        bin_dir: A directory with all the programs below. Nothing is then installed.
        etcd: The path of etcd.
        kube_apiserver: The path of kube-apiserver.
        kube_controller_manager: The path of kube-controller-manager.
        kubectl: The path of kubectl.
    """
    named = {
        "etcd": etcd,
        "kube-apiserver": kube_apiserver,
        "kube-controller-manager": kube_controller_manager,
        "kubectl": kubectl,
    }
    own = {name: path for name, path in named.items() if path}
    programs = Programs(bin_dir, own, kubernetes_version)
    try:
        Address.parse(listen)
        deployments = parse_deployments(deployment or ())
    except (ValueError, SandboxError) as error:
        _fail(error)
    if scheduler is None:
        scheduler = not deployments

    logs.configure("console")
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            programs.find("kubectl")
            print("Starting etcd, kube-apiserver and kube-controller-manager", flush=True)
            with open_control_plane(
                programs, default_accounts=True, devices=devices
            ) as control_plane:
                uvloop.run(_serve(control_plane, nodes, listen if scheduler else None, deployments))
    except (SandboxError, KubeError, ListenError) as error:
        _fail(error)
    print("The sandbox is gone.")


async def _serve(
    control_plane: ControlPlane, nodes: int, listen: str | None, deployments: list[Deployment]
) -> None:
    task = asyncio.current_task()
    assert task is not None
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)

    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(open_client(control_plane.kubeconfig))
        await example.add_nodes(client, nodes)
        await stack.enter_async_context(open_kubelets(client))
        if deployments:
            await stack.enter_async_context(open_deployments(client, control_plane, deployments))
        scheduler = None
        if listen:
            settings = corral.Settings(
                kubeconfig=control_plane.kubeconfig, namespace=example.NAMESPACE, listen=listen
            )
            scheduler = await stack.enter_async_context(corral.Scheduler(settings))
            listen = scheduler.address
        await example.submit_job(client)
        if control_plane.has_device_gates:
            await device_example.add_devices(client, nodes)
            await device_example.submit_jobs(client)
        print(_welcome(control_plane, nodes, listen, deployments), flush=True)

        # A scheduler that has crashed raises its error when the block exits.
        while scheduler is None or scheduler.running:
            control_plane.check()
            await asyncio.sleep(_CHECK_SECONDS)


def _welcome(
    control_plane: ControlPlane, nodes: int, listen: str | None, deployments: list[Deployment]
) -> str:
    kubeconfig = shlex.quote(str(control_plane.kubeconfig))
    kubectl = shlex.quote(str(control_plane.kubectl))
    scheduler = f"http://{listen}" if listen else "none; start one with `corral run`"
    if deployments and not listen:
        scheduler = "none, but for what the Deployments run"
    suggestions = "".join(
        f"\n  {kubectl} -n {each.namespace} logs deployment/{each.name}" for each in deployments
    )
    kinds, gpus = "jobs,pods", ""
    if control_plane.has_device_gates:
        kinds += ",resourceclaims"
        gpus = ' with 4 GPUs each for the Job "train", and one whose GPUs the Job "serve" shares'
    return f"""
The sandbox is ready, and the Job "example" has been submitted.

  Nodes       {nodes}{gpus}
  Scheduler   {scheduler}
  API server  {control_plane.server}
  Logs        {control_plane.directory}

In another terminal, try:

  export KUBECONFIG={kubeconfig}
  {kubectl} get {kinds} -o wide{suggestions}

Ctrl-C stops it and removes everything.
"""


def _fail(error: Exception) -> NoReturn:
    sys.exit(f"error: {error}")
