"""Keeps the configuration in force: the last content of the ConfigMaps that was wholly valid."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

import structlog

from corral.config.configmaps import CONFIGS, ConfigMapData, load_configuration, merged_keys
from corral.config.problems import ConfigError, Problem
from corral.config.values import Configuration
from corral.config.written import Written, keys_in_force, queues_key
from corral.kube.client import Client
from corral.kube.event_poster import EventPoster
from corral.kube.watches import ConfigMapWatch
from corral.service.lifecycle import wait_out

T = TypeVar("T")

_MOST_LOGGED = 20

log = structlog.get_logger()


class ConfigKeeper:
    """Calls `apply` with each new valid configuration, while `watch.run()` runs.

    If the first is invalid, that run raises `ConfigError`. A later one is refused whole, and so
    is one for which `check` raises `ConfigError`.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        poster: EventPoster,
        *,
        check: Callable[[Configuration], None],
        apply: Callable[[Configuration], Awaitable[None]],
    ) -> None:
        self.watch = ConfigMapWatch(client, namespace, self._changed)
        self.valid: bool | None = None
        """Whether the ConfigMaps were valid when last read, once they have been."""
        self.written: Written | None = None
        self.reloads = {"applied": 0, "refused": 0}
        self.posts_refusals = False
        """A standby leaves that to the leader."""
        self._namespace = namespace
        self._poster = poster
        self._check = check
        self._apply = apply
        self._running: Configuration | None = None
        self._at_start: Mapping[str, str] = {}

    async def _changed(self, defaults: ConfigMapData | None, configs: ConfigMapData | None) -> None:
        errors = await self._reload(defaults, configs)
        assert self._running is not None
        keys = await _in_thread(partial(merged_keys, defaults, configs))
        if self.written is None:
            self._at_start = keys
        in_force = keys_in_force(self._running.keys, self._at_start)
        # With hot refresh off, or another policy group, a restart would read what no reload has.
        if not errors and (keys != self._running.keys or queues_key(keys) != queues_key(in_force)):
            try:
                loaded = await _in_thread(partial(load_configuration, defaults, configs))
                self._check(loaded.configuration)
            except ConfigError as error:
                errors, self.valid = error.problems, False
                log.error("the next start would refuse the configuration", cause=str(errors[0]))
        self.written = Written(keys, in_force, time.time(), errors)

    async def _reload(
        self, defaults: ConfigMapData | None, configs: ConfigMapData | None
    ) -> tuple[Problem, ...]:
        """Return the errors for which it was refused."""
        previous = self._running
        try:
            loaded = await _in_thread(
                partial(load_configuration, defaults, configs, running=previous)
            )
            self._check(loaded.configuration)
        except ConfigError as error:
            if previous is None:
                raise
            self._refuse(error)
            return error.problems
        self._running = configuration = loaded.configuration
        if configuration != previous:
            await self._apply(_with_environment(configuration))
            log.info(
                "configuration reloaded" if previous else "configuration loaded",
                namespace=self._namespace,
                checksum=configuration.checksum,
            )
        for warning in loaded.warnings:
            log.warning("configuration warning", problem=str(warning))
        self.valid = True
        if previous is not None:
            self.reloads["applied"] += 1
        return ()

    def _refuse(self, error: ConfigError) -> None:
        self.valid = False
        self.reloads["refused"] += 1
        problems = [str(problem) for problem in error.problems[:_MOST_LOGGED]]
        if (more := len(error.problems) - _MOST_LOGGED) > 0:
            problems.append(f"and {more} more")
        cause = "; ".join(problems)
        log.error("configuration refused; the previous one stays in force", cause=cause)
        if not self.posts_refusals:
            return
        for name in sorted({problem.config_map or CONFIGS for problem in error.problems}):
            self._poster.post_on(
                "ConfigMap",
                self._namespace,
                name,
                self.watch.uid(name),
                "ConfigurationRefused",
                f"The previous configuration stays in force: {cause}",
                warning=True,
            )


def _with_environment(configuration: Configuration) -> Configuration:
    if os.environ.get("DISABLE_RESERVATION", "").lower() not in ("1", "t", "true"):
        return configuration
    return replace(configuration, options=replace(configuration.options, reservations=False))


async def _in_thread(load: Callable[[], T]) -> T:
    """A large file takes seconds to parse. A thread cannot be cancelled, so this waits for it."""
    with ThreadPoolExecutor(1, "configuration") as pool:
        result = asyncio.get_running_loop().run_in_executor(pool, load)
        result.add_done_callback(asyncio.Future.exception)  # Seen, even if we are cancelled.
        await wait_out(result)
    return result.result()
