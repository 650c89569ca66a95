import pytest

from corral.engine.engine import Engine
from tests.engine.harness import Harness, tree


@pytest.fixture(params=[True, False], ids=["reporting", "silent"])
def make(request):
    def make(*queues, kind=Harness, **settings):
        sim = kind(tree(*queues, **settings)) if queues else kind()
        sim.attach(Engine(reports_waits=request.param))
        return sim

    return make
