"""Finds out which API server to talk to, and as whom.

An explicit kubeconfig is used alone. Otherwise the first of these that is present wins: the files
in `$KUBECONFIG`, the pod's service account, `~/.kube/config`.

The official client's loader misreads files that Corral has always read, and it copies private keys
to the disk. `tests/kube/test_released_kubeconfigs.py` has those files, so this reader stays.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from yarl import URL

from corral.kube.errors import CredentialsError, one_line

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_Section = TypeVar("_Section", bound=msgspec.Struct)


class Extension(msgspec.Struct):
    name: str = ""
    extension: Any = None


class Cluster(msgspec.Struct, rename="kebab", omit_defaults=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[Extension, ...] = ()


class Variable(msgspec.Struct):
    name: str
    value: str = ""


class Plugin(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: Plugin | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: Any = None
    username: str = ""


@dataclass(frozen=True, slots=True, repr=False)
class Access:
    """A cluster and a user, with absolute paths."""

    cluster: Cluster
    user: User
    cluster_source: str  # Where each came from, to open an error message with.
    user_source: str


class _Context(msgspec.Struct):
    cluster: str = ""
    user: str = ""


class _Entry(msgspec.Struct):
    name: str = ""
    cluster: Any = {}
    user: Any = {}
    context: Any = {}


class _File(msgspec.Struct, rename="kebab"):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


def find_access(kubeconfig: Path | str | None) -> Access:
    """Choose the cluster and user, or raise a `CredentialsError` that names the file at fault."""
    if kubeconfig:
        return _from_files([Path(kubeconfig)])
    if listed := os.environ.get("KUBECONFIG"):
        paths = [Path(name) for name in listed.split(os.pathsep) if name]
        if present := [path for path in paths if os.access(path, os.F_OK)]:
            return _from_files(present)
        raise CredentialsError(f"no kubeconfig exists at {listed}, which $KUBECONFIG names")
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if host and os.access(SERVICE_ACCOUNT / "token", os.F_OK):
        return _in_cluster(host, os.environ.get("KUBERNETES_SERVICE_PORT") or "443")
    default = Path.home() / ".kube" / "config"
    if not os.access(default, os.F_OK):
        pod = f"this pod has no token in {SERVICE_ACCOUNT}" if host else "this is not a pod"
        raise CredentialsError(
            f"found no cluster: {default} does not exist, $KUBECONFIG is not set, "
            f"and {pod}; name a kubeconfig with --kubeconfig"
        )
    return _from_files([default])


def _in_cluster(host: str, port: str) -> Access:
    source = "the pod's service account"
    cluster = Cluster(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"),
    )
    _check_url(cluster.server, f"{source}: server")
    return Access(cluster, User(token_file=str(SERVICE_ACCOUNT / "token")), source, source)


def _from_files(paths: Sequence[Path]) -> Access:
    files = {path: _read(path) for path in paths}
    everywhere = "kubeconfig " + os.pathsep.join(map(str, files))

    def look_up(kind: str, name: str, section: type[_Section]) -> tuple[_Section, Path, str]:
        """The first file that defines a name supplies the whole entry."""
        for path, file in files.items():
            for entry in getattr(file, kind + "s"):
                if entry.name == name:
                    source = f"kubeconfig {path}: {kind} {name!r}"
                    return _convert(getattr(entry, kind), section, source), path.parent, source
        raise CredentialsError(f"{everywhere}: {kind} {name!r} is not defined")

    current = next((file.current_context for file in files.values() if file.current_context), "")
    if not current:
        raise CredentialsError(f"{everywhere}: current-context is not set")
    context, _, context_source = look_up("context", current, _Context)
    if not context.cluster:
        raise CredentialsError(f"{context_source}: cluster is not set")

    cluster, folder, cluster_source = look_up("cluster", context.cluster, Cluster)
    cluster.certificate_authority = _resolve(folder, cluster.certificate_authority)
    if not cluster.server:
        raise CredentialsError(f"{cluster_source}: server is not set")
    if "://" not in cluster.server:
        cluster.server = "https://" + cluster.server
    _check_url(cluster.server, f"{cluster_source}: server")
    if cluster.proxy_url:
        check_proxy_url(cluster.proxy_url, f"{cluster_source}: proxy-url")
    if not context.user:
        return Access(cluster, User(), cluster_source, context_source)

    user, folder, user_source = look_up("user", context.user, User)
    user.token_file = _resolve(folder, user.token_file)
    user.client_certificate = _resolve(folder, user.client_certificate)
    user.client_key = _resolve(folder, user.client_key)
    if user.exec and os.sep in user.exec.command:
        user.exec.command = _resolve(folder, user.exec.command)
    return Access(cluster, user, cluster_source, user_source)


class _Loader(yaml.SafeLoader):
    """Leaves dates as text, as kubectl does."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _read(path: Path) -> _File:
    source = f"kubeconfig {path}"
    try:
        document = _parse(path.read_bytes())
    except OSError as error:
        raise CredentialsError(f"cannot read {source}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # Not str(error), which quotes the line: that may hold a token.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise CredentialsError(f"{source}{line}: invalid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise CredentialsError(f"{source} is not UTF-8 text: {one_line(str(error))}") from None
    except (RecursionError, ValueError) as error:
        raise CredentialsError(f"{source} is malformed: {error}") from None
    return _convert({} if document is None else document, _File, source)


def _parse(text: bytes) -> object:
    try:
        document = msgspec.json.decode(text)  # JSON may be indented with tabs; YAML may not.
    except (msgspec.DecodeError, UnicodeDecodeError):
        document = next(iter(yaml.load_all(text, _Loader)), None)
    return _tidy(document)


def _tidy(value: object) -> object:
    """Drop the `null` that kubectl writes for what is unset, and refuse what no path can hold."""
    if isinstance(value, dict):
        return {key: _tidy(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_tidy(item) for item in value if item is not None]
    if isinstance(value, str) and "\0" in value:
        raise ValueError("a value holds a NUL character")
    return value


def _convert(value: object, section: type[_Section], source: str) -> _Section:
    try:
        return msgspec.convert(value, section, strict=False)
    except msgspec.ValidationError as error:
        raise CredentialsError(f"{source} is malformed: {error}") from None


def _resolve(folder: Path, name: str) -> str:
    return str((folder / name).absolute()) if name else ""


def check_proxy_url(text: str, source: str) -> None:
    _check_url(text, source, ("http", "https", "socks5", "socks5h"))


def _check_url(text: str, source: str, schemes: Sequence[str] = ("http", "https")) -> None:
    try:
        url = URL(text)
        valid = url.scheme in schemes and url.host and url.port != 0 and " " not in text
    except ValueError:
        valid = False
    if not valid:
        shown = text.rpartition("@")[2]  # Leave out a password.
        kinds = " or ".join(f"{scheme}://" for scheme in schemes)
        raise CredentialsError(f"{source} must be an {kinds} URL, not {shown!r}")
