"""An engine that follows the cluster for months, and is never told to decide."""

import gc
from collections import Counter

from corral.engine.engine import Engine
from corral.engine.events import PodChanged, PodRemoved
from corral.kube.decode.names import PLACEHOLDER
from tests.engine.harness import Harness, gang, task_group
from tests.support.decoding import decode_pod
from tests.support.manifests import gang_annotations, pod

ENDINGS = [
    ("status", {"phase": "Failed"}),
    ("metadata", {"deletionTimestamp": "2026-01-01T00:00:00Z"}),
]


def life(uid, annotations, part, ending):
    it = pod(uid, namespace="lab", app=uid, annotations=annotations)
    it["metadata"]["uid"] = uid
    yield PodChanged(decode_pod(it))
    it["spec"]["nodeName"] = "n1"
    yield PodChanged(decode_pod(it))
    yield PodChanged(decode_pod(it | {part: it.get(part, {}) | ending}))
    yield PodRemoved(uid)


def engine_objects():
    gc.collect()
    kinds = map(type, gc.get_objects())
    return Counter(it.__name__ for it in kinds if str(it.__module__).startswith("corral.engine"))


def test_pods_that_have_come_and_gone_leave_nothing_behind():
    engine = Engine()

    def churn(numbers):
        for number in numbers:
            for annotations in ({}, gang_annotations(2) | {PLACEHOLDER: "true"}):
                for part, ending in ENDINGS:
                    engine.apply(life(f"p{number}", annotations, part, ending), number)

    churn(range(1))
    before = engine_objects()
    churn(range(1, 20))
    assert not engine_objects() - before


def test_a_member_that_it_saw_being_bound_counts_once():
    sim = Harness()
    sim.nodes(3, cpu=1)
    members = {"gang": gang(task_group("all", 2, cpu=1)), "task_group": "all"}
    sim.pods("job", 2, **members)
    sim.intercept = lambda write: "hold" if write.pod.name == "job-1" else None
    assert set(sim.wait(1).placed()) == {"job-0"}

    sim.intercept = lambda write: None
    sim.pods("urgent", 2, priority=9)
    sim.fail_over()
    assert set(sim.wait(1).placed()) == {"job-0", "job-1", "urgent-0"}
