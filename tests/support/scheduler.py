"""A scheduler for one end-to-end test, in this process or as the command."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import aiohttp

from corral import Scheduler, Settings
from tests.support.waiting import eventually

ANY_PORT = "127.0.0.1:0"


def scheduler_for(cluster, via=None, **settings):
    """A scheduler whose ConfigMaps are in the test's namespace. `via` may be a proxy."""
    defaults = {
        "kubeconfig": (via or cluster).kubeconfig,
        "namespace": cluster.namespace,
        "listen": ANY_PORT,
    }
    return Scheduler(Settings(**defaults | settings))


async def fetch(address, path):
    """GET a path from a scheduler, and return the status and the text."""
    async with aiohttp.request("GET", f"http://{address}{path}") as reply:
        return reply.status, await reply.text()


async def readiness(address, status, text=""):
    """Wait until /readyz has this status and contains `text`."""

    async def answers():
        reply = await fetch(address, "/readyz")
        return reply[0] == status and text in reply[1]

    await eventually(answers)


async def metrics(address, path="/ws/v1/metrics"):
    """Return the values by series, such as `name{label="value"}`."""
    _, text = await fetch(address, path)
    samples = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, _, value in samples}


class Command:
    """A running program, with what it has written so far."""

    def __init__(self, process):
        self.process = process
        self.lines = []

    async def read(self):
        async for line in self.process.stdout:
            self.lines.append(line.decode().rstrip("\n"))

    @property
    def output(self):
        return "\n".join(self.lines)

    async def logged(self, event, **fields):
        """Wait for a JSON log entry whose message contains `event`, and return it."""

        def find():
            entries = (json.loads(line) for line in self.lines if line.startswith("{"))
            return next(
                (it for it in entries if event in it["event"] and fields.items() <= it.items()),
                None,
            )

        return await eventually(find)

    async def exit_status(self, timeout=30):
        async with asyncio.timeout(timeout):
            status = await self.process.wait()
            await eventually(self.process.stdout.at_eof)
        return status


def open_command(*arguments, env=None, program=(sys.executable, "-m", "corral"), **options):
    """Run `corral run` on a free port. No credentials are inherited."""
    listen = () if "--listen" in arguments else ("--listen", ANY_PORT)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("KUBE")}
    env = inherited | {"KUBECONFIG": os.devnull} | (env or {})
    return open_program(*program, "run", *listen, *arguments, env=env, **options)


@asynccontextmanager
async def open_program(*argv, env, cwd=None, echo=True):
    """Collect a program's output, and kill it when the block exits."""
    process = await asyncio.create_subprocess_exec(
        *map(str, argv),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=env,
        cwd=cwd,
    )
    command = Command(process)
    reading = asyncio.create_task(command.read())
    try:
        yield command
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        await reading
        if echo:
            print(command.output)  # Shown if the test fails.
