"""Reads the syntax tree of an expression, which the CEL library shows only as a protocol buffer.

The few fields needed are read by hand, to save a dependency on protobuf and on CEL's schema. The
numbers are those of `cel/expr/syntax.proto`.
"""

from typing import NamedTuple


class Constant(NamedTuple):
    value: int | str | None
    """None for a kind whose value does not bear on the cost."""
    length: int = 0


class Name(NamedTuple):
    name: str


class Select(NamedTuple):
    operand: "Syntax"
    field: memoryview
    """A view of the buffer, so that the field can be renamed in place."""


class Call(NamedTuple):
    function: str
    arguments: "list[Syntax]"
    """A method's receiver comes first."""


class Collection(NamedTuple):
    """A list, or a map with its keys and values."""

    members: "list[Syntax]"


class Loop(NamedTuple):
    """What the macros, such as `all`, `map` and `cel.bind`, expand to."""

    variables: list[str]
    over: "Syntax"
    accumulator: str
    start: "Syntax"
    condition: "Syntax"
    step: "Syntax"
    result: "Syntax"


Syntax = Constant | Name | Select | Call | Collection | Loop
_NAMESPACES = frozenset(map(Name, ("lists", "optional", "sets", "strings")))
_NOTHING = memoryview(b"")


def read_syntax(serialized: bytearray) -> Syntax:
    """Read a `ParsedExpr` that is wrapped in an `Any`."""
    parsed = _fields(memoryview(serialized))[2][0]
    return _expression(_fields(parsed)[2][0])


def _expression(message: memoryview) -> Syntax:
    kind, (body,) = max(_fields(message).items(), key=lambda field: field[0])
    fields = _fields(body)

    def text(number: int) -> str:
        return str(fields.get(number, [_NOTHING])[0], "utf-8")

    def children(*numbers: int) -> list[Syntax]:
        return [_expression(each) for number in numbers for each in fields.get(number, ())]

    match kind:
        case 3 if 3 in fields:
            return Constant(_varint(fields[3][0], 0)[0])
        case 3 if 6 in fields:
            return Constant(text(6), len(fields[6][0]))
        case 3:
            return Constant(None, len(body))
        case 4:
            return Name(text(1))
        case 5:
            return Select(children(1)[0], fields[2][0])
        case 6:
            target, arguments = children(1), children(3)
            if target and isinstance(target[0], Name) and target[0] in _NAMESPACES:
                return Call(f"{target[0].name}.{text(2)}", arguments)
            return Call(text(2), target + arguments)
        case 7:
            return Collection(children(1))
        case 8:
            entries = map(_fields, fields.get(2, ()))
            parts = (part for entry in entries for part in entry.get(3, []) + entry[4])
            return Collection(list(map(_expression, parts)))
    over, start, condition, step, result = children(2, 4, 5, 6, 7)
    return Loop([text(1), text(8)], over, text(3), start, condition, step, result)


def _fields(message: memoryview) -> dict[int, list[memoryview]]:
    fields: dict[int, list[memoryview]] = {}
    end = 0
    while end < len(message):
        number, wire_type = divmod(message[end], 8)  # No field number here needs a second byte.
        if wire_type == 2:
            length, start = _varint(message, end + 1)
            end = start + length
        else:
            start = end + 1
            end = _varint(message, start)[1] if wire_type == 0 else start + 8
        fields.setdefault(number, []).append(message[start:end])
    return fields


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    """Return the number at an offset, and the offset after it."""
    value = shift = 0
    while (byte := message[at]) > 127:
        value, shift, at = value | (byte - 128) << shift, shift + 7, at + 1
    return value | byte << shift, at + 1
