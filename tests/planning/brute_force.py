"""Every plan for a gang on a small cluster, found by trying them all."""

from dataclasses import dataclass
from itertools import combinations

from msgspec.structs import replace

from tests.engine.nodes.oracle import Oracle


@dataclass
class Problem:
    nodes: dict
    residents: list
    members: list
    may_preempt: bool
    guarantee: int
    """The millicores that queue `tenant` is guaranteed."""
    budget: int | None
    """How many red pods may be evicted."""

    def fits(self, gone=(), where=None):
        """Whether the members can be bound in some order, each by the rules of Kubernetes.

        `where` confines each member to one node.
        """
        staying = [pod for pod in self.residents if pod not in gone]
        tried = set()

        def place(placed, left):
            key = frozenset((pod.name, pod.node) for pod in placed)
            if not left or key in tried:
                return not left
            tried.add(key)
            oracle = Oracle(self.nodes, [*staying, *placed], {})
            choices = left if where else {(p.labels, p.request): p for p in left}.values()
            return any(
                place([*placed, replace(pod, node=node)], [it for it in left if it is not pod])
                for pod in choices
                for node in sorted(oracle.feasible(pod))
                if where is None or where[pod.name] == node
            )

        room = sum(node.allocatable["cpu"] for node in self.nodes.values())
        return _cpu([*staying, *self.members]) <= room and place([], self.members)

    def may_evict(self, victims):
        tenants = [pod for pod in self.residents if _queue(pod) == "root.tenant"]
        kept = [pod for pod in tenants if pod not in victims]
        red = sum(pod.labels["colour"] == "red" for pod in victims)
        return not victims or (
            self.may_preempt
            and all(_queue(pod) in ("root.guest", "root.tenant") for pod in victims)
            and all(pod.priority <= 0 and not pod.submission.required_node for pod in victims)
            and (kept == tenants or _cpu(kept) >= self.guarantee)
            and (self.budget is None or red <= self.budget)
        )

    def can_be_spoilt(self, victims):
        """Whether one member's victim could use up the guarantee or budget that a plan needs.

        The planner takes back a member's node, but not its choice of victims there.
        """
        others = [pod for pod in self.residents if pod not in victims and self.may_evict([pod])]
        return len(self.members) > 1 and not all(self.may_evict([*victims, it]) for it in others)

    def smallest_eviction(self):
        """The victims of some plan, or None if there is no plan.

        As in Kubernetes, no plan needs to evict a pod that a member is drawn to.
        """
        drawn = [term.pods.selector for pod in self.members for term in pod.constraints.affinity]
        candidates = [
            pod
            for pod in self.residents
            if self.may_evict([pod]) and not any(each.matches(pod.labels) for each in drawn)
        ]
        for count in range(len(candidates) + 1):
            for victims in combinations(candidates, count):
                if self.may_evict(victims) and self.fits(victims):
                    return victims
        return None


def _queue(pod):
    return pod.submission and pod.submission.queue


def _cpu(pods):
    return sum(pod.request["cpu"] for pod in pods)
