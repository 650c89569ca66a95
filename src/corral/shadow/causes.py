"""The known reasons why YuniKorn and Corral differ, each named by its anchor in the manual."""

from enum import StrEnum

MANUAL = "docs/migrating.md"


class Cause(StrEnum):
    title: str  # type: ignore[assignment]
    link: str | None
    setting: str
    """What makes Corral do as YuniKorn does, if anything."""

    def __new__(cls, anchor: str, title: str = "", setting: str = "") -> "Cause":
        self = str.__new__(cls, anchor)
        self._value_, self.title, self.setting = anchor, title, setting
        self.link = None if anchor == "unexplained" else f"{MANUAL}#{anchor}"
        return self

    UNEXPLAINED = "unexplained", "No known difference explains this"
    PREFERENCES = (
        "preferences",
        "Soft preferences rank nodes",
        'corral.scheduling.preferences: "false"',
    )
    PLACEHOLDERS = (
        "placeholders",
        "Only absent members get placeholders",
        "corral.gang.placeholders: always",
    )
    BUDGETS = "disruption-budgets", "Disruption budgets hold", "corral.preemption.method: delete"
    BACKFILL = "backfill", "Reserved room is lent", 'corral.backfill: "off"'
    TOPOLOGY = "topology", "Topology annotations apply", "Remove the annotation"
    CPU_LIMIT = "cpu-limit", "A limit on cpu applies", "Remove or raise the limit"
    ZERO_MAXIMUM = "zero-maximum", "A max of only zeros applies", "Remove the max"
    CAPITAL_LIMITS = (
        "capital-limits",
        "Limits apply in a queue with capitals in its path",
        "Remove or raise the limit",
    )
    NESTED_ROOT = (
        "nested-root",
        "The resources of a nested queue named root apply",
        "Remove the resources",
    )
    DENY_FILTER = "deny-filter", "A filter of type Deny denies", "type: allow"
    ACL_NAMES = "acl-names", "An ACL admits names that YuniKorn drops", "Remove the name"
    DYNAMIC_PROPERTIES = (
        "dynamic-properties",
        "Dynamic queues inherit their parent's properties",
        "Override the property in childtemplate",
    )
    OWN_PROPERTIES = "own-properties", "Corral's own queue properties apply", "Remove the property"
    PARTITION_NAME = "partition-name", "A single partition serves as default"
    LEAF_TO_PARENT = "leaf-to-parent", "Pods of a queue that changed its type are not stranded"
    NAMESPACE_QUOTA = "namespace-quota", "A namespace's quota applies and ends at once"
    NEXT_RULE = "next-rule", "A rule whose queue cannot be created gives way to the next"
    ID_PER_NAMESPACE = "id-per-namespace", "One ID in two namespaces is two applications"
    JOINING = "joining", "Another user's pod does not gain an application's queue and limits"
    FOREIGN_NOMINATIONS = "foreign-nominations", "Room that another scheduler freed is left to it"
    BACKOFF = "backoff", "An application that backs off is not skipped"
    COMPLETING = "completing", "A completing application's new pod needs a slot"
    CORDON = "cordon", "A pod that tolerates a cordon may use the node"
    MAINTENANCE = "maintenance", "A node takes no work that outlasts it", "Remove the annotation"
    PLACEHOLDER_LABEL = "placeholder-label", "The label placeholder means nothing"
    DELETED_NODE = "deleted-node", "A deleted node's pods still count"
    LATE_PODS = "late-pods", "A rejected application's later pods are judged afresh"
    WHOLE_GANGS = "whole-gangs", "Nothing is bound until the whole gang has room"
    GANG_FAIR_QUEUE = "gang-fair-queue", "A gang in a fair queue runs"
    SIZE_LIMITS = "size-limits", "Pods and gangs have size limits"
    LOST_PLACEHOLDER = "lost-placeholder", "A gang outlasts the loss of a placeholder"
    DIALECTS = "dialects", "PodGroups and their like form gangs", 'corral.io/gang: "false"'
    VICTIM_GUARANTEE = "victim-guarantee", "No victim takes its queue below its guarantee"
    ENOUGH_VICTIMS = "enough-victims", "A pod takes exactly the victims that it needs, or none"
    VICTIM_ORDER = "victim-order", "Victims go by priority before age"
    LARGE_VICTIM = "large-victim", "A victim may be larger than the remaining guarantee"
    SHARED_OFFSET = "shared-offset", "A shared parent's priority offset cancels out"
    DAEMONSET = "daemonset", "A DaemonSet's pod evicts for what it lacks"
    RESERVATIONS = "reservations", "Only an overtaken pod reserves a node"
    RESERVATION_RANK = "reservation-rank", "A reservation yields to a pod that outranks it"
