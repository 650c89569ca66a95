"""Logs what became of writes: every one at debug, and failures at a limited rate."""

import logging
import time

import structlog

from corral.engine.actions import BindPod, EvictPod, Write
from corral.engine.events import Outcome, WriteFinished

QUIET_SECONDS = 5.0

log = structlog.get_logger()
_levels = logging.getLogger(__name__)  # Asking this is far cheaper than a call that logs nothing.


class WriteLog:
    def __init__(self) -> None:
        # By kind of failure: when it may next be logged, and how often it has been passed over.
        self._failures: dict[tuple[type[Write], Outcome], tuple[float, int]] = {}

    def add(self, write: Write, answer: WriteFinished) -> None:
        if answer.outcome is not Outcome.DONE and is_failure(write, answer):
            kind, now = (type(write), answer.outcome), time.monotonic()
            quiet_until, unlogged = self._failures.get(kind, (now, 0))
            if now >= quiet_until:
                self._failures[kind] = (now + QUIET_SECONDS, 0)
                log.warning("write failed", **_details(write, answer), others_since_last=unlogged)
                return
            self._failures[kind] = (quiet_until, unlogged + 1)
        if _levels.isEnabledFor(logging.DEBUG):
            log.debug("write finished", **_details(write, answer))


def is_failure(write: Write, answer: WriteFinished) -> bool:
    """Pods do get deleted, and a budget that refuses an eviction is doing its job."""
    if answer.outcome is Outcome.REFUSED:
        return not isinstance(write, EvictPod)
    return answer.outcome is not Outcome.GONE and not answer.awaits_turn


def _details(write: Write, answer: WriteFinished) -> dict[str, str]:
    details = {
        "write": type(write).__name__,
        "pod": f"{write.pod.namespace}/{write.pod.name}",
        "node": (answer.node or write.node) if isinstance(write, BindPod) else "",
        "outcome": answer.outcome.name.lower(),
        "cause": answer.message,
    }
    return {key: value for key, value in details.items() if value}
