"""The quick set. `python -m tests.storm --seed N` replays one with its traceback."""

import pytest

from tests.storm import devices, racked, ruled
from tests.storm.timed import play


# The named seeds once found a fault.
@pytest.mark.parametrize("seed", [*range(150), 384, 866, 908, 1016, 6875, 9379])
def test_the_engine_weathers_a_storm_and_then_makes_progress(seed):
    assert not play(seed).live()


@pytest.mark.parametrize("seed", range(24))
def test_required_levels_hold_through_a_storm(seed):
    assert not racked.play(seed).live()


@pytest.mark.parametrize("seed", range(40))
def test_orders_shields_and_remembered_use_hold_through_a_storm(seed):
    assert not ruled.play(seed).live()


@pytest.mark.parametrize("seed", [*range(12), 171, 231])
def test_devices_and_their_quotas_hold_through_a_storm(seed):
    assert not devices.play(seed).live()


def test_a_seed_gives_the_same_actions_every_time():
    assert play(7).actions == play(7).actions != play(8).actions
