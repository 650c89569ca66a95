import asyncio
import logging
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from structlog import get_logger
from structlog.testing import capture_logs

from corral.engine.actions import BindPod, FailPod, PostEvent, ResolveGroups
from corral.engine.events import GroupsResolved, NodeRemoved, Outcome, WriteFinished
from corral.service import write_log
from corral.service.loop import BATCH_SIZE, INBOX_SIZE, Clock, Loop
from tests.support.waiting import eventually

POD = SimpleNamespace(namespace="team", name="train")


class ScriptedEngine:
    """Records what it is told, and gives one of `orders` for each decision."""

    def __init__(self, *orders):
        self.orders = list(orders)
        self.batches = []
        self.decisions = []
        self.ready = False
        self.wake_at = None

    @property
    def deadline(self):
        return 0 if self.orders else self.wake_at

    @property
    def events(self):
        return [event for batch in self.batches for event in batch]

    def apply(self, events, now):
        self.batches.append(list(events))

    def decide(self, now):
        self.decisions.append(now)
        if self.wake_at is not None and now >= self.wake_at:
            self.wake_at = None
        return self.orders.pop(0) if self.orders else []


class SlowWorld:
    """Answers a write when the test says so."""

    def __init__(self):
        self.pending = {}
        self.posted = []
        self.held = False

    async def write(self, write):
        self.pending[write.id] = asyncio.get_running_loop().create_future()
        return WriteFinished(write.id, await self.pending[write.id])

    async def resolve_groups(self, user):
        return GroupsResolved(user, ("staff",))

    def post(self, event):
        self.posted.append(event)

    def hold_events(self, held):
        self.held = held


@asynccontextmanager
async def running(loop, world=None):
    if world:
        loop.act_on(world)
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(loop.run())
        yield loop
        task.cancel()


def events(count):
    return [NodeRemoved(f"n{number}") for number in range(count)]


async def test_events_arrive_in_order_in_bounded_batches_with_a_turn_between():
    engine, sent = ScriptedEngine(), events(10 * BATCH_SIZE + 1)
    async with running(Loop(engine), SlowWorld()) as loop:
        await loop.deliver(sent)
        steps_seen = {0}
        while len(engine.batches) < 11:
            await asyncio.sleep(0)
            steps_seen.add(len(engine.batches))
    assert engine.events == sent
    assert max(map(len, engine.batches)) == BATCH_SIZE
    assert steps_seen == set(range(12))


async def test_a_full_inbox_makes_the_sender_wait():
    engine = ScriptedEngine()
    loop = Loop(engine)
    await loop.deliver(events(INBOX_SIZE))
    async with asyncio.TaskGroup() as tasks:
        sender = tasks.create_task(loop.deliver([last := NodeRemoved("last")]))
        assert (await asyncio.wait([sender], timeout=0.02))[1] == {sender}
        async with running(loop):
            await eventually(lambda: len(engine.events) == INBOX_SIZE + 1)
    assert engine.events[-1] == last


async def test_it_sleeps_until_the_deadline_and_then_for_good():
    engine = ScriptedEngine()
    engine.wake_at = deadline = time.time() + 0.05
    async with running(Loop(engine), SlowWorld()):
        await eventually(lambda: engine.wake_at is None)
        decisions = list(engine.decisions)
        await asyncio.sleep(0.1)
    assert engine.decisions == decisions
    assert decisions[-1] >= deadline
    assert len(decisions) < 6  # A timer may fire a millisecond early.


async def test_it_goes_on_deciding_while_the_engine_has_more_work():
    engine = ScriptedEngine(*[[]] * 100)
    async with running(Loop(engine), SlowWorld()):
        await eventually(lambda: not engine.orders)
    assert len(engine.decisions) == 100


async def test_without_a_world_it_applies_events_and_decides_nothing():
    engine = ScriptedEngine([ResolveGroups("mira")])
    async with running(Loop(engine)) as loop:
        engine.ready = True
        await loop.deliver(events(1))
        await loop.ready.wait()
        assert (engine.events, engine.decisions) == (events(1), [])

        loop.act_on(SlowWorld())
        await eventually(lambda: GroupsResolved("mira", ("staff",)) in engine.events)


async def test_kubernetes_events_wait_for_bindings_but_not_for_other_writes():
    note = PostEvent("n1", "NodeAccepted", "")
    engine = ScriptedEngine(
        [note, BindPod(1, POD, "n1"), BindPod(2, POD, "n1"), FailPod(3, POD, "", "")]
    )
    world = SlowWorld()
    async with running(Loop(engine), world):
        await eventually(lambda: len(world.pending) == 3)
        assert world.posted == [note]

        world.pending[2].set_result(Outcome.UNKNOWN)
        await eventually(lambda: engine.events == [WriteFinished(2, Outcome.UNKNOWN)])
        assert world.held

        world.pending[1].set_result(Outcome.DONE)
        await eventually(lambda: not world.held)
    assert world.pending[3].cancelled()


@pytest.mark.parametrize(("level", "count"), [(logging.INFO, 0), (logging.DEBUG, 1)])
async def test_bindings_are_logged_at_debug_only(caplog, monkeypatch, level, count):
    monkeypatch.setattr(write_log, "log", get_logger())  # A used one keeps its first set-up.
    caplog.set_level(level, logger=write_log.__name__)
    engine, world = ScriptedEngine([BindPod(1, POD, "n1")]), SlowWorld()
    with capture_logs() as logs:
        async with running(Loop(engine), world):
            (await eventually(lambda: world.pending))[1].set_result(Outcome.DONE)
            await eventually(lambda: engine.events)
    assert [(entry["pod"], entry["node"]) for entry in logs] == [("team/train", "n1")] * count


async def test_an_exception_from_the_world_ends_the_loop():
    world = SlowWorld()

    async def fail():
        async with running(Loop(ScriptedEngine([BindPod(1, POD, "n1")])), world):
            (await eventually(lambda: world.pending))[1].set_exception(KeyError("bug"))
            await asyncio.Event().wait()

    with pytest.RaisesGroup(KeyError, flatten_subgroups=True):
        await fail()


def test_the_clock_follows_a_step_forwards_and_runs_on_through_a_step_back(monkeypatch):
    readings = []
    clock = Clock()
    for wall, steady in [(1000, 5), (1001, 6), (400, 7), (401, 8), (5000, 9)]:
        monkeypatch.setattr(
            "corral.service.loop.time",
            SimpleNamespace(time=lambda wall=wall: wall, monotonic=lambda steady=steady: steady),
        )
        readings.append(clock())
    assert readings == [1000, 1001, 1002, 1003, 5000]
