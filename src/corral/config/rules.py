"""Placement rules: their filters, and whether the paths of `fixed` rules can ever be used."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from corral.config.document import FilterSpec, QueueSpec, RuleSpec, TextList
from corral.config.expressions import compile_expression
from corral.config.names import is_group_name, is_queue_name, is_user_name
from corral.config.problems import Report, closest, quote
from corral.config.values import NameList, Rule, RuleFilter, RuleKind

_SPECIAL = re.compile(r"[\^$*+?()\[{}|]")
_TAGS = (
    "namespace",
    "namespace.parentqueue",
    "namespace.resourcequota",
    "namespace.resourceguaranteed",
    "namespace.resourcemaxapps",
    "imagePullSecrets",
    "application.create.force",
    "yunikorn.apache.org/task-groups",
    "yunikorn.apache.org/schedulingPolicyParameters",
    "yunikorn.apache.org/creationTime",
)
_KINDS = tuple(kind.value for kind in RuleKind)


@dataclass(frozen=True, slots=True)
class Placement:
    rules: tuple[Rule, ...]
    creates_in: frozenset[str]
    """The configured parents in which the rules are known to create queues."""
    creates_anywhere: bool


def read_rules(specs: list[RuleSpec], root: QueueSpec, report: Report) -> Placement:
    queues = dict(_walk(root, "root")) if specs else {}
    rules = []
    creates_in = set()
    anywhere = False
    for spec in specs:
        errors_before = len(report.errors)
        rules.append(_read_rule(spec, report))
        chain = _innermost_first(spec)
        if len(report.errors) > errors_before or any(link.source.damaged for link in chain):
            continue
        deepest = _check_path(chain, queues, report)
        if spec.create:
            creates_in.add(deepest)
            anywhere = anywhere or any(map(_takes_any_path, chain))
    return Placement(tuple(rules), frozenset(creates_in), anywhere)


def _walk(queue: QueueSpec, path: str) -> Iterable[tuple[str, QueueSpec]]:
    yield path, queue
    for child in queue.queues:
        yield from _walk(child, f"{path}.{child.name[:80].lower()}")


def _innermost_first(spec: RuleSpec) -> list[RuleSpec]:
    return [*_innermost_first(spec.parent), spec] if spec.parent else [spec]


def _takes_any_path(spec: RuleSpec) -> bool:
    kind = spec.name.lower()
    return kind == "provided" or (kind == "tag" and spec.value.lower() != "namespace")


def _is_qualified(value: str) -> bool:
    return value == "root" or value.startswith("root.")


def _read_rule(spec: RuleSpec, report: Report) -> Rule:
    name, value = spec.name.lower(), spec.value.lower()
    if name not in _KINDS:
        if name or not spec.source.damaged:
            fault = f"unknown placement rule {quote(spec.name)}" if name else "a rule needs a name"
            message = f"{fault}: use provided, user, tag or fixed"
            report.error(spec.line("name"), message, closest(name, _KINDS))
    elif name in ("provided", "user"):
        if value:
            report.warn(spec.line("value"), f"value has no effect in a {name} rule")
    elif not value:
        if not spec.source.damaged:
            report.error(spec.line(), f"a {name} rule needs a value")
    elif name == "fixed":
        _check_fixed_value(spec, value, report)
    elif value not in map(str.lower, _TAGS):
        message = f"no application has the tag {quote(spec.value)}, so the rule never matches"
        report.warn(spec.line("value"), message, closest(value, _TAGS))
    return Rule(
        kind=RuleKind(name) if name in _KINDS else RuleKind.PROVIDED,
        create=spec.create,
        value=value,
        filter=_read_filter(spec.filter, report),
        parent=_read_rule(spec.parent, report) if spec.parent else None,
    )


def _check_fixed_value(spec: RuleSpec, value: str, report: Report) -> None:
    line = spec.line("value")
    if not all(map(is_queue_name, value.split("."))):
        report.error(line, f"{quote(spec.value)} is not a valid queue path")
    elif _is_qualified(value) and spec.parent:
        report.error(line, f"{quote(spec.value)} is a full path, so the rule cannot have a parent")
    elif value.startswith("root") and not _is_qualified(value):
        report.warn(line, f"{quote(spec.value)} is a relative name; YuniKorn takes it for a path")


def _check_path(chain: list[RuleSpec], queues: dict[str, QueueSpec], report: Report) -> str:
    """Check the path that a chain's leading fixed rules spell. Return its deepest real queue."""
    fixed = []
    for link in chain:
        if link.name.lower() != "fixed":
            break
        fixed.append(link)
    if not fixed:
        return "root"
    path = ".".join(link.value.lower() for link in fixed)
    path = path if _is_qualified(fixed[0].value.lower()) else f"root.{path}"
    deepest, capitals = "root", False
    for level in path.split(".")[1:]:
        if not (child := queues.get(f"{deepest}.{level}")):
            break
        deepest, capitals = f"{deepest}.{level}", capitals or child.name != level
    queue = queues[deepest]
    is_parent = queue.parent or bool(queue.queues)
    create, whole, line = chain[-1].create, len(fixed) == len(chain), fixed[-1].line("value")
    # YuniKorn checks neither a rule spelt `Fixed` nor one that would create a queue it overlooks.
    fatal = all(link.name == "fixed" for link in fixed) and not (capitals and create)
    if len(chain) > 1 and chain[0].value.lower() == "root":
        message = 'the parent "root" puts queues in root; YuniKorn puts them in root.root'
        report.warn(chain[0].line("value"), message)
    if deepest == path and whole:
        if is_parent:
            message = f"the fixed rule names {path}, a parent queue, which takes no applications"
            report.fault(fatal and queue.parent, line, message)
    elif not is_parent:
        if not queue.source.damaged:
            message = f"the rule needs a queue below {deepest}, a leaf: give it parent: true"
            report.fault(fatal, line, message)
    elif deepest != path and not (create and fixed[-1].create):
        message = f"queue {quote(path)} does not exist, and the rule lacks create: true"
        nearby = (f"{deepest}.{child.name.lower()}" for child in queue.queues[:200])
        report.fault(fatal and not create, line, message, closest(path, nearby, 0.85))
    return deepest


def _read_filter(spec: FilterSpec, report: Report) -> RuleFilter:
    kind = spec.type.lower()
    if kind not in ("", "allow", "deny"):
        message = f"a filter's type must be allow or deny, not {quote(spec.type)}"
        report.error(spec.line("type"), message, closest(kind, ("allow", "deny")))
    elif kind == "deny" and spec.type != kind:
        report.warn(spec.line("type"), f"{quote(spec.type)} denies; YuniKorn reads it as allow")
    return RuleFilter(
        deny=kind == "deny",
        users=_read_names("user", spec.users, is_user_name, report),
        groups=_read_names("group", spec.groups, is_group_name, report),
    )


def _read_names(
    kind: str, names: TextList, is_name: Callable[[str], bool], report: Report
) -> NameList:
    if len(names) == 1 and _SPECIAL.search(names[0]):
        try:
            return NameList(expression=names[0], search=compile_expression(names[0]))
        except ValueError as error:
            report.error(names.lines[0], str(error), f".{names[0]}" * names[0].startswith("*"))
            return NameList()
    for index, name in enumerate(names):
        if not is_name(name):
            message = f"{quote(name)} is not a valid {kind} name, and matches nobody"
            if _SPECIAL.search(name):
                message += ": only a list of one entry can be a regular expression"
            report.fault(len(names) == 1, names.lines[index], message)
    return NameList(
        names=tuple(filter(is_name, names)),
        dropped=tuple(name for name in names if not is_name(name)),
    )
