"""What all decoders share: the base struct, parsing with readable errors, and memos."""

import sys
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec

from corral.model.values import EMPTY, FrozenMap, Labels

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

Json = bytes | msgspec.Raw
NULL = msgspec.Raw(b"null")

fingerprint = msgspec.json.Encoder().encode
"""Make a memo key. It is a copy, so it does not pin the page that a `Raw` points into."""

_LONGEST_CAUSE = 200


class DecodeError(ValueError):
    """A value cannot be read. The message names the field and the cause."""


class Wire(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Part of an object as the API server spells it."""


class Parser(Generic[T]):
    """Reads one shape of JSON. As in Kubernetes, a null field is an absent field."""

    def __init__(self, shape: type[T]) -> None:
        self._decode = msgspec.json.Decoder(shape).decode

    def __call__(self, data: Json, field: str = "") -> T:
        try:
            return self._decode(data)
        except (ValueError, RecursionError):
            pass  # Nulls are rare, so they take a second pass, which also words the error.
        try:
            document = _without_nulls(msgspec.json.decode(data))
            return self._decode(msgspec.json.encode(document))
        except (ValueError, RecursionError) as error:
            raise _explain(error, field) from None

    def salvage(self, data: Json, field: str) -> tuple[T, str | None]:
        """Read a struct whose fields are all optional. Return what is sound, and the first flaw."""
        try:
            return self(data, field), None
        except DecodeError as error:
            problem = None if data == NULL else str(error)
        sound = {}
        with suppress(DecodeError):
            for name, value in _parse_fields(data).items():
                with suppress(DecodeError):
                    self(fingerprint({name: value}))
                    sound[name] = value
        return self(fingerprint(sound)), problem


_parse_fields = Parser(dict[str, msgspec.Raw])


def parse(shape: type[T], data: Json) -> T:
    """Read a manifest into the struct that its kind's decoder takes, or raise `DecodeError`."""
    return Parser(shape)(data)


class Memo(dict[K, T]):
    """Recent results, bounded by the size of their keys. A full memo starts afresh."""

    __slots__ = ("_used",)
    _BUDGET = 4 * 2**20
    _ENTRY = 512

    def __init__(self) -> None:
        self._used = 0

    def keep(self, key: K, value: T) -> T:
        weight = self._ENTRY + (len(key) if isinstance(key, bytes) else 0)
        if self._used + weight > self._BUDGET:
            self.clear()
            self._used = 0
        self._used += weight
        self[key] = value
        return value


def freeze_labels(labels: Mapping[str, str]) -> Labels:
    """Intern the text: objects whose labels differ in one value still share all the rest."""
    if not labels:
        return EMPTY
    return FrozenMap({sys.intern(key): sys.intern(value) for key, value in labels.items()})


def in_order(values: Iterable[T]) -> tuple[T, ...]:
    """Sort model values, so that the order in which a manifest lists them makes no difference."""
    return tuple(sorted(values, key=fingerprint))


def quote(text: str) -> str:
    """Show a user's text inside a message of ours."""
    return repr(text if len(text) <= 80 else text[:80] + "...")


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value


def _explain(error: Exception, field: str) -> DecodeError:
    if isinstance(error, RecursionError):
        cause, path = "it is nested too deeply", ""
    else:
        cause, _, path = str(error).partition(" - at `$")
        cause = cause.replace("`", "").replace(" | null", "")[:_LONGEST_CAUSE]
        cause = cause if cause.startswith("JSON") else cause[:1].lower() + cause[1:]
    place = (field + path.rstrip("`").replace("[...]", "")).lstrip(".")
    return DecodeError(f"{place}: {cause}" if place else cause)
