"""Which command runs as which Deployment, and the objects that stand for it."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corral.sandbox.errors import SandboxError
from corral.sandbox.nodes import simulated_node

NODE = "sandbox-host"
_LABEL = "corral.io/sandbox-deployment"
_ROLE = "node-role.kubernetes.io/control-plane"
_NAME = "[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_PLACE = re.compile(f"(?:({_NAME})/)?({_NAME})(?::({_NAME}))?")
_FORM = "[NAMESPACE/]NAME[:CONTAINER]=COMMAND"


@dataclass(frozen=True, slots=True, kw_only=True)
class Deployment:
    namespace: str
    name: str
    container: str
    command: tuple[str, ...]
    """The only thing that is ever run. What a pod's spec names is not."""

    @classmethod
    def parse(cls, text: str) -> "Deployment":
        """Read the value of `--deployment`, or raise `SandboxError`."""
        place, _, line = text.partition("=")
        if not (match := _PLACE.fullmatch(place)):
            raise SandboxError(
                f"--deployment must be {_FORM}, with names of up to 63 lower-case letters, "
                f"digits and dashes, not {text!r}"
            )
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise SandboxError(f"--deployment {place}: cannot read {line!r}: {error}") from None
        if not words:
            raise SandboxError(f"--deployment {place} has no command: it must be {_FORM}")
        # Beside this Python too, so that `corral` is found in an environment that is not active.
        path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
        if not (program := shutil.which(words[0], path=path)):
            raise SandboxError(f"--deployment {place}: {words[0]!r} is no program that can be run")
        namespace, name, container = match.groups()
        return cls(
            namespace=namespace or "default",
            name=name,
            container=container or name,
            command=(program, *words[1:]),
        )

    def manifest(self) -> dict[str, Any]:
        """Its pods have the labels of YuniKorn's, and need no scheduler."""
        labels = {"app": "yunikorn", "component": self.name, _LABEL: self.name}
        container = {"name": self.container, "image": "local", "command": self.command}
        spec = {"nodeName": NODE, "containers": [container], "terminationGracePeriodSeconds": 10}
        return {
            "metadata": {"name": self.name, "labels": labels},
            "spec": {
                "selector": {"matchLabels": labels},
                "strategy": {"type": "Recreate"},
                "template": {"metadata": {"labels": labels}, "spec": spec},
            },
        }


def parse_deployments(texts: Iterable[str]) -> list[Deployment]:
    found: dict[str, Deployment] = {}
    for deployment in map(Deployment.parse, texts):
        if (place := f"{deployment.namespace}/{deployment.name}") in found:
            raise SandboxError(f"--deployment {place} is given twice")
        found[place] = deployment
    return list(found.values())


def deployment_of(node: str, labels: Mapping[str, str]) -> str | None:
    """Return the name of the Deployment whose command a pod runs. Other pods are simulated."""
    return labels.get(_LABEL) if node == NODE else None


def host_node(address: str, port: int) -> dict[str, Any]:
    """The node of these pods. It is tainted, and tells the API server where its kubelet is."""
    node = simulated_node(NODE, {"cpu": "0", "memory": "0", "pods": "110"}, {_ROLE: ""})
    node["spec"] = {"taints": [{"key": _ROLE, "effect": "NoSchedule"}]}
    node["status"] |= {
        "addresses": [{"type": "InternalIP", "address": address}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }
    return node
