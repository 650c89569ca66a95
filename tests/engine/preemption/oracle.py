"""The laws of preemption, worked out from a simulated cluster's pods and nothing of the engine's.

The engine is asked only for what the cluster cannot show yet: the room that it has promised.
"""

import math
from dataclasses import dataclass, field


@dataclass(eq=False)
class Branch:
    """A queue, with amounts in the units of a pod's request."""

    name: str
    parent: "Branch | None" = None
    children: list = field(default_factory=list)
    guaranteed: dict = field(default_factory=dict)
    max: dict = field(default_factory=dict)
    policy: str = "default"
    offset: int = 0
    priority_fence: bool = False

    @property
    def upwards(self):
        return [self, *(self.parent.upwards if self.parent else ())]

    @property
    def path(self):
        return ".".join(each.name for each in reversed(self.upwards))

    @property
    def leaves(self):
        return [leaf for child in self.children for leaf in child.leaves] or [self]


@dataclass
class Case:
    """One decision to preempt."""

    askers: dict
    """The node of each pod that is to get room."""
    victims: list
    staying: dict
    """The node of every other pod that has room or a promise, and is not on its way out."""
    nodes: dict
    budgets: list
    leaves: dict

    def queue_of(self, pod):
        return self.leaves[pod.submission.queue]

    def usage(self, branch, pods, resource):
        inside = (pod for pod in pods if branch in self.queue_of(pod).upwards)
        return sum(pod.request.get(resource, 0) for pod in inside)

    @property
    def asker(self):
        return next(iter(self.askers))

    @property
    def is_for_a_daemon(self):
        return self.asker.submission.required_node is not None

    def judge(self):
        assert self.would_do(self.victims), "the evictions do not make room"
        for victim in self.victims:
            rest = [each for each in self.victims if each is not victim]
            assert not self.would_do(rest), f"{victim} could be spared"
            assert victim.submission.required_node is None
            if self.is_for_a_daemon:
                assert victim.priority <= self.asker.priority
            else:
                self.check_laws(victim)
        for budget in self.budgets:
            assert sum(budget.selector.matches(v.labels) for v in self.victims) <= budget.allowed

    def is_owed(self):
        """Whether the evictions are lawful on the strictest reading, so that they must happen."""
        ours = self.queue_of(self.asker).upwards
        if not any(name in self.asker.request for it in self.entitling() for name in it.guaranteed):
            return False
        for victim in self.victims:
            theirs = self.queue_of(victim).upwards
            apart = [each for each in {*ours} ^ {*theirs} if each.guaranteed]
            if not apart or any(
                name not in victim.request or self.usage(branch, self.staying, name) < owed
                for branch in apart
                if branch in theirs
                for name, owed in branch.guaranteed.items()
            ):
                return False
        before = [*self.staying, *self.victims]
        for branch in self.entitling():
            if not self.is_within(branch, branch.guaranteed, before) and any(
                branch not in self.queue_of(each).upwards for each in self.victims
            ):
                return False
        try:
            self.judge()
        except AssertionError:
            return False
        return True

    def check_laws(self, victim):
        ours, theirs = self.queue_of(self.asker).upwards, self.queue_of(victim).upwards
        assert self.asker.submission.may_preempt
        assert ours[0] is not theirs[0], "law 3"
        assert self.entitling(), "law 4"
        assert next((it.policy for it in theirs if it.policy != "default"), "") != "disabled"
        before = [*self.staying, *self.victims]
        for branch in (each for each in theirs if each.guaranteed and each not in ours):
            had = {name: self.usage(branch, before, name) for name in branch.guaranteed}
            assert any(had[name] > owed for name, owed in branch.guaranteed.items()), "law 5"
            for name, owed in branch.guaranteed.items():
                assert had[name] < owed or self.usage(branch, self.staying, name) >= owed, "law 2"
        assert victim.priority <= reach(self.asker.priority, ours, theirs), "law 6"
        for branch in (each for each in ours if each not in theirs):
            assert branch.policy != "fence", "law 7"
            assert self.is_within(branch, branch.max, before), "law 7, for a full queue"

    def entitling(self):
        guaranteed = [each for each in self.queue_of(self.asker).upwards if each.guaranteed]
        return guaranteed[:1] if self.queue_of(self.asker).guaranteed else guaranteed

    def is_within(self, branch, limit, others):
        return all(
            self.usage(branch, [*others, *self.askers], name) <= most
            for name, most in limit.items()
            if name in self.asker.request
        )

    def would_do(self, gone):
        others = self.staying | {pod: pod.node for pod in self.victims if pod not in gone}
        limits = [(each, each.max) for each in self.queue_of(self.asker).upwards]
        if not self.is_for_a_daemon:
            limits += [(each, each.guaranteed) for each in self.entitling()]
        return all(self.is_within(branch, limit, others) for branch, limit in limits) and all(
            self.fits(pod, others | self.askers) for pod in self.askers
        )

    def fits(self, pod, everybody):
        node = self.nodes[everybody[pod]]
        here = [each for each, name in everybody.items() if name == node.name]
        for resource in pod.request:
            if sum(each.request.get(resource, 0) for each in here) > node.allocatable[resource]:
                return False
        if pod.constraints.ports and sum(bool(each.constraints.ports) for each in here) > 1:
            return False
        return not any(
            term.pods.selector.matches(second.labels)
            and self.nodes[name].labels[term.topology_key] == node.labels[term.topology_key]
            for other, name in everybody.items()
            if other is not pod
            for first, second in ((pod, other), (other, pod))
            for term in first.constraints.anti_affinity
        )


def reach(priority, ours, theirs):
    """The highest priority that an ask may take, given both leaves' paths to the root."""
    for branch in ours:
        if branch not in theirs:
            priority = branch.offset + (0 if branch.priority_fence else priority)
    for branch in reversed(theirs):
        if branch not in ours:
            if branch.priority_fence:
                return math.inf if branch.offset <= priority else -math.inf
            priority -= branch.offset
    return priority
