"""`corral validate`. Output is plain text: nothing from the file is markup or a terminal escape."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from corral.cli.output import show
from corral.config.files import load_file
from corral.config.problems import ConfigError, Problem, printable, refusal
from corral.config.text import MAX_BYTES
from corral.config.values import Acl, Limit, Partition, QueueConfig, Rule, Template
from corral.model.resources import format_resources


def validate(file: Annotated[str, Parameter(allow_leading_hyphen=True)], /) -> int:
    """Check a queues.yaml, ConfigMap manifests or Helm values, and print the queue tree.

    Exits 0 if the file is valid, even with warnings, and 1 if it is not.

    Parameters
    ----------
    file
        The file, or - for standard input.
    """
    name = "<stdin>" if file == "-" else file
    try:
        loaded = load_file(_read(file), installable=True)
    except ConfigError as error:
        _print_problems(name, error.problems, error.warnings)
        _print(
            f"Not valid: {_count(error.problems, 'error')}, {_count(error.warnings, 'warning')}."
        )
        return 1
    _print_problems(name, (), loaded.warnings)
    for line in _describe(loaded.configuration.partition):
        _print(line)
    _print(f"Valid, with {_count(loaded.warnings, 'warning')}." if loaded.warnings else "Valid.")
    return 0


def _read(file: str) -> bytes:
    try:
        if file == "-":
            return sys.stdin.buffer.read(MAX_BYTES + 1)
        with Path(file).open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise refusal(f"cannot read the file: {error.strerror}") from None


def _print(line: str) -> None:
    show(printable(line))


def _count(problems: tuple[Problem, ...], noun: str) -> str:
    return f"{len(problems)} {noun}{'' if len(problems) == 1 else 's'}"


def _print_problems(name: str, errors: tuple[Problem, ...], warnings: tuple[Problem, ...]) -> None:
    """Errors stand last, where they are seen."""
    for severity, problems in (("warning", warnings), ("error", errors)):
        for problem in problems:
            _print(f"{problem.place_in(name)}: {severity}: {replace(problem, line=0)}")
    if errors or warnings:
        _print("")


def _describe(partition: Partition) -> Iterator[str]:
    yield from _tree(partition.root, "", "")
    yield ""
    yield "Placement rules:"
    for number, rule in enumerate(partition.rules, start=1):
        yield f"  {number}. {_rule(rule)}"
    yield ""


def _tree(queue: QueueConfig, branch: str, indent: str) -> Iterator[str]:
    fancy = (sys.stdout.encoding or "").lower().startswith("utf")
    fork, last, bar = ("├─ ", "└─ ", "│  ") if fancy else ("|- ", "`- ", "|  ")
    kind = " (parent)" if queue.is_parent and not queue.children else ""
    yield f"{branch}{queue.name}{kind}"
    for detail in _details(queue):
        yield f"{indent}{bar if queue.children else '   '}  {detail}"
    for child in queue.children:
        is_last = child is queue.children[-1]
        below = indent + ("   " if is_last else bar)
        yield from _tree(child, indent + (last if is_last else fork), below)


def _details(queue: QueueConfig) -> Iterator[str]:
    yield from _quotas(queue)
    for label, acl in (("submit", queue.submit_acl), ("admin", queue.admin_acl)):
        if acl != Acl():
            yield f"{label}: {'everybody' if acl.everybody else _who(acl)}"
    for limit in queue.limits:
        yield f"limit for {_who(limit)}: {'; '.join(_quotas(limit))}"
    if queue.template:
        yield f"dynamic children: {'; '.join(_quotas(queue.template))}"


def _quotas(holder: QueueConfig | Template | Limit) -> Iterator[str]:
    if not isinstance(holder, Limit) and holder.guaranteed:
        yield f"guaranteed {format_resources(holder.guaranteed)}"
    if holder.max_resources:
        yield f"max {format_resources(holder.max_resources)}"
    if holder.max_applications:
        yield f"max applications {holder.max_applications}"
    if not isinstance(holder, Limit):
        yield from (f"{key}={value}" for key, value in sorted(holder.properties.items()))


def _who(holder: Acl | Limit) -> str:
    lists = (("users", holder.users), ("groups", holder.groups))
    return " and ".join(f"{kind} {', '.join(sorted(names))}" for kind, names in lists if names)


def _rule(rule: Rule) -> str:
    text = f"{rule.kind} {rule.value}".strip() + (", create" if rule.create else "")
    for kind, names in (("users", rule.filter.users), ("groups", rule.filter.groups)):
        if names:
            listed = f"matching {names.expression}" if names.expression else ", ".join(names.names)
            text += f", {'deny' if rule.filter.deny else 'allow'} {kind} {listed}"
    return f"{text}, under ({_rule(rule.parent)})" if rule.parent else text
