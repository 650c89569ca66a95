"""Reasons as the clauses that pods' conditions and explanations share."""

from corral.engine import reasons
from corral.engine.explain import controls
from corral.engine.explain.wording import moment
from corral.engine.reasons import Law, NoVictims, Objection, Reason
from corral.engine.rules.fit import Fit
from corral.engine.state.queues.quotas import Quota
from corral.model.gangs import MAX_MEMBERS
from corral.model.quantity import format_amount
from corral.model.resources import Amounts

MAX_REASONS = 8

_LAWS = {
    Law.DISABLED: "preemption is disabled",
    Law.POLICY_NEVER: "its preemptionPolicy is Never",
    Law.MEMBER_POLICY_NEVER: "a member's preemptionPolicy is Never",
    Law.DELAY: "the preemption delay of {} has not passed",
    Law.USER_LIMIT: "that would not lift the limit of {}",
    Law.NO_GUARANTEE: "{} has no guarantee for what it requests",
    Law.PAST_GUARANTEE: "it would take {} past its guarantee",
    Law.IS_FENCE: "{} is a fence",
    Law.AT_MAXIMUM: "{} is at its maximum",
    Law.NO_USE: "no eviction would make it fit",
    Law.OWN_QUEUE: "pods of its own queue are exempt",
    Law.NOT_LOWER: "too little of its own queue runs at a lower priority",
    Law.FENCED_OFF: "pods outside {} are fenced off",
    Law.DISABLED_THERE: "preemption is disabled in other queues",
    Law.SHARED_GUARANTEE: "other queues share its guarantee",
    Law.WITHIN_GUARANTEES: "other queues are within their guarantees",
    Law.HIGHER_PRIORITY: "other pods have a higher priority",
    Law.WOULD_FALL_BELOW: "other queues would fall below their guarantees",
    Law.HELD: "a node is reserved for a pod that it does not outrank",
    Law.QUOTA_HELD: "the quota of {} is held for a gang that it does not outrank",
}


def objection(it: Objection) -> str:
    match it:
        case reasons.Unlawful(law, limit):
            return _LAWS[law].format(limit)
        case reasons.TooYoung(limit, until):
            return f"the minimum run time of {limit} shields its pods until {moment(until)}"
        case reasons.BudgetSpent(namespace, name):
            return f"disruption budget {namespace}/{name} allows no more"
        case reasons.BudgetsOverlap(first, second):
            return f"disruption budgets {first} and {second} cover the same pod"
        case reasons.EvictionRefused(answer):
            return f"an eviction was refused ({answer})"
    raise TypeError(it)


def no_victims(it: NoVictims) -> str:
    causes = ", and ".join(sorted(map(objection, it.objections))) or _LAWS[Law.NO_USE]
    return f"It cannot preempt: {'there is no room for its whole gang, as ' * it.for_gang}{causes}"


def gang_obstacle(reason: Reason) -> str:
    """Finish a sentence that starts with a gang's title."""
    match reason:
        case reasons.Stopped(control):
            return f"waits, as {controls.state(control)}"
        case reasons.GroupAbsent(is_readable=True):
            return "does not exist"
        case reasons.GroupAbsent():
            return "does not exist for Corral: its kind is not installed, or may not be listed"
        case reasons.GroupFlawed(detail):
            return f"is not valid: {detail}"
        case reasons.GroupTooLarge(members):
            return f"has {members} members, and the limit is {MAX_MEMBERS}"
        case reasons.MembersAbsent(present, needed, role):
            return f"has {present} of the {needed} pods that it needs{role and f' as {role}'}"
        case reasons.BehindGang(holder):
            return f"lacks room, and waits for its turn behind {holder}"
        case reasons.NeverFits(placeable, needed, beside_others):
            only = f"only {placeable} of its {needed} members would fit"
            if beside_others:
                return f"holds nothing: {only} beside the pods of DaemonSets and other schedulers"
            return f"cannot start and holds nothing: {only} even if the nodes were empty"
        case reasons.ExceedsLimit(limit, resource, needed, maximum):
            wanted, most = format_amount(resource, needed), format_amount(resource, maximum)
            cause = f"it needs {resource} {wanted}, but the maximum of {limit} is {most}"
            return f"cannot start and holds nothing: {cause}"
    return ""


def is_impossible(reason: Reason | None) -> bool:
    """Whether no pod's departure would help."""
    if isinstance(reason, reasons.NeverFits):
        return not reason.beside_others
    return isinstance(reason, reasons.ExceedsLimit)


def shortage(quota: Quota, resource: str, request: Amounts, ahead: int = 0) -> str:
    used, most, wanted, claimed = (
        format_amount(resource, amount)
        for amount in (quota.used.get(resource, 0), quota.max[resource], request[resource], ahead)
    )
    # One wording whether or not anybody is ahead, so that only the figures ever differ.
    return (
        f"{quota.title} has no {resource} quota left for a request of {wanted}: "
        f"{used} used and {claimed} wanted by pods ahead, of a maximum of {most}"
    )


def no_slots(quota: Quota) -> str:
    return f"{quota.title} is at its limit of {quota.max_apps} running applications"


def held_quota(reason: reasons.HeldQuota) -> str:
    return f"the quota that {reason.limit} has left is held for {reason.holder}"


def no_nodes(fit: Fit) -> str:
    """Say why a pod fits nowhere. The order does not depend on the figures."""
    count = fit.cluster.nodes.count
    if not count:
        return "the cluster has no nodes"
    parts = []
    for _, counts in fit.verdicts():
        parts += [f"{counts[reason]} {reason}" for reason in sorted(counts)[:MAX_REASONS]]
        if len(counts) > MAX_REASONS:
            parts.append(f"{len(counts) - MAX_REASONS} more such reasons")
    if not parts:
        return "a node has just become available"
    return f"0 of {count} nodes are available: {'; '.join(parts)}"
