"""A waiting gang's turn in the line.

A gang that fits whole starts, whoever else is waiting. One that does not may become a
*collector*: it holds what room there is, in the ledger only, and takes more as it frees up,
ahead of every queue. Two gangs that could want the same node or quota never collect at once,
so they cannot deadlock; a gang that could not fit on empty nodes never collects at all.
"""

from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from corral.engine.filters.fit import Fit
from corral.engine.gangs.assembly import (
    Assembly,
    is_uniform,
    need_by_quota,
    need_of,
    quota_shortage,
    whole_of,
)
from corral.engine.gangs.gang import Batches, Gang, Phase
from corral.engine.line.lanes import Lane
from corral.engine.nodes.table import Mask
from corral.engine.placer import NoNode, NoQuota, Obstacle
from corral.engine.pods import BINDING, BOUND, HELD, TrackedPod
from corral.engine.queues.queue import Queue
from corral.engine.queues.quotas import Quota
from corral.engine.signals import Change, Topic
from corral.engine.statuses import SKIPPED, UNSCHEDULABLE
from corral.engine.yielding import outranks
from corral.model.pods import Condition
from corral.model.resources import Amounts
from corral.model.values import FrozenMap

if TYPE_CHECKING:
    from corral.engine.world import World

_PAUSE = 30.0


class Collecting:
    def __init__(self, world: "World") -> None:
        self._world = world
        self.assembly = Assembly(world)
        self.collectors: dict[Gang, None] = {}
        self._displaced: set[Gang] = set()
        """These take no turn by force until one ends, as `outranks` can go round in a circle."""
        self._verdicts: dict[Gang, tuple[object, str, Mask]] = {}

    def join_line(self, gang: Gang) -> None:
        """Put a gang's ticket in the line, or bring it up to date and have it tried again."""
        world, lead = self._world, gang.originator
        assert lead is not None
        self._verdicts.pop(gang, None)
        if gang.is_clearing and gang.lacking():
            self.release_holds(gang)
        for pod in self._reserved(gang):
            if not any(pod in batch for batch in gang.lacking()):
                world.reservations.end(pod)
        if (ticket := gang.ticket) is not None:
            world.line.remove(ticket)
        else:
            ticket = gang.ticket = TrackedPod(lead.spec, lead.serial, virtual=True)
            ticket.squad = gang.others
            # What an earlier scheduler began is finished first.
            ticket.urgent = any(pod.spec.nominated_node for pod in gang.members())
        if gang.has_room():  # From an earlier scheduler, or from a start that fell through.
            self.collectors[gang] = None
        ticket.tenant = lead.tenant
        ticket.spec = replace(lead.spec, request=FrozenMap(need_of(gang.lacking())))
        ticket.urgent |= gang in self.collectors
        world.line.add(ticket)

    def leave_line(self, gang: Gang) -> None:
        self._verdicts.pop(gang, None)
        self._displaced.discard(gang)
        gang.is_clearing, gang.complaint, gang.condition = False, "", None
        if gang.ticket is not None:
            self._world.line.remove(gang.ticket)
            self._world.evictions.abandon(gang.ticket)
            gang.ticket = None

    def attempt(self, lane: Lane) -> None:
        world, ticket = self._world, lane.head
        assert ticket.squad is not None
        gang = ticket.squad.gang
        if gang.is_clearing:
            if self.assembly.place_anew(gang):  # Other room can free up sooner than its victims'.
                world.gangs.start(gang)
            else:
                self._await_victims(gang, lane)
            return
        blocked = self.assembly.barred(gang.lacking()) or world.gangs.pod_groups.barred(gang)
        if isinstance(blocked, NoQuota):
            message = f"the minResources of {gang.title} exceed what {blocked.quota.title} has left"
            blocked = Obstacle(Condition(SKIPPED, message), [blocked.quota])
        if blocked:
            self._complain(gang, "")
            self.step_back(gang)
            # A PodGroup's ticket stands in one application, and any of them can gain a slot.
            apps = dict.fromkeys(pod.owner.app for pod in gang.members())
            world.placer.park(self._refile(gang), blocked, ticket.spec.request, apps)
        elif self._place_whole(gang):
            world.gangs.start(gang)
        elif self._take_turn(gang):
            if not self._preempt(gang, lane):
                self._collect(gang)
        # A plan is for all its room, so it needs no turn. One that just let go is tried anew.
        elif (
            gang.complaint.startswith("cannot")
            or world.gangs.busy
            or not self._preempt(gang, self._refile(gang))
        ):
            self._park(gang)

    def reserve(self, ticket: TrackedPod) -> None:
        """Reserve a node for a member that smaller pods keep from ever finding room."""
        assert ticket.squad is not None
        gang = ticket.squad.gang
        if not (gang.is_collecting and gang.lacking()) or self._world.gangs.busy:
            return
        if self._reserved(gang) or not self._take_turn(gang):
            return
        if self._world.reservations.reserve(self.assembly.hardest_first(gang.lacking())[0][0]):
            self.collectors[gang] = None
            # To be parked anew, since it must now hear of the reserved node.
            self._world.parking.wake([self._refile(gang)])

    def step_back(self, gang: Gang) -> None:
        """Give up all the room that a gang has, placeholders included, and its turn."""
        self.release_holds(gang)
        for seat in gang.seats():
            if seat.state in (BINDING, BOUND):
                self._world.intake.discard(seat, "its gang gave up its room")
        self.end_turn(gang)

    def release_holds(self, gang: Gang) -> None:
        gang.is_clearing = False
        if gang.ticket is not None:
            self._world.evictions.abandon(gang.ticket)
        for pod in (*gang.held(), *self._reserved(gang)):
            self._world.binder.requeue(pod, "its gang gave up its room")

    def end_turn(self, gang: Gang) -> None:
        if gang in self.collectors:
            del self.collectors[gang]
            self._displaced.clear()
            self._world.parking.open_everything(self._quotas(gang))

    def go_to_the_back(self, gang: Gang) -> None:
        """Keep a gang that has timed out from collecting for as long again."""
        world = self._world
        world.gangs.stop_timer(gang)
        world.timers.set((gang, "rest"), world.now + gang.timeout, lambda: world.gangs.mark(gang))
        world.gangs.mark(gang)

    def diagnose(self, ticket: TrackedPod) -> str:
        assert ticket.squad is not None
        gang = ticket.squad.gang
        if gang.complaint:
            return f"{gang.title} {gang.complaint}"
        lacking = gang.lacking()
        if shortage := quota_shortage(lacking):
            return shortage
        short, size = sum(map(len, lacking)), sum(map(len, whole_of(gang)))
        message = f"{gang.title} waits for room for {short} of its {size} members"
        with self._world.ledger.trial():
            self._lift_reservation(gang)
            _, stopped = self.assembly.place_some(self.assembly.hardest_first(lacking))
            fits = [each.fit for each in stopped if isinstance(each, NoNode)]
            return f"{message}: {fits[0].summary()}" if fits else message

    def tell(self, ticket: TrackedPod, condition: Condition) -> int:
        """Pass a ticket's verdict on to its gang. Return how many pods that took."""
        assert ticket.squad is not None
        world, gang = self._world, ticket.squad.gang
        if gang.is_clearing:
            return 0
        # The survey has judged the ticket's own quotas. Other members can have others.
        is_held_by_quota = condition.reason == UNSCHEDULABLE and quota_shortage(gang.lacking())
        if is_held_by_quota or (
            condition.reason == SKIPPED and gang.complaint.startswith("cannot")
        ):
            condition = Condition(SKIPPED, self.diagnose(ticket))
        gang.condition = condition
        counted = dict.fromkeys(pod for batch in whole_of(gang) for pod in batch)
        for pod in counted:
            world.statuses.tell(pod, condition)
        aside = Condition(SKIPPED, f"it waits for {gang.title} to start")
        for pod in gang.members():
            if pod not in counted:
                world.statuses.tell(pod, aside)
        if condition.reason == UNSCHEDULABLE:
            world.gangs.placeholders.show_need(gang)
        return len(counted)

    def _place_whole(self, gang: Gang) -> bool:
        ledger, lacking, held = self._world.ledger, gang.lacking(), gang.held()
        need = need_of(lacking)
        if any(quota.shortfall(need) for quota in self._shared_quotas(gang)):
            return False
        with ledger.trial() as trial:
            self._lift_reservation(gang)
            placed = self.assembly.place_all(lacking) and self._still_fit(held)
            if placed:
                trial.commit()
        if not placed and held and not (lacking and is_uniform(whole_of(gang))):
            # What was collected piecemeal may be a dead end that a fresh plan avoids.
            with ledger.trial() as trial:
                self._lift_reservation(gang)
                if placed := self.assembly.place_anew(gang):
                    trial.commit()
        if placed:
            self._hold(gang, [pod for batch in lacking for pod in batch])
        return placed

    def _still_fit(self, held: list[TrackedPod]) -> bool:
        """Rules about other pods can stop holding while a gang collects."""
        world = self._world
        for pod in held:
            if not world.binder.still_fits(pod):
                return False
            host = pod.place
            if Fit(world.cluster, pod.spec).others and not pod.spec.constraints.spread:
                with world.ledger.trial():
                    world.ledger.release(pod)
                    if not Fit(world.cluster, pod.spec).allows_but_for_room(host):
                        return False
        return True

    def _take_turn(self, gang: Gang) -> bool:
        """Decide whether a gang may hold part of its room, making others give way if so."""
        world = self._world
        impossibility, _ = self._verdict(gang)
        rivals = [each for each in self.collectors if each is not gang and self._clash(gang, each)]
        if gang in self.collectors:
            rivals = [each for each in rivals if not each.is_clearing]  # They want no more room.
        firm = [each for each in rivals if not self._may_displace(gang, each)]
        resting = (gang, "rest") in world.timers
        if not (impossibility or firm or resting) and self._displace(gang, rivals):
            self._complain(gang, "")
            return True
        self.step_back(gang)
        if impossibility:
            self._complain(gang, f"cannot start and holds nothing: {impossibility}")
            if gang.spec and not gang.timer_started and self._one_member_fits(gang):
                world.gangs.start_timer(gang)
        elif firm:
            world.gangs.stop_timer(gang)
            self._complain(gang, f"lacks room, and waits for its turn behind {firm[0].title}")
        else:
            self._complain(gang, "")
        return False

    def _complain(self, gang: Gang, complaint: str) -> None:
        if complaint != gang.complaint and gang.ticket and gang.ticket.cohort:
            gang.ticket.cohort.told = None
        gang.complaint = complaint

    def _may_displace(self, gang: Gang, rival: Gang) -> bool:
        assert gang.ticket is not None
        if gang in self._displaced or not rival.is_collecting or rival.ticket is None:
            return False
        if outranks(gang.ticket, rival.ticket):
            return True
        # Two can both hold room after a switch from YuniKorn, or a start that fell through.
        is_older = _seniority(gang.ticket) < _seniority(rival.ticket)
        return gang in self.collectors and is_older and not outranks(rival.ticket, gang.ticket)

    def _displace(self, gang: Gang, rivals: list[Gang]) -> bool:
        """Take the turn from lesser gangs, unless their room would be of no use."""
        if not rivals:
            return True
        world = self._world
        if gang not in self.collectors:
            with world.ledger.trial():
                for rival in rivals:
                    for pod in (*rival.members(), *rival.seats()):
                        if pod.host is not None:
                            world.ledger.release(pod)
                if not self._one_member_fits(gang):
                    return False
        displaced = self._displaced.union(rivals)
        for rival in rivals:
            world.gangs.stop_timer(rival)
            self.step_back(rival)
        self._displaced = displaced
        self.collectors[gang] = None
        world.gangs.start_timer(gang)
        return True

    def _collect(self, gang: Gang) -> None:
        world = self._world
        if not gang.lacking():
            self.release_holds(gang)  # Some of what it holds is no longer usable.
            return
        batches = self.assembly.hardest_first(gang.lacking())
        tightest, within = not is_uniform(whole_of(gang)), self.assembly.domain_to_collect_in(gang)
        with world.ledger.trial() as trial:
            reserved = self._lift_reservation(gang)
            placed, _ = self.assembly.place_some(batches, tightest=tightest, within=within)
            if all(pod.host for pod in reserved):
                trial.commit()
            else:
                placed = []
        if not placed and reserved:
            rest = [[pod for pod in batch if pod.host is None] for batch in batches]
            placed, _ = self.assembly.place_some([each for each in rest if each], within=within)
        self._hold(gang, placed)
        if gang.has_room():
            self.collectors[gang] = None
            world.gangs.start_timer(gang)
        elif not (reserved or gang.timer_started):
            self.end_turn(gang)  # No timeout would ever end it.
        if not gang.lacking():
            self._refile(gang)
            return
        self._park(gang)
        for host in dict.fromkeys(pod.place for pod in placed):
            world.yielding.offer(host)

    def _hold(self, gang: Gang, pods: list[TrackedPod]) -> None:
        for pod in pods:
            self._world.reservations.forget(pod)
            self._world.progress.move(pod, HELD, pod.place.name)
            self._world.ledger.touch(pod)
        gang.changed()
        if gang.is_clearing:
            self.collectors[gang] = None

    def _preempt(self, gang: Gang, lane: Lane) -> bool:
        world, lacking = self._world, gang.lacking()
        if (gang, "pause") in world.timers or (gang.accounts()[1:] and _passes_a_limit(lacking)):
            return False
        if not world.preemptor.attempt_for_gang(lane, self.assembly.hardest_first(lacking)):
            return False
        gang.is_clearing, gang.complaint = True, ""
        self._hold(gang, [pod for batch in lacking for pod in batch])
        self._await_victims(gang, self._refile(gang))
        if gang.is_collecting:  # The plan failed at once, and the same one would be made again.
            world.timers.set((gang, "pause"), world.now + _PAUSE, lambda: world.gangs.mark(gang))
        return True

    def _await_victims(self, gang: Gang, lane: Lane) -> None:
        world, held = self._world, gang.held()
        if world.preemptor.has_cleared(held):
            world.gangs.start(gang)
        elif not world.preemptor.keep_waiting(lane, held):
            self.release_holds(gang)

    def _park(self, gang: Gang) -> None:
        world = self._world
        lane, batches = self._refile(gang), gang.lacking()
        smallest = _smallest(batches)
        topics: list[Topic] = [pod.place for pod in self._reserved(gang)]
        if gang.complaint.startswith("cannot") or gang in self.collectors:
            topics += (Change.NODES, Change.NODE_LABELS)  # Either can turn into the other.
        quotas = self._shared_quotas(gang)
        topics += [each for each in self._quotas(gang) if each not in quotas]
        if any(self._may_displace(gang, each) for each in self.collectors):
            topics += quotas  # Or the lesser gang would take freed quota unseen.
        if tight := next((each for each in quotas if each.shortfall(smallest)), None):
            world.parking.for_quota(lane, tight, smallest, topics)
            return
        need = lane.head.spec.request
        topics += [each for each in quotas if each.shortfall(need)]
        useful = np.zeros(world.cluster.nodes.size, dtype=np.bool_)
        for batch in batches:
            fit = Fit(world.cluster, batch[0].spec)
            mask, own = fit.prospects()
            useful |= mask
            topics += own
        world.parking.for_room(lane, smallest, useful, topics)

    def _refile(self, gang: Gang) -> Lane:
        ticket = gang.ticket
        assert ticket is not None
        ticket.spec = replace(ticket.spec, request=FrozenMap(need_of(gang.lacking())))
        if ticket.cohort is not None and ticket.urgent == (gang in self.collectors):
            return ticket.cohort.lane
        ticket.urgent = gang in self.collectors
        return self._world.line.refile(ticket)

    def _verdict(self, gang: Gang) -> tuple[str, Mask]:
        """Return why a gang is impossible, if it is, and the nodes that it could use."""
        world = self._world
        basis = (world.cluster.nodes.version, world.inventory.quota_version)
        if gang not in self._verdicts or self._verdicts[gang][0] != basis:
            found = (self.assembly.impossibility(gang), self.assembly.reach(gang))
            self._verdicts[gang] = (basis, *found)
        return self._verdicts[gang][1:]

    def _clash(self, gang: Gang, other: Gang) -> bool:
        if other.phase is not Phase.WAITING:
            return False
        shares_quota = not set(self._quotas(gang)).isdisjoint(self._quotas(other))
        return shares_quota or bool((self._verdict(gang)[1] & self._verdict(other)[1]).any())

    def _quotas(self, gang: Gang) -> list[Quota]:
        """Return the maxima that some member counts against."""
        quotas = [each for account in gang.accounts() for each in account.quotas]
        return [each for each in dict.fromkeys(quotas or gang.app.queue.lineage) if each.max]

    def _shared_quotas(self, gang: Gang) -> list[Quota]:
        accounts = gang.accounts()
        return [each for each in self._quotas(gang) if all(each in it.quotas for it in accounts)]

    def _one_member_fits(self, gang: Gang) -> bool:
        with self._world.ledger.trial():
            self._lift_reservation(gang)
            return any(not self._world.placer.charge(batch[0]) for batch in gang.lacking())

    def _reserved(self, gang: Gang) -> list[TrackedPod]:
        held = self._world.reservations.held if gang in self.collectors else ()
        return [pod for pod in held if pod.squad and pod.squad.gang is gang]

    def _lift_reservation(self, gang: Gang) -> list[TrackedPod]:
        reserved = self._reserved(gang)
        for pod in reserved:
            self._world.ledger.release(pod)
        return reserved


def _passes_a_limit(batches: Batches) -> bool:
    """No eviction lifts a user's or a group's limit. The preemptor checks only the ticket's."""
    needs = need_by_quota(batches).items()
    return any(quota.shortfall(need) for quota, need in needs if not isinstance(quota, Queue))


def _seniority(ticket: TrackedPod) -> tuple[float, int]:
    return ticket.spec.created, ticket.serial


def _smallest(batches: Batches) -> Amounts:
    """Return what every one of these pods needs at least."""
    requests = [batch[0].spec.request for batch in batches]
    if not requests:
        return {}
    least = {name: min(each.get(name, 0) for each in requests) for name in requests[0]}
    return {name: amount for name, amount in least.items() if amount}
