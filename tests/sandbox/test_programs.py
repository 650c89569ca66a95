import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from corral.sandbox import programs
from corral.sandbox.errors import SandboxError
from corral.sandbox.programs import Programs, install

# Stands in for py-rattler in the download's process, to fail or stall on demand.
FAKE_RATTLER = """
import os, pathlib, time

class Gateway:
    def __init__(self, **options): pass

class VirtualPackage:
    detect = list

async def solve(channels, specs, **options):
    with open(os.environ["DOWNLOADS"], "a") as log:
        print(*channels, file=log)
    return []

async def install(records, prefix, **options):
    (prefix / "bin").mkdir(parents=True)
    if os.environ.get("FAULT") == "network":
        raise OSError("connection reset")
    if os.environ.get("FAULT") == "killed":
        os.killpg(0, 9)
    time.sleep(0.2)
    (prefix / "bin" / "etcd").touch(mode=0o755)
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for variable in [name for name in os.environ if name.startswith("CORRAL_SANDBOX_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("CORRAL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    (tmp_path / "rattler.py").write_text(FAKE_RATTLER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("DOWNLOADS", str(tmp_path / "downloads"))
    return lambda: (tmp_path / "downloads").read_text().split()


def executable(path):
    path.parent.mkdir(exist_ok=True)
    path.touch(mode=0o755)
    return path


def test_concurrent_and_later_callers_share_one_download(downloads):
    with ThreadPoolExecutor(3) as pool:
        found = set(pool.map(Programs().find, ["etcd"] * 3))
    assert found == {Programs().find("etcd")}
    assert downloads() == ["conda-forge"]


def test_each_version_has_its_own_installation(downloads, monkeypatch):
    newest, oldest = Programs().find("etcd"), Programs(version="1.30").find("etcd")
    assert newest != oldest
    assert Programs(version="v1.30.3").find("etcd") == oldest
    monkeypatch.setenv(programs.VERSION_VARIABLE, "1.30")
    assert (Programs().find("etcd"), Programs(version="1.34").find("etcd")) == (oldest, newest)
    assert len(downloads()) == 2


def test_an_unknown_version_is_blamed_on_its_variable(monkeypatch, cache):
    monkeypatch.setenv(programs.VERSION_VARIABLE, "1.3")
    with pytest.raises(SandboxError, match=r"^\$CORRAL_\w+ must be one of 1.30, .*, not '1.3'$"):
        Programs().find("etcd")
    assert not cache.exists()


def test_a_failed_download_says_why_and_leaves_nothing(downloads, cache, monkeypatch, capfd):
    monkeypatch.setenv("FAULT", "network")
    with pytest.raises(SandboxError, match=r"could not install.*--bin-dir"):
        install()
    output = capfd.readouterr().err
    assert "connection reset" in output
    assert "Traceback" not in output
    assert [path.suffix for path in cache.iterdir()] == [".lock"]


def test_an_interrupted_installation_is_redone(downloads, cache):
    killed = subprocess.run(
        [sys.executable, "-c", "from corral.sandbox.programs import install; install()"],
        env={**os.environ, "FAULT": "killed"},
        process_group=0,
    )
    assert killed.returncode == -9
    assert list(cache.glob("*.partial"))

    assert Programs().find("etcd").is_file()
    assert not list(cache.glob("*.partial"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match=r"`sandbox` extra.*pip install py-rattler"):
        install()


def test_an_unusable_cache_is_named(cache):
    cache.write_text("not a directory")
    with pytest.raises(SandboxError, match="CORRAL_CACHE_DIR") as caught:
        install()
    assert str(cache) in str(caught.value)


def test_the_most_specific_name_wins_and_nothing_is_installed(tmp_path, monkeypatch, cache):
    name = "kube-apiserver"
    first, second, third, fourth = (executable(tmp_path / place / name) for place in "abcd")
    monkeypatch.setenv(programs.DIRECTORY_VARIABLE, str(fourth.parent))
    assert Programs().find(name) == fourth
    assert Programs(third.parent).find(name) == third
    monkeypatch.setenv("CORRAL_SANDBOX_KUBE_APISERVER", str(second))
    assert Programs(third.parent).find(name) == second
    assert Programs(third.parent, {name: first}).find(name) == first
    assert not cache.exists()


def test_a_named_program_must_be_executable(tmp_path):
    with pytest.raises(SandboxError, match=r"cannot run etcd: .*/etcd does not exist"):
        Programs(tmp_path).find("etcd")
    (tmp_path / "etcd").touch(mode=0o644)
    with pytest.raises(SandboxError, match="is not an executable file"):
        Programs(tmp_path).find("etcd")
