"""A simulated CSI provisioner, which makes a volume on the node that a claim was given."""

import asyncio

from corral.kube.decode.names import SELECTED_NODE
from corral.kube.errors import ApiError
from tests.support import manifests

DRIVER = "csi.example.com"


class Provisioner:
    """Serves the test's namespace while `run` runs: see `tests.support.running`."""

    def __init__(self, cluster, *, refusals=0):
        self._cluster = cluster
        self._refusals = refusals
        self._served = set()
        self.refused = []
        """The nodes in place of which it asked for another."""

    async def run(self):
        while True:
            for claim in await self._cluster.list("PersistentVolumeClaim"):
                metadata = claim["metadata"]
                node = metadata.get("annotations", {}).get(SELECTED_NODE)
                if node and metadata["uid"] not in self._served:
                    serve = self._refuse if len(self.refused) < self._refusals else self._provision
                    await serve(claim, node)
            await asyncio.sleep(0.05)

    async def _refuse(self, claim, node):
        version = claim["metadata"]["resourceVersion"]
        patch = {"metadata": {"resourceVersion": version, "annotations": {SELECTED_NODE: None}}}
        try:
            await self._cluster.patch(claim, patch)
        except ApiError as error:
            if error.status != 409:
                raise
        else:
            self.refused.append(node)

    async def _provision(self, claim, node):
        metadata, spec = claim["metadata"], claim["spec"]
        volume = manifests.local_volume(
            f"pvc-{metadata['uid']}",
            node=node,
            storage_class=spec["storageClassName"],
            size=spec["resources"]["requests"]["storage"],
            accessModes=spec["accessModes"],
            claimRef={key: metadata[key] for key in ("namespace", "name", "uid")},
            csi={"driver": DRIVER, "volumeHandle": metadata["uid"]},
            local=None,
        )
        if "ReadWriteMany" in spec["accessModes"]:
            del volume["spec"]["nodeAffinity"]
        await self._cluster.create(volume)
        self._served.add(metadata["uid"])
