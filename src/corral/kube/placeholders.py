"""The manifest of a placeholder: a pod that does nothing but hold a gang member's room."""

from typing import Any

import msgspec

from corral.config.values import Options
from corral.engine.actions import CreatePlaceholder
from corral.kube.decode import names
from corral.kube.decode.gangs import WireTaskGroup, parse_task_groups
from corral.model.gangs import GangSpec
from corral.model.pods import Pod, Submission
from corral.model.quantity import format_amount

_PLACEMENT_FIELDS = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")


def render_placeholder(
    write: CreatePlaceholder, options: Options, scheduler_name: str
) -> dict[str, Any]:
    """Return a pod of YuniKorn's shape that decodes to the action's submission and group."""
    submission = write.pod.submission
    assert submission is not None, "a placeholder is ours to schedule"
    gang = submission.gang
    assert gang is not None, "a placeholder belongs to a gang"
    index = [group.name for group in gang.groups].index(submission.task_group)
    written = parse_task_groups(gang.source)[index]
    quantities = {
        name: format_amount(name, amount)
        for name, amount in gang.groups[index].request.items()
        if name != "pods"
    }
    spec = {
        "schedulerName": scheduler_name,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "priorityClassName": submission.priority_class,
        "imagePullSecrets": [{"name": name} for name in submission.pull_secrets],
        "securityContext": _pod_security(options),
        "containers": [_container(options.placeholder_image, quantities)],
    }
    fields = msgspec.to_builtins(written)
    spec |= {name: fields[name] for name in _PLACEMENT_FIELDS if name in fields}
    metadata = _metadata(write.pod, submission, gang, written)
    metadata["ownerReferences"] = [_owner(write.originator)]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _metadata(
    pod: Pod, submission: Submission, gang: GangSpec, group: WireTaskGroup
) -> dict[str, Any]:
    own = {names.APP_ID: submission.application or "", names.QUEUE: submission.queue}
    wanted = {**(group.labels or {}), **pod.labels, **own}
    if not submission.queue:
        wanted.pop(names.LEGACY_QUEUE, None)  # It would be taken for the requested queue.
    labels = {key: value for key, value in wanted.items() if names.is_label_value(value)}

    annotations = {key: text for key, text in (group.annotations or {}).items() if key not in own}
    annotations |= {key: value for key, value in wanted.items() if key not in labels}
    identity = submission.identity
    user_info = {"user": identity.user} | ({"groups": identity.groups} if identity.groups else {})
    annotations |= {
        names.PLACEHOLDER: "true",
        names.TASK_GROUP_NAME: submission.task_group,
        names.TASK_GROUPS: gang.source,
        names.USER_INFO: msgspec.json.encode(user_info).decode(),
        names.POLICY_PARAMETERS: gang.parameters,
    }
    if not gang.parameters:
        del annotations[names.POLICY_PARAMETERS]
    return {
        "name": pod.name,
        "namespace": pod.namespace,
        "labels": labels,
        "annotations": annotations,
    }


def _owner(originator: Pod) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "name": originator.name,
        "uid": originator.uid,
        "controller": False,
        "blockOwnerDeletion": True,
    }


def _pod_security(options: Options) -> dict[str, Any]:
    ids = {
        "runAsUser": options.placeholder_run_as_user,
        "runAsGroup": options.placeholder_run_as_group,
        "fsGroup": options.placeholder_fs_group,
    }
    return {
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
        **{name: value for name, value in ids.items() if value},
    }


def _container(image: str, quantities: dict[str, str]) -> dict[str, Any]:
    return {
        "name": "pause",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": quantities, "limits": quantities},
        "securityContext": {
            "privileged": False,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
