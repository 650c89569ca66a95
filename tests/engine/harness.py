"""A simulated cluster for tests of decisions, with the invariants checked after each step."""

from collections import Counter

import yaml
from msgspec.structs import replace

from corral.config.queues import parse_queues
from corral.config.values import DEFAULT_PARTITION, Configuration, Options
from corral.engine import events
from corral.engine.actions import DeletePod, EvictPod, PostEvent, Write
from corral.engine.engine import Engine
from corral.engine.events import Outcome, WriteFinished
from corral.model.constraints import AffinityTerm, Constraints, NodeRules, PodQuery
from corral.model.devices import PodClaim
from corral.model.dialects import Membership
from corral.model.gangs import GangSpec, TaskGroup
from corral.model.nodes import Node
from corral.model.pods import Identity, Phase, Pod, Submission
from corral.model.policies import Namespace
from corral.model.resources import parse_resources
from corral.model.selectors import Selector
from corral.model.values import FrozenMap
from corral.sim.cluster import Behaviour, SimulatedCluster
from corral.sim.simulation import Simulation
from tests.engine.hardware import overcommitted

START = 1_000_000.0
MAX_STEPS = 20_000


def amounts(**quantities):
    """Resources from keywords, in which `gpu` stands for nvidia.com/gpu. Zeros are left out."""
    named = {"nvidia.com/gpu" if name == "gpu" else name: str(q) for name, q in quantities.items()}
    return FrozenMap({name: n for name, n in parse_resources(named).items() if n})


def tree(*queues, rules=None, root=None, **partition):
    """A `queues.yaml` whose root is open to all, unless `root` says otherwise."""
    top = {"name": "root", "submitacl": "*", "queues": list(queues), **(root or {})}
    rules = {"placementrules": rules} if rules else {}
    return yaml.safe_dump(
        {"partitions": [{"name": "default", "queues": [top], **rules, **partition}]}
    )


def queue(name, *children, guaranteed=None, max=None, properties=None, **more):
    resources = {"guaranteed": guaranteed or {}, "max": max or {}}
    nested = {"queues": list(children)} if children else {}
    return {"name": name, "resources": resources, "properties": properties or {}, **nested, **more}


def term(topology_key="host", namespace="team", **labels):
    return AffinityTerm(PodQuery(Selector.of(labels), (namespace,)), topology_key)


def selecting(**labels):
    return Constraints(node_rules=NodeRules(selector=Selector.of(labels)))


def task_group(name, min_member, *, labels=None, constraints=Constraints(), **request):  # noqa: B008
    return TaskGroup(
        name=name,
        min_member=min_member,
        request=amounts(pods=1, **(request or {"cpu": 1})),
        labels=FrozenMap(labels or {}),
        constraints=constraints,
    )


def gang(*groups, **policy):
    return GangSpec(groups=groups, **policy)


class Harness(Simulation):
    """Changes take effect at the next `settle`, `wait` or `run`."""

    def __init__(self, queues=None, **options):
        super().__init__(SimulatedCluster(START), Engine())
        self.actions = []
        self.overheard = []
        self.intercept = lambda write: None
        """May answer a write in the cluster's place, with an `Outcome`, or "hold" it."""
        self.held = []
        self.evicted = []
        self.allow_kubelet_failures = False
        self.allow_overcommitted_devices = False
        self._steps = 0
        self.configure(queues, **options)

    def configure(self, queues=None, **options):
        partition = parse_queues(queues).partition if queues else DEFAULT_PARTITION
        configuration = Configuration(partition=partition, options=Options(**options))
        self.cluster.put(Configuration, events.Configured(configuration))

    def restart(self):
        self.held.clear()
        self.overheard.clear()
        self.attach(Engine())

    def fail_over(self):
        """Hand over to a standby that has watched since the last start."""
        self.held.clear()
        self.attach(self.brief(Engine()))

    def brief(self, standby):
        replies = (events.Synced, events.WriteFinished, events.GroupsResolved)
        for event in (*self.overheard, *self.cluster.watch):
            if not isinstance(event, replies):
                standby.apply([event], self.now)
        self.overheard.clear()
        return standby

    def overhear(self):
        self.overheard += self.cluster.watch

    def node(self, name, *, labels=None, taints=(), cordoned=False, **allocatable):
        self.cluster.put_node(
            Node(
                name=name,
                allocatable=amounts(**{"cpu": 4, "memory": "16Gi", "pods": 110, **allocatable}),
                labels=FrozenMap({"host": name, **(labels or {})}),
                taints=taints,
                cordoned=cordoned,
            )
        )

    def nodes(self, count, **settings):
        for number in range(1, count + 1):
            self.node(f"n{number}", **settings)

    def namespace(self, name, **settings):
        namespace = Namespace(name=name, **settings)
        self.cluster.put((Namespace, name), events.NamespaceChanged(namespace))

    def pod(
        self,
        name,
        *,
        cpu=1,
        memory=0,
        gpu=0,
        app=None,
        user="ada",
        groups=(),
        foreign=False,
        namespace="team",
        labels=None,
        duration=None,
        grace=0.0,
        controlled=False,
        pod_group="",
        member_of=(),
        claims=(),
        resources=None,
        **fields,
    ):
        """Each of `claims` is the name of a claim, or the `ClaimSpec` of a template.

        Further keywords are fields of `Pod` or of `Submission`.
        """
        entries = {f"c{number}": claim for number, claim in enumerate(claims)}
        templates = FrozenMap({key: c for key, c in entries.items() if not isinstance(c, str)})
        entries = tuple(
            PodClaim(key, None, is_generated=True) if key in templates else PodClaim(key, claim)
            for key, claim in entries.items()
        )
        asked = {key: fields.pop(key) for key in Submission.__struct_fields__ if key in fields}
        asked["groups"] = (Membership(name=pod_group),) if pod_group else member_of
        identity = Identity(user, tuple(groups))
        pod = Pod(
            uid="",
            namespace=namespace,
            name=name,
            request=amounts(cpu=cpu, memory=memory, gpu=gpu, pods=1, **(resources or {})),
            labels=FrozenMap(labels or {}),
            submission=None if foreign else Submission(application=app, identity=identity, **asked),
            phase=Phase.RUNNING if fields.get("node") else Phase.PENDING,
            **{"created": self.now, "device_claims": entries, **fields},
        )
        behaviour = Behaviour(
            duration=duration, grace=grace, controlled=controlled, templates=templates
        )
        return self.cluster.create(pod, behaviour)

    def pods(self, prefix, count, **settings):
        """Pods `prefix-0` and so on, by default of an application named `prefix`."""
        return [self.pod(f"{prefix}-{n}", **{"app": prefix, **settings}) for n in range(count)]

    def get(self, name):
        return next((pod for pod in self.cluster.pods.values() if pod.name == name), None)

    def change(self, name, **fields):
        self.cluster.update(replace(self.get(name), **fields))

    def finish(self, *names):
        for name in names:
            self.cluster.finish(self.get(name).uid)

    def delete(self, *names):
        for name in names:
            self.cluster.delete(self.get(name).uid)

    @property
    def now(self):
        return self.cluster.now

    @property
    def core(self):
        return self.engine._core

    @property
    def view(self):
        return self.engine.view

    def settle(self):
        """Do all that happens without time passing."""
        return self.wait(0)

    def wait(self, seconds):
        self._steps = 0
        self.run(self.now + seconds)
        return self

    def step(self):
        self._steps += 1
        assert self._steps < MAX_STEPS, "the engine does not come to rest"
        self.overhear()
        super().step()
        self.engine.check_invariants()
        if self.cluster.devices.objects and not self.allow_overcommitted_devices:
            assert not overcommitted(self.cluster)
        if not self.allow_kubelet_failures:
            reasons = [failure.reason for failure in self.cluster.failures.values()]
            assert not [reason for reason in reasons if reason.startswith("OutOf")]

    def perform(self, action):
        self.actions.append(action)
        verdict = self.intercept(action) if isinstance(action, Write) else None
        if verdict == "hold":
            self.held.append(action)
        elif isinstance(verdict, Outcome):
            self.cluster.watch.append(WriteFinished(action.id, verdict, "the test says so"))
        else:
            self.carry_out(action)

    def carry_out(self, action):
        evicts = isinstance(action, EvictPod) and not action.dry_run
        evicts = evicts or (isinstance(action, DeletePod) and action.disruption)
        before = self.cluster.pods.get(action.pod.uid) if evicts else None
        super().perform(action)
        if before and self.cluster.pods.get(before.uid) != before:
            self.evicted.append(before.name)

    def release(self):
        """Stop intercepting, and perform the writes that were held."""
        self.intercept = lambda write: None
        while self.held:
            self.carry_out(self.held.pop(0))

    def live(self):
        return [pod for pod in self.cluster.pods.values() if not pod.ended]

    def placeholders(self):
        return [pod for pod in self.live() if pod.submission and pod.submission.placeholder]

    def placed(self):
        """The node of each running pod that is no placeholder, by the pod's name."""
        return {
            pod.name: pod.node
            for pod in self.live()
            if pod.node and not (pod.submission and pod.submission.placeholder)
        }

    def running(self):
        """How many pods run, by what precedes the last dash of their names."""
        return dict(Counter(name.rpartition("-")[0] or name for name in self.placed()))

    def devices(self, name):
        """The names of the devices that the stored claims, or HAMi's annotation, give a pod."""
        return [grant.device.name for grant in self.cluster.devices.grants(self.get(name))]

    def why(self, name):
        condition = self.get(name).condition
        return condition and f"{condition.reason}: {condition.message}"

    def failure(self, name):
        failure = self.cluster.failures.get(self.get(name).uid)
        return failure and f"{failure.reason}: {failure.message}"

    def application(self, name):
        return self.core.lifecycle.pods[self.get(name).uid].tenant.app

    def sent(self, kind):
        return [action for action in self.actions if isinstance(action, kind)]

    def events(self, name):
        return [
            event
            for event in self.sent(PostEvent)
            if getattr(event.regarding, "name", event.regarding) == name
        ]
