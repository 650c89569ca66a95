"""An imaginary company's cluster: its nodes and its queues."""

from corral.config.configmaps import ConfigMapData, load_configuration
from corral.config.values import Configuration
from corral.engine.events import Configured
from corral.model.devices import Capacity, Device, DeviceClass, DeviceId, DeviceSlice, Quantities
from corral.model.nodes import Node, Taint
from corral.model.quantity import parse_quantity
from corral.model.resources import Resources, parse_resources
from corral.model.values import FrozenMap
from corral.sim.cluster import SimulatedCluster

GPU = "nvidia.com/gpu"
FABRIC = "example.com/fabric"
GPU_MODEL = "nvidia.com/gpu.product"
LINK = "example.com/link"
SHARING = "example.com/shared-gpus"
GPU_DRIVER = "gpu.example.com"
"""It names its class of devices too."""
BLOCK, RACK = "example.com/block", "example.com/rack"

QUEUES = """\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties:
          preemption.delay: 5s
        queues:
          - name: analytics
            resources:
              guaranteed: {vcore: 120, memory: 480Gi}
              max: {vcore: 220, memory: 880Gi}
            queues:
              - name: etl
                resources:
                  guaranteed: {vcore: 100, memory: 400Gi}
              - name: adhoc
                resources:
                  guaranteed: {vcore: 20, memory: 80Gi}
                  max: {vcore: 48, memory: 192Gi}
                properties:
                  application.sort.policy: fair
                limits:
                  - limit: each analyst
                    users: ["*"]
                    maxresources: {vcore: 12, memory: 48Gi}
          - name: product
            resources:
              guaranteed: {vcore: 60, memory: 240Gi}
              max: {vcore: 160, memory: 640Gi}
          - name: research
            resources:
              guaranteed: {vcore: 128, memory: 1Ti, nvidia.com/gpu: 32}
            queues:
              - name: training
                resources:
                  guaranteed: {vcore: 96, memory: 768Gi, nvidia.com/gpu: 24}
              - name: tuning
                resources:
                  guaranteed: {vcore: 32, memory: 256Gi, nvidia.com/gpu: 8}
                  max: {nvidia.com/gpu: 28}
          - name: science
          - name: serving
            resources:
              max: {deviceclass.resource.kubernetes.io/gpu.example.com: 7}
          - name: vision
"""


def amounts(*, cpu: int, gibibytes: int, gpus: int = 0, pods: int = 1) -> Resources:
    asked = {"cpu": str(cpu), "memory": f"{gibibytes}Gi", "pods": str(pods)}
    return parse_resources({**asked, GPU: str(gpus)} if gpus else asked)


def build(cluster: SimulatedCluster) -> None:
    keys = {"queues.yaml": QUEUES, "service.clusterId": "demo"}
    keys["corral.topology.levels"] = f"{BLOCK},{RACK}"
    loaded = load_configuration(None, ConfigMapData(keys))
    cluster.put(Configuration, Configured(loaded.configuration))
    for number in range(1, 17):
        room = amounts(cpu=16, gibibytes=64, pods=110)
        name, labels = (
            f"cpu-{number:02}",
            _labels(number, "general-16", "east", 1 + (number - 1) // 8),
        )
        cluster.put_node(Node(name=name, allocatable=room, labels=labels, cordoned=number == 16))
    for number in range(1, 5):
        room = amounts(cpu=32, gibibytes=256, gpus=8, pods=110)
        labels = FrozenMap({**_labels(number, "accelerated-32", "east", 3), GPU_MODEL: "A100"})
        taints = (Taint(GPU, "present"),)
        cluster.put_node(
            Node(name=f"gpu-{number:02}", allocatable=room, labels=labels, taints=taints)
        )
    for number in range(1, 4):
        room = amounts(cpu=8, gibibytes=32, pods=110)
        labels, taints = (
            FrozenMap({**_labels(number, "coupled-8", "east", 4), FABRIC: "fast"}),
            (Taint(FABRIC),),
        )
        cluster.put_node(
            Node(name=f"mpi-{number:02}", allocatable=room, labels=labels, taints=taints)
        )
    for number in range(1, 9):
        room = amounts(cpu=4, gibibytes=16, pods=110)
        place = _labels(number, "linked-4", "west", 1 + (number - 1) // 4)
        labels, taints = FrozenMap({**place, LINK: "rack"}), (Taint(LINK),)
        cluster.put_node(
            Node(name=f"link-{number:02}", allocatable=room, labels=labels, taints=taints)
        )
    cluster.devices.put(DeviceClass(name=GPU_DRIVER))
    for number in range(1, 3):
        name, room = f"infer-{number:02}", amounts(cpu=24, gibibytes=96, pods=110)
        place = _labels(number, "shared-24", "west", 3)
        labels = FrozenMap({**place, SHARING: "true", GPU_MODEL: "L40S"})
        cluster.put_node(Node(name=name, allocatable=room, labels=labels, taints=(Taint(SHARING),)))
        cluster.devices.put(_shared_gpus(name, 4))


def gpu_memory(gibibytes: int) -> Quantities:
    return FrozenMap({"memory": parse_quantity(f"{gibibytes}Gi")})


def _shared_gpus(node: str, count: int) -> DeviceSlice:
    devices = tuple(
        Device(
            id=DeviceId(GPU_DRIVER, node, f"gpu-{number}"),
            attributes=FrozenMap({f"{GPU_DRIVER}/model": "L40S", f"{GPU_DRIVER}/index": number}),
            capacity=FrozenMap({"memory": Capacity(gpu_memory(48)["memory"])}),
            is_shareable=True,
            node=node,
        )
        for number in range(count)
    )
    return DeviceSlice(name=node, driver=GPU_DRIVER, pool=node, node=node, devices=devices)


def _labels(number: int, instance_type: str, block: str, rack: int) -> FrozenMap[str, str]:
    zone = f"zone-{'abc'[number % 3]}"
    labels = {"topology.kubernetes.io/zone": zone, BLOCK: block, RACK: f"r{rack}"}
    return FrozenMap(labels | {"node.kubernetes.io/instance-type": instance_type})
