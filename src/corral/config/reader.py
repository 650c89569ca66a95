"""Reads a YAML tree into a `Document`, by the types of its fields.

A value of the wrong shape is reported and left at its default, and reading goes on, so that one
run finds every error. Numbers and booleans are those of Go's YAML parser, quoted or not.
"""

import math
import re
from collections.abc import Callable
from functools import cache, partial
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from corral.config.document import Document, QueueSpec, Source, Spec, TextList, TextMap, Weights
from corral.config.problems import Report, closest, quote, shorten
from corral.config.tree import Mapping, Node, Scalar, Sequence, describe, is_null

S = TypeVar("S", bound=Spec)
Reader = Callable[[Node, Report], Any]

_TRUE = ("true", "yes", "on", "y")
_FALSE = ("false", "no", "off", "n")
_OCTAL = re.compile(r"\+?0[0-7]+")
_INTEGER = re.compile(r"[+-]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[+-]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][+-]?[0-9]+)?")
_OTHER_WORDS = {"min": "guaranteed", "children": "queues", "maxapps": "maxapplications"}


class _ShapeError(Exception):
    def __init__(self, expected: str, suggestion: str = "") -> None:
        self.expected = expected
        self.suggestion = suggestion


def read_document(node: Node, report: Report) -> Document:
    document: Document | None = _attempt(_reader_of(Document), "the file", node, node.line, report)
    return document or Document(source=Source(damaged=True))


def report_repeats(node: Mapping, report: Report) -> None:
    for key in node.repeats:
        report.error(key.line, f"key {quote(key.text)} is repeated")


def _attempt(read: Reader, what: str, node: Node, line: int, report: Report) -> Any:
    """Return what was read, or None after reporting why not."""
    try:
        return read(node, report)
    except _ShapeError as error:
        message = f"{shorten(what)} must be {error.expected}, not {describe(node)}"
        report.error(line, message, error.suggestion)
        return None


@cache
def _readers(spec: type) -> dict[str, Reader]:
    hints = get_type_hints(spec)
    return {key: _reader_of(hint) for key, hint in hints.items() if key != "source"}


def _reader_of(hint: Any) -> Reader:
    if isinstance(hint, UnionType):
        return _reader_of(get_args(hint)[0])
    if get_origin(hint) is list:
        return partial(_specs, get_args(hint)[0])
    return _SIMPLE.get(hint) or partial(_spec, hint)


def _spec(spec: type[S], node: Node, report: Report) -> S:
    kind: type = spec
    readers = _readers(kind)
    if not isinstance(node, Mapping):
        first = next(iter(readers))
        word = node.text if isinstance(node, Scalar) and first in ("name", "type") else ""
        raise _ShapeError("a mapping", word and f"{{{first}: {word}}}")
    report_repeats(node, report)
    fields = {}
    damaged = False
    for key, child in node.values.items():
        line = node.key_lines[key]
        if key not in readers:
            _report_unknown(key, line, readers, report)
            damaged = True
        elif not is_null(child):
            value = _attempt(readers[key], key, child, line, report)
            if value is None:
                damaged = True
            else:
                fields[key] = value
    return spec(source=Source(node.line, node.key_lines, damaged), **fields)


def _report_unknown(key: str, line: int, known: dict[str, Reader], report: Report) -> None:
    other_word = _OTHER_WORDS.get(key.lower(), "")
    if meant := other_word if other_word in known else closest(key, known):
        report.error(line, f"unknown key {quote(key)}", meant)
    else:
        report.error(line, f"unknown key {quote(key)}; the keys here are {', '.join(known)}")


def _specs(spec: type[S], node: Node, report: Report) -> list[S]:
    if not isinstance(node, Sequence):
        raise _ShapeError('a list, each entry starting with "- "')
    items = [item for item in node.items if not is_null(item)]
    read = partial(_spec, spec)
    specs = []
    for item in items:
        inner = _about_queue(item, len(items), report) if spec is QueueSpec else report
        if value := _attempt(read, "each entry", item, item.line, inner):
            specs.append(value)
    return specs


def _about_queue(item: Node, siblings: int, report: Report) -> Report:
    name = item.values.get("name") if isinstance(item, Mapping) else None
    level = shorten(name.text.lower()) if isinstance(name, Scalar) else ""
    if not level:
        return report
    if not report.queue and siblings == 1 and level == "root":
        return report.about("root")
    return report.about(f"{report.queue or 'root'}.{level}")


def _text(node: Node, report: Report) -> str:
    if not isinstance(node, Scalar):
        raise _ShapeError("text")
    return node.text


def _boolean(node: Node, report: Report) -> bool:
    word = node.text.strip().lower() if isinstance(node, Scalar) else ""
    if word not in _TRUE + _FALSE:
        raise _ShapeError("true or false", closest(word, ("true", "false")))
    return word in _TRUE


def _number(node: Node, report: Report) -> float | None:
    if not isinstance(node, Scalar) or len(node.text) > 100:
        return None
    text = node.text.strip().replace("_", "")
    if _OCTAL.fullmatch(text):
        if int(text, 8) != int(text):
            report.warn(node.line, f"the leading zero makes {text} octal: it is {int(text, 8)}")
        return int(text, 8)
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    return float(text) if _FLOAT.fullmatch(text) and math.isfinite(float(text)) else None


def _count(node: Node, report: Report) -> int:
    number = _number(node, report)
    if number is None or not 0 <= number < 2**64:
        raise _ShapeError("a whole number, 0 or more")
    if number != int(number):
        report.warn(node.line, f"{number} is not a whole number, and counts as {int(number)}")
    return int(number)


def _weight(node: Node, report: Report) -> float:
    number = 0 if is_null(node) else _number(node, report)
    if number is None or number < 0:
        raise _ShapeError("a number, 0 or more")
    return float(number)


def _map(kind: type[TextMap | Weights], read: Reader, node: Node, report: Report) -> Any:
    if not isinstance(node, Mapping):
        raise _ShapeError("a mapping")
    report_repeats(node, report)
    result = kind()
    result.lines = node.key_lines
    for key, child in node.values.items():
        if (value := _attempt(read, key, child, node.key_lines[key], report)) is not None:
            result[key] = value
    return result


def _names(node: Node, report: Report) -> TextList:
    if not isinstance(node, Sequence):
        word = node.text if isinstance(node, Scalar) else ""
        raise _ShapeError("a list", word and ("['*']" if word == "*" else f"[{word}]"))
    names = TextList()
    names.lines = []
    for item in node.items:
        name = None if is_null(item) else _attempt(_text, "a name", item, item.line, report)
        if name is not None:
            names.append(name)
            names.lines.append(item.line)
    return names


_SIMPLE: dict[type, Reader] = {
    str: _text,
    bool: _boolean,
    int: _count,
    TextList: _names,
    TextMap: partial(_map, TextMap, _text),
    Weights: partial(_map, Weights, _weight),
}
