"""`corral run`."""

import gc
import os
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Annotated, Any

from cyclopts import Parameter

from corral.cli.options import Flag, LogFormat, Repeated, rest_address
from corral.history.periods import DEFAULT_RETENTION
from corral.service.settings import DEFAULT_LISTEN, DEFAULT_SCHEDULER_NAMES, Auth, Settings


def run(
    *,
    kubeconfig: str | None = None,
    namespace: str | None = None,
    listen: str = DEFAULT_LISTEN,
    scheduler_name: Repeated = DEFAULT_SCHEDULER_NAMES,
    leader_elect: Flag = False,
    advertise: str | None = None,
    tls_cert: str | None = None,
    tls_key: str | None = None,
    auth: Auth = "none",
    history: Annotated[str | None, Parameter(env_var="CORRAL_HISTORY")] = None,
    history_retention: str = DEFAULT_RETENTION,
    shadow: Flag = False,
    yunikorn: str | None = None,
    log_format: LogFormat = None,
) -> None:
    """Schedule a cluster's pods until SIGTERM or SIGINT.

    Parameters
    ----------
    kubeconfig
        A kubeconfig file. Default: $KUBECONFIG, the pod's service account, or ~/.kube/config.
    namespace
        The namespace of the ConfigMaps. Default: $NAMESPACE, or default.
    listen
        HOST:PORT of the HTTP server.
    scheduler_name
        A spec.schedulerName to answer to. Repeat it for several. Default: yunikorn and corral.
    leader_elect
        Share the Lease corral in the namespace with other replicas, and schedule while holding it.
    advertise
        HOST or HOST:PORT at which standbys reach this replica. Default: $POD_IP.
    tls_cert
        Serve HTTPS with this PEM certificate, which is read again when it changes.
    tls_key
        The certificate's PEM key.
    auth
        With kubernetes, a request needs a bearer token that RBAC allows to use its URL.
    history
        Keep usage in sqlite:///FILE, or in postgresql://USER@HOST/DATABASE for several replicas.
        Give a password in the variable, as others can see a command line. Default: in memory.
    history_retention
        How long the history is kept.
    shadow
        Write nothing, and judge the scheduler that runs. See corral shadow.
    yunikorn
        The URL of YuniKorn's REST API, for a shadow to compare with.
    log_format
        Default: console on a terminal, and json elsewhere.
    """
    try:
        settings = Settings(
            kubeconfig=kubeconfig,
            namespace=namespace,
            listen=listen,
            scheduler_names=scheduler_name,
            leader_elect=leader_elect,
            advertise=advertise,
            tls_cert=tls_cert,
            tls_key=tls_key,
            auth=auth,
            history=history,
            history_retention=history_retention,
        )
        writing = {
            "--leader-elect": leader_elect,
            f"--auth {auth}": auth != "none",
            "--history": history,
        }
        if shadow and (flag := next(filter(writing.get, writing), None)):
            raise ValueError(f"--shadow only reads, so it cannot take {flag}")
        if (yunikorn := rest_address(yunikorn)) and not shadow:
            raise ValueError("--yunikorn needs --shadow")
    except ValueError as error:
        sys.exit(f"error: {error}")

    _import_libraries_leanly()
    from corral.cli.failures import exit_on_failure
    from corral.service import logs
    from corral.service.process import run_until_signalled
    from corral.service.scheduler import Scheduler

    logs.configure(log_format)
    if shadow:
        from corral.service.shadow import Shadow

        service: Scheduler = Shadow(settings, yunikorn=yunikorn, on_log_levels=logs.set_levels)
    else:
        service = Scheduler(settings, on_log_levels=logs.set_levels)
    with exit_on_failure("the configuration is invalid"):
        run_until_signalled(service)


def _import_libraries_leanly() -> None:
    """Spare two libraries work that we never use, which is a quarter of the time to launch."""
    gc.disable()  # Until the service runs: importing makes no garbage.

    # structlog would import rich, to render tracebacks.
    with _overridden(sys.modules, "rich", None):
        import structlog  # noqa: F401

    # aiohttp would parse the system's certificates, twice. Our client brings its own context.
    with _overridden(os.environ, "SSL_CERT_FILE", os.devnull):
        import aiohttp  # noqa: F401


@contextmanager
def _overridden(mapping: MutableMapping[str, Any], key: str, value: object) -> Iterator[None]:
    original = {key: mapping[key]} if key in mapping else {}
    mapping[key] = value
    try:
        yield
    finally:
        del mapping[key]
        mapping.update(original)
