"""From the two ConfigMaps to a `Configuration`, at start-up and on reload."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from corral.config.levels import unknown_levels
from corral.config.problems import MAX_PROBLEMS, ConfigError, Problem, refusal
from corral.config.queues import parse_queues
from corral.config.settings import is_setting, read_options
from corral.config.text import MAX_BYTES, decode, gunzip
from corral.config.values import Configuration
from corral.model.resources import Amounts
from corral.model.values import EMPTY, FrozenMap

DEFAULTS = "yunikorn-defaults"
CONFIGS = "yunikorn-configs"


@dataclass(frozen=True, slots=True)
class ConfigMapData:
    data: Mapping[str, str] = EMPTY
    binary_data: Mapping[str, bytes] = EMPTY
    """Already decoded from base64."""


@dataclass(frozen=True, slots=True)
class Loaded:
    configuration: Configuration
    warnings: tuple[Problem, ...]
    capacity: Amounts = EMPTY
    """Of the Nodes that a file holds beside its ConfigMaps."""


def load_configuration(
    defaults: ConfigMapData | None,
    configs: ConfigMapData | None,
    *,
    running: Configuration | None = None,
) -> Loaded:
    """Merge and validate the ConfigMaps, either of which may be absent.

    On a reload, pass the configuration in force as `running`. If it has hot refresh off, it is
    returned as it is. Raises `ConfigError`, whose problems name their ConfigMap and key.
    """
    merged = _merge(defaults, configs)
    keys = merged.keys
    if running is not None and not running.options.hot_refresh:
        message = "hot refresh is off, so changes take effect after a restart"
        ignored = Problem(message=message, key="service.enableConfigHotRefresh")
        return Loaded(running, () if keys == running.keys else (ignored,))

    options, findings = read_options(keys, running.options if running else None)
    for finding in findings:
        problem = Problem(message=finding.message, suggestion=finding.suggestion)
        found = merged.errors if finding.fatal else merged.warnings
        found += merged.locate([problem], finding.key)

    queues_key = f"{options.policy_group}.yaml"
    entry = merged.entries.get(queues_key)
    try:
        queues = parse_queues(entry.raw if entry else "")
    except ConfigError as error:
        raise ConfigError(
            merged.errors + merged.locate(error.problems, queues_key),
            merged.warnings + merged.locate(error.warnings, queues_key),
        ) from None
    warnings = (*merged.warnings, *merged.locate(queues.warnings, queues_key))
    if merged.errors:
        raise ConfigError(merged.errors, warnings)
    unknown = islice(unknown_levels(queues.document, options.levels), MAX_PROBLEMS)
    warnings += tuple(merged.locate(unknown, queues_key))
    configuration = Configuration(
        partition=queues.partition,
        options=options,
        keys=keys,
        document=queues.document,
        checksum=queues.checksum,
        warnings=warnings,
    )
    return Loaded(configuration, warnings)


def merged_keys(defaults: ConfigMapData | None, configs: ConfigMapData | None) -> Mapping[str, str]:
    """Return what the ConfigMaps say, valid or not."""
    return _merge(defaults, configs).keys


def _merge(defaults: ConfigMapData | None, configs: ConfigMapData | None) -> "_Merged":
    merged = _Merged()
    merged.add(DEFAULTS, defaults or ConfigMapData())
    merged.add(CONFIGS, configs or ConfigMapData())
    return merged


@dataclass(frozen=True, slots=True)
class _Entry:
    config_map: str
    key: str
    """As the ConfigMap has it, with any `.gz`."""
    raw: str | bytes
    text: str


@dataclass(slots=True)
class _Merged:
    entries: dict[str, _Entry] = field(default_factory=dict)
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    room: int = MAX_BYTES
    """How much may still be decompressed."""

    @property
    def keys(self) -> Mapping[str, str]:
        return FrozenMap({key: entry.text for key, entry in self.entries.items()})

    def add(self, name: str, config_map: ConfigMapData) -> None:
        for key, text in config_map.data.items():
            if key.lower().endswith(".yaml.gz") and key[:-3] not in config_map.data:
                message = "compressed queues belong under binaryData, not data"
                self.errors.append(Problem(message=message, config_map=name, key=key))
            else:
                self.entries[key] = _Entry(name, key, text, text)
        for key, data in sorted(config_map.binary_data.items()):
            try:
                plain_key, plain = self._unpack(key, data)
                self.entries[plain_key] = _Entry(name, key, plain, decode(plain))
            except ConfigError as error:
                matters = any(map(_is_read, (key, key.rpartition(".")[0])))
                found = self.errors if matters else self.warnings
                found += (replace(problem, config_map=name, key=key) for problem in error.problems)

    def _unpack(self, key: str, data: bytes) -> tuple[str, bytes]:
        if key.lower().endswith(".gz"):
            plain = gunzip(data, self.room)
            self.room -= len(plain)
            return key[:-3], plain
        # This is where `kubectl create configmap --from-file` puts a file saved as UTF-16.
        if not json.detect_encoding(data).startswith("utf-8"):
            return key, data
        raise refusal("a binaryData key must end in .gz and hold gzip data")

    def locate(self, problems: Iterable[Problem], key: str) -> list[Problem]:
        entry = self.entries.get(key) or _Entry("", key, "", "")
        return [replace(each, config_map=entry.config_map, key=entry.key) for each in problems]


def _is_read(key: str) -> bool:
    return key.endswith(".yaml") or is_setting(key)
