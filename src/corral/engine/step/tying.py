"""Working out what topology each pod asks for: itself, through its group, or through its queue."""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import count
from weakref import WeakValueDictionary

import numpy as np

from corral.engine.state.cluster import Cluster
from corral.engine.state.declarations import Declarations
from corral.engine.state.gangs import Gang, Role, Vacancy
from corral.engine.state.nodes.tree import tree_of
from corral.engine.state.pods import TrackedPod
from corral.engine.state.ties import Scope, Tie
from corral.engine.state.timers import Due
from corral.model.dialects import Dialect
from corral.model.resources import total
from corral.model.topology import HOSTNAME, Locality, depth_of

_FILLS_GAPS = Locality(source="queue property corral.topology.packing")
_OWN_AFFINITY = "its preferred pod affinity"


@dataclass(eq=False)
class Tying:
    cluster: Cluster
    declarations: Declarations
    _scopes: WeakValueDictionary[Hashable, Scope] = field(default_factory=WeakValueDictionary)

    def follow_gang(self, gang: Gang) -> None:
        """Tie all of a gang's pods anew, and count those of each scope."""
        pods = [*gang.members(), *gang.placeholders()]
        tied = [(pod, tie) for pod in pods if (tie := self.follow(pod))]
        scopes = Counter(each for _, it in tied for each in dict.fromkeys((it.scope, it.series)))
        for scope, size in () if gang.has_run else scopes.items():
            scope.size = size
        sliced = [(pod, tie) for pod, tie in tied if tie.slices]
        for pod, tie in sliced:
            tie.series.width = max(tie.series.width, 1 + (_rank(pod) or (0,))[-1])
        for pod, _ in sliced:
            self.follow(pod)
        until = max((tie.strict_until for _, tie in tied), default=-math.inf)
        if gang.request is not None and until > self.cluster.timers.now:
            self.cluster.timers.set(Due.LEVEL_RELAXED, gang, until)
            for scope in dict.fromkeys(tie.scope for _, tie in tied):
                scope.lowest = self._lowest([pod for pod, tie in tied if tie.scope is scope])

    def _lowest(self, pods: list[TrackedPod]) -> int:
        """A gang that no rack could hold waits for a block instead."""
        nodes, need = self.cluster.nodes, total(pod.spec.request for pod in pods)
        labels = self.cluster.ties[pods[0].spec.uid].levels or self.cluster.levels
        for depth, level in reversed(list(enumerate(tree_of(nodes, labels)))):
            is_large = level.is_named.copy()
            for name, amount in need.items():
                is_large &= np.bincount(level.codes, nodes.allocatable(name)) >= amount
            if is_large.any():
                return depth
        return -1

    def follow(self, pod: TrackedPod) -> Tie | None:
        """Bring a pod's tie up to date. A pod that is being deleted no longer anchors others."""
        role = pod.of if isinstance(pod, Vacancy) else pod.role
        locality = self._locality(pod, role) if pod.spec.deleted_at is None else None
        if locality is None and not self.cluster.ties:
            return None
        old = self.cluster.ties.get(pod.spec.uid)
        self.cluster.tie(pod, None)
        if locality is not None:
            self.cluster.tie(pod, self._tie(pod, role, locality, old))
        return self.cluster.ties.get(pod.spec.uid)

    def _locality(self, pod: TrackedPod, role: Role | None) -> Locality | None:
        if pod.placeholder and role and role.members:
            return self._locality(next(iter(role.members)), role)
        if (own := self.declarations.locality_of(pod)) is not None or pod.is_daemon:
            return own
        properties = pod.owner.app.queue.properties
        if role is None:
            return _FILLS_GAPS if properties.packs else None
        named = role.gang.roles.get(pod.submission.task_group) if role.gang.spec else None
        if named and named.group and named.group.locality:
            return named.group.locality
        wishes = pod.spec.constraints.preferences if self.cluster.preferences else None
        wanted = ""
        for weight, term in sorted(wishes.pods, key=lambda it: it[0]) if wishes else ():
            if weight > 0 and self.cluster.peers.matches(term.pods, pod.spec):
                wanted = term.topology_key
        preferred = properties.preferred_level
        if preferred and depth_of(preferred, self.cluster.levels) is None:
            preferred = ""  # The configuration has had its warning, and the queue must not stop.
        if properties.required_level or (preferred and not wanted):
            kind = "required" if properties.required_level else "preferred"
            return Locality(
                required=properties.required_level,
                preferred=preferred,
                source=f"property corral.topology.{kind} of {pod.owner.app.queue.title}",
            )
        return Locality(preferred=wanted, scope=wanted, source=_OWN_AFFINITY) if wanted else None

    def _tie(self, pod: TrackedPod, role: Role | None, locality: Locality, old: Tie | None) -> Tie:
        app, gang = pod.owner.app, role.gang if role else None
        owner = (gang or (app, pod.submission.controller)) if locality.levels else None
        scope = series = self._scope(owner, (locality.scope, locality.required))
        index = None
        slices: tuple[Scope, ...] = ()
        if locality.slices and not locality.flaw:
            series = self._scope(scope, (locality.slices, _template(pod, gang)))
            place = old.place if old and old.series is series else None
            index = _index(pod, series, place, _first_rank(gang, locality))
            sizes = (each.size for each in locality.slices)
            slices = tuple(self._scope(series, (size, index[0] // size)) for size in sizes)
        # A mere preference needs no configuration: its label is then the only level.
        is_wish = locality.preferred and not (locality.required or locality.slices)
        is_own = locality.source == _OWN_AFFINITY or (is_wish and not self.cluster.levels)
        is_listed = locality.preferred in (HOSTNAME, *self.cluster.levels)
        levels = (locality.preferred,) if is_own and not is_listed else None
        wait = app.queue.properties.level_wait
        is_strict = gang is not None and wait and locality.preferred and not gang.has_run
        until = gang.seniority[0] + wait if gang and is_strict else -math.inf
        return Tie(locality, levels, scope, series, slices, index, until)

    def _scope(self, owner: Hashable, name: Hashable) -> Scope:
        return self._scopes.get((owner, name)) or self._scopes.setdefault((owner, name), Scope())


def _template(pod: TrackedPod, gang: Gang | None) -> str:
    """Ranks start afresh in each template, except that a leader is rank 0 of its workers."""
    if gang is None or gang.membership is None:
        return pod.submission.task_group
    part = gang.part_of(pod)
    return "" if part.dialect is Dialect.LEADER_WORKER_SET else part.role.partition("/")[0]


def _rank(pod: TrackedPod) -> tuple[int, ...]:
    role = pod.of if isinstance(pod, Vacancy) else pod.role
    has_ranks = role is not None and role.gang.membership is not None
    return pod.spec.rank(role.gang.part_of(pod)) if role and has_ranks else ()


def _first_rank(gang: Gang | None, locality: Locality) -> int:
    """Where only a leader's workers make whole slices, those begin at rank 1."""
    if gang is None or gang.membership is None or not gang.size:
        return 0
    has_leader = gang.membership.dialect is Dialect.LEADER_WORKER_SET
    return int(has_leader and gang.size % locality.slices[0].size == 1)


def _index(
    pod: TrackedPod, scope: Scope, old: tuple[int, bool] | None, first: int
) -> tuple[int, bool]:
    """A pod without a rank takes the first vacant place, which a stand-in may be keeping."""
    if rank := _rank(pod):
        return (rank[0] * scope.width if len(rank) > 1 else 0) + rank[-1] - first, pod.placeholder
    taken = scope.indexes
    while (scope.filled, False) in taken:
        scope.filled += 1
    vacant = (
        each
        for each in count(scope.filled)
        if (each, False) not in taken and not (pod.placeholder and (each, True) in taken)
    )
    return old or (next(vacant), pod.placeholder)
