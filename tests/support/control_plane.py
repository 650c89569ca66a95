"""The real control plane that tests share: one for each pytest process, started on first use."""

import pytest

from corral.sandbox.control_plane import open_control_plane


@pytest.fixture(scope="session")
def control_plane():
    with open_control_plane() as running:
        yield running
        running.check()
