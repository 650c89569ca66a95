"""What can go wrong between Corral and the API server. Each error prints as one sentence."""

import math
from http.client import responses

import msgspec

_LONGEST_QUOTE = 500


class KubeError(Exception):
    """A failure to work with Kubernetes, worded for an operator."""


class CredentialsError(KubeError):
    """A kubeconfig, token, certificate or exec plugin is missing or unusable."""


class Unreachable(KubeError):  # noqa: N818 - reads as a fact in `except Unreachable`
    """No whole answer arrived, so a write may or may not have taken effect."""


class WithheldError(KubeError):
    """A write was not sent, because this replica is not the leader, or only reads."""


class ApiError(KubeError):
    """The API server answered with a failure."""

    def __init__(
        self,
        status: int,
        reason: str = "",
        message: str = "",
        causes: tuple[str, ...] = (),
        retry_after: float | None = None,
        request: str = "a request",
    ) -> None:
        super().__init__(status, reason, message, causes, retry_after, request)
        self.status = status
        self.reason = reason
        self.message = message
        self.causes = causes
        self.retry_after = retry_after
        self.request = request

    def __str__(self) -> str:
        title = f"{self.status} {self.reason or responses.get(self.status, '')}".rstrip()
        detail = f": {one_line(self.message)}" if self.message not in ("", self.reason) else ""
        return f"the API server answered {self.request} with {title}{detail}"

    @classmethod
    def from_reply(
        cls, request: str, status: int, body: bytes, retry_after: str | None = None
    ) -> "ApiError":
        """Read a `Status` object, or the plain text that throttling and proxies send."""
        try:
            reply = msgspec.json.decode(body, type=_Status)
        except (msgspec.DecodeError, UnicodeDecodeError):
            reply = _Status(message=one_line(body.decode(errors="replace")))
        details = reply.details or _Details()
        delay = _seconds(retry_after)
        return cls(
            reply.code if status == 200 and reply.code else status,  # A watch's ERROR event.
            reply.reason,
            reply.message,
            tuple(cause.reason for cause in details.causes or () if cause.reason),
            details.retry_after_seconds if delay is None else delay,
            request,
        )


def one_line(text: str) -> str:
    """Shorten somebody else's text so that it fits in a sentence of ours."""
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_QUOTE else line[:_LONGEST_QUOTE] + "..."


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct, rename="camel"):
    causes: list[_Cause] | None = None
    retry_after_seconds: float | None = None


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details | None = None


def _seconds(header: str | None) -> float | None:
    try:
        seconds = float(header or "")
    except ValueError:
        return None
    return seconds if math.isfinite(seconds) and seconds >= 0 else None
