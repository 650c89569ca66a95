"""The annotations of the cluster's namespaces, or of its PriorityClasses."""

from collections.abc import Mapping

import msgspec
import structlog

from corral.admission.settings import OBJECT_NAME
from corral.kube.client import Client
from corral.kube.errors import KubeError
from corral.kube.informer import Deleted, Informer, Metadata, Undecodable
from corral.model.values import EMPTY

_LOOKUP_SECONDS = 0.8  # Within the shortest timeout that a webhook can have.

log = structlog.get_logger()


class _Metadata(Metadata):
    annotations: dict[str, str] | None = None


class _Object(msgspec.Struct):
    metadata: _Metadata


class Catalog:
    """Up to date while `informer.run()` runs."""

    def __init__(self, client: Client, path: str) -> None:
        self.informer = Informer(client, path, _Object, self._on_changes)
        self._client = client
        self._known: dict[str, Mapping[str, str]] = {}

    async def annotations(self, name: str) -> Mapping[str, str]:
        """Return YuniKorn's annotations on an object, or none if it cannot be found."""
        if (known := self._known.get(name)) is not None:
            return known
        if not OBJECT_NAME.fullmatch(name):
            return EMPTY
        # One `kubectl apply` can create a namespace and its first pod faster than a watch reports.
        path = f"{self.informer.path}/{name}"
        try:
            reply = await self._client.request("GET", path, timeout=_LOOKUP_SECONDS)
            return _relevant(msgspec.json.decode(reply, type=_Object))
        except (KubeError, msgspec.DecodeError) as error:
            log.warning("cannot read annotations", path=path, cause=str(error))
            return EMPTY

    async def _on_changes(self, changes: list[_Object | Undecodable | Deleted]) -> None:
        for change in changes:
            if isinstance(change, Deleted):
                self._known.pop(change.key, None)
            elif isinstance(change, Undecodable):
                self._known.pop(change.metadata.name, None)
            else:
                self._known[change.metadata.name] = _relevant(change)


def _relevant(found: _Object) -> Mapping[str, str]:
    annotations = found.metadata.annotations or {}
    kept = {key: text for key, text in annotations.items() if key.startswith("yunikorn.")}
    return kept or EMPTY
