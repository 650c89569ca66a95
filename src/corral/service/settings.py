"""What a scheduler must be told before it can read the rest from its ConfigMaps."""

import ipaddress
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from corral.history.location import locate
from corral.history.periods import DEFAULT_RETENTION
from corral.web.address import Address

DEFAULT_LISTEN = "127.0.0.1:9080"
DEFAULT_SCHEDULER_NAMES = ("yunikorn", "corral")

Auth = Literal["none", "kubernetes"]

_EVERY_INTERFACE = ("0.0.0.0", "::")
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_SCHEDULER_NAME = re.compile(r"[^\s,]+")


@dataclass(frozen=True, slots=True, init=False)
class Settings:
    """A scheduler's settings. A value that cannot be right raises `ValueError`.

    Args:
        kubeconfig: A file. By default `$KUBECONFIG`, else the pod's service account, else
            `~/.kube/config`.
        namespace: Where the ConfigMaps are. By default `$NAMESPACE`, else `default`.
        listen: `HOST:PORT` of the HTTP server. Port 0 picks a free one.
        scheduler_names: The values of `spec.schedulerName` to answer to.
        leader_elect: Whether to share the Lease `corral` in `namespace` with other replicas.
        advertise: `HOST[:PORT]` at which standbys reach this replica. By default `$POD_IP`, else
            the address that it listens on.
        tls_cert: A PEM file with the server's certificate and its chain.
        tls_key: A PEM file with that certificate's key.
        auth: `kubernetes` has the API server review each request's bearer token.
        history: `sqlite:///FILE` or `postgresql://…`. By default the history is kept in memory.
        history_retention: How long the history is kept, such as `90d`.
    """

    kubeconfig: Path | None
    namespace: str
    listen: str
    scheduler_names: tuple[str, ...]
    leader_elect: bool
    advertise: str | None
    tls_cert: Path | None
    tls_key: Path | None
    auth: Auth
    history: str | None = field(repr=False)
    history_retention: str

    def __init__(
        self,
        *,
        kubeconfig: os.PathLike[str] | str | None = None,
        namespace: str | None = None,
        listen: str = DEFAULT_LISTEN,
        scheduler_names: Iterable[str] | str = DEFAULT_SCHEDULER_NAMES,
        leader_elect: bool = False,
        advertise: str | None = None,
        tls_cert: os.PathLike[str] | str | None = None,
        tls_key: os.PathLike[str] | str | None = None,
        auth: Auth = "none",
        history: str | None = None,
        history_retention: str = DEFAULT_RETENTION,
    ) -> None:
        Address.parse(listen)
        locate(history, history_retention)
        if bool(tls_cert) != bool(tls_key):
            raise ValueError("TLS needs both a certificate and its key")
        if auth not in ("none", "kubernetes"):
            raise ValueError(f"auth must be none or kubernetes, not {auth!r}")
        object.__setattr__(self, "kubeconfig", _file(kubeconfig))
        object.__setattr__(self, "namespace", _namespace(namespace))
        object.__setattr__(self, "listen", listen)
        object.__setattr__(self, "scheduler_names", _scheduler_names(scheduler_names))
        object.__setattr__(self, "leader_elect", leader_elect)
        object.__setattr__(self, "advertise", _advertise(advertise, leader_elect))
        object.__setattr__(self, "tls_cert", _file(tls_cert))
        object.__setattr__(self, "tls_key", _file(tls_key))
        object.__setattr__(self, "auth", auth)
        object.__setattr__(self, "history", history)
        object.__setattr__(self, "history_retention", history_retention)

    def advertised(self, bound: Address) -> Address | None:
        """Where standbys can reach a server that listens at `bound`, if that is known."""
        if self.advertise:
            return _with_port(self.advertise, bound.port)
        return None if bound.host in _EVERY_INTERFACE else bound


def _file(given: os.PathLike[str] | str | None) -> Path | None:
    # Unlike `Path.expanduser`, this leaves an unknown user's ~ for the loader to complain about.
    return Path(os.path.expanduser(given)) if given else None  # noqa: PTH111


def _advertise(given: str | None, leader_elect: bool) -> str | None:
    text = given or (os.environ.get("POD_IP") if leader_elect else None)
    if not text:
        return None
    with suppress(ValueError):
        host, port = _with_port(text, 1)
        if port and host not in _EVERY_INTERFACE:
            return text
    raise ValueError(
        f"cannot advertise {'' if given else '$POD_IP '}{text!r}: give the HOST or HOST:PORT at "
        "which other replicas reach this one, such as 10.0.0.7, fd00::7 or [fd00::7]:9080"
    )


def _with_port(text: str, port: int) -> Address:
    with suppress(ValueError):
        return Address(str(ipaddress.IPv6Address(text)), port)
    return Address.parse(text if ":" in text and not text.endswith("]") else f"{text}:{port}")


def _namespace(given: str | None) -> str:
    name = given or os.environ.get("NAMESPACE") or "default"
    if not _NAMESPACE.fullmatch(name):
        raise ValueError(
            f"{'the namespace' if given else '$NAMESPACE'} {name!r} is not a valid name: "
            "use up to 63 lower-case letters, digits and inner hyphens"
        )
    return name


def _scheduler_names(given: Iterable[str] | str) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else tuple(dict.fromkeys(given))
    if not names:
        raise ValueError("at least one scheduler name is needed")
    for name in names:
        if not _SCHEDULER_NAME.fullmatch(name):
            raise ValueError(
                f"the scheduler name {name!r} is not valid: give each name by itself, "
                "with no space or comma"
            )
    return names
