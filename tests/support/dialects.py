"""The objects that declare gangs, and the marks that their operators put on pods.

A `*_marks` function returns keywords for `member`.
"""

import json
from contextlib import suppress

from corral.kube.decode import dialects, parse
from corral.kube.errors import ApiError
from tests.support import manifests
from tests.support.manifests import manifest
from tests.support.waiting import eventually

ASKS = {"corral.io/gang": "true"}
LWS = "leaderworkerset.sigs.k8s.io/"
JOB_SET = "jobset.sigs.k8s.io/"
KUBEFLOW = "training.kubeflow.org/"
KUEUE = "kueue.x-k8s.io/"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


def decode_group(declaration):
    api_group = declaration["apiVersion"].partition("/")[0]
    (dialect,) = (
        dialect
        for dialect, source in dialects.SOURCES.items()
        if (source.api_group, source.kind) == (api_group, declaration["kind"])
    )
    wire = parse(dialects.WireGroup, json.dumps(declaration).encode())
    return dialects.READERS[dialect].decode(wire)


def definition(api_version, kind, *, status=False):
    """A definition that takes any object. `status` gives it that subresource."""
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema}
    plural = f"{kind.lower()}s"
    return manifest(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"{plural}.{group}",
        annotations={"api-approved.kubernetes.io": "unapproved, for a test"},
        spec={
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [served | ({"subresources": {"status": {}}} if status else {})],
        },
    )


async def install(cluster, sample, *, status=False):
    """Define the kind of an object, and wait until it is served."""
    version, kind = sample["apiVersion"], sample["kind"]
    await cluster.create(definition(version, kind, status=status))

    async def is_served():
        with suppress(ApiError):
            listed = await cluster.client.json("GET", f"/apis/{version}")
            return any(each["kind"] == kind for each in listed["resources"])

    await eventually(is_served)


def member(name, *marks, **options):
    """A pod with some dialects' marks. Further keywords are those of `manifests.pod`."""
    merged = {"labels": options.pop("labels", {}), "annotations": options.pop("annotations", {})}
    owners = []
    for each in marks:
        merged = {key: value | each.get(key, {}) for key, value in merged.items()}
        owners += each.get("owners", [])
        options |= each.get("spec", {})
    pod = manifests.pod(name, **merged, **options)
    if owners:
        pod["metadata"]["ownerReferences"] = owners
    return pod


def owned_by(owner):
    metadata = owner["metadata"]
    reference = {"name": metadata["name"], "uid": metadata.get("uid", ""), "controller": True}
    return {"owners": [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **reference}]}


def template(**options):
    pod = manifests.pod("template", **options)
    metadata = {key: pod["metadata"].get(key, {}) for key in ("labels", "annotations")}
    return {"metadata": metadata, "spec": pod["spec"]}


def pod_group(name, size, **spec):
    return manifest(
        "scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec={"minMember": size, **spec}
    )


def pod_group_marks(name):
    return {"labels": {"scheduling.x-k8s.io/pod-group": name}}


def volcano_group(name, size, **spec):
    return manifest(
        "scheduling.volcano.sh/v1beta1", "PodGroup", name, spec={"minMember": size, **spec}
    )


def volcano_marks(name, task="worker", index=0):
    return {
        "labels": {"volcano.sh/task-index": str(index)},
        "annotations": {"scheduling.k8s.io/group-name": name, "volcano.sh/task-spec": task},
    }


def volcano_job(name, *tasks):
    return manifest("batch.volcano.sh/v1alpha1", "Job", name, spec={"tasks": list(tasks)})


def kubernetes_group(name, size, version="v1beta1", **spec):
    spec = {"schedulingPolicy": {"gang": {"minCount": size}}, **spec}
    return manifest(f"scheduling.k8s.io/{version}", "PodGroup", name, spec=spec)


def kubernetes_marks(name):
    return {"spec": {"schedulingGroup": {"podGroupName": name}}}


def workload(name, **sizes):
    groups = [
        {"name": group, "policy": {"gang": {"minCount": size}} if size else {"basic": {}}}
        for group, size in sizes.items()
    ]
    return manifest("scheduling.k8s.io/v1alpha1", "Workload", name, spec={"podGroups": groups})


def workload_marks(name, group, replica=""):
    reference = {"name": name, "podGroup": group, "podGroupReplicaKey": replica}
    return {"spec": {"workloadRef": reference}}


def kueue_marks(name, size, index=0):
    return {
        "labels": {f"{KUEUE}pod-group-name": name, f"{KUEUE}pod-group-pod-index": str(index)},
        "annotations": {f"{KUEUE}pod-group-total-count": str(size)},
    }


def leader_worker_set(name, size, *, policy="LeaderCreated", annotations=None, **worker):
    spec = {
        "startupPolicy": policy,
        "leaderWorkerTemplate": {"size": size, "workerTemplate": template(**worker)},
    }
    version = "leaderworkerset.x-k8s.io/v1"
    return manifest(version, "LeaderWorkerSet", name, annotations=annotations, spec=spec)


def leader_worker_marks(name, size, index, *, group=0, revision="r1"):
    labels = {
        "name": name,
        "group-index": str(group),
        "group-key": f"{name}-{group}",
        "template-revision-hash": revision,
        "worker-index": str(index),
    }
    return {
        "labels": {LWS + key: value for key, value in labels.items()},
        "annotations": {f"{LWS}size": str(size)},
    }


def replicated_job(name, size, *, replicas=1, after=None, **pod):
    """`after` maps the jobs that it depends on to `Ready` or `Complete`."""
    spec = {"parallelism": size, "completions": size, "template": template(**pod)}
    depends = [{"name": other, "status": status} for other, status in (after or {}).items()]
    return {"name": name, "replicas": replicas, "template": {"spec": spec}, "dependsOn": depends}


def job_set(name, *jobs, annotations=ASKS, **spec):
    spec = {"replicatedJobs": list(jobs), **spec}
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", name, annotations=annotations, spec=spec)


def job_set_marks(name, job, index=0, *, replica=0, attempt=0):
    labels = {
        "jobset-name": name,
        "replicatedjob-name": job,
        "job-index": str(replica),
        "restart-attempt": str(attempt),
    }
    own = {JOB_SET + key: value for key, value in labels.items()}
    return {"labels": own | {COMPLETION_INDEX: str(index)}}


def pytorch_job(name, workers, *, annotations=ASKS, **spec):
    spec = {"pytorchReplicaSpecs": {"Master": {}, "Worker": {"replicas": workers}}, **spec}
    return manifest("kubeflow.org/v1", "PyTorchJob", name, annotations=annotations, spec=spec)


def pytorch_marks(job, role, index=0):
    labels = {f"{KUBEFLOW}replica-type": role, f"{KUBEFLOW}replica-index": str(index)}
    return {"labels": labels} | owned_by(job)


def mpi_job(name, workers, *, policy="WaitForWorkersReady", annotations=None, **launcher):
    replicas = {"Launcher": {"template": template(**launcher)}, "Worker": {"replicas": workers}}
    spec = {"launcherCreationPolicy": policy, "mpiReplicaSpecs": replicas}
    return manifest("kubeflow.org/v2beta1", "MPIJob", name, annotations=annotations, spec=spec)


def mpi_marks(name, role):
    labels = {"operator-name": "mpi-operator", "job-name": name, "job-role": role}
    return {"labels": {KUBEFLOW + key: value for key, value in labels.items()}}


def job(name, size, *, annotations=ASKS, **options):
    made = manifests.job(name, count=size, **options)
    made["metadata"]["annotations"] = annotations or {}
    return made
