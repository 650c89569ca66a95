"""Where a lane waits once its first request cannot run, and what brings it back.

A parked lane costs nothing until a signal that it could profit from. Freed room or quota is
matched against all the lanes that wait for it in one pass over their columns. One pod's
departure rarely serves more than one of them, so they are recalled one at a time, best first,
until none fits any more or the choosing has cost as much as waking them all would.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from corral.engine.line.lanes import Lane, Wait
from corral.engine.line.waitlist import RoomList, WaitList
from corral.engine.reasons import HeldQuota, NoSlot
from corral.engine.rules.taints import CORDON, untolerated
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import GangRequest
from corral.engine.state.holds import Holds
from corral.engine.state.nodes.table import Host, Mask
from corral.engine.state.queues.guarantees import guarantors
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.ranking import Key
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


Order = Callable[[list[Lane]], list[Key]]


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
        self.thwarted: dict[Lane, None] = {}
        """Lanes that could preempt if usage, or a budget, were different."""
        self._open_hosts: dict[Host, None] = {}
        self._open_quotas: dict[tuple[Quota, bool], None] = {}
        self._waking: dict[Lane, None] = {}

    @property
    def busy(self) -> bool:
        return bool(self._signals.fired or self._waking or self._open_hosts or self._open_quotas)

    @property
    def is_waking(self) -> bool:
        return bool(self._waking)

    def park(self, lane: Lane, wait: Wait, request: Amounts, useful: Mask | None) -> None:
        """`useful` is where room would help a lane that waits for it."""
        assert lane.wait is None
        absent = next((name for name in request if name not in self._capacity), None)
        if absent and useful is not None:
            wait = wait._replace(topics=(*wait.topics, (Change.NODES, absent)))
        lane.wait, lane.fit, lane.diagnosis = wait, None, ""
        self.count += 1
        for topic in wait.topics:
            self._signals.listen(topic, lane)
        if useful is not None:
            self.room.add_with(lane, {_ABSENT: 1} if absent else request, useful)
        if wait.quota is not None:
            if (key := (wait.quota, isinstance(wait.reason, HeldQuota))) not in self._by_quota:
                self._by_quota[key] = WaitList()
            is_slot = isinstance(wait.reason, NoSlot)
            limited = {name: request[name] for name in wait.quota.max if name in request}
            self._by_quota[key].add(lane, {_SLOT: 1} if is_slot else limited)
            if isinstance(lane.head, GangRequest) and not is_slot:
                self.gangs_by_quota.setdefault(wait.quota, {})[lane] = None

    def forget(self, lane: Lane) -> None:
        """Follow a lane that has emptied."""
        self._unpark(lane)
        self.thwarted.pop(lane, None)
        self._timers.cancel(Due.LANE_WAKES, lane)

    def wake(self, lanes: Iterable[Any]) -> None:
        """Have these lanes back in the line before the next decision."""
        self._waking.update((lane, None) for lane in lanes if lane.wait is not None)

    def offer(self, host: Host) -> None:
        """Wake the lanes that could take the room that is held on a host."""
        members = dict(self._holds.on(host)) if self.room else None
        if not members:
            return
        lanes = self.room.fitting(host, total(pod.spec.request for pod in members))
        for hold in dict.fromkeys(members.values()):
            verdicts: dict[Hashable, bool] = {}
            for lane in lanes:
                head = lane.head
                if head.hold is not None:
                    key: Hashable = lane
                else:
                    key = (lane.queue, head.spec.priority, head.is_daemon, head.claim)
                    key = (key, head.spec.request) if guarantors(lane.queue) else key
                if key not in verdicts:
                    verdicts[key] = self._holds.outranks(head, hold, by_age=False)
                if verdicts[key]:
                    self._waking[lane] = None

    def reconsider(self, host: Host) -> None:
        """Follow a node that is new, or whose taints or size changed."""
        self._signals.fired.append(host)
        if not self.room or (node := host.node) is None:
            return
        for resource in node.allocatable:
            self._signals.fire((Change.NODES, resource))
        self.room.mark(host, True)
        verdicts: dict[NodeRules, bool] = {}
        refused = []
        for lane in self.room.fitting(host, {}):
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
                if self.room and topic.node is not None:
                    room_freed = True
                    self._open_hosts[topic] = None
                    self.offer(topic)
            elif isinstance(topic, Quota):
                for key in ((topic, False), (topic, True)):
                    if key in self._by_quota:
                        self._open_quotas[key] = None
                        self._by_quota[key].raise_hopes()
        if room_freed:
            self.room.raise_hopes()
        return room_freed

    def recall(self, order: Order) -> list[Lane]:
        """Unpark and return some of the lanes that should be tried before the next decision."""
        if self._open_hosts:
            hopeful = self.room.hopeful_on(self._open_hosts) if self.room else []
            if self._choose(self.room, hopeful, order):
                self._open_hosts.clear()
        for quota, is_behind in list(self._open_quotas):
            available = quota.headroom()
            for resource in available if is_behind else ():
                available[resource] -= quota.kept.get(resource, 0)
            if quota.max_apps:
                available[_SLOT] = quota.max_apps - len(quota.apps)
            waiting = self._by_quota[quota, is_behind]
            if self._choose(waiting, waiting.hopeful_within(available), order):
                del self._open_quotas[quota, is_behind]
        lanes = [self._waking.popitem()[0] for _ in range(min(len(self._waking), _WAKES_PER_TURN))]
        for lane in lanes:
            self._unpark(lane)
        return lanes

    def _unpark(self, lane: Lane) -> None:
        if (wait := lane.wait) is None:
            return
        lane.wait = None
        self.count -= 1
        self._waking.pop(lane, None)
        for topic in wait.topics:
            self._signals.ignore(topic, lane)
        if wait.on_room:
            self.room.remove(lane)
        if wait.quota is not None:
            self._by_quota[key := (wait.quota, isinstance(wait.reason, HeldQuota))].remove(lane)
            if not self._by_quota[key]:
                del self._by_quota[key]
                self._open_quotas.pop(key, None)
            self.gangs_by_quota.get(wait.quota, {}).pop(lane, None)
            if not self.gangs_by_quota.get(wait.quota):
                self.gangs_by_quota.pop(wait.quota, None)

    def _choose(self, waiting: WaitList, hopeful: list[Lane], order: Order) -> bool:
        """Wake the best of the hopeful, or all of them. Return whether it was all."""
        # Roughly what a choice costs, in units of waking one lane in vain.
        waiting.effort += 1.5 + len(hopeful) / 32
        if waiting.effort >= len(hopeful):
            waiting.effort = 0
            self.wake(hopeful)
            return True
        keys = order(hopeful)
        self.wake([hopeful[min(range(len(keys)), key=keys.__getitem__)]])
        return False


def _plainly_refuses(node: Node, rules: NodeRules) -> bool:
    """Spare a lane a certain failure, without building a mask over all nodes for it."""
    taints = (CORDON, *node.taints) if node.cordoned else node.taints
    return bool(untolerated(taints, rules.tolerations)) or not rules.selector.matches(node.labels)
