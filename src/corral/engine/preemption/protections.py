"""What shields a pod from eviction, apart from its queue: opt-outs and disruption budgets."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from corral.engine.pods import TrackedPod
from corral.model.policies import DisruptionBudget

if TYPE_CHECKING:
    from corral.engine.world import World

REFUSAL_MEMORY = 30.0


class Protections:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._opted_out_classes: set[str] = set()
        self._budgets: dict[str, dict[str, DisruptionBudget]] = {}
        self._refusals: dict[TrackedPod, str] = {}

    def set_class(self, name: str, allow_preemption: bool) -> None:
        if allow_preemption == (name in self._opted_out_classes):
            self._opted_out_classes ^= {name}
            for pod in self._world.pods.values():
                if pod.submission.priority_class == name:
                    self._world.ledger.touch(pod)

    def set_budget(self, namespace: str, name: str, budget: DisruptionBudget | None) -> None:
        budgets = self._budgets.setdefault(namespace, {})
        before = budgets.pop(name, None)
        if budget is not None:
            budgets[name] = budget
        if not budgets:
            del self._budgets[namespace]
        if before is not None and budget != before:
            for pod in [each for each in self._refusals if each.spec.namespace == namespace]:
                self._forgive(pod)
            self._world.ledger.version += 1

    def note_refusal(self, pod: TrackedPod, message: str) -> None:
        self._refusals[pod] = message
        when = self._world.now + REFUSAL_MEMORY
        self._world.timers.set((self, pod), when, lambda: self._forgive(pod))

    def opted_out(self, pod: TrackedPod) -> bool:
        allows = pod.submission.allow_preemption
        if allows is None:
            return pod.submission.priority_class in self._opted_out_classes
        return not allows

    def covering(self, pod: TrackedPod) -> list[DisruptionBudget]:
        budgets = self._budgets.get(pod.spec.namespace)
        if not budgets or pod.virtual or not self._world.options.honour_budgets:
            return []
        return [each for each in budgets.values() if each.selector.matches(pod.spec.labels)]

    def spent(self, victims: Iterable[TrackedPod]) -> Counter[DisruptionBudget]:
        """Count what these evictions take from each budget that it does not show yet."""
        return Counter(
            budget
            for pod in (victims if self._budgets else ())
            for budget in self.covering(pod)
            if pod.spec.name not in budget.disrupted
        )

    def objection(self, pod: TrackedPod, spent: Counter[DisruptionBudget]) -> str:
        """Say why the cluster would refuse to evict a pod, after what has been `spent`."""
        if pod in self._refusals:
            return f"an eviction was refused ({self._refusals[pod]})"
        match self.covering(pod):
            case [budget] if spent[budget] >= budget.allowed:
                return f"disruption budget {budget.namespace}/{budget.name} allows no more"
            case [first, second, *_]:
                return f"disruption budgets {first.name} and {second.name} cover the same pod"
        return ""

    def _forgive(self, pod: TrackedPod) -> None:
        del self._refusals[pod]
        self._world.timers.cancel((self, pod))
        self._world.ledger.version += 1
