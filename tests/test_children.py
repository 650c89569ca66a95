"""Child processes: what they are sent and what they say, and that nothing of them is left."""

import asyncio
import os
import signal
from contextlib import closing

import psutil
import pytest

from corral import children
from corral.children import Child, ask_module, run_program
from tests.sandbox.leftovers import still_running
from tests.support.waiting import eventually

MORE_THAN_A_PIPE_HOLDS = b"x" * 1_000_000


async def test_input_and_output_can_exceed_a_pipe():
    result = await run_program(
        ["sh", "-c", "cat; echo done >&2; exit 3"], stdin=MORE_THAN_A_PIPE_HOLDS, timeout=60
    )
    assert (result.returncode, result.stderr) == (3, b"done\n")
    assert result.stdout == MORE_THAN_A_PIPE_HOLDS


async def test_a_program_need_not_read_its_input():
    result = await run_program(["echo", "no"], stdin=MORE_THAN_A_PIPE_HOLDS, timeout=60)
    assert (result.returncode, result.stdout) == (0, b"no\n")


async def test_output_is_capped(monkeypatch):
    monkeypatch.setattr(children, "_MOST_OUTPUT", 1000)
    result = await run_program(["cat"], stdin=MORE_THAN_A_PIPE_HOLDS, timeout=60)
    assert (result.returncode, len(result.stdout)) == (0, 1000)


async def test_an_agent_that_holds_the_pipes_is_neither_awaited_nor_killed():
    result = await run_program(["sh", "-c", "sleep 600 & echo $!"], timeout=60)
    agent = psutil.Process(int(result.stdout))
    assert still_running([agent])
    os.kill(agent.pid, signal.SIGKILL)


async def test_a_missing_program_and_a_deadline():
    before = psutil.Process().children()
    with pytest.raises(FileNotFoundError):
        await run_program(["/no/such/program"], timeout=60)
    with pytest.raises(TimeoutError):
        await run_program(["sleep", "600"], stdin=MORE_THAN_A_PIPE_HOLDS, timeout=0.05)
    assert psutil.Process().children() == before


async def test_closing_kills_the_children_too():
    with closing(Child(["sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait"])) as child:
        grandchild = psutil.Process(int(await child.ask(b"")))
    await eventually(lambda: not still_running([grandchild]))


async def test_a_module_answers_or_says_why_not():
    assert await ask_module("json.tool", b" 1") == b"1\n"
    with pytest.raises(OSError, match=r"ended with status 1 Expecting value"):
        await ask_module("json.tool", b"one")


async def test_a_conversation_and_its_end():
    script = 'read a; echo "1 $a"; read a; echo "2 $a"; read a; echo "no more" >&2; exit 4'
    with closing(Child(["sh", "-c", script])) as child:
        async with asyncio.timeout(60):
            assert [await child.ask(b"a"), await child.ask(b"b")] == [b"1 a", b"2 b"]
            with pytest.raises(OSError, match=r"ended with status 4 no more$"):
                await child.ask(b"c")
