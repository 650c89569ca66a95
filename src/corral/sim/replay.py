"""Plays a scenario through the engine until nothing more can happen.

That is usually when neither the cluster nor the engine has a deadline left. But some of the
engine's deadlines renew themselves: a gang that can never fit times out and tries again for
ever. So a run also ends once nothing is due to arrive or to finish, and the engine has woken
many times, over hours, without any pod getting further than it had been.
"""

import dataclasses
import math
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from corral.config.values import Configuration
from corral.engine import actions, events
from corral.engine.engine import Engine
from corral.engine.events import Event, WriteFinished
from corral.engine.views import View
from corral.model.pods import Phase, Pod
from corral.model.policies import Namespace
from corral.model.values import FrozenMap
from corral.sim.budgets import BudgetController
from corral.sim.cluster import SimulatedCluster
from corral.sim.forecasts import note_forecasts
from corral.sim.recorder import Life, Recorder
from corral.sim.results import Stranded
from corral.sim.scenario import NAMESPACE_NAME_LABEL, Pace, Scenario
from corral.sim.sharing import Cards
from corral.sim.simulation import Simulation
from corral.sim.stranding import StrandingMeter

IDLE_STEPS = 1000
IDLE_SECONDS = 2 * 3600.0
_FUTILE_PREEMPTIONS_PER_POD = 10
_FOR_EVER = 10 * 365 * 86400
"""A timer of the engine that is further off than this stands for none."""
_STEPS_PER_PROGRESS = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """A simulation that has ended. Times are the engine's."""

    scenario: Scenario
    lives: list[Life]
    recorder: Recorder
    cluster: SimulatedCluster
    view: View
    stranded: Stranded | None
    end: float
    note: str | None
    """Why it was cut short."""


def replay(
    scenario: Scenario,
    *,
    until: float = math.inf,
    on_progress: Callable[[float], None] = lambda fraction: None,
    after_step: Callable[[Engine], None] | None = None,
) -> Run:
    """Run a scenario, for at most `until` seconds from time zero."""
    recorder = Recorder()
    cluster = _Stage(scenario, recorder)
    engine = Engine(recorder, reports_waits=False)
    simulation = Simulation(cluster, engine)
    limit, note = scenario.origin + until, None
    standstill = _Standstill(cluster, recorder)
    last_due = scenario.time_of(cluster.coming[-1].arrival) if cluster.coming else cluster.now
    meter = StrandingMeter(engine.view, cluster.now, min(last_due, limit) - cluster.now)
    steps = 0
    while (deadline := simulation.deadline) is not None:
        if deadline > limit:
            if cluster.timers.next is not None or len(cluster.lives) > cluster.finished:
                recorder.last_change, note = limit, "the run was stopped at the time limit"
            break
        if deadline - cluster.now > _FOR_EVER and cluster.timers.next is None:
            break
        if standstill.has_come():
            note = standstill.note
            break
        if cluster.timers.next is not None:  # What comes after the last pod's end does not count.
            meter.pass_time(deadline)
        cluster.advance(max(deadline, cluster.now))
        cluster.settle_budgets()
        simulation.step()
        if not cluster.watch and engine.deadline != cluster.now:
            note_forecasts(engine.view, recorder)
        if after_step:
            after_step(engine)
        steps += 1
        if steps % _STEPS_PER_PROGRESS == 0:
            on_progress(cluster.milestones / max(cluster.most_milestones, 1))
    return Run(
        scenario=scenario,
        lives=cluster.lives,
        recorder=recorder,
        cluster=cluster,
        view=engine.view,
        stranded=meter.result(),
        end=max(recorder.last_change, cluster.last_arrival),
        note=note,
    )


class _Stage(SimulatedCluster):
    """A cluster whose users and controllers act out a scenario."""

    def __init__(self, scenario: Scenario, recorder: Recorder) -> None:
        super().__init__(scenario.origin)
        self._cards = Cards(scenario)
        self._scenario, self._recorder = scenario, recorder
        self._budgets = BudgetController(scenario.budgets)
        self._out: dict[Pace, int] = {}
        self._backlog: dict[Pace, deque[Life]] = {}
        self.lives = [Life(arrival, node=arrival.pod.node) for arrival in scenario.arrivals]
        playing = [life for life in self.lives if not life.arrival.is_over]
        self.coming = deque(sorted(playing, key=lambda life: scenario.stated_time_of(life.arrival)))
        self.last_arrival = scenario.origin
        self.finished = self.milestones = 0
        """A milestone is a pod's creation, its first start or its end."""
        self.most_milestones = sum(
            2 + (life.arrival.behaviour.duration is not None) for life in playing
        )
        self._left = Counter(life.arrival.pace for life in playing)
        self._followers: dict[Pace, list[Pace]] = {}
        for later in filter(None, self._left):
            for earlier in later.after:
                self._followers.setdefault(earlier, []).append(later)
        self.on_recreate = self._adopt_successor
        for life in playing:
            if (pace := life.arrival.pace) and not life.arrival.is_paced:
                self._take_place(life, pace)
        self._furnish()
        self._let_in()
        self.settle_budgets()

    def listing(self) -> list[Event]:
        """List pods in the order of the input, which breaks the engine's ties."""
        objects = [each for each in super().listing() if not isinstance(each, events.PodChanged)]
        *others, synced = objects
        return [*others, *map(events.PodChanged, self.pods.values()), synced]

    def settle_budgets(self) -> None:
        for budget in self._budgets.statuses():
            if budget != self.budgets.get((budget.namespace, budget.name)):
                self.put_budget(budget)

    def update(self, pod: Pod) -> None:
        before = self.pods.get(pod.uid)
        super().update(pod)
        if self._budgets.covers(pod.namespace):
            self._count(before, -1)
            self._count(pod, 1)
        has_started = pod.node is not None and (before is None or before.node is None)
        if has_started and self._cards:
            self._recorder.gpus[pod.uid] = self._cards.used_by(pod)
        life = self._recorder.lives.get(pod.uid)
        if life is None:
            return
        self.milestones += pod.ended or (has_started and life.started is None)
        self.finished += pod.ended
        if has_started and self.devices.objects:
            life.devices = tuple({str(grant.device): None for grant in self.devices.grants(pod)})
        if pod.ended:
            self.timers.cancel(life)
        if life.holds_place and (pace := life.arrival.pace):
            makes_way = has_started if pace.until_started else pod.phase is Phase.SUCCEEDED
            if makes_way:
                self._give_up_place(life, pace)

    def purge(self, uid: str) -> None:
        if self._budgets.covers(self.pods[uid].namespace):
            self._count(self.pods[uid], -1)
        super().purge(uid)

    def perform(self, write: actions.Write) -> WriteFinished:
        self.settle_budgets()
        return super().perform(write)

    def _furnish(self) -> None:
        scenario, cards = self._scenario, self._cards
        implied = {each.pod.namespace: None for each in scenario.arrivals}
        namespaces = {name: _bare_namespace(name) for name in implied} | scenario.namespaces
        furniture: list[Event] = [
            self._configured(scenario.configuration),
            *map(events.NamespaceChanged, namespaces.values()),
            *map(events.PriorityClassChanged, scenario.priority_classes),
            *map(events.PodGroupChanged, scenario.pod_groups),
        ]
        for key, event in enumerate(furniture):
            self.put(key, event)
        for item in cards.objects:
            self.devices.put(item)
        for arrival in scenario.arrivals if scenario.devices else ():
            if arrival.is_over or arrival.is_displaced:
                self.devices.reclaim(arrival.pod.uid)
        for node in cards.nodes.values():
            if node.name not in scenario.late_nodes:
                self.put_node(node)
        reloads = [(when, self._configured(each)) for when, each in scenario.reloads]
        for index, (when, event) in enumerate([*reloads, *scenario.changes]):
            if when <= self.now and isinstance(event, events.PodChanged):
                self._change(event)
            else:
                self.timers.set(("change", index), when, partial(self._change, event))

    def _configured(self, configuration: Configuration) -> Event:
        levels = configuration.options.levels or self._scenario.table_levels
        options = dataclasses.replace(configuration.options, levels=levels)
        return events.Configured(dataclasses.replace(configuration, options=options))

    def _change(self, event: Event) -> None:
        """What concerns a node that a what-if has removed does not happen."""
        match event:
            case events.NodeChanged(node):
                if node.name in self._scenario.nodes:
                    self.put_node(node)
            case events.NodeRemoved(name):
                if name in self.nodes:
                    self.remove_node(name)
            case events.PodChanged(pod):
                if pod.node in self._scenario.nodes:
                    self.create(pod)
            case events.PodRemoved(uid):
                if uid in self.pods:
                    self.purge(uid)
            case _:
                self.watch.append(event)

    def _let_in(self) -> None:
        while self.coming:
            if (due := self._scenario.time_of(self.coming[0].arrival)) > self.now:
                self.timers.set("arrivals", due, self._let_in)
                return
            life = self.coming.popleft()
            if life.arrival.is_paced and (pace := life.arrival.pace):
                self._backlog.setdefault(pace, deque()).append(life)
                self._keep_pace(pace)
            else:
                self._create(life)

    def _keep_pace(self, pace: Pace) -> None:
        if any(self._left[earlier] for earlier in pace.after):
            return
        backlog = self._backlog.get(pace)
        while backlog and self._out.get(pace, 0) < pace.width:
            life = backlog.popleft()
            self._take_place(life, pace)
            self._create(life)

    def _take_place(self, life: Life, pace: Pace) -> None:
        life.holds_place = True
        self._out[pace] = self._out.get(pace, 0) + 1

    def _give_up_place(self, life: Life, pace: Pace) -> None:
        life.holds_place = False
        self._out[pace] -= 1
        self._left[pace] -= 1
        for each in (pace, *(() if self._left[pace] else self._followers.get(pace, ()))):
            self.timers.start(each, self.now, partial(self._keep_pace, each))

    def _create(self, life: Life) -> None:
        arrival = life.arrival
        pod, behaviour = arrival.pod, arrival.behaviour
        if not (arrival.dated and pod.node):
            pod = replace(pod, created=self.now)
        life.uid, life.arrived = pod.uid, self.now
        self.last_arrival = self.now
        self.milestones += 1
        self._recorder.lives[pod.uid] = life
        if pod.deleted_at is not None:
            self.create(replace(pod, limit=None), dataclasses.replace(behaviour, duration=None))
            self.timers.set((pod.uid, "purge"), pod.deleted_at, lambda: self.purge(pod.uid))
            return
        self.create(pod, behaviour)
        if arrival.job_limit is not None:
            when = self._scenario.time_of(arrival) + arrival.job_limit
            # Set twice, so that it comes after a pod's own end at the same time.
            self.timers.set(
                life, when, lambda: self.timers.set(life, when, lambda: self._end(life))
            )

    def _end(self, life: Life) -> None:
        if life.uid in self.pods:
            self.cut_off(life.uid, "its Job's")

    def _adopt_successor(self, evicted: Pod, successor: Pod) -> None:
        if life := self._recorder.lives.get(evicted.uid):
            is_covered = self._budgets.covers(successor.namespace)
            if is_covered:  # It was counted before its owner was known.
                self._count(successor, -1)
            life.uid = successor.uid
            self._recorder.lives[successor.uid] = life
            if is_covered:
                self._count(successor, 1)

    def _count(self, pod: Pod | None, sign: int) -> None:
        if pod is not None:
            life = self._recorder.lives.get(pod.uid)
            self._budgets.count(pod, life.arrival.owner_kind if life else "", sign)


class _Standstill:
    """Tells when the engine is only going round in circles."""

    def __init__(self, cluster: _Stage, recorder: Recorder) -> None:
        self._cluster, self._recorder = cluster, recorder
        self._milestones = -1
        self._steps = self._preemptions = 0
        self._since = cluster.now
        self.note: str | None = None

    def has_come(self) -> bool:
        cluster = self._cluster
        if cluster.milestones != self._milestones:
            self._milestones, self._steps, self._since = cluster.milestones, 0, cluster.now
            self._preemptions = self._recorder.preemptions
        self._steps += 1
        if self._steps < IDLE_STEPS or cluster.coming:
            return False
        futile = self._recorder.preemptions - self._preemptions
        if futile > _FUTILE_PREEMPTIONS_PER_POD * (len(cluster.lives) - cluster.finished):
            self.note = "the run was stopped because the same pods kept being preempted"
            return True
        is_quiet = cluster.timers.next is None and not cluster.watch
        return is_quiet and cluster.now - self._since > IDLE_SECONDS


def _bare_namespace(name: str) -> Namespace:
    return Namespace(name=name, labels=FrozenMap({NAMESPACE_NAME_LABEL: name}))
