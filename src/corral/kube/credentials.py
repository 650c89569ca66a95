"""Keeps a user's credentials current.

An `Identity` is what a request presents: headers and a TLS context. It is replaced when it expires
or the server refuses it. Files are then read again, since tokens and certificates rotate in place,
and an exec plugin is run again.
"""

import asyncio
import ipaddress
import ssl
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import structlog
from yarl import URL

from corral.kube.errors import CredentialsError
from corral.kube.exec_plugin import run_plugin
from corral.kube.kubeconfig import Access, User
from corral.kube.tls import make_context, read_pem

REREAD_SECONDS = 60.0
PAUSE_SECONDS = 1.0  # Between runs of a plugin that fails, or whose grants are no good.

log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class Identity:
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    tls: ssl.SSLContext
    expires: float  # On the wall clock, which plugins use and which runs on during a suspend.


class Credentials:
    """Supplies the current `Identity`, with one refresh at a time however many callers ask."""

    def __init__(self, access: Access) -> None:
        user = access.user
        static = any(
            (user.token, user.token_file, user.client_certificate, user.client_certificate_data)
        )
        self._plugin = None if static else user.exec
        if (user.auth_provider or user.username) and not (static or user.exec):
            raise CredentialsError(
                f"{access.user_source}: auth-provider and passwords are not supported; "
                "use a token, a client certificate or an exec plugin"
            )
        self._access = access
        self._identity: Identity | None = None
        self._key_pair = (b"", b"")
        self._refreshing = asyncio.Lock()
        self._failure = ""
        self._failed_at = self._refused_at = float("-inf")

    async def current(self) -> Identity:
        """Return an identity that has not expired, or raise `CredentialsError`."""
        identity = self._identity
        if identity is not None and time.time() < identity.expires:
            return identity
        async with self._refreshing:
            if self._identity is None or self._identity is identity:
                self._identity = await self._refresh()
            return self._identity

    async def replace(self, refused: Identity) -> bool:
        """Refresh after a 401. Returns whether there is now something else to try."""
        too_soon = self._plugin and time.monotonic() < self._refused_at + PAUSE_SECONDS
        if refused is self._identity and not too_soon:
            self._refused_at = time.monotonic()
            refused.expires = 0
        identity = await self.current()
        return identity.headers != refused.headers or identity.tls is not refused.tls

    async def _refresh(self) -> Identity:
        if self._plugin is None:
            return self._reread()
        if time.monotonic() < self._failed_at + PAUSE_SECONDS:
            raise CredentialsError(self._failure)
        try:
            grant = await run_plugin(self._plugin, self._access)
            expiry = grant.expiration_timestamp
            return self._build(
                grant.token or "",
                (grant.client_certificate_data or "").encode(),
                (grant.client_key_data or "").encode(),
                max(expiry.timestamp(), time.time() + PAUSE_SECONDS) if expiry else float("inf"),
            )
        except CredentialsError as error:
            self._failure, self._failed_at = str(error), time.monotonic()
            raise

    def _reread(self) -> Identity:
        user, source = self._access.user, self._access.user_source
        expires = time.time() + REREAD_SECONDS
        try:
            certificate = read_pem(
                user.client_certificate_data,
                user.client_certificate,
                f"{source}: client-certificate",
            )
            key = read_pem(user.client_key_data, user.client_key, f"{source}: client-key")
            return self._build(_read_token(user, source), certificate, key, expires)
        except CredentialsError as error:
            if self._identity is None:
                raise
            log.warning("keeping the previous credentials", cause=str(error))
            return Identity(self._identity.headers, self._identity.tls, expires)

    def _build(self, token: str, certificate: bytes, key: bytes, expires: float) -> Identity:
        headers = _impersonation(self._access.user)
        if (token := token.strip()) and _keeps_secrets(self._access.cluster.server):
            headers.append(("Authorization", f"Bearer {token}"))
        if not all(value.isprintable() for _, value in headers):
            raise CredentialsError(
                f"{self._access.user_source}: the token or user name holds a control character"
            )
        # Connections are pooled by context, so a new certificate never uses an old connection.
        if self._identity is not None and (certificate, key) == self._key_pair:
            tls = self._identity.tls
        else:
            tls = make_context(self._access, certificate, key)
            self._key_pair = (certificate, key)
        return Identity(tuple(headers), tls, expires)


def _read_token(user: User, source: str) -> str:
    if not user.token_file:
        return user.token
    try:
        token = Path(user.token_file).read_text("utf-8-sig", errors="replace").strip()
        cause = "it is empty"
    except OSError as error:
        token, cause = "", str(error.strerror)
    if not token and not user.token:
        raise CredentialsError(f"{source}: cannot read a token from {user.token_file}: {cause}")
    return token or user.token


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for name, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(name, safe='')}", value) for value in values]
    return [(name, value) for name, value in headers if value]


def _keeps_secrets(server: str) -> bool:
    """A token travels only under TLS or within this machine."""
    url = URL(server)
    if url.scheme == "https" or url.host == "localhost":
        return True
    try:
        return ipaddress.ip_address(url.host or "").is_loopback
    except ValueError:
        return False
