"""The quick set. `python -m tests.fuzz --seed N` replays one with its traceback."""

import pytest

from corral.engine.actions import BindPod
from tests.fuzz.corpus import SCENES
from tests.fuzz.fuzz import play


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_no_input_ends_the_engine_or_stops_another_tenant(first):
    for seed in range(first, first + 50):
        assert play(seed).get("innocent").node, seed


@pytest.mark.parametrize("scene", dict.fromkeys(SCENES))
def test_every_pod_of_the_corpus_is_bound_unless_it_is_mutated(scene):
    sim = play(SCENES.index(scene), mutations=[0])
    pods = [each for each in scene() if each["kind"] == "Pod"]
    names = {each["metadata"]["name"] for each in pods if "nodeName" not in each["spec"]}
    assert names <= {write.pod.name for write in sim.sent(BindPod)}
