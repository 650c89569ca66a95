"""Corral's engine on the simulated cluster, under the same jobs."""

import json
import time
from collections.abc import Iterable, Mapping
from functools import partial

from msgspec.structs import replace

from benchmarks.topology.workload import GPUS, Job, Start
from corral.config.queues import parse_queues
from corral.config.values import Configuration, Options
from corral.engine import events
from corral.engine.actions import BindPod
from corral.engine.engine import Engine
from corral.model.gangs import GangSpec, TaskGroup
from corral.model.nodes import Node
from corral.model.pods import Pod, Submission
from corral.model.topology import Locality
from corral.model.values import FrozenMap
from corral.service.loop import BATCH_SIZE
from corral.sim.cluster import Behaviour, SimulatedCluster
from corral.sim.simulation import Simulation

GPU = "nvidia.com/gpu"
ORIGIN = 1_000_000.0
_PATIENCE = 365 * 86400.0


class Subject(Simulation):
    """One queue, with the fullest node first. It times the engine alone."""

    def __init__(
        self,
        nodes: int,
        levels: Mapping[str, int],
        properties: Mapping[str, str],
        *,
        reports_waits: bool = False,
    ) -> None:
        cluster = SimulatedCluster(ORIGIN)
        root = {"name": "root", "submitacl": "*"}
        root["queues"] = [{"name": "jobs", "properties": dict(properties)}]
        partition = {"name": "default", "nodesortpolicy": {"type": "binpacking"}, "queues": [root]}
        partition["nodesortpolicy"]["resourceweights"] = {GPU: 1}
        configuration = Configuration(
            partition=parse_queues(json.dumps({"partitions": [partition]})).partition,
            options=Options(levels=tuple(levels)),
        )
        cluster.put(Configuration, events.Configured(configuration))
        allocatable = FrozenMap({GPU: GPUS, "pods": 110})
        for number in range(nodes):
            labels = FrozenMap({level: f"{number // size:04}" for level, size in levels.items()})
            cluster.put_node(Node(name=f"{number:04}", allocatable=allocatable, labels=labels))
        super().__init__(cluster, Engine(reports_waits=reports_waits))
        self.starts: dict[str, Start] = {}
        self.cpu = self.longest_step = 0.0

    def submit(self, job: Job, node: int | None = None) -> None:
        """A job of no seconds runs for ever, and one with no limit states none."""
        request = FrozenMap({GPU: job.gpus, "pods": 1})
        submission = Submission(application=job.name, queue="root.jobs")
        if job.pods > 1:
            group = TaskGroup(name="all", min_member=job.pods, request=request)
            gang = GangSpec(groups=(group,), hard=True, timeout=_PATIENCE)
            submission = replace(submission, gang=gang, task_group=group.name)
        if job.required or job.preferred:
            locality = Locality(required=job.required, preferred=job.preferred)
            submission = replace(submission, locality=locality)
        for rank in range(job.pods):
            pod = Pod(
                uid="",
                namespace="default",
                name=f"{job.name}-{rank}",
                request=request,
                created=self.cluster.now,
                limit=job.limit or None,
                grace=0.0,
                node=None if node is None else f"{node:04}",
                submission=submission,
            )
            self.cluster.create(pod, Behaviour(duration=job.seconds or None))

    def play(self, jobs: Iterable[Job]) -> dict[str, Start]:
        for job in jobs:
            self.cluster.timers.set(job.name, ORIGIN + job.arrival, partial(self.submit, job))
        self.run(ORIGIN + _PATIENCE / 2)
        return self.starts

    def step(self) -> None:
        cluster = self.cluster
        batch = cluster.watch[:BATCH_SIZE]
        del cluster.watch[:BATCH_SIZE]
        began = time.process_time()
        self.engine.apply(batch, cluster.now)
        actions = self.engine.decide(cluster.now)
        spent = time.process_time() - began
        self.cpu += spent
        self.longest_step = max(self.longest_step, spent)
        for action in actions:
            if (
                isinstance(action, BindPod)
                and not cluster.pods[action.pod.uid].submission.placeholder
            ):
                name = action.pod.name.rpartition("-")[0]
                nodes = self.starts[name].nodes if name in self.starts else []
                nodes.append(int(action.node))
                self.starts[name] = Start(cluster.now - ORIGIN, nodes)
            self.perform(action)
