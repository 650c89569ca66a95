"""Whether a pod fits on a node, as a kubelet judges it.

This is a second opinion on the scheduler, so it shares none of its code but the quantity parser.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from corral.model.quantity import parse_quantity

_ANY_ADDRESS = "0.0.0.0"


@dataclass(frozen=True, slots=True)
class Demand:
    """What a pod takes from its node: millicores of cpu, whole units of the rest, and ports."""

    amounts: Counter[str]
    ports: list[tuple[int, str, str]]


@dataclass(frozen=True, slots=True)
class Misfit:
    reason: str
    message: str


def demand_of(spec: Mapping[str, Any]) -> Demand:
    """Read a pod's spec, after the API server has applied its defaults."""
    lasting = list(spec["containers"])
    sidecars: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            sidecars += _requests(container)
            lasting.append(container)
        else:
            peak |= sidecars + _requests(container)
    peak |= sum(map(_requests, lasting), Counter[str]())
    for resource, nanos in _requests(spec).items():
        peak[resource] = nanos
    peak += _parse(spec.get("overhead", {}))

    ports = [
        (port["hostPort"], port.get("protocol", "TCP"), port.get("hostIP", _ANY_ADDRESS))
        for container in lasting
        for port in container.get("ports", ())
        if port.get("hostPort")
    ]
    return Demand(_round_up(peak) + Counter(pods=1), ports)


def find_misfit(
    demand: Demand, neighbours: Iterable[Demand], allocatable: Mapping[str, str]
) -> Misfit | None:
    """Return why a pod cannot join its neighbours on a node, or None if it can."""
    used: Counter[str] = Counter()
    taken = []
    for neighbour in neighbours:
        used += neighbour.amounts
        taken += neighbour.ports

    room = _round_up(_parse(allocatable))
    for resource, amount in sorted(demand.amounts.items()):
        if used[resource] + amount > room[resource]:
            unit = "m" if resource == "cpu" else ""
            return Misfit(
                f"OutOf{resource}",
                f"the pod needs {amount}{unit} {resource}, "
                f"and {used[resource]}{unit} of the node's {room[resource]}{unit} is in use",
            )
    for number, protocol, address in demand.ports:
        for *port, other in taken:
            if port == [number, protocol] and (
                address == other or _ANY_ADDRESS in (address, other)
            ):
                return Misfit("NodePorts", f"host port {number}/{protocol} is in use")
    return None


def _requests(holder: Mapping[str, Any]) -> Counter[str]:
    return _parse(holder.get("resources", {}).get("requests", {}))


def _parse(quantities: Mapping[str, str]) -> Counter[str]:
    return Counter({resource: parse_quantity(text) for resource, text in quantities.items()})


def _round_up(nanos: Counter[str]) -> Counter[str]:
    units = {resource: 10**6 if resource == "cpu" else 10**9 for resource in nanos}
    return Counter({resource: -(-nanos[resource] // unit) for resource, unit in units.items()})
