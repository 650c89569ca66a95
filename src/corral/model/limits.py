"""The most that one pod or gang may ask. Beyond it, judging that one would hold up all others.

Each function returns a clause that names the limit, or nothing.
"""

from functools import lru_cache

from corral.model.constraints import Constraints
from corral.model.gangs import MAX_MEMBERS, GangSpec, Template
from corral.model.selectors import Operator, Selector

MAX_RESOURCES = 64
MAX_TERMS = 64
MAX_BROAD_TERMS = 8
"""No index serves a selector that names no label's value, so it is matched against every pod."""
MAX_NODE_REQUIREMENTS = 1000
MAX_TASK_GROUPS = 256
MAX_MEMBER_TERMS = 100_000

_TERMS = "affinity and spread terms"


def peer_selectors(rules: Constraints) -> list[Selector]:
    """Return the selector of each term that looks at other pods, be it required or preferred."""
    terms, spreads = [*rules.affinity, *rules.anti_affinity], list(rules.spread)
    if wishes := rules.preferences:
        terms += (term for _, term in wishes.pods)
        spreads += wishes.spread
    return [term.pods.selector for term in terms] + [spread.selector for spread in spreads]


def pod_excess(rules: Constraints, resources: int) -> str:
    peers = peer_selectors(rules)
    broad = sum(all(it.operator is not Operator.IN for it in each.requirements) for each in peers)
    nodes = [rules.node_rules.selector, *(rules.node_rules.affinity or ())]
    nodes += (selector for _, selector in rules.preferences.nodes) if rules.preferences else ()
    requirements = sum(len(each.requirements) for each in nodes)
    return (
        _over(resources, "distinct resources", MAX_RESOURCES)
        or _over(len(peers), _TERMS, MAX_TERMS)
        or _over(broad, f"{_TERMS} that name no label's value", MAX_BROAD_TERMS)
        or _over(requirements, "requirements on nodes", MAX_NODE_REQUIREMENTS)
    )


@lru_cache(maxsize=64)
def gang_excess(gang: GangSpec) -> str:
    groups = gang.groups
    product = sum(each.min_member * len(peer_selectors(each.constraints)) for each in groups)
    resources = {name for each in groups for name in each.request}
    return (
        _over(sum(each.min_member for each in groups), "members", MAX_MEMBERS)
        or _over(len(groups), "task groups", MAX_TASK_GROUPS)
        or _over(product, f"{_TERMS} over all its members", MAX_MEMBER_TERMS)
        or next(filter(None, (pod_excess(each.constraints, len(resources)) for each in groups)), "")
    )


def role_excess(members: int, template: Template) -> str:
    product = members * len(peer_selectors(template.constraints))
    return _over(product, f"{_TERMS} over all its members", MAX_MEMBER_TERMS) or pod_excess(
        template.constraints, len(template.request)
    )


def _over(count: int, things: str, limit: int) -> str:
    return f"has {count} {things}, and the limit is {limit}" if count > limit else ""
