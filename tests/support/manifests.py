"""Small builders of Kubernetes objects, as plain dictionaries that a test may edit further.

Objects name no namespace unless asked: `Cluster.create` puts them in the test's own.
"""

import json

from corral.sandbox.nodes import simulated_node

YUNIKORN = "yunikorn.apache.org/"


def manifest(api_version, kind, name, *, namespace=None, labels=None, annotations=None, **fields):
    metadata = _present(name=name, namespace=namespace, labels=labels, annotations=annotations)
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def node(name, *, cpu=4, memory="16Gi", pods=110, resources=None, labels=None, **spec):
    """A ready node. Further keywords, such as `taints=`, go into its spec."""
    allocatable = {"cpu": cpu, "memory": memory, "pods": pods, **(resources or {})}
    return simulated_node(name, _quantities(allocatable), labels or {}) | {"spec": spec}


def pod(
    name,
    *,
    cpu=1,
    memory=None,
    resources=None,
    namespace=None,
    app=None,
    queue=None,
    duration=None,
    termination_delay=None,
    labels=None,
    annotations=None,
    scheduler="yunikorn",
    **spec,
):
    """A pod of one container. Further keywords, such as `nodeName=`, go into its spec.

    `duration` and `termination_delay` instruct the simulated kubelet.
    """
    requests = _quantities(_present(cpu=cpu, memory=memory) | (resources or {}))
    # The API server wants a limit for whatever cannot be overcommitted.
    limits = {key: value for key, value in requests.items() if "/" in key or "hugepages" in key}
    container = {
        "name": "main",
        "image": "example.invalid/work",
        "resources": {"requests": requests, "limits": limits},
    }
    identity = _present(**{f"{YUNIKORN}app-id": app, f"{YUNIKORN}queue": queue})
    timing = {"corral.io/duration": duration, "corral.io/termination-delay": termination_delay}
    return manifest(
        "v1",
        "Pod",
        name,
        namespace=namespace,
        labels=identity | (labels or {}),
        annotations=_quantities(_present(**timing)) | (annotations or {}),
        spec={"schedulerName": scheduler, "containers": [container], **spec},
    )


def job(name, *, count=1, namespace=None, **pod_options):
    """A Job that runs `count` pods at once. Further keywords are those of `pod`."""
    template = _template(name, {"restartPolicy": "Never", **pod_options})
    spec = {"parallelism": count, "completions": count, "template": template}
    return manifest("batch/v1", "Job", name, namespace=namespace, spec=spec)


def deployment(name, *, replicas=1, namespace=None, **pod_options):
    """A Deployment whose pods are labelled `workload=NAME`, as are a Job's and a DaemonSet's."""
    spec = {"replicas": replicas, **_selected_template(name, pod_options)}
    return manifest("apps/v1", "Deployment", name, namespace=namespace, spec=spec)


def daemon_set(name, *, namespace=None, **pod_options):
    spec = _selected_template(name, pod_options)
    return manifest("apps/v1", "DaemonSet", name, namespace=namespace, spec=spec)


def namespace(name, *, labels=None, annotations=None):
    return manifest("v1", "Namespace", name, labels=labels, annotations=annotations)


def config_map(data, *, name="yunikorn-configs", namespace=None):
    return manifest("v1", "ConfigMap", name, namespace=namespace, data=data)


def priority_class(name, value, *, annotations=None, **fields):
    return manifest(
        "scheduling.k8s.io/v1",
        "PriorityClass",
        name,
        annotations=annotations,
        value=value,
        **fields,
    )


def disruption_budget(name, match_labels, *, namespace=None, **spec):
    """Give `minAvailable=` or `maxUnavailable=`."""
    spec = {"selector": {"matchLabels": match_labels}, **spec}
    return manifest("policy/v1", "PodDisruptionBudget", name, namespace=namespace, spec=spec)


def storage_class(name, *, provisioner="kubernetes.io/no-provisioner", **fields):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer", **fields}
    return manifest("storage.k8s.io/v1", "StorageClass", name, **fields)


def local_volume(name, *, node, storage_class, size="1Gi", **spec):
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    spec = {
        "capacity": {"storage": size},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class,
        "local": {"path": f"/mnt/{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        **spec,
    }
    return manifest("v1", "PersistentVolume", name, spec=spec)


def claim(name, *, storage_class, size="1Gi", namespace=None, **spec):
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class,
        "resources": {"requests": {"storage": size}},
        **spec,
    }
    return manifest("v1", "PersistentVolumeClaim", name, namespace=namespace, spec=spec)


def gang_annotations(members, *, group="workers", cpu=1, parameters=None):
    """The annotations of a member of a gang with one task group."""
    groups = [{"name": group, "minMember": members, "minResource": {"cpu": str(cpu)}}]
    values = {
        "task-group-name": group,
        "task-groups": json.dumps(groups),
        "schedulingPolicyParameters": parameters,
    }
    return {YUNIKORN + key: value for key, value in _present(**values).items()}


def _template(name, pod_options):
    example = pod(None, **pod_options)
    example["metadata"]["labels"]["workload"] = name
    return {"metadata": example["metadata"], "spec": example["spec"]}


def _selected_template(name, pod_options):
    selector = {"matchLabels": {"workload": name}}
    return {"selector": selector, "template": _template(name, pod_options)}


def _present(**values):
    return {key: value for key, value in values.items() if value is not None}


def _quantities(values):
    return {key: str(value) for key, value in values.items()}
