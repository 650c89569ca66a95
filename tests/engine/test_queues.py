"""Quotas, dynamic queues, reloads and restarts."""

import pytest

from tests.engine.harness import Harness, amounts, queue, tree

CREATE = [{"name": "provided", "create": True}]


def cluster(*queues, **settings):
    sim = Harness(tree(*queues, **settings))
    sim.node("n1", cpu=100, gpu=8)
    return sim


def described(sim):
    """All of the queues' state that a restart must reproduce."""
    return {
        path: (q.max, q.guaranteed, q.max_apps, q.properties, q.used, q.pending, q.priority)
        for path, q in sim.core.tree.queues.items()
    }


def test_a_parents_maximum_binds_its_children_together():
    sim = cluster(queue("p", queue("a", max={"vcore": 2}), queue("b"), max={"vcore": 5}))
    sim.pods("a", 9, queue="root.p.a")
    sim.pods("b", 9, queue="root.p.b")
    assert sim.settle().running() == {"a": 2, "b": 3}

    sim.finish("b-0")
    assert sim.settle().running() == {"a": 2, "b": 3}


def test_a_zero_maximum_bans_a_resource_and_nothing_else():
    sim = cluster(queue("a", max={"nvidia.com/gpu": 0}))
    sim.pod("gpu", gpu=1, queue="root.a")
    sim.pod("cpu", queue="root.a")

    assert sim.settle().placed() == {"cpu": "n1"}


def test_being_over_in_one_resource_does_not_block_a_pod_that_asks_for_none():
    sim = cluster(queue("a", max={"nvidia.com/gpu": 1}))
    sim.pod("recovered", gpu=4, queue="root.a", node="n1")
    sim.pod("cpu", queue="root.a")

    assert "cpu" in sim.settle().placed()


class TestMaxApplications:
    def test_applications_start_in_order_as_slots_free_up_at_any_level(self):
        sim = cluster(
            queue(
                "p", queue("a", maxapplications=1), queue("b", maxapplications=2), maxapplications=2
            )
        )
        for name, leaf in [("a1", "a"), ("a2", "a"), ("b1", "b"), ("b2", "b")]:
            sim.pods(name, 2, queue=f"root.p.{leaf}")
            sim.wait(1)
        assert sim.running() == {"a1": 2, "b1": 2}
        assert "queue root.p.a is at its limit of 1 running applications" in sim.why("a2-0")

        sim.finish("b1-0")
        assert sim.settle().running() == {"a1": 2, "b1": 1}
        sim.finish("b1-1")
        assert sim.settle().running() == {"a1": 2, "b2": 2}

    def test_a_completing_application_must_queue_for_a_slot_again(self):
        sim = cluster(queue("a", maxapplications=1))
        sim.pod("first", app="one", queue="root.a", duration=1)
        sim.pod("other", app="two", queue="root.a")
        sim.wait(5).pod("again", app="one")

        assert sim.settle().placed() == {"other": "n1"}
        sim.finish("other")
        assert sim.settle().placed() == {"again": "n1"}

    def test_an_application_that_cannot_start_takes_no_slot(self):
        sim = cluster(queue("a", maxapplications=1))
        sim.pod("huge", app="one", queue="root.a", cpu=1000)
        sim.pod("small", app="two", queue="root.a")

        assert sim.settle().placed() == {"small": "n1"}


class TestLimits:
    def test_each_user_gets_the_wildcards_allowance_and_a_named_one_their_own(self):
        limits = [
            {"users": ["ada"], "maxresources": {"vcore": 4}},
            {"users": ["*"], "maxresources": {"vcore": 2}},
        ]
        sim = cluster(queue("p", queue("a"), queue("b"), limits=limits))
        for user in ["ada", "bo", "cy"]:
            for leaf in "ab":
                sim.pods(f"{user}-{leaf}", 5, queue=f"root.p.{leaf}", user=user)
        running = sim.settle().running()

        totals = [
            sum(running.get(f"{user}-{leaf}", 0) for leaf in "ab") for user in ["ada", "bo", "cy"]
        ]
        assert totals == [4, 2, 2]

    def test_the_nearest_queue_chooses_the_one_group_that_is_charged(self):
        leaf_limits = [
            {"groups": ["data"], "maxresources": {"vcore": 30}},
            {"groups": ["*"], "maxresources": {"vcore": 16}},
        ]
        root = {"limits": [{"groups": ["ops"], "maxresources": {"vcore": 10}}]}
        sim = cluster(queue("etl", limits=leaf_limits), root=root)
        sim.pods("both", 40, queue="root.etl", groups=["ops", "data"])
        sim.pods("ops", 20, queue="root.etl", user="bo", groups=["ops"])

        assert sim.settle().running() == {"both": 30, "ops": 16}

    def test_a_reload_counts_what_already_runs_against_a_new_limit(self):
        sim = cluster(queue("a"))
        sim.pods("job", 3, queue="root.a", groups=["data"])
        sim.settle()
        limits = [{"groups": ["data"], "maxresources": {"vcore": 4}, "maxapplications": 1}]
        sim.configure(tree(queue("a", limits=limits)))
        sim.pods("more", 3, app="job", groups=["data"])
        sim.pod("other", app="other", queue="root.a", cpu=0, user="bo", groups=["data"])

        assert sim.settle().running() == {"job": 3, "more": 1}


class TestDynamicQueues:
    TEMPLATE = {  # noqa: RUF012
        "maxapplications": 3,
        "properties": {"application.sort.policy": "fair"},
        "resources": {"max": {"vcore": 2}, "guaranteed": {"vcore": 1}},
    }

    def test_a_leaf_gets_the_template_on_top_of_what_it_inherits(self):
        inherited = {"preemption.policy": "disabled"}
        sim = cluster(
            queue("p", parent=True, childtemplate=self.TEMPLATE, properties=inherited), rules=CREATE
        )
        sim.pods("job", 5, queue="root.p.middle.leaf")
        assert sim.settle().running() == {"job": 2}

        middle, leaf = (sim.core.tree.queues[f"root.p.middle{tail}"] for tail in ("", ".leaf"))
        assert not middle.max
        assert (leaf.max_apps, leaf.properties.fair, leaf.properties.preemption_disabled) == (
            3,
            True,
            True,
        )

    def test_namespace_annotations_apply_at_once_and_so_does_their_removal(self):
        sim = cluster(rules=CREATE, root={"childtemplate": self.TEMPLATE})
        sim.namespace("team", quota=amounts(cpu=1))
        sim.pods("job", 9, queue="root.team")
        assert sim.settle().running() == {"job": 1}
        assert sim.core.tree.queues["root.team"].guaranteed == amounts(cpu=1)

        sim.namespace("team")
        assert sim.settle().running() == {"job": 2}
        sim.namespace("team", quota=amounts(cpu=6))
        assert sim.settle().running() == {"job": 6}

    def test_a_configured_queue_ignores_namespace_annotations(self):
        sim = cluster(queue("team"))
        sim.namespace("team", quota=amounts(cpu=1))
        sim.pods("job", 3, queue="root.team")

        assert sim.settle().running() == {"job": 3}

    def test_nobody_can_submit_to_the_recovery_queue(self):
        sim = cluster(rules=CREATE)
        sim.pod("pod", queue="root.@recovery@")

        assert "the recovery queue takes no submissions" in sim.settle().failure("pod")

    def test_a_namesake_of_the_recovery_queue_gets_the_template_like_any_other(self):
        sim = cluster(queue("p", parent=True, childtemplate=self.TEMPLATE), rules=CREATE)
        sim.pods("job", 5, queue="root.p.@recovery@")

        assert sim.settle().running() == {"job": 2}
        assert sim.application("job-0").queue.properties.fair


class TestReload:
    def test_a_raised_maximum_applies_at_once_and_a_lowered_one_evicts_nobody(self):
        sim = cluster(queue("a", max={"vcore": 1}))
        sim.pods("job", 5, queue="root.a")
        sim.settle().configure(tree(queue("a", max={"vcore": 3})))
        assert sim.settle().running() == {"job": 3}

        sim.configure(tree(queue("a", max={"vcore": 1})))
        sim.finish("job-0")
        assert sim.wait(100).running() == {"job": 2}

    def test_a_removed_queue_drains_and_can_be_restored(self):
        before = tree(queue("a", max={"vcore": 2}), queue("b"))
        sim = cluster(queue("a", max={"vcore": 2}), queue("b"))
        sim.pods("old", 1, queue="root.a")
        sim.settle().configure(tree(queue("b")))
        sim.pods("more", 2, app="old")
        sim.pod("newcomer", app="new", queue="root.a")
        assert sim.settle().running() == {"old": 1, "more": 1}
        assert "queue root.a is draining" in sim.failure("newcomer")

        sim.configure(before)
        assert not sim.settle().core.tree.queues["root.a"].draining
        sim.configure(tree(queue("b")))
        sim.delete("old-0", "more-0", "more-1")
        assert list(sim.wait(31).core.tree.queues) == ["root", "root.b"]

    @pytest.mark.parametrize("grows", [True, False])
    def test_a_change_of_type_strands_no_pod(self, grows):
        shapes = [(queue("a"), "root.a"), (queue("a", queue("child")), "root.a.child")]
        (before, old_path), (after, new_path) = shapes if grows else shapes[::-1]
        sim = Harness(tree(before))
        sim.pods("old", 2, queue=old_path)
        sim.settle().configure(tree(after))
        sim.pods("new", 2, queue=new_path)
        sim.settle().node("n1", cpu=4)

        assert sim.settle().running() == {"old": 2, "new": 2}

    def test_a_reload_equals_a_fresh_start(self):
        fancy = {"application.sort.policy": "fair", "priority.offset": "7"}
        template = {"resources": {"max": {"vcore": 2}}}
        sim = cluster(
            queue("a", properties=fancy, max={"vcore": 1}),
            queue("p", parent=True, childtemplate=template),
            rules=CREATE,
        )
        for path in ["root.a", "root.p.dynamic", "root.adopted"]:
            sim.pods(path, 5, queue=path)
        sim.settle().configure(
            tree(
                queue("a", max={"vcore": 3}),
                queue("p", parent=True),
                queue("adopted", guaranteed={"vcore": 1}),
                rules=CREATE,
                root={"childtemplate": {"resources": {"max": {"vcore": 4}}}},
            )
        )
        reloaded = described(sim.settle())
        assert sim.running() == {"root.a": 3, "root.p.dynamic": 4, "root.adopted": 5}

        sim.restart()
        assert described(sim.settle()) == reloaded


class TestRestart:
    def test_running_pods_are_charged_before_an_older_pod_is_placed(self):
        sim = cluster(queue("a", max={"vcore": 2}))
        sim.pod("a-waiting", app="one", queue="root.a", created=sim.now - 100)
        sim.pods("z-running", 3, queue="root.a", node="n1")
        sim.restart()

        assert sim.settle().running() == {"z-running": 3}

    def test_any_running_pod_takes_an_unplaceable_application_to_the_recovery_queue(self):
        sim = cluster(queue("a"), root={"childtemplate": {"resources": {"max": {"vcore": 1}}}})
        sim.pod("oldest", app="etl", queue="root.gone", created=sim.now - 100)
        sim.pod("running", app="etl", queue="root.gone", node="n1")
        sim.restart()

        assert sim.settle().application("running").queue.path == "root.@recovery@"
        assert set(sim.placed()) == {"oldest", "running"}
