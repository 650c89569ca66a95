"""The wire form of an `AdmissionReview`: what the API server asks, and what it is told."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from corral.kube.decode.wire import NULL, DecodeError, Parser, Wire

T = TypeVar("T")

_UID = re.compile(rb'"request"\s*:\s*\{\s*"uid"\s*:\s*"([-\w]{1,128})"')
_NO_UID = "yunikorn-invalid-body"
_encode = msgspec.json.Encoder().encode


class DeniedError(Exception):
    """A request is refused. The message is for whoever made it."""


class Kind(Wire):
    group: str = ""
    kind: str = ""


class User(Wire):
    username: str = ""
    groups: list[str] = []  # noqa: RUF012 - msgspec copies it


class Request(Wire):
    uid: str
    kind: Kind
    operation: str
    namespace: str = ""
    sub_resource: str = ""
    user_info: User = msgspec.field(default_factory=User)
    object: msgspec.Raw = NULL
    old_object: msgspec.Raw = NULL

    def new(self, parse: Parser[T]) -> T:
        return _read(parse, self.object, "request.object")

    def old(self, parse: Parser[T]) -> T | None:
        """Return what an update replaces, or None for a creation."""
        if self.operation != "UPDATE":
            return None
        return _read(parse, self.old_object, "request.oldObject")


class _Review(Wire):
    request: Request


_parse_review = Parser(_Review)


@dataclass(frozen=True, slots=True)
class Allowed:
    patch: Sequence[dict[str, Any]] = ()
    warnings: Sequence[str] = ()


def read_request(body: bytes) -> Request:
    """Raises `DeniedError`."""
    request = _read(_parse_review, body, "review").request
    request.namespace = request.namespace or "default"
    return request


def find_uid(body: bytes) -> str | None:
    """Find the uid of a review that cannot be read.

    The API server takes an answer with another uid for a failure, which it may be set to ignore.
    """
    match = _UID.search(body, 0, 4096)
    return match[1].decode() if match else None


def allowance(uid: str, allowed: Allowed) -> bytes:
    response: dict[str, Any] = {"uid": uid, "allowed": True}
    if allowed.patch:
        response |= {"patchType": "JSONPatch", "patch": _encode(allowed.patch)}
    if allowed.warnings:
        response["warnings"] = allowed.warnings
    return _answer(response)


def denial(uid: str | None, message: str) -> bytes:
    return _answer({"uid": uid or _NO_UID, "allowed": False, "status": {"message": message}})


def _answer(response: dict[str, Any]) -> bytes:
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return _encode(review)


def _read(parse: Parser[T], data: bytes | msgspec.Raw, field: str) -> T:
    try:
        return parse(data, field)
    except DecodeError as error:
        raise DeniedError(f"body decode failed: {error}") from None
