"""Finding nodes for many pods at once."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from corral.engine.filters.fit import Fit
from corral.engine.gangs.domains import Domain, copies_by_node, roomiest_domains
from corral.engine.gangs.gang import Batches, Gang
from corral.engine.nodes.cluster import Cluster
from corral.engine.nodes.table import Mask, NodeTable
from corral.engine.placer import Blocked, NoNode, NoSlot
from corral.engine.pods import PLACED, TrackedPod
from corral.engine.queues.quotas import Quota
from corral.model.constraints import Constraints
from corral.model.nodes import Node
from corral.model.pods import Pod
from corral.model.quantity import format_amount
from corral.model.resources import Totals, add

if TYPE_CHECKING:
    from corral.engine.applications import Application
    from corral.engine.world import World


def copies_that_fit(nodes: NodeTable, pod: Pod, *, when_empty: bool = False) -> int:
    return int(copies_by_node(nodes, pod, when_empty=when_empty).sum())


def need_of(batches: Batches) -> Totals:
    need: Totals = {}
    for batch in batches:
        add(need, batch[0].spec.request, len(batch))
    return need


def need_by_quota(batches: Batches) -> dict[Quota, Totals]:
    needs: dict[Quota, Totals] = {}
    for batch in batches:
        for account, count in Counter(pod.owner.account for pod in batch).items():
            for quota in account.quotas:
                if quota.max:
                    add(needs.setdefault(quota, {}), batch[0].spec.request, count)
    return needs


def quota_shortage(batches: Batches) -> str:
    for quota, need in need_by_quota(batches).items():
        for resource in quota.shortfall(need):
            return quota.describe_shortage(resource, need)
    return ""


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
        for sequence, tightest, within in self._plans(self._world.cluster, batches):
            with self._world.ledger.trial() as trial:
                _, stop = self.place_some(sequence, tightest=tightest, within=within, give_up=True)
                if not stop:
                    trial.commit()
                    return True
        return False

    def place_anew(self, gang: Gang) -> bool:
        """Charge a whole gang as if it held no room yet, or change nothing."""
        ledger = self._world.ledger
        with ledger.trial() as trial:
            for pod in gang.held():
                ledger.release(pod)
            unbound = [[pod for pod in batch if pod.host is None] for batch in whole_of(gang)]
            if placed := self.place_all([batch for batch in unbound if batch]):
                trial.commit()
        return placed

    def place_some(
        self,
        batches: Batches,
        *,
        tightest: bool = False,
        within: Domain | None = None,
        give_up: bool = False,
    ) -> tuple[list[TrackedPod], list[Blocked]]:
        """Charge as many as fit. Return them, and what stopped each batch that was stopped."""
        world = self._world
        placed: list[TrackedPod] = []
        stopped: list[Blocked] = []
        for batch in batches:
            for pod in batch:
                world.effort += 1
                if blocked := self._charge(pod, tightest, within):
                    stopped.append(blocked)
                    break
                placed.append(pod)
            if stopped and give_up:
                break
        return placed, stopped

    def domain_to_collect_in(self, gang: Gang) -> Domain | None:
        """Keep a gang from gathering room in a zone that could never hold all of it."""
        cluster = self._world.cluster
        domains = roomiest_domains(cluster, whole_of(gang), when_empty=True)
        if domains and not any(domains[0].concerns(cluster, pod.spec) for pod in gang.held()):
            return domains[0]
        return None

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
        for quota, need in need_by_quota(batches).items():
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

    def _plans(
        self, cluster: Cluster, batches: Batches
    ) -> Iterator[tuple[Batches, bool, Domain | None]]:
        """Yield the ways to try: an order, whether to pack tightly, and a domain to stay in."""
        ordered = self.hardest_first(batches)
        yield ordered, False, None
        if is_uniform(batches):
            return
        yield ordered, True, None
        if len(ordered) > 1:
            yield ordered[::-1], True, None
        for domain in roomiest_domains(cluster, batches):
            yield ordered, True, domain

    def _charge(self, pod: TrackedPod, tightest: bool, within: Domain | None) -> Blocked | None:
        world, prefer = self._world, pod.spec.nominated_node
        if within and within.concerns(world.cluster, pod.spec):
            if (host := within.host_for(world.cluster, pod.spec)) is None:
                return NoNode(Fit(world.cluster, pod.spec))
            prefer = host.name
        return world.placer.charge(pod, prefer=prefer, tightest=tightest)

    def _most_on_empty_nodes(self, batches: Batches) -> int:
        nodes = self._world.cluster.nodes
        if len(batches) == 1 and _is_solitary(batches[0][0].spec.constraints):
            return copies_that_fit(nodes, batches[0][0].spec, when_empty=True)
        most, size = 0, sum(map(len, batches))
        for plan in self._plans(self._vacant_cluster(), batches):
            most = max(most, self._try_on_empty_nodes(*plan))
            if most == size:
                break
        return most

    def _try_on_empty_nodes(self, batches: Batches, tightest: bool, within: Domain | None) -> int:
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
                if within and within.concerns(vacant, spec):
                    host = within.host_for(vacant, spec)
                else:
                    host = Fit(vacant, spec).best(tightest=tightest)
                if host is None:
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
