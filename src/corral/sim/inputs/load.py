"""Puts a scenario together from files, and from the objects of a live cluster."""

import dataclasses
import unicodedata
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from corral.config.problems import closest, quote
from corral.kube.decode.dialects import SOURCES
from corral.model.dialects import Dialect
from corral.model.nodes import Node
from corral.sim import sharing
from corral.sim.inputs import configuration, devices, objects, operators, workloads
from corral.sim.inputs.documents import Document
from corral.sim.inputs.files import display_name, read_file
from corral.sim.inputs.job_logs import JobLog
from corral.sim.inputs.manifests import Manifest
from corral.sim.inputs.pods import Ownership, PodReader
from corral.sim.inputs.problems import Allowance, InputError, Notes
from corral.sim.inputs.sheet import Sheet
from corral.sim.inputs.tables import JobTable, NodeTable, holds_nodes
from corral.sim.scenario import Arrival, Scenario, find_origin

_GROUPS = {
    **dict.fromkeys(("Pod", "Node", "Namespace", "ConfigMap"), ""),
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet"), "apps"),
    **dict.fromkeys(devices.KINDS, devices.GROUP),
    "Job": "batch",
    "PriorityClass": "scheduling.k8s.io",
    "PodDisruptionBudget": "policy",
    "PodGroup": "scheduling.x-k8s.io",
}
_DIALECTS = {(source.api_group, source.kind): dialect for dialect, source in SOURCES.items()}


def load(
    files: Sequence[str],
    *,
    live: Iterable[Document] = (),
    queues: str | None = None,
    namespace: str | None = None,
    ownership: Ownership | None = None,
    at_once: bool = False,
    share_gpus: bool = False,
) -> Scenario:
    """Raises `InputError`. `namespace` is that of the ConfigMaps, if the input has several."""
    loader = _Loader(namespace, share_gpus=share_gpus)
    loader.add_documents(live)
    for file in files:
        loader.add_file(file)
    loader.assume_machine()
    scenario, notes = loader.scenario, loader.notes
    scenario.arrivals = loader.arrivals(ownership or Ownership())
    scenario.configuration = configuration.configure(
        loader.config_maps, queues, notes, names_queues=loader.names_queues
    )
    scenario.origin, scenario.at_once = find_origin(scenario.arrivals, at_once=at_once), at_once
    for each in scenario.arrivals:
        if each.pod.node and each.pod.node not in scenario.nodes and not each.is_over:
            notes.count("some pods are bound to nodes that are not in the input", "pod")
    if scenario.table_levels not in ((), scenario.levels):
        notes.add("corral.topology.levels is set, so a table's levels are only labels")
    for what, found in (("nodes", scenario.nodes), ("pods", scenario.arrivals)):
        if not found:
            notes.add(f"the input has no {what}")
    if scenario.shares_gpus:
        notes.add(sharing.NOTE)
    scenario.notes = notes.texts() + scenario.guarantee_warnings()
    return scenario


def load_nodes(files: Sequence[str], notes: Notes) -> list[Node]:
    return list(load_hardware(files, notes).nodes.values())


def load_hardware(files: Sequence[str], notes: Notes) -> Scenario:
    """Read files that must hold nodes, perhaps with their devices, and nothing that makes pods."""
    loader = _Loader(None, notes)
    for file in files:
        known = len(loader.scenario.nodes)
        loader.add_file(file)
        if loader.makers or len(loader.scenario.nodes) == known:
            raise InputError(display_name(file), "expected nodes, and no pods")
    return loader.scenario


class _Loader:
    def __init__(
        self, namespace: str | None, notes: Notes | None = None, *, share_gpus: bool = False
    ) -> None:
        self.scenario, self.notes = Scenario(), notes or Notes()
        self.config_maps: list[Manifest] = []
        self.names_queues = False
        self.makers: list[Manifest | Sheet | JobLog] = []
        """Whatever gives pods. Those are read last, as they may need a class from a later file."""
        self._operated: dict[Manifest, Dialect] = {}
        """The makers whose pods an operator makes."""
        self._namespace, self._share_gpus = namespace, share_gpus
        self._allowance = Allowance()
        self._furnisher = objects.Furnisher(self.scenario, self.notes)
        self._devices = devices.DeviceReader(self.scenario.devices, self.notes)
        self._places: dict[tuple[str, str, str], str] = {}

    def add_file(self, file: str) -> None:
        content = read_file(file, self.notes)
        if isinstance(content, JobLog):
            self.makers.append(content)
            self.names_queues |= any(job.queue for job in content.jobs)
        elif not isinstance(content, Sheet):
            if not self.add_documents(content):
                self.notes.add(f"{display_name(file)}: the file has no objects")
        elif not content.rows:
            raise InputError(content.place, "the table has a header and no rows")
        elif holds_nodes(content):
            table = NodeTable(content, self._allowance, self.scenario.table_levels)
            for place, node in table.nodes():
                self._claim("Node", "", node.name, place)
                self.scenario.nodes[node.name] = node
            self.scenario.table_levels = table.levels
        else:
            self.makers.append(content)
            self.names_queues |= "queue" in content.columns

    def add_documents(self, documents: Iterable[Document]) -> int:
        count = 0
        for document in documents:
            count += 1
            if dialect := _dialect(document):
                self._declare(dialect, Manifest(document, SOURCES[dialect].kind, len(self._places)))
            elif kind := self._kind(document):
                self._add(Manifest(document, kind, len(self._places)))
        return count

    def arrivals(self, ownership: Ownership) -> list[Arrival]:
        reader = PodReader(self._furnisher.classes, self._devices, ownership, self.notes)
        expander = workloads.Expander(reader, self._allowance, self.notes)
        made: list[list[Arrival]] = [[] for _ in self.makers]
        owned: dict[workloads.Key, list[list[Arrival]]] = {}
        for maker, own in zip(self.makers, made, strict=True):
            if not isinstance(maker, Manifest):
                for place, arrival in self._rows(maker):
                    self._claim("Pod", arrival.pod.namespace, arrival.pod.name, place)
                    own.append(arrival)
            elif maker.kind == "Pod":
                own.append(reader.read(maker, maker.body))
                for key in workloads.controllers_of(maker):
                    owned.setdefault(key, []).append(own)
        named = {
            (group.dialect, each.pod.namespace, group.name)
            for own in (made if self._operated else ())
            for each in own
            for group in (each.pod.submission.groups if each.pod.submission else ())
        }
        for maker, own in zip(self.makers, made, strict=True):
            if not isinstance(maker, Manifest) or maker.kind == "Pod":
                continue
            if dialect := self._operated.get(maker):
                if (dialect, maker.namespace, maker.name) not in named:
                    own += operators.expand(dialect, maker, reader, self._allowance)
                for arrival in own:
                    self._claim("Pod", maker.namespace, arrival.pod.name, maker.place)
            elif not self._is_managed(maker):
                existing = owned.get((maker.kind, maker.namespace, maker.name), [])
                own += expander.expand(maker, [each[0] for each in existing], self._is_taken)
                for arrival in own:
                    self._claim("Pod", maker.namespace, arrival.pod.name, maker.place)
                for each in existing if own else ():
                    each[0] = dataclasses.replace(each[0], pace=own[0].pace)
        return _with_uids(arrival for own in made for arrival in own)

    def assume_machine(self) -> None:
        """If the input has no nodes, take those of the first log that describes its machine."""
        for log in self.makers:
            if isinstance(log, JobLog) and log.machine and not self.scenario.nodes:
                self.scenario.nodes = {node.name: node for node in log.machine}
                self.notes.add(f"{log.file}: the nodes are those that its header gives")

    def _rows(self, maker: Sheet | JobLog) -> Iterable[tuple[str, Arrival]]:
        if isinstance(maker, JobLog):
            yield from maker.arrivals(self._allowance, self.notes)
        else:
            table = JobTable(maker, self._allowance, share_gpus=self._share_gpus)
            yield from table.arrivals()
            self.scenario.shares_gpus |= table.has_shares

    def _kind(self, document: Document) -> str | None:
        """Return the kind of an object that the simulator reads, and count any other."""
        kind, version = document.body.get("kind"), document.body.get("apiVersion")
        if "partitions" in document.body:
            raise InputError(document.place, "this is a queue configuration: give it as --queues")
        if not (isinstance(kind, str) and kind):
            raise InputError(document.place, "the object has no kind")
        group = version.rpartition("/")[0] if isinstance(version, str) else ""
        if version in devices.OLD_VERSIONS and kind != "DeviceTaintRule":
            self.notes.count(f"ignored kind {kind} of {version}; use {devices.GROUP}/v1", "object")
            return None
        if kind in _GROUPS and group in ("", _GROUPS[kind]):
            return kind
        plain = unicodedata.normalize("NFKC", kind).strip()
        if ("." not in group or group == devices.GROUP) and (
            meant := closest(plain, [*_GROUPS, "List"], cutoff=0.85)
        ):
            if meant == "List" == kind:
                raise InputError(document.place, "the List has no items")
            raise InputError(document.place, f"unknown kind {quote(kind)}; did you mean {meant}?")
        self.notes.count(f"ignored kind {kind}{f'.{group}' if kind in _GROUPS else ''}", "object")
        return None

    def _declare(self, dialect: Dialect, source: Manifest) -> None:
        if dialect is not Dialect.JOB:
            self._claim(dialect.value, source.namespace, source.name, source.place)
        elif not source.is_live:
            self._add(source)
        # An API server has seen one that has a uid, and its operator has then done its part.
        if dialect in operators.OPERATORS and not source.metadata.uid:
            self._operated[source] = dialect
            self.makers.append(source)
        self._furnisher.declare(dialect, source)

    def _add(self, source: Manifest) -> None:
        if source.kind == "ConfigMap":
            is_elsewhere = self._namespace not in (None, source.namespace)
            if is_elsewhere or source.name not in configuration.NAMES:
                self.notes.count("ignored ConfigMaps that are not the scheduler's", "object")
                return
            self.config_maps.append(source)
        self._claim(source.kind, source.namespace, source.name, source.place)
        if source.kind == "Node":
            self._allowance.take_nodes(1, source.place)
            self.scenario.nodes[source.name] = objects.read_node(source, self.notes)
            self._devices.add_cards(source)
        elif source.kind in devices.KINDS:
            self._devices.add(source)
        elif source.kind in objects.KINDS:
            self._furnisher.add(source)
        elif source.kind != "ConfigMap":
            self._allowance.take_pods(source.kind == "Pod", source.place)
            self.makers.append(source)

    def _claim(self, kind: str, namespace: str, name: str, place: str) -> None:
        if earlier := self._places.get((kind, namespace, name)):
            title = quote(f"{namespace}/{name}" if namespace else name)
            raise InputError(place, f"there is a {kind} named {title} already, from {earlier}")
        self._places[kind, namespace, name] = place

    def _is_taken(self, namespace: str, name: str) -> bool:
        return ("Pod", namespace, name) in self._places

    def _is_managed(self, source: Manifest) -> bool:
        """Whether another controller of the input makes this one's pods."""
        owner = source.metadata.controller
        if owner is None or owner.kind not in _GROUPS:
            return False
        return (owner.kind, source.namespace, owner.name) in self._places


def _dialect(document: Document) -> Dialect | None:
    kind, version = document.body.get("kind"), document.body.get("apiVersion")
    if not isinstance(kind, str):
        return None
    group = version.rpartition("/")[0] if isinstance(version, str) else ""
    dialect = _DIALECTS.get((group or _GROUPS.get(kind, ""), kind))
    # The simulator makes no pods for it, so only one from a cluster can have any.
    return None if dialect is Dialect.VOLCANO_JOB and not document.is_live else dialect


def _with_uids(arrivals: Iterable[Arrival]) -> list[Arrival]:
    """Keep the uids that owner references name. Copies of one pod's manifest get their own."""
    seen: set[str] = set()
    result = []
    for index, arrival in enumerate(arrivals):
        if (uid := arrival.pod.uid) and uid not in seen:
            seen.add(uid)
            result.append(arrival)
        else:
            result.append(
                dataclasses.replace(arrival, pod=replace(arrival.pod, uid=f"input-{index}"))
            )
    return result
