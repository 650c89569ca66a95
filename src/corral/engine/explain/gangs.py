"""How far a gang has come, and what keeps it from starting."""

from itertools import islice

from corral.engine.explain import wording
from corral.engine.explain.finding import Finding
from corral.engine.explain.limits import no_quota, no_slot
from corral.engine.explain.nodes import ADD_A_NODE, WAIT, no_node
from corral.engine.explain.obstacles import obstructed
from corral.engine.explain.report import Cause, GangProgress, GroupProgress
from corral.engine.explain.what_if import what_if
from corral.engine.filters.fit import Fit
from corral.engine.gangs.assembly import copies_that_fit, need_of
from corral.engine.gangs.gang import Batches, Gang, Phase, Squad
from corral.engine.placer import NoQuota, NoSlot, Obstacle
from corral.engine.pods import BOUND
from corral.engine.world import World
from corral.model.resources import Amounts

MAX_TRIED = 100
"""How many members are placed on trial in search of one that does not fit."""


def gang_progress(gang: Gang) -> GangProgress:
    squads = gang.squads.values() if gang.spec else [gang.others]
    groups = [_group_progress(squad) for squad in squads]
    return GangProgress(
        title=gang.title,
        phase=gang.phase,
        minimum=sum(each.minimum for each in groups),
        lacking=sum(each.lacking for each in groups),
        groups=groups,
        timeout=gang.timeout,
        hard=gang.spec is not None and gang.spec.hard,
    )


def _group_progress(squad: Squad) -> GroupProgress:
    group, first = squad.group, next(iter(squad.members), None)
    seated = sum(seat.host is not None for seat in squad.seats.values())
    return GroupProgress(
        name=group.name if group else "members",
        minimum=squad.minimum,
        present=len(squad.members),
        missing=max(0, squad.minimum - squad.finished - len(squad.members)),
        placed=squad.placed,
        finished=squad.finished,
        placeholders=seated,
        lacking=max(0, -squad.surplus - seated),
        request=dict(group.request if group else first.spec.request if first else {}),
    )


def held_back(world: World, gang: Gang) -> Finding:
    """Explain any member of a gang that has not started."""
    if gang.phase is Phase.GATHERING:
        return _gathering(gang)
    if gang.phase is Phase.STARTING:
        seats = gang.seats()
        bound = sum(seat.state is BOUND for seat in seats)
        summary = "Its gang has all its room, and starts once its placeholders are bound: "
        return Finding(Cause.GANG, f"{summary}{bound:,} of {len(seats):,} are.")
    if gang.is_clearing:
        return Finding(Cause.NOMINATED, "Its gang has its room once preempted pods have left.")
    batches = gang.lacking()
    if gang.ticket is None or not batches:
        return Finding(Cause.TURN, "Its gang is about to be tried.")
    match world.gangs.collecting.assembly.barred(batches) or world.gangs.pod_groups.barred(gang):
        case Obstacle() as obstacle:
            finding = obstructed(obstacle)
            finding.summary = f"A member of its gang cannot be placed. {finding.summary}"
            return finding
        case NoSlot(quota):
            return no_slot(quota)
        case NoQuota(quota):
            summary = f"It waits for quota: the minResources of {gang.title} do not fit in the "
            summary += f"{wording.quantities(quota.headroom())} that {quota.title} has left."
            remedies = [f"Wait for pods of {quota.title} to end, or raise its maximum."]
            return Finding(Cause.QUOTA, summary, [*remedies, "Lower minResources."])
    return _short_of_room(world, gang, batches)


def _gathering(gang: Gang) -> Finding:
    if gang.pod_group is None or not gang.complaint:
        return Finding(Cause.GANG, "It waits a moment for the rest of its gang to be created.")
    remedy = f"Create {gang.title} in namespace {gang.pod_group[0]}, or correct the pod's label."
    if not gang.complaint.endswith("does not exist"):
        remedy = "Create the missing pods, or lower the PodGroup's minMember."
    return Finding(Cause.POD_GROUP, f"It waits for its gang: {gang.complaint}.", [remedy])


def _short_of_room(world: World, gang: Gang, batches: Batches) -> Finding:
    assert gang.ticket is not None
    progress = gang_progress(gang)
    some = "all" if progress.lacking == progress.minimum > 1 else f"{progress.lacking:,} of"
    lacks = f"{some} its {wording.counted(progress.minimum, 'member')}"
    finding = no_quota(gang.ticket.owner, need_of(batches), "its gang")
    if finding is None:
        finding = _first_misfit(world, gang, batches)
        if finding is None:
            return Finding(Cause.TURN, "Its gang has room, and is about to be tried.")
        finding.cause = Cause.GANG
        finding.summary = f"Its gang lacks room for {lacks}. {finding.summary}"
        finding.remedies = _for_all_members(finding, need_of(batches))
    finding.seeks_room = True
    if gang.complaint.startswith("cannot"):
        finding.summary = f"Its gang {gang.complaint}."
        finding.remedies = [each for each in finding.remedies if not each.startswith("Wait")]
        finding.remedies.append("Make the gang smaller: fewer members, or smaller ones.")
        finding.hopeless = True
    elif gang.complaint.startswith("lacks"):
        finding.summary = f"Its gang {gang.complaint}."
        finding.remedies.insert(0, "Wait for that gang to start, or give this one more priority.")
        finding.seeks_room = False
    return finding


def _for_all_members(finding: Finding, need: Amounts) -> list[str]:
    """Room for the one member that was tried would not start the gang."""
    rules = [each for each in finding.remedies if not each.startswith((WAIT, ADD_A_NODE))]
    wait = [] if finding.hopeless else ["Wait for other pods to end."]
    add = f"Add nodes that suit the members without room, who need {wording.quantities(need)}."
    return [*wait, *rules, add]


def _first_misfit(world: World, gang: Gang, batches: Batches) -> Finding | None:
    """Place members on trial until one fits nowhere, and explain that one."""
    cluster = world.cluster
    ordered = world.gangs.collecting.assembly.hardest_first(batches[:MAX_TRIED])
    reserved = [pod for pod in world.reservations.held if pod.squad and pod.squad.gang is gang]
    with what_if(world, without=reserved):
        members = (pod for batch in ordered for pod in batch)
        for pod in islice(members, MAX_TRIED):
            fit = Fit(cluster, pod.spec)
            if (host := fit.best()) is None:
                finding = no_node(fit)
                group = pod.submission.task_group
                subject = f"The next one, of task group {group}," if group else "The next one"
                finding.summary = subject + finding.summary.removeprefix("It")
                return finding
            world.ledger.charge(pod, host)
    if sum(map(len, batches)) <= MAX_TRIED:
        return None
    for batch in ordered:
        if (room := copies_that_fit(cluster.nodes, batch[0].spec)) < len(batch):
            size = wording.quantities(batch[0].spec.request)
            summary = (
                f"The nodes have room for {room:,} of the {len(batch):,} that need {size} each."
            )
            return Finding(Cause.GANG, summary)
    return Finding(Cause.GANG, "No way was found to place them all at once.")


def deadline_note(gang: Gang) -> str:
    """Say what the running timeout of a waiting gang will do."""
    if gang.spec is None:
        fate = "gives the room up and goes to the back"
    else:
        fate = "fails" if gang.spec.hard else "is scheduled as ordinary pods"
    limit = wording.duration(gang.timeout)
    return f"If the gang is not whole within {limit} of first finding room, it {fate}."
