"""What the API server, the kubelets and the controllers would do with the engine's actions."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import count

from msgspec.structs import replace

from corral.engine import actions, events
from corral.engine.events import Event, Outcome, WriteFinished
from corral.model.devices import ClaimSpec
from corral.model.nodes import Node
from corral.model.pods import Condition, Phase, Pod
from corral.model.policies import DisruptionBudget, guarding
from corral.model.resources import Totals, add
from corral.model.values import EMPTY, FrozenMap
from corral.sim.agenda import Agenda
from corral.sim.devices import SimulatedDevices
from corral.sim.storage import SimulatedStorage


@dataclass(frozen=True, slots=True, kw_only=True)
class Behaviour:
    """What a pod does that its spec does not say."""

    duration: float | None = None
    """From its binding to its success. None is for ever."""
    grace: float = 0.0
    """From its deletion to its disappearance."""
    controlled: bool = False
    """A controller makes a new one when it is evicted."""
    templates: FrozenMap[str, ClaimSpec] = EMPTY
    """By the name of an entry in its `device_claims`: what the claim made for it asks for."""


_PLAIN = Behaviour()


def unplaced(pod: Pod, behaviour: Behaviour) -> Pod:
    """Return a pod as its controller would make it again."""
    claims = tuple(
        replace(each, claim=None) if each.name in behaviour.templates else each
        for each in pod.device_claims
    )
    return replace(
        pod, node=None, phase=Phase.PENDING, started=None, device_claims=claims, cards=()
    )


class SimulatedCluster:
    """Changes are reported in `watch`, which the caller passes on to the engine and empties."""

    def __init__(self, now: float = 0.0) -> None:
        self.now = now
        self.timers = Agenda()
        self.watch: list[Event] = []
        self.pods: dict[str, Pod] = {}
        self.nodes: dict[str, Node] = {}
        self.budgets: dict[tuple[str, str], DisruptionBudget] = {}
        self.storage = SimulatedStorage(self)
        self.devices = SimulatedDevices(self)
        self.used: dict[str, Totals] = {}
        self.failures: dict[str, Condition] = {}
        """By uid: why a pod was failed, by the scheduler or by its kubelet."""
        self.on_recreate: Callable[[Pod, Pod], None] = lambda evicted, successor: None
        self._objects: dict[Hashable, Event] = {}
        self._behaviours: dict[str, Behaviour] = {}
        self._uids: dict[tuple[str, str], str] = {}
        self._placeholders: dict[str, dict[str, None]] = {}
        self._serials = count(1)

    def listing(self) -> list[Event]:
        """Return what a scheduler that starts now would be told."""
        pods = sorted(self.pods.values(), key=lambda pod: (pod.namespace, pod.name))
        return [*self._objects.values(), *map(events.PodChanged, pods), events.Synced()]

    def put(self, key: Hashable, event: Event) -> None:
        """Create or change an object that the simulation only has to remember."""
        self._objects[key] = event
        self.watch.append(event)

    def remove(self, key: Hashable, event: Event) -> None:
        del self._objects[key]
        self.watch.append(event)

    def put_node(self, node: Node) -> None:
        self.nodes[node.name] = node
        self.put((Node, node.name), events.NodeChanged(node))

    def remove_node(self, name: str) -> None:
        """Its pods stay until they are deleted, as in Kubernetes."""
        del self.nodes[name]
        self.remove((Node, name), events.NodeRemoved(name))

    def put_budget(self, budget: DisruptionBudget) -> None:
        self.budgets[budget.namespace, budget.name] = budget
        self.put((DisruptionBudget, budget.namespace, budget.name), events.BudgetChanged(budget))

    def find(self, namespace: str, name: str) -> Pod | None:
        return self.pods.get(self._uids.get((namespace, name), ""))

    def create(self, pod: Pod, behaviour: Behaviour = _PLAIN) -> Pod:
        """Create a pod, giving it a uid if it has none."""
        if not pod.uid:
            pod = replace(pod, uid=f"uid-{next(self._serials)}")
        self._uids[pod.namespace, pod.name] = pod.uid
        if behaviour != _PLAIN:
            self._behaviours[pod.uid] = behaviour
        if pod.submission and pod.submission.placeholder and pod.submission.owner_pod:
            self._placeholders.setdefault(pod.submission.owner_pod, {})[pod.uid] = None
        self.update(pod)
        if pod.node is not None:
            self._run(pod)
        if behaviour.templates:
            self.devices.pod_created(pod.uid, behaviour.templates)
        return self.pods[pod.uid]

    def update(self, pod: Pod) -> None:
        self._account(self.pods.get(pod.uid), -1)
        self._account(pod, 1)
        self.pods[pod.uid] = pod
        self.watch.append(events.PodChanged(pod))
        if pod.ended:
            self.devices.pod_ended(pod.uid)

    def finish(self, uid: str, phase: Phase = Phase.SUCCEEDED) -> None:
        self.timers.cancel((uid, "end"))
        self.update(replace(self.pods[uid], phase=phase, finished=self.now))

    def cut_off(self, uid: str, whose: str) -> None:
        self.failures[uid] = Condition("DeadlineExceeded", f"it was stopped at {whose} time limit")
        self.finish(uid, Phase.FAILED)

    def delete(self, uid: str, *, disrupted: bool = False) -> None:
        """Delete a pod gracefully. `disrupted` is for an eviction, as in a drain."""
        if disrupted and not self.pods[uid].disrupted:
            self.update(replace(self.pods[uid], disrupted=True))
        pod = self.pods[uid]
        grace = self._behaviours.get(uid, _PLAIN).grace
        if pod.node is None or pod.ended or not grace:
            self.purge(uid)
        elif pod.deleted_at is None:
            self.update(replace(pod, deleted_at=self.now + min(grace, 30)))
            if grace < float("inf"):
                self.timers.set((uid, "purge"), self.now + grace, lambda: self.purge(uid))

    def purge(self, uid: str) -> None:
        """Make a pod vanish at once, and with it the placeholders that it owns."""
        pod = self.pods.pop(uid)
        self._account(pod, -1)
        if self._uids.get((pod.namespace, pod.name)) == uid:  # A replay can delay a namesake.
            del self._uids[pod.namespace, pod.name]
        self._behaviours.pop(uid, None)
        self.timers.cancel((uid, "end"))
        self.timers.cancel((uid, "purge"))
        self.watch.append(events.PodRemoved(uid))
        self.devices.pod_ended(uid)
        for placeholder in self._placeholders.pop(uid, ()):
            if placeholder in self.pods:
                self.delete(placeholder)

    def advance(self, now: float) -> None:
        """Let everything happen that is due by `now`."""
        while (due := self.timers.next) is not None and due <= now:
            self.now = max(self.now, due)
            self.timers.run_next()
        self.now = now

    def perform(self, write: actions.Write) -> WriteFinished:
        if isinstance(write, actions.CreatePlaceholder):
            return self._create_placeholder(write)
        if isinstance(write, actions.ClaimVolume | actions.SelectNode):
            return self.storage.perform(write)
        if isinstance(write, actions.AllocateClaim | actions.ReleaseClaim):
            return self.devices.perform(write)
        pod = self.pods.get(write.pod.uid)
        if pod is None:
            return WriteFinished(write.id, Outcome.GONE)
        match write:
            case actions.BindPod():
                return self._bind(write, pod)
            case actions.EvictPod():
                return self._evict(write, pod)
            case actions.DeletePod():
                self._disrupt(pod, is_eviction=bool(write.disruption))
            case actions.SetStatus() | actions.FailPod() if pod.node is not None:
                return WriteFinished(write.id, Outcome.GONE)
            case actions.SetStatus():
                status = {"condition": write.condition, "nominated_node": write.nominated_node}
                self.update(replace(pod, **status))
            case actions.FailPod():
                self.failures[pod.uid] = write.condition
                self.pods[pod.uid] = replace(pod, condition=write.condition, nominated_node=None)
                self.finish(pod.uid, Phase.FAILED)
            case _:
                raise TypeError(f"the simulated cluster cannot perform {write!r}")
        return WriteFinished(write.id, Outcome.DONE)

    def _create_placeholder(self, write: actions.CreatePlaceholder) -> WriteFinished:
        if self.find(write.pod.namespace, write.pod.name) is None:
            pod = self.create(replace(write.pod, created=self.now))
            if write.originator.uid not in self.pods:
                self.purge(pod.uid)
        return WriteFinished(write.id, Outcome.DONE)

    def _bind(self, write: actions.BindPod, pod: Pod) -> WriteFinished:
        if pod.node is not None:
            return WriteFinished(write.id, Outcome.DONE, node=pod.node)
        if pod.gated:
            return WriteFinished(write.id, Outcome.REFUSED, "the pod has scheduling gates")
        if write.cards:
            if not self.devices.lock(write.node):
                return WriteFinished(
                    write.id, Outcome.THROTTLED, "the node is locked", awaits_turn=True
                )
            pod = replace(pod, cards=write.cards)
        phase = pod.phase if pod.ended else Phase.RUNNING
        pod = replace(
            pod, node=write.node, phase=phase, started=self.now, condition=None, nominated_node=None
        )
        self.update(pod)
        self._run(pod)
        node, used = self.nodes.get(write.node), self.used.get(write.node, {})
        for resource in pod.request if node and not pod.ended else ():
            if node and used[resource] > node.allocatable.get(resource, 0):
                # A placeholder keeps devices in the scheduler's ledger alone.
                is_excused = (
                    pod.submission and pod.submission.placeholder
                ) or self.devices.has_extended_claim(pod)
                if is_excused and not node.allocatable.get(resource):
                    continue
                self.failures[pod.uid] = Condition(f"OutOf{resource}", f"on node {node.name}")
                self.finish(pod.uid, Phase.FAILED)
                break
        return WriteFinished(write.id, Outcome.DONE)

    def _evict(self, write: actions.EvictPod, pod: Pod) -> WriteFinished:
        is_exempt = pod.deleted_at is not None or pod.ended
        budgets = [] if is_exempt else guarding(pod, self._covering(pod))
        if len(budgets) > 1:
            return WriteFinished(write.id, Outcome.REFUSED, "several budgets cover the pod")
        if budgets and budgets[0].allowed < 1:
            return WriteFinished(write.id, Outcome.REFUSED, f"budget {budgets[0].name} is spent")
        if not write.dry_run:
            for budget in budgets:
                disrupted = budget.disrupted | {pod.name}
                self.put_budget(replace(budget, allowed=budget.allowed - 1, disrupted=disrupted))
            self._disrupt(pod)
        return WriteFinished(write.id, Outcome.DONE)

    def _covering(self, pod: Pod) -> list[DisruptionBudget]:
        return [
            budget
            for budget in self.budgets.values()
            if budget.namespace == pod.namespace and budget.selector.matches(pod.labels)
        ]

    def _disrupt(self, pod: Pod, *, is_eviction: bool = True) -> None:
        behaviour = self._behaviours.get(pod.uid, _PLAIN)
        self.delete(pod.uid, disrupted=is_eviction)
        if behaviour.controlled and pod.deleted_at is None and not pod.ended:
            name = f"{pod.name.partition('~')[0]}~{next(self._serials)}"
            fresh = replace(pod, uid="", name=name, created=self.now)
            self.on_recreate(pod, self.create(unplaced(fresh, behaviour), behaviour))

    def _run(self, pod: Pod) -> None:
        uid, behaviour = pod.uid, self._behaviours.get(pod.uid, _PLAIN)
        started, duration = self.now if pod.started is None else pod.started, behaviour.duration
        if pod.ended:
            pass
        elif pod.limit is not None and (duration is None or duration > pod.limit):
            stopped = started + pod.limit + min(behaviour.grace, pod.grace)
            self.timers.set((uid, "end"), stopped, lambda: self.cut_off(uid, "its"))
        elif duration is not None:
            self.timers.set((uid, "end"), started + duration, lambda: self.finish(uid))
        # A running replacement makes good the disruption that its predecessor was.
        for budget in self._covering(pod) if self.budgets else ():
            if budget.disrupted:
                disrupted = frozenset(sorted(budget.disrupted)[1:])
                self.put_budget(replace(budget, allowed=budget.allowed + 1, disrupted=disrupted))

    def _account(self, pod: Pod | None, sign: int) -> None:
        if pod is not None and pod.node is not None and not pod.ended:
            add(self.used.setdefault(pod.node, {}), pod.request, sign)
