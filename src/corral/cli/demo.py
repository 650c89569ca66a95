"""`corral demo`."""

import logging
import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from corral.cli.output import show
from corral.service.settings import DEFAULT_LISTEN
from corral.web.address import Address

if TYPE_CHECKING:
    from corral.demo.narrator import Moment


def demo(*, listen: str = DEFAULT_LISTEN) -> None:
    """Watch Corral schedule a busy simulated cluster, until Ctrl-C. It needs no Kubernetes.

    Parameters
    ----------
    listen
        HOST:PORT of the web UI and the API.
    """
    try:
        address = Address.parse(listen)
    except ValueError as error:
        sys.exit(f"error: {error}")

    from corral.demo.service import Demo
    from corral.service import logs
    from corral.service.process import run_until_signalled
    from corral.web.server import ListenError

    logs.configure("console")
    logs.set_levels({"": logging.WARNING})
    try:
        run_until_signalled(Demo(address, on_ready=_welcome, on_moment=_narrate))
    except ListenError as error:
        sys.exit(f"error: {error}. Choose another address with --listen HOST:PORT.")


def _welcome(address: Address) -> None:
    from corral.demo.teams import STUCK_POD

    url = f"http://{address}"
    server = "" if str(address) == DEFAULT_LISTEN else f" --server {url}"
    corral = _command()
    show(f"""
Corral is scheduling a simulated cluster, on which teams run Spark, Ray and training jobs.

  Open {url}

In another terminal, try:

  {corral} queues{server}
  {corral} apps{server}
  {corral} explain {STUCK_POD}{server}

Ctrl-C stops it.
""")


def _command() -> str:
    """Return what to type for this program, which `make run` starts from outside the PATH."""
    if shutil.which("corral"):
        return "corral"
    if Path(sys.argv[0]).name == "corral":
        return shlex.quote(sys.argv[0])
    return f"{shlex.quote(sys.executable)} -m corral"


def _narrate(moment: "Moment") -> None:
    show(f"{time.strftime('%X', time.localtime(moment.time))}  {moment.kind:12}  {moment.text}")
