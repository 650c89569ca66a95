"""The configuration: what is in force, what is written and pending, and what is wrong with it."""

from collections.abc import Iterable

from corral.config.problems import Problem
from corral.config.written import Written, queues_key
from corral.web.api.notices import status
from corral.web.api.parameters import Nothing
from corral.web.api.replies.scheduler import Config, ConfigWarning, HealthCheck, PendingChange
from corral.web.context import Context

_FAULTS = {
    "stale": ("API server", "Whether the scheduler follows the cluster"),
    "refused": ("Configuration", "Whether the ConfigMaps are valid"),
}
"""Only here: a liveness probe may read YuniKorn's health route, and a restart cures neither."""


async def config(context: Context, query: Nothing) -> Config:
    """The configuration in force, changes that are pending or refused, and the health checks."""
    checks = [HealthCheck(*check) for check in await context.health.result()]
    for notice in (await status(context, query)).notices:
        if notice.kind in _FAULTS:
            checks.append(HealthCheck(*_FAULTS[notice.kind], False, notice.title))
    configuration, written = context.view.configuration, written_in(context)
    settings = dict(written.in_force)
    own, next_key = f"{configuration.options.policy_group}.yaml", queues_key(written.keys)
    queues, next_queues = settings.pop(own, ""), written.keys.get(next_key, "")
    return Config(
        time=context.clock(),
        checksum=configuration.checksum,
        queues=queues,
        settings=settings,
        warnings=warnings(context),
        health=checks,
        errors=_problems(written.errors),
        pending=[
            PendingChange(key, written.in_force.get(key), written.keys.get(key))
            for key in written.pending
            if key not in (own, next_key)
        ],
        pending_queues=None if next_queues == queues else next_queues,
        queues_key=next_key,
        written=written.time,
        hot_refresh=configuration.options.hot_refresh,
    )


def written_in(context: Context) -> Written:
    keys = context.view.configuration.keys
    return context.written() or Written(keys, keys, context.started)


def warnings(context: Context) -> list[ConfigWarning]:
    of_cluster = [ConfigWarning(text, "", 0) for text in context.cluster_warnings()]
    return _problems(context.view.configuration.warnings) + of_cluster


def _problems(problems: Iterable[Problem]) -> list[ConfigWarning]:
    return [ConfigWarning(str(each), each.key, each.line) for each in problems]
