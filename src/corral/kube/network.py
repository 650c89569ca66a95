"""Sockets that notice a dead peer, and name lookups that can be cancelled."""

import socket
import sys

from aiohttp import AddrInfoType
from aiohttp.abc import AbstractResolver, ResolveResult

from corral.kube.process import run_program

# A silent peer is given up after 15 + 3 * 5 seconds. Not every platform has every option.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPALIVE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}

_LOOKUP_SECONDS = 20
_LOOKUP_PROGRAM = """
import _socket, sys
try:
    found = _socket.getaddrinfo(sys.argv[1].encode(), None, int(sys.argv[2]), _socket.SOCK_STREAM)
except OSError as error:
    sys.exit(error.strerror)
for family, _, _, _, address in found:
    print(family, address[0])
"""


def keepalive_socket(address: AddrInfoType) -> socket.socket:
    """Make a socket with TCP keepalive, since a half-open connection looks like a quiet watch."""
    family, kind, protocol, _, _ = address
    sock = socket.socket(family, kind, protocol)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock


class ProcessResolver(AbstractResolver):
    """Asks the system's resolver from a short-lived process.

    A thread inside `getaddrinfo` cannot be interrupted, so a dead DNS server would hold up
    shutdown. A process can be killed. Only new connections to a named host pay for it.
    """

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        argv = [sys.executable, "-I", "-S", "-c", _LOOKUP_PROGRAM, host, str(int(family))]
        try:
            lookup = await run_program(argv, timeout=_LOOKUP_SECONDS)
        except TimeoutError:
            raise OSError(None, f"looking up {host} timed out") from None
        if lookup.returncode:
            cause = lookup.stderr.decode(errors="replace").strip()
            raise OSError(None, f"looking up {host} failed: {cause}")
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=int(found_family),
                proto=socket.IPPROTO_TCP,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for found_family, address in map(str.split, lookup.stdout.decode().splitlines())
        ]

    async def close(self) -> None:
        """Nothing is kept between lookups."""
