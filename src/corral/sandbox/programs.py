"""Finds the control plane's programs: those that the user names, else a cached installation."""

import fcntl
import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from corral.sandbox.errors import SandboxError

RELEASES = {
    "1.30": "1.30.3",
    "1.31": "1.31.4",
    "1.32": "1.32.3",
    "1.33": "1.33.4",
    "1.34": "1.34.3",
}
"""The tested release of each version of Kubernetes, from the oldest to the newest."""
OLDEST, *_, NEWEST = RELEASES
VERSION_VARIABLE = "CORRAL_SANDBOX_KUBERNETES_VERSION"
DIRECTORY_VARIABLE = "CORRAL_SANDBOX_BIN_DIR"
_INSTALL_TIMEOUT = 30 * 60
_ALTERNATIVE = f"name a directory of your own binaries with --bin-dir or ${DIRECTORY_VARIABLE}"


@dataclass(frozen=True, slots=True)
class Programs:
    """Where to look for etcd, kube-apiserver, kubectl and the rest.

    The first of these wins: `named`, a variable such as `$CORRAL_SANDBOX_KUBE_APISERVER`,
    `directory`, `$CORRAL_SANDBOX_BIN_DIR`, and the cache, which has each version of Kubernetes.
    """

    directory: Path | None = None
    named: Mapping[str, Path] = field(default_factory=dict)
    version: str | None = None

    @property
    def release(self) -> str:
        """What the cache supplies: `version`, else what the variable names, else the newest."""
        wanted = self.version or os.environ.get(VERSION_VARIABLE) or NEWEST
        for version, release in RELEASES.items():
            if wanted.removeprefix("v") in (version, release):
                return release
        place = "--kubernetes-version" if self.version else f"${VERSION_VARIABLE}"
        raise SandboxError(f"{place} must be one of {', '.join(RELEASES)}, not {wanted!r}")

    @property
    def has_devices(self) -> bool:
        """Whether that release serves `resource.k8s.io/v1`."""
        return int(self.release.split(".")[1]) >= 34

    def find(self, name: str) -> Path:
        """Return a program's path. Only a program that nothing names causes an installation."""
        variable = "CORRAL_SANDBOX_" + name.upper().replace("-", "_")
        if named := self.named.get(name) or os.environ.get(variable):
            path = Path(named)
        else:
            directory = self.directory or os.environ.get(DIRECTORY_VARIABLE)
            path = Path(directory or install(self.release), name)
        if not (path.is_file() and os.access(path, os.X_OK)):
            problem = "is not an executable file" if path.exists() else "does not exist"
            raise SandboxError(f"cannot run {name}: {path} {problem}")
        return path.absolute()


def cache_directory() -> Path:
    if chosen := os.environ.get("CORRAL_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "corral")


def install(release: str = RELEASES[NEWEST]) -> Path:
    """Return the cached directory of programs, after installing them if they are not there."""
    return install_packages(
        f"kubernetes-server =={release}",
        f"kubernetes-client =={release}",
        "kubernetes-helm ==4.2.0",
        "etcd ==3.4.16",
    )


def install_packages(*packages: str) -> Path:
    """An installation is built aside and renamed into place, so one that exists is whole."""
    identity = repr((packages, sys.platform, platform.machine())).encode()
    prefix = cache_directory() / f"control-plane-{hashlib.sha256(identity).hexdigest()[:12]}"
    if not prefix.exists():
        if importlib.util.find_spec("rattler") is None:
            raise SandboxError(
                "installing the control plane needs py-rattler, from Corral's `sandbox` extra: "
                f"run `pip install py-rattler`, or {_ALTERNATIVE}"
            )
        try:
            _install_once(prefix, packages)
        except OSError as error:
            raise SandboxError(
                f"cannot install the control plane in {prefix.parent}: {error}. "
                "Set $CORRAL_CACHE_DIR to use another directory"
            ) from error
    return prefix / "bin"


def _install_once(prefix: Path, packages: Sequence[str]) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another process to install the control plane", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if prefix.exists():
            return
        print(f"Installing the control plane from conda-forge in {prefix}", file=sys.stderr)
        staging = prefix.with_suffix(".partial")
        shutil.rmtree(staging, ignore_errors=True)
        try:
            _download(staging / "prefix", staging / "downloads", packages, lock.fileno())
            (staging / "prefix").rename(prefix)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _download(prefix: Path, downloads: Path, packages: Sequence[str], lock: int) -> None:
    # A process of its own, since py-rattler's threads cannot be stopped. It shares the lock,
    # so that if it outlives us nobody else writes to the same directory.
    command = [sys.executable, "-m", "corral.sandbox.download", str(prefix), str(downloads)]
    try:
        subprocess.run([*command, *packages], pass_fds=[lock], timeout=_INSTALL_TIMEOUT, check=True)
    except subprocess.SubprocessError as error:
        raise SandboxError(
            f"could not install the control plane from conda-forge: try again, or {_ALTERNATIVE}"
        ) from error
