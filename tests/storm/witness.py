"""Judges each binding as it is ordered, by what the engine had been told until then."""

import math
from collections import Counter, defaultdict

from msgspec.structs import replace

from corral.engine import events
from corral.engine.actions import BindPod, DeletePod, FailPod, Write
from corral.engine.events import Outcome
from corral.model.pods import Phase
from tests.engine.nodes.oracle import Oracle
from tests.storm import insides
from tests.storm.limits import Limits


def gang_of(pod):
    """The name that a gang's members and placeholders share, or None."""
    asked = pod.submission
    if asked and asked.task_group:
        return asked.application
    return asked.groups[0].name if asked and asked.groups else None


def application_of(pod):
    """A group without an ID is its own application."""
    return pod.submission.application or ("group", gang_of(pod))


def is_placeholder(pod):
    return bool(pod.submission and pod.submission.placeholder)


class History:
    """What is known of the workload across restarts of the scheduler."""

    def __init__(self):
        self.specs = {}
        """The task groups that each gang has declared."""
        self.born = {}
        """When each gang's first pod was created."""
        self.started = set()
        self.lost = {}
        """When each gang last lost a pod."""
        self.ran = defaultdict(set)
        """By application: the identities that have had room."""


class Witness:
    """Stands in for an engine, and passes every call on to it."""

    def __init__(self, engine, history):
        self.engine = engine
        self.history = history
        self.limits = Limits()
        self._pods = {}
        self._nodes = {}
        self.minimums = {}
        self._seen = set()
        self._had_all_seats = set()
        self._unsettled = {}
        """By ID: the writes that have had no answer, or one that calls for another attempt."""
        self._bound = {}
        self._dismissed = set()
        self._predicts = False
        self._upset = -math.inf
        """When usage last may have passed a limit through no decision of the engine's."""

    def __getattr__(self, name):
        return getattr(self.engine, name)

    @property
    def has_unsettled_bindings(self):
        return any(
            isinstance(write, BindPod) and self._node_of(write.pod.uid) is None
            for write in self._unsettled.values()
            if write.pod.uid in self._pods
        )

    def apply(self, happened, now):
        for event in happened:
            self._note(event, now)
        self.engine.apply(happened, now)

    def decide(self, now):
        before = insides.rooms(self.engine)
        actions = self.engine.decide(now)
        for room in insides.rooms(self.engine):
            self._note_room(room.pod)
        writes = [each for each in actions if isinstance(each, Write)]
        fresh = [each for each in writes if each.id not in self._seen]
        self._seen.update(each.id for each in writes)
        self._unsettled |= {each.id: each for each in writes}
        self._dismissed.update(
            each.pod.uid for each in fresh if isinstance(each, FailPod | DeletePod)
        )
        for write in fresh:
            if isinstance(write, BindPod) and not is_placeholder(write.pod):
                self._check_node(write.pod, write.node, before)
                self._check_maintenance(write.pod, write.node, before, now)
                self._check_limits(write.pod, before)
                self._check_whole(write.pod, before, now)
        return actions

    def _note(self, event, now):
        match event:
            case events.Configured():
                self.limits.configure(event.configuration.partition.root)
                self._predicts = event.configuration.options.backfill == "predicted"
                self._upset = now
            case events.NamespaceChanged():
                self.limits.namespace_quota = event.namespace.quota
                self._upset = now
            case events.NodeChanged():
                self._nodes[event.node.name] = event.node
            case events.NodeRemoved():
                self._nodes.pop(event.name, None)
            case events.PodGroupChanged():
                self.minimums[event.group.name] = event.group.min_member
            case events.PodChanged():
                self._note_pod(event.pod, now)
            case events.PodRemoved():
                if pod := self._pods.pop(event.uid, None):
                    self.history.lost[gang_of(pod)] = now
            case events.WriteFinished() if event.outcome not in (
                Outcome.UNKNOWN,
                Outcome.THROTTLED,
            ):
                write = self._unsettled.pop(event.write, None)
                if isinstance(write, BindPod) and event.outcome is Outcome.DONE:
                    self._bound[write.pod.uid] = event.node or write.node

    def _note_pod(self, pod, now):
        if pod.phase is Phase.FAILED:
            self.history.lost[gang_of(pod)] = now
        expected = {room.pod.uid for room in insides.rooms(self.engine)} if pod.node else ()
        if pod.node and not (self._node_of(pod.uid) or pod.uid in expected):
            self._upset = now
        if pod.node:
            self._note_room(pod)
        self._pods[pod.uid] = pod
        if name := gang_of(pod):
            self.history.born.setdefault(name, pod.created)
            self.minimums |= {it.name: it.size for it in pod.submission.groups if it.size}
            if pod.submission.gang:
                self.history.specs[name] = pod.submission.gang
            if is_placeholder(pod) and pod.node:
                self._note_seats(name)

    def _note_seats(self, name):
        seats = [each for each in self._occupants() if gang_of(each) == name]
        if len(seats) >= sum(group.min_member for group in self.history.specs[name].groups):
            self._had_all_seats.add(name)

    def _note_room(self, pod):
        if pod.submission:
            self.history.ran[application_of(pod)].add(pod.submission.identity)

    def _node_of(self, uid):
        return (uid in self._pods and self._pods[uid].node) or self._bound.get(uid)

    def _occupants(self):
        """The pods that are bound or being bound, those that have ended included."""
        binding = {w.pod.uid: w.node for w in self._unsettled.values() if isinstance(w, BindPod)}
        return [
            replace(pod, node=node)
            for uid, pod in self._pods.items()
            if (node := self._node_of(uid) or binding.get(uid))
        ]

    def _had_room(self, pod, before):
        name = gang_of(pod)
        holders = [*(room.pod for room in before), *filter(is_placeholder, self._pods.values())]
        return any(each.uid == pod.uid or (name and gang_of(each) == name) for each in holders)

    def _check_node(self, pod, node, before):
        """Pods may have changed since room was set aside, and held pods count for affinity."""
        others = [each for each in self._occupants() if each.uid != pod.uid]
        others = [p for p in others if not (is_placeholder(p) and p.uid in self._dismissed)]
        rules = replace(pod.constraints, affinity=(), spread=())
        if self._had_room(pod, before):
            others = []
        feasible = Oracle(self._nodes, others, {}).feasible(replace(pod, constraints=rules))
        assert node in feasible, f"{pod} may not go to {node}"

    def _check_maintenance(self, pod, node, before, now):
        """A pod without a limit needs some evidence that it will end in time."""
        begins = self._nodes[node].goes_away
        if begins is None or pod.submission.required_node or self._had_room(pod, before):
            return
        has_evidence = self._predicts or pod.submission.expected_runtime
        seconds = pod.limit + pod.grace if pod.limit else 0 if has_evidence else math.inf
        assert now + seconds <= begins, f"{pod} runs into the maintenance of {node}"

    def _check_limits(self, pod, before):
        """Room that was set aside before a limit was lowered or passed may still be used."""
        since = self.history.born.get(gang_of(pod), pod.created)
        if since <= self._upset and self._had_room(pod, before):
            return
        users = [
            (each, {limit.title for limit in self._limits_of(each)})
            for each in self._occupants()
            if not each.ended and not (is_placeholder(each) and each.uid in self._dismissed)
        ]
        for limit in self._limits_of(pod):
            for resource in limit.most.keys() & pod.request.keys():
                used = sum(p.request.get(resource, 0) for p, its in users if limit.title in its)
                assert used <= limit.most[resource], f"{pod} takes {limit.title} past its maximum"

    def _limits_of(self, pod):
        path = insides.queue_of(self.engine, pod.uid)
        return self.limits.certain(pod, path) if path else []

    def _check_whole(self, pod, before, now):
        """A gang has all its room when its first member is bound, unless its time has run out."""
        name = gang_of(pod)
        if not name or name in self.history.started:
            return
        self.history.started.add(name)
        minimums = self._minimums_of(pod, now)
        having = {
            each.uid: each
            for each in (*self._occupants(), *(room.pod for room in insides.rooms(self.engine)))
            if gang_of(each) == name
        }
        have = Counter(each.submission.task_group for each in having.values())
        # Room without a placeholder needs no eviction, so it can go in the step of the start.
        had = Counter(r.pod.submission.task_group for r in before if gang_of(r.pod) == name)
        for group, minimum in minimums.items():
            exist = sum(
                gang_of(each) == name and each.submission.task_group == group
                for each in self._pods.values()
                if not (each.ended or is_placeholder(each))
            )
            count = max(have[group], had[group] if exist < minimum else 0)
            assert count >= minimum, f"{pod} starts with room for {count} of {minimum} {group}"

    def _minimums_of(self, pod, now):
        name = gang_of(pod)
        if not pod.submission.task_group:
            return {"": self.minimums[name]}
        is_declared = any(
            gang_of(each) == name and each.submission.gang
            for each in self._pods.values()
            if not (each.ended or is_placeholder(each) or each.uid in self._dismissed)
            if insides.queue_of(self.engine, each.uid)  # Or it is rejected, and not yet failed.
        )
        spec = self.history.specs[name] if is_declared else None
        # Even a Hard gang goes on, if it had its placeholders and its members could not use them.
        may_give_up = spec and (not spec.hard or name in self._had_all_seats)
        if spec is None or (may_give_up and now >= self.history.born[name] + spec.timeout):
            return {}
        declared = {group.name: group.request for group in spec.groups}
        if name in self._had_all_seats and any(
            amount > declared[each.submission.task_group].get(resource, 0)
            for each in self._pods.values()
            if gang_of(each) == name
            for resource, amount in each.request.items()
        ):
            return {}  # A member that is larger than declared uses up several placeholders.
        return {group.name: group.min_member for group in spec.groups}
