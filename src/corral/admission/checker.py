"""A program that judges a change to one ConfigMap: a `Change` in, a `Verdict` out, as JSON.

Parsing a large file takes seconds. A thread would share the interpreter with pod reviews, and could
not be stopped.
"""

import sys

import msgspec

from corral.admission.policy import load_policy
from corral.config.configmaps import DEFAULTS, ConfigMapData, load_configuration
from corral.config.problems import ConfigError, Problem


class Content(msgspec.Struct, rename="camel"):
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


class Change(msgspec.Struct):
    name: str
    new: Content
    old: Content
    other: Content
    """The map that is not being changed."""


class Verdict(msgspec.Struct):
    errors: list[str]
    warnings: list[str]


def judge(change: Change) -> Verdict:
    errors, warnings = _problems(change, change.new)
    # If both maps are broken, neither could be mended while the other's faults counted against it.
    if errors and all(error.config_map != change.name for error in errors):
        errors_before, _ = _problems(change, change.old)
        if set(errors) <= set(errors_before):
            errors, warnings = [], errors + warnings
    return Verdict(list(map(str, errors)), list(map(str, warnings)))


def _problems(change: Change, content: Content) -> tuple[list[Problem], list[Problem]]:
    pair = (content, change.other) if change.name == DEFAULTS else (change.other, content)
    defaults, configs = (ConfigMapData(each.data, each.binary_data) for each in pair)
    errors: list[Problem] = []
    try:
        warnings = load_configuration(defaults, configs).warnings
    except ConfigError as error:
        errors, warnings = list(error.problems), error.warnings
    try:
        load_policy(defaults, configs)
    except ConfigError as error:
        errors += [problem for problem in error.problems if problem not in errors]
        refused = {problem.key for problem in error.problems}
        warnings = tuple(warning for warning in warnings if warning.key not in refused)
    return errors, list(warnings)


if __name__ == "__main__":
    _change = msgspec.json.decode(sys.stdin.buffer.read(), type=Change)
    sys.stdout.buffer.write(msgspec.json.encode(judge(_change)))
