import pytest

from corral.engine.placer import Placer


@pytest.fixture
def attempts(monkeypatch):
    """The names of the pods for which a node was sought."""
    names, charge = [], Placer.charge

    def record(placer, pod, **options):
        names.append(pod.spec.name)
        return charge(placer, pod, **options)

    monkeypatch.setattr(Placer, "charge", record)
    return names
