"""The limit: `python limit.py PLAN` posts ready-made bindings, 64 at a time, and decides nothing.

It uses none of Corral's code, so that a slow client cannot lower the bar.
"""

import asyncio
import json
import signal
import ssl
import sys
from pathlib import Path
from typing import Any

import aiohttp
import uvloop

IN_FLIGHT = 64


async def bind_all(plan: dict[str, Any]) -> None:
    remaining = iter(plan["bindings"].items())
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=plan["ca_file"]))
    headers = {"Authorization": f"Bearer {plan['token']}"}

    async def bind_some(session: aiohttp.ClientSession) -> None:
        for pod, node in remaining:
            binding = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}}
            async with session.post(f"{plan['pods']}/{pod}/binding", json=binding) as response:
                await response.read()

    async with (
        aiohttp.ClientSession(connector=connector, headers=headers, raise_for_status=True) as http,
        asyncio.TaskGroup() as group,
    ):
        for _ in range(IN_FLIGHT):
            group.create_task(bind_some(http))


if __name__ == "__main__":
    uvloop.run(bind_all(json.loads(Path(sys.argv[1]).read_text())))
    signal.pause()  # Like a scheduler, stay to be measured.
