import asyncio
import random
from contextlib import asynccontextmanager

import pytest
from structlog.testing import capture_logs

from corral.service.lifecycle import Service
from tests.support.waiting import eventually


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


class Toy(Service):
    """Two resources and two workers, each slow to open and to close."""

    def __init__(self):
        super().__init__()
        self.set_ups = self.beats = 0
        self.alive = []
        self.may_finish_starting = asyncio.Event()
        self.may_finish_starting.set()
        self.may_close = asyncio.Event()
        self.may_close.set()
        self.start_error = None
        self.crashes = []

    async def _set_up(self, scope):
        self.set_ups += 1
        assert not self.alive, "two runs overlap"
        await scope.enter(self._resource("first"))
        scope.spawn(self._work("one"), name="one")
        await scope.enter(self._resource("second"))
        scope.spawn(self._work("two"), name="two")
        await self.may_finish_starting.wait()
        await turns(2)
        if self.start_error:
            raise self.start_error

    @asynccontextmanager
    async def _resource(self, name):
        await turns(2)
        self.alive.append(name)
        try:
            yield
        finally:
            assert not {"one", "two"} & set(self.alive), "closed under a live task"
            await self.may_close.wait()
            await turns(2)
            self.alive.remove(name)

    async def _work(self, name):
        self.alive.append(name)
        try:
            while not self.crashes:
                self.beats += 1
                await turns(1)
        except asyncio.CancelledError:
            await turns(2)  # A second cancellation would land here, and skip the rest.
            self.alive.remove(name)
            raise
        self.alive.remove(name)
        raise self.crashes.pop(0)


async def test_stop_ends_every_task_and_closes_every_resource():
    toy = Toy()
    await toy.start()
    assert toy.running
    assert sorted(toy.alive) == ["first", "one", "second", "two"]

    await toy.stop()
    beats = toy.beats
    await turns(20)
    assert (toy.running, toy.alive, toy.beats) == (False, [], beats)


async def test_stop_and_wait_return_at_once_before_any_start():
    toy = Toy()
    await toy.stop()
    await toy.wait()
    assert (toy.running, toy.set_ups) == (False, 0)


async def test_concurrent_starts_share_one_run():
    toy = Toy()
    await asyncio.gather(*(toy.start() for _ in range(50)))
    await toy.start()
    assert toy.set_ups == 1
    await toy.stop()


async def test_each_of_many_stops_returns_only_once_all_is_closed():
    async def stop():
        await toy.stop()
        return list(toy.alive)

    toy = Toy()
    await toy.start()
    assert await asyncio.gather(*(stop() for _ in range(50))) == [[]] * 50


@pytest.mark.parametrize("calls", ["+-", "-+", "+-+", "+-+-", "++--", "+--+", "-+-+-+"])
@pytest.mark.parametrize("already_running", [False, True])
async def test_the_last_of_concurrent_calls_wins(calls, already_running):
    toy = Toy()
    if already_running:
        await toy.start()
    await asyncio.gather(*(toy.start() if call == "+" else toy.stop() for call in calls))
    assert toy.running == bool(toy.alive) == calls.endswith("+")
    await toy.stop()


def test_it_starts_again_on_another_event_loop():
    class Idle(Service):
        async def _set_up(self, scope):
            scope.spawn(asyncio.Event().wait(), name="idle")

    async def cycle():
        async with service:
            was_running = service.running
        return was_running, service.running

    service = Idle()
    assert [asyncio.run(cycle()) for _ in range(2)] == [(True, False)] * 2


async def test_a_failed_start_unwinds_tells_every_caller_and_can_be_retried():
    toy = Toy()
    toy.start_error = error = ValueError("no")
    with capture_logs() as logs:
        assert await asyncio.gather(toy.start(), toy.start(), return_exceptions=True) == [error] * 2
    assert (toy.running, toy.alive, logs) == (False, [], [])

    toy.start_error = None
    async with toy:
        assert toy.running


async def test_stop_calls_off_a_start_that_is_stuck():
    toy = Toy()
    toy.may_finish_starting.clear()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(toy.start())
        await eventually(lambda: "two" in toy.alive)
        await toy.stop()
        assert (toy.running, toy.alive) == (False, [])


@pytest.mark.parametrize("delay", range(1, 8))
async def test_a_cancelled_start_leaves_nothing(delay):
    toy = Toy()
    async with asyncio.TaskGroup() as tasks:
        start = tasks.create_task(toy.start())
        await turns(delay)
        start.cancel()
    assert start.cancelled()
    assert (toy.running, toy.alive) == (False, [])


async def test_a_cancelled_start_goes_on_for_another_caller():
    toy = Toy()
    toy.may_finish_starting.clear()
    async with asyncio.TaskGroup() as tasks:
        impatient = tasks.create_task(toy.start())
        tasks.create_task(toy.start())
        await eventually(lambda: "two" in toy.alive)
        impatient.cancel()
        await asyncio.wait([impatient])
        toy.may_finish_starting.set()
    assert (toy.running, toy.set_ups) == (True, 1)
    await toy.stop()


async def test_cancelling_a_needless_start_stops_nothing():
    async with Toy() as toy:
        async with asyncio.TaskGroup() as tasks:
            again = tasks.create_task(toy.start())
            await turns(1)
            again.cancel()
        assert toy.running


async def test_a_cancelled_stop_still_completes():
    toy = Toy()
    await toy.start()
    toy.may_close.clear()
    async with asyncio.TaskGroup() as tasks:
        stop = tasks.create_task(toy.stop())
        for _ in range(20):
            await turns(1)
            assert stop.cancel()
        toy.may_close.set()
    assert stop.cancelled()
    assert toy.alive == []


async def test_wait_returns_on_stop_and_cancelling_it_stops_nothing():
    toy = Toy()
    await toy.start()
    async with asyncio.TaskGroup() as tasks:
        patient, impatient = tasks.create_task(toy.wait()), tasks.create_task(toy.wait())
        await turns(2)
        impatient.cancel()
        await turns(20)
        assert toy.running
        assert not patient.done()
        await toy.stop()
    assert patient.result() is None


async def test_a_crash_ends_everything_and_is_logged_and_raised():
    toy = Toy()
    await toy.start()
    error = KeyError("bug")
    toy.crashes.append(ExceptionGroup("outer", [ExceptionGroup("inner", [error])]))
    with capture_logs() as logs, pytest.raises(KeyError) as raised:
        await toy.wait()
    assert raised.value is error
    assert (toy.running, toy.alive) == (False, [])
    assert logs == [{"event": "the toy failed", "exc_info": error, "log_level": "error"}]

    await toy.stop()
    async with toy:
        assert toy.running


async def test_leaving_the_block_raises_a_crash():
    async def use():
        async with Toy() as toy:
            toy.crashes.append(KeyError("bug"))
            await eventually(lambda: not toy.running)

    with pytest.raises(KeyError):
        await use()


async def test_a_crash_does_not_swallow_the_blocks_cancellation():
    async def use():
        async with asyncio.timeout(None) as deadline, Toy() as toy:
            toy.crashes.append(KeyError("bug"))
            await eventually(lambda: not toy.running)
            deadline.reschedule(0)
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        await use()


async def test_errors_of_one_kind_count_as_one_and_others_stay_a_group():
    toy = Toy()
    await toy.start()
    toy.crashes += [OSError("pods"), OSError("nodes")]
    with pytest.raises(OSError, match="pods") as raised:
        await toy.wait()
    assert raised.value.__notes__ == ["At the same time: nodes"]

    await toy.start()
    toy.crashes += [OSError("pods"), KeyError("bug")]
    with pytest.RaisesGroup(OSError, KeyError):
        await toy.wait()


class Crash(Exception):  # noqa: N818
    pass


@pytest.mark.parametrize("seed", range(20))
async def test_random_calls_cancellations_and_crashes_leave_nothing(seed):
    chance = random.Random(seed)
    toy = Toy()
    starts = 0

    async def start():
        nonlocal starts
        starts += 1
        await toy.start()
        if toy.running:
            assert {"first", "second"} <= set(toy.alive)

    async def stop():
        before = starts
        try:
            await toy.stop()
        finally:
            if starts == before:
                assert (toy.running, toy.alive) == (False, [])

    calls = []
    with capture_logs() as logs:
        for _ in range(500):
            roll = chance.random()
            if roll < 0.7:
                call = chance.choice([start, start, stop, toy.wait])
                calls.append(asyncio.create_task(call()))
            elif roll < 0.95 and calls:
                chance.choice(calls[-4:]).cancel()
            else:
                toy.crashes[:] = [Crash()]
            await turns(chance.choice([0, 0, 1, 1, 2, 3, 5, 8, 30]))
        await turns(1)
        await stop()
        results = await asyncio.gather(*calls, return_exceptions=True)

    assert {type(result) for result in results} == {type(None), asyncio.CancelledError, Crash}
    assert {type(entry["exc_info"]) for entry in logs} <= {Crash}
    assert toy.set_ups > 10
