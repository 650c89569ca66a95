"""Reads a live cluster for `corral simulate` and `corral validate`. Every request is a GET."""

import asyncio
from collections.abc import Container

from corral.kube.client import Client, open_client
from corral.kube.errors import ApiError, KubeError
from corral.service.settings import Settings
from corral.sim.inputs.configuration import NAMES
from corral.sim.inputs.documents import Document
from corral.sim.inputs.problems import InputError

_COLLECTIONS = {
    "Node": "/api/v1/nodes",
    "Namespace": "/api/v1/namespaces",
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
    "PodDisruptionBudget": "/apis/policy/v1/poddisruptionbudgets",
    "PodGroup": "/apis/scheduling.x-k8s.io/v1alpha1/podgroups",
    "Pod": "/api/v1/pods",
}
_PAGE = 500


def read_cluster(
    kubeconfig: str, namespace: str | None, kinds: Container[str] = (*_COLLECTIONS, "ConfigMap")
) -> list[Document]:
    """List what the scheduler would watch. Raises `InputError`."""
    config_maps = f"/api/v1{f'/namespaces/{namespace}' if namespace else ''}/configmaps"

    async def read() -> list[Document]:
        documents = []
        async with open_client(Settings(kubeconfig=kubeconfig).kubeconfig) as client:
            for kind, path in _COLLECTIONS.items():
                if kind in kinds:
                    documents += await _list(client, kind, path, "")
            for name in NAMES if "ConfigMap" in kinds else ():
                documents += await _list(client, "ConfigMap", config_maps, f"metadata.name={name}")
        return documents

    if not kubeconfig:
        raise InputError("--kubeconfig", "the file name is empty")
    try:
        return asyncio.run(read())
    except KubeError as error:
        raise InputError("cannot read the cluster", str(error)) from None


async def _list(client: Client, kind: str, path: str, fields: str) -> list[Document]:
    documents: list[Document] = []
    params: dict[str, str | int] = {"limit": _PAGE, "fieldSelector": fields}
    while True:
        try:
            page = await client.json("GET", path, params=params)
        except ApiError as error:
            if kind == "PodGroup" and error.status in (403, 404):  # An optional extension.
                return []
            raise
        for item in page.get("items") or ():
            item["metadata"].pop("managedFields", None)
            documents.append(Document("the cluster", item | {"kind": kind}, is_live=True))
        if not (token := page.get("metadata", {}).get("continue")):
            return documents
        params["continue"] = token
