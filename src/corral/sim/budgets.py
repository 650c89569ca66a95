"""The disruption controller: how many evictions each budget allows, as pods come and go."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from corral.model.pods import Pod
from corral.model.policies import DisruptionBudget
from corral.sim.scenario import Budget

_WITHOUT_SCALE = ("Job", "DaemonSet", "Pod", "Node")


@dataclass(slots=True, eq=False)
class _Tally:
    budget: Budget
    healthy: int = 0
    replicas: int = 0
    """Pods of controllers that have a scale."""
    unscaled: int = 0
    correction: int | None = None
    """What the input's own status differs by, for reasons such as pods that the input lacks."""

    def spare(self) -> int:
        least, most = self.budget.min_available, self.budget.max_unavailable
        if isinstance(least, int):
            return self.healthy - least
        # The other bounds are relative to a scale, and without one nothing may be evicted.
        if self.unscaled or not self.replicas:
            return 0
        if most is not None:
            return self.healthy - max(self.replicas - _scaled(most, self.replicas), 0)
        return 0 if least is None else self.healthy - _scaled(least, self.replicas)

    def allowed(self) -> int:
        spare = self.spare()
        if self.correction is None:
            stated = self.budget.status.allowed if self.budget.has_status else max(spare, 0)
            self.correction = 0 if stated == max(spare, 0) else stated - spare
        return max(spare + self.correction, 0)


class BudgetController:
    def __init__(self, budgets: Iterable[Budget]) -> None:
        self._tallies: dict[str, list[_Tally]] = {}
        self._stale: dict[_Tally, None] = {}
        for budget in budgets:
            tally = _Tally(budget)
            self._tallies.setdefault(budget.status.namespace, []).append(tally)
            self._stale[tally] = None

    def covers(self, namespace: str) -> bool:
        return namespace in self._tallies

    def count(self, pod: Pod, owner_kind: str, sign: int) -> None:
        if pod.ended or pod.deleted_at is not None:
            return
        for tally in self._tallies[pod.namespace]:
            if tally.budget.status.selector.matches(pod.labels):
                tally.healthy += sign * (pod.node is not None and not pod.unready)
                if owner_kind in _WITHOUT_SCALE:
                    tally.unscaled += sign
                elif owner_kind:
                    tally.replicas += sign
                self._stale[tally] = None

    def statuses(self) -> Iterator[DisruptionBudget]:
        """Yield the budgets whose pods have changed since the last call."""
        while self._stale:
            tally, _ = self._stale.popitem()
            yield replace(tally.budget.status, allowed=tally.allowed(), disrupted=frozenset())


def _scaled(bound: int | str, total: int) -> int:
    return bound if isinstance(bound, int) else -(-int(bound.removesuffix("%")) * total // 100)
