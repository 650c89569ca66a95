"""One named object of the cluster, which may or may not exist."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from corral.kube.client import Client
from corral.kube.errors import ApiError
from corral.kube.informer import Informer
from corral.kube.listing import Stub

Object = dict[str, Any]

_TIMEOUT = 10


class Slot:
    """Every method raises `KubeError`."""

    def __init__(self, client: Client, collection: str, name: str) -> None:
        self.name = name
        self._client = client
        self._collection = collection
        self._path = f"{collection}/{quote(name, safe='')}"

    async def read(self) -> Object | None:
        return await self._unless_absent("GET")

    async def delete(self) -> bool:
        """Return whether there was anything to delete."""
        return await self._unless_absent("DELETE") is not None

    async def write(self, body: Object) -> None:
        """Update the version that `body` was read at, or create it if it was never read."""
        was_read = "resourceVersion" in body["metadata"]
        method, path = ("PUT", self._path) if was_read else ("POST", self._collection)
        await self._client.request(method, path, body=body, timeout=_TIMEOUT)

    def informer(self, changed: Callable[[], None]) -> Informer[Stub]:
        async def handle(_: object) -> None:
            changed()

        selector = f"metadata.name={self.name}"
        return Informer(self._client, self._collection, Stub, handle, field_selector=selector)

    async def _unless_absent(self, method: str) -> Object | None:
        try:
            found: Object = await self._client.json(method, self._path, timeout=_TIMEOUT)
        except ApiError as error:
            if error.status != 404:
                raise
            return None
        return found
