"""What the ConfigMaps say now, which is not always what is in force."""

from collections.abc import Mapping
from dataclasses import dataclass

from corral.config.problems import Problem
from corral.config.settings import SETTINGS
from corral.config.values import Options


@dataclass(frozen=True, slots=True)
class Written:
    keys: Mapping[str, str]
    """Both ConfigMaps merged, as last read."""
    in_force: Mapping[str, str]
    time: float
    """When they were read."""
    errors: tuple[Problem, ...] = ()
    """With any, nothing new was taken from them, and the next start would fail."""

    @property
    def pending(self) -> list[str]:
        """The keys that were added, changed or removed to no effect so far."""
        both = sorted({*self.keys, *self.in_force})
        return [key for key in both if self.keys.get(key) != self.in_force.get(key)]


def keys_in_force(latest: Mapping[str, str], at_start: Mapping[str, str]) -> dict[str, str]:
    """Return the keys of the last reload, but with the first values of those read only once."""
    fixed = {key for key, setting in SETTINGS.items() if not setting.hot}
    kept = {key: text for key, text in at_start.items() if key in fixed}
    return {key: text for key, text in latest.items() if key not in fixed} | kept


def queues_key(keys: Mapping[str, str]) -> str:
    """Return the key that a start with these keys would read the queues from."""
    return f"{keys.get('service.policyGroup', '').strip() or Options().policy_group}.yaml"
