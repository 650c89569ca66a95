import contextlib

import psutil


def still_running(processes):
    """Zombies do not count: in a container nothing may ever reap an orphan."""
    running = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running
