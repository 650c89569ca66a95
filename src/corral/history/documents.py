"""The model's values as JSON, for a replay.

Field names are part of the stored format. A field at its default is left out, and one that a
release does not know is ignored, so adding a field needs no migration. Renaming one does.
"""

import json
from functools import cache
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from corral.model.constraints import UNCONSTRAINED, Constraints
from corral.model.pods import DEFAULT_GRACE, Submission
from corral.model.values import FrozenMap, Value

T = TypeVar("T")


class Spec(Value, frozen=True):
    """What the pods of a job usually share, apart from their request and their labels."""

    submission: Submission | None = None
    constraints: Constraints = UNCONSTRAINED
    priority: int = 0
    limit: float | None = None
    grace: float = DEFAULT_GRACE


def encode(value: object) -> str:
    plain = _without_defaults(value)
    try:
        return msgspec.json.encode(plain, order="deterministic").decode()
    except UnicodeEncodeError:  # The system's groups can have names that are not UTF-8.
        text = json.dumps(msgspec.to_builtins(plain), ensure_ascii=False)
        return text.encode(errors="replace").decode()


def decode(text: str, kind: type[T]) -> T:
    """Raises `msgspec.DecodeError`."""
    return msgspec.json.decode(text, type=kind, dec_hook=_freeze)


def _without_defaults(value: object) -> object:
    if not isinstance(value, msgspec.Struct):
        return value
    return {
        name: _without_defaults(given)
        for name, default in _defaults(type(value))
        if (given := getattr(value, name)) != default
    }


@cache
def _defaults(kind: type[msgspec.Struct]) -> list[tuple[str, object]]:
    return [(field.name, field.default) for field in msgspec.structs.fields(kind)]


def _freeze(kind: Any, plain: Any) -> Any:
    if get_origin(kind) is not FrozenMap:
        raise NotImplementedError(kind)
    key, value = get_args(kind)
    return FrozenMap(msgspec.convert(plain, dict[key, value], dec_hook=_freeze))  # type: ignore[valid-type]
