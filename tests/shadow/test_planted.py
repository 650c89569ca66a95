"""The test plays YuniKorn where it is known to differ. The shadow must find and name each case."""

import pytest
from msgspec.structs import replace

from corral.config.values import Backfill
from corral.engine.events import PodGroupChanged
from corral.model.constraints import Constraints, Preferences
from corral.model.gangs import PodGroup
from corral.model.nodes import Effect, Taint, Toleration
from corral.model.policies import DisruptionBudget
from corral.model.selectors import Selector
from corral.model.topology import Locality
from corral.shadow.causes import Cause
from corral.shadow.timing import LAG, RACE
from tests.engine.harness import amounts, gang, queue, selecting, task_group, tree
from tests.shadow.rig import ByHand

OVERDUE = LAG + 2
CREATING = [{"name": "provided", "create": True}]
LOADER = "system:serviceaccount:etl:loader"


def cluster(*queues, nodes=1, cpu=4, options=None, **more):
    sim = ByHand(tree(*queues, **more) if queues else None, **options or {})
    sim.nodes(nodes, cpu=cpu)
    return sim.settle()


def limit(user="ada", **most):
    return [{"users": [user], "maxresources": most}]


@pytest.mark.parametrize(
    ("written", "path", "cause"),
    [
        (queue("a", max={"cpu": 1}), "root.a", Cause.CPU_LIMIT),
        (queue("a", queue("b"), max={"cpu": 1}), "root.a.b", Cause.CPU_LIMIT),
        (queue("a", limits=limit(cpu=1)), "root.a", Cause.CPU_LIMIT),
        (queue("a", limits=limit("*", cpu=1)), "root.a", Cause.CPU_LIMIT),
        (
            queue("a", parent=True, childtemplate={"resources": {"max": {"cpu": 1}}}),
            "root.a.new",
            Cause.CPU_LIMIT,
        ),
        (queue("a", max={"vcore": 0}), "root.a", Cause.ZERO_MAXIMUM),
        (queue("Lab", limits=limit(vcore=1)), "root.lab", Cause.CAPITAL_LIMITS),
        (queue("Lab", queue("b", limits=limit(vcore=1))), "root.lab.b", Cause.CAPITAL_LIMITS),
        (queue("a", queue("root", max={"vcore": 1})), "root.a.root", Cause.NESTED_ROOT),
        (queue("a", max={"vcore": 1}), "root.a", Cause.UNEXPLAINED),
        (queue("a", max={"vcore": 1, "cpu": 1}), "root.a", Cause.UNEXPLAINED),
        (queue("Lab", max={"vcore": 1}), "root.lab", Cause.UNEXPLAINED),
        (queue("a", limits=limit(vcore=1)), "root.a", Cause.UNEXPLAINED),
    ],
)
def test_a_broken_limit_is_reported_at_once(written, path, cause):
    sim = cluster(written, rules=CREATING).start("big", cpu=2, queue=path)
    [found] = sim.report().differences
    assert (found.name, found.kind, found.cause, found.queue) == ("big", "limit", cause, path)
    assert sim.wait(OVERDUE).found() == {"big": cause}


def test_a_filter_of_type_deny():
    rules = [{"name": "provided", "filter": {"type": "Deny", "users": ["ada"]}}]
    sim = cluster(queue("a"), rules=rules)
    sim.start("first", app="job", queue="root.a").start("second", app="job", queue="root.a")
    sim.start("welcome", user="bo", queue="root.a")
    assert sim.found() == dict.fromkeys(["first", "second"], Cause.DENY_FILTER)


def test_a_filter_of_type_deny_that_lets_the_others_through():
    rules = [{"name": "provided", "filter": {"type": "Deny", "users": ["ada"]}}]
    sim = cluster(queue("a"), rules=rules)
    sim.pod("other", user="bo", queue="root.a")
    assert sim.reject("other").found() == {"other": Cause.DENY_FILTER}


def test_pods_that_come_after_their_application_was_rejected():
    sim = cluster(queue("a"))
    sim.pod("first", app="job", queue="root.absent")
    sim.reject("first").pod("again", app="job", queue="root.absent")
    sim.pod("corrected", app="job", queue="root.a")
    sim.pod("ignored", app="other", queue="root.absent")
    assert sim.wait(OVERDUE).found() == {
        "again": Cause.LATE_PODS,
        "corrected": Cause.LATE_PODS,
        "ignored": Cause.UNEXPLAINED,
    }


def test_an_acl_that_names_a_service_account():
    sim = cluster(queue("a", submitacl=LOADER), root={"submitacl": ""})
    sim.pod("load", user=LOADER, queue="root.a")
    sim.pod("stranger", user="eve", queue="root.a")
    assert sim.reject("load").reject("stranger").found() == {"load": Cause.ACL_NAMES}
    assert sim.report().judged.rejections == 2


def test_a_gang_in_a_fair_queue():
    sim = cluster(queue("a", properties={"application.sort.policy": "fair"}))
    sim.pod("driver", app="job", queue="root.a", gang=gang(task_group("w", 2)), task_group="w")
    assert sim.reject("driver").found() == {"driver": Cause.GANG_FAIR_QUEUE}


def test_a_rule_that_cannot_create_its_queue():
    sim = cluster(queue("a"), queue("default"), rules=CREATING)
    sim.pod("deep", queue="root.a.below")
    assert sim.reject("deep").found() == {"deep": Cause.NEXT_RULE}


def test_a_gang_above_a_cpu_maximum():
    sim = cluster(queue("a", max={"cpu": 1}))
    sim.start("driver", queue="root.a", gang=gang(task_group("w", 2)), task_group="w")
    assert sim.found() == {"driver": Cause.CPU_LIMIT}


def test_one_id_in_two_namespaces_or_of_two_users():
    sim = cluster(queue("a"), queue("b", max={"vcore": 1}, limits=limit("bo", vcore="500m")))
    for name in ("team", "other"):
        sim.namespace(name)
    sim.start("first", app="job", queue="root.a")
    sim.start("own", app="shared", cpu="100m", queue="root.b")
    sim.start("guest", app="shared", user="bo", cpu="600m", queue="root.b")
    sim.start("second", app="job", namespace="other", cpu=2, queue="root.b")
    assert sim.found() == {"guest": Cause.JOINING, "second": Cause.ID_PER_NAMESPACE}


def test_a_completing_application_that_runs_past_the_limit():
    sim = cluster(queue("a", maxapplications=1)).start("early", app="job", queue="root.a")
    sim.finish("early")
    sim.start("other", queue="root.a").start("late", app="job", queue="root.a")
    assert sim.found() == {"late": Cause.COMPLETING}


def test_a_namespaces_quota_that_was_lowered():
    sim = cluster()
    sim.namespace("team", quota=amounts(cpu=4))
    sim.start("first", app="job").namespace("team", quota=amounts(cpu=1))
    assert sim.wait(RACE + 1).start("second", app="job").found() == {
        "second": Cause.NAMESPACE_QUOTA
    }


def test_the_pods_of_a_deleted_node():
    sim = cluster(queue("a", max={"vcore": 1}), nodes=2).start("lost", "n2", queue="root.a")
    sim.cluster.remove_node("n2")
    assert sim.start("next", queue="root.a").found() == {"next": Cause.DELETED_NODE}


def test_room_that_another_scheduler_has_promised():
    sim = cluster()
    sim.pod("theirs", foreign=True, cpu=4, nominated_node="n1")
    assert sim.wait(1).start("ours").found() == {"ours": Cause.FOREIGN_NOMINATIONS}


def test_a_node_that_is_due_for_maintenance():
    sim = cluster()
    sim.cluster.put_node(replace(sim.cluster.nodes["n1"], goes_away=sim.now + 600))
    assert sim.wait(1).start("long").wait(RACE + 1).found() == {"long": Cause.MAINTENANCE}


@pytest.mark.parametrize("is_on", [True, False])
def test_soft_preferences(is_on):
    sim = cluster(nodes=2, options={"preferences": is_on})
    sim.node("shunned", taints=(Taint("old", effect=Effect.PREFER_NO_SCHEDULE),))
    wish = Constraints(preferences=Preferences(nodes=((1, Selector.of({"host": "n2"})),)))
    sim.wait(RACE + 1).start("choosy", "n1", constraints=wish).start("plain", "shunned")
    sim.start("content", "n2", constraints=wish)
    expected = dict.fromkeys(["choosy", "plain"] * is_on, Cause.PREFERENCES)
    assert sim.wait(RACE + 1).found() == expected


def test_a_gang_that_is_split_over_racks():
    sim = cluster(nodes=0, options={"levels": ("rack",)})
    for name in ("n1", "n2"):
        sim.node(name, labels={"rack": name})
    sim.cluster.put("group", PodGroupChanged(PodGroup(namespace="team", name="g", min_member=2)))
    sim.pods("train", 2, pod_group="g", locality=Locality(required="rack", source="an annotation"))
    sim.bind("train-0", "n1").bind("train-1", "n2")
    assert sim.wait(OVERDUE).found() == {"train-1": Cause.TOPOLOGY}


def test_a_pod_group_that_is_bound_in_part_or_without_its_object():
    sim = cluster()
    sim.cluster.put("group", PodGroupChanged(PodGroup(namespace="team", name="g", min_member=3)))
    sim.pods("mpi", 3, pod_group="g", cpu=2)
    sim.bind("mpi-0").bind("mpi-1")
    assert sim.wait(LAG - 1).found() == {}
    assert sim.wait(3).found() == dict.fromkeys(["mpi-0", "mpi-1"], Cause.DIALECTS)
    sim.pod("orphan", pod_group="absent", cpu=0)
    assert sim.wait(10).bind("orphan").wait(OVERDUE).found()["orphan"] is Cause.DIALECTS


def spark(sim, size, cpu=1):
    """A driver, and the placeholders that YuniKorn makes for it and for each executor."""
    member = {"app": "spark", "gang": gang(task_group("w", size, cpu=cpu)), "task_group": "w"}
    driver = sim.pod("driver", cpu=cpu, **member)
    sim.pods("tg", size, cpu=cpu, placeholder=True, owner_pod=driver.uid, user="nobody", **member)
    return member


def test_placeholders_that_are_bound_in_part():
    sim = cluster()
    spark(sim, 3, cpu=2)
    sim.bind("tg-0").bind("tg-1")
    assert sim.wait(OVERDUE).found() == dict.fromkeys(["tg-0", "tg-1"], Cause.WHOLE_GANGS)


@pytest.mark.parametrize("always", [False, True])
def test_a_placeholder_for_a_member_that_exists_is_a_finding_only(always):
    sim = cluster(
        queue("default", max={"vcore": 2}), cpu=2, options={"always_placeholders": always}
    )
    member = spark(sim, 2)
    sim.bind("tg-0").bind("tg-1").delete("tg-0")
    sim.bind("driver").start("executor", **member).delete("tg-1")
    report = sim.wait(OVERDUE).report()
    assert (report.verdict, report.judged.bindings) == ("agrees", 4)
    assert [it.link for it in report.findings] == [Cause.PLACEHOLDERS.link] * (not always)


def test_pods_that_yunikorn_does_not_try():
    sim = cluster(queue("a"), queue("slow", properties={"application.unschedasks.backoff": "1"}))
    sim.node("closed", cordoned=True)
    rules = selecting(host="closed").node_rules
    tolerant = Constraints(node_rules=replace(rules, tolerations=(Toleration(operator="Exists"),)))
    sim.pod("tolerant", app="t", queue="root.a", constraints=tolerant)
    sim.pod("labelled", app="l", queue="root.a", labels={"placeholder": "true"})
    sim.pod("skipped", app="s", queue="root.slow")
    sim.pod("forgotten", app="f", queue="root.a")
    assert sim.wait(LAG - 1).found() == {}
    assert sim.wait(3).found() == {
        "tolerant": Cause.CORDON,
        "labelled": Cause.PLACEHOLDER_LABEL,
        "skipped": Cause.BACKOFF,
        "forgotten": Cause.UNEXPLAINED,
    }


def test_a_leaf_that_became_a_parent():
    sim = cluster(queue("a"))
    sim.pod("stranded", queue="root.a")
    sim.settle().configure(tree(queue("a", queue("b"))))
    assert sim.wait(OVERDUE).found() == {"stranded": Cause.LEAF_TO_PARENT}


def test_a_node_that_is_reserved_for_a_pod_that_nobody_overtook():
    sim = cluster().start("running", cpu=2).wait(1)
    sim.pod("large", app="large", cpu=4)
    sim.pod("small", app="small")
    assert sim.wait(OVERDUE).found() == {"small": Cause.RESERVATIONS}


@pytest.mark.parametrize("backfill", Backfill)
def test_reserved_room_that_stays_idle(backfill):
    sim = cluster(options={"backfill": backfill})
    sim.pod("large", app="large", cpu=4, created=sim.now - 10)
    sim.start("running", cpu=2, limit=3600)
    sim.pod("short", app="short", limit=60)
    sim.pod("long", app="long", limit=7200)
    lent = {} if backfill is Backfill.OFF else {"short": Cause.BACKFILL}
    assert sim.wait(OVERDUE).found() == lent


def contest(*borrowers, guaranteed=None, need=1, **options):
    """The borrowers fill the node, and a pod has waited out its delay within its guarantee."""
    owner = queue("owner", guaranteed={"vcore": need}, properties={"preemption.delay": "1s"})
    sim = cluster(owner, queue("guest", guaranteed=guaranteed), options=options)
    for number, settings in enumerate(borrowers):
        sim.start(f"guest-{number}", app="guest", queue="root.guest", **settings)
    sim.pod("claimant", queue="root.owner", cpu=need, priority=10)
    return sim.wait(RACE + 1)


def guard(sim):
    selector = Selector.of({"guarded": "yes"})
    sim.cluster.put_budget(
        DisruptionBudget(namespace="team", name="b", selector=selector, allowed=0)
    )


@pytest.mark.parametrize("is_announced", [True, False])
@pytest.mark.parametrize("honour_budgets", [True, False])
def test_a_victim_that_a_budget_protects(is_announced, honour_budgets):
    sim = contest({"cpu": 4, "labels": {"guarded": "yes"}}, honour_budgets=honour_budgets)
    guard(sim)
    if is_announced:
        sim.preempt("guest-0", "claimant")
    else:
        sim.delete("guest-0")
    assert sim.bind("claimant").found() == ({"guest-0": Cause.BUDGETS} if honour_budgets else {})


def test_a_victim_that_takes_its_queue_below_its_guarantee():
    sim = contest({"cpu": 4}, guaranteed={"vcore": 2}).preempt("guest-0", "claimant")
    assert sim.found() == {"guest-0": Cause.VICTIM_GUARANTEE}


def test_a_victim_that_is_newer_but_more_important():
    sim = contest({"cpu": 2}, {}, {"priority": 5}).preempt("guest-2", "claimant").bind("claimant")
    assert sim.wait(RACE + 1).found() == {"guest-2": Cause.VICTIM_ORDER}


def test_two_victims_where_four_are_needed():
    sim = contest({}, {}, {}, {}, need=4)
    sim.preempt("guest-3", "claimant").preempt("guest-2", "claimant")
    assert sim.wait(OVERDUE).found() == {"claimant": Cause.ENOUGH_VICTIMS}


def test_a_victim_that_is_larger_than_the_guarantee():
    assert contest({"cpu": 4}).wait(OVERDUE).found() == {"claimant": Cause.LARGE_VICTIM}


@pytest.mark.parametrize("has_rival", [True, False])
def test_victims_on_a_node_that_is_reserved_for_another_pod(has_rival):
    sim = contest({}, {}, {}, {})
    sim.pods("rival", int(has_rival), queue="root.guest")
    cause = Cause.RESERVATION_RANK if has_rival else Cause.UNEXPLAINED
    assert sim.wait(OVERDUE).found() == {"claimant": cause}


def test_a_victim_in_a_dynamic_queue_whose_parent_forbids_it():
    owner = queue("owner", guaranteed={"vcore": 1}, properties={"preemption.delay": "1s"})
    safe = queue("safe", parent=True, properties={"preemption.policy": "disabled"})
    sim = cluster(owner, safe, rules=CREATING).start("guest", cpu=4, queue="root.safe.new")
    sim.pod("claimant", queue="root.owner")
    assert sim.wait(2).preempt("guest", "claimant").found() == {"guest": Cause.DYNAMIC_PROPERTIES}


def test_a_shared_parents_offset():
    owner = queue("owner", guaranteed={"vcore": 1}, properties={"preemption.delay": "1s"})
    sim = cluster(queue("org", owner, queue("guest"), properties={"priority.offset": "100"}))
    sim.start("guest", cpu=4, priority=50, queue="root.org.guest")
    sim.pod("claimant", queue="root.org.owner")
    assert sim.wait(2).preempt("guest", "claimant").found() == {"guest": Cause.SHARED_OFFSET}


def test_a_victim_within_its_minimum_run_time():
    owner = queue("owner", guaranteed={"vcore": 1}, properties={"preemption.delay": "1s"})
    sim = cluster(owner, queue("guest", properties={"corral.preemption.minruntime": "1h"}))
    sim.start("guest", cpu=4, queue="root.guest").pod("claimant", queue="root.owner")
    assert sim.wait(2).preempt("guest", "claimant").found() == {"guest": Cause.OWN_PROPERTIES}


def test_a_daemon_sets_pod_that_evicts_too_much_or_nothing():
    sim = cluster(nodes=2).start("full", "n2", cpu=4)
    for name in ("first", "second", "third"):
        sim.start(name, app="job")
    for node in ("n1", "n2"):
        sim.pod(f"agent-{node}", cpu=2, required_node=node, constraints=selecting(host=node))
    sim.settle().preempt("third", "agent-n1").preempt("second", "agent-n1").bind("agent-n1")
    assert sim.wait(OVERDUE).found() == dict.fromkeys(["second", "agent-n2"], Cause.DAEMONSET)
