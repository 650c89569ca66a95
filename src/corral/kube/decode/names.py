"""The labels and annotations that Corral reads, and Kubernetes' rules for such text.

The manual's table lists those that have a docstring: the ones that users write.
"""

from corral.model.names import is_label_key as is_label_key
from corral.model.names import is_label_value as is_label_value
from corral.model.names import is_namespace as is_namespace
from corral.model.names import is_subdomain as is_subdomain

_PREFIX = "yunikorn.apache.org/"

APP_ID = _PREFIX + "app-id"
"""Pod: its application."""
QUEUE = _PREFIX + "queue"
"""Pod: the queue that it asks for."""
USER_INFO = _PREFIX + "user.info"
"""Pod: its user and groups, as JSON."""
USER_NAME = _PREFIX + "username"
ALLOW_PREEMPTION = _PREFIX + "allow-preemption"
"""Pod or PriorityClass: `false` makes it the last victim."""
TASK_GROUPS = _PREFIX + "task-groups"
"""Pod: its gang's task groups, as JSON."""
TASK_GROUP_NAME = _PREFIX + "task-group-name"
"""Pod: its task group."""
POLICY_PARAMETERS = _PREFIX + "schedulingPolicyParameters"
"""Pod: its gang's timeout and style."""
PLACEHOLDER = "internal." + _PREFIX + "placeholder"
LEGACY_PLACEHOLDER = _PREFIX + "placeholder"
LEGACY_APP_ID = "applicationId"
LEGACY_QUEUE = "queue"
SPARK_APP_ID = "spark-app-selector"
GANG_DISRUPTION = "corral.io/gang-disruption"
"""Pod or gang's object: `all` evicts the gang whole; or `single`."""
EXPECTED_RUNTIME = "corral.io/expected-runtime"
"""Pod: a hint such as `45m`."""
MAINTENANCE_AT = "corral.io/maintenance-at"
"""Node: when its maintenance begins."""
POD_GROUP = "scheduling.x-k8s.io/pod-group"
GANG = "corral.io/gang"
"""Pod or its owner: `true` makes a gang, and `false` opts out."""
HOLDS_ROOM_FOR = "corral.io/holds-room-for"
HOLDS_DEVICES = "corral.io/holds-devices"

NAMESPACE_QUOTA = _PREFIX + "namespace.quota"
"""Namespace: its dynamic queue's maximum, such as `{"cpu": "12"}`."""
NAMESPACE_GUARANTEED = _PREFIX + "namespace.guaranteed"
"""Namespace: that queue's guarantee."""
NAMESPACE_MAX_CPU = _PREFIX + "namespace.max.cpu"
"""Namespace: older forms, read if there is no quota."""
NAMESPACE_MAX_MEMORY = _PREFIX + "namespace.max.memory"
"""Namespace: older forms, read if there is no quota."""
NAMESPACE_MAX_APPS = _PREFIX + "namespace.maxApps"
"""Namespace: that queue's `maxapplications`."""
PARENT_QUEUE = _PREFIX + "parentqueue"
"""Namespace: the tag `namespace.parentqueue`, for placement rules."""

EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"
CLAIM_FINALIZER = "resource.kubernetes.io/delete-protection"

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
LEGACY_STORAGE_CLASS = "volume.beta.kubernetes.io/storage-class"
MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"
