"""`corral admission`."""

import logging
import os
import signal
import sys
from collections.abc import Mapping

from corral.admission.settings import (
    DEFAULT_LISTEN,
    DEFAULT_SCHEDULER_ACCOUNT,
    AdmissionSettings,
    FailurePolicy,
    parse_selector,
)
from corral.cli.options import Flag, LogFormat, Repeated
from corral.service.settings import DEFAULT_SCHEDULER_NAMES, Settings


def admission(
    *,
    kubeconfig: str | None = None,
    namespace: str | None = None,
    listen: str = DEFAULT_LISTEN,
    scheduler_name: Repeated = DEFAULT_SCHEDULER_NAMES,
    scheduler_service_account: str = DEFAULT_SCHEDULER_ACCOUNT,
    service_port: int = 443,
    failure_policy: FailurePolicy = "Ignore",
    timeout_seconds: int = 10,
    namespace_selector: str | None = None,
    owner_cluster_role: str | None = None,
    unregister: Flag = False,
    log_format: LogFormat = None,
) -> None:
    """Run the admission webhook until SIGTERM or SIGINT.

    Parameters
    ----------
    kubeconfig
        A kubeconfig file. Default: $KUBECONFIG, the pod's service account, or ~/.kube/config.
    namespace
        The namespace of the ConfigMaps, the Secret and the Service. Default: $NAMESPACE, or
        default.
    listen
        HOST:PORT of the HTTPS server.
    scheduler_name
        A name of the scheduler. Repeat it for several; pods are given the first. Default: yunikorn
        and corral.
    scheduler_service_account
        The scheduler's ServiceAccount, which may create placeholders in a user's name.
    service_port
        The port of the Service through which the API server calls.
    failure_policy
        Whether pods and workloads are admitted or refused while no replica answers.
    timeout_seconds
        How long the API server waits for the review of a pod or workload, from 1 to 30.
    namespace_selector
        A label selector in JSON. Pods and workloads in other namespaces are not reviewed.
    owner_cluster_role
        A ClusterRole whose deletion also deletes the webhook configurations.
    unregister
        Delete the webhook configurations and exit. Stop every replica first.
    log_format
        Default: console on a terminal, and json elsewhere.
    """
    try:
        settings = AdmissionSettings(
            common=Settings(
                kubeconfig=kubeconfig,
                namespace=namespace,
                listen=listen,
                scheduler_names=scheduler_name,
            ),
            scheduler_account=scheduler_service_account,
            service_port=service_port,
            failure_policy=failure_policy,
            timeout_seconds=timeout_seconds,
            namespace_selector=parse_selector(namespace_selector or ""),
            owner_cluster_role=owner_cluster_role,
        )
    except ValueError as error:
        sys.exit(f"error: {error}")

    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGINT):  # Nothing is open during the slow imports.
        signal.signal(number, lambda received, _: os._exit(128 + received if unregister else 0))
    from corral.cli.failures import exit_on_failure
    from corral.service import logs

    logs.configure(log_format)
    with exit_on_failure("the settings are invalid"):
        (_unregister if unregister else _run)(settings)


def _run(settings: AdmissionSettings) -> None:
    from corral.admission.controller import AdmissionController
    from corral.service import logs
    from corral.service.process import run_until_signalled

    def set_levels(levels: Mapping[str, int]) -> None:
        logs.set_levels(levels)
        logging.getLogger("corral.admission").setLevel(levels.get("admission", logging.NOTSET))

    controller = AdmissionController(settings, on_log_levels=set_levels)
    signal.signal(signal.SIGUSR1, lambda *_: controller.renew_certificate())
    run_until_signalled(controller)


def _unregister(settings: AdmissionSettings) -> None:
    import uvloop

    from corral.admission.controller import unregister

    deleted = uvloop.run(unregister(settings))
    print("\n".join(f"deleted {name}" for name in deleted) or "no webhook was registered")
