"""A job in each dialect, as its operator would declare it and make its pods.

A job's members have numbers. Those from `early` on are created only once the others run.
"""

from dataclasses import dataclass

from tests.support import dialects as d
from tests.support.manifests import gang_annotations


@dataclass(frozen=True)
class Shape:
    """One run of a job."""

    name: str
    size: int
    cpu: int
    uid: str
    attempt: int
    queue: str | None = None
    disruption: str = ""


class Operator:
    """By default, all the pods are created at once, and some controller owns them."""

    returns_together = True
    restarts_whole = False
    """It answers the loss of any member by replacing them all."""
    may_succeed = True

    def early(self, job):
        return job.size

    def objects(self, job):
        return []

    def marks(self, job, number):
        raise NotImplementedError

    def owner(self, job, number):
        metadata = {"name": job.name, "uid": job.uid}
        return {"apiVersion": "example.com/v1", "kind": "Experiment", "metadata": metadata}

    def pod(self, job, number, name):
        owned = d.owned_by(self.owner(job, number))
        asked = {"annotations": {"corral.io/gang-disruption": job.disruption}}
        marks = (*self.marks(job, number), owned, asked)
        return d.member(name, *marks, cpu=job.cpu, queue=job.queue, namespace="team")


class Owner(Operator):
    """The object that declares the gang also owns the pods."""

    def owner(self, job, number):
        declaration = self.objects(job)[0]
        declaration["metadata"]["uid"] = job.uid
        return declaration


class TaskGroups(Operator):
    returns_together = False

    def marks(self, job, number):
        patient = "placeholderTimeoutInSeconds=1000000"  # A timeout would start it in part.
        declared = gang_annotations(job.size, cpu=job.cpu, parameters=patient)
        return [{"annotations": declared, "labels": {"applicationId": job.name}}]


class SchedulerPlugins(Operator):
    def objects(self, job):
        return [d.pod_group(job.name, job.size)]

    def marks(self, job, number):
        return [d.pod_group_marks(job.name)]


class Volcano(Operator):
    def objects(self, job):
        return [d.volcano_group(job.name, job.size, minTaskMember={"ps": 1, "worker": 1})]

    def marks(self, job, number):
        return [d.volcano_marks(job.name, "worker" if number else "ps", number)]


class VolcanoJob(Owner):
    def early(self, job):
        return 1

    def objects(self, job):
        late = {"replicas": job.size - 1, "dependsOn": {"name": ["ps"]}}
        workers = {"name": "worker", "template": d.template(cpu=job.cpu), **late}
        tasks = {"name": "ps", "replicas": 1}, workers
        return [d.volcano_job(job.name, *tasks), d.volcano_group(job.name, job.size)]

    marks = Volcano.marks


class KubernetesPodGroup(Operator):
    def objects(self, job):
        return [d.kubernetes_group(job.name, job.size)]

    def marks(self, job, number):
        return [d.kubernetes_marks(job.name)]


class Workload(Operator):
    def objects(self, job):
        return [d.workload(job.name, others=9, ranks=job.size)]

    def marks(self, job, number):
        return [d.workload_marks(job.name, "ranks")]


class Kueue(Operator):
    def marks(self, job, number):
        return [d.kueue_marks(job.name, job.size, number)]


class LeaderWorkerSet(Operator):
    restarts_whole = True
    may_succeed = False
    policy = "LeaderCreated"

    def objects(self, job):
        return [d.leader_worker_set(job.name, job.size, policy=self.policy, cpu=job.cpu)]

    def marks(self, job, number):
        return [d.leader_worker_marks(job.name, job.size, number)]

    def owner(self, job, number):
        metadata = {"name": job.name, "uid": f"{job.uid}/{job.attempt}" if number else job.uid}
        return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata}


class LeaderFirst(LeaderWorkerSet):
    policy = "LeaderReady"

    def early(self, job):
        return 1


class Job(Owner):
    def objects(self, job):
        return [d.job(job.name, job.size)]

    def marks(self, job, number):
        return []


class JobSet(Operator):
    restarts_whole = True
    annotations = d.ASKS
    after = None

    def objects(self, job):
        last = d.replicated_job("last", 1, after=self.after, cpu=job.cpu)
        first = d.replicated_job("first", job.size - 1)
        return [d.job_set(job.name, first, last, annotations=self.annotations)]

    def marks(self, job, number):
        role = "last" if number == job.size - 1 else "first"
        marks = d.job_set_marks(job.name, role, number, attempt=job.attempt)
        marks["labels"][f"{d.JOB_SET}jobset-uid"] = job.uid
        return [marks]

    def owner(self, job, number):
        uid = f"{job.uid}/{job.attempt}/{number == job.size - 1}"
        return {
            "apiVersion": "example.com/v1",
            "kind": "Job",
            "metadata": {"name": "j", "uid": uid},
        }


class OrderedJobSet(JobSet):
    @property
    def after(self):
        return {"first": "Ready"}

    def early(self, job):
        return job.size - 1


class Trainer(OrderedJobSet):
    """Its PodGroup counts the launcher, which does not exist until the nodes are ready."""

    annotations = None

    def objects(self, job):
        return [*super().objects(job), d.pod_group(job.name, job.size)]

    def marks(self, job, number):
        return [*super().marks(job, number), d.pod_group_marks(job.name)]


class PyTorchJob(Owner):
    def objects(self, job):
        return [d.pytorch_job(job.name, job.size - 1)]

    def marks(self, job, number):
        return [{"labels": {f"{d.KUBEFLOW}replica-type": "worker" if number else "master"}}]


class MpiJob(Owner):
    def early(self, job):
        return job.size - 1

    def objects(self, job):
        return [d.mpi_job(job.name, job.size - 1, cpu=job.cpu), d.pod_group(job.name, job.size)]

    def marks(self, job, number):
        role = "launcher" if number == job.size - 1 else "worker"
        return [d.mpi_marks(job.name, role), d.pod_group_marks(job.name)]


OPERATORS = [
    each()
    for each in (
        *(TaskGroups, SchedulerPlugins, Volcano, VolcanoJob, KubernetesPodGroup, Workload, Kueue),
        *(LeaderWorkerSet, LeaderFirst, Job, JobSet, OrderedJobSet, Trainer, PyTorchJob, MpiJob),
    )
]
