"""Follows the Dockerfile with no container engine: each stage is a folder, and Python is ours.

pip installs from wheels that are packed from the current environment, so nothing is downloaded.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import corral
from tests.support.checkout import CHECKOUT
from tests.support.cluster import open_cluster
from tests.support.manifests import node, pod
from tests.support.scheduler import fetch, open_command

PREFIX = "/opt/corral"


@dataclass
class Image:
    root: Path
    env: dict
    workdir: str = "/"
    settings: dict = field(default_factory=dict)

    def path(self, name):
        return self.root / Path(self.workdir, name).relative_to("/")

    def localise(self, text):
        return text.replace(PREFIX, str(self.path(PREFIX)))

    def run(self, *command, env=None):
        result = subprocess.run(
            command,
            cwd=self.path("."),
            env=self.env | (env or {}),
            capture_output=True,
            text=True,
            timeout=170,
            check=False,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout


def pack_wheels(requirements, folder, extra=""):
    """Pack the installed distributions that `requirements` lead to."""
    for requirement in map(Requirement, requirements):
        if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
            continue
        found = metadata.distribution(requirement.name)
        tag = re.findall(r"Tag: (\S+)", found.read_text("WHEEL"))[-1]
        wheel = folder / f"{re.sub('[-.]', '_', found.name)}-{found.version}-{tag}.whl"
        if not wheel.exists():
            with zipfile.ZipFile(wheel, "w", strict_timestamps=False) as archive:
                for file in found.files:
                    if file.suffix != ".pyc" and ".." not in file.parts:
                        archive.write(file.locate(), file)
            pack_wheels(found.requires or (), folder, *requirement.extras)


def copy(source, target):
    if source.is_dir():
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, target, symlinks=True, ignore=ignore)
    else:
        shutil.copy(source, target)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder, wheels = tmp_path_factory.mktemp("image"), tmp_path_factory.mktemp("wheels")
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    pack_wheels(project["build-system"]["requires"], wheels)
    pack_wheels(project["project"]["dependencies"], wheels)
    for extra in ("ldap", "postgres"):
        pack_wheels(project["project"]["optional-dependencies"][extra], wheels)
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "PIP_COMPILE": "0"}
    offline |= {
        "PIP_CONFIG_FILE": os.devnull,
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
    }
    ignored = (CHECKOUT / ".dockerignore").read_text().split()

    stages, image = {}, None
    text = (CHECKOUT / "Dockerfile").read_text().replace("\\\n", "")
    for instruction, rest in re.findall(r"^([^#\s]+) (.*)", text, re.M):
        words = rest.split()
        if instruction == "FROM":
            if image:  # Every stage is built at one path, since scripts name their interpreter.
                image.root = image.root.rename(folder / str(len(stages)))
            image = stages[words[-1]] = Image(folder / "root", {"PATH": os.defpath})
            image.root.mkdir()
        elif instruction == "WORKDIR":
            image.workdir = rest
            image.path(".").mkdir(parents=True)
        elif instruction == "COPY" and words[0].startswith("--from="):
            copy(stages[words[0].removeprefix("--from=")].path(words[1]), image.path(words[2]))
        elif instruction == "COPY":
            for name in words[:-1]:
                assert f"!{name}" in ignored
                copy(CHECKOUT / name, image.path(words[-1]))
        elif instruction == "RUN":
            image.run("sh", "-c", image.localise(rest), env=offline)
        elif instruction == "ENV":
            name, _, value = image.localise(rest).partition("=")
            image.env[name] = value.replace("$PATH", image.env["PATH"])
        else:
            assert instruction in ("USER", "EXPOSE", "ENTRYPOINT", "CMD")
            image.settings[instruction] = json.loads(rest) if rest.startswith("[") else rest
    for stage in stages.values():
        if stage is not image:
            shutil.rmtree(stage.root)
    return image


def test_it_holds_the_program_alone_and_does_not_run_as_root(image):
    assert int(image.settings["USER"].partition(":")[0]) > 0
    listing = "from importlib.metadata import distributions as d; print(*(x.name for x in d()))"
    installed = set(image.run("python", "-c", listing).split())
    assert {"corral-scheduler", "ldap3", "psycopg"} <= installed
    assert installed.isdisjoint({"pip", "hatchling", "pytest", "py-rattler"})


def test_the_entry_point_has_the_charts_commands(image):
    entry_point = image.settings["ENTRYPOINT"]
    assert image.run(*entry_point, "--version").strip() == corral.__version__
    assert "admission" in image.run(*entry_point, *image.settings["CMD"])
    # The command imports these only once it runs, so its help would not miss a dependency.
    image.run("python", "-c", "import corral.admission.controller, corral.admission.checker")


async def test_the_entry_point_schedules_and_serves_the_ui(image, control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([node("n1"), pod("train")])
        async with open_command(
            f"--kubeconfig={cluster.kubeconfig}",
            program=[shutil.which(*image.settings["ENTRYPOINT"], path=image.env["PATH"])],
            cwd=image.root,
        ) as command:
            assert await cluster.node_of("train") == "n1"
            status, page = await fetch((await command.logged("starting"))["address"], "/")
            assert (status, "<title>" in page) == (200, True)
            command.process.terminate()
            assert await command.exit_status() == 0
