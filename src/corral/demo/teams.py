"""The teams, who submit jobs for ever, and the controllers that run those jobs.

Each habit repeats on a fixed beat, so any minute shows every kind of moment. Sizes are drawn from
a seeded source. A team skips its turn while it has enough jobs, which bounds the backlog.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from random import Random

from msgspec.structs import replace

from corral.demo.company import (
    FABRIC,
    GPU,
    GPU_DRIVER,
    GPU_MODEL,
    LINK,
    RACK,
    SHARING,
    amounts,
    gpu_memory,
)
from corral.model.constraints import UNCONSTRAINED, Constraints, NodeRules
from corral.model.devices import ClaimSpec, DeviceRequest, PodClaim
from corral.model.gangs import GangSpec, TaskGroup
from corral.model.nodes import Toleration
from corral.model.pods import Identity, Pod, Submission
from corral.model.resources import Resources
from corral.model.selectors import Selector
from corral.model.topology import Locality
from corral.model.values import FrozenMap
from corral.sim.cluster import Behaviour, SimulatedCluster

STUCK_POD = "research/notebook-grace"
"""Waits for as long as the demo runs, so that there is always something to explain."""

_GRACE_SECONDS = 2.0
_ON_GPU_NODES = Constraints(node_rules=NodeRules(tolerations=(Toleration(GPU, "Exists"),)))
_POOLS = {
    key: Constraints(
        node_rules=NodeRules(
            selector=Selector.of({key: value}), tolerations=(Toleration(key, "Exists"),)
        )
    )
    for key, value in ((FABRIC, "fast"), (LINK, "rack"), (SHARING, "true"))
}
_ONE_RACK = Locality(required=RACK, source="annotation kueue.x-k8s.io/podset-required-topology")
_SMALL = amounts(cpu=2, gibibytes=8)
_LARGE = amounts(cpu=4, gibibytes=16)


@dataclass(frozen=True, kw_only=True)
class Role:
    name: str
    request: Resources
    count: int = 1
    seconds: tuple[int, int] | None = None
    """The least and the most that a pod runs. None is until the job's other pods have ended."""
    limit: int | None = None
    pool: str = ""
    """The label and taint of the nodes that it must run on."""
    claim: ClaimSpec | None = None

    @property
    def constraints(self) -> Constraints:
        if self.pool:
            return _POOLS[self.pool]
        return _ON_GPU_NODES if GPU in self.request else UNCONSTRAINED


@dataclass(frozen=True, kw_only=True)
class Plan:
    leader: Role | None = None
    """A Spark driver or a Ray head, which asks for its workers once it runs."""
    workers: Role
    gang: bool = False
    locality: Locality | None = None


@dataclass(frozen=True, kw_only=True)
class Habit:
    name: str
    queue: str
    users: tuple[str, ...]
    every: int
    """Seconds."""
    most_jobs: int
    plan: Callable[[Random], Plan]

    @property
    def team(self) -> str:
        return self.queue.split(".")[1]


def _spark(dice: Random, executors: tuple[int, int], size: Resources, gang: bool = False) -> Plan:
    workers = Role(name="exec", request=size, count=dice.randint(*executors), seconds=(20, 50))
    return Plan(leader=Role(name="driver", request=_SMALL), workers=workers, gang=gang)


def _ray(dice: Random) -> Plan:
    trial = amounts(cpu=4, gibibytes=32, gpus=1)
    workers = Role(name="worker", request=trial, count=dice.randint(14, 20), seconds=(25, 55))
    return Plan(leader=Role(name="head", request=_SMALL), workers=workers)


def _training(dice: Random) -> Plan:
    rank, seconds = amounts(cpu=16, gibibytes=128, gpus=4), dice.randint(14, 20)
    ranks = Role(name="rank", request=rank, count=dice.randint(4, 5), seconds=(seconds, seconds))
    return Plan(workers=ranks, gang=True)


def _simulation(dice: Random, pods: int, cores: int, limit: int) -> Plan:
    """Like most users, the scientists ask for more time than they need."""
    request, seconds = amounts(cpu=cores, gibibytes=4 * cores), dice.randint(limit * 2 // 3, limit)
    ranks = Role(
        name="rank",
        request=request,
        count=pods,
        seconds=(seconds, seconds),
        limit=limit,
        pool=FABRIC,
    )
    return Plan(workers=ranks, gang=pods > 1)


def _in_one_rack(dice: Random, pods: int, seconds: tuple[int, int]) -> Plan:
    request, length = amounts(cpu=4, gibibytes=16), dice.randint(*seconds)
    ranks = Role(name="rank", request=request, count=pods, seconds=(length, length), pool=LINK)
    return Plan(workers=ranks, gang=True, locality=_ONE_RACK)


def _inference(dice: Random) -> Plan:
    """Each replica claims a part of one GPU's memory."""
    memory = gpu_memory(dice.choice((12, 18, 30)))
    claim = ClaimSpec(((DeviceRequest(name="gpu", device_class=GPU_DRIVER, capacity=memory),),))
    replicas = dice.randint(2, 3)
    return Plan(
        workers=Role(
            name="replica",
            request=_SMALL,
            count=replicas,
            seconds=(40, 80),
            pool=SHARING,
            claim=claim,
        )
    )


HABITS = (
    Habit(
        name="spark-etl",
        queue="root.analytics.etl",
        users=("airflow",),
        every=11,
        most_jobs=5,
        plan=partial(_spark, executors=(5, 16), size=_LARGE),
    ),
    Habit(
        name="spark-join",
        queue="root.analytics.etl",
        users=("airflow",),
        every=53,
        most_jobs=1,
        plan=partial(_spark, executors=(3, 5), size=_LARGE, gang=True),
    ),
    Habit(
        name="spark-sql",
        queue="root.analytics.adhoc",
        users=("ada", "ben", "chloe"),
        every=31,
        most_jobs=3,
        plan=partial(_spark, executors=(3, 9), size=_SMALL),
    ),
    Habit(
        name="spark-ranking",
        queue="root.product",
        users=("dev", "elif"),
        every=17,
        most_jobs=4,
        plan=partial(_spark, executors=(6, 20), size=_LARGE),
    ),
    Habit(
        name="ray-tune",
        queue="root.research.tuning",
        users=("farid", "grace"),
        every=13,
        most_jobs=4,
        plan=_ray,
    ),
    Habit(
        name="torch-train",
        queue="root.research.training",
        users=("hana", "ivan"),
        every=40,
        most_jobs=2,
        plan=_training,
    ),
    Habit(
        name="llm-eval",
        queue="root.serving",
        users=("priya", "quinn"),
        every=12,
        most_jobs=6,
        plan=_inference,
    ),
    *(
        Habit(
            name=name,
            queue="root.science",
            users=(user,),
            every=every,
            most_jobs=most_jobs,
            plan=partial(_simulation, pods=pods, cores=cores, limit=limit),
        )
        for name, user, every, most_jobs, pods, cores, limit in (
            ("mesh", "jun", 5, 1, 1, 8, 45),
            ("weather", "kofi", 5, 1, 3, 8, 9),
            ("plot", "lena", 6, 2, 1, 4, 12),
        )
    ),
    # The first two cannot share a rack, and leave the third enough nodes only across both.
    *(
        Habit(
            name=name,
            queue="root.vision",
            users=(user,),
            every=45,
            most_jobs=1,
            plan=partial(_in_one_rack, pods=pods, seconds=seconds),
        )
        for name, user, pods, seconds in (
            ("detect", "mona", 3, (30, 40)),
            ("track", "nils", 2, (15, 20)),
            ("segment", "omar", 3, (15, 20)),
        )
    ),
)


@dataclass
class _Job:
    habit: Habit
    plan: Plan
    submission: Submission
    leader: str = ""
    workers: list[str] = field(default_factory=list)
    """Their uids."""


class Teams:
    """Acts on the cluster's own timers, from its present on."""

    def __init__(self, cluster: SimulatedCluster, seed: int = 0) -> None:
        self._cluster = cluster
        self._dice = {habit.name: Random(f"{seed} {habit.name}") for habit in HABITS}
        """One for each habit, so that a new one leaves the others' jobs as they were."""
        self._serials = count(1)
        self._jobs: dict[str | None, _Job] = {}
        cluster.on_recreate = self._adopt
        for habit in HABITS:
            self._repeat(habit.name, habit.every, partial(self._submit, habit))
        self._repeat("controllers", 1, self._reconcile)
        self._open_notebook()

    def _repeat(self, name: str, seconds: int, work: Callable[[], None]) -> None:
        work()
        again = partial(self._repeat, name, seconds, work)
        self._cluster.timers.set(name, self._cluster.now + seconds, again)

    def _open_notebook(self) -> None:
        namespace, name = STUCK_POD.split("/")
        rules = replace(_ON_GPU_NODES.node_rules, selector=Selector.of({GPU_MODEL: "H100"}))
        identity = Identity("grace", (namespace,))
        self._cluster.create(
            Pod(
                uid="",
                namespace=namespace,
                name=name,
                request=amounts(cpu=4, gibibytes=32, gpus=1),
                created=self._cluster.now,
                constraints=Constraints(node_rules=rules),
                submission=Submission(
                    application=name, queue="root.research.training", identity=identity
                ),
            )
        )

    def _submit(self, habit: Habit) -> None:
        if sum(job.habit is habit for job in self._jobs.values()) >= habit.most_jobs:
            return
        dice = self._dice[habit.name]
        plan = habit.plan(dice)
        submission = Submission(
            application=f"{habit.name}-{next(self._serials)}",
            queue=habit.queue,
            identity=Identity(dice.choice(habit.users), (habit.team,)),
            gang=_gang(plan) if plan.gang else None,
            locality=plan.locality,
        )
        job = self._jobs[submission.application] = _Job(habit, plan, submission)
        if plan.leader:
            (job.leader,) = self._create(job, plan.leader)
        else:
            job.workers = self._create(job, plan.workers)

    def _create(self, job: _Job, role: Role) -> list[str]:
        submission = replace(
            job.submission,
            task_group=role.name if job.plan.gang else "",
            # Taking a driver away would end its whole job.
            allow_preemption=False if role is job.plan.leader else None,
        )
        stem, uids = f"{submission.application}-{role.name}", []
        templates = FrozenMap({"gpu": role.claim} if role.claim else {})
        for number in range(role.count):
            pod = Pod(
                uid="",
                namespace=job.habit.team,
                name=stem if role is job.plan.leader else f"{stem}-{number}",
                request=role.request,
                created=self._cluster.now,
                constraints=role.constraints,
                submission=submission,
                limit=role.limit,
                grace=_GRACE_SECONDS,
                device_claims=tuple(PodClaim(name, None, is_generated=True) for name in templates),
            )
            duration = self._dice[job.habit.name].randint(*role.seconds) if role.seconds else None
            behaviour = Behaviour(
                duration=duration, grace=_GRACE_SECONDS, controlled=True, templates=templates
            )
            uids.append(self._cluster.create(pod, behaviour).uid)
        return uids

    def _adopt(self, evicted: Pod, successor: Pod) -> None:
        assert successor.submission is not None
        job = self._jobs[successor.submission.application]
        if job.leader == evicted.uid:
            job.leader = successor.uid
        else:
            job.workers[job.workers.index(evicted.uid)] = successor.uid

    def _reconcile(self) -> None:
        cluster = self._cluster
        for application, job in list(self._jobs.items()):
            if not job.workers:
                if cluster.pods[job.leader].node:
                    job.workers = self._create(job, job.plan.workers)
            elif all(cluster.pods[uid].ended for uid in job.workers):
                del self._jobs[application]
                for uid in filter(None, (*job.workers, job.leader)):
                    if not cluster.pods[uid].ended:
                        cluster.finish(uid)
                    cluster.purge(uid)


def _gang(plan: Plan) -> GangSpec:
    return GangSpec(
        groups=tuple(
            TaskGroup(
                name=role.name,
                min_member=role.count,
                request=role.request,
                constraints=role.constraints,
            )
            for role in filter(None, (plan.leader, plan.workers))
        )
    )
