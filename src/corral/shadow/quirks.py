"""Which documented difference, if any, explains what the shadow has seen.

Each function looks for the circumstance in which YuniKorn is known to go its own way, in the
configuration as it was written and in the state of the cluster.
"""

from collections.abc import Iterator, Mapping

from corral.config.document import PartitionSpec, QueueSpec, RuleSpec
from corral.config.values import WILDCARD
from corral.engine.views import Application, AppState, Queue, Quota, TrackedPod, View
from corral.model.limits import gang_excess
from corral.model.pods import Identity
from corral.model.resources import Totals, add
from corral.shadow.causes import Cause


def of_maximum(view: View, queue: Queue, resource: str) -> Cause | None:
    """Say why YuniKorn would not enforce a queue's maximum."""
    specs = _specs(view, queue)
    if queue.config is None:
        if any(it.quota for name in queue.namespaces if (it := view.namespaces.get(name))):
            return None
        template = next((it.childtemplate for it in reversed(specs) if it.childtemplate), None)
        written = template.resources.max if template else {}
    elif len(specs) < len(queue.lineage):  # It is draining.
        return None
    elif queue.name == "root":
        return Cause.NESTED_ROOT
    else:
        written = specs[-1].resources.max
    if written and not any(queue.max.values()):
        return Cause.ZERO_MAXIMUM
    return Cause.CPU_LIMIT if _is_only_cpu(written, resource) else None


def of_guarantee(view: View, queue: Queue) -> Cause | None:
    """Say why YuniKorn would ignore a queue's guarantee."""
    specs = _specs(view, queue)
    if queue.config is None:
        template = next((it.childtemplate for it in reversed(specs) if it.childtemplate), None)
        written = template.resources.guaranteed if template else {}
    else:
        written = specs[-1].resources.guaranteed if specs else {}
    if queue.name == "root" and queue.config:
        return Cause.NESTED_ROOT
    return Cause.CPU_LIMIT if _is_only_cpu(written, "cpu") else None


def of_breach(view: View, pod: TrackedPod, quota: Quota, resource: str | None) -> Cause | None:
    """Say why YuniKorn lets a pod past a limit: on a resource, or else on applications."""
    app = pod.owner.app
    if isinstance(quota, Queue):
        cause = of_maximum(view, quota, resource) if resource else None
        cause = cause or of_namespace(view, quota)
    else:
        cause = _of_member_limit(view, app.queue, quota, resource)
    if resource is None and any(state is AppState.COMPLETING for _, state, _ in app.log):
        cause = cause or Cause.COMPLETING
    queue = quota if isinstance(quota, Queue) else app.queue
    return cause or of_identity(view, app) or of_lost_nodes(view, queue)


def of_namespace(view: View, queue: Queue) -> Cause | None:
    """YuniKorn reads a namespace's limits only when an application arrives."""
    namespaces = [view.namespaces.get(name) for name in queue.namespaces]
    has_limits = any(it and (it.quota or it.guaranteed or it.max_applications) for it in namespaces)
    return Cause.NAMESPACE_QUOTA if queue.config is None and has_limits else None


def of_identity(view: View, app: Application) -> Cause | None:
    """Say why YuniKorn would count an application in another queue, or for another user."""
    if len(app.tenants) > 1 or len(view.active.get((app.namespace, app.id), ())) > 1:
        return Cause.JOINING
    if any(name != app.namespace and (name, app.id) in view.active for name in view.namespaces):
        return Cause.ID_PER_NAMESPACE
    lead = app.originator
    if lead and lead.submission.groups and lead.submission.application != app.id and lead.role:
        return Cause.DIALECTS
    return of_placement(view, app.identity, app.queue)


def of_placement(view: View, who: Identity, queue: Queue | None) -> Cause | None:
    """Say why YuniKorn's rules would not lead a user to the same queue, or to none."""
    spec = _partition(view)
    if spec is None:
        return None
    if spec.name != "default":
        return Cause.PARTITION_NAME
    # Such a filter lets through exactly those whom it stops in YuniKorn.
    kinds = (link.filter.type for rule in spec.placementrules for link in _chain(rule))
    if any(each != "deny" and each.lower() == "deny" for each in kinds):
        return Cause.DENY_FILTER
    return Cause.ACL_NAMES if queue and _needs_wider_names(queue, who) else None


def of_refusal(view: View, pod: TrackedPod) -> Cause | None:
    """Say why YuniKorn takes a pod that Corral rejects."""
    gang, claimed = pod.submission.gang, pod.submission.identity
    if gang and gang_excess(gang):
        return Cause.SIZE_LIMITS
    app_id, path, _ = view.whereabouts(pod.spec)
    need: Totals = {}
    for group in gang.groups if gang else ():
        add(need, group.request, group.min_member)
    while need and path:
        if queue := view.queues.get(path):
            over = (name for name, most in queue.max.items() if need.get(name, 0) > most)
            if cause := next(filter(None, (of_maximum(view, queue, it) for it in over)), None):
                return cause
        path = path.rpartition(".")[0]
    who = Identity(claimed.user, claimed.groups or (claimed.user,))
    if cause := of_placement(view, who, None):
        return cause
    if (pod.spec.namespace, app_id) in view.active:
        return Cause.JOINING
    is_shared = any((name, app_id) in view.active for name in view.namespaces)
    return Cause.ID_PER_NAMESPACE if is_shared else None


def of_acceptance(view: View, pod: TrackedPod) -> Cause | None:
    """Say why YuniKorn rejects a pod that Corral takes."""
    app = pod.owner.app
    if app.gang is not None and app.queue.properties.fair:
        return Cause.GANG_FAIR_QUEUE
    may_create = any(rule.create for rule in view.partition.rules)
    return of_identity(view, app) or (Cause.NEXT_RULE if may_create and app.passed_over else None)


def of_inheritance(queue: Queue, key: str) -> Cause | None:
    """Say whether a queue has a property that it lacks in YuniKorn."""
    template = queue.parent.template if queue.parent else None
    is_own = queue.config is not None or (template and key in template.properties)
    return Cause.DYNAMIC_PROPERTIES if key in queue.raw_properties and not is_own else None


def of_shared_offset(one: Queue, other: Queue) -> Cause | None:
    shared = next(each for each in one.lineage if each in other.lineage).properties
    return Cause.SHARED_OFFSET if shared.priority_offset or shared.priority_fence else None


def of_lost_nodes(view: View, queue: Queue) -> Cause | None:
    lost = (pod for host in view.nodes.hosts.values() if host.node is None for pod in host.pods)
    counts = any(pod.tenant and queue in pod.tenant.app.queue.lineage for pod in lost)
    return Cause.DELETED_NODE if counts else None


def _of_member_limit(view: View, leaf: Queue, quota: Quota, resource: str | None) -> Cause | None:
    for queue in leaf.lineage:
        for kind, name in (key for key, each in queue.member_quotas.items() if each is quota):
            specs = _specs(view, queue)
            if any(each.name != each.name.lower() for each in specs):
                return Cause.CAPITAL_LIMITS
            for wanted in (name, WILDCARD):
                for limit in specs[-1].limits if specs else ():
                    if wanted in (limit.users if kind == "user" else limit.groups):
                        is_cpu = _is_only_cpu(limit.maxresources, resource)
                        return Cause.CPU_LIMIT if is_cpu else None
    return None


def _is_only_cpu(written: Mapping[str, str], resource: str | None) -> bool:
    return resource == "cpu" and "cpu" in written and "vcore" not in written


def _needs_wider_names(queue: Queue, who: Identity) -> bool:
    plain = Identity(
        who.user if set(who.user).isdisjoint(":#/") else "",
        tuple(each for each in who.groups if set(each).isdisjoint(":.")),
    )
    return queue.admits(who) and not queue.admits(plain)


def _chain(rule: RuleSpec | None) -> Iterator[RuleSpec]:
    while rule is not None:
        yield rule
        rule = rule.parent


def _partition(view: View) -> PartitionSpec | None:
    specs = view.configuration.document.partitions
    return next((each for each in specs if each.name == "default" or len(specs) == 1), None)


def _specs(view: View, queue: Queue) -> list[QueueSpec]:
    """Return the written queues from the root down, as far as they lead to this one."""
    partition, found = _partition(view), []
    choices = (partition and partition.queues) or []
    for each in reversed(queue.lineage):
        if (spec := next((it for it in choices if it.name.lower() == each.name), None)) is None:
            break
        found.append(spec)
        choices = spec.queues
    return found
