"""Volcano's `networkTopology`, of a whole PodGroup and of its subgroups."""

from msgspec import field

from corral.kube.decode.dialects.base import Count
from corral.kube.decode.wire import Wire, quote
from corral.model.topology import TIER, Locality, Slice

_TASK = "volcano.sh/task-spec"
_MOST_IGNORED = 5
_RUNS_OF_RANKS = (("volcano.sh/partition-id",), ("leaderworkerset.sigs.k8s.io/subgroup-index",))
"""The `matchLabelKeys` that are known to cut pods into runs of neighbouring ranks."""


class NetworkTopology(Wire):
    mode: str = ""
    highest_tier_allowed: Count | None = None
    highest_tier_name: str = ""


class _Selector(Wire):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Wire, ...] = ()


class SubGroupPolicy(Wire):
    sub_group_size: Count = 0
    min_sub_groups: Count = 0
    label_selector: _Selector = field(default_factory=_Selector)
    match_label_keys: tuple[str, ...] = ()
    network_topology: NetworkTopology | None = None


def read_network(wire: NetworkTopology | None, source: str) -> Locality | None:
    if wire is None:
        return None
    number, name = wire.highest_tier_allowed, wire.highest_tier_name
    if wire.mode not in ("", "hard", "soft"):
        cause = f"mode must be hard or soft, not {quote(wire.mode)}"
    elif name and number is not None:
        cause = "highestTierName cannot be combined with highestTierAllowed"
    else:
        level = name or f"{TIER}{1 if number is None else number}"
        if wire.mode == "soft":
            return Locality(preferred=level, source=source)
        return Locality(required=level, source=source)
    return Locality(source=source, flaw=f"{source}.{cause}")


def read_sub_groups(
    policies: tuple[SubGroupPolicy, ...],
) -> tuple[dict[str, Locality], tuple[str, ...]]:
    """Return what is asked for each task, or under no name for all pods, and what is ignored."""
    by_task: dict[str, Locality] = {}
    ignored = []
    for index, policy in enumerate(policies):
        path = f"spec.subGroupPolicy[{index}]"
        asked = read_network(policy.network_topology, f"{path}.networkTopology")
        if asked is None or asked.preferred:
            ignored.append(path)
            continue
        if policy.min_sub_groups:
            ignored.append(f"{path}.minSubGroups")
        selector = policy.label_selector
        task = selector.match_labels.get(_TASK, "")
        if selector.match_expressions or selector.match_labels.keys() - {_TASK}:
            task, cause = "", f"labelSelector can select only by {_TASK}"
        elif policy.match_label_keys not in _RUNS_OF_RANKS:
            cause = f"matchLabelKeys must be {' or '.join(key for (key,) in _RUNS_OF_RANKS)}"
        elif not policy.sub_group_size:
            cause = "subGroupSize is missing"
        elif task in by_task:
            cause = "labelSelector selects the pods of an earlier policy"
        else:
            cause = ""
        if flaw := asked.flaw or (cause and f"{path}.{cause}"):
            by_task[task] = Locality(scope=task, source=path, flaw=flaw)
        else:
            slices = (Slice(asked.required, policy.sub_group_size),)
            by_task[task] = Locality(slices=slices, scope=task, source=path)
    return by_task, tuple(ignored[:_MOST_IGNORED])
