"""Builds the engine's parts, gives each what it needs, and runs one step."""

import math
from collections.abc import Callable
from typing import Any

from corral.config.properties import interpret
from corral.engine import events
from corral.engine.allocators.devices.devices import Devices
from corral.engine.allocators.devices.packing import Packer
from corral.engine.allocators.volumes.storage import Storage
from corral.engine.execute.binder import Binder
from corral.engine.execute.claim_writes import ClaimWrites
from corral.engine.execute.disposal import Disposal
from corral.engine.execute.evictions import Evictions
from corral.engine.execute.handovers import Handovers
from corral.engine.execute.outbox import Outbox
from corral.engine.execute.placeholders import Placeholders
from corral.engine.execute.provisioner import Provisioner
from corral.engine.execute.statuses import Statuses
from corral.engine.explain.evidence import Evidence
from corral.engine.explain.forecast import Forecaster
from corral.engine.explain.reporter import Reporter
from corral.engine.line.line import Line
from corral.engine.line.overtaking import Overtaking
from corral.engine.line.parking import Parking
from corral.engine.plan.planner import Planner
from corral.engine.plan.victim_table import VictimTable
from corral.engine.state.applications import Application
from corral.engine.state.cluster import Cluster
from corral.engine.state.declarations import Declarations
from corral.engine.state.gangs import GangRequest, Roster
from corral.engine.state.holds import Hold, Holds
from corral.engine.state.ledger import Ledger
from corral.engine.state.lifecycle import Lifecycle
from corral.engine.state.observer import Observer
from corral.engine.state.protections import Protections
from corral.engine.state.queues.past_use import PastUse, Recollection
from corral.engine.state.queues.queue import Queue
from corral.engine.state.queues.tree import QueueTree
from corral.engine.state.runtimes import Runtimes
from corral.engine.state.settings import Settings
from corral.engine.state.timeline import Timeline
from corral.engine.state.timers import Due, Timers
from corral.engine.step.admission import Admission
from corral.engine.step.controlling import Controlling
from corral.engine.step.devices import DeviceIntake
from corral.engine.step.dispatcher import Dispatcher
from corral.engine.step.following import ClosedOutbox, Following
from corral.engine.step.gang_requests import GangRequests
from corral.engine.step.gangs import Gangs
from corral.engine.step.intake import Intake
from corral.engine.step.inventory import Inventory
from corral.engine.step.judge import Judge
from corral.engine.step.lending import Lending
from corral.engine.step.membership import Membership
from corral.engine.step.nominations import Nominations
from corral.engine.step.over_quota import QuotaEnforcer
from corral.engine.step.pod_groups import PodGroups
from corral.engine.step.preempting import Preempting
from corral.engine.step.recovery import Recovery
from corral.engine.step.replacement import Replacement
from corral.engine.step.reserving import Reserving
from corral.engine.step.runs import Runs
from corral.engine.step.turns import Turns
from corral.engine.step.tying import Tying
from corral.engine.step.vacancies import Vacancies
from corral.engine.step.waiting import Waiting
from corral.model.pods import Pod
from corral.model.policies import Namespace

TIMERS_PER_STEP = 1000
RECORDS_PER_STEP = 2000
MAX_UNRECORDED = 4000


class Core:
    """No part knows this class. Each is built from those above it, so none can call in a circle."""

    def __init__(self, observer: Observer, *, reports_waits: bool, is_shadow: bool) -> None:
        # What is true.
        self.observer = observer
        self.settings = settings = Settings()
        self.timers = timers = Timers()
        self.cluster = cluster = Cluster(timers)
        nodes, signals = cluster.nodes, cluster.signals
        self.storage = Storage(nodes, signals)
        self.devices = devices = Devices(cluster)
        cluster.allocators = (self.storage, devices)
        self.namespaces: dict[str, Namespace] = {}
        self.tree = tree = QueueTree(
            self.namespaces, PastUse(timers), self._queue_changed, self._queue_removed
        )
        self.ledger = ledger = Ledger(cluster)
        self.packer = Packer(cluster, devices, ledger)
        self.holds = holds = Holds(ledger, cluster.limits, signals, timers, observer)
        self.runtimes = runtimes = Runtimes(settings)
        self.lifecycle = lifecycle = Lifecycle(ledger, tree, runtimes, signals, timers, observer)
        self.declarations = declarations = Declarations()
        self.roster = roster = Roster(signals)
        self.protections = protections = Protections(ledger, settings, timers)

        # Planning, and who is next.
        self.victims = VictimTable(nodes, ledger, protections)
        self.timeline = Timeline(nodes, ledger, self.runtimes, timers)
        self.planner = planner = Planner(
            cluster, ledger, holds, protections, self.victims, self.timeline
        )
        cluster.duration = self._duration
        cluster.expected_end = lambda pod: runtimes.end_of(pod, timers.now)[0]
        cluster.limits.find = lambda uid: lifecycle.pods.get(uid) or lifecycle.stand_ins.get(uid)
        cluster.limits.is_kept = holds.keep_from
        self.parking = parking = Parking(cluster, holds, timers)
        self.line = line = Line(tree.root, cluster, ledger, lifecycle, parking, timers)
        self.overtaking = Overtaking(nodes, line, parking, holds, timers)

        # Carrying decisions out.
        self.outbox = outbox = ClosedOutbox(timers) if is_shadow else Outbox(timers)
        self.statuses = statuses = Statuses(outbox, timers, observer, enabled=reports_waits)
        evictions = Evictions(
            ledger, roster, protections, settings, signals, timers, outbox, observer
        )
        provisioner = Provisioner(cluster, ledger, settings, timers, outbox, statuses)
        claims = ClaimWrites(cluster, ledger, line, timers, outbox, statuses)
        handovers = Handovers(ledger)
        self.binder = binder = Binder(
            cluster, ledger, holds, lifecycle, roster, timers, line,
            outbox, statuses, evictions, provisioner, claims, handovers,
        )  # fmt: skip
        self.disposal = disposal = Disposal(
            holds, lifecycle, roster, outbox, statuses, evictions, handovers, binder
        )
        self.placeholders = placeholders = Placeholders(
            ledger, holds, lifecycle, roster, settings, timers,
            planner, outbox, statuses, binder, disposal,
        )  # fmt: skip

        # Deciding.
        tying = Tying(cluster, declarations)
        waiting = Waiting(cluster, holds, self.runtimes, line)
        self.pod_groups, runs = PodGroups(declarations, roster), Runs()
        lending = Lending(
            holds, self.runtimes, settings, timers, planner, line, parking, disposal,
            self.pod_groups,
        )  # fmt: skip
        deciding = (
            cluster,
            ledger,
            holds,
            settings,
            timers,
            planner,
            line,
            parking,
            binder,
            disposal,
        )
        self.preempting = Preempting(*deciding)
        self.turns = Turns(*deciding, lending)
        self.reserving = Reserving(
            nodes, holds, settings, timers, planner, line, parking, binder, lending
        )
        self.nominations = Nominations(nodes, holds, lifecycle, timers)
        self.gangs = Gangs(
            lifecycle, roster, settings, timers, binder, disposal, placeholders, self.pod_groups,
            runs, GangRequests(cluster, holds, timers, line, binder, tying), self.turns,
            Vacancies(lifecycle, timers, binder, disposal, tying),
        )  # fmt: skip
        self.dispatcher = Dispatcher(
            cluster, ledger, holds, planner, line, parking, self.overtaking, binder, waiting,
            self.preempting, self.reserving, self.turns,
            Replacement(cluster, ledger, holds, planner, binder, disposal, waiting),
            self.nominations, self.gangs, lending,
        )  # fmt: skip
        self.enforcer = QuotaEnforcer(tree, ledger, protections, settings, timers, disposal)

        # Taking events in.
        membership = Membership(roster, settings, timers, binder, declarations, self.gangs)
        self.admission = Admission(
            tree, self.namespaces, lifecycle, settings, timers,
            outbox, binder, disposal, placeholders, membership,
        )  # fmt: skip
        self.intake = Intake(
            nodes, ledger, lifecycle, binder, disposal, placeholders,
            runs, membership, self.nominations, self.admission, devices, self.packer,
        )  # fmt: skip
        self.inventory = Inventory(
            cluster, tree, self.namespaces, holds, settings, observer,
            line, parking, binder, self.reserving, self.admission,
            Recovery(tree, ledger, line, observer, self.admission), devices,
        )  # fmt: skip
        self.device_intake = DeviceIntake(
            devices, cluster, ledger, lifecycle, timers, binder, self.intake, self.inventory
        )

        self.controlling = Controlling(tree, lifecycle, timers, line, binder, self.inventory)

        # Saying why.
        self.evidence = Evidence(
            cluster, tree, ledger, holds, settings, timers,
            planner, line, binder, declarations, self.admission.arrivals,
        )  # fmt: skip
        self.forecaster = Forecaster(self.evidence)
        self.reporter = Reporter(self.evidence, parking, statuses, placeholders)
        self.judge = Judge(self.evidence, protections, self.runtimes, Following(self.gangs))

        self.handlers = self._event_handlers()
        self._when_due = self._timer_handlers()
        self._may_preempt = False
        self.inventory.configure(settings.configuration)

    def fire_timers(self) -> None:
        for _ in range(TIMERS_PER_STEP):
            if (timer := self.timers.pop()) is None:
                return
            self._when_due[timer[0]](timer[1])
            self.dispatcher.settle_displaced()

    def step(self) -> bool:
        """Decide for a bounded time. Return whether there is more to do at once."""
        outbox = self.outbox
        if self.devices.is_used and not self.device_intake.begin_step():
            return True
        self.controlling.settle()
        self.inventory.settle()
        self.binder.settle()
        has_more = self.dispatcher.run()
        self.enforcer.settle()
        self.preempting.watch_for_change()
        has_more |= self.record_victims(is_busy=has_more or outbox.congested)
        if self.parking.borrowing and not has_more:
            has_more = self.dispatcher.catch_up()
        self.line.refresh()
        self.reporter.work()
        self.statuses.flush()
        self.cluster.peers.tidy()
        if outbox.congested:
            return outbox.in_flight == 0
        has_more = has_more or (self.devices.is_used and self.device_intake.is_busy)
        has_more = has_more or bool(self.tree.relimited) or self.line.has_ready
        return has_more or self.reporter.busy or self.parking.busy or self.gangs.busy

    def follow(self) -> bool:
        """Take a shadow's step, in which the line never moves. Return whether there is more."""
        is_behind = self.devices.is_used and not self.device_intake.begin_step()
        self.controlling.settle()
        self.inventory.settle()
        self.judge.following.settle()
        self.line.refresh()
        self.cluster.peers.tidy()
        self.cluster.signals.fired.clear()
        return self.record_victims(is_busy=True) or is_behind

    def record_victims(self, *, is_busy: bool) -> bool:
        """Keep the table of victims ready for the first search. Return whether it lags."""
        touched = self.ledger.touched
        if touched is None and not (self._may_preempt and self.settings.partition.preemption):
            return False
        # A pod changes several times on its way to a node. Waiting for a lull records it once.
        if is_busy and touched is not None and len(touched) < MAX_UNRECORDED:
            return False
        return self.victims.catch_up(RECORDS_PER_STEP)

    def _event_handlers(self) -> dict[type[events.Event], Callable[[Any], object]]:
        intake, inventory, protections = self.intake, self.inventory, self.protections
        pods = self.lifecycle.pods.values()
        return {
            events.Synced: self._sync,
            events.Configured: self._configure,
            events.PodChanged: lambda it: intake.change(it.pod),
            events.PodRemoved: lambda it: intake.remove(it.uid),
            events.NodeChanged: lambda it: inventory.set_node(it.node.name, it.node),
            events.NodeRemoved: lambda it: inventory.set_node(it.name, None),
            events.NamespaceChanged: lambda it: inventory.set_namespace(
                it.namespace.name, it.namespace
            ),
            events.NamespaceRemoved: lambda it: inventory.set_namespace(it.name, None),
            events.PriorityClassChanged: lambda it: protections.set_class(
                it.priority_class.name, it.priority_class.allow_preemption, pods
            ),
            events.PriorityClassRemoved: lambda it: protections.set_class(it.name, True, pods),
            events.BudgetChanged: lambda it: protections.set_budget(
                it.budget.namespace, it.budget.name, it.budget
            ),
            events.BudgetRemoved: lambda it: protections.set_budget(it.namespace, it.name, None),
            events.PodGroupChanged: self._declare,
            events.PodGroupRemoved: self._undeclare,
            events.DialectFollowed: self.pod_groups.follow,
            events.StorageChanged: self.storage.apply,
            events.StorageRemoved: self.storage.apply,
            events.DevicesChanged: self.devices.apply,
            events.DevicesRemoved: self.devices.apply,
            events.GroupsResolved: self.admission.note_groups,
            events.RunsRecalled: lambda it: self.runtimes.predictor.recall(it.memory),
            events.ControlsChanged: lambda it: self.controlling.take(it.controls),
            events.UseRecalled: self._recall_use,
            events.WriteFinished: self.outbox.answer,
        }

    def _timer_handlers(self) -> dict[Due, Callable[[Any], object]]:
        provisioner = self.binder.provisioner
        return {
            Due.APPLICATION_COMPLETES: self._complete,
            Due.APPLICATION_FORGIVEN: self.lifecycle.forgive,
            Due.NAMESPACE_ABSENT: lambda name: self.admission.note_namespace(name, absent=True),
            Due.REJECTIONS_RESUMED: self.admission.reconsider,
            Due.REJECTIONS_FORGOTTEN: self.admission.rejections.forget,
            Due.GROUP_ABSENT: lambda pod: self.admission.regroup([pod]),
            Due.LANE_WAKES: lambda lane: self.parking.wake([lane]),
            Due.TOPIC_FIRES: self.cluster.signals.fire,
            Due.POD_RETRIED: self.binder.enqueue,
            Due.WRITE_RETRIED: self.outbox.queue,
            Due.STATUS_REWRITTEN: self.statuses.schedule,
            Due.SURVEY: self.reporter.schedule,
            Due.REASONS_REFRESHED: lambda _: self.reporter.refresh(),
            Due.OVERTAKING_REVIEWED: self._review_overtaking,
            Due.HOLD_EXPIRES: self._expire,
            Due.HOLD_DUE: lambda hold: self.line.wake([hold.owner]),
            Due.NOMINATION_EXPIRES: self.nominations.forget,
            Due.VACANCY_EXPIRES: lambda it: self.disposal.drop(it, "no replacement came"),
            Due.PREEMPTION_RETRIED: lambda _: self.preempting.retry(),
            Due.VICTIM_OVERDUE: self.binder.evictions.give_up_on,
            Due.REFUSAL_FORGOTTEN: self.protections.forgive,
            Due.SHIELD_ENDS: self.protections.end_shield,
            Due.QUOTA_ENFORCED: lambda _: None,  # The enforcer looks at every step.
            Due.CONTROL_ANSWERED: lambda _: None,  # Each step answers what it can.
            Due.CONTROLS_REVIEWED: lambda _: self.controlling.review(),
            Due.GANG_REVIEWED: self.roster.mark,
            Due.GANG_RETRIED: lambda gang: self.line.wake([gang.request]),
            Due.LEVEL_RELAXED: self.roster.mark,
            Due.GANG_TIMES_OUT: self.gangs.time_out,
            Due.PLACEHOLDER_OVERDUE: self.placeholders.create,
            Due.VOLUMES_OVERDUE: provisioner.remind,
            Due.VOLUME_WRITE_RETIRED: provisioner.writes.retire,
            Due.DEVICES_OVERDUE: self.binder.claims.remind,
            Due.CLAIMS_IDLE: self.binder.claims.give_back,
            Due.CLAIM_WRITE_RETIRED: self.binder.claims.retire,
            Due.PROVISIONER_FORGIVEN: self.storage.supply.forgive,
        }

    def _sync(self, _: events.Synced) -> None:
        self.inventory.synced = True
        self.device_intake.sync()
        self.admission.sort_first_list()

    def _configure(self, event: events.Configured) -> None:
        self.packer.switch(is_on=event.configuration.options.packs_gpus)
        before = {queue: queue.properties.jobs_are_gangs for queue in self.tree.queues.values()}
        self.inventory.configure(event.configuration)
        for queue, jobs_were_gangs in before.items():
            if queue.properties.jobs_are_gangs != jobs_were_gangs:
                pods = [pod for app in queue.applications for pod in app.pods]
                self.admission.regroup(pod for pod in pods if pod in self.declarations.pods)

    def _recall_use(self, event: events.UseRecalled) -> None:
        self.tree.past_use.recall(Recollection(event.time, event.figures))
        self.tree.past_use.configure(self.tree)
        self.line.rerank_all()

    def _declare(self, event: events.PodGroupChanged) -> None:
        name = event.group.namespace, event.group.dialect, event.group.name
        if (affected := self.declarations.set(name, event.group)) is not None:
            self.pod_groups.mark(name)
            self.admission.regroup(affected)

    def _undeclare(self, event: events.PodGroupRemoved) -> None:
        self.pod_groups.mark(name := (event.namespace, event.dialect, event.name))
        self.declarations.remove(name)

    def _complete(self, app: Application) -> None:
        if not app.pods:
            self.lifecycle.close(app)
        elif app.gang is not None and not any(it.vacancies for it in app.gang.all_roles):
            self.gangs.disband(app.gang, "its application has completed")

    def _duration(self, spec: Pod) -> float:
        """A placeholder that does not exist yet is judged by the pod that declared it."""
        pods, owner = self.lifecycle.pods, spec.submission and spec.submission.owner_pod
        pod = pods.get(spec.uid) or pods.get(owner or "")
        return self.runtimes.duration(pod).seconds if pod else math.inf

    def _review_overtaking(self, _: None) -> None:
        self.reserving.review()
        self.overtaking.review()

    def _expire(self, hold: Hold) -> None:
        if isinstance(hold.owner, GangRequest):
            self.turns.review(hold)
        else:
            self.reserving.expire(hold)

    def _queue_changed(self, queue: Queue) -> None:
        self.cluster.limits.note_queue(queue)
        self.cluster.has_devices |= self.cluster.limits.are_set
        self._may_preempt |= bool(queue.guaranteed) or queue.properties.preempts_within
        own = interpret(queue.template.properties) if queue.template else queue.properties
        self.declarations.has_gang_queues |= own.jobs_are_gangs or queue.properties.jobs_are_gangs
        self.observer.queue_changed(queue, self.timers.now)

    def _queue_removed(self, queue: Queue) -> None:
        self.line.forget_queue(queue)
        self.observer.queue_removed(queue, self.timers.now)
