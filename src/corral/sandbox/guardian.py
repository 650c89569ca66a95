"""Cleans up after a parent that could not: `python guardian.py DIRECTORY`.

The guardian leads the process group that the parent's programs join. Its standard input is a
pipe from the parent, which the kernel closes however the parent dies. It then kills the group
and removes the directory. It imports only the standard library.
"""

import os
import shutil
import signal
import sys
import time
from pathlib import Path


def main() -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    directory = Path(sys.argv[1])
    sys.stdin.buffer.read()

    # A leader cannot leave its group, so a child steps out to do the work.
    group = os.getpid()
    if os.fork():
        return
    os.setsid()
    try:
        os.killpg(group, signal.SIGKILL)
    finally:
        # A dying program can still create a file after the first pass has listed its directory.
        for _ in range(50):
            shutil.rmtree(directory, ignore_errors=True)
            if not directory.exists():
                break
            time.sleep(0.1)


if __name__ == "__main__":
    main()
