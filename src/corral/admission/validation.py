"""Reviews changes to the two ConfigMaps."""

import asyncio

import msgspec

from corral.admission.checker import Change, Content, Verdict
from corral.admission.reviews import Allowed, DeniedError, Request
from corral.children import ask_module
from corral.config.configmaps import CONFIGS, DEFAULTS
from corral.kube.client import Client
from corral.kube.decode.wire import DecodeError, Parser
from corral.kube.errors import ApiError, KubeError
from corral.kube.informer import Metadata

CHECK_SECONDS = 25
_MOST_WARNINGS = 20  # The API server passes on 4 kB of them.


class _Named(msgspec.Struct):
    metadata: Metadata


_parse_name = Parser(_Named)
_parse_content = Parser(Content)


class Validator:
    def __init__(self, client: Client, namespace: str, timeout: float = CHECK_SECONDS) -> None:
        self._client = client
        self._namespace = namespace
        self._timeout = timeout
        self._turn = asyncio.Lock()  # One checker at a time bounds the memory.

    async def review(self, request: Request) -> Allowed:
        """Raises `DeniedError`, also if the change cannot be checked."""
        is_write = request.operation in ("CREATE", "UPDATE") and request.kind.kind == "ConfigMap"
        if not is_write or request.namespace != self._namespace:
            return Allowed()
        name = request.new(_parse_name).metadata.name
        if name not in (DEFAULTS, CONFIGS):
            return Allowed()
        new, old = request.new(_parse_content), request.old(_parse_content)
        if new == old:
            return Allowed()  # Such as the removal of a finalizer.
        try:
            async with asyncio.timeout(self._timeout), self._turn:
                other = await self._read(CONFIGS if name == DEFAULTS else DEFAULTS)
                verdict = await _judge(Change(name, new, old or Content(), other))
        except TimeoutError:
            message = f"the configuration could not be checked within {self._timeout:g} s"
            raise DeniedError(message) from None
        except (KubeError, DecodeError, OSError) as error:
            raise DeniedError(f"the configuration could not be checked: {error}") from None
        if verdict.errors:
            raise DeniedError("\n  ".join(["the configuration is invalid:", *verdict.errors]))
        warnings = verdict.warnings[:_MOST_WARNINGS]
        if more := len(verdict.warnings) - len(warnings):
            warnings.append(f"and {more} more warnings, which corral validate lists")
        return Allowed(warnings=warnings)

    async def _read(self, name: str) -> Content:
        """Not from a watch, which may be behind when both maps are applied together."""
        path = f"/api/v1/namespaces/{self._namespace}/configmaps/{name}"
        try:
            return _parse_content(await self._client.request("GET", path, timeout=5), name)
        except ApiError as error:
            if error.status != 404:
                raise
            return Content()


async def _judge(change: Change) -> Verdict:
    output = await ask_module("corral.admission.checker", msgspec.json.encode(change))
    return msgspec.json.decode(output, type=Verdict)
