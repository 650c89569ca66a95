"""The short form of `make chaos`."""

import pytest

from tests.chaos.run import LONGEST_HOLD, PATIENCE, play


@pytest.mark.timeout(3 * PATIENCE + LONGEST_HOLD)
def test_no_rule_is_broken_under_every_kind_of_fault():
    """A run goes on until each kind of fault and of work has occurred, or says which has not."""
    report = play(seed=0, duration=15, silence=2)
    print(*report.log, sep="\n")  # Shown if the test fails.
    assert report.violations == []
