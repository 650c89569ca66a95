"""A cluster to judge pods on, and how to put it on an API server that runs no controllers."""

import asyncio
from dataclasses import dataclass, field

from tests.support import manifests
from tests.support.cluster import WIPED
from tests.support.waiting import eventually

SCHEDULER = "on-trial"
LATER = "to be looked up"
"""Stands for the uid, in a reference to an object that is created earlier."""

# In order of creation. Each stage refers only to the uids of those before it.
_STAGES = (
    ("Namespace", "RuntimeClass", "StorageClass", "CSIDriver"),
    ("Node", "CSINode", "CSIStorageCapacity", "VolumeAttachment", "Pod"),
    ("PersistentVolumeClaim",),
    ("PersistentVolume",),
    ("DeviceClass", "DeviceTaintRule", "ResourceSlice", "ResourceClaim"),
)


@dataclass
class Item:
    """An object, and what happens to it once it exists."""

    manifest: dict
    status: dict | None = None
    patch: dict | None = None
    deleted: bool = False


@dataclass
class Scenario:
    name: str
    items: list[Item] = field(default_factory=list)
    twins: dict[str, str] = field(default_factory=dict)
    """For a pod that kube-scheduler may misread, the name of an equivalent that it cannot."""

    def add(self, manifest, **fate):
        self.items.append(Item(manifest, **fate))
        return manifest

    def of_kind(self, kind):
        return [item.manifest for item in self.items if item.manifest["kind"] == kind]

    def claims_of(self, pod):
        names = {each["resourceClaimName"] for each in pod["spec"].get("resourceClaims", ())}
        return [each for each in self.of_kind("ResourceClaim") if each["metadata"]["name"] in names]

    @property
    def waiting(self):
        """The pods to judge, by name."""
        pods = self.of_kind("Pod")
        return {pod["metadata"]["name"]: pod for pod in pods if "nodeName" not in pod["spec"]}


async def install(cluster, scenario):
    """Create it all, and return once a scheduler that starts would see it all."""
    uids = {}

    async def create(item):
        manifest, metadata = item.manifest, item.manifest["metadata"]
        references = (
            *metadata.get("ownerReferences", ()),
            manifest.get("spec", {}).get("claimRef"),
        )
        for reference in references:
            if reference and reference.get("uid") == LATER:
                reference["uid"] = uids[reference["kind"], reference["name"]]
        created = await cluster.create(manifest)
        uids[manifest["kind"], metadata["name"]] = created["metadata"]["uid"]
        if item.status:
            await cluster.patch(manifest, {"status": item.status}, subresource="status")
        if item.patch:
            await cluster.patch(manifest, item.patch)
        if item.deleted:  # It stays, since no kubelet or controller lets it go.
            await cluster.delete(manifest, grace=3600)

    for kinds in _STAGES:
        async with asyncio.TaskGroup() as group:
            for item in scenario.items:
                if item.manifest["kind"] in kinds:
                    group.create_task(create(item))
    stages = _STAGES if cluster.control_plane.has_device_gates else _STAGES[:-1]
    await asyncio.gather(*(_await_cache(cluster, kind) for stage in stages for kind in stage))


async def clear(cluster):
    """Empty the cluster, taking the most numerous kinds in bulk."""
    for namespace in await cluster.list("Namespace"):
        for plural in ("pods", "events"):
            path = f"{await cluster.path_of(namespace)}/{plural}"
            await cluster.client.request("DELETE", path, body={"gracePeriodSeconds": 0})
        if cluster.control_plane.has_device_gates:
            path = f"/apis/resource.k8s.io/v1/namespaces/{namespace['metadata']['name']}"
            await cluster.client.request("DELETE", f"{path}/resourceclaims")
    await cluster.wipe()


async def _await_cache(cluster, kind):
    """A first list comes from the API server's cache, which can lag behind the writes."""
    member = await cluster.path_of(manifests.manifest(WIPED[kind], kind, "any", namespace="any"))
    path = member.removesuffix("/any").replace("/namespaces/any/", "/")

    async def versions(**params):
        objects = (await cluster.client.json("GET", path, params=params))["items"] or ()
        return {each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in objects}

    async def is_current():
        return await versions(resourceVersion="0") == stored

    stored = await versions()
    await eventually(is_current)
