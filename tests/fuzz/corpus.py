"""Sound objects that use every field and annotation that Corral reads, in scenes that fit together.

An annotation whose value is a list or a dict here becomes JSON once it has been mutated.
"""

import json

from tests.support import device_manifests as dra
from tests.support import dialects as d
from tests.support import manifests as m

Y = m.YUNIKORN
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
GPU, DRIVER = "nvidia.com/gpu", "csi.example.com"
LABELS = {"role": "worker"}
NOON = "2026-01-01T12:00:00Z"


def placement():
    selector = {
        "matchLabels": LABELS,
        "matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["db"]}],
    }
    peers = {"labelSelector": selector, "namespaceSelector": {}, "namespaces": ["team"]}
    together = {**peers, "topologyKey": ZONE, "matchLabelKeys": ["role"]}
    apart = {**peers, "topologyKey": HOST, "mismatchLabelKeys": ["tier"]}
    node_term = {
        "matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["2"]}],
        "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n9"]}],
    }
    spread = {"maxSkew": 2, "labelSelector": selector, "nodeTaintsPolicy": "Honor"}
    toleration = {"key": "spot", "operator": "Equal", "value": "1", "effect": "NoExecute"}
    return {
        "nodeSelector": {ZONE: "a"},
        "tolerations": [toleration | {"tolerationSeconds": 60}],
        "affinity": {
            "nodeAffinity": {
                REQUIRED: {"nodeSelectorTerms": [node_term]},
                PREFERRED: [{"weight": 5, "preference": node_term}],
            },
            "podAffinity": {REQUIRED: [together]},
            "podAntiAffinity": {
                REQUIRED: [apart],
                PREFERRED: [{"weight": 9, "podAffinityTerm": apart}],
            },
        },
        "topologySpreadConstraints": [
            spread | {"topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule", "minDomains": 1},
            spread | {"topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"},
        ],
    }


def surroundings():
    """Nodes on which another queue's pods borrow room under a budget."""
    nodes = [
        m.node(f"n{n}", resources={GPU: 2}, labels={ZONE: "a", "cores": "4"}) for n in range(3)
    ]
    nodes[2]["spec"]["taints"] = [{"key": "spot", "value": "1", "effect": "NoExecute"}]
    nodes.append(m.node("leaving", labels={ZONE: "a", "cores": "4"}, cpu=2))
    nodes[3]["metadata"]["annotations"] = {"corral.io/maintenance-at": NOON}
    limits = {
        f"{Y}namespace.quota": {"cpu": "20", "memory": "64Gi"},
        f"{Y}namespace.guaranteed": {"cpu": 8},
        f"{Y}namespace.maxApps": "5",
    }
    old_limits = {f"{Y}namespace.max.cpu": "30", f"{Y}parentqueue": "root.guests"}
    budget = m.disruption_budget("keep", {"tier": "db"}, namespace="guest", minAvailable=1)
    budget["status"] = {"disruptionsAllowed": 2, "currentHealthy": 3, "desiredHealthy": 1}
    borrowers = [
        m.pod(f"old{n}", cpu=2, namespace="guest", labels={"tier": "db"}, nodeName=f"n{n % 3}")
        for n in range(4)
    ]
    resized = {"name": "main", "resources": {"requests": {"cpu": "2"}}}
    borrowers[0]["status"] = {"phase": "Running", "startTime": NOON, "containerStatuses": [resized]}
    return [
        *nodes,
        m.namespace("team", annotations=limits, labels={"kind": "ml"}),
        m.namespace("guest", annotations=old_limits),
        m.priority_class("high", 10, annotations={f"{Y}allow-preemption": "false"}),
        budget,
        *borrowers,
    ]


def lone_pod():
    annotations = {
        f"{Y}user.info": {"user": "ada", "groups": ["ml", "staff"]},
        f"{Y}app-id": "job",
        f"{Y}queue": "root.team",
        f"{Y}allow-preemption": "true",
        "corral.io/expected-runtime": "1h30m",
    }
    sidecar = {"name": "side", "restartPolicy": "Always", "resources": {"requests": {"cpu": "1m"}}}
    pod = m.pod(
        "lone",
        cpu=3,
        memory="1Gi",
        resources={GPU: 1},
        labels=LABELS,
        annotations=annotations,
        initContainers=[sidecar],
        overhead={"memory": "1Mi"},
        priority=10,
        priorityClassName="high",
        activeDeadlineSeconds=600,
        terminationGracePeriodSeconds=30,
        **placement(),
    )
    pod["spec"]["containers"][0]["ports"] = [{"hostPort": 80, "hostIP": "", "protocol": "TCP"}]
    pod["status"] = {"nominatedNodeName": "n0"}
    return [pod]


def task_groups():
    workers = {"name": "w", "minMember": 2, "minResource": {"cpu": "2", GPU: 1}, "labels": LABELS}
    driver = {"name": "d", "minMember": 1, "minResource": {"memory": "1Gi"}}
    annotations = {
        f"{Y}task-groups": [driver | {"annotations": {"a": "b"}}, workers | placement()],
        f"{Y}task-group-name": "d",
        f"{Y}schedulingPolicyParameters": "placeholderTimeoutInSeconds=90 gangSchedulingStyle=Hard",
        "corral.io/gang-disruption": "all",
    }
    executor = {f"{Y}task-group-name": "w"}
    return [
        m.pod("driver", app="spark", annotations=annotations),
        m.pod("exec", app="spark", cpu=2, labels=LABELS, annotations=executor, **placement()),
    ]


def volumes():
    def storage(kind, name, **fields):
        return m.manifest("storage.k8s.io/v1", kind, name, **fields)

    topology = {"matchLabelExpressions": [{"key": ZONE, "values": ["a"]}]}
    driver = {"name": DRIVER, "allocatable": {"count": 2}}
    attached = {"attacher": DRIVER, "nodeName": "n0", "source": {"persistentVolumeName": "disk"}}
    mounts = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in "ab"]
    mounts += [{"name": "c", "gcePersistentDisk": {"pdName": "pd", "readOnly": True}}]
    return [
        m.storage_class("local"),
        m.storage_class("made", provisioner=DRIVER, allowedTopologies=[topology]),
        m.local_volume("disk", node="n0", storage_class="local")
        | {"status": {"phase": "Available"}},
        m.claim("a", storage_class="local", selector={"matchLabels": {}}),
        m.claim("b", storage_class="made"),
        storage("CSIDriver", DRIVER, spec={"storageCapacity": True}),
        storage("CSINode", "n0", spec={"drivers": [driver]}),
        storage(
            "CSIStorageCapacity", "c", storageClassName="made", capacity="9Gi", nodeTopology={}
        ),
        storage("VolumeAttachment", "va", spec=attached),
        m.pod("user", cpu=0, volumes=mounts),
    ]


def claims():
    def part(name, slices):
        draws = [{"counterSet": "card", "counters": {"slices": {"value": slices}}}]
        attributes = {"kind": "part", "numa": 0, "driver": {"version": "1.2.3"}}
        return dra.device(
            name, attributes=attributes, capacity={"memory": "40Gi"}, consumesCounters=draws
        )

    own = f"device.attributes['{dra.DRIVER}']"
    card = [{"name": "card", "counters": {"slices": {"value": "4"}}}]
    steps = {"default": "2", "validRange": {"min": "1", "step": "1", "max": "6"}}
    sizes = {"default": "1Gi", "validValues": ["1Gi", "2Gi"]}
    capacity = {
        "lanes": {"value": "8", "requestPolicy": steps},
        "memory": {"value": "8Gi", "requestPolicy": sizes},
    }
    nic = dra.device(
        "nic",
        attributes={"kind": "nic", "numa": 0},
        capacity=capacity,
        allowMultipleAllocations=True,
        bindingConditions=["attached"],
        bindingFailureConditions=["broken"],
        taints=[{"key": "worn", "value": "1", "effect": "NoSchedule"}],
    )
    in_zone = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}
    large = f"device.capacity['{dra.DRIVER}'].memory.isGreaterThan(quantity('20Gi'))"
    alternatives = [
        dra.alternative(f"{own}.kind == 'whole'", name="whole", allocationMode="All"),
        dra.alternative(large, name="parts", allocationMode="ExactCount", count=2),
    ]
    link = dra.request(
        f"{own}.kind == 'nic'",
        name="link",
        capacity={"requests": {"lanes": "3"}},
        tolerations=[{"key": "worn", "operator": "Exists"}],
    )
    parts = [part("a", "1"), part("b", "1"), part("c", "2"), part("d", "4")]
    return [
        dra.device_class("gpu", f"device.driver == '{dra.DRIVER}'"),
        dra.device_class("part", f"{own}.kind == 'part'", extendedResourceName="example.com/part"),
        dra.device_slice("n0", parts, sharedCounters=card),
        dra.device_slice("n1", parts, sharedCounters=card),
        dra.device_slice(None, [nic], pool="net", nodeSelector={"nodeSelectorTerms": [in_zone]}),
        dra.taint_rule("old", "old", pool="n1", device="d"),
        dra.device_claim(
            "both",
            {"name": "gpu", "firstAvailable": alternatives},
            link,
            constraints=[{"requests": ["gpu", "link"], "matchAttribute": f"{dra.DRIVER}/numa"}],
        ),
        dra.device_claim("watch", dra.request(large, adminAccess=True)),
        m.pod("first", cpu=0, **dra.uses("both", "watch")),
        m.pod("second", cpu=0, **dra.uses("both")),
        m.pod("extended", cpu=0, resources={"example.com/part": 1}),
    ]


def shared_gpus():
    node = dra.hami_node("hami")
    cards = node["metadata"]["annotations"]
    cards[dra.REGISTER] = json.loads(cards[dra.REGISTER])
    had = {"hami.io/vgpu-devices-allocated": "GPU-0,NVIDIA,3000,30:;"}
    picky = {"nvidia.com/use-gputype": "L4", "nvidia.com/nouse-gpuuuid": "GPU-1"}
    return [
        node,
        m.pod("sliver", resources=dra.share(gpumem=4000, gpucores=20), annotations=picky),
        m.pod("halves", resources=dra.share(2, gpumem_percentage=50)),
        m.pod("had", resources=dra.share(gpumem=3000), annotations=had, nodeName="hami"),
    ]


def _pair(marks):
    return [d.member(f"m{n}", marks(n), cpu=2) for n in range(2)]


def coscheduling():
    group = d.pod_group("g", 2, minResources={"cpu": "4"}, scheduleTimeoutSeconds=50)
    return [group, *_pair(lambda _: d.pod_group_marks("g"))]


def volcano():
    group = d.volcano_group("g", 2, queue="team", minTaskMember={"worker": 2}, minResources={})
    return [group, *_pair(lambda n: d.volcano_marks("g", index=n))]


def kubernetes():
    return [d.kubernetes_group("g", 2), *_pair(lambda _: d.kubernetes_marks("g"))]


def workload():
    return [d.workload("g", all=2), *_pair(lambda _: d.workload_marks("g", "all", "0"))]


def kueue():
    return _pair(lambda n: d.kueue_marks("g", 2, n))


def leader_worker_set():
    owner = d.leader_worker_set("g", 3, policy="LeaderReady", labels=LABELS, **placement())
    return [owner, d.member("leader", d.leader_worker_marks("g", 3, 0))]


def job_set():
    jobs = d.replicated_job("a", 2), d.replicated_job("b", 1, replicas=2, after={"a": "Ready"})
    return [d.job_set("g", *jobs), *_pair(lambda n: d.job_set_marks("g", "a", n))]


def kubeflow():
    torch = d.pytorch_job("g", 1)
    return [
        torch,
        *_pair(lambda n: d.pytorch_marks(torch, ("master", "worker")[n])),
        d.mpi_job("mpi", 1, annotations=d.ASKS),
        d.member("mpi-0", d.mpi_marks("mpi", "worker")),
    ]


def job():
    owner = d.job("g", 2)
    return [owner, *_pair(lambda _: d.owned_by(owner))]


SCENES = [
    *[lone_pod, task_groups] * 4,
    *(volumes, volumes, coscheduling, volcano, kubernetes, workload, kueue),
    *(leader_worker_set, job_set, kubeflow, job),
    *[claims, claims, shared_gpus] * 2,
]
"""The larger ones stand more often."""
