"""The `admissionController.*` keys of the ConfigMaps."""

from collections.abc import Mapping
from dataclasses import dataclass

from corral.config.configmaps import CONFIGS, DEFAULTS, ConfigMapData, load_configuration
from corral.config.expressions import Patterns
from corral.config.problems import ConfigError, Problem
from corral.config.settings import SETTINGS
from corral.config.values import Configuration

PREFIX = "admissionController."
ENABLE = "yunikorn.apache.org/namespace.enableYuniKorn"
"""Namespace: `true` sends its pods to Corral, and any other value does not."""
GENERATE_APP_ID = "yunikorn.apache.org/namespace.generateAppId"
"""Namespace: `true` labels its pods, and any other value does not."""

_EMPTY = Patterns()
_KUBE_SYSTEM = Patterns.parse("^kube-system$")
_CONTROLLERS = Patterns.parse("^system:serviceaccount:kube-system:")


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    service: str = "yunikorn-admission-controller-service"
    process: Patterns = _EMPTY
    bypass: Patterns = _KUBE_SYSTEM
    label: Patterns = _EMPTY
    no_label: Patterns = _EMPTY
    unique_ids: bool = False
    bypass_auth: bool = False
    trust_controllers: bool = True
    system_users: Patterns = _CONTROLLERS
    external_users: Patterns = _EMPTY
    external_groups: Patterns = _EMPTY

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
    for key, setting in SETTINGS.items():
        if setting.policy and key in keys and not any(problem.key == key for problem in problems):
            try:
                if (value := setting.read(keys[key].strip())) is not None:
                    fields[setting.policy] = value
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
