"""The objects of the input that are neither pods nor makers of pods."""

import re
from dataclasses import dataclass, field

from msgspec.structs import replace

from corral.config.problems import quote
from corral.kube import decode
from corral.kube.decode import dialects, names
from corral.kube.decode.wire import Parser, Wire
from corral.model.dialects import Dialect
from corral.model.nodes import Node
from corral.model.values import FrozenMap
from corral.sim.inputs.manifests import Manifest
from corral.sim.inputs.pods import WirePriorityClass
from corral.sim.inputs.problems import Notes
from corral.sim.inputs.tables import DEFAULT_MAX_PODS
from corral.sim.scenario import NAMESPACE_NAME_LABEL, Budget, Scenario

KINDS = ("Namespace", "PriorityClass", "PodDisruptionBudget")


class _Bounds(Wire):
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class _BudgetStatus(Wire):
    observed_generation: int = 0
    disruptions_allowed: int = 0


class _Budget(Wire):
    spec: _Bounds
    status: _BudgetStatus | None = None


_parse_node = Parser(decode.WireNode)
_parse_group = Parser(dialects.WireGroup)
_parse_object = Parser(decode.WireObject)


def read_node(source: Manifest, notes: Notes) -> Node:
    source.refuse_near_misses(source.body.get("spec"), ("taints", "unschedulable"), "spec.")
    source.refuse_near_misses(source.body.get("status"), ("allocatable", "capacity"), "status.")
    node = source.read(lambda data: decode.decode_node(_parse_node(data)))
    if source.metadata.uid:  # An API server has seen it, so this is how it really is.
        return node
    if not node.allocatable:
        raise source.error("status.allocatable is missing")
    status = source.body["status"]
    if "pods" not in (status.get("allocatable") or status["capacity"]):
        notes.count(
            f"nodes that do not say how many pods they hold take {DEFAULT_MAX_PODS}", "node"
        )
        node = replace(node, allocatable=FrozenMap({**node.allocatable, "pods": DEFAULT_MAX_PODS}))
    return node


@dataclass(slots=True)
class Furnisher:
    scenario: Scenario
    notes: Notes
    classes: dict[str, WirePriorityClass] = field(default_factory=dict)

    def add(self, source: Manifest) -> None:
        scenario = self.scenario
        if source.kind == "Namespace":
            self._add_namespace(source)
        elif source.kind == "PriorityClass":
            self.classes[source.name] = source.read(Parser(WirePriorityClass))
            wire = source.read(_parse_object)
            scenario.priority_classes.append(decode.decode_priority_class(wire))
        else:
            scenario.budgets.append(_budget(source))

    def declare(self, dialect: Dialect, source: Manifest) -> None:
        group = dialects.READERS[dialect].decode(source.read(_parse_group))
        if group.flaw and not source.is_live and dialect is not Dialect.JOB:  # Its maker checks it.
            raise source.error(group.flaw)
        for ignored in group.ignored:
            self.notes.add(f"{source.place}: {source.title}: ignored {ignored}")
        self.scenario.pod_groups.append(group)

    def _add_namespace(self, source: Manifest) -> None:
        namespace = decode.decode_namespace(source.read(_parse_object))
        labels = FrozenMap({**namespace.labels, NAMESPACE_NAME_LABEL: source.name})
        self.scenario.namespaces[source.name] = replace(namespace, labels=labels)
        for annotation, value in (
            (names.NAMESPACE_QUOTA, namespace.quota),
            (names.NAMESPACE_GUARANTEED, namespace.guaranteed),
            (names.NAMESPACE_MAX_APPS, namespace.max_applications),
        ):
            if value is None and source.metadata.annotations.get(annotation):
                self.notes.add(f"{source.place}: {source.title}: ignored the invalid {annotation}")


def _budget(source: Manifest) -> Budget:
    known = (*_Bounds.__struct_encode_fields__, "selector")
    source.refuse_near_misses(source.body.get("spec"), known, "spec.")
    wire = source.read(Parser(_Budget))
    for bound in (wire.spec.min_available, wire.spec.max_unavailable):
        if bound is not None and not re.fullmatch(r"[0-9]{1,3}%|[0-9]+", str(bound)):
            raise source.error(f"{quote(str(bound))} is neither a count nor a percentage")
        if isinstance(bound, str) and not bound.endswith("%"):
            raise source.error(f"write the count {bound} without quotes")
    # `kubectl create --dry-run` writes a status of zeros that no controller has computed.
    status = wire.status or _BudgetStatus()
    return Budget(
        status=decode.decode_budget(source.read(Parser(decode.WireBudget))),
        has_status=bool(status.observed_generation or status.disruptions_allowed),
        min_available=wire.spec.min_available,
        max_unavailable=wire.spec.max_unavailable,
    )
