"""After any sequence of changes, what is kept incrementally equals what a recount gives.

The harness recounts after each step. Here the verdicts are also held to a naive oracle, and no
pod may be left waiting that the oracle could place.
"""

import os
import random
from itertools import count

import pytest

from corral.engine.rules.fit import Fit
from corral.engine.state.nodes import peers, tally
from corral.model.constraints import (
    AffinityTerm,
    Constraints,
    HostPort,
    NodeRules,
    PodQuery,
    Preferences,
    Spread,
)
from corral.model.nodes import Taint, Toleration
from corral.model.selectors import EVERYTHING, NOTHING
from corral.model.values import FrozenMap
from tests.engine.filters.rules import where
from tests.engine.harness import Harness, queue, tree
from tests.engine.nodes.oracle import Oracle

SEEDS = int(os.environ.get("CORRAL_TEST_SEEDS", "20"))
CHANGES = 80
NODES = [f"n{number}" for number in range(6)]
NAMESPACES = ("team", "team", "other")
NODE_LABELS = {"zone": "abc", "disk": "sh"}
POD_LABELS = {"app": "wd", "tier": "fb"}
NAMESPACE_LABELS = {"stage": "pt"}


class Churn(random.Random):
    def start(self, harness):
        self.harness = harness
        self.namespace_labels = {}
        self.serials = count()
        # Few shapes, so that pods with different labels share a lane.
        self.shapes = [Constraints(), *(self.constraints() for _ in range(6))]
        for name in NODES[:4]:
            self.set_node(name)
        for name in NAMESPACES:
            harness.namespace(name)

    def change(self):
        harness, roll = self.harness, self.random()
        pod = self.choice(harness.live() or [None])
        if roll < 0.4 or pod is None:
            self.add_pods()
        elif roll < 0.52:
            harness.delete(pod.name)
        elif roll < 0.56:
            harness.finish(pod.name)
        elif roll < 0.68:
            harness.change(pod.name, labels=self.labels(POD_LABELS))
        elif roll < 0.85:
            self.set_node(self.choice(NODES))
        elif roll < 0.9 and harness.cluster.nodes:
            harness.cluster.remove_node(self.choice(list(harness.cluster.nodes)))
        else:
            name = self.choice(NAMESPACES)
            self.namespace_labels[name] = self.labels(NAMESPACE_LABELS)
            harness.namespace(name, labels=self.namespace_labels[name])

    def set_node(self, name):
        """Change one thing at a time, so that no signal covers for another."""
        fresh = {
            "labels": self.labels(NODE_LABELS),
            "taints": self.perhaps(0.3, lambda: Taint("spot")),
            "cordoned": self.random() < 0.15,
            "cpu": self.choice((1, 4, 8)),
        }
        if old := self.harness.cluster.nodes.get(name):
            kept = {"labels": old.labels, "taints": old.taints, "cordoned": old.cordoned}
            key = self.choice(("labels", *fresh))
            fresh = kept | {"cpu": old.allocatable["cpu"] // 1000, key: fresh[key]}
        self.harness.node(name, **fresh)

    def add_pods(self):
        constraints = self.choice(self.shapes)
        bound = {"node": self.choice(NODES), "foreign": True} if self.random() < 0.25 else {}
        for _ in range(1 if bound else self.randint(1, 3)):
            self.harness.pod(
                f"pod-{next(self.serials)}",
                cpu=0 if bound else self.choice((0, 1, 1)),
                namespace=self.choice(NAMESPACES),
                queue="root.default",
                labels=self.labels(POD_LABELS),
                constraints=constraints,
                grace=self.choice((0, 20)),
                **bound,
            )

    def perhaps(self, probability, make):
        made = [make() for _ in range(self.choice((1, 1, 2)))]
        return tuple(dict.fromkeys(made)) if self.random() < probability else ()

    def labels(self, vocabulary):
        return FrozenMap({k: self.choice(v) for k, v in vocabulary.items() if self.random() < 0.85})

    def selector(self, vocabulary):
        key = self.choice(list(vocabulary))
        value = self.choice(vocabulary[key])
        exact = [where(key, "In", value)] * 4
        loose = [where(key, "In", *vocabulary[key]), where(key, "NotIn", value)]
        return self.choice([*exact, *loose, where(key, "Exists"), EVERYTHING])

    def term(self):
        scope = ((self.choice(NAMESPACES),), NOTHING)
        if self.random() < 0.4:
            scope = ((), self.selector(NAMESPACE_LABELS))
        query = PodQuery(self.selector(POD_LABELS), *scope)
        return AffinityTerm(query, self.choice(("host", "zone")))

    def spread(self):
        policies = self.random() < 0.6, self.random() < 0.5
        key, min_domains = self.choice(("host", "zone")), self.choice((1, 1, 3))
        return Spread(self.selector(POD_LABELS), key, 1, min_domains, *policies)

    def constraints(self):
        addresses = ("0.0.0.0", "127.0.0.1", "127.0.0.2")
        wishes = self.perhaps(0.2, lambda: (self.choice((-5, 5)), self.term()))
        return Constraints(
            node_rules=NodeRules(
                selector=self.selector(NODE_LABELS) if self.random() < 0.2 else EVERYTHING,
                affinity=self.perhaps(0.2, lambda: self.selector(NODE_LABELS)) or None,
                tolerations=self.perhaps(0.3, lambda: Toleration("spot")),
            ),
            ports=self.perhaps(0.15, lambda: HostPort(80, "TCP", self.choice(addresses))),
            affinity=self.perhaps(0.3, self.term),
            anti_affinity=self.perhaps(0.3, self.term),
            spread=self.perhaps(0.35, self.spread),
            preferences=Preferences(pods=wishes) if wishes else None,
        )


@pytest.mark.parametrize("seed", range(SEEDS))
def test_verdicts_stay_right_and_no_pod_that_fits_is_left_waiting(seed, monkeypatch):
    # So that a small cluster meets what a large one does.
    monkeypatch.setattr(tally, "_WORTH_A_COLUMN", 2)
    monkeypatch.setattr(peers, "MAX_IDLE_COUNTS", 3)
    # One queue for all, and no reservations, which keep room from pods that fit on purpose.
    harness = Harness(tree(queue("default")), reservations=False)
    churn = Churn(seed)
    churn.start(harness)
    for step in range(CHANGES):
        churn.change()
        if churn.random() < 0.25:
            continue
        harness.wait(churn.choice((0, 0, 15)))
        oracle = Oracle(harness.cluster.nodes, harness.live(), churn.namespace_labels)
        for pod in harness.live():
            if not pod.node:
                assert not oracle.feasible(pod), f"step {step}: {pod} waits: {pod.condition}"
        cluster = harness.core.cluster
        for pod in churn.sample(harness.live(), min(3, len(harness.live()))):
            rows = Fit(cluster, pod).feasible().nonzero()[0]
            assert {cluster.nodes.rows[row].name for row in rows} == oracle.feasible(pod), step
