"""Finding nodes for many pods at once."""

from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from corral.engine.filters.fit import Fit, static_mask
from corral.engine.gangs.gang import Gang
from corral.engine.nodes.cluster import Cluster
from corral.engine.nodes.table import Mask, NodeTable
from corral.engine.placer import Blocked, NoSlot
from corral.engine.pods import PLACED, TrackedPod
from corral.engine.queues.quotas import Quota
from corral.model.constraints import Constraints
from corral.model.nodes import Node
from corral.model.pods import Pod
from corral.model.quantity import MAX_AMOUNT, format_amount
from corral.model.resources import Totals, add

if TYPE_CHECKING:
    from corral.engine.applications import Application
    from corral.engine.world import World

Batches = list[list[TrackedPod]]


def copies_that_fit(nodes: NodeTable, pod: Pod, *, when_empty: bool = False) -> int:
    """Return how many such pods there is room for. No other filter can make it more."""
    amounts = nodes.allocatable if when_empty else nodes.free
    rows = static_mask(nodes, pod.constraints.node_rules)
    copies = np.where(rows, 2**31, 0)
    for resource, amount in pod.request.items():
        if amount > MAX_AMOUNT:
            return 0
        np.minimum(copies, amounts(resource) // amount, out=copies)
    return int(np.maximum(copies, 0).sum())


def need_of(batches: Batches) -> Totals:
    need: Totals = {}
    for batch in batches:
        add(need, batch[0].spec.request, len(batch))
    return need


def is_uniform(batches: Batches) -> bool:
    """Whether any way of placing these pods one by one is as good as any other."""
    rules = [batch[0].spec.constraints for batch in batches]
    return len(rules) < 2 and not any(each.affinity or each.spread for each in rules)


class Assembly:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._vacant: Cluster | None = None
        """The same nodes with no pods, built when a gang first has to wait."""

    def note_node(self, name: str, node: Node | None) -> None:
        if self._vacant is not None:
            host = self._vacant.nodes.host(name)
            self._vacant.nodes.set_node(host, node)
            self._vacant.nodes.drop_if_unused(host)

    def hardest_first(self, batches: Batches) -> Batches:
        """Those with the fewest places to go come first; those that follow others, last."""
        if len(batches) < 2:
            return batches
        nodes = self._world.cluster.nodes
        return sorted(
            batches,
            key=lambda batch: (
                bool(batch[0].spec.constraints.affinity),
                copies_that_fit(nodes, batch[0].spec, when_empty=True),
            ),
        )

    def barred(self, batches: Batches) -> Blocked | None:
        """Return what would keep the gang from starting even with all the room and quota."""
        starters: dict[Quota, dict[Application, None]] = {}
        for batch in batches:
            if obstacle := self._world.placer.obstacle(batch[0]):
                return obstacle
            for tenant in dict.fromkeys(pod.owner for pod in batch):
                for quota in tenant.account.quotas if tenant.account.capped else ():
                    if quota.max_apps and tenant.app not in quota.apps:
                        apps = starters.setdefault(quota, {})
                        apps[tenant.app] = None
                        if len(quota.apps) + len(apps) > quota.max_apps:
                            return NoSlot(quota)
        return None

    def may_fit(self, batches: Batches) -> bool:
        """A quick test that spares most hopeless trials."""
        world = self._world
        if world.yielding.lesser_holders(batches[0][0]):
            return True
        nodes = world.cluster.nodes
        return all(copies_that_fit(nodes, batch[0].spec) >= len(batch) for batch in batches)

    def place_all(self, batches: Batches) -> bool:
        """Charge every pod, or none."""
        if not batches:
            return True
        if not self.may_fit(batches):
            return False
        ordered = self.hardest_first(batches)
        for tightest in (False,) if is_uniform(batches) else (False, True):
            for sequence in (ordered, ordered[::-1]) if tightest and batches[1:] else (ordered,):
                with self._world.ledger.trial() as trial:
                    if not self.place_some(sequence, tightest=tightest, give_up=True)[1]:
                        trial.commit()
                        return True
        return False

    def place_some(
        self, batches: Batches, *, tightest: bool = False, give_up: bool = False
    ) -> tuple[list[TrackedPod], list[Blocked]]:
        """Charge as many as fit. Return them, and what stopped each batch that was stopped."""
        world = self._world
        placed, stopped = [], []
        for batch in batches:
            for pod in batch:
                world.effort += 1
                blocked = world.placer.charge(
                    pod, prefer=pod.spec.nominated_node, tightest=tightest
                )
                if blocked:
                    stopped.append(blocked)
                    break
                placed.append(pod)
            if stopped and give_up:
                break
        return placed, stopped

    def reach(self, gang: Gang) -> Mask:
        """Return the nodes that any of a gang's pods could use."""
        cluster = self._world.cluster
        mask = np.zeros(cluster.nodes.size, dtype=np.bool_)
        for batch in whole_of(gang):
            mask |= Fit(cluster, batch[0].spec).passing()
        return mask

    def impossibility(self, gang: Gang) -> str:
        """Say why a gang could not start even with every other pod gone, if that is so."""
        batches = whole_of(gang)
        by_quota: dict[Quota, Totals] = {}
        for batch in batches:
            for pod in batch:
                for quota in pod.owner.account.quotas:
                    if quota.max:
                        add(by_quota.setdefault(quota, {}), pod.spec.request)
        for quota, need in by_quota.items():
            for resource, most in quota.max.items():
                if need.get(resource, 0) > most:
                    return (
                        f"it needs {resource} {format_amount(resource, need[resource])}, "
                        f"but the maximum of {quota.title} is {format_amount(resource, most)}"
                    )
        size = sum(map(len, batches))
        fitting = self._most_on_empty_nodes(batches)
        if fitting < size:
            return f"only {fitting} of its {size} members would fit even if the nodes were empty"
        return ""

    def _most_on_empty_nodes(self, batches: Batches) -> int:
        nodes = self._world.cluster.nodes
        if len(batches) == 1 and _is_solitary(batches[0][0].spec.constraints):
            return copies_that_fit(nodes, batches[0][0].spec, when_empty=True)
        ordered, size = self.hardest_first(batches), sum(map(len, batches))
        most = 0
        for sequence, tightest in ((ordered, True), (ordered, False), (ordered[::-1], True)):
            most = max(most, self._try_on_empty_nodes(sequence, tightest))
            if most == size:
                break
        return most

    def _try_on_empty_nodes(self, batches: Batches, tightest: bool) -> int:
        vacant = self._vacant_cluster()
        pods = [pod.spec for batch in batches for pod in batch]
        placed = []
        for batch in batches:
            rules = batch[0].spec.constraints
            # Affinity to a pod outside the gang, and volumes, cannot be judged on empty nodes.
            inward = all(
                any(self._world.cluster.peers.matches(term.pods, pod) for pod in pods)
                for term in rules.affinity
            )
            rules = replace(rules, claims=(), disks=(), affinity=rules.affinity if inward else ())
            for pod in batch:
                spec = replace(pod.spec, constraints=rules)
                if (host := Fit(vacant, spec).best(tightest=tightest)) is None:
                    break
                vacant.occupy(spec, host)
                placed.append((spec, host))
        for spec, host in placed:
            vacant.vacate(spec, host)
        vacant.signals.fired.clear()
        vacant.peers.tidy()
        self._world.effort += len(placed)
        return len(placed)

    def _vacant_cluster(self) -> Cluster:
        if self._vacant is None:
            self._vacant = Cluster()
            self._vacant.preferences = False
            self._vacant.order.configure(binpacking=False, weights={"cpu": 1, "memory": 1})
            for host, node in self._world.cluster.nodes:
                self.note_node(host.name, node)
        return self._vacant


def whole_of(gang: Gang) -> Batches:
    """Return all who make up a waiting gang's minimum, with room or without."""
    batches = {(each[0].spec.request, each[0].spec.constraints): [*each] for each in gang.lacking()}
    for pod in (*gang.members(), *gang.seats()):
        if pod.state in PLACED:
            batches.setdefault((pod.spec.request, pod.spec.constraints), []).append(pod)
    return list(batches.values())


def _is_solitary(rules: Constraints) -> bool:
    return not (rules.ports or rules.affinity or rules.anti_affinity or rules.spread)
