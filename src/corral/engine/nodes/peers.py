"""Where the pods are that affinity and spread rules ask about.

Two kinds of count are kept up to date as pods come and go, so that no decision scans pods:

- a `Census` counts the pods that match a query, for an incoming pod's own rules;
- a `Stance` counts the pods that *have* a term, which binds incoming pods that match it.

A stance lasts as long as some placed pod has its term. A census is made on first use, and
dropped when no parked pod listens to it and it is empty or has not been used for long.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from corral.engine.nodes.tally import Tally
from corral.engine.signals import Change, Signals, Topic
from corral.model.constraints import AffinityTerm, PodQuery
from corral.model.pods import Pod
from corral.model.selectors import NOTHING, Operator, Requirement, Selector
from corral.model.values import EMPTY, Labels

T = TypeVar("T", bound=Hashable)

MAX_IDLE_CENSUSES = 256


class Census(Tally):
    """The pods that match all of some queries."""

    __slots__ = ("fell", "live_only", "queries", "rose")

    def __init__(self, queries: tuple[PodQuery, ...], live_only: bool) -> None:
        super().__init__()
        self.queries = queries
        self.live_only = live_only
        self.rose: Topic = object()
        self.fell: Topic = object()


class Stance(Tally):
    """The pods that have a term: required anti-affinity if `weight` is 0, else a preference.

    The term, as a topic, means that one of them left.
    """

    __slots__ = ("term", "weight")

    def __init__(self, term: AffinityTerm, weight: int) -> None:
        super().__init__()
        self.term = term
        self.weight = weight


class SelectorIndex(Generic[T]):
    """Finds the few selectors that could match some labels, by one label that each requires."""

    def __init__(self) -> None:
        self._anchors: dict[T, Requirement] = {}
        self._anchored: dict[tuple[str, str], dict[T, None]] = {}
        self._loose: dict[T, None] = {}

    def add(self, item: T, selector: Selector) -> None:
        anchor = rarest(selector, self._anchored)
        if anchor is None:
            self._loose[item] = None
            return
        self._anchors[item] = anchor
        for value in anchor.values:
            self._anchored.setdefault((anchor.key, value), {})[item] = None

    def remove(self, item: T) -> None:
        anchor = self._anchors.pop(item, None)
        if anchor is None:
            del self._loose[item]
            return
        for value in set(anchor.values):
            _unfile(self._anchored, (anchor.key, value), item)

    def candidates(self, labels: Labels) -> Iterator[T]:
        yield from self._loose
        for label in labels.items():
            if label in self._anchored:
                yield from self._anchored[label]


def rarest(
    selector: Selector, index: Mapping[tuple[str, str], Mapping[T, object]]
) -> Requirement | None:
    """Return the `In` requirement under whose labels the least is filed."""
    return min(
        (each for each in selector.requirements if each.operator is Operator.IN),
        key=lambda each: sum(len(index.get((each.key, value), ())) for value in each.values),
        default=None,
    )


def _unfile(index: dict[tuple[str, str], dict[T, None]], label: tuple[str, str], item: T) -> None:
    items = index[label]
    del items[item]
    if not items:
        del index[label]


class Peers:
    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._namespace_labels: dict[str, Labels] = {}
        self._pods: dict[str, tuple[Pod, int]] = {}
        self._by_label: dict[tuple[str, str], dict[str, None]] | None = None
        """Uids. A cluster in which no pod asks about others never pays for this."""
        self.censuses: dict[tuple[tuple[PodQuery, ...], bool], Census] = {}
        self._census_index: SelectorIndex[Census] = SelectorIndex()
        self.stances: dict[tuple[AffinityTerm, int], Stance] = {}
        self._stance_index: SelectorIndex[Stance] = SelectorIndex()
        self._churn = 0
        self._topics_heard = 0

    def matches(self, query: PodQuery, pod: Pod) -> bool:
        return (
            pod.namespace in query.namespaces
            or query.namespace_selector.matches(self._namespace_labels.get(pod.namespace, EMPTY))
        ) and query.selector.matches(pod.labels)

    def census(self, queries: tuple[PodQuery, ...], *, live_only: bool = False) -> Census:
        """Count the pods that match all `queries`. `live_only` leaves out terminating ones."""
        key = (queries, live_only)
        census = self.censuses.pop(key, None)
        if census is None:
            census = Census(queries, live_only)
            self._count(census, self._possible_matches(queries[0].selector))
            self._census_index.add(census, queries[0].selector)
            self._churn += 1
        self.censuses[key] = census  # Last, as the most recently used.
        return census

    def stances_on(self, pod: Pod) -> list[Stance]:
        """Return the terms of placed pods that match `pod`."""
        if not self.stances:
            return []
        candidates = self._stance_index.candidates(pod.labels)
        return [stance for stance in candidates if self.matches(stance.term.pods, pod)]

    def likeness(self, pod: Pod) -> Hashable:
        """Return all that a pod's labels and namespace contribute to its verdicts.

        Pods with equal constraints and an equal likeness are refused by the same nodes, so
        a label that no rule reads, such as a Job's index, does not set them apart.
        """
        rules = pod.constraints
        if not (self.stances or rules.affinity or rules.spread):
            return None
        repelling = frozenset(each.term for each in self.stances_on(pod) if not each.weight)
        if not (repelling or rules.affinity or rules.spread):
            return None
        selectors = [term.pods.selector for term in rules.affinity]
        selectors += [spread.selector for spread in rules.spread]
        return pod.namespace, repelling, tuple(each.matches(pod.labels) for each in selectors)

    def add(self, pod: Pod, row: int) -> None:
        self._pods[pod.uid] = (pod, row)
        if self._by_label is not None:
            for label in pod.labels.items():
                self._by_label.setdefault(label, {})[pod.uid] = None
        self._shift(pod, row, 1)

    def remove(self, uid: str) -> None:
        pod, row = self._pods.pop(uid)
        if self._by_label is not None:
            for label in pod.labels.items():
                _unfile(self._by_label, label, uid)
        self._shift(pod, row, -1)
        self._churn += 1

    def refresh(self, pod: Pod) -> None:
        """Swap in a newer version of a pod that every rule judges alike."""
        self._pods[pod.uid] = (pod, self._pods[pod.uid][1])

    def label_namespace(self, name: str, labels: Labels) -> None:
        if labels == self._namespace_labels.get(name, EMPTY):
            return
        if labels:
            self._namespace_labels[name] = labels
        else:
            del self._namespace_labels[name]
        for census in list(self.censuses.values()):
            if any(query.namespace_selector != NOTHING for query in census.queries):
                self._drop(census)
        self._signals.fire(Change.NAMESPACE_LABELS)

    def tidy(self) -> None:
        """Drop idle censuses, once enough has happened to pay for the look."""
        listeners = self._signals.listeners
        # A parked pod that leaves was never placed. All that shows is its topics falling silent.
        self._churn += max(self._topics_heard - len(listeners), 0)
        self._topics_heard = len(listeners)
        if not self.censuses or 2 * self._churn < len(self.censuses):
            return
        self._churn = 0
        kept = 0
        for census in reversed(list(self.censuses.values())):
            if census.rose not in listeners and census.fell not in listeners:
                kept += bool(census.counts)
                if not census.counts or kept > MAX_IDLE_CENSUSES:
                    self._drop(census)

    def check_invariants(self, placed: list[tuple[Pod, int]]) -> None:
        assert self._pods == {pod.uid: (pod, row) for pod, row in placed}
        for census in self.censuses.values():
            recount = Census(census.queries, census.live_only)
            self._count(recount, placed)
            size = max(recount.counts, default=0) + 1
            assert census.counts == recount.counts
            assert (census.by_node(size) == recount.by_node(size)).all()
        stances: dict[tuple[AffinityTerm, int], Tally] = {}
        for pod, row in placed:
            for key in _terms(pod):
                stances.setdefault(key, Tally()).add(row, 1)
        assert {key: each.counts for key, each in self.stances.items()} == {
            key: each.counts for key, each in stances.items()
        }

    def _shift(self, pod: Pod, row: int, sign: int) -> None:
        if self.censuses:
            for census in self._census_index.candidates(pod.labels):
                if self._counts(census, pod):
                    census.add(row, sign)
                    self._signals.fire(census.rose if sign > 0 else census.fell)
        if pod.constraints.anti_affinity or pod.constraints.preferences:
            for key in _terms(pod):
                self._shift_stance(key, row, sign)

    def _shift_stance(self, key: tuple[AffinityTerm, int], row: int, sign: int) -> None:
        stance = self.stances.get(key)
        if stance is None:
            stance = self.stances[key] = Stance(*key)
            self._stance_index.add(stance, stance.term.pods.selector)
        stance.add(row, sign)
        if sign < 0:
            self._signals.fire(stance.term)
        if not stance.counts:
            del self.stances[key]
            self._stance_index.remove(stance)

    def _counts(self, census: Census, pod: Pod) -> bool:
        if census.live_only and pod.deleted_at is not None:
            return False
        return all(self.matches(query, pod) for query in census.queries)

    def _count(self, census: Census, placed: Iterable[tuple[Pod, int]]) -> None:
        for pod, row in placed:
            if self._counts(census, pod):
                census.add(row, 1)

    def _possible_matches(self, selector: Selector) -> Iterable[tuple[Pod, int]]:
        if self._by_label is None:
            self._by_label = {}
            for uid, (pod, _) in self._pods.items():
                for label in pod.labels.items():
                    self._by_label.setdefault(label, {})[uid] = None
        anchor = rarest(selector, self._by_label)
        if anchor is None:
            return self._pods.values()
        return [
            self._pods[uid]
            for value in dict.fromkeys(anchor.values)
            for uid in self._by_label.get((anchor.key, value), ())
        ]

    def _drop(self, census: Census) -> None:
        del self.censuses[census.queries, census.live_only]
        self._census_index.remove(census)


def _terms(pod: Pod) -> Iterator[tuple[AffinityTerm, int]]:
    for term in pod.constraints.anti_affinity:
        yield term, 0
    if pod.constraints.preferences:
        for weight, term in pod.constraints.preferences.pods:
            if weight:
                yield term, weight
