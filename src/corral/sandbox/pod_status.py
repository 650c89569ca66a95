"""The statuses that a kubelet writes, as strategic merge patches."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

TERMINATED = 143  # The exit code after SIGTERM.


def running(spec: Mapping[str, Any]) -> dict[str, Any]:
    now = _now()
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": _conditions(["Initialized", "ContainersReady", "Ready"], "True"),
        "containerStatuses": _containers(spec, {"running": {"startedAt": now}}),
    }


def started(spec: Mapping[str, Any], address: str, restarts: int) -> dict[str, Any]:
    """For a pod whose command really runs."""
    status: dict[str, Any] = running(spec) | {"podIP": address, "podIPs": [{"ip": address}]}
    status["containerStatuses"][0]["restartCount"] = restarts
    return status


def crashed(spec: Mapping[str, Any], code: int, restarts: int) -> dict[str, Any]:
    """For one whose command has ended, and will be run again."""
    status: dict[str, Any] = exited(spec, code) | {"phase": "Running"}
    container = status["containerStatuses"][0]
    container["lastState"], container["restartCount"] = container["state"], restarts
    container["state"] = {"waiting": {"reason": "CrashLoopBackOff"}}
    return status


def exited(spec: Mapping[str, Any], code: int) -> dict[str, Any]:
    ending = {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": _now()}
    return {
        "phase": "Failed" if code else "Succeeded",
        "conditions": _conditions(["ContainersReady", "Ready"], "False"),
        "containerStatuses": _containers(spec, {"terminated": ending}),
    }


def refused(reason: str, message: str) -> dict[str, Any]:
    return {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {message}"}


def _conditions(kinds: list[str], status: str) -> list[dict[str, str]]:
    return [{"type": kind, "status": status, "lastTransitionTime": _now()} for kind in kinds]


def _containers(spec: Mapping[str, Any], state: dict[str, Any]) -> list[dict[str, Any]]:
    up = "running" in state
    return [
        {"name": it["name"], "image": it["image"], "ready": up, "started": up, "state": state}
        for it in spec["containers"]
    ]


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
