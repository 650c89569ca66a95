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


def end_of(last: Pod, start: float, gone_at: float | None) -> float | None:
    """`gone_at` is when this replica saw the pod end or go, if it did."""
    if last.finished is not None and (gone_at is None or last.finished <= gone_at + _MOST_SKEW):
        return max(last.finished, start)
    if gone_at is None:
        return None
    # A pod on a dead node can stay in the API for days after its grace period.
    return max(min(gone_at, last.deleted_at or gone_at), start)
