"""Remembered use: what queues and users have used, counting half as much after each half-life.

Use is constant between the starts and ends of pods, so a figure is advanced exactly and needs no
tick. Only pods that are bound, or being bound, count: held room and placeholders do not.

Siblings are compared by their *level*: the logarithm of the figure, with its decay taken out again.
All decay alike, so that changes no order. But an idle sibling's level is then constant, and a busy
one's only grows, so a level that was taken earlier is still a lower bound.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

from corral.engine.state.pods import BINDING, BOUND, TrackedPod, running_since
from corral.engine.state.timers import Timers
from corral.model.resources import Amounts, Totals, add

if TYPE_CHECKING:
    from corral.engine.state.queues.queue import Queue
    from corral.engine.state.queues.tree import QueueTree

FORESIGHT = 5.0
"""Levels are read this far ahead, so that equal siblings take turns within one instant."""
FORGOTTEN_AFTER = 30
"""Half-lives of idleness."""
MAX_IDLE = 10_000

Subject = tuple[str, str | None]
"""A queue's path, and for one of its users, their name."""
Seconds = dict[str, float]
"""By resource: amount times seconds."""


class Past:
    """The figures of one subject."""

    __slots__ = ("halflife", "rate", "seconds", "since")

    def __init__(self, halflife: float, seconds: Seconds, since: float) -> None:
        self.halflife, self.seconds, self.since = halflife, seconds, since
        self.rate: Totals = {}

    def at(self, when: float) -> Seconds:
        elapsed = max(when - self.since, 0)
        left, weight = 2 ** (-elapsed / self.halflife), self.weight(elapsed)
        figures = {name: amount * left for name, amount in self.seconds.items()}
        for name, amount in self.rate.items():
            figures[name] = figures.get(name, 0) + amount * weight
        return figures

    def weight(self, seconds: float) -> float:
        """Return what one unit counts for, if it has been in use for the last so many seconds."""
        mean_life = self.halflife / math.log(2)
        return -math.expm1(-seconds / mean_life) * mean_life

    def advance(self, now: float) -> None:
        if now > self.since:
            self.seconds, self.since = self.at(now), now


class Recollection(NamedTuple):
    """All the figures, as of one time. Each has its half-life."""

    time: float
    figures: dict[Subject, tuple[float, Seconds]]


class PastUse:
    def __init__(self, timers: Timers) -> None:
        self._timers = timers
        self.is_on = False
        """Whether any queue has ever had a half-life."""
        self.version = 0
        """Changes when something is learnt that a restart could not learn from the pods."""
        self.counted: dict[TrackedPod, tuple[Amounts, list[Past]]] = {}
        self._pasts: dict[Subject, Past] = {}
        self._recalled_at = -math.inf
        self._tidy_at = MAX_IDLE

    def count(self, pod: TrackedPod) -> None:
        """Follow a change to whether a pod runs, to its size, or to its queue."""
        now, (old_bill, before) = self._timers.now, self.counted.pop(pod, ({}, []))
        runs = pod.state in (BINDING, BOUND) and pod.tenant is not None and not pod.placeholder
        after = self._pasts_of(pod) if runs else []
        if after and after == before and pod.bill == old_bill:
            self.counted[pod] = old_bill, before
            return
        for past in before:
            past.advance(now)
            add(past.rate, old_bill, -1)
        # A pod that is found running is counted from its start, or from the last checkpoint.
        start = max(running_since(pod), self._recalled_at) if pod.state is BOUND else now
        for past in after:
            past.advance(now)
            add(past.rate, pod.bill)
            for name, amount in pod.bill.items() if start < now and past not in before else ():
                past.seconds[name] = past.seconds.get(name, 0) + amount * past.weight(now - start)
        if after:
            self.counted[pod] = pod.bill, after
        self.version += bool(before)
        if len(self._pasts) > self._tidy_at:
            self._tidy()

    def level(self, queue: "Queue", user: str | None, capacity: Amounts) -> float:
        if (past := self._pasts.get((queue.path, user))) is None:
            return -math.inf
        when = past.since
        if past.rate:
            when = self._timers.now + min(FORESIGHT, past.halflife / 1000)
        share = _dominant(past.at(when), queue, capacity)
        return math.log2(share) + when / past.halflife if share else -math.inf

    def read(
        self, queue: "Queue", user: str | None, capacity: Amounts, now: float
    ) -> tuple[Seconds, float]:
        """Return the figures, and the steady share of its entitlement that they are equal to."""
        if (past := self._pasts.get((queue.path, user))) is None:
            return {}, 0.0
        seconds = past.at(now)
        return seconds, _dominant(seconds, queue, capacity) / past.weight(math.inf)

    def configure(self, tree: "QueueTree") -> None:
        """Follow new half-lives. The figures of queues that are absent are left to decay."""
        for subject, past in list(self._pasts.items()):
            path, user = subject
            above = path.rpartition(".")[0] if user is None else path
            if not (halflife := tree.properties_at(above).halflife):
                del self._pasts[subject]
                self.version += 1
            elif halflife != past.halflife:
                past.advance(self._timers.now)
                past.halflife = halflife
        for queue in tree.queues.values() if self.is_on else ():
            for app in queue.applications:
                for pod in app.pods:
                    self.count(pod)

    def recollection(self, now: float) -> Recollection:
        """The most recently used come first."""
        pasts = sorted(self._pasts.items(), key=lambda it: (not it[1].rate, -it[1].since))
        kept = ((subject, past) for subject, past in pasts if not _is_forgotten(past, now))
        return Recollection(now, {subject: (it.halflife, it.at(now)) for subject, it in kept})

    def recall(self, stored: Recollection) -> None:
        """Start afresh from a checkpoint. `configure` must follow."""
        self._recalled_at = time = min(stored.time, self._timers.now)
        self._pasts = {
            subject: Past(halflife, dict(seconds), time)
            for subject, (halflife, seconds) in stored.figures.items()
        }
        self.counted.clear()

    def _pasts_of(self, pod: TrackedPod) -> list[Past]:
        account = pod.owner.account
        leaf, pasts = account.queue, []
        subjects: list[tuple[Subject, Queue]] = [((leaf.path, account.identity.user), leaf)]
        subjects += (((it.path, None), it.parent) for it in leaf.lineage if it.parent)
        for subject, above in subjects:
            if halflife := above.properties.halflife:
                if subject not in self._pasts:
                    self._pasts[subject] = Past(halflife, {}, self._timers.now)
                pasts.append(self._pasts[subject])
        return pasts

    def _tidy(self) -> None:
        idle = [subject for subject, past in self._pasts.items() if not past.rate]
        for subject in sorted(idle, key=lambda it: -self._pasts[it].since)[MAX_IDLE:]:
            del self._pasts[subject]
        self._tidy_at = len(self._pasts) + MAX_IDLE


def _dominant(seconds: Seconds, queue: "Queue", capacity: Amounts) -> float:
    wholes = queue.entitlement
    return max(
        (
            amount / whole
            for name, amount in seconds.items()
            if (whole := wholes.get(name) or capacity.get(name))
        ),
        default=0.0,
    )


def _is_forgotten(past: Past, now: float) -> bool:
    return not past.rate and now - past.since > FORGOTTEN_AFTER * past.halflife
