"""Whether a cluster is large enough for what its queues are guaranteed."""

from collections.abc import Iterable, Iterator

from corral.config.values import Partition, QueueConfig, RuleKind
from corral.model.policies import Namespace
from corral.model.quantity import format_amount, is_device
from corral.model.resources import Amounts, Totals, add, excess, total


def promised(partition: Partition, namespaces: Iterable[Namespace] = ()) -> Totals:
    """Add up the guarantees. A namespace's counts if a rule would create a queue for it."""
    totals = _promised(partition.root)
    if any(
        (rule.kind, rule.value, rule.create) == (RuleKind.TAG, "namespace", True)
        for rule in partition.rules
    ):
        configured = set(_names(partition.root))
        for namespace in namespaces:
            if namespace.guaranteed and namespace.name not in configured:
                add(totals, namespace.guaranteed)
    return totals


def shortfalls(guaranteed: Amounts, capacity: Amounts) -> dict[str, str]:
    """Return a warning by resource. A cluster with no nodes yet gets none."""
    return {
        name: (
            f"the queues' guarantees add up to {name} {format_amount(name, guaranteed[name])}, "
            f"but the cluster has {format_amount(name, capacity.get(name, 0))}, "
            "so they cannot all be met at once"
        )
        for name in sorted(excess(guaranteed, capacity) if capacity else ())
        if name in capacity or not is_device(name)  # Nodes do not advertise models and classes.
    }


def _promised(queue: QueueConfig) -> Totals:
    """Children's guarantees are part of their parent's, and not on top of it."""
    totals = total(map(_promised, queue.children))
    add(totals, excess(queue.guaranteed, totals))
    return totals


def _names(queue: QueueConfig) -> Iterator[str]:
    for child in queue.children:
        yield child.name
        yield from _names(child)
