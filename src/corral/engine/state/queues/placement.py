"""Placement rules: which queue an application goes to."""

from collections.abc import Callable
from typing import NamedTuple

from corral.config.names import is_queue_name
from corral.config.values import Rule, RuleKind
from corral.engine.state.queues.queue import RECOVERY_PATH, Queue
from corral.engine.state.queues.tree import QueueTree
from corral.model.pods import Identity

FALLBACK_PATH = "root.default"
MAX_DEPTH = 64
"""Pods name their own queues, so the depth of those that they create needs a bound."""


class Applicant(NamedTuple):
    identity: Identity
    queue: str
    tag: Callable[[str], str]


class Placement(NamedTuple):
    path: str | None
    cause: str
    """The rule that matched, or why none did."""
    passed_over: str = ""
    """Why an earlier rule did not match, if its user would have expected it to."""


class _NoMatchError(Exception):
    pass


class _NotForThisPodError(_NoMatchError):
    """The rule is meant for other users, or for pods that say more."""


class _DrainingError(_NoMatchError):
    pass


def place(tree: QueueTree, rules: tuple[Rule, ...], applicant: Applicant) -> Placement:
    """Choose a queue without creating it."""
    causes, passed_over = [], ""
    for number, rule in enumerate(rules, start=1):
        title = f"rule {number} ({rule.kind}{' ' if rule.value else ''}{rule.value})"
        try:
            path = _evaluate(tree, rule, applicant)
            _check_open(tree, path, applicant.identity)
        except _NoMatchError as cause:
            causes.append(f"{title}: {cause}")
            if not passed_over and _is_surprise(rule, applicant, cause):
                passed_over = str(cause)
        else:
            return Placement(path, title, passed_over)
    if FALLBACK_PATH in tree.queues:
        try:
            _check_open(tree, FALLBACK_PATH, applicant.identity)
        except _NoMatchError as cause:
            causes.append(f"the default queue: {cause}")
        else:
            return Placement(FALLBACK_PATH, "the default queue, as no rule matched", passed_over)
    return Placement(None, f"no placement rule matched: {'; '.join(causes)}")


def _is_surprise(rule: Rule, applicant: Applicant, cause: _NoMatchError) -> bool:
    # Older admission controllers give every pod the fallback as its label.
    was_asked_for = rule.kind is RuleKind.PROVIDED and applicant.queue != FALLBACK_PATH
    return isinstance(cause, _DrainingError) or (
        was_asked_for and not isinstance(cause, _NotForThisPodError)
    )


def _evaluate(tree: QueueTree, rule: Rule, applicant: Applicant) -> str:
    if not rule.filter.admits(applicant.identity):
        raise _NotForThisPodError(f"its filter excludes user {applicant.identity.user}")
    path = _candidate(rule, applicant).lower()
    is_fixed = rule.kind is RuleKind.FIXED
    is_qualified = (path.startswith("root.") and rule.kind is not RuleKind.USER) or (
        is_fixed and path == "root"
    )
    if not is_qualified:
        parent = _evaluate(tree, rule.parent, applicant) if rule.parent else "root"
        path = f"{parent}.{path if is_fixed else path.replace('.', '_dot_')}"
    levels = path.split(".")
    if len(levels) > MAX_DEPTH or not all(map(is_queue_name, levels)):
        raise _NoMatchError(f"{path[:200]!r} is not a valid queue name")
    if not rule.create and path not in tree.queues:
        raise _NoMatchError(f"queue {path} does not exist, and the rule may not create it")
    return path


def _candidate(rule: Rule, applicant: Applicant) -> str:
    match rule.kind:
        case RuleKind.USER:
            return applicant.identity.user
        case RuleKind.FIXED:
            return rule.value
        case RuleKind.PROVIDED:
            if not applicant.queue:
                raise _NotForThisPodError("the pod names no queue")
            return applicant.queue
        case RuleKind.TAG:
            if not (value := applicant.tag(rule.value)):
                raise _NotForThisPodError("the tag is not set")
            return value


def _check_open(tree: QueueTree, path: str, who: Identity) -> None:
    if f"{path}.".startswith(f"{RECOVERY_PATH}."):
        raise _NoMatchError("the recovery queue takes no submissions")
    nearest = _nearest(tree, path)
    if not nearest.admits(who):
        groups = ", ".join(who.groups)
        raise _NoMatchError(f"no ACL of queue {path} admits user {who.user} (groups: {groups})")
    if nearest.draining:
        raise _DrainingError(f"queue {nearest.path} is draining")
    if nearest.path == path and not nearest.is_leaf:
        raise _NoMatchError(f"queue {path} is a parent queue")
    if nearest.path != path and nearest.is_leaf:
        raise _NoMatchError(f"queue {path} cannot be created below leaf queue {nearest.path}")


def _nearest(tree: QueueTree, path: str) -> Queue:
    while path not in tree.queues:
        path = path.rpartition(".")[0]
    return tree.queues[path]
