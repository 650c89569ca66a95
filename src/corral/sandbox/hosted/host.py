"""Creates the Deployments and their node, and runs that node's kubelet."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing

from corral.kube.client import Client
from corral.kube.errors import ApiError
from corral.kube.informer import Informer
from corral.sandbox.control_plane import ControlPlane
from corral.sandbox.hosted.pods import HostedPods, Manifest
from corral.sandbox.hosted.server import serve
from corral.sandbox.hosted.spec import NODE, Deployment, host_node
from corral.sandbox.tasks import open_tasks

_ADDRESS = "127.0.0.1"


@asynccontextmanager
async def open_deployments(
    client: Client, control_plane: ControlPlane, deployments: Sequence[Deployment]
) -> AsyncIterator[None]:
    """Run the commands until the block exits, which kills them."""
    async with open_tasks() as tasks:
        pods = HostedPods(client, tasks, deployments, control_plane.kubeconfig)

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            tasks.create_task(serve(pods, reader, writer))

        server = await asyncio.start_server(accept, _ADDRESS, 0, ssl=control_plane.server_tls())
        with closing(server):
            node = host_node(_ADDRESS, server.sockets[0].getsockname()[1])
            await client.request("POST", "/api/v1/nodes", body=node)
            for deployment in deployments:
                await _create(client, deployment)
            here = f"spec.nodeName={NODE}"
            informer = Informer(client, "/api/v1/pods", Manifest, pods.observe, field_selector=here)
            tasks.create_task(informer.run(), name="hosted pods")
            yield


async def _create(client: Client, deployment: Deployment) -> None:
    try:
        namespace = {"metadata": {"name": deployment.namespace}}
        await client.request("POST", "/api/v1/namespaces", body=namespace)
    except ApiError as error:
        if error.status != 409:
            raise
    path = f"/apis/apps/v1/namespaces/{deployment.namespace}/deployments"
    await client.request("POST", path, body=deployment.manifest())
