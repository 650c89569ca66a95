"""The manifest of a placeholder: a pod that does nothing but hold a gang member's room."""

from typing import Any

import msgspec

from corral.config.values import Options
from corral.engine.actions import CreatePlaceholder
from corral.kube.decode import names
from corral.kube.decode.constraints import REQUIRED
from corral.kube.decode.gangs import PLACEHOLDER_CONTAINER, WireTaskGroup, parse_task_groups
from corral.model.constraints import AffinityTerm
from corral.model.pods import Pod, Submission
from corral.model.quantity import format_amount, is_device
from corral.model.selectors import NOTHING

_PLACEMENT_FIELDS = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")


def render_placeholder(
    write: CreatePlaceholder, options: Options, scheduler_name: str
) -> dict[str, Any]:
    """Return a pod of YuniKorn's shape that decodes to the action's submission and request."""
    submission = write.pod.submission
    assert submission is not None, "a placeholder is ours to schedule"
    if (gang := submission.gang) is None:
        written = _from_template(write)
        marks = {names.HOLDS_ROOM_FOR: msgspec.json.encode(submission.groups[0]).decode()}
    else:
        index = [group.name for group in gang.groups].index(submission.task_group)
        written = parse_task_groups(gang.source)[index]
        marks = {names.TASK_GROUP_NAME: submission.task_group, names.TASK_GROUPS: gang.source}
        marks |= {names.POLICY_PARAMETERS: gang.parameters}
    quantities = {
        name: format_amount(name, amount)
        for name, amount in write.pod.request.items()
        if name != "pods"
    }
    # A kubelet would refuse these without a claim, and a placeholder gets none.
    if held := {name: quantities.pop(name) for name in list(quantities) if is_device(name)}:
        marks[names.HOLDS_DEVICES] = msgspec.json.encode(held).decode()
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
    metadata = _metadata(write.pod, submission, marks, written)
    metadata["ownerReferences"] = [_owner(write.originator)]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _from_template(write: CreatePlaceholder) -> WireTaskGroup:
    """The engine may have added to the template's required affinity, to follow a leader."""
    fields, rules = msgspec.json.decode(write.placement), write.pod.constraints
    for kind, terms in (("podAffinity", rules.affinity), ("podAntiAffinity", rules.anti_affinity)):
        if terms:
            fields.setdefault("affinity", {}).setdefault(kind, {})[REQUIRED] = [*map(_term, terms)]
    return msgspec.convert(fields, WireTaskGroup)


def _term(term: AffinityTerm) -> dict[str, Any]:
    query = term.pods
    selectors = {"labelSelector": query.selector, "namespaceSelector": query.namespace_selector}
    return {"topologyKey": term.topology_key, "namespaces": query.namespaces} | {
        field: {
            "matchExpressions": [
                {"key": each.key, "operator": each.operator.value, "values": each.values}
                for each in selector.requirements
            ]
        }
        for field, selector in selectors.items()
        if selector != NOTHING
    }


def _metadata(
    pod: Pod, submission: Submission, marks: dict[str, str], group: WireTaskGroup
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
        **marks,
        names.USER_INFO: msgspec.json.encode(user_info).decode(),
    }
    if not marks.get(names.POLICY_PARAMETERS):
        annotations.pop(names.POLICY_PARAMETERS, None)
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
        "name": PLACEHOLDER_CONTAINER,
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
