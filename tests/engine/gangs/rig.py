"""The simulated cluster, with one way to declare a gang in any dialect."""

from corral.engine.actions import BindPod
from corral.model.constraints import UNCONSTRAINED
from corral.model.pods import Phase
from tests.engine.gangs.jobs import Gangs
from tests.engine.harness import gang, queue, selecting, task_group, tree
from tests.storm import insides

SOFT, HARD, POD_GROUP = DIALECTS = ["soft", "hard", "pod group"]
PREEMPTED = 35
"""By then a pod has waited for the default `preemption.delay`."""


def cores(count):
    return {"vcore": count}


def owner_and_guests(**guaranteed):
    return tree(queue("owner", guaranteed=guaranteed), queue("guest"), queue("other"))


class Rig(Gangs):
    def __init__(self, *queues, **options):
        super().__init__(*queues, **options)
        self.bound_at = {}
        self._declared = {}

    def carry_out(self, action):
        super().carry_out(action)
        if isinstance(action, BindPod):
            self.bound_at.setdefault(action.pod.name, self.now)

    def declare(self, name, size, dialect=SOFT, *, timeout=None, **settings):
        """Describe a gang and its members. Without a `timeout` it has the default."""
        policy = {"timeout": timeout} if timeout else {}
        if dialect == POD_GROUP:
            self.pod_group(name, size, **policy)
            marks = {"pod_group": name}
        else:
            shape = {key: settings[key] for key in ("memory", "gpu", "labels") if key in settings}
            shape["constraints"] = settings.get("constraints", UNCONSTRAINED)
            group = task_group("all", size, cpu=settings.get("cpu", 1), **shape)
            marks = {"gang": gang(group, hard=dialect == HARD, **policy), "task_group": "all"}
        self._declared[name] = {"app": name, **marks, **settings}

    def members(self, name, *suffixes, **settings):
        for suffix in suffixes:
            self.pod(f"{name}-{suffix}", **self._declared[name] | settings)

    def gang(self, name, size, dialect=SOFT, **settings):
        """Pods `name-0` and so on."""
        self.declare(name, size, dialect, **settings)
        self.members(name, *range(size))

    def occupy(self, *nodes, cpu=4, **settings):
        """Put a pod `on-NODE` of Corral's own on each node."""
        for node in nodes:
            self.pod(f"on-{node}", app=f"on-{node}", cpu=cpu, node=node, **settings)

    def daemons(self, cpu, **settings):
        for node in self.cluster.nodes:
            pinned = {"node": node, "required_node": node, "constraints": selecting(host=node)}
            self.pod(f"daemon-{node}", app="daemon", cpu=cpu, **pinned, **settings)

    def fail(self, *names):
        for name in names:
            self.cluster.finish(self.get(name).uid, Phase.FAILED)

    def cordon(self, name, cordoned=True):
        self.node(name, cpu=self.cluster.nodes[name].allocatable["cpu"] // 1000, cordoned=cordoned)

    def disrupt(self, *names):
        """Evict pods as a drain does."""
        for name in names:
            self.change(name, disrupted=True)
            self.delete(name)

    def drain(self, node):
        self.cordon(node)
        self.disrupt(*[pod.name for pod in self.live() if pod.node == node])

    def count(self, prefix):
        return self.running().get(prefix, 0)

    def nodes_of(self, prefix):
        return sorted(node for name, node in self.placed().items() if name.startswith(f"{prefix}-"))

    def explanation(self, name):
        return insides.explanation(self.engine, self.get(name).uid, self.now)

    def maybe_restart(self, restarts):
        if restarts:
            self.settle().restart()
        return self.settle()
