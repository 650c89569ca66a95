"""The pods that hold room, as columns, to find the nodes that are worth a trial.

This only orders and prunes. Whatever it suggests, `victim_search.py` proves on the ledger.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from corral.engine.plan.shortlist import Price, Prospect
from corral.engine.plan.victims import (
    GANG_CORE,
    fixed_tier,
    is_candidate,
    role_of,
)
from corral.engine.reasons import Law, TooYoung
from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.fit import Fit
from corral.engine.state.gangs import Role
from corral.engine.state.holds import is_holding
from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.table import Column, Mask, NodeTable
from corral.engine.state.nodes.tally import Counts
from corral.engine.state.pods import TrackedPod, running_since
from corral.engine.state.protections import Protections
from corral.engine.state.queues.queue import Queue
from corral.model.resources import Amounts

_UNUSED, _FREE = 0, 1
"""The first two classes: empty slots, and pods whose room costs no eviction."""
FREE_TIER = -1
_MAX_TIERS = 12


class Opening(NamedTuple):
    """What may be taken from one leaf."""

    highest_priority: float
    spare: Amounts


class VictimTable:
    def __init__(self, nodes: NodeTable, ledger: Ledger, protections: Protections) -> None:
        self._nodes = nodes
        self._ledger = ledger
        self._protections = protections
        self._slots: dict[TrackedPod, int] = {}
        self._pods: list[TrackedPod | None] = []
        self._spare_slots: list[int] = []
        self._class_codes: dict[tuple[Queue, Role | None], int] = {}
        self._classes: NDArray[np.intp] = np.zeros(0, dtype=np.intp)
        self._rows: NDArray[np.intp] = np.zeros(0, dtype=np.intp)
        self._tiers: Column = np.zeros(0, dtype=np.int64)
        self._starts: Counts = np.zeros(0)
        self._requests: dict[str, Counts] = {}
        self._class_limit = 16

    @property
    def leaves(self) -> list[Queue]:
        return list(dict.fromkeys(queue for queue, _ in self._class_codes))

    def catch_up(self, limit: int | None = None) -> bool:
        """Record the changes in the ledger. Return whether any are left."""
        if self._ledger.touched is None:  # A cluster without guarantees never pays for the table.
            hosts = self._nodes.hosts.values()
            self._ledger.touched = {pod: None for host in hosts for pod in host.pods}
        touched = self._ledger.touched
        for _ in range(min(len(touched), limit or len(touched))):
            self._record(touched.popitem()[0])
        if len(self._class_codes) > self._class_limit:
            self._forget_unused_classes()
        return bool(touched)

    def prospects(self, fit: Fit, openings: dict[Queue, Opening]) -> Iterator[Prospect]:
        """Yield the hosts where evictions might make room, the cheapest-looking first."""
        nodes, request = self._nodes, fit.pod.request
        slots, tiers = self._eligible(openings)
        untried = fit.passing(EvictionHelps.NEVER)
        short = {
            name: amount - nodes.free(name).astype(np.float64) for name, amount in request.items()
        }
        short = {name: gaps for name, gaps in short.items() if (gaps[untried] > 0).any()}
        self._rule_out_by_guarantees(untried, short, openings, slots[tiers == FREE_TIER])
        freed = {name: np.zeros(nodes.size) for name in short}
        largest = {name: np.zeros(nodes.size) for name in short}
        previous = FREE_TIER - 1
        for tier in _levels(tiers):
            is_joining = (tiers > previous) & (tiers <= tier)
            joining = slots[is_joining]
            rows, ready, fewest = self._rows[joining], untried.copy(), np.zeros(nodes.size)
            for name, gaps in short.items():
                amounts = self._column(name)[joining]
                gained = np.bincount(rows, amounts, nodes.size)
                if tier == FREE_TIER:
                    gaps -= gained
                else:
                    freed[name] += gained
                    np.maximum.at(largest[name], rows, amounts)
                    np.maximum(fewest, np.ceil(gaps / np.maximum(largest[name], 1)), out=fewest)
                ready &= freed[name] >= gaps
            untried &= ~ready
            found = ready.nonzero()[0]
            lowest = int(tiers[is_joining].min(initial=tier))
            for row in found[fewest[found].argsort(kind="stable")].tolist():
                yield Prospect(nodes.rows[row], Price(lowest, fewest[row]))
            previous = tier

    def evictable(self, openings: dict[Queue, Opening], resource: str) -> Counts:
        """Return the most that evictions could free on each node."""
        slots, _ = self._eligible(openings)
        sums = np.bincount(self._rows[slots], self._column(resource)[slots], self._nodes.size)
        return sums.astype(float, copy=False)

    def by_tier(
        self, openings: dict[Queue, Opening], request: Amounts
    ) -> Iterator[dict[str, Counts]]:
        """Yield what could be freed on each node: at no cost, and then with dearer victims."""
        slots, tiers = self._eligible(openings)
        for tier in _levels(tiers):
            rows = self._rows[some := slots[tiers <= tier]]
            yield {
                it: np.bincount(rows, self._column(it)[some], self._nodes.size).astype(float)
                for it in request
            }

    def cheapest(self, openings: dict[Queue, Opening]) -> list[TrackedPod]:
        """Return the candidates on all nodes, in order of tier."""
        slots, tiers = self._eligible(openings)
        order = tiers.argsort(kind="stable")
        pods = map(self._pods.__getitem__, slots[order[tiers[order] != FREE_TIER]].tolist())
        return list(filter(None, pods))

    def shields(self, fit: Fit, openings: dict[Queue, Opening]) -> Iterator[Law]:
        """Yield the laws by which `prospects` passes over pods on the nodes that could do."""
        usable = fit.passing(EvictionHelps.NEVER)

        def reach(openings: dict[Queue, Opening]) -> int:
            return int(np.count_nonzero(usable[self._rows[self._eligible(openings)[0]]]))

        lawful = reach(openings)
        if lawful < reach({leaf: Opening(np.inf, it.spare) for leaf, it in openings.items()}):
            yield Law.HIGHER_PRIORITY
        if any(each.spare for each in openings.values()):
            unguarded = {leaf: Opening(it.highest_priority, {}) for leaf, it in openings.items()}
            if lawful < reach(unguarded) or (
                any(self.prospects(fit, unguarded)) and not any(self.prospects(fit, openings))
            ):
                yield Law.WOULD_FALL_BELOW

    def oldest_shielded(self, fit: Fit, openings: dict[Queue, Opening]) -> TooYoung | None:
        """Of the pods that only their youth protects, name the first to lose that."""
        if (ends := self._shield_ends(openings)) is None:
            return None
        slots, _ = self._lawful(openings)
        is_usable = fit.passing(EvictionHelps.NEVER)[self._rows[slots]]
        slots = slots[is_usable & (ends[slots] > self._protections.now)]
        pod = self._pods[slots[ends[slots].argmin()]] if len(slots) else None
        return self._protections.youth(pod) if pod else None

    def _shield_ends(self, openings: dict[Queue, Opening]) -> Counts | None:
        if not any(queue.properties.min_runtime for queue in openings):
            return None
        least = np.full(len(self._class_codes) + 2, -np.inf)
        for (queue, _), code in self._class_codes.items():
            least[code] = queue.properties.min_runtime or -np.inf
        ends: Counts = self._starts + least[self._classes]
        return ends

    def _eligible(self, openings: dict[Queue, Opening]) -> tuple[NDArray[np.intp], Column]:
        slots, tiers = self._lawful(openings)
        if (ends := self._shield_ends(openings)) is None:
            return slots, tiers
        is_young = ends[slots] > self._protections.now
        self._protections.note_shield(float(ends[slots[is_young]].min(initial=np.inf)))
        return slots[~is_young], tiers[~is_young]

    def _lawful(self, openings: dict[Queue, Opening]) -> tuple[NDArray[np.intp], Column]:
        size = len(self._class_codes) + 2
        highest = np.full(size, -1, dtype=np.int64)
        highest[_FREE] = 2**32
        surcharge = np.zeros(size, dtype=np.int64)
        spare: dict[str, Counts] = {}
        for (queue, role), code in self._class_codes.items():
            if (opening := openings.get(queue)) is not None:
                highest[code] = min(opening.highest_priority + 2**31, 2**32)
                if role and role.surplus <= 0 and not role.gang.is_broken:
                    surcharge[code] = GANG_CORE
                for name, amount in opening.spare.items():
                    spare.setdefault(name, np.full(size, np.inf))[code] = amount
        eligible = (self._tiers & 2**32 - 1) <= highest[self._classes]
        for name, amounts in spare.items():
            eligible &= self._column(name) <= amounts[self._classes]
        slots = eligible.nonzero()[0]
        tiers = self._tiers[slots]
        return slots, tiers | surcharge[self._classes[slots]] if surcharge.any() else tiers

    def _rule_out_by_guarantees(
        self,
        untried: Mask,
        short: dict[str, Counts],
        openings: dict[Queue, Opening],
        free_slots: NDArray[np.intp],
    ) -> None:
        """No node can gain more than all the queues together have to spare."""
        for name, gaps in short.items():
            most = sum(opening.spare.get(name, np.inf) for opening in openings.values())
            if most < np.inf:
                amounts = self._column(name)[free_slots]
                untried &= gaps <= most + np.bincount(self._rows[free_slots], amounts, len(gaps))

    def _column(self, resource: str) -> Counts:
        """Only a resource of some recorded pod's node has a column that is kept."""
        column = self._requests.get(resource)
        return np.zeros(len(self._rows)) if column is None else column

    def _record(self, pod: TrackedPod) -> None:
        if is_candidate(pod):
            key = (pod.owner.app.queue, role_of(pod))
            code = self._class_codes.setdefault(key, len(self._class_codes) + 2)
            tier = fixed_tier(self._protections, pod)
        elif pod.host is not None and (pod.will_leave or (pod.room_only and is_holding(pod))):
            code, tier = _FREE, FREE_TIER
        else:
            if (slot := self._slots.pop(pod, None)) is not None:
                self._classes[slot], self._pods[slot] = _UNUSED, None
                self._spare_slots.append(slot)
            return
        slot = self._slots.get(pod)
        if slot is None:
            slot = self._slots[pod] = self._new_slot()
        self._pods[slot], self._starts[slot] = pod, running_since(pod)
        self._classes[slot], self._rows[slot], self._tiers[slot] = code, pod.place.row, tier
        request = pod.spec.request
        for resource in request:
            if resource not in self._requests and resource in pod.place.allocatable:
                self._requests[resource] = self._column(resource)
        for resource, column in self._requests.items():
            column[slot] = request.get(resource, 0)

    def _new_slot(self) -> int:
        if self._spare_slots:
            return self._spare_slots.pop()
        self._pods.append(None)
        if len(self._pods) > len(self._rows):
            extra = (0, len(self._rows) // 8 + 16)
            self._classes, self._rows = np.pad(self._classes, extra), np.pad(self._rows, extra)
            self._tiers, self._starts = np.pad(self._tiers, extra), np.pad(self._starts, extra)
            self._requests = {name: np.pad(each, extra) for name, each in self._requests.items()}
        return len(self._pods) - 1

    def _forget_unused_classes(self) -> None:
        in_use = np.bincount(self._classes, minlength=len(self._class_codes) + 2) > 0
        in_use[:2] = True
        renumbered = np.cumsum(in_use) - 1
        self._classes = renumbered[self._classes]
        self._class_codes = {
            key: int(renumbered[code]) for key, code in self._class_codes.items() if in_use[code]
        }
        self._class_limit = 2 * len(self._class_codes) + 16


def _levels(tiers: Column) -> list[int]:
    """Return the tiers to step through. Where there are many, neighbours are taken together."""
    ordered = np.sort(tiers)  # The first call of `np.unique` would spend 20 ms on imports.
    levels = ordered[np.diff(ordered, prepend=FREE_TIER) > 0].tolist()
    stride = len(levels) // _MAX_TIERS + 1
    return [FREE_TIER, *levels[::-stride][::-1]]
