"""The labels and annotations that Corral reads, and Kubernetes' rules for such text."""

import re

_PREFIX = "yunikorn.apache.org/"

APP_ID = _PREFIX + "app-id"
QUEUE = _PREFIX + "queue"
USER_INFO = _PREFIX + "user.info"
USER_NAME = _PREFIX + "username"
ALLOW_PREEMPTION = _PREFIX + "allow-preemption"
TASK_GROUPS = _PREFIX + "task-groups"
TASK_GROUP_NAME = _PREFIX + "task-group-name"
POLICY_PARAMETERS = _PREFIX + "schedulingPolicyParameters"
PLACEHOLDER = "internal." + _PREFIX + "placeholder"
LEGACY_PLACEHOLDER = _PREFIX + "placeholder"
LEGACY_APP_ID = "applicationId"
LEGACY_QUEUE = "queue"
SPARK_APP_ID = "spark-app-selector"
GANG_DISRUPTION = "corral.io/gang-disruption"
EXPECTED_RUNTIME = "corral.io/expected-runtime"
MAINTENANCE_AT = "corral.io/maintenance-at"
POD_GROUP = "scheduling.x-k8s.io/pod-group"
GANG = "corral.io/gang"
HOLDS_ROOM_FOR = "corral.io/holds-room-for"

NAMESPACE_QUOTA = _PREFIX + "namespace.quota"
NAMESPACE_GUARANTEED = _PREFIX + "namespace.guaranteed"
NAMESPACE_MAX_CPU = _PREFIX + "namespace.max.cpu"
NAMESPACE_MAX_MEMORY = _PREFIX + "namespace.max.memory"
NAMESPACE_MAX_APPS = _PREFIX + "namespace.maxApps"
PARENT_QUEUE = _PREFIX + "parentqueue"

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
LEGACY_STORAGE_CLASS = "volume.beta.kubernetes.io/storage-class"
MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


def is_label_value(text: str) -> bool:
    return not text or _NAME.fullmatch(text) is not None


def is_subdomain(text: str) -> bool:
    return len(text) <= 253 and _DOMAIN.fullmatch(text) is not None


def is_namespace(text: str) -> bool:
    return len(text) <= 63 and "." not in text and is_subdomain(text)


def is_label_key(text: str) -> bool:
    domain, slash, name = text.rpartition("/")
    if slash and not is_subdomain(domain):
        return False
    return _NAME.fullmatch(name) is not None
