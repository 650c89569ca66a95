"""Queue properties: how they pass from parent to child, and what they mean."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from corral.config.durations import parse_days, parse_duration
from corral.config.levels import PREFERRED, REQUIRED, parse_level


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueProperties:
    """Durations are in seconds."""

    fair: bool = False
    sort_by_priority: bool = True
    halflife: float = 0.0
    """That of the remembered use of its children, or of a leaf's users. Zero is off."""
    priority_fence: bool = False
    priority_offset: int = 0
    preemption_fence: bool = False
    preemption_disabled: bool = False
    preemption_delay: float = 30.0
    min_runtime: float = 0.0
    """Its pods are no victims until they have run so long."""
    preempts_within: bool = False
    quota_preemption_delay: float = 0.0
    """Zero is off."""
    backoff_after: int = 0
    """Zero is off."""
    backoff_delay: float = 30.0
    jobs_are_gangs: bool = False
    disrupts_gangs: bool = False
    """The default for `corral.io/gang-disruption` is `all`."""
    required_level: str = ""
    preferred_level: str = ""
    """These two are for its gangs that ask for no level themselves."""
    level_wait: float = 0.0
    """How long a gang holds out for one domain of its preferred level."""
    packs: bool = False
    """Its lone pods go to domains that are already in use."""
    default_runtime: float | None = None
    """How long its pods are expected to run, if nothing better is known."""


def inherit(parent_effective: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """Return a queue's effective properties: what its parent passes down, overlaid with its own."""
    passed = dict(parent_effective)
    # A fence or an offset describes one queue. Repeated at every level, it would add up.
    if "priority.policy" in passed:
        passed["priority.policy"] = "default"
    if "priority.offset" in passed:
        passed["priority.offset"] = "0"
    if passed.get("preemption.policy", "disabled").lower() != "disabled":
        passed["preemption.policy"] = "default"
    return {**passed, **own}


def interpret(effective: Mapping[str, str]) -> QueueProperties:
    """Read effective properties. An unknown key is ignored, and a bad value gives the default."""
    fields: dict[str, Any] = {}
    for key, text in effective.items():
        if read := READERS.get(key):
            with suppress(ValueError):
                fields.update(read(text))
    return QueueProperties(**fields)


def _keyword(text: str, *choices: str) -> str:
    if text.lower() not in choices:
        raise ValueError(f"{text[:40]!r} is not one of {', '.join(choices)}")
    return text.lower()


def _is_fair(text: str) -> bool:
    if text not in ("fifo", "fair", "stateaware"):
        raise ValueError(f"{text[:40]!r} is not fifo or fair, in lower case")
    return text == "fair"


def _preemption_policy(text: str) -> dict[str, Any]:
    policy = _keyword(text, "default", "fence", "disabled")
    return {"preemption_fence": policy == "fence", "preemption_disabled": policy == "disabled"}


def _integer(text: str, lowest: int, highest: int) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,40}", text) or not lowest <= int(text) <= highest:
        raise ValueError(f"{text[:40]!r} is not a whole number from {lowest} to {highest}")
    return int(text)


def _delay(text: str, *, zero_is_off: bool = False) -> float:
    seconds = parse_duration(text)
    if seconds < 0 or (seconds == 0 and not zero_is_off):
        raise ValueError(f"{text!r} is not a positive duration")
    return seconds


def _period(text: str) -> float:
    if (seconds := parse_days(text)) < 0:
        raise ValueError(f"{text!r} is a negative duration")
    return seconds


def _halflife(text: str) -> float:
    if 0 < (seconds := _period(text)) < 1:
        raise ValueError(f"{text!r} is shorter than a second")
    return seconds


@dataclass(frozen=True, slots=True)
class _Property:
    read: Callable[[str], dict[str, Any]]
    """Returns the fields of `QueueProperties` that a value sets, and raises `ValueError`."""
    default: str
    """As a user would write it."""
    meaning: str
    """For the manual's table."""


_LEVEL = "The level for gangs that ask for none; `none` undoes a parent's"
PROPERTIES: Mapping[str, _Property] = {
    "application.sort.policy": _Property(
        lambda text: {"fair": _is_fair(text)},
        "fifo",
        "The order of a leaf's applications; or `fair`. `stateaware` means `fifo`",
    ),
    "application.sort.priority": _Property(
        lambda text: {"sort_by_priority": _keyword(text, "enabled", "disabled") == "enabled"},
        "enabled",
        "Higher priority goes first; or `disabled`",
    ),
    "priority.policy": _Property(
        lambda text: {"priority_fence": _keyword(text, "default", "fence") == "fence"},
        "default",
        "`fence` hides the priorities inside from the queue's siblings. Not inherited",
    ),
    "priority.offset": _Property(
        lambda text: {"priority_offset": _integer(text, -(2**31), 2**31 - 1)},
        "0",
        "A 32-bit integer, added to the queue's priority. Not inherited",
    ),
    "preemption.policy": _Property(
        _preemption_policy,
        "default",
        "`disabled`: its pods are no victims. `fence`, which is not inherited: they preempt only "
        "inside it",
    ),
    "preemption.delay": _Property(
        lambda text: {"preemption_delay": _delay(text)},
        "30s",
        "How long a pod waits before it may preempt",
    ),
    "quota.preemption.delay": _Property(
        lambda text: {"quota_preemption_delay": _delay(text, zero_is_off=True)},
        "0s",
        "How long it may stay above a lowered maximum; 0 is for ever",
    ),
    "application.unschedasks.backoff": _Property(
        lambda text: {"backoff_after": _integer(text, 0, 2**64 - 1)},
        "0",
        "Pass an application over once so many of its pods fail to fit; 0 is never",
    ),
    "application.unschedasks.backoff.delay": _Property(
        lambda text: {"backoff_delay": _delay(text)}, "30s", "For how long"
    ),
    "corral.fairshare.halflife": _Property(
        lambda text: {"halflife": _halflife(text)},
        "0s",
        "Order its children, or a leaf's users, by remembered use, as in `7d`; 0 is off",
    ),
    "corral.preemption.minruntime": _Property(
        lambda text: {"min_runtime": _period(text)},
        "0s",
        "Its pods are no victims until they have run so long",
    ),
    "corral.preemption.inqueue": _Property(
        lambda text: {"preempts_within": _keyword(text, "true", "false") == "true"},
        "false",
        "A pod may preempt lower priorities in its own leaf",
    ),
    "corral.gang.jobs": _Property(
        lambda text: {"jobs_are_gangs": _keyword(text, "true", "false") == "true"},
        "false",
        "Make a gang of each Job, JobSet, PyTorchJob and MPIJob",
    ),
    "corral.gang.disruption": _Property(
        lambda text: {"disrupts_gangs": _keyword(text, "all", "single") == "all"},
        "single",
        "The default for `corral.io/gang-disruption`",
    ),
    "corral.backfill.runtime": _Property(
        lambda text: {"default_runtime": _delay(text)},
        "",
        "How long its pods run, if nothing better is known",
    ),
    REQUIRED: _Property(lambda text: {"required_level": parse_level(text)}, "none", _LEVEL),
    PREFERRED: _Property(lambda text: {"preferred_level": parse_level(text)}, "none", _LEVEL),
    "corral.topology.wait": _Property(
        lambda text: {"level_wait": _delay(text, zero_is_off=True)},
        "0s",
        "How long a new gang holds out for its preferred level",
    ),
    "corral.topology.packing": _Property(
        lambda text: {"packs": _keyword(text, "true", "false") == "true"},
        "false",
        "Lone pods go to domains in use, which keeps others whole",
    ),
}
READERS = {key: each.read for key, each in PROPERTIES.items()}
