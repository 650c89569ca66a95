"""If a plan exists the planner finds one, and whatever it does is legal."""

import os

import pytest

from tests.planning.cases import Case

BATCH = 50
BATCHES = range(int(os.environ.get("CORRAL_PLANS", "300")) // BATCH)


def check_start(seed):
    case = Case(seed, may_preempt=False).wait(5)
    assert not case.evicted
    if case.problem.fits():
        assert len(case.where()) == len(case.problem.members), "it fits, and does not start"
        assert case.problem.fits(where=case.where()), "its places break a rule"
    else:
        assert not case.where(), "it starts, and does not fit"


def check_preemption(seed):
    case = Case(seed, may_preempt=True).wait(120)
    problem, where = case.problem, case.where()
    owed = problem.smallest_eviction()
    victims = [pod for pod in problem.residents if pod.name in case.evicted]
    if not where:
        assert not victims, "it evicts in vain"
        is_missed = owed is not None and not (owed and problem.can_be_spoilt(owed))
        assert not is_missed, f"it could start by evicting {[pod.name for pod in owed]}"
        return
    assert len(where) == len(problem.members), "it starts in part"
    assert problem.may_evict(victims), "its evictions are unlawful"
    assert problem.fits(victims, where), "its places break a rule"
    assert owed != () or not victims, "it evicts, and would fit without"
    for victim in victims:
        rest = [pod for pod in victims if pod is not victim]
        assert not problem.fits(rest, where), f"{victim} could be spared"


def check_waiting(seed):
    """Residents end one by one, and a backlog of small pods wants each core that they free."""
    case = Case(seed, may_preempt=False).wait(5)
    problem = case.problem
    ending = [p for p in problem.residents if p.submission and not p.submission.required_node]
    is_drawn = any(
        term.pods.selector.matches(resident.labels)
        for pod in problem.members
        for term in pod.constraints.affinity
        for resident in ending
    )
    if case.where() or is_drawn or len(problem.members) == 1 or not problem.fits(ending):
        return
    for number in range(60):
        case.pod(f"small-{number}", app="small", queue="root.guest", duration=200 + 7 * number)
    for pod in ending:
        case.wait(10).finish(pod.name)
    case.wait(400)
    assert len(case.where()) == len(problem.members), "small pods starve it"


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("check", [check_start, check_preemption, check_waiting])
def test_small_clusters(check, batch):
    failures = {}
    for seed in range(batch * BATCH, (batch + 1) * BATCH):
        try:
            check(seed)
        except AssertionError as error:
            failures[seed] = str(error).splitlines()[0]
    assert not failures


@pytest.mark.parametrize("seed", [439, 906, 933, 1387, 2379, 2583, 2620, 3532, 3833])
def test_cases_that_once_found_a_fault(seed):
    check_start(seed)
    check_preemption(seed)
