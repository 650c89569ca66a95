"""The entry point of the `corral` command: what must happen before the slow imports."""

import os
import signal
import sys

from corral import __version__

_SERVICES = ("run", "demo")  # The commands for which a signal is the normal way to end.


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        print(__version__)
        return
    if sys.argv[1:] and sys.argv[1] in _SERVICES:
        for number in (signal.SIGTERM, signal.SIGINT):
            # Nothing is open yet, and an exception might be swallowed by a module's import.
            signal.signal(number, lambda *_: os._exit(0))
    # Corral does no linear algebra, but numpy's BLAS would start a spinning thread on each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from corral.cli import app

    app()


if __name__ == "__main__":
    main()
