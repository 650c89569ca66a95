"""What the commands that read /api/v1 share: their options, the requests and the errors.

It connects directly and follows no redirect, so a token goes only where it was sent.
"""

import http.client
import re
import ssl
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import SplitResult, quote, urlencode, urlsplit

import msgspec
from cyclopts import Parameter

from corral.config.problems import printable
from corral.service.settings import DEFAULT_LISTEN
from corral.web.api.replies.common import NOTICES, Failure, Status
from corral.web.api.replies.queues import QueuePage
from corral.web.api.replies.work import AppPage

R = TypeVar("R")
P = TypeVar("P", AppPage, QueuePage)

DEFAULT_SERVER = f"http://{DEFAULT_LISTEN}"
TIMEOUT = 30.0
MAX_REPLY = 64 * 2**20
MAX_TOKEN = 8000
"""The scheduler reads header lines of up to 8,190 bytes."""

_TOKEN = re.compile(r"[\x21-\x7e]+")
_LOCAL = ("localhost", "127.0.0.1", "::1")


class ClientError(Exception):
    """Its message is for the user."""


@Parameter(name="*", group="Server")
@dataclass(frozen=True, kw_only=True)
class Client:
    """A scheduler to ask.

    Parameters
    ----------
    server
        The scheduler's URL.
    token
        A bearer token. Prefer the variable: other users can see a command line.
    ca_file
        The PEM certificates to trust for an https server, in place of the system's.
    """

    server: Annotated[str, Parameter(env_var="CORRAL_SERVER")] = DEFAULT_SERVER
    token: Annotated[str | None, Parameter(env_var="CORRAL_TOKEN")] = None
    ca_file: Annotated[Path | None, Parameter(env_var="CORRAL_CA_FILE")] = None

    def get(self, kind: type[R], *segments: str, **query: object) -> R:
        """Ask for a path below /api/v1, and warn if its figures are not to be trusted."""
        url = self._url()
        steps = "/".join(quote(each, safe="", errors="replace") for each in segments)
        asked = urlencode({name: each for name, each in query.items() if each}, errors="replace")
        target = f"{quote(url.path.rstrip('/'), safe='/:%')}/api/v1/{steps}?{asked}"
        status, body, notices = self._exchange(url, target.removesuffix("?"))
        is_covered = segments[0] in ("status", "shadow") or query.get("cursor")
        if notices and status < 500 and not is_covered:
            self._warn()
        if status != 200:
            raise ClientError(self._refusal(status, body))
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise ClientError(f"{self._stranger()}: {error}") from None

    def get_all(self, kind: type[P], segment: str, **query: object) -> P:
        """Follow a list's pages, and return them as one."""
        whole = self.get(kind, segment, **query)
        while cursor := whole.next:
            page = self.get(kind, segment, **query, cursor=cursor)
            if page.next == cursor:
                raise ClientError(f"{self._stranger()}: it repeats a page")
            whole.items += page.items
            whole.next = page.next
        whole.total = len(whole.items)
        return whole

    def _warn(self) -> None:
        with suppress(ClientError):
            status = self.get(Status, "status")
            for notice in status.notices:
                text = f"{notice.title} {notice.text}"
                if notice.kind == "stale" and status.as_of:
                    when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(status.as_of))
                    text = f"These figures are from {when}. {text}"
                label = "note" if notice.severity == "info" else "warning"
                for line in (f"{label}: {text}", *(f"  {each}" for each in notice.details)):
                    print(printable(line), file=sys.stderr)

    def _url(self) -> SplitResult:
        text = self.server.strip()
        try:
            url = urlsplit(text if "://" in text else f"http://{text}")
            is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            is_valid = False
        if "@" in text.rpartition("://")[2].partition("/")[0]:
            raise ClientError("--server cannot hold a user or a password: use --token")
        if not is_valid or url.query or re.search(r"\s", text):
            raise ClientError(f"--server must be a URL such as {DEFAULT_SERVER}, not {text!r}")
        return url

    def _headers(self, url: SplitResult) -> dict[str, str]:
        headers = {"Accept": "application/json"}
        if token := (self.token or "").strip():
            if not _TOKEN.fullmatch(token):
                raise ClientError("the token has a space or a character that is not ASCII")
            if len(token) > MAX_TOKEN:
                raise ClientError(f"the token is longer than {MAX_TOKEN:,} characters")
            if url.scheme == "http" and url.hostname not in _LOCAL:
                print("warning: the token is sent unencrypted", file=sys.stderr)
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def _connection(self, url: SplitResult) -> http.client.HTTPConnection:
        if url.scheme == "http":
            if self.ca_file:
                raise ClientError("--ca-file needs a --server that starts with https://")
            return http.client.HTTPConnection(url.netloc, timeout=TIMEOUT)
        try:
            tls = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            cause = "it has no PEM certificate" if isinstance(error, ssl.SSLError) else None
            raise ClientError(f"cannot use {self.ca_file}: {cause or error.strerror}") from None
        return http.client.HTTPSConnection(url.netloc, timeout=TIMEOUT, context=tls)

    def _exchange(self, url: SplitResult, target: str) -> tuple[int, bytes, str | None]:
        headers, connection = self._headers(url), self._connection(url)
        try:
            connection.request("GET", target, headers=headers)
            with connection.getresponse() as reply:
                return reply.status, reply.read(MAX_REPLY), reply.getheader(NOTICES)
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            cause = _diagnosis(error, url)
            raise ClientError(f"cannot reach the scheduler at {url.geturl()}: {cause}") from None
        finally:
            connection.close()

    def _refusal(self, status: int, body: bytes) -> str:
        try:
            said = msgspec.json.decode(body, type=Failure).message
        except (msgspec.DecodeError, UnicodeError):
            said = ""
        because = f" ({said})" if said else ""
        if status == 401 and not self.token:
            return "the scheduler needs a token: give --token, or set CORRAL_TOKEN"
        if status == 401:
            return f"the scheduler does not accept this token{because}; it may have expired"
        if status == 403:
            who = "this token" if self.token else "a caller without a token"
            return f"the scheduler does not let {who} read this{because}; ask its administrator"
        if status >= 500:
            return f"the server at {self.server} cannot answer now: {said or f'HTTP {status}'}"
        return said or f"{self._stranger()}: HTTP {status}"

    def _stranger(self) -> str:
        return f"the server at {self.server} does not answer as Corral does"


def _diagnosis(error: Exception, url: SplitResult) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); see --ca-file"
    if isinstance(error, ssl.SSLError):
        return "the TLS handshake failed; if it serves plain HTTP, use http://"
    if isinstance(error, TimeoutError):
        return f"no answer in {TIMEOUT:g} seconds"
    if isinstance(error, ConnectionRefusedError):
        return (
            "nothing is listening there. Start one with corral run, forward its port with "
            "kubectl port-forward, or name another with --server"
        )
    if isinstance(error, ConnectionError | http.client.HTTPException):
        hint = "; if it serves TLS, use https://" if url.scheme == "http" else ""
        return f"it did not answer in HTTP{hint}"
    return (getattr(error, "strerror", None) or str(error)).lower()


def fail(error: ClientError) -> int:
    print(f"error: {printable(str(error))}", file=sys.stderr)
    return 1
