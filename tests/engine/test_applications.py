"""Applications: their IDs, their states, and who may join one."""

import pytest

from corral.engine.actions import PostEvent, ResolveGroups
from corral.engine.events import GroupsResolved
from corral.engine.step import admission
from tests.engine.harness import Harness, amounts, queue, tree

PRIVATE = tree(
    queue("private", submitacl="ada"),
    queue("public", submitacl="*", limits=[{"users": ["bo"], "maxresources": {"vcore": 1}}]),
    root={"submitacl": ""},
)


def states(app):
    return [str(state) for _, state, _ in app.log]


def cluster(queues=None, **options):
    sim = Harness(queues, **options)
    sim.node("n1", cpu=16)
    return sim


@pytest.mark.parametrize(
    ("written", "unique", "expected"),
    [
        ("etl", False, "etl"),
        (None, False, "yunikorn-team-autogen"),
        (None, True, "team-uid-1"),
        ("etl-uniqueautogen", False, "etl-uid-1"),
    ],
)
def test_ids(written, unique, expected):
    sim = cluster(unique_application_ids=unique)
    sim.pod("pod", app=written)

    assert sim.settle().application("pod").id == expected


def test_by_default_each_namespace_is_a_queue_that_goes_with_its_last_application():
    sim = cluster()
    sim.pod("pod", namespace="lab", duration=5)
    app = sim.settle().application("pod")
    assert (app.queue.path, states(app)) == ("root.lab", ["Accepted", "Running"])

    assert states(sim.wait(34).core.lifecycle.active["lab", app.id][0])[-1] == "Completing"
    sim.wait(2)
    assert states(app)[-1] == "Completed"
    assert list(sim.core.tree.queues) == ["root"]


def test_a_new_pod_revives_a_completing_application_but_not_a_completed_one():
    sim = cluster()
    sim.pod("first", app="etl", duration=1)
    app = sim.settle().application("first")
    sim.wait(10).pod("second", app="etl", duration=1)
    assert sim.settle().application("second") is app
    assert states(app) == ["Accepted", "Running", "Completing", "Running"]

    sim.wait(40).pod("third", app="etl")
    assert sim.settle().application("third") is not app


def test_later_pods_follow_the_first_pods_queue():
    sim = cluster(PRIVATE)
    sim.pod("first", app="etl", queue="root.private")
    sim.pod("second", app="etl", queue="root.public")

    assert sim.settle().application("second").queue.path == "root.private"


def test_a_rejected_pod_fails_with_the_whole_cause_and_the_next_is_judged_afresh():
    sim = cluster(PRIVATE)
    sim.pod("first", app="etl", queue="root.private", user="bo")
    sim.settle()
    assert sim.failure("first") == (
        "ApplicationRejected: application etl was rejected: no placement rule matched: "
        "rule 1 (provided): no ACL of queue root.private admits user bo (groups: bo)"
    )
    assert [event.reason for event in sim.events("first")] == ["ApplicationFailed"]

    sim.pod("second", app="etl", queue="root.public", user="bo")
    assert sim.settle().placed() == {"second": "n1"}


def test_an_invalid_user_name_is_rejected():
    sim = cluster()
    sim.pod("pod", user="no spaces", groups=["data"])

    assert "'no spaces' is not a valid user name" in sim.settle().failure("pod")


@pytest.mark.parametrize("namespace", ["team", "elsewhere"])
@pytest.mark.parametrize("claims_owner", [False, True])
def test_naming_another_tenants_id_gives_no_access(namespace, claims_owner):
    sim = cluster(PRIVATE)
    owner = sim.pod("theirs", app="etl", queue="root.private")
    guest = {"app": "etl", "user": "bo", "namespace": namespace}
    guest["owner_pod"] = owner.uid if claims_owner else None
    sim.pod("gatecrasher", queue="root.private", **guest)
    sim.pod("bystander", queue="root.public", **guest)
    sim.settle()

    assert "no ACL of queue root.private admits user bo" in sim.failure("gatecrasher")
    assert sim.application("bystander").queue.path == "root.public"
    assert sim.core.tree.queues["root.private"].used["pods"] == 1


def test_naming_another_tenants_id_gives_no_quota():
    sim = cluster(PRIVATE)
    sim.pod("theirs", app="etl", queue="root.public")
    sim.pods("guest", 3, app="etl", user="bo")

    assert sim.settle().running() == {"theirs": 1, "guest": 1}
    assert sim.application("guest-0") is sim.application("theirs")
    assert "user bo in queue root.public" in sim.why("guest-1")


def test_naming_an_id_does_not_get_round_the_placement_rules():
    sim = cluster(tree(rules=[{"name": "user", "create": True}]))
    sim.pod("theirs", app="etl")
    sim.pod("guest", app="etl", user="bo")

    assert sim.settle().application("guest").queue.path == "root.bo"


@pytest.mark.parametrize("user", ["nobody", "system:serviceaccount:team:spark"])
def test_an_executor_that_its_driver_made_acts_for_the_drivers_user(user):
    sim = cluster(PRIVATE)
    driver = sim.pod("driver", app="etl", queue="root.private", service_account="spark")
    sim.pod("executor", app="etl", user=user, owner_pod=driver.uid)

    assert sim.settle().application("executor") is sim.application("driver")
    assert "executor" in sim.placed()


def test_a_restart_admits_a_driver_before_an_executor_of_the_same_second():
    sim = cluster(PRIVATE)
    sim.pod("executor", app="etl", user="nobody", node="n1", owner_pod="uid-2")
    assert sim.pod("driver", app="etl", queue="root.private", node="n1").uid == "uid-2"
    sim.restart()

    assert sim.settle().application("executor").queue.path == "root.private"


def test_a_first_list_that_is_sorted_over_several_steps_is_admitted_by_seniority(monkeypatch):
    monkeypatch.setattr(admission, "SORTED_PER_STEP", 2)
    sim = cluster(tree(queue("a"), queue("b")))
    for number in range(5):
        sim.pod(f"waiting-{number}", app="etl", queue="root.a", cpu=1000)
    sim.pod("gone", app="etl", queue="root.a", node="n1")
    sim.pod("running", app="etl", queue="root.b", node="n1")
    sim.restart()
    sim.step()
    assert not sim.engine.ready
    sim.delete("gone")

    assert sim.settle().application("waiting-0").queue.path == "root.b"


def test_a_pod_is_warned_if_its_application_overrides_the_queue_that_it_names():
    sim = cluster(tree(queue("a"), queue("b")))
    for name, asked in {"first": "root.a", "same": "A", "silent": "", "other": "root.b"}.items():
        sim.pod(name, queue=asked)
    sim.settle()

    assert [
        (each.regarding.name, each.message) for each in sim.sent(PostEvent) if each.warning
    ] == [
        (
            "other",
            "Ignoring queue root.b: the pod belongs to application yunikorn-team-autogen, "
            "whose first pod chose root.a. Give it another application ID",
        )
    ]


def test_a_pod_seen_before_its_namespace_waits_for_it_but_not_for_ever():
    sim = cluster()
    sim.namespace("other")
    sim.pods("capped", 3, namespace="late")
    sim.pod("lost", namespace="never")
    assert sim.settle().placed() == {}

    sim.namespace("late", quota=amounts(cpu=2))
    assert sim.settle().running() == {"capped": 2}
    assert "lost" in sim.wait(3).placed()


class TestGroupResolution:
    QUEUES = tree(
        queue("lab", submitacl=" physics"), root={"submitacl": ""}, usergroupresolver={"type": "os"}
    )

    def silent(self):
        sim = cluster(self.QUEUES)
        carry_out = sim.carry_out
        sim.carry_out = lambda action: isinstance(action, ResolveGroups) or carry_out(action)
        return sim

    def test_a_user_is_looked_up_once_for_pods_that_bring_no_groups(self):
        sim = cluster(self.QUEUES)
        sim.groups = {"ada": ("physics",)}
        sim.pods("ada", 3, queue="root.lab")
        sim.pod("bo", queue="root.lab", user="bo", groups=["physics"])

        assert sim.settle().running() == {"ada": 3, "bo": 1}
        assert sim.sent(ResolveGroups) == [ResolveGroups("ada")]

    def test_a_slow_lookup_delays_only_its_user_and_a_failure_rejects(self):
        sim = self.silent()
        sim.settle().pod("ada", queue="root.lab", app="a")
        sim.pod("bo", queue="root.lab", user="bo", groups=["physics"])
        assert sim.settle().placed() == {"bo": "n1"}

        sim.cluster.watch.append(GroupsResolved("ada", error="no such user"))
        assert "the groups of user ada are unknown: no such user" in sim.settle().failure("ada")

    def test_a_restart_places_nothing_until_running_pods_have_their_groups(self):
        sim = self.silent()
        sim.pod("old", queue="root.lab", node="n1", app="old")
        sim.pod("new", queue="root.lab", user="bo", groups=["physics"])
        assert "new" not in sim.wait(5).placed()

        sim.cluster.watch.append(GroupsResolved("ada", error="no such user"))
        assert "new" in sim.settle().placed()
        assert sim.application("old").identity.groups == ("nogroup",)

    def test_a_pod_that_outlived_its_namespace_does_not_hold_up_a_restart(self):
        sim = cluster(self.QUEUES)
        sim.groups = {"ada": ("physics",)}
        sim.namespace("team")
        sim.pod("orphan", queue="root.lab", node="n1", namespace="gone")
        sim.pod("new", queue="root.lab")

        assert "new" in sim.wait(3).placed()

    @pytest.mark.parametrize("groups", [(), ("system:serviceaccounts",)])
    def test_after_a_restart_an_executor_waits_for_its_drivers_groups(self, groups):
        sim, account = self.silent(), "system:serviceaccount:team:spark"
        driver = sim.pod("driver", app="etl", queue="root.lab", node="n1", service_account="spark")
        sim.pod("executor", app="etl", user=account, groups=groups, owner_pod=driver.uid)
        sim.settle().cluster.watch.append(GroupsResolved(account, error="no such user"))
        sim.settle().cluster.watch.append(GroupsResolved("ada", ("physics",)))

        assert sim.settle().placed() == {"driver": "n1", "executor": "n1"}
