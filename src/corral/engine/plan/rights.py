"""Whether a request may preempt at all, whoever its victims would be."""

from corral.engine.plan import laws
from corral.engine.reasons import Law, Unlawful
from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import needs_of
from corral.engine.state.holds import Holds
from corral.engine.state.pods import Request
from corral.engine.state.queues.queue import Queue


def bar(request: Request, cluster: Cluster, holds: Holds, *, enabled: bool) -> Unlawful | None:
    """Return the first law that keeps a request from preempting, apart from its delay."""
    leaf = request.owner.app.queue
    if request.is_daemon:
        limit = request.owner.lacks_quota(request.spec.request)
        return Unlawful(Law.USER_LIMIT, limit.title) if limit else None
    if not enabled:
        return Unlawful(Law.DISABLED)
    if not request.submission.may_preempt:
        return Unlawful(Law.POLICY_NEVER)
    needs, asked = needs_of(request), cluster.limits.asked(request, leaf)
    is_within = leaf.properties.preempts_within
    if is_within or laws.is_guaranteed(leaf, asked):
        # One kind of member can have affinity to another, which is not placed yet.
        rules = () if request.batches[1:] else (EvictionHelps.NEVER,)
        for batch in request.batches:  # These come first, as they do not change with usage.
            if not Fit(cluster, batch[0].spec).passing(*rules).any():
                return Unlawful(Law.NO_USE)
            if not all(pod.submission.may_preempt for pod in batch):
                return Unlawful(Law.MEMBER_POLICY_NEVER)
        for quota, need in needs.items():
            if not (is_within or isinstance(quota, Queue)) and quota.shortfall(need):
                return Unlawful(Law.USER_LIMIT, quota.title)
    if law := laws.disqualification(leaf, asked):
        return law
    own = (each for each in needs if each is leaf or not isinstance(each, Queue))
    kept = next((it for it in own if holds.keeping(request, it, needs[it])), None)
    return Unlawful(Law.QUOTA_HELD, kept.title) if kept else None
