"""Turns list pages and watch lines into typed objects.

Each is decoded once, straight into the caller's struct. Only if that fails is it taken apart
again, to find the object at fault and spare the others.
"""

import re
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from corral.kube.errors import ApiError, KubeError


class Metadata(msgspec.Struct, rename="camel"):
    """What identifies an object. Subclass it to read more of `metadata`."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class HasMetadata(Protocol):
    @property
    def metadata(self) -> Metadata: ...


T = TypeVar("T", bound=HasMetadata)


@dataclass(frozen=True, slots=True)
class Undecodable:
    """An object was added or changed, but this version of it does not fit the struct."""

    metadata: Metadata
    cause: str


class Stub(msgspec.Struct):
    metadata: Metadata


class Upserted(msgspec.Struct, Generic[T], tag="ADDED"):
    object: T


class Removed(msgspec.Struct, tag="DELETED"):
    object: Stub


class Bookmark(msgspec.Struct, tag="BOOKMARK"):
    object: Stub


class ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str
    next_page: str = msgspec.field(default="", name="continue")


class BrokenWatchError(KubeError):
    """A watch carried something other than events."""


class _Modified(Upserted[T], Generic[T], tag="MODIFIED"):
    pass


class _Failure(msgspec.Struct, tag="ERROR"):
    object: msgspec.Raw


_Item = TypeVar("_Item")


class _Page(msgspec.Struct, Generic[_Item]):
    metadata: ListMetadata
    items: list[_Item] | None = None


_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError)
_DEEPEST = 100
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[][{}]')


class Reader(Generic[T]):
    """Decodes the replies for one collection."""

    def __init__(self, path: str, kind: type[T]) -> None:
        self._path = path
        self._object = msgspec.json.Decoder(kind)
        self._page = msgspec.json.Decoder(_Page[kind])  # type: ignore[valid-type]
        self._event: msgspec.json.Decoder[Upserted[T] | Removed | Bookmark | _Failure]
        self._event = msgspec.json.Decoder(_event_type(kind))

    def page(self, body: bytes) -> tuple[list[T | Undecodable], ListMetadata]:
        """Return a page's objects and where the list goes on. Raises `KubeError` if it is none."""
        try:
            try:
                page = self._page.decode(body)
            except RecursionError:
                return self.page(_prune(body))
            except _UNREADABLE:
                raw = _decode(body, _Page[msgspec.Raw])
                return [self._one(item) for item in raw.items or ()], raw.metadata
        except _UNREADABLE as error:
            raise KubeError(f"the answer to GET {self._path} is not a list: {error}") from None
        return page.items or [], page.metadata

    def event(self, line: bytes) -> Upserted[T] | Upserted[Undecodable] | Removed | Bookmark:
        """Decode a watch's line. Raises `ApiError` for an ERROR event, else `BrokenWatchError`."""
        try:
            try:
                event = self._event.decode(line)
            except RecursionError:
                return self.event(_prune(line))
            except _UNREADABLE as error:
                stub = _decode(line, _event_type(Stub)).object
                return Upserted(Undecodable(stub.metadata, str(error)))
        except _UNREADABLE as error:
            raise BrokenWatchError(f"the watch of {self._path} is garbled: {error}") from None
        if isinstance(event, _Failure):
            raise ApiError.from_reply(f"the watch of {self._path}", 200, bytes(event.object))
        return event

    def _one(self, item: msgspec.Raw) -> T | Undecodable:
        try:
            return self._object.decode(item)
        except _UNREADABLE as error:
            return Undecodable(msgspec.json.decode(item, type=Stub).metadata, str(error))


def _event_type(kind: Any) -> Any:
    return Upserted[kind] | _Modified[kind] | Removed | Bookmark | _Failure


def _decode(text: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except RecursionError:
        return msgspec.json.decode(_prune(text), type=kind)


def _prune(text: bytes) -> bytes:
    """Replace what is absurdly deep with null: the API server allows more than Python's stack."""
    kept, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _DEEPEST:
                kept += [text[start : token.start()], b"null"]
                start = len(text)
        elif token[0] in (b"]", b"}"):
            if depth == _DEEPEST:
                start = token.end()
            depth -= 1
    return b"".join([*kept, text[start:]])
