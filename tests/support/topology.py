"""How Kueue's, KAI's and Volcano's users ask for topology."""

REQUIRED = "kueue.x-k8s.io/podset-required-topology"
PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
UNCONSTRAINED = "kueue.x-k8s.io/podset-unconstrained-topology"
SLICE = "kueue.x-k8s.io/podset-slice-required-topology"
SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
SLICES = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
GROUP = "kueue.x-k8s.io/podset-group-name"
KAI_REQUIRED = "kai.scheduler/topology-required-placement"
KAI_PREFERRED = "kai.scheduler/topology-preferred-placement"
SEGMENT = "kai.scheduler/segment-topology-required-placement"
SEGMENT_SIZE = "kai.scheduler/segment-size"


def partitions(task, size, tier=1):
    """The `subGroupPolicy` that Volcano makes of a task's `partitionPolicy`."""
    return {
        "name": task,
        "subGroupSize": size,
        "labelSelector": {"matchLabels": {"volcano.sh/task-spec": task}},
        "matchLabelKeys": ["volcano.sh/partition-id"],
        "networkTopology": {"mode": "hard", "highestTierAllowed": tier},
    }
