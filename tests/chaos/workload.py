"""The cluster's users. They reach the API server directly, and always want more than there is."""

import asyncio
import itertools
import random
from functools import partial

from corral.kube.errors import ApiError, KubeError
from tests.chaos import device_workload
from tests.chaos.history import CANCELLED, YUNIKORN
from tests.support.manifests import config_map, gang_annotations, job, node, pod

NODES = [f"n{number}" for number in range(8)]
CORES = 4
BATCH, TRAINING, URGENT = "root.research.batch", "root.research.training", "root.urgent"
MAXIMUMS = {BATCH: 26, TRAINING: 16, URGENT: 12}
QUEUES = f"""
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: research
            resources: {{max: {{vcore: 30}}}}
            queues:
              - {{name: batch, resources: {{max: {{vcore: {MAXIMUMS[BATCH]}, memory: 80Gi}}}}}}
              - {{name: training, resources: {{max: {{vcore: {MAXIMUMS[TRAINING]}}}}}}}
          - name: devices
          - name: urgent
            properties: {{preemption.delay: 1s}}
            resources:
              guaranteed: {{vcore: {MAXIMUMS[URGENT]}}}
              max: {{vcore: {MAXIMUMS[URGENT]}}}
"""
BACKLOG = 8


async def furnish(cluster):
    await cluster.create_all(node(name, cpu=CORES, memory="16Gi") for name in NODES)
    await cluster.create(config_map({"queues.yaml": QUEUES}))
    await device_workload.furnish(cluster)


class Workload:
    """`pods` is a live view of the cluster, such as a `Recorder`'s."""

    def __init__(self, cluster, pods, seed):
        self._cluster = cluster
        self._pods = pods
        self._seed = seed
        self._numbers = itertools.count()
        self._closing = False

    async def run(self):
        """Submit work until `close` is called, and see through what has been begun."""
        users = [
            self._services,
            self._plain_pods,
            self._job,
            self._whole_gang,
            self._gang_with_a_driver,
            self._driver_left_alone,
            self._urgent_work,
            self._device_pods,
            self._device_gang,
            self._change_of_mind,
            self._tidy_up,
        ]
        async with asyncio.TaskGroup() as tasks:
            for user in users:
                tasks.create_task(self._repeat(user))
        for service in self._live_services():
            await self._annotate(service, {"corral.io/duration": "0"})

    def close(self):
        self._closing = True

    async def claim_everything(self):
        """Ask for each whole node, device and quota. Room that has leaked leaves one waiting."""
        for name in NODES:
            here = {"kubernetes.io/hostname": name}
            await self._submit("all-of-node", BATCH, cpu=CORES, duration=0, nodeSelector=here)
        for options in device_workload.everything():
            await self._submit("all-devices", device_workload.QUEUE, duration=0, **options)
        await self._until(lambda: all(it.over for it in self._pods.values()))
        for queue, cores in MAXIMUMS.items():
            await self._gang("all-of-queue", queue, size=cores // 2, cpu=2, duration=0)
            await self._until(lambda: all(it.over for it in self._pods.values()))

    async def _repeat(self, user):
        chance = random.Random(f"{self._seed} {user.__name__}")
        while not self._closing:
            pause = await user(chance)
            deadline = asyncio.get_running_loop().time() + chance.uniform(0, 2 * pause)
            await self._until(lambda at=deadline: self._closing or _now() >= at)

    # Each user does one thing, and returns the mean pause before the next.

    async def _services(self, _):
        """Keep an endless pod on each node, so that only an eviction can free a whole one."""
        served = {it.name.split("-")[1] for it in self._live_services()}
        for name in [name for name in NODES if name not in served]:
            here = {"kubernetes.io/hostname": name}
            await self._submit(f"service-{name}", BATCH, nodeSelector=here)
        return 0.3

    async def _plain_pods(self, chance):
        if len(self._waiting(BATCH)) < BACKLOG:
            await self._submit(
                "plain",
                BATCH,
                cpu=chance.choice([1, 1, 2]),
                memory=chance.choice(["1Gi", "2Gi", "6Gi"]),
                duration=chance.choice([0.2, 0.5, 1, 5, 8]),
                termination_delay=chance.choice([0, 0, 1]),
            )
        return 0.03

    async def _job(self, chance):
        if not any(it.of_job and not it.over for it in self._pods.values()):
            name = self._name("job")
            # A Job waits ten seconds or more before it replaces a pod, so these go last.
            spared = {f"{YUNIKORN}allow-preemption": "false"}
            options = {"app": name, "queue": BATCH, "duration": 0.5, "annotations": spared}
            await self._create(job(name, count=chance.randint(2, 4), **options))
        return 2

    async def _whole_gang(self, chance):
        await self._gang("gang", TRAINING, size=chance.randint(2, 4), cpu=chance.choice([1, 2]))
        return 0.5

    async def _gang_with_a_driver(self, chance):
        await self._gang("driven", TRAINING, size=chance.randint(3, 5), cpu=1, driver_first=True)
        return 0.5

    async def _driver_left_alone(self, chance):
        """Its executors never come, so only the scheduler can clear its placeholders away."""
        parameters = "placeholderTimeoutInSeconds=3 gangSchedulingStyle=Hard"
        annotations = gang_annotations(chance.randint(2, 3), parameters=parameters)
        name = await self._submit("alone", TRAINING, duration=1, annotations=annotations)
        await self._until(lambda: self._closing or all(it.over for it in self._of(name)))
        return 2

    async def _urgent_work(self, chance):
        """One ask at a time, so that the checker can tell what each eviction was for."""
        if chance.random() < 0.4:
            await self._gang("urgent-gang", URGENT, size=chance.randint(2, 4), cpu=3)
        else:
            name = await self._submit("urgent", URGENT, cpu=CORES, duration=0.2)
            await self._until(lambda: self._closing or all(it.over for it in self._of(name)))
        return 1

    async def _device_pods(self, chance):
        if len(self._waiting(device_workload.QUEUE)) < BACKLOG:
            options = device_workload.some_pod(chance) | {"duration": chance.choice([0.2, 1, 2])}
            # A write in doubt keeps its device for five minutes, unless its claim is seen to go.
            is_revocable = "resourceClaimTemplateName" in repr(options)
            await self._submit(
                "device" if is_revocable else "kept-device", device_workload.QUEUE, **options
            )
        return 0.1

    async def _device_gang(self, chance):
        size = chance.randint(2, 4)
        member = device_workload.gang_member(size)
        await self._gang("gang-devices", device_workload.QUEUE, size=size, **member)
        return 1

    async def _change_of_mind(self, chance):
        """Delete a pod or a gang at any stage, and sometimes use a pod's name again at once."""
        live = [it for it in self._pods.values() if not it.over]
        if choices := [it for it in live if it.app.startswith(("plain", "gang", "device"))]:
            victim = chance.choice(choices)
            await self._cancel(victim.app)
            if victim.app.startswith("plain") and chance.random() < 0.5:
                await self._create(pod(victim.name, app=victim.app, queue=BATCH, duration=1))
        return 1.5

    async def _tidy_up(self, _):
        """Delete finished pods at once, so that a broken watch can miss the whole of their end."""
        for each in [it for it in self._pods.values() if it.phase == "Succeeded" and not it.gone]:
            if each.app.startswith("plain"):
                options = {"preconditions": {"uid": each.uid}}
                path = await self._cluster.path_of(each.name)
                await _insist(partial(self._cluster.client.request, "DELETE", path, body=options))
        return 0.05

    async def _gang(self, kind, queue, *, size, cpu, duration=0.5, driver_first=False, **member):
        """Members work only once all are there, and give up together if one is lost."""

        def members():
            return [it for it in self._of(app) if not it.placeholder]

        async def started():
            await self._until(lambda: all(it.node for it in members()) or is_broken())
            return not is_broken()

        def is_broken():
            return any(it.evicted or it.cancelled or it.over for it in members())

        app = self._name(kind)
        options = {"app": app, "queue": queue, "cpu": cpu}
        options |= member or {"annotations": gang_annotations(size, cpu=cpu)}
        manifests = [pod(f"{app}-{number}", **options) for number in range(size)]
        for wave in (manifests[:1], manifests[1:]) if driver_first else (manifests,):
            await asyncio.gather(*map(self._create, wave))
            if not await started():
                await self._cancel(app)
                return
        for member in members():
            await self._annotate(member, {"corral.io/duration": str(duration)})

    async def _submit(self, kind, queue, **options):
        name = self._name(kind)
        await self._create(pod(name, app=name, queue=queue, **options))
        return name

    async def _create(self, manifest):
        """Create an object, and wait until a pod is in the view."""
        await _insist(lambda: self._cluster.create(manifest))
        if manifest["kind"] == "Pod":
            name = manifest["metadata"]["name"]
            await self._until(lambda: any(it.name == name for it in reversed(self._pods.values())))

    async def _cancel(self, app):
        pods = [it for it in self._of(app) if not (it.placeholder or it.gone)]
        for each in pods:
            await self._annotate(each, {CANCELLED: "true"})
        for each in pods:
            await _insist(partial(self._cluster.delete, each.name))

    async def _annotate(self, target, annotations):
        patch = {"metadata": {"annotations": annotations}}
        await _insist(lambda: self._cluster.patch(target.name, patch))

    async def _until(self, condition):
        while not condition():  # noqa: ASYNC110 - the view is a plain dictionary
            await asyncio.sleep(0.05)

    def _name(self, kind):
        return f"{kind}-{next(self._numbers)}"

    def _of(self, app):
        return [it for it in self._pods.values() if it.app == app]

    def _live_services(self):
        return [it for it in self._pods.values() if it.app.startswith("service") and not it.over]

    def _waiting(self, queue):
        return [it for it in self._pods.values() if it.queue == queue and not (it.node or it.over)]


async def _insist(request):
    """Repeat a request through a restart of the API server, in which an attempt may have landed."""
    while True:
        try:
            return await request()
        except KubeError as error:
            if isinstance(error, ApiError) and error.status in (404, 409):
                return None
            # A server that is starting refuses with 403.
            if isinstance(error, ApiError) and error.status in (400, 422):
                raise
        await asyncio.sleep(0.2)


def _now():
    return asyncio.get_running_loop().time()
