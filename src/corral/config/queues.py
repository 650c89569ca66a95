"""Parses and validates `queues.yaml`.

The text becomes a tree (`tree`), the tree a typed `Document` (`reader`), and each partition of
that a `Partition` (here, with `hierarchy` and `rules`). Every stage reports what it finds and goes
on. A file that works on YuniKorn is never refused: what only Corral objects to is a warning.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from corral.config.amounts import read_weights
from corral.config.document import Document, PartitionSpec, QueueSpec, Source
from corral.config.hierarchy import read_tree
from corral.config.problems import ConfigError, Problem, Report, closest, quote, refusal
from corral.config.reader import read_document
from corral.config.rules import read_rules
from corral.config.text import decode
from corral.config.tree import Mapping, Node, documents, is_null
from corral.config.values import DEFAULT_PARTITION, Partition, Resolver

DEFAULT_QUEUES = """\
partitions:
  - name: default
    placementrules:
      - name: tag
        value: namespace
        create: true
    queues:
      - name: root
        submitacl: "*"
"""
_CHECKSUM_ENTRY = re.compile(rb"checksum: .{0,64}", re.DOTALL)
_UNSET = Partition(root=DEFAULT_PARTITION.root)


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueFile:
    partition: Partition
    document: Document
    checksum: str
    """For display. It skips part of the text, so equal checksums do not prove equal queues."""
    warnings: tuple[Problem, ...]


def parse_queues(text: str | bytes) -> QueueFile:
    """Return the queues of a valid file, or the default ones if it is empty.

    Raises `ConfigError`, with every error found.
    """
    decoded = decode(text)
    if not decoded:
        text = decoded = DEFAULT_QUEUES
    report = Report.new()
    document = read_document(_first_document(documents(decoded), report), report)
    partition = _read_partitions(document, report)
    warnings = report.close()
    assert partition is not None
    raw = text if isinstance(text, bytes) else text.encode()
    checksum = hashlib.sha256(_CHECKSUM_ENTRY.sub(b"", raw, count=1)).hexdigest().upper()
    return QueueFile(partition=partition, document=document, checksum=checksum, warnings=warnings)


def _first_document(nodes: Iterator[Node], report: Report) -> Node:
    first = next(nodes, None)
    if first is None or is_null(first):
        raise refusal("there are no partitions: the first YAML document is blank or only comments")
    if isinstance(first, Mapping) and {"kind", "data"} <= first.values.keys():
        raise refusal("this is a whole manifest; only the text of its queues.yaml belongs here", 1)
    try:
        line = next((node.line for node in nodes if not is_null(node)), 0)
    except ConfigError as error:
        if not isinstance(first, Mapping):
            raise  # What looked like a document was the start of this fault.
        line = error.problems[0].line
    if line:
        report.warn(line, "this is ignored: only the first YAML document is read")
    return first


def _read_partitions(document: Document, report: Report) -> Partition | None:
    """Check every partition, and return the one that Kubernetes uses."""
    specs = document.partitions
    partitions: dict[str, Partition] = {}
    for spec in specs:
        if spec.name.lower() in ("", "default"):
            spec.name = "default"
        line = spec.line("name")
        if spec.name.lower() in partitions:
            report.error(line, f"partition {quote(spec.name)} is defined twice, ignoring case")
        elif spec.name != "default" and len(specs) > 1:
            report.warn(line, f"partition {quote(spec.name)} has no effect: only default is used")
        elif spec.name != "default":
            message = f"partition {quote(spec.name)} serves as default; YuniKorn would not use it"
            report.warn(line, message, "default")
        partitions[spec.name.lower()] = _read_partition(spec, report)
    if len(partitions) == 1:
        return partitions.popitem()[1]
    if "default" not in partitions and (specs or not report.errors):
        report.error(document.line("partitions"), "there is no partition named default")
    return partitions.get("default")


def _read_partition(spec: PartitionSpec, report: Report) -> Partition:
    root = _settle_root(spec, report)
    placement = read_rules(spec.placementrules, root, report)
    quota_preemption = bool(spec.preemption.quotapreemptionenabled)
    sorting = spec.nodesortpolicy
    if sorting.type not in ("", "fair", "binpacking"):
        message = f"the node sort type must be fair or binpacking, not {quote(sorting.type)}"
        report.error(sorting.line("type"), message, closest(sorting.type, ("fair", "binpacking")))
    return Partition(
        root=read_tree(root, placement, quota_preemption, report),
        rules=placement.rules or _UNSET.rules,
        binpacking=sorting.type == "binpacking",
        weights=read_weights(sorting.resourceweights, report) or _UNSET.weights,
        preemption=spec.preemption.enabled is not False,
        quota_preemption=quota_preemption,
        resolver=_read_resolver(spec, report),
    )


def _settle_root(spec: PartitionSpec, report: Report) -> QueueSpec:
    """Give the partition a single root that carries its limits, in the document too."""
    if spec.queues is None and not spec.source.damaged:
        report.error(spec.line("queues"), "a partition needs queues")
    queues = spec.queues or []
    if len(queues) == 1 and queues[0].name.lower() == "root":
        root = queues[0]
    else:
        source = Source(spec.line("queues"), {"limits": spec.line("limits")})
        root = QueueSpec(name="root", queues=queues, source=source)
        for queue in queues:
            if queue.name.lower() == "root":
                message = "root has siblings, so it becomes root.root; indent them to nest them"
                report.warn(queue.line("name"), message)
    root.parent = True
    spec.queues = [root]
    if spec.limits and root.limits and spec.limits != root.limits:
        report.error(spec.line("limits"), "the partition's limits and root's must be identical")
    root.limits = root.limits or spec.limits
    return root


def _read_resolver(spec: PartitionSpec, report: Report) -> Resolver:
    resolver = spec.usergroupresolver
    try:
        return Resolver(resolver.type)
    except ValueError:
        message = f"unknown resolver {quote(resolver.type)}: a user's only group is their own name"
        report.warn(resolver.line("type"), message, closest(resolver.type, ("os", "ldap")))
        return Resolver.USER_NAME
