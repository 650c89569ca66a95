"""Each contender's command line. Whatever it needs is prepared here, before the clock starts."""

import json
import sys
from pathlib import Path

from benchmarks.cluster.shapes import NAMESPACE, SCHEDULER_NAME, Workload
from benchmarks.cluster.state import PODS
from corral.sandbox.control_plane import ControlPlane

Command = list[str | Path]


def corral(control_plane: ControlPlane, workload: Workload) -> Command:
    return [
        Path(sys.executable).with_name("corral"),
        "run",
        f"--kubeconfig={control_plane.kubeconfig}",
        f"--namespace={NAMESPACE}",
        "--listen=127.0.0.1:0",
    ]


def corral_elected(control_plane: ControlPlane, workload: Workload) -> Command:
    return [*corral(control_plane, workload), "--leader-elect"]


def corral_with_history(control_plane: ControlPlane, workload: Workload) -> Command:
    return [
        *corral(control_plane, workload),
        f"--history=sqlite:///{control_plane.directory}/history.db",
    ]


def kube_scheduler(control_plane: ControlPlane, workload: Workload, elect: bool = False) -> Command:
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {
            "kubeconfig": str(control_plane.kubeconfig),
            "qps": workload.rate_limit,
            "burst": workload.rate_limit,
        },
        "leaderElection": {"leaderElect": elect},
        "profiles": [{"schedulerName": SCHEDULER_NAME}],
    }
    path = control_plane.directory / "kube-scheduler.json"
    path.write_text(json.dumps(config))
    return [control_plane.kube_scheduler, f"--config={path}", "--secure-port=0"]


def kube_scheduler_elected(control_plane: ControlPlane, workload: Workload) -> Command:
    return kube_scheduler(control_plane, workload, elect=True)


def yunikorn(control_plane: ControlPlane, workload: Workload) -> Command:
    """It takes no flags, and reads its rate limit from the same ConfigMap as Corral."""
    return [
        *("env", "-u", "KUBERNETES_SERVICE_HOST"),  # In a pod, it would schedule that cluster.
        f"KUBECONFIG={control_plane.kubeconfig}",
        f"NAMESPACE={NAMESPACE}",
        control_plane.yunikorn,
    ]


def limit(control_plane: ControlPlane, workload: Workload) -> Command:
    plan = {
        "pods": control_plane.server + PODS,
        "ca_file": str(control_plane.ca_file),
        "token": control_plane.token,
        "bindings": workload.answer(),
    }
    path = control_plane.directory / "limit.json"
    path.write_text(json.dumps(plan))
    return [sys.executable, "-P", Path(__file__).with_name("limit.py"), path]


CONTENDERS = {
    "corral": corral,
    "corral-elected": corral_elected,
    "corral-history": corral_with_history,
    "kube-scheduler": kube_scheduler,
    "yunikorn": yunikorn,
    "limit": limit,
}
