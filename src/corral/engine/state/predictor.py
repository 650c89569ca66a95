"""Predicts how long a pod will run from the latest runs of its like.

A run is filed under several keys, from the exact to the coarse, and the first key that has any
run answers. Keys are digests, so the memory has a fixed size whatever users write, and a
checkpoint of it names nobody.
"""

import math
import re
from collections import OrderedDict
from collections.abc import Hashable
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from corral.engine.state.pods import TrackedPod
from corral.model.pods import Pod
from corral.model.resources import Resources

MAX_KEYS = 8000
RUNS_KEPT = 2

# A word of a name, without its number. What Kubernetes generates has no vowels, and never matches.
_WORD = re.compile(r"(?<![a-z0-9])(?![b-df-hj-np-tv-xz24-9]{5})([a-z]+)[0-9]*(?![a-z0-9])")

Memory = dict[str, tuple[float, ...]]
"""The latest figures under each key. The key that was written longest ago comes first."""


class _Entry(NamedTuple):
    figures: tuple[float, ...]
    since: float = -math.inf
    """When the first run of the last figure ended. Those that had started by then count with it."""


class Predictor:
    def __init__(self) -> None:
        self.version = 0
        """Changes whenever it learns something."""
        self._entries: OrderedDict[str, _Entry] = OrderedDict()

    def predict(self, pod: TrackedPod) -> float | None:
        """Return the longest of the latest like runs, or None if there were none."""
        for key in _keys(pod) if self._entries else ():
            if entry := self._entries.get(key):
                return max(entry.figures)
        return None

    def stretch(self, pod: TrackedPod) -> float:
        """Return the factor by which its user's latest hinted runs outlasted their hints."""
        entry = self._entries.get(_hints_key(pod))
        return max(1.0, *entry.figures) if entry else 1.0

    def learn(self, pod: TrackedPod, started: float, seconds: float) -> None:
        for key in _keys(pod):
            self._file(key, started, started + seconds, seconds)
        if hint := pod.submission.expected_runtime:
            self._file(_hints_key(pod), started, started + seconds, seconds / hint)
        self.version += 1

    def memory(self) -> Memory:
        return {key: entry.figures for key, entry in self._entries.items()}

    def recall(self, memory: Memory) -> None:
        """Add an earlier scheduler's memory, behind all that has been learnt since."""
        older = {key: _Entry(each[-RUNS_KEPT:]) for key, each in memory.items() if each}
        merged = [each for each in older.items() if each[0] not in self._entries]
        self._entries = OrderedDict([*merged, *self._entries.items()][-MAX_KEYS:])

    def _file(self, key: str, started: float, ended: float, figure: float) -> None:
        past, since = self._entries.pop(key, None), ended
        if past is None:
            figures: tuple[float, ...] = (figure,)
        elif started < past.since:
            figures, since = (*past.figures[:-1], max(past.figures[-1], figure)), past.since
        else:
            figures = (*past.figures, figure)[-RUNS_KEPT:]
        self._entries[key] = _Entry(figures, since)
        if len(self._entries) > MAX_KEYS:
            self._entries.popitem(last=False)


def name_pattern(name: str) -> str:
    """Return what a job's pods and its later runs share: `etl-20301231-x7k2p` gives `etl`."""
    return "-".join(_WORD.findall(name))


def evidence_of_runtime(spec: Pod) -> Hashable:
    """Pods of one user and size that agree in this are expected to run equally long."""
    if spec.limit is not None:
        return spec.limit + spec.grace
    submission = spec.submission
    assert submission is not None
    name = name_pattern(spec.name)
    return submission.expected_runtime or (name, submission.image, submission.service)


def kind_of(pod: TrackedPod) -> str:
    """Return what runs of the same program, user and size have in common."""
    return _keys(pod)[0]


def _keys(pod: TrackedPod) -> tuple[str, ...]:
    spec, submission, role = pod.spec, pod.submission, pod.role
    return _digests(
        spec.namespace,
        submission.identity.user,
        name_pattern(spec.name),
        submission.image,
        spec.request,
        max(role.minimum, 1) if role else 1,
    )


@lru_cache(maxsize=4096)
def _digests(
    namespace: str, user: str, pattern: str, image: str, request: Resources, members: int
) -> tuple[str, ...]:
    program = (namespace, user, pattern, image.partition("@")[0].rpartition("/")[2].split(":")[0])
    return _digest((*program, image, sorted(request.items()), members)), _digest(program)


def _hints_key(pod: TrackedPod) -> str:
    return _digest((pod.spec.namespace, pod.submission.identity.user, "hints"))


def _digest(key: tuple[object, ...]) -> str:
    return blake2b(ascii(key).encode(), digest_size=8).hexdigest()
