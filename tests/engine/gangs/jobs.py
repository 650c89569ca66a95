"""The two kinds of gang: one whose pods all exist, and one whose driver makes the rest later."""

from corral.engine import events
from corral.engine.actions import CreatePlaceholder
from corral.model.constraints import Constraints
from corral.model.gangs import PodGroup
from tests.engine.harness import Harness, gang, task_group

GATHERED = 2.5
"""By then a gang has stopped expecting the members that do not exist."""


class Gangs(Harness):
    def job(self, name, size, *, cpu=1, present=None, timeout=900, hard=False, **settings):
        """Pods `name-0` and so on, each of which declares the gang."""
        shape = {"labels": settings.get("labels"), "cpu": cpu}
        shape["constraints"] = settings.get("constraints", Constraints())
        spec = gang(task_group("all", size, **shape), timeout=timeout, hard=hard)
        count = size if present is None else present
        return self.pods(name, count, cpu=cpu, gang=spec, task_group="all", **settings)

    def driver(self, app, executors, *, cpu=1, timeout=900, hard=False, name=None, **settings):
        """A pod named `app`, of one core. `cpu` is what it declares for each executor."""
        groups = task_group("driver", 1), task_group("executor", executors, cpu=cpu)
        spec = gang(*groups, timeout=timeout, hard=hard)
        return self.pod(name or app, app=app, gang=spec, task_group="driver", **settings)

    def executors(self, app, count, *, prefix="exec", **settings):
        owner = self.get(app).uid
        return self.pods(prefix, count, app=app, task_group="executor", owner_pod=owner, **settings)

    def pod_group(self, name, min_member, **fields):
        group = PodGroup(namespace="team", name=name, min_member=min_member, **fields)
        self.cluster.put((PodGroup, name), events.PodGroupChanged(group))

    def fill(self, *nodes, cpu=4):
        """Put a pod `on-NODE` on each node, in a queue of its own."""
        for node in nodes:
            self.pod(f"on-{node}", cpu=cpu, node=node, app="filler", namespace="filler")

    def seated(self):
        """The nodes of the bound placeholders."""
        return sorted(pod.node for pod in self.placeholders() if pod.node)

    def charged(self, path="root"):
        """The cores that a queue uses, and those that are held for it and free already."""
        queue = self.core.tree.queues[path]
        cores = 0
        for host in self.core.cluster.nodes.hosts.values():
            ours = [p for p in host.pods if p.tenant and queue in p.tenant.app.queue.lineage]
            ours = [pod for pod in ours if pod.spec.namespace != "filler"]
            held = [p.spec.request["cpu"] for p in ours if p.hold and p.room_only]
            cores += sum(p.spec.request.get("cpu", 0) for p in ours if not p.room_only)
            free = host.free("cpu") + sum(held)
            for size in held:
                cores, free = (cores + size, free - size) if size <= free else (cores, free)
        return cores // 1000

    def created(self):
        return [write.pod.name for write in self.sent(CreatePlaceholder)]

    def notices(self, name):
        """The actions of a pod's gang events."""
        return [event.action for event in self.events(name) if event.reason == "GangScheduling"]

    def answer(self, kind, verdict, times=None):
        """Intercept writes of one kind: all, or the next few."""
        left = [times]

        def intercept(write):
            if not isinstance(write, kind) or left[0] == 0:
                return None
            left[0] = left[0] and left[0] - 1
            return verdict

        self.intercept = intercept
