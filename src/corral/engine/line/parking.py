"""Where a lane waits once its first request cannot run, and what brings it back.

A parked lane costs nothing until a signal that it could profit from. Freed room or quota is
matched against all the lanes that wait for it in one pass over their columns. One pod's
departure rarely serves more than one of them, so they are recalled one at a time, best first,
until none fits any more or the choosing has cost as much as waking them all would.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from corral.engine.line.lanes import Lane, Wait, shortest_first
from corral.engine.line.succession import First, Succession
from corral.engine.line.waitlist import RoomList, WaitList, Want
from corral.engine.reasons import BehindGang, NoSlot
from corral.engine.rules.taints import CORDON, untolerated
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import GangRequest
from corral.engine.state.holds import SOFT, Hold, Holds
from corral.engine.state.nodes.table import Host, Mask
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.rank import rough_rank
from corral.engine.state.signals import Change
from corral.engine.state.timers import Due, Timers
from corral.model.constraints import NodeRules
from corral.model.nodes import Node
from corral.model.resources import Amounts, total

_SLOT = " application"
"""Stands for one of `maxapplications` among a quota's resources."""
_ABSENT = " absent"
"""Stands for every resource that no node has, or each made-up name would cost a column."""
_WAKES_PER_TURN = 500
_PATIENCE = 32
_FEW_TAKERS = 4

Order = Callable[[Collection[Lane]], Iterator[Lane]]


class Parking:
    def __init__(self, cluster: Cluster, holds: Holds, timers: Timers) -> None:
        self._signals = cluster.signals
        self._capacity = cluster.nodes.capacity
        self._holds = holds
        self._timers = timers
        self.room = RoomList(cluster.nodes)
        self.count = 0
        self._by_quota: dict[tuple[Quota, bool], WaitList] = {}
        """True is for the lanes that must also leave free what holds keep."""
        self.gangs_by_quota: dict[Quota, dict[Lane, None]] = {}
        self.gangs_for_room: dict[Lane, None] = {}
        self.thwarted: dict[Lane, Amounts] = {}
        """Lanes that could preempt if usage, or a budget, were different, with their needs."""
        self._offers: dict[Host, set[Lane]] = {}
        """Hosts whose held room some lane may be able to take, and those that have tried."""
        self._challengers: dict[Lane, None] = {}
        """The lanes that were woken for such room, until they are parked again."""
        self.succession = Succession(holds)
        self.borrowing: OrderedDict[Lane, None] = OrderedDict()
        """The lanes that held room or quota could serve."""
        self.would_borrow: dict[Lane, None] = {}
        self.lendable: dict[Host, None] = {}
        """Lanes, and hosts, that have changed since lending was last considered."""
        self.may_lend = False
        self._open_hosts: dict[Host, None] = {}
        self._open_quotas: dict[tuple[Quota, bool], None] = {}
        self._waking: dict[Lane, None] = {}

    @property
    def busy(self) -> bool:
        is_open = self._open_hosts or self._open_quotas or self._offers or self.succession.is_open
        return bool(self._signals.fired or self._waking or is_open)

    @property
    def is_waking(self) -> bool:
        return bool(self._waking)

    def park(self, lane: Lane, wait: Wait, want: Want) -> None:
        assert lane.wait is None
        absent = next((name for name in want.request if name not in self._capacity), None)
        if absent and want.useful is not None:
            want = Want({_ABSENT: 1}, want.useful)
            wait = wait._replace(topics=(*wait.topics, (Change.NODES, absent)))
        self._challengers.pop(lane, None)
        lane.wait, lane.fit, lane.diagnosis = wait, None, ""
        self.count += 1
        for topic in wait.topics:
            self._signals.listen(topic, lane)
        request = lane.head
        if want.useful is not None:
            self.room.add_with(lane, want, rough_rank(request))
        if isinstance(request, GangRequest) and isinstance(wait.reason, BehindGang):
            self.succession.waiting[lane] = request
        elif isinstance(request, GangRequest) and want.useful is not None:
            self.gangs_for_room[lane] = None
        if wait.may_borrow:
            self.borrowing[lane] = None
            self._note_borrower(lane)
        if wait.quota is not None:
            if (key := (wait.quota, wait.is_kept)) not in self._by_quota:
                self._by_quota[key] = WaitList()
            is_slot = isinstance(wait.reason, NoSlot)
            limited = {name: want.request[name] for name in wait.quota.max if name in want.request}
            self._by_quota[key].add(lane, {_SLOT: 1} if is_slot else limited)
            if isinstance(request, GangRequest) and not is_slot:
                self.gangs_by_quota.setdefault(wait.quota, {})[lane] = None

    def forget(self, lane: Lane) -> None:
        """Follow a lane that has emptied."""
        self._unpark(lane)
        self.thwarted.pop(lane, None)
        self._challengers.pop(lane, None)
        self.succession.pass_on(lane)
        self._timers.cancel(Due.LANE_WAKES, lane)

    def wake(self, lanes: Iterable[Any]) -> None:
        """Have these lanes back in the line before the next decision."""
        self._waking.update((lane, None) for lane in lanes if lane.wait is not None)

    def estimate(self, lane: Lane, seconds: float) -> None:
        """Follow a new estimate of how long a parked lane's requests run."""
        if seconds < lane.seconds:
            self._note_borrower(lane)
        lane.seconds = seconds
        if lane in self.room.slots:
            self.room.estimate(lane)

    def open_loans(self, hosts: Iterable[Host]) -> None:
        if self._holds.lenders and self.borrowing:
            self.lendable.update(dict.fromkeys(hosts))
            self.may_lend = True

    def close_loans(self) -> None:
        self.may_lend = False
        self.lendable.clear()
        self.would_borrow.clear()

    def kept_from(self, quota: Quota) -> Collection[Lane]:
        """Return the lanes that would have their quota, but for what holds keep of it."""
        waiting = self._by_quota.get((quota, True))
        return waiting.within(quota.headroom()) if waiting else []

    def offer(self, host: Host) -> None:
        """Have the lanes tried that could take the room that is held on a host."""
        if self.room and self._holds.all:
            self._offers[host] = set()

    def challenger(self, hold: Hold | None) -> Lane | None:
        """Return a woken lane that outranks a holder, and so must be tried before it starts."""
        for lane in self._challengers if hold is not None and hold.strength is SOFT else ():
            assert hold is not None
            if lane.wait is None and self._holds.outranks(lane.head, hold, by_age=False):
                return lane
        return None

    def reconsider(self, host: Host) -> None:
        """Follow a node that is new, or whose taints or size changed."""
        self._signals.fired.append(host)
        if not self.room or (node := host.node) is None:
            return
        for resource in node.allocatable:
            self._signals.fire((Change.NODES, resource))
        self.room.mark(host, True)
        self.room.stop_counting()
        verdicts: dict[NodeRules, bool] = {}
        refused = []
        for lane in self.room.fitting(host, {}, self.room.above(-math.inf)):
            head = lane.head
            rules = head.spec.constraints.node_rules
            if rules not in verdicts:
                verdicts[rules] = _plainly_refuses(node, rules)
            if verdicts[rules] and not isinstance(head, GangRequest):
                refused.append(lane)
        self.room.mark(host, False, refused)

    def hear(self) -> bool:
        """Take in the signals. Return whether room was freed that somebody waits for."""
        topics = dict.fromkeys(self._signals.fired)
        self._signals.fired.clear()
        room_freed = False
        for topic in topics:
            self.wake(self._signals.listeners.get(topic, ()))
            if isinstance(topic, Host):
                self.open_loans([topic])
                if self.room and topic.node is not None:
                    room_freed = True
                    self._open_hosts[topic] = None
                    self.offer(topic)
            elif topic is Change.TURN:
                self.succession.open()
            elif isinstance(topic, Quota):
                if (topic, True) in self._by_quota:
                    self.open_loans(())
                for key in ((topic, False), (topic, True)):
                    if key in self._by_quota:
                        self._open_quotas[key] = None
                        self._by_quota[key].raise_hopes()
        if room_freed:
            self.room.raise_hopes()
        return room_freed

    def recall(self, order: Order) -> list[Lane]:
        """Unpark and return some of the lanes that should be tried before the next decision."""

        def first(lanes: Collection[Lane]) -> Lane:
            return next(order(lanes))

        thresholds: dict[Hold, Mask | None] = {}
        for host, tried in list(self._offers.items()):
            takers = self._takers(host, tried, order, thresholds)
            # One is usually enough. After a few that fail, the rest are woken together.
            lanes = list(takers if len(tried) > _FEW_TAKERS else islice(takers, 1))
            self.wake(lanes)
            tried.update(lanes)
            self._challengers.update(dict.fromkeys(lanes))
            if not lanes or len(tried) > _FEW_TAKERS + 1:
                del self._offers[host]
        if self.succession.is_open:
            self.wake(self.succession.call(first))
        if self._open_hosts:
            hopeful = self.room.hopeful_on(self._open_hosts) if self.room else []
            if self._choose(self.room, hopeful, first):
                self._open_hosts.clear()
        for quota, is_behind in list(self._open_quotas):
            available = quota.headroom()
            for resource in available if is_behind else ():
                available[resource] -= quota.kept.get(resource, 0)
            if quota.max_apps:
                available[_SLOT] = quota.max_apps - len(quota.apps)
            waiting = self._by_quota[quota, is_behind]
            if self._choose(waiting, waiting.hopeful_within(available), first):
                del self._open_quotas[quota, is_behind]
        lanes = [self._waking.popitem()[0] for _ in range(min(len(self._waking), _WAKES_PER_TURN))]
        for lane in lanes:
            self._unpark(lane)
        return lanes

    def _takers(
        self, host: Host, tried: set[Lane], order: Order, rivals: dict[Hold, Mask | None]
    ) -> Iterator[Lane]:
        """Yield the lanes that outrank a hold on a host, and would fit in its place."""
        members = dict(self._holds.on(host))
        for hold in dict.fromkeys(members.values()):
            if hold not in rivals:
                above = self.room.outranking(self._holds.rank_to_beat(hold))
                rivals[hold] = above if above.any() else None
            if (among := rivals[hold]) is None:
                continue
            lanes = self.room.fitting(
                host, total(pod.spec.request for pod in members), among.copy()
            )
            for lane in order(lanes):
                if lane not in tried and self._holds.outranks(lane.head, hold, by_age=False):
                    yield lane

    def _note_borrower(self, lane: Lane) -> None:
        if self._holds.lenders:
            self.would_borrow[lane], self.may_lend = None, True

    def _unpark(self, lane: Lane) -> None:
        if (wait := lane.wait) is None:
            return
        lane.wait = None
        self.count -= 1
        for index in (self._waking, self.borrowing, self.would_borrow, self.succession.waiting):
            index.pop(lane, None)
        for topic in wait.topics:
            self._signals.ignore(topic, lane)
        if wait.on_room:
            self.room.remove(lane)
            self.gangs_for_room.pop(lane, None)
        if wait.quota is not None:
            self._by_quota[key := (wait.quota, wait.is_kept)].remove(lane)
            if not self._by_quota[key]:
                del self._by_quota[key]
                self._open_quotas.pop(key, None)
            self.gangs_by_quota.get(wait.quota, {}).pop(lane, None)
            if not self.gangs_by_quota.get(wait.quota):
                self.gangs_by_quota.pop(wait.quota, None)

    def _choose(self, waiting: WaitList, hopeful: Collection[Lane], first: First) -> bool:
        """Wake the best of the hopeful, or all of them. Return whether it was all."""
        # Roughly what a choice costs, in units of waking one lane in vain.
        waiting.effort += 1.5
        holders = [hold.owner for hold in self._holds.of_gangs if hold in self._holds.lenders]
        if len(hopeful) < 2 or waiting.effort >= len(hopeful) + _PATIENCE * bool(holders):
            waiting.effort = 0
            self.wake(hopeful)
            return True
        lane = first(hopeful)
        # Whoever passes a holder of its own queue is backfilling, even on room that is not held.
        since = lane.head.spec.created
        if any(it.owner.app.queue is lane.queue and it.spec.created <= since for it in holders):
            nearest = (each for each in lane.branch.parked_lanes.ascending() if each in hopeful)
            lane = min([lane, *islice(nearest, _PATIENCE)], key=shortest_first)
        self.wake([lane])
        return False


def _plainly_refuses(node: Node, rules: NodeRules) -> bool:
    """Spare a lane a certain failure, without building a mask over all nodes for it."""
    taints = (CORDON, *node.taints) if node.cordoned else node.taints
    return bool(untolerated(taints, rules.tolerations)) or not rules.selector.matches(node.labels)
