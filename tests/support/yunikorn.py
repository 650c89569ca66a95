"""The scheduler that a switch starts from: the real YuniKorn, or Corral standing in for it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.checkout import CHECKOUT
from tests.support.scheduler import open_program, scheduler_for


def steps(heading):
    """The blocks of commands in a section of docs/switching.md."""
    manual = (CHECKOUT / "docs" / "switching.md").read_text()
    section = manual.partition(f"\n## {heading}")[2].partition("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.S)


def environment_for(cluster, namespace):
    # Inside a pod, YuniKorn would prefer that cluster to the kubeconfig.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("KUBE")}
    return inherited | {"KUBECONFIG": str(cluster.kubeconfig), "NAMESPACE": namespace}


def pytest_addoption(parser):
    parser.addoption(
        "--yunikorn",
        type=lambda text: Path(text).absolute(),
        metavar="BINARY",
        help="YuniKorn 1.9's scheduler, which listens on port 9080 of every interface",
    )


def pytest_configure(config):
    binary = config.getoption("yunikorn")
    if binary and not (binary.is_file() and os.access(binary, os.X_OK)):
        raise pytest.UsageError(f"--yunikorn: {binary} is not an executable file")


@dataclass(frozen=True)
class Yunikorn:
    binary: Path | None

    @property
    def is_real(self):
        return self.binary is not None

    def __call__(self, cluster, namespace):
        """Run it for one block, with its ConfigMaps in `namespace`."""
        if not self.is_real:
            return scheduler_for(cluster, namespace=namespace)
        return open_program(self.binary, env=environment_for(cluster, namespace))


@pytest.fixture(params=["stand-in", "real"])
def yunikorn(request):
    binary = request.config.getoption("yunikorn") if request.param == "real" else None
    if request.param == "real" and binary is None:
        pytest.skip("the real YuniKorn is left out, as no --yunikorn=BINARY was given")
    return Yunikorn(binary)
