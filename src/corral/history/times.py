"""When a pod used its room, by Kubernetes' own timestamps where it has them.

Those stay the same whichever replica looks, and however late.
"""

from corral.model.pods import Pod

_MOST_SKEW = 300.0
"""A kubelet's clock may be off by so much. A time beyond that is not believed."""


def start_of(spec: Pod, bound_at: float, now: float) -> float:
    """For a pod with a node. `bound_at` is when this replica saw it bound, or 0."""
    if spec.started is not None and spec.created - _MOST_SKEW <= spec.started <= now + _MOST_SKEW:
        return spec.started
    return spec.scheduled or bound_at or spec.created


def end_of(last: Pod, start: float, now: float, *, is_news: bool = True) -> float | None:
    """`is_news` says that this replica has just seen the pod end or go, and has not found it so."""
    if last.finished is not None and last.finished <= now + _MOST_SKEW:
        return max(last.finished, start)
    if not is_news:
        return None
    # A pod on a dead node can stay in the API for days after its grace period.
    return max(min(now, last.deleted_at or now), start)
