"""Kubernetes objects from YAML or JSON text, each with its line."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from corral.config import tree
from corral.config.problems import ConfigError, quote
from corral.sim.inputs.problems import InputError

_PIECE = 2**20
_SEAM = re.compile(r"^(?:---\s|(- )apiVersion:)", re.MULTILINE)
_FILLER = re.compile(r"[\s,]*")
_ITEMS = re.compile(r'"items"\s*:\s*\[')
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,18})")
_BOOLEANS = {
    **dict.fromkeys(("true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"), True),
    **dict.fromkeys(("false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"), False),
}
_TEXT_FIELDS = frozenset(
    ("annotations", "data", "labels", "matchLabels", "name", "namespace", "nodeSelector", "values")
)
"""In these, an unquoted 60 or true can only have been meant as text."""


@dataclass(frozen=True, slots=True)
class Document:
    place: str
    body: dict[str, Any]
    is_live: bool = False
    """An API server gave it, so there is no file to mend if it cannot be read."""


def read_yaml(file: str, text: str) -> Iterator[Document]:
    given = 0
    try:
        for piece, lines_before in _pieces(text):
            for document in _read_piece(file, piece, lines_before):
                given += 1
                yield document
    except _LoneAliasError:  # Its anchor may be in an earlier piece.
        yield from islice(_read_piece(file, text, 0), given, None)


class _LoneAliasError(InputError):
    pass


def _read_piece(file: str, piece: str, lines_before: int) -> Iterator[Document]:
    try:
        for node in tree.documents(piece):
            if not tree.is_null(node):
                yield from _yaml_objects(node, "", file, lines_before)
    except ConfigError as error:
        problem = error.problems[0]
        kind = _LoneAliasError if problem.message.startswith("alias ") else InputError
        raise kind(f"{file}:{problem.line + lines_before}", problem.message) from None


def read_json(file: str, text: str) -> Iterator[Document]:
    """Read an object, a List, an array, or several of those one after the other."""
    # Python's parser takes NaN and Infinity. As text, they are refused where a number belongs.
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=str)
    lines = _Lines(file, text)
    start = _skip(text, 0)
    while start < len(text):
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{file}:{error.lineno}", f"invalid JSON: {error.msg}") from None
        except _RepeatedKeyError as error:
            raise InputError(lines.place(_repeat_position(text, start)), str(error)) from None
        except (RecursionError, ValueError):
            raise InputError(lines.place(start), "a value is too deep or too long") from None
        if isinstance(value, list):
            yield from _json_items(value, "", lines, start + 1)
        elif isinstance(value, dict) and _is_list(value.get("kind"), "items" in value):
            opening = _ITEMS.search(text, start, end)
            if value.get("items") is not None and opening is None:
                raise InputError(lines.place(start), "items must be a list")
            if opening:
                yield from _json_items(value["items"], value.get("kind"), lines, opening.end())
        else:
            yield _document(lines.place(start), value, "")
        start = _skip(text, end)


def _document(place: str, body: object, list_kind: str | None) -> Document:
    if not isinstance(body, dict):
        raise InputError(place, "expected a Kubernetes object, or a table with a header row")
    if implied := (list_kind or "").removesuffix("List"):
        body.setdefault("kind", implied)
    return Document(place, body)


def _is_list(kind: object, has_items: bool) -> bool:
    return has_items and (not kind or (isinstance(kind, str) and kind.endswith("List")))


def _pieces(text: str) -> Iterator[tuple[str, int]]:
    """Cut a long dump between its objects, so that only a part is ever held as a tree."""
    start, lines_before, opening = 0, 0, ""
    while True:
        seam = _SEAM.search(text, start + _PIECE)
        end = seam.start() if seam else len(text)
        yield opening + text[start:end], lines_before - bool(opening)
        if seam is None:
            return
        lines_before += text.count("\n", start, end)
        start, opening = end, "items:\n" if seam[1] else ""


def _yaml_objects(node: tree.Node, list_kind: str, file: str, shift: int) -> Iterator[Document]:
    items: tree.Node | None = node
    if isinstance(node, tree.Mapping):
        _refuse_repeats(node, file, shift)
        kind = getattr(node.values.get("kind"), "text", "")
        if _is_list(kind, "items" in node.values):
            items, list_kind = node.values["items"], kind
            if tree.is_null(items):
                return
    if isinstance(items, tree.Sequence):
        for item in items.items:
            yield from _yaml_objects(item, list_kind, file, shift)
    else:
        yield _document(f"{file}:{node.line + shift}", _plain(node, False, file, shift), list_kind)


def _plain(node: tree.Node, is_text: bool, file: str, shift: int) -> Any:
    if isinstance(node, tree.Scalar):
        if node.null:
            return None
        if is_text or not node.plain:
            return node.text
        if _INTEGER.fullmatch(node.text):
            return int(node.text)
        return _BOOLEANS.get(node.text, node.text)  # A fraction can only be a quantity.
    if isinstance(node, tree.Sequence):
        return [_plain(item, is_text, file, shift) for item in node.items]
    _refuse_repeats(node, file, shift)
    return {
        key: _plain(value, is_text or key in _TEXT_FIELDS, file, shift)
        for key, value in node.values.items()
        if key != "managedFields"
    }


def _refuse_repeats(mapping: tree.Mapping, file: str, shift: int) -> None:
    for key in mapping.repeats:
        hint = "; put a line of --- between objects" if key.text in ("apiVersion", "kind") else ""
        raise InputError(f"{file}:{key.line + shift}", f"{quote(key.text)} is given twice{hint}")


class _RepeatedKeyError(Exception):
    pass


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise _RepeatedKeyError(f"{quote(key)} is given twice")
            seen.add(key)
    mapping.pop("managedFields", None)
    return mapping


def _repeat_position(text: str, start: int) -> int:
    """Find a repeated key again, which the JSON parser cannot place."""
    open_objects: list[set[str]] = []
    for token in re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[{}]').finditer(text, start):
        if token[0] == "{":
            open_objects.append(set())
        elif token[0] == "}":
            open_objects.pop()
        elif token[2]:
            if (key := json.loads(token[1])) in open_objects[-1]:
                return token.start()
            open_objects[-1].add(key)
    return start


class _Lines:
    """Turns ascending positions into places."""

    def __init__(self, file: str, text: str) -> None:
        self.file, self.text = file, text
        self._position, self._line = 0, 1

    def place(self, position: int) -> str:
        self._line += self.text.count("\n", self._position, position)
        self._position = position
        return f"{self.file}:{self._line}"


def _json_items(
    items: list[Any], list_kind: str | None, lines: _Lines, position: int
) -> Iterator[Document]:
    step_over = json.JSONDecoder().raw_decode
    for item in items or ():
        position = _skip(lines.text, position)
        yield _document(lines.place(position), item, list_kind)
        if lines.text[position] != "]":  # Or else the array found was some other "items".
            position = step_over(lines.text, position)[1]


def _skip(text: str, position: int) -> int:
    filler = _FILLER.match(text, position)
    return filler.end() if filler else position
