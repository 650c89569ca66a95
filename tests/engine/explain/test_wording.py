import pytest

from corral.engine.explain import wording
from corral.engine.views import render
from tests.engine.explain.asking import why


def test_prose_spells_out_control_characters(make):
    sim = make()
    sim.pod("p", app="a\x1b[2J\nStory forged")
    assert "Application a\\x1b[2J\\nStory forged, user ada" in render(why(sim, "p"))


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (wording.amount("cpu", 250), "250m"),
        (wording.amount("cpu", 10_500), "10.5"),
        (wording.amount("memory", 1536 * 2**20), "1536Mi"),
        (wording.amount("memory", 5 * 2**29 + 1), "2.5Gi"),
        (wording.quantity("cpu", 250), "250m CPU"),
        (wording.quantity("pods", 1), "1 pod"),
        (wording.quantities({"pods": 1, "memory": 2**30, "a/b": 2}), "2 a/b and 1Gi of memory"),
        (wording.averages({"cpu": 1999.9, "a/b": 0.254, "pods": 0.1}), "0.25 a/b and 2 CPUs"),
        (wording.averages({"cpu": 0.2, "a/b": 0.001}), "almost nothing"),
        (wording.averages({}), "nothing"),
        (wording.duration(3605), "1h"),
        (wording.duration(90_061), "1d1h"),
        (wording.duration(-1), "0s"),
        (wording.listing(["a", "b"], of=5), "a, b and 3 more"),
        (wording.nodes_that(1, "were turned down"), "1 node was turned down"),
        (wording.nodes_that(1, "cannot attach it"), "1 node cannot attach it"),
        (wording.nodes_that(1200, "lack a label"), "1,200 nodes lack a label"),
    ],
)
def test_wording(said, expected):
    assert said == expected
