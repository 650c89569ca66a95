"""Which user and group limits apply to an account."""

from corral.config.values import WILDCARD, Limit
from corral.engine.state.queues.queue import Queue
from corral.engine.state.queues.quotas import Account, Quota


def link_quotas(account: Account) -> None:
    """Work out an account's quotas, making those of its user and group as needed."""
    lineage, user = account.queue.lineage, account.identity.user
    account.group = group = _charged_group(account)
    quotas: list[Quota] = []
    for queue in lineage:
        if limit := queue.user_limits.get(user) or queue.user_limits.get(WILDCARD):
            quotas.append(_quota(queue, "user", user, limit))
        if group is not None and (limit := queue.group_limits.get(group)):
            quotas.append(_quota(queue, "group", group, limit))
    account.quotas = [*quotas, *lineage]
    account.limited = [quota for quota in account.quotas if quota.max]
    account.maxima = {}
    for quota in account.limited:
        for resource, most in quota.max.items():
            account.maxima.setdefault(resource, []).append((quota, most))
    account.sums = [account.used, *(quota.used for quota in account.quotas)]
    account.capped = any(quota.max_apps for quota in account.quotas)


def _charged_group(account: Account) -> str | None:
    for queue in account.queue.lineage:
        for group in queue.group_limits:  # In the file's order, where the wildcard comes last.
            if group == WILDCARD or group in account.identity.groups:
                return group
    return None


def _quota(queue: Queue, kind: str, name: str, limit: Limit) -> Quota:
    quota = queue.member_quotas.get((kind, name))
    if quota is None:
        quota = queue.member_quotas[kind, name] = Quota(f"{kind} {name} in queue {queue.path}")
        quota.max = limit.max_resources
        quota.max_apps = limit.max_applications
    return quota
