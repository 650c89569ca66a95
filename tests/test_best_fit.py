"""The peer of the topology benchmark places as Kueue does."""

import numpy as np

from benchmarks.topology.best_fit import place, share_out
from benchmarks.topology.workload import GPUS, NODES, Job


def cluster(*free_ranges):
    free = np.zeros(NODES, dtype=int)
    for first, count in free_ranges:
        free[first : first + count] = GPUS
    return free


def gang(pods, **asked):
    return Job("gang", 0, 1, 1, pods, GPUS, **asked)


def test_the_rest_goes_to_the_smallest_domain_that_holds_it():
    assert share_out(7, dict(enumerate([5, 4, 3, 2]))) == {0: 5, 3: 2}


def test_a_required_level_takes_the_tightest_domain_or_waits():
    free = cluster((0, 5), (16, 4), (512, 3))
    assert place(gang(3, required="rack"), free) == [512, 513, 514]
    assert place(gang(6, required="rack"), free) is None


def test_a_preferred_level_climbs_and_then_takes_several_top_domains():
    free = cluster((0, 2), (16, 2), (512, 3))
    assert place(gang(4, preferred="rack"), free) == [0, 1, 16, 17]
    assert place(gang(5, preferred="rack"), free) == [0, 1, 512, 513, 514]
