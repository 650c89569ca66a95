import asyncio
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from corral.demo.teams import STUCK_POD
from tests.support.scheduler import Command, fetch, metrics
from tests.support.waiting import eventually

CORRAL = (sys.executable, "-m", "corral")


async def test_it_serves_what_it_announces_and_stops_on_ctrl_c():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(
        *CORRAL, "demo", "--listen", "127.0.0.1:0", **pipes
    )
    demo = Command(process)
    reading = asyncio.create_task(demo.read())
    try:
        await eventually(lambda: "Ctrl-C stops it." in demo.output, timeout=120)
        address = re.search(r"Open http://(\S+)", demo.output)[1]
        assert f"explain {STUCK_POD} --server http://{address}" in demo.output
        assert (await fetch(address, "/readyz"))[0] == 200
        assert (await metrics(address))['yunikorn_scheduler_node{state="active"}'] == 33
        assert (await metrics(address, "/metrics"))["corral_leader"] == 1
        status, explanation = await fetch(address, f"/api/v1/pods/{STUCK_POD}/explanation")
        assert status == 200
        assert "H100" in explanation
        await eventually(lambda: re.search(r"(?m)^\d\d:\d\d:\d\d  Waiting ", demo.output))

        process.send_signal(signal.SIGINT)
        assert await demo.exit_status() == 0
        assert "Traceback" not in demo.output
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        await reading


def test_a_busy_port_is_reported_with_the_way_out():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = subprocess.run(
            [*CORRAL, "demo", "--listen", address], capture_output=True, text=True
        )
    assert done.returncode == 1
    assert done.stderr == (
        f"error: cannot listen on {address}: address already in use. "
        "Choose another address with --listen HOST:PORT.\n"
    )
