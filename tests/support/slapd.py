"""A real OpenLDAP server on loopback.

conda-forge's `openldap` has no server. So where `slapd` is not installed, Debian's or Ubuntu's
packages are unpacked in Corral's cache, which needs no root and starts no system service.
"""

import fcntl
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from corral.sandbox.programs import cache_directory
from tests.support.tls_server import self_signed

SUFFIX = "dc=example,dc=com"
READER = f"cn=reader,{SUFFIX}"
PASSWORD = "open sesame"

_CONFIGURATION = """\
include {schemas}/core.schema
modulepath {modules}
moduleload memberof
TLSCertificateFile {directory}/server.crt
TLSCertificateKeyFile {directory}/server.key
require authc
database ldif
directory {directory}/data
suffix "{suffix}"
rootdn "{reader}"
rootpw "{password}"
"""


@dataclass(frozen=True)
class Slapd:
    port: int
    tls_port: int
    certificate: Path
    """Self-signed, for the name `localhost`."""


@contextmanager
def run_slapd(directory, ldif):
    """Serve the entries of `ldif`, which lie under `SUFFIX`, to `READER`."""
    root = Path("/") if Path("/usr/sbin/slapd").exists() else _unpacked()
    libraries = ":".join(map(str, root.glob("usr/lib/*-linux-*")))
    environment = os.environ | {"LD_LIBRARY_PATH": libraries}
    (directory / "data").mkdir()
    for name, pem in zip(("server.crt", "server.key"), self_signed("localhost"), strict=True):
        (directory / name).write_text(pem)
    (directory / "slapd.conf").write_text(
        _CONFIGURATION.format(
            schemas=root / "etc/ldap/schema",
            modules=root / "usr/lib/ldap",
            directory=directory,
            suffix=SUFFIX,
            reader=READER,
            password=PASSWORD,
        )
    )
    # A copy escapes Ubuntu's AppArmor profile, which confines slapd to the system's directories.
    slapd = shutil.copy(root / "usr/sbin/slapd", directory)
    options = ["-f", directory / "slapd.conf"]
    subprocess.run(
        [slapd, "-T", "add", *options], input=ldif.encode(), env=environment, check=True, timeout=60
    )
    port, tls_port = _free_ports(2)
    urls = f"ldap://127.0.0.1:{port} ldaps://127.0.0.1:{tls_port}"
    with subprocess.Popen([slapd, *options, "-d", "0", "-h", urls], env=environment) as process:
        try:
            _wait_until_listening(process, tls_port)
            yield Slapd(port, tls_port, directory / "server.crt")
        finally:
            process.kill()


def _free_ports(count):
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def _wait_until_listening(process, port):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    raise AssertionError(f"slapd did not start; its exit status is {process.poll()}")


def _unpacked():
    root = cache_directory() / "slapd"
    root.parent.mkdir(parents=True, exist_ok=True)
    with root.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            assert shutil.which("apt-get"), "the LDAP tests need apt-get, or Debian's slapd"
            staging = root.with_suffix(".partial")
            shutil.rmtree(staging, ignore_errors=True)
            _download(staging)
            for package in sorted(staging.glob("archives/*.deb")):
                subprocess.run(["dpkg-deb", "--extract", package, staging / "root"], check=True)
            (staging / "root").rename(root)
            shutil.rmtree(staging)
    return root


def _download(staging):
    for name in ("lists", "archives"):
        (staging / name / "partial").mkdir(parents=True)
    apt = [
        "apt-get",
        "-qq",
        f"-oDir::State::lists={staging}/lists",
        f"-oDir::Cache={staging}",
        f"-oDir::Cache::archives={staging}/archives",
        "-oDebug::NoLocking=true",
    ]
    for command in (["update"], ["install", "--download-only", "--no-install-recommends", "slapd"]):
        subprocess.run([*apt, *command], check=True, timeout=150)
