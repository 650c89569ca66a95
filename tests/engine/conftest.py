import pytest

from corral.engine.plan.planner import Planner


@pytest.fixture
def attempts(monkeypatch):
    """The names of the pods for which a node was sought."""
    names, place = [], Planner.place

    def record(planner, pod, fit):
        names.append(pod.spec.name)
        return place(planner, pod, fit)

    monkeypatch.setattr(Planner, "place", record)
    return names
