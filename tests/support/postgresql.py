"""A real PostgreSQL on loopback: the system's programs if there are any, or else conda-forge's.

Without either, the tests that need it fail.
"""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from corral.sandbox.programs import cache_directory

PASSWORD = "open/sesame@1"
_QUOTED = "open%2Fsesame%401"


class PostgreSQL:
    def __init__(self, directory):
        # The server refuses to run as root.
        self._as = {"user": "nobody", "cwd": directory} if os.geteuid() == 0 else {}
        self._programs = _programs(directory)
        self._data = directory / "data"
        self._names = itertools.count()
        self._process = None
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        (directory / "password").write_text(PASSWORD)
        if self._as:
            shutil.chown(directory, "nobody")
        options = ["-U", "corral", "--pwfile", directory / "password", "-A", "password"]
        subprocess.run(
            [self._programs / "initdb", *options, "-E", "UTF8", "--no-locale", "-N", self._data],
            check=True,
            stdout=subprocess.DEVNULL,
            timeout=120,
            **self._as,
        )

    def start(self):
        import psycopg

        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        self._process = subprocess.Popen(
            [self._programs / "postgres", "-D", self._data, *options],
            stderr=subprocess.DEVNULL,
            **self._as,
        )
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError):
                psycopg.connect(self.url("postgres"), connect_timeout=5).close()
                return
            time.sleep(0.05)
        raise AssertionError(f"PostgreSQL did not start; its status is {self._process.poll()}")

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait(60)

    def url(self, database):
        return f"postgresql://corral:{_QUOTED}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Return the URL of an empty one."""
        import psycopg

        name = f"history{next(self._names)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


def _programs(directory):
    if installed := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return installed[-1].parent
    # These cannot be moved once installed, and the user who runs them may not read the cache.
    places = (directory / "programs", cache_directory() / "postgresql-downloads")
    command = [sys.executable, "-m", "corral.sandbox.download", *places, "postgresql 17.*"]
    subprocess.run(command, check=True, timeout=150)
    return directory / "programs/bin"


@contextmanager
def run_postgresql():
    with tempfile.TemporaryDirectory(prefix="corral-postgresql-") as directory:
        server = PostgreSQL(Path(directory))
        server.start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgresql():
    with run_postgresql() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """The URL of an empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/history.db"
    return request.getfixturevalue("postgresql").new_database()
