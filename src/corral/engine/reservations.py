"""Reservations, which keep a stream of small pods from starving a large one.

A reservation charges the waiting pod's request to a node that lacks the room. The node's free
amount goes negative, so nothing that needs the same resources lands there, and it climbs back
to zero just when the pod fits. No quota is held. Holding room idle has a price, so a pod
reserves only once it has seen a smaller one take a node that it could have used.
"""

from collections.abc import Hashable
from heapq import nsmallest
from typing import TYPE_CHECKING

import numpy as np

from corral.engine.filters.base import Relief
from corral.engine.filters.fit import Fit
from corral.engine.line.lanes import Lane
from corral.engine.nodes.table import Host
from corral.engine.pods import NOMINATED, WAITING, TrackedPod
from corral.engine.yielding import standing
from corral.model.resources import Resources, excess, total

if TYPE_CHECKING:
    from corral.engine.world import World

MIN_AGE = 2.0
MAX_SHARE_OF_NODES = 0.25
_REVIEW_DELAY = 0.25
_REVIEW_DELAY_PER_LANE = 2e-4
_NEW_PER_REVIEW = 8
_LANES_PER_REVIEW = 1024
_MAX_NOTED = 16
_HOPELESS_FOR = 30.0


class Reservations:
    def __init__(self, world: "World") -> None:
        self._world = world
        self.held: dict[TrackedPod, Host] = {}
        self.by_standing: dict[Hashable, dict[TrackedPod, None]] = {}
        """The same pods, so that a rival need not be compared with each."""
        self._standings: dict[TrackedPod, Hashable] = {}
        self._winners: dict[Resources, list[int]] = {}
        """The rows that pods of each size have taken since the last review."""
        self._timed_out: dict[TrackedPod, list[Host]] = {}

    def note_placement(self, pod: TrackedPod) -> None:
        world = self._world
        if self.held or self._timed_out:
            self.forget(pod)
        if not (world.parking.room and world.options.reservations):
            return
        if len(self._winners) < _MAX_NOTED:
            rows = self._winners.setdefault(pod.spec.request, [])
            if len(rows) < _MAX_NOTED:
                rows.append(pod.place.row)
        delay = max(_REVIEW_DELAY, len(world.parking.room) * _REVIEW_DELAY_PER_LANE)
        world.timers.start(self, world.now + delay, self._review)

    def reserve(self, pod: TrackedPod) -> bool:
        """Reserve the feasible node that is closest to fitting an uncharged pod."""
        world = self._world
        host = None if world.placer.barred(pod) else self._closest(pod)
        if host is None:
            return False
        world.ledger.charge(pod, host, room_only=True)
        self.held[pod] = host
        key = self._standings[pod] = standing(pod)
        self.by_standing.setdefault(key, {})[pod] = None
        when = world.now + world.options.reservation_timeout
        world.timers.set((self, pod), when, lambda: self._time_out(pod))
        world.observer.reservation_changed(pod, host, True, world.now)
        world.yielding.offer(host)
        return True

    def end(self, pod: TrackedPod) -> None:
        self._world.binder.requeue(pod, "its reservation ended")

    def forget(self, pod: TrackedPod) -> None:
        """Drop the record of a reservation. Its charge is the caller's to deal with."""
        self._timed_out.pop(pod, None)
        if (host := self.held.pop(pod, None)) is not None:
            alike = self.by_standing[key := self._standings.pop(pod)]
            del alike[pod]
            if not alike:
                del self.by_standing[key]
            self._world.timers.cancel((self, pod))
            self._world.observer.reservation_changed(pod, host, False, self._world.now)

    def _time_out(self, pod: TrackedPod) -> None:
        tried = [*self._timed_out.get(pod, ()), self.held[pod]]
        self.end(pod)
        self._timed_out[pod] = tried[-_MAX_NOTED:]

    def _review(self) -> None:
        world = self._world
        for pod in [each for each in self.held if world.placer.barred(each)]:
            self.end(pod)
        losers: dict[Lane, None] = {}
        for request, rows in self._winners.items():
            most = _LANES_PER_REVIEW // len(self._winners)
            losers.update(dict.fromkeys(world.parking.room.larger_than(request, rows, most)))
        lanes = [lane for lane in losers if world.options.reservations and self._may_reserve(lane)]
        # A pod whose reservation timed out lets the others have their turn first.
        turns = [
            (lane.head in self._timed_out, key)
            for lane, key in zip(lanes, world.line.in_order(lanes), strict=True)
        ]
        for index in nsmallest(_NEW_PER_REVIEW, range(len(lanes)), key=turns.__getitem__):
            self._take_turn(lanes[index])
        self._winners.clear()

    def _take_turn(self, lane: Lane) -> None:
        """Reserve for a lane's first pod. At the limit, that ends a lesser pod's reservation."""
        world, pod = self._world, lane.head
        if len(self.held) >= max(1, int(world.cluster.nodes.count * MAX_SHARE_OF_NODES)):
            holders = world.yielding.lesser_holders(pod)
            lesser = next((each for each in reversed(holders) if each in self.held), None)
            if lesser is None or world.placer.barred(pod):
                return
            with world.ledger.trial():
                world.ledger.release(lesser)
                if not pod.virtual and self._closest(pod) is None:
                    return
            self.end(lesser)
        if pod.virtual:
            world.gangs.collecting.reserve(pod)
        elif self.reserve(pod):
            world.line.refile(pod)
        else:
            lane.reserve_after = world.now + _HOPELESS_FOR

    def _may_reserve(self, lane: Lane) -> bool:
        pod, now = lane.head, self._world.now
        if pod.squad and not pod.virtual and pod.squad.any_seat():
            return False
        return pod.host is None and now >= max(pod.spec.created + MIN_AGE, lane.reserve_after)

    def _closest(self, pod: TrackedPod) -> Host | None:
        nodes = self._world.cluster.nodes
        request = pod.spec.request
        fit = Fit(self._world.cluster, pod.spec)
        rows = fit.passing(Relief.NONE, Relief.ANY_NODE).nonzero()[0]
        distance = np.zeros(len(rows))
        for resource, amount in request.items():
            distance += np.maximum(1 - nodes.free(resource)[rows] / float(amount), 0)
        timeouts = np.zeros(len(rows))
        for tried in self._timed_out.get(pod, ()):
            timeouts += rows == tried.row
        # Among equals, take a node where smaller pods come and go. Others may never clear.
        lost = [row for size, won in self._winners.items() if excess(request, size) for row in won]
        is_still = ~np.isin(rows, lost)
        for row in rows[np.lexsort((is_still, distance, timeouts))].tolist():
            host: Host = nodes.rows[row]
            if any(each.state in (WAITING, NOMINATED) for each in host.pods):
                continue
            lasting = total(each.spec.request for each in host.pods if _may_never_end(each))
            if all(
                host.allocatable[resource] - lasting.get(resource, 0) >= amount
                for resource, amount in request.items()
            ):
                return host
        return None


def _may_never_end(pod: TrackedPod) -> bool:
    return not pod.leaving and (pod.tenant is None or pod.submission.required_node is not None)
