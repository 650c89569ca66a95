"""What other packages may read of the engine. They look between two steps, and change nothing."""

# ruff: noqa: F401 - what is imported here is what they may import

from collections.abc import Collection, Iterator, Mapping

from corral.config.values import Configuration, Options, Partition
from corral.engine.allocators.devices.gpus import GpuFigures
from corral.engine.execute.outbox import MAX_IN_FLIGHT
from corral.engine.execute.statuses import ERROR, UNSCHEDULABLE, cause_of
from corral.engine.execute.statuses import Cause as StatusCause
from corral.engine.explain import controls, devices, diagnosis, explanation
from corral.engine.explain.conditions import no_slots, objection
from corral.engine.explain.controls import REASONS as CONTROL_REASONS
from corral.engine.explain.controls import state as control_state
from corral.engine.explain.controls import subject as control_subject
from corral.engine.explain.devices import DeviceState, DeviceUser
from corral.engine.explain.diagnosis import unstarted_gang
from corral.engine.explain.finding import Finding
from corral.engine.explain.gangs import gang_progress
from corral.engine.explain.kube_wording import kube_refusals
from corral.engine.explain.prose import expected_start, render
from corral.engine.explain.report import (
    Cause,
    Certainty,
    Explanation,
    Figures,
    Forecast,
    GangProgress,
    Moment,
    Record,
)
from corral.engine.explain.wording import (
    TIME_UNITS,
    amount,
    amounts,
    counted,
    duration,
    listing,
    quantities,
    quantity,
    sentence,
    singular,
)
from corral.engine.line.lanes import Wait
from corral.engine.plan.outcomes import Blocked, Plan, Way
from corral.engine.rules.domains import Domains
from corral.engine.rules.fit import Fit
from corral.engine.rules.maintenance import Maintenance
from corral.engine.rules.resources import ResourceFit
from corral.engine.rules.taints import untolerated
from corral.engine.state.applications import FINAL, Application, AppState, Tenant
from corral.engine.state.gangs import Gang, GangRequest, Phase, title_of
from corral.engine.state.holds import SOFT, Hold
from corral.engine.state.lifecycle import COMPLETION_DELAY, FINISHED_LIFETIME, MAX_FINISHED
from corral.engine.state.nodes.table import Host, NodeTable
from corral.engine.state.observer import Observer
from corral.engine.state.pods import (
    BINDING,
    BOUND,
    DISMISSED,
    GONE,
    HELD,
    NEW,
    NOMINATED,
    WAITING,
    PodState,
    TrackedPod,
)  # fmt: skip
from corral.engine.state.predictor import Memory, Predictor
from corral.engine.state.queues.guarantees import staying
from corral.engine.state.queues.past_use import PastUse, Recollection
from corral.engine.state.queues.queue import MIN_PRIORITY, RECOVERY_PATH, Queue
from corral.engine.state.queues.quotas import Account, Quota
from corral.engine.state.runtimes import Source
from corral.engine.step.admission import application_id
from corral.engine.step.core import Core
from corral.engine.step.invariants import check_application, check_host
from corral.engine.step.judge import Breach, Judge, Misfit, Outranked, Start, Verdict
from corral.model.controls import Control, Verb
from corral.model.pods import Pod
from corral.model.policies import Namespace


class View:
    """The engine's state as it is now. It offers no way to the parts that decide or write."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.nodes: NodeTable = core.cluster.nodes
        self.root: Queue = core.tree.root
        self.queues: Mapping[str, Queue] = core.tree.queues
        self.namespaces: Mapping[str, Namespace] = core.namespaces
        self.pods: Mapping[str, TrackedPod] = core.lifecycle.pods
        """By uid."""
        self.unadmitted: Mapping[TrackedPod, None] = core.lifecycle.unadmitted
        self.active: Mapping[tuple[str, str], list[Application]] = core.lifecycle.active
        self.finished: Mapping[tuple[str, str, AppState], Application] = core.lifecycle.finished
        self.predictor: Predictor = core.runtimes.predictor
        self.past_use: PastUse = core.tree.past_use
        self.unseen_victims: Mapping[TrackedPod, None] = core.protections.unseen
        """Chosen for eviction, and not yet seen to terminate."""
        self.judge: Judge = core.judge
        """For a shadow."""

    @property
    def synced(self) -> bool:
        return self._core.inventory.synced

    @property
    def ready(self) -> bool:
        """Whether every bound pod that it has heard of is charged to its queue."""
        return self.synced and not self._core.admission.unbilled

    @property
    def version(self) -> int:
        """Changes whenever a pod's charge does."""
        return self._core.ledger.version

    @property
    def controls(self) -> Collection[Control]:
        """The operators' orders that are in force."""
        return self._core.tree.controls.in_force.values()

    def revised_controls(self, stored: tuple[Control, ...]) -> tuple[Control, ...] | None:
        """Return a list of orders as it should be stored, if that is the latest to be taken in."""
        controlling = self._core.controlling
        return tuple(controlling.revised) if controlling.stored == stored else None

    def controls_of(self, app: Application) -> list[Control]:
        """Return the orders in force on an application: a hold, a boost, a move, and a pause."""
        if app.state in FINAL:
            return []
        move = self._core.tree.controls.get(Verb.MOVE, app.namespace, app.id)
        is_moved = move is not None and app.placed_by == controls.moved_by(move)
        is_boosted = app.boost is not None and app.submitted <= app.boost.newest
        found = (app.held, app.boost if is_boosted else None, move if is_moved else None)
        return [each for each in (*found, app.queue.pause) if each]

    @property
    def configuration(self) -> Configuration:
        return self._core.settings.configuration

    @property
    def options(self) -> Options:
        return self._core.settings.options

    @property
    def partition(self) -> Partition:
        return self._core.settings.partition

    @property
    def writes_in_flight(self) -> int:
        return self._core.outbox.in_flight

    @property
    def reservations(self) -> Mapping[TrackedPod, Host]:
        """The nodes that are being kept clear, by the pod that is to run on each."""
        return {
            pod: host
            for hold in self._core.holds.all
            if hold.strength is SOFT
            for pod, host in hold.members.items()
            if any(host.free(resource) < 0 for resource in pod.spec.request) or hold.owner is pod
        }

    def lane_of(self, pod: TrackedPod) -> object:
        """Return a key that is the same for waiting pods that get the same verdict, or None."""
        return self._core.line.lane_of(pod)

    def wait_of(self, pod: TrackedPod) -> Wait | None:
        """Return what a parked pod waits for."""
        return lane.wait if (lane := self._core.line.lane_of(pod)) else None

    def application_of(self, pod: TrackedPod) -> str:
        """Return the ID of the application that a pod is to join."""
        return self._core.admission.intended_id(pod)

    def whereabouts(self, spec: Pod) -> tuple[str, str, str]:
        """Return the application, queue and user for a pod that ended before it was admitted."""
        return self._core.admission.whereabouts(spec)

    def newest_pods(self) -> Iterator[TrackedPod]:
        return reversed(self._core.lifecycle.pods.values())

    def diagnose(self, pod: TrackedPod) -> Finding:
        """Say why a pod is where it is. The cost does not grow with the number of pods."""
        return diagnosis.diagnose(self._core.evidence, pod)

    def kube_refusals(self, pod: TrackedPod) -> list[str]:
        """Say why nodes refuse a pod now, as kube-scheduler would."""
        return kube_refusals(Fit(self._core.cluster, pod.spec))

    def forecast(
        self, pod: TrackedPod, now: float = 0.0, *, advise: bool = True
    ) -> Forecast | None:
        """Say when a pod that waits should start. `advise` also finds the limit that starts it."""
        return self._core.forecaster.forecast(pod, max(now, self._core.timers.now), advise=advise)

    def holds(self) -> Collection[Hold]:
        """Return the room that is set aside. Those without `needs` wait for victims."""
        return self._core.holds.all.keys()

    def devices_on(self, host: Host) -> list[DeviceState]:
        """Return the devices that a node can use, its own first, each with its users."""
        return devices.devices_on(self._core.devices, host)

    def pool_problems(self, host: Host) -> list[str]:
        """Say why some of a node's devices cannot be used."""
        return devices.pool_problems(self._core.devices, host)

    def gpus(self) -> GpuFigures:
        """Count each node's GPUs, and those that are free or stranded. It reads every node."""
        return self._core.packer.gpus.figures()

    def expected_end(self, pod: TrackedPod) -> tuple[float, Source]:
        """For a pod that has room. The time is infinite if it has no expected end."""
        return self._core.runtimes.end_of(pod, self._core.timers.now)

    def explain(self, pod: TrackedPod, now: float | None = None) -> Explanation:
        """Add its place in line and who uses its limits, which counts the pods of its queue."""
        found = explanation.explain(self._core.evidence, pod, now)
        if forecast := self.forecast(pod, found.time):
            found.forecast, found.expected_start = forecast, forecast.start
        return found
