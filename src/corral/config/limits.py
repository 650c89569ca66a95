"""User and group limits: the rules within one queue, and against its ancestors' limits."""

from collections import ChainMap
from dataclasses import dataclass

from corral.config.amounts import Written, check_within, read_amounts, tightest, to_resources
from corral.config.document import LimitSpec, QueueSpec, TextList
from corral.config.names import is_group_name, is_user_name
from corral.config.problems import Report, quote
from corral.config.values import WILDCARD, Limit


@dataclass(frozen=True, slots=True)
class Bound:
    resources: Written
    applications: int
    queue: str


Bounds = ChainMap[tuple[str, str], Bound]
"""What the queues above allow, by `user` or `group` and name."""


def read_limits(
    queue: QueueSpec, queue_max: Written, above: Bounds, report: Report
) -> tuple[tuple[Limit, ...], Bounds]:
    """Return a queue's limits, and the bounds on those of its descendants."""
    if not queue.limits:
        return (), above
    limits = []
    here: dict[tuple[str, str], Bound] = {}
    seen: dict[str, set[str]] = {"user": set(), "group": set()}
    for spec in queue.limits:
        amounts = read_amounts(spec.maxresources, report)
        _check_entry(spec, amounts, queue, queue_max, report)
        for kind, names in (("user", spec.users), ("group", spec.groups)):
            _check_names(kind, names, seen[kind], report)
            for name in names:
                named = above.get((kind, name))
                if bound := named or above.get((kind, WILDCARD)):
                    whose = f"{kind} {quote(name if named else WILDCARD)}"
                    _check_bound(spec, amounts, bound, whose, report)
                resources = tightest(amounts, named.resources) if named else amounts
                here[kind, name] = Bound(resources, spec.maxapplications, report.queue)
        limits.append(
            Limit(
                users=tuple(spec.users),
                groups=tuple(spec.groups),
                max_resources=to_resources(amounts),
                max_applications=spec.maxapplications,
            )
        )
    return tuple(limits), above.new_child(here)


def _check_entry(
    spec: LimitSpec, amounts: Written, queue: QueueSpec, queue_max: Written, report: Report
) -> None:
    if not spec.source.damaged:
        if not spec.users and not spec.groups:
            report.error(spec.line(), "a limit needs users or groups")
        if not spec.maxresources and not spec.maxapplications:
            report.error(spec.line(), "a limit needs maxresources or a positive maxapplications")
    if amounts and amounts.keys() >= spec.maxresources.keys() and not any(amounts.values()):
        report.error(spec.line("maxresources"), "maxresources needs an entry above zero")
    if 0 < queue.maxapplications < spec.maxapplications:
        report.error(
            spec.line("maxapplications"),
            f"the limit's maxapplications {spec.maxapplications} "
            f"is above the queue's, {queue.maxapplications}",
        )
    check_within(
        amounts,
        queue_max,
        report,
        what="the limit's",
        bound_is="the queue's max",
        line=spec.maxresources,
        fatal=queue.name != "root",  # YuniKorn ignores the resources of a nested `root`.
    )


def _check_names(kind: str, names: TextList, seen: set[str], report: Report) -> None:
    is_name = is_user_name if kind == "user" else is_group_name
    for index, name in enumerate(names):
        line = names.lines[index]
        if name != WILDCARD and not is_name(name):
            report.error(line, f"{quote(name)} is not a valid {kind} name")
        elif name in seen:
            report.error(line, f"{kind} {quote(name)} appears twice in this queue's limits")
        elif WILDCARD in seen:
            report.error(line, f'{kind} {quote(name)} must come before {kind} "*"')
        elif name == WILDCARD and kind == "group" and not seen:
            report.error(line, 'group "*" needs a limit for a named group before it')
        seen.add(name)


def _check_bound(
    spec: LimitSpec, amounts: Written, bound: Bound, whose: str, report: Report
) -> None:
    bound_is = f"the limit for {whose} in {bound.queue}"
    check_within(
        amounts,
        bound.resources,
        report,
        what="the limit's",
        bound_is=bound_is,
        line=spec.maxresources,
    )
    if 0 < bound.applications < spec.maxapplications:
        report.error(
            spec.line("maxapplications"),
            f"the limit's maxapplications {spec.maxapplications} "
            f"is above {bound_is}, {bound.applications}",
        )
    elif bound.applications and not spec.maxapplications and not spec.source.damaged:
        report.error(
            spec.line(),
            f"the limit needs maxapplications, since {bound_is} sets it to {bound.applications}",
        )
