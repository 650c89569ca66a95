"""Where a lane waits once its first pod cannot run, and what brings it back.

A parked lane costs nothing until a signal that it could profit from. Freed room or quota is
matched against all the lanes that wait for it in one pass over their columns. One pod's
departure rarely serves more than one of them, so they are recalled one at a time, best first,
until none fits any more or the choosing has cost as much as waking them all would.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from corral.engine.filters.taints import CORDON, untolerated
from corral.engine.line.lanes import Lane
from corral.engine.line.waitlist import RoomList, WaitList
from corral.engine.nodes.table import Host, Mask
from corral.engine.queues.quotas import Quota
from corral.engine.signals import Topic
from corral.model.constraints import NodeRules
from corral.model.nodes import Node
from corral.model.pods import Condition
from corral.model.resources import Amounts

if TYPE_CHECKING:
    from corral.engine.world import World

_SLOT = " application"
"""Stands for one of `maxapplications` among a quota's resources."""
_WAKES_PER_TURN = 500


class Wait(NamedTuple):
    topics: tuple[Topic, ...]
    quota: Quota | None = None
    on_room: bool = False
    obstacle: Condition | None = None
    """A cause that has nothing to do with room or quota."""


class Parking:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._signals = world.cluster.signals
        self.room = RoomList(world.cluster.nodes)
        self.count = 0
        self._by_quota: dict[Quota, WaitList] = {}
        self._open_hosts: dict[Host, None] = {}
        self._open_quotas: dict[Quota, None] = {}
        self._waking: dict[Lane, None] = {}

    @property
    def busy(self) -> bool:
        return bool(self._signals.fired or self._waking or self._open_hosts or self._open_quotas)

    def for_room(self, lane: Lane, request: Amounts, useful: Mask, topics: Iterable[Topic]) -> None:
        self.room.add_with(lane, request, useful)
        self._park(lane, Wait(tuple(dict.fromkeys(topics)), on_room=True))

    def for_quota(
        self, lane: Lane, quota: Quota, request: Amounts | None, topics: Iterable[Topic] = ()
    ) -> None:
        """Wait for `request` to fit, or without one for an application's slot."""
        if quota not in self._by_quota:
            self._by_quota[quota] = WaitList()
        self._by_quota[quota].add(lane, {_SLOT: 1} if request is None else request)
        self._park(lane, Wait(tuple(dict.fromkeys(topics)), quota))

    def for_topics(self, lane: Lane, topics: Iterable[Topic], obstacle: Condition) -> None:
        self._park(lane, Wait(tuple(dict.fromkeys(topics)), obstacle=obstacle))

    def unpark(self, lane: Lane) -> None:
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
            self._by_quota[wait.quota].remove(lane)
            if not self._by_quota[wait.quota]:
                del self._by_quota[wait.quota]
                self._open_quotas.pop(wait.quota, None)

    def wake(self, lanes: Iterable[Lane]) -> None:
        """Have these lanes back in the line before the next decision."""
        self._waking.update((lane, None) for lane in lanes if lane.wait is not None)

    def open_everything(self, quotas: Iterable[Quota]) -> None:
        """Offer all the free room again, and what is left of these quotas."""
        if self.room:
            self._open_hosts.update(dict.fromkeys(self._world.cluster.nodes.hosts.values()))
            self.room.raise_hopes()
        self._signals.fired += quotas

    def reconsider(self, host: Host) -> None:
        """Follow a node that is new, or whose taints or size changed."""
        self._signals.fired.append(host)
        if not self.room or (node := host.node) is None:
            return
        self.room.mark(host, True)
        verdicts: dict[NodeRules, bool] = {}
        refused = []
        for lane in self.room.fitting(host, {}):
            head = lane.head
            rules = head.spec.constraints.node_rules
            if rules not in verdicts:
                verdicts[rules] = _plainly_refuses(node, rules)
            if verdicts[rules] and not head.virtual:
                refused.append(lane)
        self.room.mark(host, False, refused)

    def recall(self) -> bool:
        """Wake whoever should be tried before the next decision. False means: call again."""
        if self._signals.fired:
            self._hear()
        if self._open_hosts:
            hopeful = self.room.hopeful_on(self._open_hosts) if self.room else []
            if self._choose(self.room, hopeful):
                self._open_hosts.clear()
        for quota in list(self._open_quotas):
            available = quota.headroom()
            if quota.max_apps:
                available[_SLOT] = quota.max_apps - len(quota.apps)
            waiting = self._by_quota[quota]
            if self._choose(waiting, waiting.hopeful_within(available)):
                del self._open_quotas[quota]
        for _ in range(min(len(self._waking), _WAKES_PER_TURN)):
            lane, _ = self._waking.popitem()
            self.unpark(lane)
            self._world.line.set_ready(lane, True)
        return not self._waking

    def _park(self, lane: Lane, wait: Wait) -> None:
        assert lane.wait is None
        lane.wait, lane.fit = wait, None
        self.count += 1
        lane.diagnosis = ""
        for topic in wait.topics:
            self._signals.listen(topic, lane)
        self._world.line.set_ready(lane, False)
        self._world.reporter.note_lane(lane)

    def _hear(self) -> None:
        topics = dict.fromkeys(self._signals.fired)
        self._signals.fired.clear()
        room_freed = False
        for topic in topics:
            self.wake(self._signals.listeners.get(topic, ()))
            if isinstance(topic, Host):
                if self.room and topic.node is not None:
                    room_freed = True
                    self._open_hosts[topic] = None
                    self._world.yielding.offer(topic)
            elif isinstance(topic, Quota) and topic in self._by_quota:
                self._open_quotas[topic] = None
                self._by_quota[topic].raise_hopes()
        if room_freed:
            self.room.raise_hopes()
            self._world.line.forgive_all()

    def _choose(self, waiting: WaitList, hopeful: list[Lane]) -> bool:
        """Wake the best of the hopeful, or all of them. Return whether it was all."""
        # Roughly what a choice costs, in units of waking one lane in vain.
        waiting.effort += 1.5 + len(hopeful) / 32
        if waiting.effort >= len(hopeful):
            waiting.effort = 0
            self.wake(hopeful)
            return True
        keys = self._world.line.in_order(hopeful)
        self.wake([hopeful[min(range(len(keys)), key=keys.__getitem__)]])
        return False


def _plainly_refuses(node: Node, rules: NodeRules) -> bool:
    """Spare a lane a certain failure, without building a mask over all nodes for it."""
    taints = (CORDON, *node.taints) if node.cordoned else node.taints
    return bool(untolerated(taints, rules.tolerations)) or not rules.selector.matches(node.labels)
