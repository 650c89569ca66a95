"""What pods used and how long they waited, summed over some time. Totals are stored as these."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from functools import lru_cache

import msgspec

from corral.history.periods import DAY, HOUR
from corral.history.records import Kind, Outcome, Seconds, accrue
from corral.model.quantity import GPU_MODEL


class Grain(IntEnum):
    HOURLY = 0
    DAILY = 1
    """The sum of a day's hourly totals."""
    ALL_DAY = 2
    """Pods that ran through a whole day. They are in no hourly total, so a long one is cheap."""


class Figures(msgspec.Struct, omit_defaults=True, gc=False):
    used: Seconds = {}
    lost: Seconds = {}
    placeholder: Seconds = {}
    held: Seconds = {}
    bound: int = 0
    waited: float = 0.0
    longest_wait: float = 0.0
    preempted: int = 0

    def add(self, other: "Figures", share: float = 1.0) -> None:
        """Only what is spread evenly over its time can be taken in part."""
        accrue(self.used, other.used, share)
        if other.lost:
            accrue(self.lost, other.lost, share)
        if other.placeholder:
            accrue(self.placeholder, other.placeholder, share)
        if other.held:
            accrue(self.held, other.held, share)
        self.bound += other.bound
        self.waited += other.waited
        self.preempted += other.preempted
        if other.longest_wait > self.longest_wait:
            self.longest_wait = other.longest_wait

    def add_time(self, kind: str, outcome: str | None, charge: str, seconds: float) -> None:
        amounts = amounts_of(charge)
        if kind == Kind.POD:
            accrue(self.used, amounts, seconds)
            if outcome == Outcome.PREEMPTED:
                accrue(self.lost, amounts, seconds)
        else:
            accrue(self.held if kind == Kind.HELD else self.placeholder, amounts, seconds)

    def add_wait(self, seconds: float, count: int = 1) -> None:
        self.bound += count
        if seconds > 0:
            self.waited += count * seconds
            self.longest_wait = max(self.longest_wait, seconds)

    def prune(self) -> None:
        """Drop the amounts that a correction has taken back."""
        for seconds in (self.used, self.lost, self.placeholder):
            for name in [name for name, amount in seconds.items() if amount < 1e-6]:
                del seconds[name]

    @property
    def weight(self) -> tuple[float, float]:
        """GPU time and CPU time, by which rows are ranked."""
        gpu = sum(amount for name, amount in self.used.items() if name.startswith(GPU_MODEL))
        return gpu, self.used.get("cpu", 0.0)


decode_figures = msgspec.json.Decoder(Figures).decode


@lru_cache(maxsize=4096)
def amounts_of(text: str) -> Mapping[str, float]:
    return msgspec.json.decode(text, type=Seconds)


def floor(time: float, step: int) -> int:
    return int(time // step) * step


def ceiling(time: float, step: int) -> int:
    return -int(-time // step) * step


def spread(start: float, end: float) -> Iterator[tuple[Grain, int, float]]:
    """Cut a pod's time into hours and whole days. Yield each one's start, and the pod's seconds."""
    while start < end:
        if start % DAY == 0 and end - start >= DAY:
            yield Grain.ALL_DAY, int(start), DAY
            start += DAY
        else:
            hour = floor(start, HOUR)
            yield Grain.HOURLY, hour, min(end, hour + HOUR) - start
            start = hour + HOUR
