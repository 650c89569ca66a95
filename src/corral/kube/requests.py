"""What the writers share: requests with one deadline, and the meaning of their answers."""

import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

from corral.kube.client import Client
from corral.kube.decode import DecodeError
from corral.kube.errors import ApiError, KubeError

T = TypeVar("T")

STRATEGIC = "application/strategic-merge-patch+json"
RETRY_AFTER = 1.0


class Requests:
    def __init__(self, client: Client, timeout: float) -> None:
        self._client = client
        self._timeout = timeout

    async def send(self, method: str, path: str, body: Any) -> bytes:
        """A patch is a strategic merge patch."""
        kind = STRATEGIC if method == "PATCH" else "application/json"
        return await self._client.request(
            method, path, body=body, content_type=kind, timeout=self._timeout
        )

    async def read(self, path: str, parse: Callable[[bytes], T]) -> T | None:
        """Return None if there is no such object."""
        try:
            return parsed(await self._client.request("GET", path, timeout=self._timeout), parse)
        except ApiError as error:
            if is_not_found(error):
                return None
            raise


def parsed(reply: bytes, parse: Callable[[bytes], T]) -> T:
    try:
        return parse(reply)
    except DecodeError as error:
        raise KubeError(f"cannot read the API server's answer: {error}") from None


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}"


def is_refusal(error: ApiError) -> bool:
    return error.status < 500 and error.status not in (408, 429)


def is_not_found(error: ApiError) -> bool:
    """A 404 without this reason comes from a proxy, and says nothing about the object."""
    return error.status == 404 and error.reason == "NotFound"


def timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
