"""The harness catches what it promises to catch."""

import asyncio
import socket
import subprocess
import sys
import threading

import pytest

from tests.support.checkout import CHECKOUT
from tests.support.leaks import LeakError, no_leaks
from tests.support.memory import HEADROOM, memory_capped
from tests.support.waiting import eventually


async def test_a_leaked_task_is_caught():
    async with asyncio.TaskGroup() as group:
        with pytest.raises(LeakError, match=r"task .*forgotten"):
            async with no_leaks():
                task = group.create_task(asyncio.Event().wait(), name="forgotten")
        task.cancel()


async def test_a_leaked_thread_is_caught():
    release = threading.Event()
    thread = threading.Thread(target=release.wait, name="forgotten", daemon=True)
    with pytest.raises(LeakError, match="thread forgotten"):
        async with no_leaks():
            thread.start()
    release.set()
    thread.join()


async def test_a_leaked_descriptor_is_caught_even_under_a_reused_number():
    earlier = socket.socket()
    number = earlier.fileno()

    def reopen():
        earlier.close()
        return socket.socket()

    with pytest.raises(LeakError, match=f"descriptor {number} "):
        async with no_leaks():
            later = reopen()
    later.close()


def test_every_async_test_is_checked_and_timed(tmp_path):
    (tmp_path / "test_sample.py").write_text(
        "import asyncio, pytest\n"
        "async def test_clean(tmp_path): assert tmp_path.is_dir()\n"
        "async def test_leaky(): asyncio.create_task(asyncio.sleep(60))\n"
        "@pytest.mark.timeout(0.1)\n"
        "async def test_stuck(): await asyncio.Event().wait()\n"
    )
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-vv", "--tb=no", tmp_path],
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert "test_clean PASSED" in run.stdout
    assert "test_leaky - tests.support.leaks.LeakError" in run.stdout
    assert "test_stuck - Failed: Timeout" in run.stdout


async def test_eventually_returns_the_first_truthy_value():
    values = iter([0, None, "ready"])

    async def next_value():
        return next(values)

    assert await eventually(next_value) == "ready"


async def test_eventually_reports_the_last_value():
    with pytest.raises(AssertionError, match=r"still gave \[\]"):
        await eventually(list, timeout=0.01)


def test_a_capped_test_fails_before_it_exhausts_memory():
    with pytest.raises(pytest.fail.Exception, match="MemoryError"):
        memory_capped(lambda: bytearray(2 * HEADROOM))()


def test_a_capped_test_reports_its_own_failure():
    with pytest.raises(pytest.fail.Exception, match="ZeroDivisionError"):
        memory_capped(lambda divisor: 1 / divisor)(divisor=0)
