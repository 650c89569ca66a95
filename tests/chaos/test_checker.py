"""The checker catches each kind of violation, and accepts what only looks like one."""

import subprocess
import sys
from dataclasses import replace

import pytest

from tests.chaos.checker import LATEST_EVICTION, check
from tests.chaos.devices import Claim
from tests.chaos.history import History, Pod, amounts
from tests.support.checkout import CHECKOUT


class Story:
    """A history to write step by step, on two nodes of four cores."""

    def __init__(self):
        self.changes, self.pods, self.now, self.unfinished_jobs = [], {}, 0, []
        self.notices, self.claim_changes = {}, []

    def claim(self, name, *devices, consumers=(), gone=False):
        """It comes just before the next change of a pod."""
        version = len(self.changes) + 0.5
        self.claim_changes.append(Claim(name, name, version, 0, 0, devices, consumers, gone))

    def add(self, name, cpu=1, queue="root.lab.batch", *, memory="1Gi", app=None, **fields):
        request = amounts({"cpu": cpu, "memory": memory, "pods": 1})
        self.pods[name] = Pod(name, request, queue, app or name, uid=name)
        self.change(name, **fields)

    def change(self, name, **fields):
        version = len(self.changes) + 1
        self.pods[name] = replace(self.pods[name], version=version, seen_at=self.now, **fields)
        self.changes.append(self.pods[name])

    def evict(self, *names):
        for name in names:
            self.change(name, evicted=True)
            self.change(name, phase="Failed", gone=True)

    def finish(self):
        for pod in [it for it in self.pods.values() if not it.over]:
            self.change(pod.name, **{"gone": True} if pod.placeholder else {"phase": "Succeeded"})
        return self

    def violations(self):
        size = amounts({"cpu": 4, "memory": "8Gi", "pods": 5})
        history = History(
            self.changes,
            nodes={"n1": size, "n2": size},
            maximums={"root.lab": amounts({"vcore": 7}), "root.lab.small": amounts({"vcore": 2})},
            guarantees={"root.urgent": amounts({"cpu": 4}), "root.steady": amounts({"cpu": 2})},
            unfinished_jobs=self.unfinished_jobs,
            notices=self.notices,
            claim_changes=self.claim_changes,
        )
        return [f"{it.kind}: {it.detail}" for it in check(history)]


@pytest.fixture
def story():
    return Story()


def test_the_checker_imports_nothing_of_corral():
    program = "import sys, tests.chaos.checker, tests.chaos.history; print('corral' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=CHECKOUT) == b"False\n"


# Devices.


@pytest.mark.parametrize(
    ("first", "second", "fits"),
    [(None, None, False), (None, 1, False), (3, 2, False), (3, 1, True)],
)
def test_a_device_that_two_claims_have_for_one_revision(story, first, second, fits):
    story.claim("earlier", ("n1", "gpu", None))
    story.claim("earlier", ("n1", "gpu", None), gone=True)
    story.claim("a", ("n1", "gpu", first))
    story.claim("b", ("n1", "gpu", second), ("n2", "gpu", None))
    story.claim("a")
    found = [it.partition(", at")[0] for it in story.violations()]
    assert found == ([] if fits else ["device overcommitted: n1/gpu is with a and b"])


def test_a_pod_that_is_bound_without_its_devices(story):
    story.claim("near", ("n1", "a", None), consumers=("served",))
    story.claim("far", ("n2", "a", None), consumers=("astray",))
    for name in ("served", "astray", "early"):
        story.add(name, node="n1", devices=1)
    story.claim("late", ("n1", "b", None), consumers=("early",))
    found = [it.partition(" is")[0] for it in story.finish().violations()]
    assert found == ["devices missing: astray", "devices missing: early"]


def test_a_card_with_too_many_sharers(story):
    for name, node in (("a", "n1"), ("b", "n2"), ("c", "n1")):
        story.add(name, node=node, cards="GPU-0,NVIDIA,9000,0:;")
    (violation,) = story.finish().violations()
    assert violation.startswith("card overcommitted: n1/GPU-0 holds 18000 MiB with c")


# Nodes and quotas.


@pytest.mark.parametrize(
    ("count", "size", "figures"),
    [
        (3, {"cpu": "1500m"}, "cpu 4.5 of 4"),
        (2, {"memory": "5Gi"}, "memory"),
        (6, {"cpu": "100m"}, "pods 6 of 5"),
    ],
)
def test_a_node_that_is_exceeded_for_one_revision(story, count, size, figures):
    for number in range(count):
        story.add(f"p{number}", node="n1", **size)
    (violation,) = story.finish().violations()
    assert violation.startswith(f"node exceeded: n1 holds {figures}")


@pytest.mark.parametrize("end", [{"phase": "Succeeded"}, {"cancelled": True, "gone": True}])
def test_a_pod_that_is_over_holds_no_room(story, end):
    story.add("first", 4, node="n1")
    story.change("first", **end)
    story.add("second", 4, node="n1")
    assert story.finish().violations() == []


def test_a_pod_that_is_only_leaving_still_holds_room(story):
    story.add("first", 3, node="n1", cancelled=True)
    story.add("second", 3, node="n1")
    assert story.finish().violations() == [
        "node exceeded: n1 holds cpu 6 of 4 with second, at revision 2"
    ]


def test_a_leaf_and_a_parent_that_are_exceeded(story):
    story.add("first", 3, "root.lab.small", node="n1")
    story.add("second", 4, node="n2")
    story.add("seat", 1, node="n1", placeholder=True)
    assert story.finish().violations() == [
        "quota exceeded: root.lab.small holds cpu 3 of 2 with first, at revision 1",
        "quota exceeded: root.lab holds cpu 8 of 7 with seat, at revision 3",
    ]


# Gangs.


def start_a_gang(story, queue="root.other"):
    for number in range(3):
        story.add(f"member-{number}", 2, queue, app="train", gang_size=3)
    story.change("member-0", node="n1")
    story.change("member-1", node="n1")


def test_a_gang_is_bound_one_by_one_while_its_room_stays_free(story):
    start_a_gang(story)
    story.add("other", 2, node="n2")
    story.change("member-2", node="n2")
    assert story.finish().violations() == []


@pytest.mark.parametrize(("queue", "cpu"), [("root.other", 3), ("root.lab.gangs", 2)])
def test_a_gang_that_loses_its_room_or_quota_although_it_completes_later(story, queue, cpu):
    start_a_gang(story, queue)
    story.add("thief", cpu, node="n2")
    story.change("thief", phase="Succeeded")
    story.change("member-2", node="n2")
    assert story.finish().violations() == [
        "gang partial: train lacks 1 members, with room for 0, once thief is bound, at revision 6"
    ]


def test_a_gang_that_never_completes(story):
    start_a_gang(story)
    story.change("member-2", phase="Failed", reason="ResourceReservationTimeout")
    assert story.finish().violations() == ["gang partial: train still lacks 1 members at the end"]


def test_a_gang_that_its_owner_gives_up_is_excused(story):
    start_a_gang(story)
    story.change("member-2", cancelled=True, gone=True)
    assert story.finish().violations() == []


@pytest.mark.parametrize(("is_placeholder", "kinds"), [(True, []), (False, ["gang partial"])])
def test_a_late_member_needs_a_placeholder(story, is_placeholder, kinds):
    app = "train" if is_placeholder else None
    story.add("holder", 4, "root.other", app=app, node="n2", placeholder=is_placeholder)
    story.add("driver", 4, "root.other", app="train", gang_size=2, node="n1")
    story.change("holder", gone=True, phase="Succeeded")
    story.add("executor", 4, "root.other", app="train", gang_size=2, node="n2")
    assert [it.partition(":")[0] for it in story.finish().violations()] == kinds


# Ends.


@pytest.mark.parametrize(
    ("end", "detail"),
    [
        ({}, "is Pending"),
        ({"node": "n1", "phase": "Failed", "reason": "OutOfcpu"}, "is Failed OutOfcpu"),
        ({"phase": "Failed", "reason": "ResourceReservationTimeout"}, "is Failed Resource"),
        ({"node": "n1", "gone": True}, "was deleted"),
    ],
)
def test_a_pod_that_is_lost(story, end, detail):
    story.add("train", **end)
    (violation,) = story.violations()
    assert violation.startswith(f"pod lost: train {detail}")


def test_a_job_answers_for_its_pods(story):
    story.add("surplus", of_job=True, gone=True)
    story.unfinished_jobs.append("nightly")
    assert story.violations() == ["pod lost: Job nightly did not complete"]


def test_a_placeholder_that_is_left_over(story):
    story.add("seat", placeholder=True, node="n1", phase="Running")
    assert story.violations() == ["placeholder left: seat is still there, Running"]


# Evictions.


@pytest.fixture
def full(story):
    for number in range(4):
        story.add(f"small-{number}", 1, node="n1")
    story.add("steady", 2, "root.steady", node="n2")
    story.add("large", 2, node="n2")
    return story


def test_evictions_that_make_just_enough_room(full):
    full.add("asker", 2, "root.urgent")
    full.evict("small-0", "small-1")
    full.change("asker", node="n1")
    assert full.finish().violations() == []


def test_evictions_for_a_whole_gang(full):
    for name in ("first", "second"):
        full.add(name, 2, "root.urgent", app="train", gang_size=2)
    full.evict("small-0", "small-1", "large")
    full.change("first", node="n1")
    full.change("second", node="n2")
    assert full.finish().violations() == []


def test_one_eviction_too_many(full):
    full.add("asker", 2, "root.urgent")
    full.evict("small-0", "small-1", "small-2")
    assert full.finish().violations() == [
        "needless eviction: small-2 was evicted at revision 12, when nobody was owed room"
    ]


@pytest.mark.parametrize(("named", "count"), [("ask-1", 1), ("ask-10", 0)])
def test_a_victim_counts_against_the_ask_that_its_event_names(full, named, count):
    full.add("ask-1", 1, "root.urgent")
    full.add("ask-10", 2, "root.urgent")
    full.notices = dict.fromkeys(["small-0", "small-1"], f"Preempted by pod default/{named}, as")
    full.evict("small-0", "small-1")
    assert len(full.finish().violations()) == count


@pytest.mark.parametrize("first_plan", ["n1", ""])
def test_a_victim_on_a_node_that_the_asker_had_no_plan_for(full, first_plan):
    full.add("asker", 2, "root.urgent", nominated_node=first_plan)
    full.notices = dict.fromkeys(["small-0", "large"], "Preempted by pod default/asker")
    full.evict("small-0", "large")
    full.change("asker", node="n2")
    needless = ["needless eviction: small-0 left a node that asker never wanted"]
    assert full.finish().violations() == ([] if first_plan else needless)


@pytest.mark.parametrize(("cpu", "queue"), [(1, "root.other"), (3, "root.steady")])
def test_an_eviction_for_a_pod_that_no_guarantee_covers(full, cpu, queue):
    full.add("asker", cpu, queue)
    full.evict("small-0")
    (violation,) = full.finish().violations()
    assert violation.endswith("when nobody was owed room")


def test_a_victim_within_its_guarantee(full):
    full.add("asker", 2, "root.urgent")
    full.evict("steady")
    (violation,) = full.finish().violations()
    assert violation.endswith("within its queue's guarantee")


def test_a_victim_beyond_its_guarantee(full):
    full.change("small-0", phase="Succeeded")
    full.add("borrower", 1, "root.steady", node="n1")
    full.add("asker", 1, "root.urgent")
    full.evict("borrower")
    assert full.finish().violations() == []


def test_an_eviction_although_there_was_room(full):
    full.change("large", phase="Succeeded")
    full.add("asker", 2, "root.urgent")
    full.evict("small-0")
    assert full.finish().violations() == [
        "needless eviction: small-0 was evicted, though asker had room"
    ]


@pytest.mark.parametrize("rivals_end", [{"node": "n2"}, {"cancelled": True, "gone": True}])
def test_room_that_only_looks_free_since_a_binding_is_on_its_way(full, rivals_end):
    full.change("large", phase="Succeeded")
    full.add("rival", 2, "root.other")
    full.add("asker", 2, "root.urgent")
    full.evict("small-0", "small-1")
    full.change("asker", node="n1")
    full.change("steady", phase="Succeeded")
    full.change("rival", **rivals_end)
    assert full.finish().violations() == []


@pytest.mark.parametrize(("delay", "count"), [(1, 0), (LATEST_EVICTION + 1, 1)])
def test_an_eviction_that_lands_after_its_asker_found_other_room(full, delay, count):
    full.add("asker", 2, "root.urgent")
    full.change("large", phase="Succeeded")
    full.change("asker", node="n2")
    full.now += delay
    full.evict("small-0")
    assert len(full.finish().violations()) == count
