"""The `admissionController.*` keys of the ConfigMaps."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from corral.config.configmaps import CONFIGS, DEFAULTS, ConfigMapData, load_configuration
from corral.config.problems import ConfigError, Problem, quote
from corral.config.rules import compile_expression
from corral.config.settings import parse_boolean
from corral.config.values import Configuration

PREFIX = "admissionController."
ENABLE = "yunikorn.apache.org/namespace.enableYuniKorn"
GENERATE_APP_ID = "yunikorn.apache.org/namespace.generateAppId"

_ITEM = re.compile(r"(?:\\.|\{[0-9]+,[0-9]*\}|[^,])+")  # The comma in x{1,3} separates nothing.
_SERVICE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_DEFAULT_SERVICE = "yunikorn-admission-controller-service"


@dataclass(frozen=True, slots=True)
class Patterns:
    """Unanchored RE2 expressions. A name is `in` them if any matches."""

    expressions: tuple[str, ...] = ()
    searches: tuple[Callable[[str], object], ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        expressions = tuple(filter(None, map(str.strip, _ITEM.findall(text))))
        return cls(expressions, tuple(map(compile_expression, expressions)))

    def __bool__(self) -> bool:
        return bool(self.expressions)

    def __contains__(self, name: str) -> bool:
        return any(search(name) for search in self.searches)


_KUBE_SYSTEM = Patterns.parse("^kube-system$")
_CONTROLLERS = Patterns.parse("^system:serviceaccount:kube-system:")


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    service: str = _DEFAULT_SERVICE
    process: Patterns = Patterns()
    bypass: Patterns = _KUBE_SYSTEM
    label: Patterns = Patterns()
    no_label: Patterns = Patterns()
    unique_ids: bool = False
    bypass_auth: bool = False
    trust_controllers: bool = True
    system_users: Patterns = _CONTROLLERS
    external_users: Patterns = Patterns()
    external_groups: Patterns = Patterns()

    def processes(self, namespace: str, annotations: Mapping[str, str]) -> bool:
        return _passes(namespace, annotations.get(ENABLE), self.process, self.bypass)

    def labels(self, namespace: str, annotations: Mapping[str, str]) -> bool:
        return _passes(namespace, annotations.get(GENERATE_APP_ID), self.label, self.no_label)

    def trusts(self, user: str, groups: list[str]) -> bool:
        """Whether somebody may submit work in another's name."""
        return (
            (self.trust_controllers and user in self.system_users)
            or user in self.external_users
            or any(group in self.external_groups for group in groups)
        )


def _passes(namespace: str, override: str | None, wanted: Patterns, unwanted: Patterns) -> bool:
    if override is not None:
        return override == "true"
    return (not wanted or namespace in wanted) and namespace not in unwanted


def _service_name(text: str) -> str:
    if text and not _SERVICE_NAME.fullmatch(text):
        raise ValueError(f"{quote(text)} is not the name of a Service")
    return text or _DEFAULT_SERVICE


_KEYS: Mapping[str, tuple[str, Callable[[str], Any]]] = {
    PREFIX + "webHook.amServiceName": ("service", _service_name),
    PREFIX + "filtering.processNamespaces": ("process", Patterns.parse),
    PREFIX + "filtering.bypassNamespaces": ("bypass", Patterns.parse),
    PREFIX + "filtering.labelNamespaces": ("label", Patterns.parse),
    PREFIX + "filtering.noLabelNamespaces": ("no_label", Patterns.parse),
    PREFIX + "filtering.generateUniqueAppId": ("unique_ids", parse_boolean),
    PREFIX + "accessControl.bypassAuth": ("bypass_auth", parse_boolean),
    PREFIX + "accessControl.trustControllers": ("trust_controllers", parse_boolean),
    PREFIX + "accessControl.systemUsers": ("system_users", Patterns.parse),
    PREFIX + "accessControl.externalUsers": ("external_users", Patterns.parse),
    PREFIX + "accessControl.externalGroups": ("external_groups", Patterns.parse),
}


def load_policy(
    defaults: ConfigMapData | None,
    configs: ConfigMapData | None,
    running: Configuration | None = None,
) -> tuple[Policy, Configuration]:
    """Read the controller's keys, and no others: bad queues must not stop their own validator.

    On a reload, pass the last result's configuration as `running`. Raises `ConfigError`.
    """
    defaults, configs = _own_keys(defaults), _own_keys(configs)
    problems: list[Problem] = []
    try:
        configuration = load_configuration(defaults, configs, running=running).configuration
        keys = configuration.keys
    except ConfigError as error:
        problems += error.problems
        keys = {**defaults.data, **configs.data}  # Enough to report the other problems too.

    fields = {}
    for key, (name, read) in _KEYS.items():
        if key in keys and not any(problem.key == key for problem in problems):
            try:
                fields[name] = read(keys[key].strip())
            except ValueError as error:
                overridden = any(it.startswith(key) for it in (*configs.data, *configs.binary_data))
                home = CONFIGS if overridden else DEFAULTS
                problems.append(Problem(message=str(error), config_map=home, key=key))
    if problems:
        raise ConfigError(problems)
    return Policy(**fields), configuration


def _own_keys(config_map: ConfigMapData | None) -> ConfigMapData:
    config_map = config_map or ConfigMapData()
    ours = (PREFIX, "log.", "service.enableConfigHotRefresh")
    return ConfigMapData(
        {key: text for key, text in config_map.data.items() if key.startswith(ours)},
        {key: data for key, data in config_map.binary_data.items() if key.startswith(ours)},
    )
