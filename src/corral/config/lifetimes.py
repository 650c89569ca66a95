"""The annotations that tell the sandbox and the simulator how long a pod runs and lingers."""

import math
import re
from contextlib import suppress

from corral.config.durations import parse_duration

DURATION = "corral.io/duration"
"""Simulated pod: how long it runs, by default for ever."""
TERMINATION_DELAY = "corral.io/termination-delay"
"""Simulated pod: how long it stays once deleted, by default 0."""

ADVICE = "give seconds, a duration like 1m30s, or never"


def parse_lifetime(text: str, most: float = math.inf) -> float | None:
    """Return the seconds, infinity for `never`, or None if the text is unusable."""
    if text == "never":
        return math.inf
    with suppress(ValueError):
        seconds = parse_duration(f"{text}s" if re.fullmatch(r"[0-9.]+", text) else text)
        if 0 <= seconds <= most:
            return seconds
    return None
