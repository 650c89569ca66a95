"""Asks a kubeconfig's exec plugin for a token or a client certificate."""

import os
from datetime import datetime

import msgspec

from corral.children import run_program
from corral.kube.errors import CredentialsError, one_line
from corral.kube.kubeconfig import Access, Plugin
from corral.kube.tls import read_authority

PLUGIN_SECONDS = 25.0  # Inside a request's usual deadline, so that the plugin gets the blame.


class Grant(msgspec.Struct, rename="camel"):
    """The `status` of an ExecCredential."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: Grant


async def run_plugin(plugin: Plugin, access: Access) -> Grant:
    """Run the plugin once. It is killed if it overruns or the caller is cancelled."""
    source = f"{access.user_source}: exec plugin {plugin.command}"
    if plugin.interactive_mode == "Always":
        raise CredentialsError(f"{source} needs a terminal, and Corral runs unattended")
    env = os.environ | {variable.name: variable.value for variable in plugin.env}
    env["KUBERNETES_EXEC_INFO"] = _exec_info(plugin, access)
    try:
        result = await run_program([plugin.command, *plugin.args], env=env, timeout=PLUGIN_SECONDS)
    except TimeoutError:
        raise CredentialsError(f"{source} did not finish in {PLUGIN_SECONDS:g} s") from None
    except OSError as error:
        hint = f" ({one_line(plugin.install_hint)})" if plugin.install_hint else ""
        raise CredentialsError(f"{source} cannot be run: {error.strerror}{hint}") from None
    except ValueError as error:
        raise CredentialsError(f"{source} cannot be run: {error}") from None
    if result.returncode:
        said = one_line(result.stderr.decode(errors="replace")) or "it printed no reason"
        raise CredentialsError(f"{source} exited with status {result.returncode}: {said}")

    try:
        reply = msgspec.json.decode(result.stdout, type=_ExecCredential)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CredentialsError(f"{source} did not print an ExecCredential: {error}") from None
    if reply.api_version != plugin.api_version:
        raise CredentialsError(
            f"{source} answered in {reply.api_version!r} instead of {plugin.api_version!r}"
        )
    grant = reply.status
    if not grant.token and not (grant.client_certificate_data and grant.client_key_data):
        raise CredentialsError(f"{source} gave neither a token nor a certificate with its key")
    return grant


def _exec_info(plugin: Plugin, access: Access) -> str:
    spec: dict[str, object] = {"interactive": False}
    if plugin.provide_cluster_info:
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
        spec["cluster"] = {name: value for name, value in fields.items() if value}
    info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    return msgspec.json.encode(info).decode()
