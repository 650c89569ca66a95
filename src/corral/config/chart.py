"""Helm values, as Corral's chart reads them.

`values.schema.json` is a copy of the chart's, since an installed package has no chart beside it.
A test keeps the two the same, and others compare our verdicts with Helm's.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from corral.config.problems import Report, closest, quote, shorten
from corral.config.tree import Mapping, Node, Scalar, Sequence, describe, is_null

if TYPE_CHECKING:
    from jsonschema import ValidationError

_OLDER_SETTINGS = {
    "configuration": "queues.yaml",
    "placeHolderImage": "service.placeholderImage",
    **{
        f"admissionController.{kind}Namespaces": f"admissionController.filtering.{kind}Namespaces"
        for kind in ("process", "bypass", "label", "noLabel")
    },
}
# Helm reads YAML 1.1 as Go's parser does.
_BOOLEANS = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_WHOLE = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[oO]?[0-7]{1,22})")
_DECIMAL = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]{1,300}(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]{1,2})?")
_TYPE_NAMES = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "object": "a mapping",
    "string": "text",
}


@cache
def _schema() -> dict[str, Any]:
    schema: dict[str, Any] = json.loads((files(__package__) / "values.schema.json").read_bytes())
    return schema


def has_a_value(top: Mapping, besides: Iterable[str] = ()) -> bool:
    """Whether a mapping has a key that the chart knows, in any case."""
    known = {key.lower() for key in _schema()["properties"]}.difference(besides)
    return any(key.lower() in known for key in top.values)


def older_settings(values: Mapping) -> Iterator[tuple[str, str, int, Scalar]]:
    """Yield the values that become keys of `yunikorn-defaults`: name, key, line and text."""
    for name, key in _OLDER_SETTINGS.items():
        line, node = _find(values, name.split("."))
        if isinstance(node, Scalar) and not node.null:
            yield name, key, line, node


def as_text(node: Scalar) -> str:
    """What the chart puts in a ConfigMap: `yes` becomes `true`, and `1e3` becomes `1000`."""
    value = _typed(node)
    return value if isinstance(value, str) else json.dumps(value)


def check(values: Mapping, report: Report) -> None:
    """Report what the chart would refuse, and warn about what it would ignore."""
    from jsonschema import Draft7Validator  # Slow to import, and most files need none of it.

    plain = _typed(values)
    for error in Draft7Validator(_schema()).iter_errors(plain):
        _report(error, values, report)
    for path in _ignored(_schema(), plain):
        report.warn(_find(values, path)[0], f"{_dotted(path)} has no effect")
    ingress, image = (_fields(plain.get(key)) for key in ("ingress", "image"))
    if ingress.get("enabled") is True and not ingress.get("hosts"):
        report.error(
            _find(values, ["ingress", "enabled"])[0], "ingress.enabled needs ingress.hosts"
        )
    name = str(image.get("repository")).rpartition("/")[2]
    if "yunikorn" in name and "corral" not in name:
        message = "image.repository is YuniKorn's image, and is ignored: name your build of Corral"
        report.warn(_find(values, ["image", "repository"])[0], message)
    if str(image.get("tag")).startswith("scheduler-"):
        report.warn(_find(values, ["image", "tag"])[0], "image.tag has no effect")


def _fields(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _typed(node: Node) -> Any:
    if isinstance(node, Mapping):
        return {key: _typed(value) for key, value in node.values.items()}
    if isinstance(node, Sequence):
        return [_typed(item) for item in node.items]
    if node.null:
        return None
    if not node.plain or node.text.startswith("_"):
        return node.text
    digits = node.text.replace("_", "")
    if _WHOLE.fullmatch(digits):
        return int(digits, 8 if digits.lstrip("+-").isdigit() else 0)
    if _DECIMAL.fullmatch(digits):
        return int(number) if (number := float(digits)).is_integer() else number
    return _BOOLEANS.get(node.text, node.text)


def _find(top: Mapping, path: Iterable[str | int]) -> tuple[int, Node | None]:
    """Return a value and its line. One that is absent has the line of the nearest above it."""
    line = top.line
    node: Node = top
    for step in path:
        if isinstance(node, Mapping) and isinstance(step, str) and step in node.values:
            line, node = node.key_lines[step], node.values[step]
        elif isinstance(node, Sequence) and isinstance(step, int):
            node = node.items[step]
            line = node.line
        else:
            return line, None
    return line, node


def _dotted(path: Iterable[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{shorten(step)}" for step in path)
    return "".join(steps).removeprefix(".")


def _ignored(schema: dict[str, Any], values: object) -> Iterator[list[str]]:
    for key, value in _fields(values).items():
        rule = schema.get("properties", {}).get(key, {})
        if value and rule.get("$ref") == "#/definitions/ignored":
            yield [key]
        elif rule:
            yield from ([key, *rest] for rest in _ignored(rule, value))


def _report(error: "ValidationError", values: Mapping, report: Report) -> None:
    path = list(error.absolute_path)
    line, node = _find(values, path)
    assert node is not None
    # Helm lays mappings over the chart's defaults, where null removes a value. Lists replace them.
    has_defaults = all(isinstance(step, str) for step in path)
    if error.validator == "additionalProperties":
        known = _fields(error.schema)["properties"]
        for key in _fields(error.instance).keys() - known.keys():
            message = f"the chart has no value {quote(_dotted([*path, key]))}"
            report.error(_find(values, [*path, key])[0], message, closest(key, known))
    elif error.validator == "required" and has_defaults:
        return
    elif is_null(node) and has_defaults:
        if path[-1] in _rule_at(path[:-1]).get("required", ()):
            report.error(line, f"{_dotted(path)} needs a value: leave it out to get the default")
    elif path[:1] != ["yunikornDefaults"] or error.validator != "type":  # Reported as it is read.
        report.error(line, f"{_dotted(path)} {_complaint(error, node)}")


def _rule_at(path: Iterable[str | int]) -> dict[str, Any]:
    rule = _schema()
    for step in path:
        rule = rule.get("properties", {}).get(step, {})
    return rule


def _complaint(error: "ValidationError", node: Node) -> str:
    wanted: Any = error.validator_value
    found = "null" if is_null(node) else describe(node)
    match error.validator:
        case "type":
            kinds = [wanted] if isinstance(wanted, str) else wanted
            names = " or ".join(_TYPE_NAMES[kind] for kind in kinds if kind != "null")
            if "string" in kinds and isinstance(node, Scalar) and not node.null:
                return f"must be {names}: put {shorten(node.text)} in quotes"
            return f"must be {names}, not {found}"
        case "enum":
            return f"must be one of {', '.join(wanted)}, not {found}"
        case "minimum" | "maximum":
            bound = "least" if error.validator == "minimum" else "most"
            return f"must be at {bound} {wanted}, not {found}"
        case "not":
            return f"must not list {wanted['contains']['const']}"
    return f"is refused: {shorten(error.message)}"
