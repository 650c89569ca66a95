"""Where the pods are that affinity and spread rules ask about.

Two kinds of count are kept up to date as pods come and go, so that no decision scans pods:

- a `MatchCount` counts the pods that match a query, for an incoming pod's own rules;
- a `TermCount` counts the pods that *have* a term, which binds incoming pods that match it.

A term count lasts as long as some placed pod has its term. A match count is made on first use, and
dropped when no parked pod listens to it and it is empty or has not been used for long.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from corral.engine.state.nodes.tally import Tally
from corral.engine.state.signals import Change, Signals, Topic
from corral.model.constraints import AffinityTerm, PodQuery
from corral.model.pods import Pod
from corral.model.selectors import NOTHING, Operator, Requirement, Selector
from corral.model.values import EMPTY, Labels

T = TypeVar("T", bound=Hashable)

MAX_IDLE_COUNTS = 256


class MatchCount(Tally):
    """The pods that match all of some queries."""

    __slots__ = ("fell", "live_only", "queries", "rose")

    def __init__(self, queries: tuple[PodQuery, ...], live_only: bool) -> None:
        super().__init__()
        self.queries = queries
        self.live_only = live_only
        self.rose: Topic = object()
        self.fell: Topic = object()


class TermCount(Tally):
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
        self.match_counts: dict[tuple[tuple[PodQuery, ...], bool], MatchCount] = {}
        self._count_index: SelectorIndex[MatchCount] = SelectorIndex()
        self.term_counts: dict[tuple[AffinityTerm, int], TermCount] = {}
        self._term_index: SelectorIndex[TermCount] = SelectorIndex()
        self._churn = 0
        self._topics_heard = 0

    def matches(self, query: PodQuery, pod: Pod) -> bool:
        return (
            pod.namespace in query.namespaces
            or query.namespace_selector.matches(self._namespace_labels.get(pod.namespace, EMPTY))
        ) and query.selector.matches(pod.labels)

    def count(self, queries: tuple[PodQuery, ...], *, live_only: bool = False) -> MatchCount:
        """Count the pods that match all `queries`. `live_only` leaves out terminating ones."""
        key = (queries, live_only)
        matches = self.match_counts.pop(key, None)
        if matches is None:
            matches = MatchCount(queries, live_only)
            self._fill(matches, self._possible_matches(queries[0].selector))
            self._count_index.add(matches, queries[0].selector)
            self._churn += 1
        self.match_counts[key] = matches  # Last, as the most recently used.
        return matches

    def terms_against(self, pod: Pod) -> list[TermCount]:
        """Return the terms of placed pods that match `pod`."""
        if not self.term_counts:
            return []
        candidates = self._term_index.candidates(pod.labels)
        return [owners for owners in candidates if self.matches(owners.term.pods, pod)]

    def likeness(self, pod: Pod) -> Hashable:
        """Return all that a pod's labels and namespace contribute to its verdicts.

        Pods with equal constraints and an equal likeness are refused by the same nodes, so
        a label that no rule reads, such as a Job's index, does not set them apart.
        """
        rules = pod.constraints
        if not (self.term_counts or rules.affinity or rules.spread):
            return None
        repelling = frozenset(each.term for each in self.terms_against(pod) if not each.weight)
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
        for matches in list(self.match_counts.values()):
            if any(query.namespace_selector != NOTHING for query in matches.queries):
                self._drop(matches)
        self._signals.fire(Change.NAMESPACE_LABELS)

    def tidy(self) -> None:
        """Drop unused match counts. They are scanned only after about as many changes."""
        listeners = self._signals.listeners
        # A deleted waiting pod can leave counts unused, and only the listeners show that it left.
        self._churn += max(self._topics_heard - len(listeners), 0)
        self._topics_heard = len(listeners)
        if not self.match_counts or 2 * self._churn < len(self.match_counts):
            return
        self._churn = 0
        kept = 0
        for matches in reversed(list(self.match_counts.values())):
            if matches.rose not in listeners and matches.fell not in listeners:
                kept += bool(matches.counts)
                if not matches.counts or kept > MAX_IDLE_COUNTS:
                    self._drop(matches)

    def check_invariants(self, placed: list[tuple[Pod, int]]) -> None:
        assert self._pods == {pod.uid: (pod, row) for pod, row in placed}
        for matches in self.match_counts.values():
            recount = MatchCount(matches.queries, matches.live_only)
            self._fill(recount, placed)
            size = max(recount.counts, default=0) + 1
            assert matches.counts == recount.counts
            assert (matches.by_node(size) == recount.by_node(size)).all()
        term_counts: dict[tuple[AffinityTerm, int], Tally] = {}
        for pod, row in placed:
            for key in _terms(pod):
                term_counts.setdefault(key, Tally()).add(row, 1)
        assert {key: each.counts for key, each in self.term_counts.items()} == {
            key: each.counts for key, each in term_counts.items()
        }

    def _shift(self, pod: Pod, row: int, sign: int) -> None:
        if self.match_counts:
            for matches in self._count_index.candidates(pod.labels):
                if self._is_counted(matches, pod):
                    matches.add(row, sign)
                    self._signals.fire(matches.rose if sign > 0 else matches.fell)
        if pod.constraints.anti_affinity or pod.constraints.preferences:
            for key in _terms(pod):
                self._shift_term(key, row, sign)

    def _shift_term(self, key: tuple[AffinityTerm, int], row: int, sign: int) -> None:
        owners = self.term_counts.get(key)
        if owners is None:
            owners = self.term_counts[key] = TermCount(*key)
            self._term_index.add(owners, owners.term.pods.selector)
        owners.add(row, sign)
        if sign < 0:
            self._signals.fire(owners.term)
        if not owners.counts:
            del self.term_counts[key]
            self._term_index.remove(owners)

    def _is_counted(self, matches: MatchCount, pod: Pod) -> bool:
        if matches.live_only and pod.deleted_at is not None:
            return False
        return all(self.matches(query, pod) for query in matches.queries)

    def _fill(self, matches: MatchCount, placed: Iterable[tuple[Pod, int]]) -> None:
        verdicts: dict[object, bool] = {}  # The pods of a job share one object for their labels.
        for pod, row in placed:
            if (key := (id(pod.labels), pod.namespace, pod.deleted_at)) not in verdicts:
                verdicts[key] = self._is_counted(matches, pod)
            if verdicts[key]:
                matches.add(row, 1)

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

    def _drop(self, matches: MatchCount) -> None:
        del self.match_counts[matches.queries, matches.live_only]
        self._count_index.remove(matches)


def _terms(pod: Pod) -> Iterator[tuple[AffinityTerm, int]]:
    for term in pod.constraints.anti_affinity:
        yield term, 0
    if pod.constraints.preferences:
        for weight, term in pod.constraints.preferences.pods:
            if weight:
                yield term, weight
