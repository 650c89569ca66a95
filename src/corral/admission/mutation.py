"""Reviews pods and workloads: routes and labels them, and records and guards their submitter.

A pod's user is whatever its annotation says, and controllers are trusted to copy that from a
template. So a claim is vetted wherever it can enter: on a pod or a template, in any namespace, on
creation and on update. The namespace filters decide only what is added.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec

from corral.admission import identity
from corral.admission.policy import Policy
from corral.admission.reviews import Allowed, DeniedError, Request
from corral.admission.settings import AdmissionSettings
from corral.kube.decode import names
from corral.kube.decode.wire import NULL, Parser, Wire

Annotations = Callable[[str], Awaitable[Mapping[str, str]]]
Patch = list[dict[str, Any]]

IGNORE_APPLICATION = "yunikorn.apache.org/ignore-application"

_NO_CHOICE = ("", "default-scheduler")  # The API server fills the latter in before it asks.
_ID_LABELS = (names.APP_ID, names.LEGACY_APP_ID, names.SPARK_APP_ID)
_TEMPLATE = ("spec", "template")
_TEMPLATES = {
    ("", "ReplicationController"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
}


class _Metadata(Wire):
    uid: str = ""
    labels: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it
    annotations: dict[str, str] = {}  # noqa: RUF012


class _Spec(Wire):
    scheduler_name: str = ""
    priority_class_name: str = ""


class _Pod(Wire):
    """A pod, or a template of pods."""

    spec: _Spec
    metadata: _Metadata | None = None

    @property
    def labels(self) -> Mapping[str, str]:
        return self.metadata.labels if self.metadata else {}

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.metadata.annotations if self.metadata else {}

    @property
    def user_info(self) -> str | None:
        return self.annotations.get(names.USER_INFO)


_parse_pod = Parser(_Pod)
_parse_fields = Parser(dict[str, msgspec.Raw])


class Mutator:
    def __init__(
        self, settings: AdmissionSettings, namespaces: Annotations, priority_classes: Annotations
    ) -> None:
        self._settings = settings
        self._scheduler_names = settings.common.scheduler_names
        self._namespaces = namespaces
        self._priority_classes = priority_classes

    async def review(self, request: Request, policy: Policy) -> Allowed:
        """Raises `DeniedError`."""
        kind = (request.kind.group, request.kind.kind)
        if request.sub_resource or request.operation not in ("CREATE", "UPDATE"):
            return Allowed()
        if kind in _TEMPLATES:
            return Allowed(await self._workload(request, policy, _TEMPLATES[kind]))
        if kind != ("", "Pod"):
            return Allowed()
        pod, old = request.new(_parse_pod), request.old(_parse_pod)
        if self._is_corrals_own(request, pod):
            return Allowed()
        if old is None:
            return Allowed(await self._new_pod(request, policy, pod))
        await self._check_pod_update(request, policy, pod, old)
        return Allowed()

    async def _new_pod(self, request: Request, policy: Policy, pod: _Pod) -> Patch:
        namespace = await self._namespaces(request.namespace)
        routed = self._is_routed(request, policy, namespace, pod)
        annotations = self._user_annotation(request, policy, pod, routed=routed)
        if not routed:
            return _set_metadata("", pod, annotations=annotations)

        labels = {}
        if policy.labels(request.namespace, namespace):
            labels = _labels(request.namespace, pod, unique=policy.unique_ids)
            if pod.annotations.get(names.ALLOW_PREEMPTION) not in ("true", "false"):
                annotations[names.ALLOW_PREEMPTION] = await self._class_allows_preemption(pod)
        else:
            annotations[IGNORE_APPLICATION] = "true"
        patch = _set_metadata("", pod, annotations=annotations, labels=labels)
        if pod.spec.scheduler_name in _NO_CHOICE:
            patch.append(_add("/spec/schedulerName", self._scheduler_names[0]))
        return patch

    async def _check_pod_update(
        self, request: Request, policy: Policy, pod: _Pod, old: _Pod
    ) -> None:
        if pod.user_info != old.user_info:
            namespace = await self._namespaces(request.namespace)
            if self._names_corral(pod) or policy.processes(request.namespace, namespace):
                raise DeniedError("user info annotation change is not allowed")
        elif (
            not (pod.user_info or policy.bypass_auth)
            and self._names_corral(pod)
            and pod.labels.get(names.USER_NAME) != old.labels.get(names.USER_NAME)
        ):
            raise DeniedError(f"label {names.USER_NAME} names this pod's user, and cannot change")

    async def _workload(self, request: Request, policy: Policy, path: tuple[str, ...]) -> Patch:
        if request.kind.kind == "ReplicaSet" and request.user_info.username in policy.system_users:
            return []  # If its template differed from its Deployment's, another would be made.
        request = _narrow(request, path)
        template, old = request.new(_parse_pod), request.old(_parse_pod)
        if old is not None and template.user_info == old.user_info:
            if template.user_info is not None:
                return []
            # It predates the webhook. Recording a user must not restart its pods, nor touch a
            # Job's template, which is immutable.
            if request.kind.kind == "Job" or request.object == request.old_object:
                return []
        namespace = await self._namespaces(request.namespace)
        routed = self._is_routed(request, policy, namespace, template)
        annotations = self._user_annotation(request, policy, template, routed=routed)
        return _set_metadata("/" + "/".join(path), template, annotations=annotations)

    def _user_annotation(
        self, request: Request, policy: Policy, pod: _Pod, *, routed: bool
    ) -> dict[str, str]:
        user = request.user_info
        if pod.user_info is not None:
            vetted = identity.vet(pod.user_info, user, policy, self._settings.scheduler_user)
            return {names.USER_INFO: vetted}
        # The scheduler believes the old label unless there is an annotation.
        claims_by_label = self._names_corral(pod) and names.USER_NAME in pod.labels
        if (routed or claims_by_label) and not policy.bypass_auth:
            return {names.USER_INFO: identity.describe(user)}
        return {}

    def _is_routed(
        self, request: Request, policy: Policy, namespace: Mapping[str, str], pod: _Pod
    ) -> bool:
        return (
            (pod.spec.scheduler_name in _NO_CHOICE or self._names_corral(pod))
            and not self._is_corrals_own(request, pod)
            and policy.processes(request.namespace, namespace)
        )

    def _is_corrals_own(self, request: Request, pod: _Pod) -> bool:
        return (
            request.namespace == self._settings.namespace
            and pod.labels.get("app") == "yunikorn"
            and not self._names_corral(pod)  # Otherwise the label would be a way past the checks.
        )

    def _names_corral(self, pod: _Pod) -> bool:
        return pod.spec.scheduler_name in self._scheduler_names

    async def _class_allows_preemption(self, pod: _Pod) -> str:
        name = pod.spec.priority_class_name
        annotations = await self._priority_classes(name) if name else {}
        return "false" if annotations.get(names.ALLOW_PREEMPTION) == "false" else "true"


def _narrow(request: Request, path: tuple[str, ...]) -> Request:
    """Return the request as if it were about the part of the object at `path`."""
    for name in path:
        new, old = request.new(_parse_fields), request.old(_parse_fields) or {}
        request = msgspec.structs.replace(
            request, object=new.get(name, NULL), old_object=old.get(name, NULL)
        )
    return request


def _labels(namespace: str, pod: _Pod, *, unique: bool) -> dict[str, str]:
    labels = {}
    if application := pod.labels.get(names.APP_ID):
        labels[names.LEGACY_APP_ID] = application
    elif not (any(map(pod.labels.get, _ID_LABELS)) or pod.annotations.get(names.APP_ID)):
        generated = f"yunikorn-{namespace}-autogen"
        if unique:  # A new pod has no uid yet. The scheduler puts it in place of the suffix.
            generated = f"{namespace[:26]}-{(pod.metadata and pod.metadata.uid) or 'uniqueautogen'}"
        labels[names.APP_ID] = labels[names.LEGACY_APP_ID] = generated[:63].rstrip("-")
    if queue := pod.labels.get(names.QUEUE):
        labels[names.LEGACY_QUEUE] = queue
    return labels


def _set_metadata(root: str, pod: _Pod, **wanted: Mapping[str, str]) -> Patch:
    """Return the operations that give the pod at `root` the wanted labels and annotations."""
    patch = []
    for field, entries in wanted.items():
        path, present = f"{root}/metadata/{field}", getattr(pod, field)
        if present:
            patch += [
                _add(f"{path}/{key.replace('/', '~1')}", value)
                for key, value in entries.items()
                if present.get(key) != value
            ]
        elif entries:
            patch.append(_add(path, entries))
    if patch and pod.metadata is None:
        patch.insert(0, _add(f"{root}/metadata", {}))
    return patch


def _add(path: str, value: object) -> dict[str, Any]:
    return {"op": "add", "path": path, "value": value}
