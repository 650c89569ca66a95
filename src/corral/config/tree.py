"""YAML as a tree of literal text with line numbers.

The tree is built from the parser's events with a stack of our own. PyYAML's composer would
recurse without bound, and it refuses a redefined anchor, which Go's parser allows. An alias
shares its node but is charged that node's full size and height, so whoever walks the tree
afterwards does bounded work, at a bounded depth.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from corral.config.problems import ConfigError, quote, refusal

MAX_DEPTH = 200
MAX_VALUES = 1_000_000
_CHARACTERS_PER_VALUE = 64

_Parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_ESCAPE = re.compile(r"\\(?:\\|(u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))")
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(slots=True)
class Scalar:
    line: int
    text: str
    """Empty for a null."""
    plain: bool = True
    """Written without quotes or a tag."""
    null: bool = False
    literal: bool = False
    """A `|` block, whose lines are those of the file from the next one on."""


@dataclass(slots=True)
class Sequence:
    line: int
    items: list["Node"]


@dataclass(slots=True)
class Mapping:
    """Merge keys are already applied."""

    line: int
    values: dict[str, "Node"]
    key_lines: dict[str, int]
    repeats: tuple[Scalar, ...] = ()
    """Keys that appeared again. The first value stands."""


Node = Scalar | Sequence | Mapping


def is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.null


def describe(node: Node) -> str:
    if isinstance(node, Scalar):
        return quote(node.text)
    return "a list" if isinstance(node, Sequence) else "a mapping"


def documents(text: str) -> Iterator[Node]:
    """Yield each document, reading no further than asked. Raises `ConfigError`."""
    if found := _FORBIDDEN.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise refusal(f"YAML does not allow the character U+{ord(found[0]):04X}", line)
    parser = _Parser(_join_surrogates(text) if text.lstrip().startswith("{") else text)
    try:
        yield from _compose(parser)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    finally:
        parser.dispose()


def _join_surrogates(text: str) -> str:
    """JSON escapes an emoji as two halves, which YAML refuses."""
    return _ESCAPE.sub(lambda match: json.loads(f'"{match[0]}"') if match[1] else match[0], text)


@dataclass(slots=True)
class _Open:
    """A list or a mapping whose end has not been seen."""

    line: int
    anchor: str | None
    values_before: int
    children: list[Node] = field(default_factory=list)
    height: int = 1


def _compose(parser: Any) -> Iterator[Node]:
    stack: list[_Open] = []
    anchors: dict[str, tuple[Node, int, int]] = {}
    values = 0
    node: Node
    while (event := parser.get_event()) is not None:
        kind = type(event)
        line = event.start_mark.line + 1
        if kind is yaml.ScalarEvent:
            node, anchor, height = _scalar(event, line), event.anchor, 0
            size = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            values += size
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            stack.append(_Open(line, event.anchor, values))
            values += 1
            if len(stack) > MAX_DEPTH:
                raise _too_deep(line)
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            done = stack.pop()
            is_list = kind is yaml.SequenceEndEvent
            node = Sequence(done.line, done.children) if is_list else _mapping(done)
            anchor, size, height = done.anchor, values - done.values_before, done.height
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise refusal(f"alias {quote(event.anchor)} has no finished anchor above it", line)
            anchor, (node, size, height) = None, anchors[event.anchor]
            values += size
            if len(stack) + height > MAX_DEPTH:
                raise _too_deep(line)
        else:
            continue
        if values > MAX_VALUES:
            raise refusal(f"more than the limit of {MAX_VALUES:,} values, counting aliases", line)
        if anchor:
            anchors[anchor] = node, size, height
        if not stack:
            yield node
            continue
        parent = stack[-1]
        parent.children.append(node)
        if height >= parent.height:
            parent.height = height + 1


def _scalar(event: Any, line: int) -> Scalar:
    plain = not event.style and event.tag is None
    if (plain and event.value in _NULLS) or event.tag == "tag:yaml.org,2002:null":
        return Scalar(line, "", null=True)
    return Scalar(line, event.value, plain, False, event.style == "|")


def _mapping(done: _Open) -> Mapping:
    mapping = Mapping(done.line, {}, {})
    merged: list[Node] = []
    repeats: list[Scalar] = []
    for key, value in zip(done.children[::2], done.children[1::2], strict=True):
        if not isinstance(key, Scalar):
            message = f"a key must be text, not {describe(key)}; if this is a template, render it"
            raise refusal(message, key.line)
        if key.text == "<<" and key.plain:
            merged += value.items if isinstance(value, Sequence) else [value]
        elif key.text in mapping.values:
            repeats.append(key)
        else:
            mapping.values[key.text] = value
            mapping.key_lines[key.text] = key.line
    for source in merged:
        if not isinstance(source, Mapping):
            raise refusal(f"<< merges mappings, not {describe(source)}", source.line)
        repeats += source.repeats
        for name, value in source.values.items():
            mapping.values.setdefault(name, value)
            mapping.key_lines.setdefault(name, source.key_lines[name])
    mapping.repeats = tuple(repeats)
    return mapping


def _too_deep(line: int) -> ConfigError:
    return refusal(f"nested deeper than the limit of {MAX_DEPTH} levels", line)


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> ConfigError:
    line = error.problem_mark.line + 1 if error.problem_mark else 0
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and meets its own limit first.
        return _too_deep(line)
    message = f"invalid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        message += f" {error.context}"
    source = "".join(text.split("\n", line)[line - 1 : line])
    if re.match(r" *\t", source):
        message += "; indent with spaces, not tabs"
    elif re.search(r"[:\[,-] *\*(?!\w)", source):
        message += '; write a star in quotes, as "*"'
    elif source.startswith("```"):
        message += "; remove the Markdown fence"
    elif source.lstrip().startswith("//") or text.startswith("//"):
        message += "; a comment starts with #"
    elif found := re.search("[\N{NO-BREAK SPACE}\u2018\u2019\u201c\u201d]", text):
        where = text.count("\n", 0, found.start()) + 1
        message += f"; line {where} has a {unicodedata.name(found[0]).lower()}"
    return refusal(message, line)
