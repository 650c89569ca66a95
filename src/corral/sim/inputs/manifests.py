"""One Kubernetes object of the input, and the fields that the simulator reads beside Corral's."""

import re
from collections.abc import Callable, Collection
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import field

from corral.config.problems import closest, quote
from corral.kube import decode
from corral.kube.decode.wire import Parser, Wire
from corral.sim.inputs.documents import Document
from corral.sim.inputs.problems import InputError

T = TypeVar("T")

_CONTROLLERS = ("Job", "ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController")
_CLUSTER_WIDE = (
    "Node",
    "Namespace",
    "PriorityClass",
    "DeviceClass",
    "ResourceSlice",
    "DeviceTaintRule",
)


class Owner(Wire):
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class Metadata(Wire):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    creation_timestamp: datetime | None = None
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    owner_references: tuple[Owner, ...] = ()

    @property
    def controller(self) -> Owner | None:
        for owner in self.owner_references:
            if owner.controller or (owner.controller is None and owner.kind in _CONTROLLERS):
                return owner
        return None


class _Head(Wire):
    metadata: Metadata = field(default_factory=Metadata)


_parse_head = Parser(_Head)


class Manifest:
    def __init__(self, document: Document, kind: str, serial: int) -> None:
        self.place, self.body, self.kind = document.place, document.body, kind
        self.is_live = document.is_live
        self.title = kind
        self.refuse_near_misses(self.body, ("metadata", "spec", "status", "data"), "")
        self.refuse_near_misses(
            self.body.get("metadata"), Metadata.__struct_encode_fields__, "metadata."
        )
        self._mend_timestamp()
        self.metadata = metadata = self.read(_parse_head, "metadata").metadata
        if not (metadata.name or metadata.generate_name):
            raise self.error("metadata.name is missing")
        self.name = metadata.name or f"{metadata.generate_name}{serial}"
        self.namespace = "" if kind in _CLUSTER_WIDE else metadata.namespace or "default"
        self.title = f"{kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"
        self.body["metadata"] |= {"name": self.name, "namespace": self.namespace}

    def error(self, cause: str) -> InputError:
        return InputError(self.place, f"{self.title}: {cause}")

    def read(self, parse: Callable[[bytes], T], *only: str) -> T:
        """Decode the object, or just some of its top-level fields."""
        body = {key: self.body.get(key) for key in only if key in self.body} if only else self.body
        try:
            return parse(msgspec.json.encode(body))
        except (decode.DecodeError, UnicodeError, OverflowError) as error:
            raise self.error(str(error)) from None

    def refuse_near_misses(self, fields: Any, known: Collection[str], path: str) -> None:
        """A misspelt field would otherwise count as absent, and change the result in silence."""
        if self.is_live or not isinstance(fields, dict):
            return
        for key in fields:
            if key not in known and (meant := _meant(key, tuple(known))):
                raise self.error(f"unknown field {quote(path + key)}; did you mean {meant}?")

    def _mend_timestamp(self) -> None:
        """Accept the other spellings that YAML has for a time. One with no zone is in UTC."""
        metadata = self.body.get("metadata")
        if isinstance(metadata, dict) and isinstance(
            text := metadata.get("creationTimestamp"), str
        ):
            if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
                text += "T00:00:00"
            has_zone = re.search(r"(?:[Zz]|[+-]\d\d:?\d\d)$", text)
            metadata["creationTimestamp"] = text if has_zone else f"{text}Z"


@lru_cache(maxsize=4096)
def _meant(key: str, known: tuple[str, ...]) -> str:
    return closest(key.replace("_", "").replace("-", "").strip(), known, cutoff=0.9)
