"""What a scheduler must be told before it can read the rest from its ConfigMaps."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from corral.web.address import Address

DEFAULT_LISTEN = "127.0.0.1:9080"
DEFAULT_SCHEDULER_NAMES = ("yunikorn", "corral")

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
    """

    kubeconfig: Path | None
    namespace: str
    listen: str
    scheduler_names: tuple[str, ...]

    def __init__(
        self,
        *,
        kubeconfig: os.PathLike[str] | str | None = None,
        namespace: str | None = None,
        listen: str = DEFAULT_LISTEN,
        scheduler_names: Iterable[str] | str = DEFAULT_SCHEDULER_NAMES,
    ) -> None:
        Address.parse(listen)
        object.__setattr__(self, "kubeconfig", _kubeconfig(kubeconfig))
        object.__setattr__(self, "namespace", _namespace(namespace))
        object.__setattr__(self, "listen", listen)
        object.__setattr__(self, "scheduler_names", _scheduler_names(scheduler_names))


def _kubeconfig(given: os.PathLike[str] | str | None) -> Path | None:
    # Unlike `Path.expanduser`, this leaves an unknown user's ~ for the loader to complain about.
    return Path(os.path.expanduser(given)) if given else None  # noqa: PTH111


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
