"""The configuration that a simulation runs under: the input's ConfigMaps, or a file."""

from dataclasses import replace

from msgspec import field

from corral.config.configmaps import CONFIGS, DEFAULTS, ConfigMapData, load_configuration
from corral.config.files import load_file
from corral.config.problems import ConfigError
from corral.config.settings import SETTINGS, read_options
from corral.config.text import MAX_BYTES
from corral.config.values import DEFAULT_PARTITION, Configuration, Resolver, Rule, RuleKind
from corral.engine.views import counted
from corral.kube.decode.wire import Parser, Wire
from corral.model.values import FrozenMap
from corral.sim.inputs.files import display_name, read_bytes
from corral.sim.inputs.manifests import Manifest
from corral.sim.inputs.problems import InputError, Notes

NAMES = (DEFAULTS, CONFIGS)


class _ConfigMap(Wire):
    data: dict[str, str] = field(default_factory=dict)
    binary_data: dict[str, bytes] = field(default_factory=dict)


_parse_config_map = Parser(_ConfigMap)


def configure(
    config_maps: list[Manifest], file: str | None, notes: Notes, *, names_queues: bool
) -> Configuration:
    """Choose the configuration. `names_queues` says that a table of jobs has a queue column."""
    if len(namespaces := sorted({each.namespace for each in config_maps})) > 1:
        cause = f"there are ConfigMaps in {' and '.join(namespaces)}: choose one with --namespace"
        raise config_maps[-1].error(cause)
    found = _from_config_maps(config_maps, notes, with_queues=file is None)
    if file is not None:
        return override(found, file, notes)
    if found.keys.get(f"{found.options.policy_group}.yaml"):
        return _noted(found, notes)
    if not names_queues:
        notes.add("no queues are configured, so each namespace gets one; see --queues")
        return found
    notes.add("no queues are configured, so each job gets the one it names; see --queues")
    rules = (Rule(kind=RuleKind.PROVIDED, create=True), *DEFAULT_PARTITION.rules)
    return replace(found, partition=replace(DEFAULT_PARTITION, rules=rules))


def override(base: Configuration, file: str, notes: Notes) -> Configuration:
    """Load a file. One that holds nothing but queues keeps the settings of `base`."""
    name = display_name(file)
    content = read_bytes(file, MAX_BYTES)
    if not content.strip():
        raise InputError(name, "the file is empty")
    try:
        loaded = load_file(content)
    except ConfigError as error:
        first, *others = error.problems
        more = f" (and {counted(len(others), 'more error')}: see corral validate)" if others else ""
        raise InputError(first.place_in(name), f"{replace(first, line=0)}{more}") from None
    for warning in loaded.warnings:
        notes.add(f"{warning.place_in(name)}: {replace(warning, line=0)}")
    configuration = loaded.configuration
    if set(configuration.keys) == {"queues.yaml"}:
        configuration = replace(configuration, options=base.options)
    return _noted(configuration, notes)


def with_setting(base: Configuration, assignment: str) -> Configuration:
    """Change one setting, which is given as `KEY=VALUE`."""
    key, _, text = assignment.partition("=")
    keys = FrozenMap({**base.keys, key: text})
    for finding in read_options({key: text})[1]:
        hint = f"; did you mean {finding.suggestion}?" if finding.suggestion else ""
        raise InputError("--compare", f"{key}: {finding.message}{hint}")
    option = SETTINGS[key].option if key in SETTINGS else "log_levels"
    value = getattr(read_options(keys)[0], option)
    return replace(base, options=replace(base.options, **{option: value}), keys=keys)


def _noted(configuration: Configuration, notes: Notes) -> Configuration:
    if configuration.partition.resolver is not Resolver.USER_NAME:
        notes.add("groups are not looked up: a user who states none has one of their own name")
    return configuration


def _from_config_maps(sources: list[Manifest], notes: Notes, *, with_queues: bool) -> Configuration:
    maps = {}
    for source in sources:
        wire = source.read(_parse_config_map, "data", "binaryData")
        maps[source.name] = ConfigMapData(
            {key: text for key, text in wire.data.items() if with_queues or ".yaml" not in key},
            {
                key: raw
                for key, raw in wire.binary_data.items()
                if with_queues or ".yaml" not in key
            },
        )
    try:
        loaded = load_configuration(maps.get(DEFAULTS), maps.get(CONFIGS))
    except ConfigError as error:
        first = error.problems[0]
        source = next((each for each in sources if each.name == first.config_map), sources[0])
        raise source.error(str(replace(first, config_map=""))) from None
    for warning in loaded.warnings:
        notes.add(str(warning))
    return loaded.configuration
