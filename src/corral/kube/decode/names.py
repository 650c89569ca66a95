"""The labels and annotations that Corral reads, and Kubernetes' rules for such text."""

from corral.model.names import is_label_key as is_label_key
from corral.model.names import is_label_value as is_label_value
from corral.model.names import is_namespace as is_namespace
from corral.model.names import is_subdomain as is_subdomain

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
