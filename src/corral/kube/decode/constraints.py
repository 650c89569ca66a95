"""The fields of a pod spec that say where it may run.

The structs have every field of the API, so that a task group's can be written out again on
its placeholders.
"""

from collections.abc import Mapping, Sequence

from msgspec import field

from corral.kube.decode.requests import WireContainer
from corral.kube.decode.selectors import (
    WireNodeSelector,
    WireNodeTerm,
    WireSelector,
    label_selector,
    node_term,
    node_terms,
    own_values,
)
from corral.kube.decode.wire import NULL, DecodeError, Parser, Wire, in_order, quote
from corral.model.constraints import (
    AffinityTerm,
    Constraints,
    HostPort,
    NodeRules,
    PodQuery,
    Preferences,
    Spread,
)
from corral.model.nodes import Effect, Toleration
from corral.model.selectors import NOTHING, Operator, Selector

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
MAX_WEIGHT = 100
_TOLERATED_BY_DEFAULT = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class WireToleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class WirePreferredNodes(Wire):
    weight: int = 0
    preference: WireNodeTerm | None = None


class WireNodeAffinity(Wire):
    required: WireNodeSelector | None = field(default=None, name=REQUIRED)
    preferred: tuple[WirePreferredNodes, ...] = field(default=(), name=PREFERRED)


class WirePodTerm(Wire):
    topology_key: str = ""
    label_selector: WireSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: WireSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WirePreferredPods(Wire):
    pod_affinity_term: WirePodTerm
    weight: int = 0


class WirePodAffinity(Wire):
    required: tuple[WirePodTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[WirePreferredPods, ...] = field(default=(), name=PREFERRED)


class WireAffinity(Wire):
    node_affinity: WireNodeAffinity | None = None
    pod_affinity: WirePodAffinity | None = None
    pod_anti_affinity: WirePodAffinity | None = None


class WireSpread(Wire):
    topology_key: str
    max_skew: int
    when_unsatisfiable: str
    label_selector: WireSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None
    match_label_keys: tuple[str, ...] = ()


class WirePlacement(Wire):
    node_selector: dict[str, str] | None = None
    tolerations: tuple[WireToleration, ...] = ()
    affinity: WireAffinity | None = None
    topology_spread_constraints: tuple[WireSpread, ...] = ()


class _Port(Wire):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = field(default="", name="hostIP")


_parse_ports = Parser(list[_Port])
_NO_AFFINITY = WireAffinity()
_NO_NODE_AFFINITY = WireNodeAffinity()
_NO_POD_AFFINITY = WirePodAffinity()
_NO_PREFERENCES = Preferences()


def read_ports(containers: Sequence[WireContainer], *, publish_all: bool) -> tuple[HostPort, ...]:
    """`publish_all` does what the API server does to a pod on the host's network."""
    return in_order(
        {
            HostPort(number, port.protocol or "TCP", port.host_ip or "0.0.0.0")
            for container in containers
            if container.ports != NULL
            for port in _parse_ports(container.ports, f"ports of {quote(container.name)}")
            if (number := port.host_port or (port.container_port if publish_all else 0)) > 0
        }
    )


class PlacementReader:
    """Reads the placement of one pod, which has this namespace and these labels.

    A term that cannot be read is left out, and `problem` names the first. The rest still
    matter, since a bound pod's anti-affinity keeps others away.
    """

    def __init__(self, namespace: str, labels: Mapping[str, str], *, apply_defaults: bool) -> None:
        self._namespace = namespace
        self._labels = labels
        self._apply_defaults = apply_defaults
        self.problem: str | None = None

    def read(self, wire: WirePlacement) -> Constraints:
        affinity = wire.affinity or _NO_AFFINITY
        nodes = affinity.node_affinity or _NO_NODE_AFFINITY
        near = affinity.pod_affinity or _NO_POD_AFFINITY
        apart = affinity.pod_anti_affinity or _NO_POD_AFFINITY
        hard_spread, soft_spread = self._spreads(wire.topology_spread_constraints)
        preferences = Preferences(
            nodes=self._preferred_nodes(nodes.preferred),
            pods=in_order(
                self._preferred(near, "podAffinity", 1)
                + self._preferred(apart, "podAntiAffinity", -1)
            ),
            spread=soft_spread,
        )
        return Constraints(
            node_rules=NodeRules(
                selector=Selector.of(wire.node_selector or {}),
                affinity=None if nodes.required is None else node_terms(nodes.required),
                tolerations=self._tolerations(wire.tolerations),
            ),
            affinity=self._required(near, "podAffinity"),
            anti_affinity=self._required(apart, "podAntiAffinity"),
            spread=hard_spread,
            preferences=None if preferences == _NO_PREFERENCES else preferences,
        )

    def _tolerations(self, wires: Sequence[WireToleration]) -> tuple[Toleration, ...]:
        found = {Toleration(w.key, w.operator or "Equal", w.value, w.effect) for w in wires}
        if self._apply_defaults:
            named = {w.key for w in wires if w.effect in ("", Effect.NO_EXECUTE)}
            found |= {
                Toleration(key, "Exists", "", Effect.NO_EXECUTE.value)
                for key in _TOLERATED_BY_DEFAULT
                if named.isdisjoint(("", key))
            }
        return in_order(found)

    def _required(self, wire: WirePodAffinity, kind: str) -> tuple[AffinityTerm, ...]:
        return in_order({term for each in wire.required if (term := self._term(each, kind))})

    def _preferred(
        self, wire: WirePodAffinity, kind: str, sign: int
    ) -> list[tuple[int, AffinityTerm]]:
        return [
            (sign * each.weight, term)
            for each in wire.preferred
            if self._counts(each.weight, kind)
            if (term := self._term(each.pod_affinity_term, kind))
        ]

    def _preferred_nodes(
        self, wires: Sequence[WirePreferredNodes]
    ) -> tuple[tuple[int, Selector], ...]:
        return in_order(
            (each.weight, term)
            for each in wires
            if self._counts(each.weight, "nodeAffinity")
            if each.preference and (term := node_term(each.preference)) != NOTHING
        )

    def _counts(self, weight: int, kind: str) -> bool:
        """A manifest for the simulator can have any weight, since no API server has seen it."""
        if not 0 <= weight <= MAX_WEIGHT:
            cause = f"weight must be between 1 and {MAX_WEIGHT}"
            self.problem = self.problem or f"affinity.{kind}: {cause}"
        return 0 < weight <= MAX_WEIGHT

    def _term(self, wire: WirePodTerm, kind: str) -> AffinityTerm | None:
        extra = []
        if self._apply_defaults:  # A stored pod has them folded in, from the labels it had then.
            extra += own_values(wire.match_label_keys, self._labels)
            extra += own_values(wire.mismatch_label_keys, self._labels, Operator.NOT_IN)
        namespaces = tuple(sorted(set(wire.namespaces)))
        if not namespaces and wire.namespace_selector is None:
            namespaces = (self._namespace,)
        try:
            if not wire.topology_key:
                raise DecodeError("topologyKey must not be empty")
            selector = label_selector(wire.label_selector, extra)
            query = PodQuery(selector, namespaces, label_selector(wire.namespace_selector))
        except DecodeError as error:
            self.problem = self.problem or f"affinity.{kind}: {error}"
            return None
        return AffinityTerm(query, wire.topology_key)

    def _spreads(
        self, wires: Sequence[WireSpread]
    ) -> tuple[tuple[Spread, ...], tuple[Spread, ...]]:
        hard: list[Spread] = []
        soft: list[Spread] = []
        for index, wire in enumerate(wires):
            try:
                spread = self._spread(wire)
            except DecodeError as error:
                self.problem = self.problem or f"topologySpreadConstraints[{index}]: {error}"
            else:
                (hard if wire.when_unsatisfiable == "DoNotSchedule" else soft).append(spread)
        return in_order(hard), in_order(soft)

    def _spread(self, wire: WireSpread) -> Spread:
        if wire.when_unsatisfiable not in ("DoNotSchedule", "ScheduleAnyway"):
            raise DecodeError("whenUnsatisfiable must be DoNotSchedule or ScheduleAnyway")
        if not wire.topology_key:
            raise DecodeError("topologyKey must not be empty")
        min_domains = 1 if wire.min_domains is None else wire.min_domains
        if not (0 < wire.max_skew < 2**31 and 0 < min_domains < 2**31):
            raise DecodeError("maxSkew and minDomains must be positive 32-bit integers")
        return Spread(
            label_selector(wire.label_selector, own_values(wire.match_label_keys, self._labels)),
            wire.topology_key,
            wire.max_skew,
            min_domains,
            honour_affinity=wire.node_affinity_policy != "Ignore",
            honour_taints=wire.node_taints_policy == "Honor",
        )
