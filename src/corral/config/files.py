"""Loads a user's file: a `queues.yaml`, Kubernetes manifests, a ConfigMap's data, or Helm values.

The last three are turned into the ConfigMaps that they would create, and those are loaded
as the scheduler loads them. Each problem is then moved to its line in the user's file.
"""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

from corral.config import chart
from corral.config.configmaps import CONFIGS, DEFAULTS, ConfigMapData, Loaded, load_configuration
from corral.config.problems import ConfigError, Problem, Report, quote, refusal
from corral.config.queues import parse_queues
from corral.config.reader import report_repeats
from corral.config.text import decode
from corral.config.tree import Mapping, Node, Scalar, Sequence, describe, documents, is_null
from corral.config.values import Configuration
from corral.model.resources import Totals, add, parse_resources
from corral.model.values import FrozenMap

_HELM_KEY = "yunikornDefaults"
_SECTIONS = ("data", "binaryData")
_NO_QUEUES = Problem(message="the file defines no queues, so the default ones are used")


def load_file(content: str | bytes, *, installable: bool = False) -> Loaded:
    """Load a file of any kind. Raises `ConfigError`.

    With `installable`, Helm values must also be ones that the chart accepts.
    """
    text = decode(content)
    nodes = (node for node in documents(text) if not is_null(node))
    first = next(nodes, None)
    found = _ConfigMaps()
    if not isinstance(first, Mapping) or "partitions" in first.values:
        return _load_queues(content, text)
    if "kind" in first.values or "apiVersion" in first.values:
        found.read_manifests(chain([first], nodes))
    elif values := _helm_values(first):
        if installable:
            chart.check(values, found.report)
        found.read_helm_values(values, note_strangers=not installable)
    elif manifest := _as_config_map(first):
        found.read_manifest(CONFIGS, manifest)
    else:
        return _load_queues(content, text)
    return found.load()


def _load_queues(content: str | bytes, text: str) -> Loaded:
    queues = parse_queues(content)
    warnings = queues.warnings if text else (_NO_QUEUES,)
    configuration = Configuration(
        partition=queues.partition,
        keys=FrozenMap({"queues.yaml": text}),
        document=queues.document,
        checksum=queues.checksum,
        warnings=warnings,
    )
    return Loaded(configuration, warnings)


def _helm_values(top: Mapping) -> Mapping | None:
    """Find the chart's values, which an umbrella chart keeps one level down."""
    for node in (top, *top.values.values()):
        if isinstance(node, Mapping) and _HELM_KEY in node.values:
            return node
    # A queue that was cut from its file can have `resources`, as the chart does.
    shared = ["resources"] if "queues" in top.values or "name" in top.values else []
    return top if chart.has_a_value(top, besides=shared) else None


def _as_config_map(top: Mapping) -> Mapping | None:
    """Read a piece cut from a ConfigMap, such as a lone `queues.yaml: |` block, as a whole one."""
    if any(name in top.values for name in _SECTIONS):
        return top
    if any(key.endswith(".yaml") for key in top.values):
        return Mapping(top.line, {"data": top}, {"data": top.line})
    return None


def _text_at(node: Node | None, *path: str) -> str:
    for key in path:
        node = node.values.get(key) if isinstance(node, Mapping) else None
    return node.text if isinstance(node, Scalar) else ""


def _objects(nodes: Iterable[Node], default_kind: str = "") -> Iterator[tuple[str, Mapping]]:
    for node in nodes:
        if isinstance(node, Mapping):
            kind = _text_at(node, "kind") or default_kind
            items = node.values.get("items")
            if kind.endswith("List") and isinstance(items, Sequence):
                yield from _objects(items.items, kind.removesuffix("List"))
            else:
                yield kind, node


def _has_queues(manifest: Mapping) -> bool:
    sections = (manifest.values.get(name) for name in _SECTIONS)
    keys = (key for node in sections if isinstance(node, Mapping) for key in node.values)
    return any(key.startswith("queues.yaml") for key in keys)


@dataclass(slots=True)
class _ConfigMaps:
    """The ConfigMaps that a file stands for, and where in it each of their keys is."""

    maps: dict[str, ConfigMapData] = field(default_factory=dict)
    places: dict[tuple[str, str], tuple[int, Scalar]] = field(default_factory=dict)
    capacity: Totals = field(default_factory=dict)
    report: Report = field(default_factory=Report.new)

    def read_manifests(self, nodes: Iterable[Node]) -> None:
        every = []
        for kind, manifest in _objects(nodes):
            if kind == "ConfigMap":
                every.append(manifest)
            elif kind == "Node" and isinstance(status := manifest.values.get("status"), Mapping):
                self._add_node(status.values.get("allocatable") or status.values.get("capacity"))
        named = [m for m in every if _text_at(m, "metadata", "name") in (DEFAULTS, CONFIGS)]
        chosen = named or list(filter(_has_queues, every))
        if not chosen:
            raise refusal(f"the file has nothing of kind ConfigMap named {CONFIGS} or {DEFAULTS}")
        for manifest in chosen:
            name = _text_at(manifest, "metadata", "name")
            line = manifest.key_lines.get("metadata", manifest.line)
            if not named:
                self.report.warn(line, f"only {CONFIGS} and {DEFAULTS} are read, not {quote(name)}")
                name = CONFIGS
            if name in self.maps:
                self.report.error(line, f"a second {name}: validate one installation at a time")
            else:
                self.read_manifest(name, manifest)

    def _add_node(self, amounts: Node | None) -> None:
        if isinstance(amounts, Mapping):
            quantities = {name: _text_at(amounts, name) for name in amounts.values}
            try:
                add(self.capacity, parse_resources(quantities))
            except ValueError as error:
                self.report.warn(amounts.line, f"this Node is not counted: {error}")

    def read_manifest(self, name: str, manifest: Mapping) -> None:
        report_repeats(manifest, self.report)
        for key, line in manifest.key_lines.items():
            if key not in ("apiVersion", "kind", "metadata", "data", "binaryData", "immutable"):
                self.report.error(line, f"a ConfigMap has no field {quote(key)}: put it under data")
        binary = {}
        for key, text in self._entries(name, manifest, "binaryData").items():
            try:
                binary[key] = base64.b64decode("".join(text.split()), validate=True)
            except ValueError:
                self.report.error(self.places[name, key][0], f"{quote(key)} is not valid base64")
        data = self._entries(name, manifest, "data")
        for key, text in data.items():
            line, node = self.places[name, key]
            if node.plain and (text.lstrip("-").isdigit() or text.lower() in ("true", "false")):
                message = f"put {text[:40]} in quotes: Kubernetes takes only text in a ConfigMap"
                self.report.warn(line, message)
        self.maps[name] = ConfigMapData(data, binary)

    def read_helm_values(self, values: Mapping, *, note_strangers: bool) -> None:
        report_repeats(values, self.report)
        for key, line in values.key_lines.items():
            if note_strangers and key != _HELM_KEY and key.lower().startswith("yunikorn"):
                self.report.warn(line, f"{quote(key)} has no effect", _HELM_KEY)
        given = {
            key: self.places[DEFAULTS, key][1] for key in self._entries(DEFAULTS, values, _HELM_KEY)
        }
        data = {key: chart.as_text(node) for key, node in given.items() if not node.null}
        for name, key, line, node in chart.older_settings(values):
            if key in data:
                self.report.warn(line, f"{name} has no effect: {_HELM_KEY} sets {key}")
            else:
                data[key] = chart.as_text(node)
                self.places[DEFAULTS, key] = line, node
        self.maps[DEFAULTS] = ConfigMapData(data)

    def _entries(self, name: str, parent: Mapping, section: str) -> dict[str, str]:
        node = parent.values.get(section)
        if not isinstance(node, Mapping):
            if node is not None and not is_null(node):
                self.report.error(node.line, f"{section} must be a mapping, not {describe(node)}")
            return {}
        report_repeats(node, self.report)
        entries = {}
        for key, value in node.values.items():
            line = node.key_lines[key]
            if isinstance(value, Scalar):
                entries[key] = value.text
                self.places[name, key] = line, value
            else:
                message = f"{quote(key)} must be text, not {describe(value)}"
                self.report.error(line, message, f"{key}: |" if key.endswith(".yaml") else "")
        return entries

    def load(self) -> Loaded:
        try:
            loaded = load_configuration(self.maps.get(DEFAULTS), self.maps.get(CONFIGS))
        except ConfigError as error:
            self.report.errors += map(self._in_file, error.problems)
            self.report.warnings += map(self._in_file, error.warnings)
            self.report.close()
            raise
        configuration = loaded.configuration
        self.report.warnings += map(self._in_file, loaded.warnings)
        warnings = self.report.close()
        if not configuration.keys.get(f"{configuration.options.policy_group}.yaml"):
            warnings += (_NO_QUEUES,)
        return Loaded(replace(configuration, warnings=warnings), warnings, self.capacity)

    def _in_file(self, problem: Problem) -> Problem:
        if not (place := self.places.get((problem.config_map, problem.key))):
            return problem
        key_line, node = place
        if not problem.line:
            return replace(problem, config_map="", line=key_line)
        if node.literal and problem.key in self.maps[problem.config_map].data:
            return replace(problem, config_map="", key="", line=node.line + problem.line)
        # The text is quoted, folded or compressed, so its lines are not the file's.
        key = f"{problem.key} (line {problem.line} of its text)"
        return replace(problem, config_map="", key=key, line=key_line)
