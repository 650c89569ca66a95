"""The engine's boundary: events and the time go in, actions and a deadline come out."""

from collections.abc import Callable, Iterable
from typing import Any

from corral.engine import events, invariants
from corral.engine.actions import Action
from corral.engine.events import Event
from corral.engine.observer import Observer
from corral.engine.world import World

TIMERS_PER_STEP = 1000


class Engine:
    """Call `apply` with whatever has happened, then `decide`, and again by `deadline`.

    `now` is Unix time and must never go backwards. The same calls give the same actions.
    An exception means a bug, and leaves the engine unfit for further use.
    """

    def __init__(self, observer: Observer | None = None, *, reports_waits: bool = True) -> None:
        """`reports_waits=False` skips pods' conditions, for a simulation that needs none."""
        self.world = world = World(observer or Observer(), reports_waits=reports_waits)
        self.ready = False
        """Whether every first list is in and every bound pod has been charged."""
        self._has_more = False
        intake, inventory, protections = world.intake, world.inventory, world.protections
        self._handlers: dict[type[Event], Callable[[Any], object]] = {
            events.Synced: self._sync,
            events.Configured: lambda event: inventory.configure(event.configuration),
            events.PodChanged: lambda event: intake.change(event.pod),
            events.PodRemoved: lambda event: intake.remove(event.uid),
            events.NodeChanged: lambda event: inventory.set_node(event.node.name, event.node),
            events.NodeRemoved: lambda event: inventory.set_node(event.name, None),
            events.NamespaceChanged: lambda event: inventory.set_namespace(
                event.namespace.name, event.namespace
            ),
            events.NamespaceRemoved: lambda event: inventory.set_namespace(event.name, None),
            events.PriorityClassChanged: lambda event: protections.set_class(
                event.priority_class.name, event.priority_class.allow_preemption
            ),
            events.PriorityClassRemoved: lambda event: protections.set_class(event.name, True),
            events.BudgetChanged: lambda event: protections.set_budget(
                event.budget.namespace, event.budget.name, event.budget
            ),
            events.BudgetRemoved: lambda event: protections.set_budget(
                event.namespace, event.name, None
            ),
            events.PodGroupChanged: lambda event: world.gangs.pod_groups.set(
                event.group.namespace, event.group.name, event.group
            ),
            events.PodGroupRemoved: lambda event: world.gangs.pod_groups.set(
                event.namespace, event.name, None
            ),
            events.GroupsResolved: world.admission.note_groups,
            events.WriteFinished: lambda event: world.outbox.answer(event, world.now),
        }
        inventory.configure(world.configuration)

    def apply(self, happened: Iterable[Event], now: float) -> None:
        self.world.now = now
        handlers, otherwise = self._handlers, self.world.cluster.storage.apply
        for event in happened:
            handlers.get(type(event), otherwise)(event)
            self._has_more = True
        if not self.world.synced:
            # A standby can stay in this state for months. Nobody is parked yet to be woken.
            self.world.cluster.signals.fired.clear()
            self.world.outbox.shed()
            self.world.preemptor.settle(is_busy=False)

    def decide(self, now: float) -> list[Action]:
        """Do a bounded amount of work, and return the actions to perform, most urgent first."""
        world = self.world
        world.now = now
        self._has_more = False
        if not world.synced:
            return []
        if not world.admission.arrivals:
            world.timers.fire(now, TIMERS_PER_STEP)
        world.admission.work()
        self.ready = self.ready or not (world.admission.arrivals or world.admission.unbilled)
        if world.admission.arrivals:
            world.line.refresh()  # Or the first decision would pay for them all.
            self._has_more = True
        elif self.ready:
            self._has_more = self._step()
        return world.outbox.drain()

    @property
    def deadline(self) -> float | None:
        """When to call `decide` again if nothing happens. None means that there is no need."""
        if not self.world.synced:
            return None
        return self.world.now if self._has_more else self.world.timers.next

    def check_invariants(self) -> None:
        """Recompute every total from the pods. Raise `AssertionError` at a difference."""
        invariants.check(self.world)

    def _sync(self, _: events.Synced) -> None:
        self.world.synced = True
        self.world.admission.sort_first_list()

    def _step(self) -> bool:
        world = self.world
        world.inventory.settle()
        world.provisioner.settle()
        has_more = world.dispatcher.run()
        world.trimmer.settle()
        has_more |= world.preemptor.settle(is_busy=has_more or world.outbox.congested)
        world.line.refresh()
        world.reporter.work()
        world.statuses.flush()
        world.cluster.peers.tidy()
        if world.outbox.congested:
            return world.outbox.in_flight == 0
        return has_more or world.reporter.busy or world.parking.busy or world.gangs.busy
