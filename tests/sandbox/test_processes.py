import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from corral.sandbox.errors import SandboxError
from corral.sandbox.processes import open_process_group
from tests.sandbox.leftovers import still_running

OWNER = """
import time
from corral.sandbox.processes import open_process_group

with open_process_group() as group:
    stubborn = group.start("stubborn", ["sh", "-c", "trap '' INT TERM; sleep 600 & echo up; wait"])
    stubborn.wait_until(stubborn.log.read_text, timeout=60)
    print(group.directory, flush=True)
    time.sleep(600)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_owner(number):
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE) as owner:
        try:
            directory = Path(owner.stdout.readline().decode().strip())
            descendants = psutil.Process(owner.pid).children(recursive=True)
            assert len(descendants) == 3  # The guardian, the shell and its sleep.
            assert (directory / "stubborn.log").exists()
        finally:
            owner.send_signal(number)

    deadline = time.monotonic() + 30
    while (directory.exists() or still_running(descendants)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert still_running(descendants) == []
    assert not directory.exists()


def test_a_death_is_reported_with_the_end_of_the_log():
    with open_process_group() as group:
        process = group.start("counter", ["sh", "-c", "seq 1000; exit 3"])
        with pytest.raises(SandboxError) as caught:
            process.wait_until(lambda: False, timeout=60)
    first, *tail = str(caught.value).splitlines()
    assert first == "counter exited with status 3. Its log ends:"
    assert [int(line) for line in tail] == list(range(986, 1001))


def test_a_file_that_is_no_program_is_named(tmp_path):
    (tmp_path / "etcd").touch(mode=0o755)
    with open_process_group() as group, pytest.raises(SandboxError, match="cannot run etcd: "):
        group.start("etcd", [tmp_path / "etcd"])
