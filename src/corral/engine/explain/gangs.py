"""How far a gang has come, and what keeps it from starting."""

from itertools import islice

from corral.engine import reasons
from corral.engine.explain import conditions, wording
from corral.engine.explain.domains import no_domain, unusable
from corral.engine.explain.evidence import Evidence
from corral.engine.explain.finding import CHECK_CLAIMS, Finding, obstructed
from corral.engine.explain.holders import by_priority, held_quota, held_room
from corral.engine.explain.limits import no_device_quota, no_quota, no_slot
from corral.engine.explain.nodes import ADD_A_NODE, WAIT, no_node
from corral.engine.explain.report import Cause, GangProgress, GroupProgress
from corral.engine.plan.counting import copies_by_node, hardest_first
from corral.engine.rules.fit import Fit
from corral.engine.state.gangs import Gang, GangRequest, Phase, Role
from corral.engine.state.holds import PROMISED, Hold
from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import BOUND, SEATED, TrackedPod
from corral.model.dialects import Dialect, Membership
from corral.model.resources import Amounts, total

MAX_TRIED = 100
"""How many members are placed on trial in search of one that does not fit."""


def gang_progress(gang: Gang) -> GangProgress:
    roles = list(gang.roles.values())
    if gang.membership and (gang.others.minimum or not roles):
        roles.append(gang.others)
    ready = ready_members(gang.request)
    groups = [_group_progress(role, ready) for role in roles]
    return GangProgress(
        title=gang.title,
        phase=gang.phase,
        minimum=sum(each.minimum for each in groups),
        lacking=sum(each.lacking for each in groups),
        groups=groups,
        timeout=gang.timeout,
        hard=gang.spec is not None and gang.spec.hard,
    )


def _group_progress(role: Role, ready: set[TrackedPod]) -> GroupProgress:
    template, first = role.template, next(iter(role.members), None)
    seated = sum(each.state in SEATED for each in role.placeholders.values())
    bound = sum(each.state is BOUND for each in role.members)
    return GroupProgress(
        name=role.name or ("any role" if role.gang.roles else "members"),
        minimum=role.minimum,
        present=len(role.members),
        missing=max(0, role.minimum - role.finished - len(role.members)),
        placed=bound,
        held=sum(each.host is not None for each in role.members) - bound,
        finished=role.finished,
        placeholders=seated,
        lacking=max(0, -role.surplus - seated - sum(pod.role is role for pod in ready)),
        request=dict(template.request if template else first.spec.request if first else {}),
    )


def held_back(evidence: Evidence, gang: Gang) -> Finding:
    """Explain any member that waits for the rest of its gang."""
    request = gang.request
    if gang.phase is Phase.GATHERING:
        return _gathering(gang)
    if gang.phase is Phase.STARTING:
        return _starting(evidence, gang)
    if request is None or not request.batches:
        return Finding(Cause.TURN, "Its gang is about to be tried.")
    if request.hold is not None and request.hold.strength is PROMISED:
        return Finding(Cause.NOMINATED, "Its gang has its room once preempted pods have left.")
    barred = evidence.planner.barred(request)
    match barred and barred.reason:
        case reasons.Unsupported() | reasons.VolumeProblem() as reason:
            finding = obstructed(reason)
            for batch in request.batches[:MAX_TRIED] if finding.cause is Cause.UNSUPPORTED else ():
                unusable(evidence, batch[0], finding)
            finding.summary = f"A member of its gang cannot be placed. {finding.summary}"
            return finding
        case reasons.DeviceProblem() | reasons.Undecided() as reason:
            finding = obstructed(reason)
            finding.summary = f"A member of its gang cannot be placed. {finding.summary}"
            return finding
        case reasons.NoDeviceQuota() as reason:
            return no_device_quota(request, reason)
        case reasons.NoSlot() if barred and barred.quota:
            return no_slot(barred.quota)
        case reasons.HeldQuota() if barred and not isinstance(gang.obstacle, reasons.NeverFits):
            return held_quota(evidence, request, barred)
    for quota in request.needs:
        if gang.obstacle == reasons.MinResources(quota.title):
            summary = f"It waits for quota: the minResources of {gang.title} do not fit in the "
            summary += f"{wording.quantities(quota.headroom())} that {quota.title} has left."
            remedies = [f"Wait for pods of {quota.title} to end, or raise its maximum."]
            return Finding(Cause.QUOTA, summary, [*remedies, "Lower minResources."])
    return _short_of_room(evidence, request)


def _gathering(gang: Gang) -> Finding:
    if gang.membership is None or gang.obstacle is None:
        return Finding(Cause.GANG, "It waits a moment for the rest of its gang to be created.")
    return undeclared(gang.membership, gang.app.namespace, gang.obstacle)


def undeclared(group: Membership, namespace: str, obstacle: reasons.Reason) -> Finding:
    """Explain a gang whose object or members are absent, or whose declaration is flawed."""
    match obstacle:
        case reasons.GroupAbsent(is_readable=True):
            remedy = f"Create {group.dialect} {group.name} in namespace {namespace}, "
            remedy += "or correct the name on the pod."
        case reasons.GroupAbsent():
            remedy = "Install that kind's definition and let Corral list it, or unmark the pods."
        case reasons.GroupFlawed():
            remedy = "Correct that field."
        case _ if group.dialect in (Dialect.COSCHEDULING, Dialect.VOLCANO):
            remedy = "Create the missing pods, or lower the PodGroup's minMember."
        case _:
            remedy = "See why the missing pods are not created, or make the gang smaller."
    summary = f"It waits for its gang: {group.title} {conditions.gang_obstacle(obstacle)}."
    return Finding(Cause.POD_GROUP, summary, [remedy])


def _starting(evidence: Evidence, gang: Gang) -> Finding:
    summary = "Its gang has all its room, and starts once"
    for pod in gang.members():
        if awaited := evidence.binder.provisioner.awaited(pod):
            remedy = "If this lasts, check its claims with kubectl describe pvc."
            summary = f"{summary} its volumes are ready. It waits for {awaited}."
            return Finding(Cause.VOLUMES, summary, [remedy])
        if awaited := evidence.binder.claims.awaited(pod):
            summary = f"{summary} its devices are ready. It waits for {awaited}."
            return Finding(Cause.DEVICES, summary, [CHECK_CLAIMS])
    placeholders = gang.placeholders()
    bound = sum(each.state is BOUND for each in placeholders)
    summary = f"{summary} its placeholders are bound: {bound:,} of {len(placeholders):,} are."
    return Finding(Cause.GANG, summary)


def _short_of_room(evidence: Evidence, request: GangRequest) -> Finding:
    gang, hold = request.gang, request.hold
    minimum = gang_progress(gang).minimum
    finding = no_quota(request, "its gang")
    apart = None if finding else no_domain(evidence, request)
    finding = finding or apart
    if finding is None:
        finding = _first_misfit(evidence, request)
        if finding is None:
            return Finding(Cause.TURN, "Its gang has room, and is about to be tried.")
        ready = ready_members(request)
        unready = [pod for batch in request.batches for pod in batch if pod not in ready]
        short, need = len(unready), total(pod.spec.request for pod in unready)
        some = "all" if short == minimum > 1 else f"{short:,} of"
        lacks = f"{some} its {wording.counted(minimum, 'member')}"
        finding.summary = f"Its gang lacks room for {lacks}. {finding.summary}"
        finding.remedies = _for_all_members(finding, need)
        finding.cause = Cause.GANG
    finding.seeks_room = True
    if hold is not None and hold.awaited and not apart:
        names = [host.name for host in hold.awaited[:3]]
        nodes = f"node{'s' * (len(hold.awaited) > 1)} {wording.listing(names, len(hold.awaited))}"
        finding.summary += f" It holds its place, and waits for pods to end on {nodes}."
    if apart:
        finding.summary = f"Its gang {with_obstacle(gang, apart)}."
    elif gang.obstacle is not None and (clause := conditions.gang_obstacle(gang.obstacle)):
        finding.summary = f"Its gang {clause}."
    if isinstance(gang.obstacle, reasons.BehindGang):
        rivals = (it for it in evidence.holds.of_gangs if _is_rival(request, it))
        advice = [each for it in islice(rivals, 1) for each in by_priority(evidence, request, it)]
        others = [each for each in finding.remedies if each not in advice]
        finding.remedies = ["Wait for that gang to start.", *advice, *others]
        finding.seeks_room = False
    elif isinstance(gang.obstacle, reasons.NeverFits | reasons.ExceedsLimit):
        finding.remedies = [each for each in finding.remedies if not each.startswith("Wait")]
        finding.remedies.append("Make the gang smaller: fewer members, or smaller ones.")
        finding.hopeless = conditions.is_impossible(gang.obstacle)
    return finding


def with_obstacle(gang: Gang, apart: Finding) -> str:
    """Add what the planner found to the lack of a domain, unless that says it already."""
    clause = conditions.gang_obstacle(gang.obstacle) if gang.obstacle else ""
    is_said = apart.hopeless and isinstance(gang.obstacle, reasons.NeverFits)
    return f"{clause}. It {apart.summary}" if clause and not is_said else apart.summary


def _is_rival(request: GangRequest, hold: Hold) -> bool:
    return isinstance(hold.owner, GangRequest) and request.reach.meets(hold.owner.reach)


def ready_members(request: GangRequest | None) -> set[TrackedPod]:
    """Return the members whose held room is free already."""
    by_host: dict[Host, list[TrackedPod]] = {}
    for pod, host in request.hold.members.items() if request and request.hold else ():
        by_host.setdefault(host, []).append(pod)
    ready = set()
    for host, pods in by_host.items():
        taken = total(pod.spec.request for pod in pods)
        for pod in pods:
            if all(
                host.free(name) + taken[name] >= most for name, most in pod.spec.request.items()
            ):
                taken.update({name: taken[name] - most for name, most in pod.spec.request.items()})
                ready.add(pod)
    return ready


def _for_all_members(finding: Finding, need: Amounts) -> list[str]:
    """Room for the one member that was tried would not start the gang."""
    rules = [each for each in finding.remedies if not each.startswith((WAIT, ADD_A_NODE))]
    wait = (
        [] if finding.hopeless or finding.cause is Cause.HELD else ["Wait for other pods to end."]
    )
    add = f"Add nodes that suit the members without room, who need {wording.quantities(need)}."
    return [*wait, *rules, add]


def misfit(evidence: Evidence, request: GangRequest) -> Fit | None:
    """In a trial, charge members until one fits nowhere, and return the filters for that one."""
    batches = request.batches[:MAX_TRIED]
    fits = [Fit(evidence.cluster, batch[0].spec) for batch in batches]
    for pod in islice((pod for it in hardest_first(fits) for pod in batches[it]), MAX_TRIED):
        fit = Fit(evidence.cluster, pod.spec)
        if (host := fit.best()) is None:
            return fit
        if pod.host is None and pod.tenant is not None:
            evidence.ledger.charge(pod, host)
    return None


def _first_misfit(evidence: Evidence, request: GangRequest) -> Finding | None:
    cluster = evidence.cluster
    with evidence.what_if(without=request.hold.members if request.hold else ()):
        for batch in request.batches if request.size > MAX_TRIED else ():
            room = int(copies_by_node(Fit(cluster, batch[0].spec), cluster.nodes.free).sum())
            if MAX_TRIED <= room < len(batch):
                size = wording.quantities(batch[0].spec.request)
                summary = f"The nodes have room for {room:,} of the {len(batch):,} that need {size}"
                return Finding(Cause.GANG, f"{summary} each.")
        if fit := misfit(evidence, request):
            held_room(evidence, request, finding := no_node(fit), fit)
            group = fit.pod.submission and fit.pod.submission.task_group
            subject = f"The next one, of task group {group}," if group else "The next one"
            finding.summary = subject + finding.summary.removeprefix("It")
            return finding
    if request.size <= MAX_TRIED:
        return None
    return Finding(Cause.GANG, "No way was found to place them all at once.")


def deadline_note(gang: Gang) -> str:
    """Say what the running timeout of a waiting gang will do."""
    if gang.spec is None:
        fate = "gives the room up and goes to the back"
    else:
        fate = "fails" if gang.spec.hard else "is scheduled as ordinary pods"
    limit = wording.duration(gang.timeout)
    if gang.written_timeout is None:
        return f"If the gang has waited {limit}, and no pod in its way has ended lately, it {fate}."
    return f"If the gang is not whole within {limit} of first finding room, it {fate}."
