"""The real control plane that tests share: one for each pytest process, started on first use."""

import pytest

from corral.sandbox.control_plane import open_control_plane
from corral.sandbox.programs import Programs

SHADOWS_USER = "system:serviceaccount:yunikorn:corral-shadow"


@pytest.fixture(scope="session")
def control_plane():
    with open_control_plane(devices=Programs().has_devices, audited=[SHADOWS_USER]) as running:
        yield running
        running.check()


@pytest.fixture
def device_plane(control_plane):
    """The same one, for a test that needs `resource.k8s.io/v1`."""
    if not control_plane.has_device_gates:
        pytest.skip("devices need Kubernetes 1.34")
    return control_plane
