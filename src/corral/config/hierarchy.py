"""The queue tree: each queue is checked against what lies above it, then turned into a value."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field

from corral.config.acls import read_acl
from corral.config.amounts import Written, check_within, read_amounts, tightest, to_resources
from corral.config.document import QueueSpec, ResourcesSpec, TextMap
from corral.config.limits import Bounds, read_limits
from corral.config.names import is_queue_name
from corral.config.problems import Report, closest, quote, shorten
from corral.config.properties import READERS, inherit, interpret
from corral.config.rules import Placement
from corral.config.values import QueueConfig, Template
from corral.model.resources import Resources, Totals, add
from corral.model.values import EMPTY, FrozenMap


@dataclass(frozen=True, slots=True, kw_only=True)
class _Above:
    """What a queue's ancestors, taken together, pass down to it."""

    placement: Placement
    quota_preemption: bool
    max: Written = EMPTY
    max_applications: int = 0
    bounds: Bounds = field(default_factory=ChainMap)
    properties: Mapping[str, str] = EMPTY
    template: Template | None = None
    capitals: bool = False


def read_tree(
    root: QueueSpec, placement: Placement, quota_preemption: bool, report: Report
) -> QueueConfig:
    report = report.about("root")
    if root.name != "root":
        report.warn(root.line("name"), f"YuniKorn fails to start with {quote(root.name)} as root")
    if root.resources.guaranteed or root.resources.max:
        report.error(root.line("resources"), "root cannot have resources: it is the whole cluster")
    above = _Above(placement=placement, quota_preemption=quota_preemption)
    return _read_queue(root, above, report)[0]


def _read_queue(spec: QueueSpec, above: _Above, report: Report) -> tuple[QueueConfig, Written]:
    """Return the queue, and the guarantee with which it counts against its parent's."""
    is_parent = spec.parent or bool(spec.queues)
    guaranteed, maximum = _read_resources(spec.resources, above.max, report, fatal=True)
    effective_max = tightest(above.max, maximum)
    _check_max_applications(spec, above.max_applications, report)
    _check_properties(spec.properties, above.quota_preemption, report)
    limits, bounds = read_limits(spec, maximum, above.bounds, report)
    capitals = above.capitals or spec.name != spec.name.lower()
    if limits and capitals:
        message = "these limits apply; YuniKorn ignores them, for the capitals in the queue's path"
        report.warn(spec.line("limits"), message)
    if spec.name.lower() == "root" and report.queue != "root" and (guaranteed or maximum):
        message = "these resources apply; YuniKorn ignores them in any queue named root"
        report.warn(spec.line("resources"), message)

    template = None
    children: tuple[QueueConfig, ...] = ()
    promised: Written = EMPTY
    if is_parent:
        template = _read_template(spec, effective_max, above.quota_preemption, report)
        known = {key: value for key, value in spec.properties.items() if key in READERS}
        below = _Above(
            placement=above.placement,
            quota_preemption=above.quota_preemption,
            max=effective_max,
            max_applications=spec.maxapplications,
            bounds=bounds,
            properties=inherit(above.properties, known),
            template=template or above.template,
            capitals=capitals,
        )
        _warn_of_inheritance(spec, below, report)
        children, promised = _read_children(spec, below, report)
        for bound, bound_is in ((guaranteed, "its guarantee"), (effective_max, "its max")):
            what = "the children's total guaranteed"
            line = spec.line("resources")
            check_within(promised, bound, report, what=what, bound_is=bound_is, line=line)
    elif spec.childtemplate and not spec.source.damaged:
        message = "childtemplate has no effect on a leaf: give the queue parent: true"
        report.warn(spec.line("childtemplate"), message)

    queue = QueueConfig(
        name=spec.name.lower(),
        is_parent=is_parent,
        children=children,
        guaranteed=_guarantee(guaranteed),
        max_resources=to_resources(maximum),
        max_applications=spec.maxapplications,
        properties=FrozenMap(spec.properties) or EMPTY,
        submit_acl=read_acl("submitacl", spec.submitacl, spec.line("submitacl"), report),
        admin_acl=read_acl("adminacl", spec.adminacl, spec.line("adminacl"), report),
        template=template,
        limits=limits,
    )
    return queue, guaranteed if any(guaranteed.values()) else promised


def _read_children(
    parent: QueueSpec, above: _Above, report: Report
) -> tuple[tuple[QueueConfig, ...], Written]:
    children = []
    promised: Totals = {}
    seen: set[str] = set()
    for spec in parent.queues:
        name, line = spec.name.lower(), spec.line("name")
        inner = report.about(f"{report.queue}.{shorten(name)}") if name else report
        if not name:
            if not spec.source.damaged:
                report.error(line, "a child queue has no name")
        elif not is_queue_name(spec.name):
            rule = "use 1 to 64 letters, digits and _ : # / @ -"
            rule = "nest queues instead of using dots" if "." in name else rule
            inner.error(line, f"{quote(spec.name)} is not a valid queue name: {rule}")
        elif name in seen:
            inner.error(line, "a queue of this name, ignoring case, is already defined")
        elif inner.queue == "root.@recovery@":
            inner.warn(line, "this is the recovery queue's name: nobody can submit to it")
        seen.add(name)
        child, guaranteed = _read_queue(spec, above, inner)
        children.append(child)
        add(promised, guaranteed)
    return tuple(children), promised


def _guarantee(amounts: Written) -> Resources:
    return to_resources(amounts) if any(amounts.values()) else EMPTY


def _read_resources(
    spec: ResourcesSpec, max_above: Written, report: Report, *, fatal: bool
) -> tuple[Written, Written]:
    guaranteed, maximum = read_amounts(spec.guaranteed, report), read_amounts(spec.max, report)
    whose = "" if fatal else "the template's "
    for amounts, entries, what, bound, bound_is in (
        (guaranteed, spec.guaranteed, "guaranteed", maximum, "its max"),
        (maximum, spec.max, "max", max_above, "the max of a queue above"),
    ):
        check_within(
            amounts, bound, report, what=whose + what, bound_is=bound_is, line=entries, fatal=fatal
        )
    if maximum and maximum.keys() >= spec.max.keys() and not any(maximum.values()):
        message = "a max of 0 bans the resource; YuniKorn ignores a max that has only zeros"
        report.warn(spec.line("max"), message)
    return guaranteed, maximum


def _check_max_applications(spec: QueueSpec, of_parent: int, report: Report) -> None:
    line = spec.line("maxapplications")
    if 0 < of_parent < spec.maxapplications:
        message = f"maxapplications {spec.maxapplications} is above the parent's, {of_parent}"
        report.error(line, message)
    elif of_parent and not spec.maxapplications and not spec.source.damaged:
        report.error(line, f"maxapplications must be set, since the parent sets it to {of_parent}")


def _check_properties(properties: TextMap, quota_preemption: bool, report: Report) -> None:
    for key, text in properties.items():
        line = properties.lines[key]
        if key not in READERS:
            if report.takes_warnings:
                report.warn(line, f"property {quote(key)} has no effect", closest(key, READERS))
            continue
        try:
            fields = READERS[key](text)
        except ValueError as error:
            report.warn(line, f"{key}: {error}, so the default applies")
            continue
        if fields.get("quota_preemption_delay") and not quota_preemption:
            report.warn(line, f"{key} has no effect without preemption.quotapreemptionenabled")


def _read_template(
    queue: QueueSpec, max_above: Written, quota_preemption: bool, report: Report
) -> Template | None:
    if (spec := queue.childtemplate) is None:
        return None
    properties = TextMap({key: text for key, text in spec.properties.items() if key and text})
    quantities = [*spec.resources.guaranteed.values(), *spec.resources.max.values()]
    if not (properties or any(quantities) or spec.maxapplications):
        return None
    if properties:
        properties.lines = spec.properties.lines
        _check_properties(properties, quota_preemption, report)
    # YuniKorn does not compare a template's amounts, so a file that fails here still has to load.
    guaranteed, maximum = _read_resources(spec.resources, max_above, report, fatal=False)
    if 0 < queue.maxapplications < spec.maxapplications:
        report.warn(
            spec.line("maxapplications"),
            f"the template's maxapplications {spec.maxapplications} "
            f"is above the queue's, {queue.maxapplications}",
        )
    return Template(
        guaranteed=_guarantee(guaranteed),
        max_resources=to_resources(maximum),
        max_applications=spec.maxapplications,
        properties=FrozenMap(properties),
    )


def _warn_of_inheritance(spec: QueueSpec, below: _Above, report: Report) -> None:
    placement = below.placement
    if report.queue in placement.creates_in or (placement.creates_anywhere and spec.properties):
        own = below.template.properties if below.template else EMPTY
        keys = [
            key
            for key, text in inherit(below.properties, {}).items()
            if key not in own and interpret({key: text}) != interpret({})
        ]
        if keys:
            message = f"dynamic queues here inherit {', '.join(keys)}; in YuniKorn they do not"
            report.warn(spec.line("properties"), message)
