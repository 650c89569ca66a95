"""The ConfigMap that holds the operators' orders. Commands add to it, and the leader answers."""

from collections.abc import Sequence

import msgspec

from corral.kube.client import Client
from corral.kube.errors import KubeError, one_line
from corral.kube.informer import Metadata
from corral.model.controls import Control

NAME = "corral-controls"
KEY = "controls.json"
FORMAT = 1
TIMEOUT = 10.0


class UnreadableError(KubeError):
    """The ConfigMap is damaged or of a later release. Nobody may write over it."""


class _Header(msgspec.Struct):
    format: int


class _Stored(_Header):
    controls: tuple[Control, ...] = ()


class ControlMap(msgspec.Struct):
    metadata: Metadata
    data: dict[str, str] | None = None

    def controls(self) -> tuple[Control, ...]:
        """Raises `UnreadableError`."""
        if (text := (self.data or {}).get(KEY)) is None:
            return ()
        try:
            if (found := msgspec.json.decode(text, type=_Header).format) == FORMAT:
                return msgspec.json.decode(text, type=_Stored).controls
            cause = f"it has format {found}, and this release reads format {FORMAT}"
        except (msgspec.DecodeError, RecursionError) as error:
            cause = one_line(str(error))
        where = f"{KEY} in ConfigMap {self.metadata.namespace}/{NAME}"
        raise UnreadableError(f"cannot read {where}: {cause}")


def collection(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/configmaps"


async def read(client: Client, namespace: str) -> ControlMap:
    found = await client.json("GET", f"{collection(namespace)}/{NAME}", timeout=TIMEOUT)
    return msgspec.convert(found, ControlMap)


async def create(client: Client, namespace: str) -> None:
    """Unlike a POST, an apply can be allowed for one name alone, and it keeps what is there."""
    await client.request(
        "PATCH",
        f"{collection(namespace)}/{NAME}",
        body={"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}},
        params={"fieldManager": "corral-create"},
        content_type="application/apply-patch+yaml",
        timeout=TIMEOUT,
    )


async def write(client: Client, basis: ControlMap, controls: Sequence[Control]) -> None:
    """Raises `ApiError` with status 409 if the ConfigMap has changed since `basis` was read."""
    text = msgspec.json.encode(_Stored(FORMAT, tuple(controls))).decode()
    await client.request(
        "PATCH",
        f"{collection(basis.metadata.namespace)}/{NAME}",
        body={
            "metadata": {"resourceVersion": basis.metadata.resource_version},
            "data": {KEY: text},
        },
        params={"fieldManager": "corral"},
        content_type="application/merge-patch+json",
        timeout=TIMEOUT,
    )
