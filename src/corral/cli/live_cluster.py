"""Reads a live cluster for `corral simulate` and `corral validate`. Every request is a GET."""

import asyncio
from collections.abc import Container

from corral.kube.client import Client, open_client
from corral.kube.decode.dialects import SOURCES
from corral.kube.errors import ApiError, KubeError
from corral.kube.group_watch import served_versions
from corral.service.settings import Settings
from corral.sim.inputs.configuration import NAMES
from corral.sim.inputs.documents import Document
from corral.sim.inputs.problems import InputError

_COLLECTIONS = {
    "Node": "/api/v1/nodes",
    "Namespace": "/api/v1/namespaces",
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
    "PodDisruptionBudget": "/apis/policy/v1/poddisruptionbudgets",
    "Pod": "/api/v1/pods",
}
_DEVICES = {
    "DeviceClass": "/apis/resource.k8s.io/v1/deviceclasses",
    "ResourceSlice": "/apis/resource.k8s.io/v1/resourceslices",
    "ResourceClaim": "/apis/resource.k8s.io/v1/resourceclaims",
    "ResourceClaimTemplate": "/apis/resource.k8s.io/v1/resourceclaimtemplates",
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
            if "Pod" in kinds:
                for dialect, version in (await served_versions(client)).items():
                    source = SOURCES[dialect]
                    documents += await _list_optional(client, source.kind, source.path(version))
                for kind, path in _DEVICES.items():
                    documents += await _list_optional(client, kind, path)
            for name in NAMES if "ConfigMap" in kinds else ():
                documents += await _list(client, "ConfigMap", config_maps, f"metadata.name={name}")
        return documents

    if not kubeconfig:
        raise InputError("--kubeconfig", "the file name is empty")
    try:
        return asyncio.run(read())
    except KubeError as error:
        raise InputError("cannot read the cluster", str(error)) from None


async def _list_optional(client: Client, kind: str, path: str) -> list[Document]:
    try:
        documents = await _list(client, kind, path, "")
    except ApiError as error:
        if error.status in (403, 404):
            return []
        raise
    for document in documents:
        document.body["apiVersion"] = "/".join(path.split("/")[2:4])
    return documents


async def _list(client: Client, kind: str, path: str, fields: str) -> list[Document]:
    documents: list[Document] = []
    params: dict[str, str | int] = {"limit": _PAGE, "fieldSelector": fields}
    while True:
        page = await client.json("GET", path, params=params)
        for item in page.get("items") or ():
            item["metadata"].pop("managedFields", None)
            documents.append(Document("the cluster", item | {"kind": kind}, is_live=True))
        if not (token := page.get("metadata", {}).get("continue")):
            return documents
        params["continue"] = token
