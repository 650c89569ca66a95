"""The engine's state, and the parts that work on it. Each part reaches the others through here."""

from itertools import count

from corral.config.values import Configuration
from corral.engine.admission import Admission
from corral.engine.binder import Binder
from corral.engine.dispatcher import Dispatcher
from corral.engine.gangs.coordinator import Gangs
from corral.engine.intake import Intake
from corral.engine.inventory import Inventory
from corral.engine.ledger import Ledger
from corral.engine.line.lanes import Line
from corral.engine.line.parking import Parking
from corral.engine.line.reporter import Reporter
from corral.engine.nodes.cluster import Cluster
from corral.engine.observer import Observer
from corral.engine.outbox import Outbox
from corral.engine.placer import Placer
from corral.engine.pods import TrackedPod
from corral.engine.preemption.evictions import Evictions
from corral.engine.preemption.preemptor import Preemptor
from corral.engine.preemption.protections import Protections
from corral.engine.preemption.trimmer import Trimmer
from corral.engine.progress import Progress
from corral.engine.queues.tree import QueueTree
from corral.engine.reservations import Reservations
from corral.engine.statuses import Statuses
from corral.engine.timers import Timers
from corral.engine.volumes.provisioner import Provisioner
from corral.engine.yielding import Yielding
from corral.model.pods import Pod
from corral.model.policies import Namespace


class World:
    def __init__(self, observer: Observer, *, reports_waits: bool) -> None:
        self.observer = observer
        self.reports_waits = reports_waits
        self.now = 0.0
        self.synced = False
        self.effort = 0
        """The work done in this step so far. See `dispatcher.EFFORT_PER_STEP`."""
        self.configuration = Configuration()
        self.options = self.configuration.options
        self.partition = self.configuration.partition
        self._serials = count()

        # What is true.
        self.pods: dict[str, TrackedPod] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.cluster = Cluster()
        self.ledger = Ledger(self.cluster)
        self.tree = QueueTree(
            self.namespaces,
            changed=lambda queue: observer.queue_changed(queue, self.now),
            removed=lambda queue: observer.queue_removed(queue, self.now),
        )
        self.protections = Protections(self)
        self.timers = Timers()

        # Taking events in.
        self.inventory = Inventory(self)
        self.intake = Intake(self)
        self.admission = Admission(self)
        self.progress = Progress(self)

        # Deciding.
        self.line = Line(self)
        self.parking = Parking(self)
        self.dispatcher = Dispatcher(self)
        self.placer = Placer(self)
        self.reservations = Reservations(self)
        self.yielding = Yielding(self)
        self.gangs = Gangs(self)
        self.preemptor = Preemptor(self)
        self.trimmer = Trimmer(self)

        # Carrying decisions out.
        self.outbox = Outbox(self.timers)
        self.binder = Binder(self)
        self.provisioner = Provisioner(self)
        self.evictions = Evictions(self)
        self.statuses = Statuses(self)
        self.reporter = Reporter(self)

    def track(self, spec: Pod, *, virtual: bool = False) -> TrackedPod:
        return TrackedPod(spec, next(self._serials), virtual=virtual)
