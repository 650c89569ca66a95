"""On small trees: levels hold, no placement is missed, spans are least, and no eviction is vain."""

import os
import random

import pytest

from corral.model.dialects import Dialect, Membership
from corral.model.topology import Slice
from tests.engine.harness import queue, tree
from tests.engine.topology.brute_force import CORES, DEPTHS, Problem
from tests.engine.topology.racks import Racks, near

BATCH = 50
BATCHES = range(int(os.environ.get("CORRAL_PLANS", "100")) // BATCH)
LEVELS = list(DEPTHS)


class Case(Racks):
    """A gang with ranks, on up to nine nodes that guests and another scheduler's pods share."""

    def __init__(self, seed, *, crowding, may_preempt=False):
        owner = queue("owner", guaranteed={"vcore": 99} if may_preempt else None)
        super().__init__(queues=tree(queue("guest"), owner))
        self.rng = rng = random.Random(seed)
        paths, residents, self.guests = {}, {}, []
        gaps = rng.choice([0, 0, 0.15])
        for number in range(rng.randint(3, 9)):
            name, path = f"n{number}", (f"b{rng.randrange(3) % 2}", f"r{rng.randrange(3)}")
            path = [None if rng.random() < gaps else each for each in path]
            paths[name] = (*path, name)
            self.node(name, labels={k: v for k, v in zip(LEVELS, path, strict=False) if v})
            free = CORES
            while free and rng.random() < crowding:
                pod, cores = f"old{len(residents)}", rng.randint(1, free)
                is_foreign = rng.random() < 0.2
                self.pod(
                    pod, node=name, cpu=cores, queue="root.guest", foreign=is_foreign, grace=20
                )
                self.guests += [] if is_foreign else [pod]
                residents[pod], free = (name, cores), free - cores

        size, required = rng.randint(2, 6), rng.choice(["", "", "block", "rack", "rack", LEVELS[2]])
        members, slices = [rng.choice([1, 2, 2, 3, 4])] * size, []
        lower = LEVELS[DEPTHS.get(required, 0) :]
        if rng.random() < 0.25:
            members = [rng.randint(1, 4), *members[1:5]]
        elif size in (4, 6) and lower and rng.random() < 0.7:
            slices = [(rng.choice(lower), rng.choice([2, size // 2]))]
            if size == 4 and len(lower) > 1 and rng.random() < 0.3:
                slices = [(lower[0], rng.choice([2, 4])), (lower[1], 2)]
        preferred = rng.choice([*lower, ""] if required or slices else lower)
        self.problem = Problem(paths, residents, members, required, slices)
        self.locality = near(
            required=required, preferred=preferred, slices=tuple(Slice(*it) for it in slices)
        )
        self.names = {}
        self.settle().create(rng.sample(range(len(members)), len(members)))

    def create(self, ranks):
        size = len(self.problem.members)
        group = Membership(dialect=Dialect.KUEUE, name="job", size=size, rank_labels=("rank",))
        for rank in ranks:
            self.names[rank] = self.names.get(rank, f"job-{rank}") + "x"
            self.pod(
                self.names[rank],
                app="job",
                cpu=self.problem.members[rank],
                labels={"rank": str(rank)},
                member_of=(group,),
                locality=self.locality,
                queue="root.owner",
            )

    def where(self):
        nodes = [self.get(name).node for _, name in sorted(self.names.items())]
        assert all(nodes) or not any(nodes), "it runs in part"
        return nodes if all(nodes) else []

    def promised(self):
        """The nodes that are set aside for its ranks while victims stop."""
        members = (each for hold in self.view.holds() for each in hold.members.items())
        return [node for _, node in sorted((pod.spec.name, host.name) for pod, host in members)]

    def check_places(self, without=()):
        assert self.problem.keeps_levels(self.where()), "a required level is broken"
        assert self.problem.has_room(self.where(), without), "a node is overfull"


def check_start(seed):
    case = Case(seed, crowding=0.35).wait(5)
    problem, where = case.problem, case.where()
    assert bool(where) == problem.can_start(), "it starts if, and only if, it can"
    if where:
        case.check_places()
    is_labelled = not any(None in path for path in problem.paths.values())
    if where and is_labelled and len(set(problem.members)) == 1:
        least = min(map(problem.span, problem.placements()))
        assert problem.span(where)[:2] == least[:2], "it could span fewer domains"
        paths = [problem.paths[node] for node in where]
        assert paths == sorted(paths), "neighbouring ranks are apart"


def check_preemption(seed):
    case = Case(seed, crowding=0.75, may_preempt=True).wait(40)
    promised = case.promised()
    problem, where, victims = case.problem, case.wait(80).where(), set(case.evicted)
    assert bool(where) == problem.can_start(case.guests), "it starts if, and only if, it can"
    assert not victims or (where and not problem.can_start()), "it evicts in vain"
    if where:
        case.check_places(victims)
    for victim in victims:
        assert not problem.has_room(promised, victims - {victim}), f"{victim} could be spared"
    if victims:
        assert problem.keeps_levels(promised), "the victims free no usable domain"
        is_kept = not problem.required or problem.share(promised + where, problem.required)
        assert is_kept, "it starts in another domain than its victims left"


def check_waiting(seed):
    """Guests end one by one, and a backlog of small pods wants each core that they free."""
    case = Case(seed, crowding=0.75).wait(5)
    if case.where() or not case.problem.can_start(case.guests):
        return
    for number in range(3 * CORES * len(case.problem.paths)):
        case.pod(f"small-{number}", app="small", queue="root.guest", duration=100 + number / 4)
    for guest in case.guests:
        case.wait(2).finish(guest)
    assert case.wait(130).where(), "small pods starve it"
    case.check_places(case.guests)


def check_replacement(seed):
    """Several members are lost at once, while emptier nodes tempt their replacements."""
    case = Case(seed, crowding=0.35).wait(5)
    if not case.where():
        return
    size = len(case.problem.members)
    lost = case.rng.sample(range(size), case.rng.randint(1, size - 1))
    case.finish(*case.guests)
    case.delete(*(case.names[rank] for rank in lost))
    if case.wait(1).rng.random() < 0.5:
        case.restart()
    case.wait(1).create(lost)
    assert all(case.wait(5).runs(name) for name in case.names.values()), "a replacement waits"
    case.check_places(case.guests)


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("check", [check_start, check_preemption, check_waiting, check_replacement])
def test_small_trees(check, batch):
    failures = {}
    for seed in range(batch * BATCH, (batch + 1) * BATCH):
        try:
            check(seed)
        except AssertionError as error:
            failures[seed] = str(error).splitlines()[0]
    assert not failures


@pytest.mark.parametrize("seed", [1232])
def test_cases_that_once_found_a_fault(seed):
    check_preemption(seed)
