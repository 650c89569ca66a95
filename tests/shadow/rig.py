"""A shadow on the simulated cluster: beside a test that plays the scheduler, or beside Corral."""

from corral.engine.actions import PostEvent
from corral.engine.engine import Engine
from corral.engine.events import GroupsResolved, WriteFinished
from corral.kube.preemption_watch import PREEMPTOR
from corral.model.pods import Phase
from corral.shadow.watcher import PreemptionAnnounced, Watcher
from corral.web.context import Context
from tests.support.web import WebHarness


class ByHand(WebHarness):
    """Nothing is bound unless the test does it."""

    def restart(self):
        self.obstacles = []
        self.context = Context(lambda: self.now, shadow=True)
        self.context.shadow = Watcher(self.context.engine, self.now, lambda: self.obstacles)
        self.context.shadow.check_invariants = self.context.engine.check_invariants
        self.allow_kubelet_failures = True
        self.attach(self.context.shadow)

    @property
    def view(self):
        return self.context.view

    def perform(self, action):
        raise AssertionError(f"a shadow ordered {action}")

    def bind(self, name, node="n1"):
        self.settle()
        self.change(name, node=node, phase=Phase.RUNNING, started=self.now, condition=None)
        return self.settle()

    def start(self, name, node="n1", **settings):
        self.pod(name, **{"app": name, **settings})
        return self.bind(name, node)

    def reject(self, name):
        self.settle()
        self.change(name, phase=Phase.FAILED, end_reason="ApplicationRejected")
        return self.settle()

    def preempt(self, victim, preemptor):
        """As YuniKorn does: a plain deletion, and an event a moment later."""
        announcement = PreemptionAnnounced(self.get(victim).uid, self.get(preemptor).uid)
        self.delete(victim)
        self.wait(1).cluster.watch.append(announcement)
        return self.settle()

    def report(self):
        return self.settle().context.shadow.report(self.now)

    def found(self):
        """The cause of each pod's difference, by its name."""
        differences = self.report().differences
        assert all(each.link == each.cause.link for each in differences)
        return {each.name: each.cause for each in differences}


class Shadowed:
    """Mixed into a `Harness`: a shadow sees all that the engine's watches do."""

    shadow = None

    def attach(self, engine):
        if self.shadow is None:
            self._follower = Engine(shadow=True)
            self.shadow, self._listing = Watcher(self._follower, self.now), []
            self._show(self.cluster.listing())
        else:
            self._show(self.cluster.watch)
        super().attach(engine)
        self._listing = list(self.cluster.watch)  # Only the engine that restarts lists again.

    def step(self):
        self._show(self.cluster.watch)
        super().step()

    def perform(self, action):
        super().perform(action)
        if isinstance(action, PostEvent) and (named := PREEMPTOR.match(action.message)):
            self.shadow.apply([PreemptionAnnounced(action.regarding.uid, named[1])], self.now)

    def report(self):
        self._show([])
        return self.shadow.report(self.now)

    def _show(self, happened):
        listed = set(map(id, self._listing))
        news = [
            each
            for each in happened
            if not (id(each) in listed or isinstance(each, WriteFinished | GroupsResolved))
        ]
        while (due := self.shadow.deadline) is not None and due < self.now:
            assert not self.shadow.decide(max(due, self._follower._core.timers.now))
        self.shadow.apply(news, self.now)
        assert not self.shadow.decide(self.now)
        self.check_shadow()

    def check_shadow(self):
        self._follower.check_invariants()
