"""Quantities, and the effective request of a pod.

A pod is summed exactly, in billionths, and rounded once at the end. What cannot be read is
left out and reported, so that a bound pod is still charged for the rest.
"""

import sys
from collections.abc import Mapping, Sequence

from msgspec import Raw

from corral.kube.decode.wire import NULL, DecodeError, Parser, Wire
from corral.model import hami
from corral.model.quantity import MAX_AMOUNT, QuantityError, parse_quantity, to_amount
from corral.model.resources import Resources, Totals, add
from corral.model.values import FrozenMap

Quantity = str | int | float
Quantities = dict[str, Quantity]

_MILLI = 10**6


class _RestartRule(Wire):
    action: str = ""


class _Mount(Wire):
    bind_mount_options: tuple[str, ...] = ()


class WireContainer(Wire):
    name: str = ""
    image: str = ""
    resources: Raw = NULL
    ports: Raw = NULL
    restart_policy: str = ""
    restart_policy_rules: tuple[_RestartRule, ...] = ()
    volume_mounts: tuple[_Mount, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """Only meaningful for an init container."""
        return self.restart_policy == "Always"


class WireContainerStatus(Wire):
    name: str = ""
    resources: Raw = NULL
    allocated_resources: Raw = NULL


class _Requirements(Wire):
    requests: Quantities | None = None
    limits: Quantities | None = None


_parse_requirements = Parser(_Requirements)
_parse_quantities: Parser[Quantities] = Parser(Quantities)


def read_quantity(quantity: Quantity, field: str) -> int:
    """Return billionths. Negative amounts are refused: nothing that we read allows them."""
    try:
        nanos = parse_quantity(str(quantity).strip())
    except QuantityError as error:
        raise DecodeError(f"{field}: {error}") from None
    if nanos < 0:
        raise DecodeError(f"{field}: must not be negative")
    return nanos


def to_resources(nanos: Mapping[str, int]) -> Resources:
    """Round to whole amounts that fit in 64 bits, and drop the zeros."""
    return FrozenMap(
        {
            sys.intern(name): min(to_amount(name, value), MAX_AMOUNT)
            for name, value in sorted(nanos.items())
            if value
        }
    )


def read_resources(quantities: Quantities | None, field: str) -> Resources:
    return to_resources(
        {name: read_quantity(text, f"{field}.{name}") for name, text in (quantities or {}).items()}
    )


class RequestReader:
    """Works out one pod's request. Afterwards `problem` is the first thing it could not read."""

    def __init__(self, *, apply_defaults: bool, resize_infeasible: bool = False) -> None:
        self._apply_defaults = apply_defaults
        self._resize_infeasible = resize_infeasible
        self.problem: str | None = None
        self.gpu_users: list[tuple[str, Resources]] = []
        """The name and request of each container that asks for GPUs."""

    def read(
        self,
        containers: Sequence[WireContainer],
        init_containers: Sequence[WireContainer],
        pod_resources: Raw,
        overhead: Raw,
        statuses: Sequence[WireContainerStatus],
        pod_status: WireContainerStatus | None,
    ) -> Resources:
        by_name = {status.name: status for status in statuses}
        running: Totals = {}
        starting: Totals = {}
        for index, container in enumerate(init_containers):
            need = self._container(container, f"spec.initContainers[{index}]")
            if container.is_sidecar:
                add(running, self._resized(need, by_name.get(container.name)))
            else:
                add(need, running)  # So far that is the sidecars declared before it.
                starting = _largest(starting, need)
        for index, container in enumerate(containers):
            need = self._container(container, f"spec.containers[{index}]")
            add(running, self._resized(need, by_name.get(container.name)))
        request = _largest(running, starting)
        if pod_resources != NULL:
            request |= self._pod_level(pod_resources, pod_status, request)
        add(request, self._list(overhead, "spec.overhead"))
        request["pods"] = parse_quantity("1")
        return to_resources(request)

    def _container(self, container: WireContainer, field: str) -> Totals:
        requests, limits = self._requirements(container.resources, f"{field}.resources")
        need = limits | requests
        if need.get(hami.GPU):
            self.gpu_users.append((container.name, to_resources(need)))
        return need

    def _pod_level(self, raw: Raw, status: WireContainerStatus | None, summed: Totals) -> Totals:
        requests, limits = self._requirements(raw, "spec.resources")
        for name, limit in limits.items():
            # The server prefers the containers' sum, except for what cannot be overcommitted.
            if name not in summed or name.startswith("hugepages-"):
                requests.setdefault(name, limit)
        resized = self._resized(requests, status)
        return {
            name: resized.get(name, nanos)
            for name, nanos in requests.items()
            if name in ("cpu", "memory") or name.startswith("hugepages-")
        }

    def _resized(self, wanted: Totals, status: WireContainerStatus | None) -> Totals:
        """Growth counts as soon as it is asked for, and shrinkage only once it is applied."""
        if status is None or status.resources == NULL:
            return wanted
        applied, _ = self._requirements(status.resources, "status.resources")
        held = _largest(applied, self._list(status.allocated_resources, "allocatedResources"))
        return held if self._resize_infeasible else _largest(held, wanted)

    def _requirements(self, raw: Raw, field: str) -> tuple[Totals, Totals]:
        """Return the requests, and the limits if they may stand in for missing requests."""
        if raw == NULL:
            return {}, {}
        try:
            wire = _parse_requirements(raw, field)
        except DecodeError as error:
            self._note(error)
            return {}, {}
        limits = self._nanos(wire.limits, f"{field}.limits") if self._apply_defaults else {}
        return self._nanos(wire.requests, f"{field}.requests"), limits

    def _list(self, raw: Raw, field: str) -> Totals:
        try:
            return {} if raw == NULL else self._nanos(_parse_quantities(raw, field), field)
        except DecodeError as error:
            self._note(error)
            return {}

    def _nanos(self, quantities: Quantities | None, field: str) -> Totals:
        result: Totals = {}
        for name, quantity in (quantities or {}).items():
            try:
                nanos = read_quantity(quantity, f"{field}.{name}")
            except DecodeError as error:
                self._note(error)
            else:
                result[name] = -(-nanos // _MILLI) * _MILLI  # As the server stores it.
        return result

    def _note(self, error: DecodeError) -> None:
        self.problem = self.problem or str(error)


def _largest(first: Totals, second: Totals) -> Totals:
    return first | {name: max(nanos, first.get(name, 0)) for name, nanos in second.items()}
