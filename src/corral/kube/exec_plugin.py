"""Asks a kubeconfig's exec plugin for a token or a client certificate."""

import asyncio
import math
import sys
import time
from datetime import datetime
from pathlib import Path

import msgspec
import structlog

from corral.children import run_program
from corral.kube.errors import CredentialsError, one_line
from corral.kube.kubeconfig import Access, Plugin
from corral.kube.tls import read_authority

PLUGIN_SECONDS = 25.0  # Inside a request's usual deadline, so that the plugin gets the blame.
PAUSE_SECONDS = 1.0  # Between runs of a plugin that fails, or whose grants are no good.
EARLY_SECONDS = 30.0  # A renewal starts this long before the expiry, so that nobody waits for it.

_CHILD = (sys.executable, "-P", str(Path(__file__).with_name("exec_child.py")))

log = structlog.get_logger()


class Grant(msgspec.Struct, rename="camel"):
    """The `status` of an ExecCredential."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Answer(msgspec.Struct):
    status: Grant | None = None
    error: str = ""


class GrantKeeper:
    """Runs a plugin when its grant needs renewing, once for all who ask. It must be closed.

    A run is the keeper's task and not a caller's. So a caller whose deadline is shorter than the
    run, as the Lease's may be, leaves it going and finds the new grant on its next attempt.
    """

    def __init__(self, plugin: Plugin, access: Access) -> None:
        self._plugin, self._access = plugin, access
        self._grant: Grant | None = None
        self._failure = ""
        self._run: asyncio.Task[None] | None = None
        self._closed = False
        # These are on the wall clock, which plugins use.
        self._expires = self._renew_at = self._discarded_at = -math.inf

    async def current(self) -> Grant:
        """Return a grant that has not expired, or raise `CredentialsError`."""
        now = time.time()
        if self._run is None and now >= self._renew_at and not self._closed:
            self._run = asyncio.create_task(self._renew(), name="run the exec plugin")
        if now >= self._expires:
            self._grant = None
            if run := self._run:
                await asyncio.wait([run])
                if not run.cancelled():
                    run.result()  # A bug in it must reach somebody.
        if self._grant is None:
            raise CredentialsError("the client is closed" if self._closed else self._failure)
        return self._grant

    def discard(self, refused: Grant | None) -> None:
        """Let a grant expire now, unless the one before it has only just been refused too."""
        if refused is self._grant and time.time() >= self._discarded_at + PAUSE_SECONDS:
            self._expires = self._renew_at = self._discarded_at = time.time()

    async def close(self) -> None:
        self._closed = True
        if self._run:
            self._run.cancel()
            await asyncio.wait([self._run])

    async def _renew(self) -> None:
        try:
            self._grant = grant = await run_plugin(self._plugin, self._access)
        except CredentialsError as error:
            self._failure = str(error)
            if self._grant:
                log.warning("keeping the previous credentials", cause=self._failure)
        else:
            expiry = grant.expiration_timestamp
            self._expires = max(
                expiry.timestamp() if expiry else math.inf, time.time() + PAUSE_SECONDS
            )
        # A plugin may hand out the same grant until its very end, so halve the time that is left.
        now = time.time()
        left = self._expires - now
        self._renew_at = now + max(left - EARLY_SECONDS, left / 2, PAUSE_SECONDS)
        self._run = None


async def run_plugin(plugin: Plugin, access: Access) -> Grant:
    """Run the plugin once. It is killed if it overruns or the caller is cancelled."""
    source = f"{access.user_source}: exec plugin {plugin.command}"
    if plugin.interactive_mode == "Always":
        raise CredentialsError(f"{source} needs a terminal, and Corral runs unattended")
    cluster = _describe_cluster(access) if plugin.provide_cluster_info else {}
    request = msgspec.json.encode({"exec": plugin, "cluster": cluster})
    try:
        result = await run_program(_CHILD, stdin=request, timeout=PLUGIN_SECONDS)
        answer = msgspec.json.decode(result.stdout or b'{"error": "no answer"}', type=_Answer)
    except TimeoutError:
        raise CredentialsError(f"{source} did not finish in {PLUGIN_SECONDS:g} s") from None
    except (OSError, msgspec.DecodeError) as error:
        raise CredentialsError(f"{source} failed: {error}") from None
    if answer.error:
        said = result.stderr.decode(errors="replace").strip()
        hint = plugin.install_hint if "cannot be run" in answer.error else ""
        cause = ": ".join(filter(None, (answer.error, said, hint)))
        raise CredentialsError(f"{source} failed: {one_line(cause)}")
    grant = answer.status or Grant()
    if not grant.token and not (grant.client_certificate_data and grant.client_key_data):
        raise CredentialsError(f"{source} gave neither a token nor a certificate with its key")
    return grant


def _describe_cluster(access: Access) -> dict[str, object]:
    """The library would pass on the kubeconfig's entry as it is, with a path for the authority."""
    cluster = access.cluster
    extensions = {each.name: each.extension for each in cluster.extensions}
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": read_authority(access),
        "proxy-url": cluster.proxy_url,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return {name: value for name, value in fields.items() if value}
