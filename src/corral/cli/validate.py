"""`corral validate`. Output is plain text: nothing from the file is markup or a terminal escape."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from corral.cli.options import Repeated
from corral.cli.output import show
from corral.config.files import load_file
from corral.config.guarantees import promised, shortfalls
from corral.config.problems import ConfigError, Problem, printable, refusal
from corral.config.text import MAX_BYTES
from corral.config.values import Acl, Limit, Partition, QueueConfig, Rule, Template
from corral.model.policies import Namespace
from corral.model.resources import Amounts, add, format_resources, total


def validate(
    file: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    nodes: Repeated = (),
    kubeconfig: str | None = None,
) -> int:
    """Check a queues.yaml, ConfigMap manifests or Helm values, and print the queue tree.

    Exits 0 if the file is valid, even with warnings, and 1 if it is not.

    Parameters
    ----------
    file
        The file, or - for standard input.
    nodes
        Warn if guarantees exceed these nodes: manifests, or a CSV table. Can be repeated.
    kubeconfig
        Warn if guarantees exceed this live cluster. Nothing is written to it.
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
    capacity = dict(loaded.capacity)
    namespaces: list[Namespace] = []
    notes: list[str] = []
    if nodes or kubeconfig is not None:
        found, namespaces, notes = _read_cluster(nodes, kubeconfig)
        add(capacity, found)
    guaranteed = promised(loaded.configuration.partition, namespaces)
    short = shortfalls(guaranteed, capacity).values()
    warnings = (*loaded.warnings, *(Problem(message=message) for message in (*notes, *short)))
    _print_problems(name, (), warnings)
    for line in _describe(loaded.configuration.partition):
        _print(line)
    _print(f"Valid, with {_count(warnings, 'warning')}." if warnings else "Valid.")
    return 0


def _read(file: str) -> bytes:
    try:
        if file == "-":
            return sys.stdin.buffer.read(MAX_BYTES + 1)
        with Path(file).open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise refusal(f"cannot read the file: {error.strerror}") from None


def _read_cluster(
    files: Sequence[str], kubeconfig: str | None
) -> tuple[Amounts, list[Namespace], list[str]]:
    """Return the capacity, the namespaces and what was assumed. The imports are slow."""
    from corral.cli.live_cluster import read_cluster
    from corral.service import logs
    from corral.sim.inputs import load
    from corral.sim.inputs.problems import InputError, Notes

    logs.configure("console")
    notes = Notes()
    try:
        live = [] if kubeconfig is None else read_cluster(kubeconfig, None, ("Node", "Namespace"))
        cluster = load.load([], live=live)
        nodes = [*cluster.nodes.values(), *load.load_nodes(files, notes)]
    except InputError as error:
        sys.exit(f"error: {error}")
    capacity = total(node.allocatable for node in nodes)
    return capacity, list(cluster.namespaces.values()), notes.texts()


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
