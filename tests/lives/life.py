"""Gangs of every dialect live through a seeded series of mishaps, while an oracle looks on.

The oracle knows each job from having made it. It reads only the cluster's pods and nodes, and
shares no code with the engine. It holds Corral to four things:

1. Whenever it binds a member, the run then has room for all that it needs.
2. A gang that fits, and that has no rival, starts.
3. A gang that asks to be preempted whole is never preempted in part.
4. Once the mishaps stop, every job runs to its end.
"""

import random
from dataclasses import replace
from itertools import count

from corral.engine.actions import BindPod, EvictPod, Write
from corral.model.pods import Phase
from tests.engine.harness import queue, tree
from tests.lives.operators import OPERATORS, Shape
from tests.lives.stage import Stage

NODES, CORES = ("n1", "n2", "n3"), 4
CLAIM_AND_REST = 700
"""Longer than a lost member's claim and a PodGroup's rest together."""


class Job:
    """A job with its controller."""

    def __init__(self, life, operator, shape):
        self.life, self.operator, self.shape = life, operator, shape
        self.members = {}
        """By number: the uid of its latest pod in this run."""
        self.uids = set()
        self.succeeded = set()
        self.undeclared = []
        self.has_started = False

    def __str__(self):
        return f"{type(self.operator).__name__} {self.shape}"

    @property
    def is_done(self):
        return len(self.succeeded) == self.shape.size

    def pods(self):
        """By number: those that neither have ended nor are being deleted."""
        found = {number: self.life.pods.get(uid) for number, uid in self.members.items()}
        return {n: it for n, it in found.items() if it and not it.ended and it.deleted_at is None}

    def bound(self):
        return {number: pod for number, pod in self.pods().items() if pod.node}

    def held(self):
        """Its bound placeholders."""
        return [
            pod
            for pod in self.life.stage.placeholders()
            if pod.node and pod.deleted_at is None and pod.submission.owner_pod in self.uids
        ]

    def owns(self, pod):
        """Whether it is a member, or a placeholder that the gang cannot do without."""
        is_needed = self.operator.returns_together and pod.submission.owner_pod in self.uids
        return is_needed or pod.uid in self.uids

    @property
    def is_whole(self):
        return len(self.bound()) + len(self.succeeded) == self.shape.size

    def creatable(self):
        early, up = self.operator.early(self.shape), self.bound().keys() | self.succeeded
        limit = self.shape.size if up >= set(range(early)) else early
        return [n for n in range(limit) if n not in self.pods() and n not in self.succeeded]

    def declare(self):
        while self.undeclared:
            self.life.stage.declare(self.undeclared.pop())

    def begin(self):
        """The watch may show the objects after the pods."""
        self.undeclared = self.operator.objects(self.shape)
        for each in self.undeclared:
            each["metadata"]["uid"] = self.shape.uid

    def reconcile(self, most=None):
        if self.operator.restarts_whole and self.members.keys() - self.pods() - self.succeeded:
            self.restart(attempt=self.shape.attempt + 1)
        for number in self.creatable()[:most]:
            name = f"{self.shape.name}-{number}-{next(self.life.serials)}"
            manifest = self.operator.pod(self.shape, number, name)
            pod = self.life.stage.submit(manifest, grace=self.life.dice.choice([0, 0, 5]))
            self.members[number] = pod.uid
            self.uids.add(pod.uid)

    def clear(self):
        for uid in sorted(self.uids & self.life.pods.keys()):
            self.life.stage.cluster.delete(uid)

    def restart(self, *, keep_pods=False, **changes):
        if not keep_pods:
            self.clear()
        self.shape, self.has_started = replace(self.shape, **changes), False
        self.members, self.succeeded, self.uids = {}, set(), set()

    def succeed(self, number):
        self.life.stage.cluster.finish(self.members[number])
        self.succeeded.add(number)


class Life:
    def __init__(self, seed, operators=OPERATORS):
        self.dice, self.operators = random.Random(seed), operators
        self.quota = self.dice.choice([8, 10, 100])
        queues = (
            queue("default", max={"vcore": self.quota}),
            queue("owner", guaranteed={"vcore": 4}),
        )
        self.stage, self.serials = Stage(tree(*queues)), count()
        self.pods = self.stage.cluster.pods
        self.jobs, self.fillers, self.story = [], [], []
        self.stage.nodes(len(NODES), cpu=CORES)
        self.stage.settle()
        self._checked = 0

    def play(self, moves):
        weighted = {
            self.submit: 4,
            self.reconcile: 10,
            self.succeed: 3,
            self.complete: 2,
            self.fail: 1,
            self.lose: 2,
            self.rerun: 2,
            self.cancel: 1,
            self.drain: 1,
            self.mend: 2,
            self.fill: 2,
            self.unfill: 2,
            self.restart: 2,
            self.crash: 2,
            self.pause: 3,
            self.idle: 1,
        }
        try:
            for _ in range(moves):
                (move,) = self.dice.choices(list(weighted), list(weighted.values()))
                self.story.append(f"{move.__name__} {move() or ''}")
                self.rest()
            self.calm_down()
        except AssertionError as error:
            error.add_note("\n".join([*self.story, self._picture()]))
            raise

    # The moves. Each returns what it did, for the story.

    def submit(self):
        if len(self.jobs) >= 5:
            return None
        dice, name = self.dice, f"job{next(self.serials)}"
        cpu = dice.randint(1, CORES)
        size = dice.randint(2, min(5, len(NODES) * (CORES // cpu), self.quota // cpu))
        shape = Shape(name, size, cpu, f"{name}-uid", 0, disruption=dice.choice(["all", "single"]))
        job = Job(self, dice.choice(self.operators), shape)
        self.jobs.append(job)
        self._begin(job)
        return job

    def reconcile(self):
        for job in self.jobs:
            job.reconcile(self.dice.choice([0, 1, None, None]))

    def succeed(self):
        if job := self._job(lambda it: it.is_whole and it.bound() and it.operator.may_succeed):
            job.succeed(number := self.dice.choice(sorted(job.bound())))
            return job.shape.name, number
        return None

    def complete(self):
        if job := self._job(lambda it: it.is_whole):
            self._complete(job)
        return job

    def fail(self):
        if job := self._job(Job.bound):
            pod = self.dice.choice(list(job.bound().values()))
            self.stage.cluster.finish(pod.uid, Phase.FAILED)
            return pod.name
        return None

    def lose(self):
        """Delete a member or a placeholder."""
        if job := self._job(Job.pods):
            pod = self.dice.choice([*job.pods().values(), *job.held()])
            self.stage.cluster.delete(pod.uid)
            return pod.name
        return None

    def rerun(self):
        """Submit a job again under its name. The pods of a run that succeeded may stay."""
        if job := self._job(bool):
            keep_pods = job.is_done and self.dice.random() < 0.7
            self.rest(1)  # Creation times are whole seconds.
            job.restart(keep_pods=keep_pods, uid=f"uid{next(self.serials)}", attempt=0)
            self._begin(job)
        return job

    def cancel(self):
        if job := self._job(bool):
            self._remove(job)
        return job

    def drain(self):
        node = self.dice.choice(NODES)
        self.stage.node(node, cpu=CORES, cordoned=True)
        for uid in [pod.uid for pod in self.stage.live() if pod.node == node]:
            if uid in self.pods:
                self.stage.cluster.delete(uid)
        return node

    def mend(self):
        self.stage.nodes(len(NODES), cpu=CORES)

    def fill(self):
        """A pod of the owner's queue preempts, if it must."""
        name, path = f"filler{next(self.serials)}", self.dice.choice(["root.default", "root.owner"])
        filler = self.stage.pod(name, app=name, queue=path, cpu=self.dice.randint(1, 3))
        self.fillers.append(filler.uid)
        return name

    def unfill(self):
        if self.fillers and (uid := self.fillers.pop(0)) in self.pods:
            self.stage.cluster.delete(uid)

    def restart(self):
        """Half the time, a standby takes over."""
        (self.stage.fail_over if self.stage.now % 2 < 1 else self.stage.restart)()

    def crash(self):
        """Corral dies when only some of its writes have landed."""
        left = count(self.dice.randint(1, 3), -1)

        def intercept(write):
            return "hold" if isinstance(write, Write) and next(left) <= 0 else None

        self.stage.intercept = intercept
        self.dice.choice([self.unfill, self.submit, self.complete, self.mend])()
        self.reconcile()
        self.stage.settle()
        self.stage.intercept = lambda write: None
        self.restart()

    def pause(self):
        self.rest(seconds := self.dice.choice([1, 3, 10, 70]))
        return seconds

    def idle(self):
        for job in self.jobs:
            job.reconcile()
        self.rest(CLAIM_AND_REST)
        self._check_that_what_fits_has_started()

    # The oracle.

    def rest(self, seconds=0):
        """Let Corral and the clock run, looking at the cluster whenever something has happened."""
        self._look(self.stage.now)
        for job in self.jobs:
            job.declare()
        end = self.stage.now + seconds
        while (due := self.stage.deadline) is not None and due <= end:
            self._look(due)
        self._look(end)

    def _look(self, when):
        whole = [job for job in self.jobs if job.is_whole]
        self.stage.wait(max(when - self.stage.now, 0))
        actions, self._checked = self.stage.actions[self._checked :], len(self.stage.actions)
        bound = {each.pod.uid for each in actions if isinstance(each, BindPod)}
        evicted = [it.pod for it in actions if isinstance(it, EvictPod) and not it.dry_run]
        for job in self.jobs:
            lost = sum(map(job.owns, evicted))
            if lost and job.shape.disruption == "all" and job in whole:
                assert not job.bound(), f"{job} is preempted in part"
            if not any(pod.uid in bound for pod in job.bound().values()):
                continue
            if job.operator.returns_together or not job.has_started:
                room = len(job.bound()) + len(job.succeeded) + len(job.held())
                room += lost * (job.shape.disruption == "single")  # As soon as it had started.
                assert room >= job.shape.size, f"{job} is bound in part"
            job.has_started = True

    def _check_that_what_fits_has_started(self):
        unfinished = [job for job in self.jobs if not job.is_whole and not job.is_done]
        fillers_wait = any(uid in self.pods and not self.pods[uid].node for uid in self.fillers)
        if len(unfinished) != 1 or fillers_wait or unfinished[0].creatable():
            return
        (job,) = unfinished
        free = {name: CORES for name, node in self.stage.cluster.nodes.items() if not node.cordoned}
        quota = self.quota
        for pod in self.stage.live():
            if pod.node and pod not in job.held():
                cores = pod.request["cpu"] // 1000
                quota -= cores * (pod.submission.queue != "root.owner")
                if pod.node in free:
                    free[pod.node] -= cores
        lacking = job.shape.size - len(job.bound()) - len(job.succeeded)
        room = min(sum(n // job.shape.cpu for n in free.values()), quota // job.shape.cpu)
        assert room < lacking, f"{job} fits, yet waits"

    def calm_down(self):
        self.story.append("calm")
        self.mend()
        while self.fillers:
            self.unfill()
        for _ in range(40):
            for job in list(self.jobs):
                job.reconcile()
                if job.is_whole:
                    self._complete(job)
            self.rest(60)
        assert not [str(job) for job in self.jobs if not job.is_done], "some jobs never ended"
        assert not self.stage.placeholders()

    def _job(self, check):
        return self.dice.choice([job for job in self.jobs if check(job)] or [None])

    def _begin(self, job):
        job.begin()
        if self.dice.random() < 0.7:
            job.declare()
        job.reconcile(self.dice.choice([1, None, None]))

    def _complete(self, job):
        if not job.operator.may_succeed:
            self._remove(job)
            return
        for number in job.bound():
            job.succeed(number)

    def _remove(self, job):
        self.jobs.remove(job)
        job.declare()
        job.clear()
        for each in job.operator.objects(job.shape):
            self.stage.withdraw(each)

    def _picture(self):
        return "\n".join(
            f"  {pod.name} {pod.phase} on {pod.node} {'leaving' if pod.deleted_at else ''}"
            f" {pod.condition.message if pod.condition else ''}"
            for pod in self.pods.values()
        )
