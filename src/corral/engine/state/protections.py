"""What shields a pod from eviction, apart from the laws: youth, opt-outs and budgets."""

import math
from collections import Counter
from collections.abc import Iterable

from corral.engine.reasons import BudgetsOverlap, BudgetSpent, EvictionRefused, Objection, TooYoung
from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.peers import SelectorIndex
from corral.engine.state.pods import TrackedPod, running_since
from corral.engine.state.settings import Settings
from corral.engine.state.timers import Due, Timers
from corral.model.policies import DisruptionBudget, guarding

REFUSAL_MEMORY = 30.0


def shielded_until(pod: TrackedPod) -> float:
    least = pod.owner.app.queue.properties.min_runtime
    return running_since(pod) + least if least else -math.inf


class Protections:
    def __init__(self, ledger: Ledger, settings: Settings, timers: Timers) -> None:
        self._ledger = ledger
        self._settings = settings
        self._timers = timers
        self._opted_out_classes: set[str] = set()
        self._budgets: dict[str, dict[str, DisruptionBudget]] = {}
        self._selectors: dict[str, SelectorIndex[str]] = {}
        """By namespace, the names of its budgets."""
        self.unseen: dict[TrackedPod, None] = {}
        """Victims that the watch has not yet shown as terminating."""
        self._refusals: dict[TrackedPod, str] = {}

    def set_class(self, name: str, allow_preemption: bool, pods: Iterable[TrackedPod]) -> None:
        if allow_preemption == (name in self._opted_out_classes):
            self._opted_out_classes ^= {name}
            for pod in pods:
                if pod.submission.priority_class == name:
                    self._ledger.touch(pod)

    def set_budget(self, namespace: str, name: str, budget: DisruptionBudget | None) -> None:
        budgets = self._budgets.setdefault(namespace, {})
        selectors = self._selectors.setdefault(namespace, SelectorIndex())
        if (before := budgets.pop(name, None)) is not None:
            selectors.remove(name)
        if budget is not None:
            budgets[name] = budget
            selectors.add(name, budget.selector)
        if not budgets:
            del self._budgets[namespace], self._selectors[namespace]
        if before is not None and budget != before:
            for pod in [each for each in self._refusals if each.spec.namespace == namespace]:
                self.forgive(pod)
            self._ledger.version += 1

    def note_refusal(self, pod: TrackedPod, message: str) -> None:
        self._refusals[pod] = message
        self._timers.set(Due.REFUSAL_FORGOTTEN, pod, self._timers.now + REFUSAL_MEMORY)

    @property
    def now(self) -> float:
        return self._timers.now

    def youth(self, pod: TrackedPod) -> TooYoung | None:
        """Object if a pod has not had its minimum run time."""
        if (until := shielded_until(pod)) <= self.now:
            return None
        self.note_shield(until)
        return TooYoung(pod.owner.app.queue.title, until)

    def note_shield(self, until: float) -> None:
        """Have whoever a shield has stopped try again when it ends."""
        if until < (self._timers.when(Due.SHIELD_ENDS, None) or math.inf):
            self._timers.set(Due.SHIELD_ENDS, None, until)

    def end_shield(self, _: None) -> None:
        self._ledger.version += 1  # Preemptors and quota enforcement both watch this.

    def opted_out(self, pod: TrackedPod) -> bool:
        allows = pod.submission.allow_preemption
        if allows is None:
            return pod.submission.priority_class in self._opted_out_classes
        return not allows

    def covering(self, pod: TrackedPod) -> list[DisruptionBudget]:
        budgets = self._budgets.get(pod.spec.namespace)
        if not budgets or pod.virtual or not self._settings.options.honour_budgets:
            return []
        names = sorted(self._selectors[pod.spec.namespace].candidates(pod.spec.labels))
        return guarding(pod.spec, map(budgets.__getitem__, names))

    def spending(self, victim: TrackedPod) -> list[DisruptionBudget]:
        """Return the budgets that an eviction takes from, and that do not show it yet."""
        return [it for it in self.covering(victim) if victim.spec.name not in it.disrupted]

    def spent(self, victims: Iterable[TrackedPod]) -> dict[DisruptionBudget, int]:
        budgets = (it for pod in (victims if self._budgets else ()) for it in self.spending(pod))
        return dict(Counter(budgets))

    def objection(self, pod: TrackedPod, spent: dict[DisruptionBudget, int]) -> Objection | None:
        """Say why the cluster would refuse to evict a pod, after what has been `spent`."""
        if pod in self._refusals:
            return EvictionRefused(self._refusals[pod])
        match self.covering(pod):
            case [budget] if spent.get(budget, 0) >= budget.allowed:
                return BudgetSpent(budget.namespace, budget.name)
            case [first, second, *_]:
                return BudgetsOverlap(first.name, second.name)
        return None

    def forgive(self, pod: TrackedPod) -> None:
        del self._refusals[pod]
        self._timers.cancel(Due.REFUSAL_FORGOTTEN, pod)
        self._ledger.version += 1
