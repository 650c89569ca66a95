"""Keeps a user's credentials current.

An `Identity` is what a request presents: headers and a TLS context. Tokens, client certificates
and the authority all rotate in place, so their files are read again every minute, and as soon as
the server and Corral fail to trust each other.
"""

import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import structlog
from yarl import URL

from corral.kube.errors import CredentialsError
from corral.kube.exec_plugin import Grant, GrantKeeper
from corral.kube.kubeconfig import Access, User
from corral.kube.proxies import is_loopback
from corral.kube.tls import make_context, read_authority, read_pem

REREAD_SECONDS = 60.0

Headers = tuple[tuple[str, str], ...]

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Identity:
    headers: Headers = field(repr=False)
    tls: ssl.SSLContext


@asynccontextmanager
async def open_credentials(access: Access) -> AsyncIterator["Credentials"]:
    """Load the credentials, or raise `CredentialsError`. No plugin runs on after the block."""
    user = access.user
    static = any(
        (user.token, user.token_file, user.client_certificate, user.client_certificate_data)
    )
    if static or not user.exec:
        if (user.auth_provider or user.username) and not static:
            raise CredentialsError(
                f"{access.user_source}: auth-provider and passwords are not supported; "
                "use a token, a client certificate or an exec plugin"
            )
        yield Credentials(access, None, None)
        return
    plugin = GrantKeeper(user.exec, access)
    try:
        yield Credentials(access, plugin, await plugin.current())
    finally:
        await plugin.close()


class Credentials:
    """Supplies the current `Identity`. Get one from `open_credentials`."""

    def __init__(self, access: Access, plugin: GrantKeeper | None, grant: Grant | None) -> None:
        self._access = access
        self._plugin, self._grant = plugin, grant
        self._pems = self._read_pems()
        self._identity = Identity(self._read_headers(), make_context(access, *self._pems))
        self._read_at = time.time()  # The wall clock runs on during a suspend.

    @property
    def latest(self) -> Identity:
        return self._identity

    async def current(self) -> Identity:
        """Return an identity that has not expired, or raise `CredentialsError`."""
        grant = await self._plugin.current() if self._plugin else None
        if grant is not self._grant or not 0 <= time.time() - self._read_at < REREAD_SECONDS:
            self._grant = grant
            self.reread()
        return self._identity

    async def replace(self, refused: Identity) -> Identity:
        """Renew what the server answered with a 401. The result may be the same again."""
        if refused == self._identity:
            if self._plugin:
                self._plugin.discard(self._grant)
            self.reread()
        return await self.current()

    def reread(self) -> Identity:
        """Read the files again. Whatever cannot be read, as in mid-rotation, stays as it was."""
        headers, tls = self._identity.headers, self._identity.tls
        try:
            headers = self._read_headers()
        except CredentialsError as error:
            log.warning("keeping the previous token", cause=str(error))
        try:
            # Connections are pooled by context, so new certificates never use an old connection.
            if (pems := self._read_pems()) != self._pems:
                tls, self._pems = make_context(self._access, *pems), pems
        except CredentialsError as error:
            log.warning("keeping the previous certificates", cause=str(error))
        self._identity, self._read_at = Identity(headers, tls), time.time()
        return self._identity

    def _read_headers(self) -> Headers:
        user, source = self._access.user, self._access.user_source
        token = (self._grant.token or "" if self._grant else _read_token(user, source)).strip()
        headers, server = _impersonation(user), URL(self._access.cluster.server)
        # A token travels only under TLS or within this machine.
        if token and (server.scheme == "https" or is_loopback(server)):
            headers.append(("Authorization", f"Bearer {token}"))
        if not all(value.isprintable() for _, value in headers):
            raise CredentialsError(f"{source}: the token or user name holds a control character")
        return tuple(headers)

    def _read_pems(self) -> tuple[bytes, bytes, bytes]:
        """Return the authority, the client's certificate and its key."""
        user, source = self._access.user, self._access.user_source
        if grant := self._grant:
            certificate = (grant.client_certificate_data or "").encode()
            key = (grant.client_key_data or "").encode()
        else:
            certificate = read_pem(
                user.client_certificate_data,
                user.client_certificate,
                f"{source}: client-certificate",
            )
            key = read_pem(user.client_key_data, user.client_key, f"{source}: client-key")
        is_checked = not self._access.cluster.insecure_skip_tls_verify
        return read_authority(self._access) if is_checked else b"", certificate, key


class Borrowed:
    """Gives another thread whatever identity its lender last had."""

    def __init__(self, lender: "Credentials | Borrowed") -> None:
        self._lender = lender

    @property
    def latest(self) -> Identity:
        return self._lender.latest

    async def current(self) -> Identity:
        return self.latest

    async def replace(self, refused: Identity) -> Identity:
        return self.latest

    def reread(self) -> Identity:
        return self.latest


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
