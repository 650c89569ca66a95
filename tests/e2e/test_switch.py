"""From YuniKorn to Corral and back, with Spark-like gangs at each stage of their start.

Each job has nodes of its own with exactly the room that it needs, so room that is lost shows.
"""

import json

from corral.kube.decode.names import PLACEHOLDER, TASK_GROUPS
from tests.deploy.release import run_script
from tests.support.cluster import open_cluster
from tests.support.gangs import node_name, placeholders
from tests.support.manifests import YUNIKORN, config_map, node, pod
from tests.support.scheduler import scheduler_for
from tests.support.waiting import eventually
from tests.support.yunikorn import steps

EXECUTORS = 4
QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues: [{name: spark}, {name: small, resources: {max: {vcore: 1}}}]
"""


class SparkJob:
    """A driver and four executors of one core each, on two nodes of three and two cores."""

    def __init__(self, cluster, name):
        self.cluster, self.name, self.pool = cluster, name, {"pool": name}
        self.members = []

    async def add_node(self, cpu):
        await self.cluster.create(node(f"{self.name}-{cpu}", cpu=cpu, labels=self.pool))

    async def submit(self):
        groups = [
            {"name": name, "minMember": count, "minResource": {"cpu": "1"}}
            | {"nodeSelector": self.pool}
            for name, count in (("driver", 1), ("executor", EXECUTORS))
        ]
        declaration = {
            TASK_GROUPS: json.dumps(groups),
            YUNIKORN + "schedulingPolicyParameters": "gangSchedulingStyle=Hard",
        }
        await self._add("driver", declaration)

    async def start_executors(self, count):
        """As Spark does, once its driver runs."""
        await self.cluster.phase(self.members[0], "Running")
        for _ in range(count):
            await self.cluster.phase(await self._add("executor", {}), "Running")

    async def placeholders(self):
        everybodys = await placeholders(self.cluster)
        return [it for it in everybodys if it["metadata"]["name"].startswith(f"tg-{self.name}-")]

    async def holds(self, count):
        """Wait until so many placeholders are bound, and give their uids."""

        async def bound():
            uids = {it["metadata"]["uid"] for it in await self.placeholders() if node_name(it)}
            return len(uids) == count and [uids]

        return (await eventually(bound))[0]

    async def _add(self, role, annotations):
        member = pod(
            f"{self.name}-{role}-{len(self.members)}",
            app=self.name,
            queue="root.spark",
            annotations=annotations | {YUNIKORN + "task-group-name": role},
            nodeSelector=self.pool,
        )
        self.members.append(await self.cluster.create(member))
        return self.members[-1]


class Work:
    """What one scheduler leaves half done, and the next must finish."""

    def __init__(self, cluster, prefix):
        self.cluster, self.prefix = cluster, prefix
        self.whole, self.half, self.reserving = self.jobs = [
            SparkJob(cluster, f"{prefix}-{stage}") for stage in ("whole", "half", "reserving")
        ]

    async def begin(self):
        for job in self.jobs:
            await job.add_node(3)
            if job is not self.reserving:
                await job.add_node(2)
            await job.submit()
        await self.whole.start_executors(EXECUTORS)
        await self.half.start_executors(2)
        self.held = await self.half.holds(2)

        async def has_asked_for_all():
            return len(await self.reserving.placeholders()) >= EXECUTORS

        await eventually(has_asked_for_all)
        self.intruder = await self.plain("intruder", "root.spark", self.half.pool)
        self.within_quota = await self.plain("within", "root.small")
        await self.cluster.phase(self.within_quota, "Running")
        self.over_quota = await self.plain("over", "root.small")

    async def take_over(self):
        await self.cluster.node_of(await self.plain("first-of-the-new", "root.spark"))
        assert await self.half.holds(2) == self.held
        assert not node_name(await self.cluster.get(self.reserving.members[0]))

        await self.half.start_executors(2)
        await self.reserving.add_node(2)
        await self.reserving.start_executors(EXECUTORS)
        for job in self.jobs:
            await job.holds(0)

        # It has charged the pods that it found, to their nodes and to their queues.
        for waiting in (self.intruder, self.over_quota):
            assert not node_name(await self.cluster.get(waiting))
        await self.cluster.delete(self.intruder)
        await self.cluster.finish(self.within_quota)
        await self.cluster.phase(self.over_quota, "Running")
        await self.cluster.finish(self.over_quota)

    async def plain(self, name, queue, pool=None):
        name, pool = f"{self.prefix}-{name}", pool or {"pool": "shared"}
        return await self.cluster.create(pod(name, app=name, queue=queue, nodeSelector=pool))


async def test_half_started_gangs_lose_nothing_there_and_back(control_plane, yunikorn, tmp_path):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(config_map({"queues.yaml": QUEUES}))
        await cluster.create(node("shared", cpu=8, labels={"pool": "shared"}))
        there, back = Work(cluster, "there"), Work(cluster, "back")

        async with yunikorn(cluster, cluster.namespace):
            await there.begin()
        async with scheduler_for(cluster):
            await there.take_over()
            assert not await placeholders(cluster)
            await back.begin()
        if yunikorn.is_real:  # Corral, as its stand-in, needs the declarations as they were.
            await run_script(control_plane, tmp_path, steps("The way back")[1])
        async with yunikorn(cluster, cluster.namespace):
            await back.take_over()
            assert not await placeholders(cluster)

        members = {it["metadata"]["uid"] for job in there.jobs + back.jobs for it in job.members}
        running = await cluster.list("Pod", fields="status.phase=Running")
        assert len(members) == 6 * (1 + EXECUTORS)
        assert members <= {it["metadata"]["uid"] for it in running}
        assert not cluster.rejections


async def test_handback_declares_only_the_placeholders_that_are_left(control_plane, tmp_path):
    declared = json.dumps([{"name": "a", "MinMember": 1}, {"name": "b", "MinMember": 3}])

    def member(name, group, declaration=None, *, bound=True, **options):
        annotations = {YUNIKORN + "task-group-name": group}
        annotations |= {TASK_GROUPS: declaration} if declaration else {}
        annotations |= {PLACEHOLDER: "true"} if "placeholder" in name else {}
        options |= {"nodeName": "n1"} if bound else {}
        return pod(name, app=name.partition("-")[0], annotations=annotations, **options)

    untouched = [
        member("waiting-driver", "a", declared, bound=False),
        member("waiting-placeholder", "b", declared),
        member("flawed-driver", "a", "[{"),
        member("foreign-driver", "a", declared, scheduler="other"),
    ]
    half = [
        member("half-driver", "a", declared),
        member("half-executor", "b"),
        member("half-placeholder", "b", declared),
        member("half-unbound-placeholder", "b", declared, bound=False),
    ]
    whole = [member("whole-driver", "a", declared), member("whole-executor", "b")]
    async with open_cluster(control_plane, kubelet=False) as cluster:
        await cluster.create_all(untouched + half + whole)
        script = "corral handback --dry-run; corral handback; corral handback"
        output = await run_script(control_plane, tmp_path, script)
        now = {
            it["metadata"]["name"]: it["metadata"]["annotations"].get(TASK_GROUPS)
            for it in await cluster.list("Pod")
        }
    gangs = "half: 1 placeholder left\nwhole: 0 placeholders left\n"
    assert output.replace(f"{cluster.namespace}/", "") == (
        f"{gangs}Would rewrite 2 gangs.\n{gangs}Rewrote 2 gangs.\nRewrote 0 gangs.\n"
    )
    assert now == {
        **{it["metadata"]["name"]: it["metadata"]["annotations"][TASK_GROUPS] for it in untouched},
        **{it["metadata"]["name"]: '[{"name": "b", "minMember": 1}]' for it in half},
        **{it["metadata"]["name"]: None for it in whole},
    }
