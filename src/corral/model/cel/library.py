"""The functions that Kubernetes adds to CEL, and the environment that holds them.

The CEL library has no opaque types, so quantities and versions travel as bytes: a tag, then a
canonical text, which makes `==` work.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import islice, pairwise
from typing import Any

import re2

from corral.model.quantity import MAX_AMOUNT, NANO, parse_quantity

_NUMBER = r"(0|[1-9][0-9]{0,18})"
_WORDS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_WORDS}))?)(?:\+{_WORDS})?")
_PADDED_NUMBER = re.compile(r"(?:^|\.)0[0-9]+(?:\.|$)")
_PATTERN_MEMORY = 128 * 1024


def quantity_value(nanos: int) -> bytes:
    return b"q%d" % nanos


def version_value(text: str) -> bytes:
    """Leave out the build, which no comparison heeds."""
    return b"v" + text.partition("+")[0].encode()


@lru_cache(maxsize=64)
def compile_pattern(pattern: str) -> Any:
    """Raises `ValueError`."""
    options = re2.Options()
    options.log_errors, options.max_mem = False, _PATTERN_MEMORY
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").partition(":")[0]
        raise ValueError(f"the regular expression {pattern[:40]!r} fails: {cause}") from None


def _quantity(text: str) -> bytes:
    return quantity_value(parse_quantity(text))


def _nanos(value: bytes | int) -> int:
    if isinstance(value, int):
        return value * NANO
    if value[:1] != b"q":
        raise ValueError("a quantity is needed")
    return int(value[1:])


def _is_integer(value: bytes) -> bool:
    whole, fraction = divmod(_nanos(value), NANO)
    return not fraction and abs(whole) <= MAX_AMOUNT


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not an integer")
    return _nanos(value) // NANO


def _semver(text: str, normalize: bool = False) -> bytes:
    if normalize:
        parts = [re.sub("^0+(?=[0-9])", "", each) for each in text.removeprefix("v").split(".", 2)]
        text = ".".join([*parts, "0", "0"][:3])
    match = _VERSION.fullmatch(text)
    if match is None or _PADDED_NUMBER.search(match[5] or ""):
        raise ValueError(f"{text[:40]!r} is not a semantic version")
    return version_value(text)


@lru_cache(maxsize=256)
def _precedence(value: bytes) -> tuple[Any, ...]:
    match = _VERSION.fullmatch(value[1:].decode()) if value[:1] == b"v" else None
    if match is None:
        raise ValueError("a semantic version is needed")
    words = match[5].split(".") if match[5] else []
    release = [(0, int(word)) if word.isdigit() else (1, word) for word in words]
    return int(match[2]), int(match[3]), int(match[4]), not words, release


def _compare(left: bytes, right: bytes) -> int:
    read: Callable[[bytes], Any] = _nanos if left[:1] == b"q" else _precedence
    first, second = read(bytes(left)), read(bytes(right))
    return int(first > second) - int(first < second)


def _succeeds(parse: Callable[..., bytes]) -> Callable[..., bool]:
    def check(*arguments: Any) -> bool:
        try:
            return bool(parse(*arguments))
        except ValueError:
            return False

    return check


def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    matches = compile_pattern(pattern).finditer(text)
    return [match[0] for match in islice(matches, limit if limit >= 0 else None)]


# By name: the signatures, and the code. A leading dot marks a method.
_FUNCTIONS: dict[str, tuple[list[str], Callable[..., Any]]] = {
    "quantity": (["STRING BYTES"], _quantity),
    "isQuantity": (["STRING BOOL"], _succeeds(_quantity)),
    "sign": (["BYTES INT"], lambda value: _compare(value, b"q0")),
    ".add": (
        ["BYTES BYTES BYTES", "BYTES INT BYTES"],
        lambda left, right: quantity_value(_nanos(left) + _nanos(right)),
    ),
    ".sub": (
        ["BYTES BYTES BYTES", "BYTES INT BYTES"],
        lambda left, right: quantity_value(_nanos(left) - _nanos(right)),
    ),
    ".isInteger": (["BYTES BOOL"], _is_integer),
    ".asInteger": (["BYTES INT"], _as_integer),
    ".asApproximateFloat": (["BYTES DOUBLE"], lambda value: _nanos(value) / NANO),
    "semver": (["STRING BYTES", "STRING BOOL BYTES"], _semver),
    "isSemver": (["STRING BOOL", "STRING BOOL BOOL"], _succeeds(_semver)),
    ".major": (["BYTES INT"], lambda value: _precedence(bytes(value))[0]),
    ".minor": (["BYTES INT"], lambda value: _precedence(bytes(value))[1]),
    ".patch": (["BYTES INT"], lambda value: _precedence(bytes(value))[2]),
    ".compareTo": (["BYTES BYTES INT"], _compare),
    ".isGreaterThan": (["BYTES BYTES BOOL"], lambda left, right: _compare(left, right) > 0),
    ".isLessThan": (["BYTES BYTES BOOL"], lambda left, right: _compare(left, right) < 0),
    ".find": (["STRING STRING STRING"], lambda text, pattern: "".join(_find_all(text, pattern, 1))),
    ".findAll": (["STRING STRING LIST", "STRING STRING INT LIST"], _find_all),
    ".isSorted": (["LIST BOOL"], lambda items: all(a <= b for a, b in pairwise(items))),
    ".sum": (["LIST DYN"], sum),
    ".min": (["LIST DYN"], min),
    ".max": (["LIST DYN"], max),
}
_EXTENSIONS = ("bindings", "lists", "optional", "sets", "strings", "two-var-comprehensions")


@cache
def environment() -> Any:
    # Imported here, as a cluster without claims should not pay for it.
    from cel_expr_python import cel

    def declare(name: str, signatures: list[str], code: Callable[..., Any]) -> Any:
        overloads = []
        for signature in signatures:
            *parameters, result = (getattr(cel.Type, each) for each in signature.split())
            overloads.append(
                cel.Overload(f"{name} {signature}", result, parameters, name[0] == ".", code)
            )
        return cel.FunctionDecl(name.lstrip("."), overloads)

    extensions = ", ".join(f"{{name: {name}}}" for name in _EXTENSIONS)
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(f"extensions: [{extensions}]"),
        variables={"device": cel.Type.DYN},
        functions=[declare(name, *entry) for name, entry in _FUNCTIONS.items()],
        options=cel.Options(enable_pratt_parser=True),  # The other can take seconds.
    )
