"""Chooses the proxy that kubectl would use for a server.

urllib's reading of `NO_PROXY` knows no address ranges, and a pod's API server is usually exempted
by one. It also prefers the lower-case variables, where kubectl prefers the upper-case ones.
"""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from corral.kube.kubeconfig import Cluster, check_proxy_url


def find_proxy(cluster: Cluster) -> URL | None:
    """Return the kubeconfig's proxy, else the environment's. Raises `CredentialsError`."""
    if cluster.proxy_url:
        return URL(cluster.proxy_url)
    server = URL(cluster.server)
    name, proxy = _variable(f"{server.scheme}_proxy")
    exemptions = _variable("no_proxy")[1].lower().split(",")
    if not proxy or is_loopback(server) or any(_exempts(it.strip(), server) for it in exemptions):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    check_proxy_url(proxy, f"${name}")
    return URL(proxy)


def is_loopback(server: URL) -> bool:
    try:
        return server.host == "localhost" or ip_address(server.host or "").is_loopback
    except ValueError:
        return False


def _variable(name: str) -> tuple[str, str]:
    name = name.upper() if os.environ.get(name.upper()) else name
    return name, os.environ.get(name, "").strip()


def _exempts(entry: str, server: URL) -> bool:
    """An entry is `*`, a range of addresses, or an address or a domain with an optional port."""
    host = server.raw_host or ""
    if entry == "*":
        return True
    if entry.startswith("[") or entry.count(":") == 1:
        entry, _, port = entry.rpartition(":")
        if port not in ("", str(server.port)):
            return False
    try:
        address = ip_address(host)
    except ValueError:
        # A leading "." or "*." leaves out the domain itself.
        suffix = "." + entry.removeprefix("*.").removeprefix(".")
        return bool(entry) and (host == entry or host.endswith(suffix))
    with suppress(ValueError):
        return address in ip_network(entry.strip("[]"), strict=False)
    return False
