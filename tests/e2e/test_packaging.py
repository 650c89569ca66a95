"""The package works outside the checkout, from a wheel and from a git URL.

Dependencies and the build backend come from the current environment, so nothing is downloaded.
"""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

import corral
from tests.support.checkout import CHECKOUT
from tests.support.cluster import open_cluster
from tests.support.manifests import node, pod
from tests.support.scheduler import open_command

OFFLINE = ("--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's package, committed to a new repository."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(CHECKOUT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    run("git", "init", "--template=", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", *author, "-c", "commit.gpgsign=false", "commit", "-m", "Snapshot", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, repository, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(params=["wheel", "git"])
def installed(request, repository, tmp_path):
    """The `bin` folder of a new environment with the package in it."""
    is_wheel = request.param == "wheel"
    source = request.getfixturevalue("wheel") if is_wheel else f"git+{repository.as_uri()}"
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    # A folder named in a .pth file is searched, but its own .pth files are not read. So the
    # dependencies are visible, and an editable install of the checkout is not.
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    install = ("-m", "pip", "install", *OFFLINE, "--ignore-installed", "--no-compile", source)
    run(home / "bin" / "python", *install, cwd=tmp_path)
    return home / "bin"


def test_the_wheel_is_pure_typed_and_licensed(wheel):
    assert wheel.name == f"corral_scheduler-{corral.__version__}-py3-none-any.whl"
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    metadata = f"corral_scheduler-{corral.__version__}.dist-info"
    assert {name.partition("/")[0] for name in names} == {"corral", metadata}
    assert {"corral/py.typed", f"{metadata}/licenses/LICENSE"} <= set(names)
    assert "corral/config/values.schema.json" in names
    assert {f"corral/web/ui/static/{name}" for name in ("index.html", "core/dom.js")} <= set(names)


async def test_the_installed_command_schedules_a_pod(control_plane, installed, tmp_path):
    where = run(installed / "python", "-c", "import corral; print(corral.__file__)", cwd=tmp_path)
    assert Path(where).is_relative_to(tmp_path)
    assert run(installed / "corral", "--version", cwd=tmp_path) == corral.__version__

    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([node("n1"), pod("train")])
        arguments = ("--kubeconfig", cluster.kubeconfig)
        async with open_command(
            *arguments, program=[installed / "corral"], cwd=tmp_path
        ) as command:
            assert await cluster.node_of("train") == "n1"
            command.process.terminate()
            assert await command.exit_status() == 0
