"""What the controller must be told before it can read the rest from the ConfigMaps."""

import re
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from corral.service.settings import Settings

DEFAULT_LISTEN = "127.0.0.1:9089"
DEFAULT_SCHEDULER_ACCOUNT = "yunikorn-admin"

FailurePolicy = Literal["Ignore", "Fail"]

OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


class Requirement(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] = []


class Selector(
    msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True
):
    match_labels: dict[str, str] = {}
    match_expressions: list[Requirement] = []


def parse_selector(text: str) -> Selector:
    """Read a label selector in JSON. Raises `ValueError`."""
    try:
        return msgspec.json.decode(text or "{}", type=Selector)
    except ValueError as error:
        raise ValueError(
            f"the namespace selector is not valid: {error}. Give a label selector in JSON, "
            'such as {"matchLabels":{"batch":"yes"}}'
        ) from None


@dataclass(frozen=True, slots=True, kw_only=True)
class Timing:
    """How long replicas allow the API servers and each other to catch up, in seconds."""

    trust: float = 10
    """From publishing an authority to serving with it."""
    retire: float = 60
    """From replacing an authority to withdrawing it."""
    defer: float = 300
    """How long another replica's options stand."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AdmissionSettings:
    """A value that cannot be right raises `ValueError`."""

    common: Settings
    scheduler_account: str = DEFAULT_SCHEDULER_ACCOUNT
    service_port: int = 443
    failure_policy: FailurePolicy = "Ignore"
    timeout_seconds: int = 10
    namespace_selector: Selector = field(default_factory=Selector)
    owner_cluster_role: str | None = None
    timing: Timing = Timing()

    def __post_init__(self) -> None:
        if not OBJECT_NAME.fullmatch(self.scheduler_account):
            raise ValueError(
                f"{self.scheduler_account!r} is not the name of a ServiceAccount: give the "
                f"name alone, such as {DEFAULT_SCHEDULER_ACCOUNT}"
            )
        if not 1 <= self.service_port <= 65535:
            raise ValueError(f"the Service port {self.service_port} is not from 1 to 65535")
        if not 1 <= self.timeout_seconds <= 30:
            raise ValueError(f"the timeout of {self.timeout_seconds} s is not from 1 to 30")

    @property
    def namespace(self) -> str:
        return self.common.namespace

    @property
    def scheduler_user(self) -> str:
        return f"system:serviceaccount:{self.namespace}:{self.scheduler_account}"
