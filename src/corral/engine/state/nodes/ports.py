"""The host ports in use."""

from collections.abc import Iterator

from corral.engine.state.nodes.tally import Tally
from corral.model.constraints import HostPort

_EVERY_ADDRESS = "0.0.0.0"


class PortUse:
    def __init__(self) -> None:
        self.tallies: dict[tuple[int, str], dict[str, Tally]] = {}

    def shift(self, ports: tuple[HostPort, ...], row: int, sign: int) -> None:
        for port in ports:
            by_address = self.tallies.setdefault((port.port, port.protocol), {})
            tally = by_address.setdefault(port.address, Tally())
            tally.add(row, sign)
            if not tally.counts:
                del by_address[port.address]
            if not by_address:
                del self.tallies[port.port, port.protocol]

    def clashes(self, port: HostPort) -> Iterator[Tally]:
        for address, tally in self.tallies.get((port.port, port.protocol), {}).items():
            if address == port.address or _EVERY_ADDRESS in (address, port.address):
                yield tally
