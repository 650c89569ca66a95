"""Answering an operator's orders, and carrying them out.

The stored list is the truth. An order comes without an answer, and is judged once, in its turn.
`revised` is the list as it should be stored: with the answers, and without the orders that have
been replaced or have lapsed. It is in force at once, and the shell writes it back.
"""

from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from corral.engine.actions import PostEvent
from corral.engine.execute.binder import Binder
from corral.engine.explain import controls as words
from corral.engine.line.line import Line
from corral.engine.state.applications import Application
from corral.engine.state.controls import controller_mark, is_of_run, name_mark
from corral.engine.state.lifecycle import Lifecycle
from corral.engine.state.pods import BINDING, BOUND, HELD, TrackedPod
from corral.engine.state.queues.tree import QueueTree
from corral.engine.state.timers import Due, Timers
from corral.engine.step.inventory import Inventory
from corral.engine.step.moving import obstacle_to_move
from corral.model.controls import UNDOES, Control, Verb

PATIENCE = 2.0
"""An order can be seen before the pods that were created just before it."""
REVIEW_EVERY = 60.0
LAPSES_AFTER = {Verb.HOLD: 3600.0, Verb.PAUSE: 86400.0}
"""Without its application or its queue. Any other order goes at the next review."""
MAX_MARKS, MARKS_PER_ORDER = 15_000, 3000
_CLOCK_MARGIN = 5.0


@dataclass(eq=False)
class Controlling:
    tree: QueueTree
    lifecycle: Lifecycle
    timers: Timers
    line: Line
    binder: Binder
    inventory: Inventory
    revised: list[Control] = field(default_factory=list)
    stored: tuple[Control, ...] = ()
    _changes: dict[str, Control | None] = field(default_factory=dict)
    """By ID, what is not stored yet. None drops an order."""
    _idle_since: dict[str, float] = field(default_factory=dict)
    _unanswered: dict[Control, float] = field(default_factory=dict)
    """With the time until which each may wait for its pods."""

    def take(self, stored: tuple[Control, ...]) -> None:
        self.stored, changes = stored, self._changes
        self._changes = {it.id: changes[it.id] for it in stored if changes.get(it.id, it) != it}
        self._enforce()

    def settle(self) -> None:
        """Answer the new orders. Call this before anything is decided."""
        for order, until in list(self._unanswered.items()) if self._unanswered else ():
            if order.is_about_queue or self._named(order) or self.timers.now >= until:
                self._answer(order)
            else:
                self.timers.start(Due.CONTROL_ANSWERED, None, until)

    def review(self) -> None:
        """Drop the orders that have had nothing to act on for long enough."""
        now, before, self._idle_since = self.timers.now, self._idle_since, {}
        for order in self.revised:
            if order.answer and not (order.is_in_force and self._has_subject(order)):
                since = self._idle_since[order.id] = before.get(order.id, now)
                patience = LAPSES_AFTER.get(order.verb) if order.is_in_force else None
                if now >= since + (patience or REVIEW_EVERY):
                    self._changes[order.id] = None
            elif order.is_in_force and order.verb is Verb.MOVE:
                self._move(order)
        self._enforce()

    def _answer(self, order: Control) -> None:
        if refusal := self._refusal(order):
            self._changes[order.id] = replace(order, answer=refusal, refused=True)
            self._enforce()
            return
        pods = [it for app in self._named(order) for it in app.pods if not it.placeholder]
        waiting = [pod for pod in pods if _waits(pod)]
        answer = words.done(order, len(waiting))
        accepted = replace(order, answer=answer)
        if pods and order.verb not in UNDOES:
            accepted = replace(
                accepted,
                newest=max(pod.spec.created for pod in pods),
                marks=self._marks(order, waiting),
                creates=order.verb is Verb.MOVE and self.tree.queues[order.queue].config is None,
            )
        if replaced := self.tree.controls.in_force.get(order.slot):
            self._changes[replaced.id] = None
        self._changes[order.id] = accepted
        for pod in waiting[:1]:
            self.binder.outbox.post(PostEvent(pod.spec, words.REASONS[order.verb], answer))
        self._enforce()

    def _refusal(self, order: Control) -> str:
        verb, apps, subject = order.verb, self._named(order), words.subject(order)
        if verb in UNDOES:
            if order.slot in self.tree.controls.in_force:
                return ""
            queue = self.tree.queues.get(order.name) if order.is_about_queue else None
            if queue and queue.pause:
                return f"{subject} is not paused itself: resume {queue.pause.name}"
            return f"{subject} is not {'held' if verb is Verb.RELEASE else 'paused'}"
        if verb is Verb.PAUSE:
            return "" if order.name in self.tree.queues else f"there is no {subject}"
        if not apps:
            return f"there is no {subject}, or it has finished"
        if min(app.submitted for app in apps) > order.time + _CLOCK_MARGIN:
            return f"{subject} was submitted after this was asked for"
        if not any(_waits(pod) and not pod.placeholder for app in apps for pod in app.pods):
            return f"{subject} has no pod that waits"
        if verb is Verb.MOVE and (obstacle := obstacle_to_move(self.tree, apps, order.queue)):
            return f"{subject} cannot move to {order.queue}: {obstacle}"
        return ""

    def _marks(self, order: Control, waiting: list[TrackedPod]) -> tuple[str, ...]:
        marks = [controller_mark(pod.spec) for pod in waiting if order.verb is not Verb.BOOST]
        if order.verb is Verb.HOLD:
            marks += (name_mark(pod.spec) for pod in waiting[:MARKS_PER_ORDER])
        room = MAX_MARKS - sum(len(each.marks) for each in self.revised)
        return tuple(islice(filter(None, dict.fromkeys(marks)), max(0, min(room, MARKS_PER_ORDER))))

    def _named(self, order: Control) -> list[Application]:
        return self.lifecycle.active.get((order.namespace, order.name), [])

    def _has_subject(self, order: Control) -> bool:
        if order.is_about_queue:
            return order.name in self.tree.queues
        pods = (pod for app in self._named(order) for pod in app.pods)
        if order.verb is Verb.BOOST:
            return any(pod.state is not BOUND and pod.spec.created <= order.newest for pod in pods)
        return any(order.verb is Verb.HOLD or is_of_run(order, pod.spec) for pod in pods)

    def _enforce(self) -> None:
        """Bring the queues and applications in line with the orders."""
        controls, now = self.tree.controls, self.timers.now
        self.revised = [it for each in self.stored if (it := self._changes.get(each.id, each))]
        self._unanswered = {
            it: self._unanswered.get(it, now + PATIENCE) for it in self.revised if not it.answer
        }
        if self.revised:
            self.timers.start(Due.CONTROLS_REVIEWED, None, now + REVIEW_EVERY)
        before = controls.in_force
        controls.set(self.revised)
        for order in dict.fromkeys((*before.values(), *controls.in_force.values())):
            if before.get(order.slot) == controls.in_force.get(order.slot):
                continue
            if order.is_about_queue:
                self._follow_pause(order.name)
            elif order.verb is not Verb.MOVE:
                for app in self._named(order):
                    self._follow(app)
            elif controls.in_force.get(order.slot) is order:
                self._move(order)

    def _follow_pause(self, path: str) -> None:
        for queue in self.tree.queues[path].walk() if path in self.tree.queues else ():
            before, shown = queue.pause, queue.priority
            self.tree.follow_pause(queue)
            if queue.pause == before:
                continue
            queue.update_priority()
            if queue.parent is not None:
                queue.parent.swap_priority(shown, queue.priority)
            for app in queue.applications:
                self._call_in(app, give_up_room=queue.pause is not None)
            self.line.note_all(queue)
        self.line.rerank_all()

    def _follow(self, app: Application) -> None:
        with self.line.without(app):
            self.lifecycle.follow_controls(app)
        self._call_in(app, give_up_room=app.held is not None)
        self.binder.holds.refile()

    def _move(self, order: Control) -> None:
        for app in list(self._named(order)):
            is_meant = any(is_of_run(order, pod.spec) for pod in app.pods)
            if app.queue.path != order.queue and is_meant and self.tree.can_take(order):
                self._call_in(app, give_up_room=True)
                app.placed_by, app.passed_over = words.moved_by(order), ""
                self.inventory.move(app, self.tree.ensure(order.queue))

    def _call_in(self, app: Application, *, give_up_room: bool) -> None:
        """Have an application's gangs reviewed, and take back the room that its pods only hold."""
        for pod in list(app.pods):
            if pod.role is not None:
                self.binder.roster.mark(pod.role.gang)
            if give_up_room and pod.hold is not None and pod.hold.owner is not pod:
                self.binder.end_hold(pod.hold.owner)
            elif give_up_room and (pod.hold or (pod.state is HELD and pod.role is None)):
                self.binder.requeue(pod, "an operator intervened")


def _waits(pod: TrackedPod) -> bool:
    return pod.state not in (BINDING, BOUND)
