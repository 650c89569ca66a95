"""Judges a history that has come to rest. This shares no code with Corral.

Each rule holds at every revision, so a violation counts however soon it was put right. The rules
assume what the workload keeps to: a gang's members are alike, and only resources decide a fit.
"""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.chaos import devices
from tests.chaos.history import CARD_MEMORY, LANES

LATEST_EVICTION = 30
"""Seconds for which an eviction can still be on its way once its asker has stopped waiting."""


class Violation(NamedTuple):
    kind: str
    detail: str


def check(history):
    """Return the violations, with only the first of a kind for each node, queue, gang or pod."""
    rules = (_limits_hold, _gangs_are_whole, _evictions_are_needed, _all_ends_well, _devices_hold)
    found = {}
    for rule in rules:
        for kind, subject, detail in rule(history):
            found.setdefault((kind, subject), Violation(kind, f"{subject} {detail}"))
    return list(found.values())


class _Cluster:
    """The state at one revision."""

    def __init__(self, history):
        self.history = history
        self.pods = {}
        self.on_node = defaultdict(Counter)
        self.in_queue = defaultdict(Counter)

    def replay(self):
        """Apply each change, and then yield the pod with its previous version, if any."""
        for pod in self.history.changes:
            before = self.pods.get(pod.uid)
            self.pods[pod.uid] = pod
            for version, count in ((before, Counter.subtract), (pod, Counter.update)):
                if version and version.holds_room:
                    count(self.on_node[version.node], version.request)
                    for queue in _lineage(version.queue):
                        count(self.in_queue[queue], version.request)
            yield before, pod

    def room_on_nodes(self, request, after=()):
        """Return how many such pods fit on each node, after others: anywhere, if they have none."""
        room = {}
        for name, size in self.history.nodes.items():
            promised = (Counter(pod.request) for pod in after if pod.node in (name, ""))
            room[name] = _copies(request, size, sum(promised, self.on_node[name]))
        return room

    def room_in_queue(self, pod, limits):
        queues = _lineage(pod.queue)
        return min(_copies(pod.request, limits.get(it, {}), self.in_queue[it]) for it in queues)


def _limits_hold(history):
    cluster = _Cluster(history)
    for before, pod in cluster.replay():
        if not _is_binding(before, pod):
            continue
        scopes = [("node exceeded", pod.node, history.nodes, cluster.on_node)]
        for queue in _lineage(pod.queue):
            scopes.append(("quota exceeded", queue, history.maximums, cluster.in_queue))
        for kind, name, limits, used in scopes:
            for resource, most in limits.get(name, {}).items():
                if used[name][resource] > most:
                    figures = f"{resource} {used[name][resource] / 1000:g} of {most / 1000:g}"
                    yield kind, name, f"holds {figures} with {pod.name}, at revision {pod.version}"


def _devices_hold(history):
    yield from devices.overcommitted_devices(history.claim_changes, LANES)
    yield from devices.bindings_without_devices(history.changes, history.claim_changes)
    yield from devices.overcommitted_cards(history.changes, CARD_MEMORY)


def _gangs_are_whole(history):
    """From its first member's binding until its last, there is room for the rest of a gang."""
    members, placeholders = defaultdict(dict), defaultdict(set)
    for pod in history.changes:
        if pod.placeholder:
            placeholders[pod.app].add(pod.uid)
        elif pod.gang_size:
            members[pod.app][pod.uid] = pod

    cluster, partial, bound, excused = _Cluster(history), {}, Counter(), set()
    for before, pod in cluster.replay():
        if pod.evicted or pod.cancelled:
            excused.add(pod.app)
            partial.pop(pod.app, None)
        if not _is_binding(before, pod):
            continue
        if pod.uid in members[pod.app] and pod.app not in excused:
            bound[pod.app] += 1
            partial[pod.app] = pod, min(pod.gang_size, len(members[pod.app])) - bound[pod.app]
            if partial[pod.app][1] <= 0:
                del partial[pod.app]
        for app, (member, missing) in partial.items():
            seats = [cluster.pods[uid] for uid in placeholders[app] if uid in cluster.pods]
            room = sum(seat.holds_room for seat in seats) + min(
                sum(cluster.room_on_nodes(member.request).values()),
                cluster.room_in_queue(member, history.maximums),
            )
            if room < missing:
                when = f"once {pod.name} is bound, at revision {pod.version}"
                yield "gang partial", app, f"lacks {missing} members, with room for {room}, {when}"
    for app, (_, missing) in partial.items():
        yield "gang partial", app, f"still lacks {missing} members at the end"


@dataclass
class _Ask:
    """A pod, or a whole gang, that waits within its queue's guarantee."""

    pod: object
    size: int
    cores_taken: int = 0
    waiting: set = field(default_factory=set)
    ended_at: float = math.inf
    is_entitled: bool = False
    nodes: set = field(default_factory=set)
    """Where its pods were nominated or bound."""
    cleared_nodes: set = field(default_factory=set)
    """Where the victims were whose events name it."""
    least_room: dict = field(default_factory=dict)
    """By node, how many of its pods had room all along."""

    def note_room(self, room_on_nodes):
        for node, room in room_on_nodes.items():
            self.least_room[node] = min(max(room, 0), self.least_room.get(node, math.inf))

    @property
    def is_owed(self):
        return self.is_entitled and self.cores_taken < self.size * self.pod.request["cpu"]

    @property
    def had_room(self):
        return sum(self.least_room.values()) >= self.size


def _evictions_are_needed(history):
    """Each victim is over its guarantee, and makes room that some ask lacked and is still owed.

    An ask is owed at most its own size, and answers for the victims whose events name it.
    The scheduler may act on any state since the ask appeared. It may also have promised room
    that looks free to those who wait at the eviction, its rivals. So room counts against it only
    if they leave enough of it, and it stays free until the last of them has stopped waiting.
    """
    last = {pod.uid: pod for pod in history.changes}
    cluster, asks, waiting, borrowers, verdicts = _Cluster(history), {}, set(), set(), []
    for before, pod in cluster.replay():
        _follow_ask(history, asks, pod)
        if _is_binding(before, pod) and cluster.room_in_queue(pod, history.guarantees) < 0:
            borrowers |= {uid for uid, it in cluster.pods.items() if it.queue == pod.queue}
        recent = [ask for ask in asks.values() if pod.seen_at < ask.ended_at + LATEST_EVICTION]
        watched = [ask for _, ask, rivals in verdicts if not rivals.isdisjoint(waiting)]
        (waiting.discard if pod.node or pod.over else waiting.add)(pod.uid)
        for ask in [*(ask for ask in recent if ask.waiting), *watched]:
            ask.is_entitled |= cluster.room_in_queue(ask.pod, history.guarantees) > 0
            ask.note_room(cluster.room_on_nodes(ask.pod.request))

        if not pod.evicted or (before and before.evicted):
            continue
        when = f"was evicted at revision {pod.version}"
        owed = [ask for ask in recent if ask.is_owed]
        owed = [ask for ask in owed if ask.pod.queue != pod.queue]
        if notice := history.notices.get(pod.uid):
            words = re.findall(r"[\w-]+", notice)
            owed = [ask for ask in owed if ask.pod.app in words or ask.pod.name in words]
        if pod.queue in history.guarantees and pod.uid not in borrowers:
            yield "needless eviction", pod.name, f"{when}, within its queue's guarantee"
        elif not owed:
            yield "needless eviction", pod.name, f"{when}, when nobody was owed room"
        else:
            ask = max(owed, key=lambda ask: (ask.ended_at, not ask.had_room))
            ask.cores_taken += pod.request["cpu"]
            if notice:
                ask.cleared_nodes.add(pod.node)
            rivals = [last[uid] for uid in waiting - ask.waiting]
            ask.note_room(cluster.room_on_nodes(ask.pod.request, after=rivals))
            verdicts.append((pod, ask, set(waiting)))
    for pod, ask, _ in verdicts:
        if ask.had_room:
            yield "needless eviction", pod.name, f"was evicted, though {ask.pod.app} had room"
        elif len(ask.cleared_nodes) > ask.size and pod.node in ask.cleared_nodes - ask.nodes:
            yield "needless eviction", pod.name, f"left a node that {ask.pod.app} never wanted"


def _follow_ask(history, asks, pod):
    if pod.queue not in history.guarantees or pod.placeholder:
        return
    key = pod.app if pod.gang_size else pod.uid
    ask = asks.setdefault(key, _Ask(pod, pod.gang_size or 1))
    ask.nodes |= {pod.node, pod.nominated_node}
    if not (pod.node or pod.over):
        ask.waiting.add(pod.uid)
        ask.ended_at = math.inf
    elif pod.uid in ask.waiting:
        ask.waiting.remove(pod.uid)
        if not ask.waiting:
            ask.ended_at = pod.seen_at


def _all_ends_well(history):
    last = {pod.uid: pod for pod in history.changes}
    for pod in last.values():
        if pod.placeholder:
            if not pod.gone:
                yield "placeholder left", pod.name, f"is still there, {pod.phase}"
        elif not _has_proper_end(pod):
            state = "was deleted" if pod.gone else f"is {pod.phase} {pod.reason}".rstrip()
            yield "pod lost", pod.name, state
    for name in history.unfinished_jobs:
        yield "pod lost", f"Job {name}", "did not complete"


def _has_proper_end(pod):
    if pod.phase == "Succeeded" or (pod.gang_size and pod.reason == "ResourceReservationTimeout"):
        return True
    # A Job's controller deletes surplus pods, and the Job's own completion vouches for it.
    return pod.gone and (pod.evicted or pod.cancelled or pod.of_job)


def _is_binding(before, pod):
    return pod.node and not (before and before.node)


def _copies(request, limit, used):
    shared = request.keys() & limit.keys()
    return min(((limit[it] - used[it]) // request[it] for it in shared), default=math.inf)


def _lineage(queue):
    parts = queue.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
