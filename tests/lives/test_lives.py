import pytest

from tests.lives.life import Life
from tests.lives.operators import OPERATORS

MOVES = 60


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda each: type(each).__name__)
def test_gangs_of_one_dialect(operator):
    for seed in range(4):
        Life(f"{type(operator).__name__}/{seed}", [operator]).play(MOVES)


@pytest.mark.parametrize(
    "seed", ["MpiJob/9", "MpiJob/12", "MpiJob/109", "LeaderWorkerSet/199", "TaskGroups/47"]
)
def test_lives_that_once_went_wrong(seed):
    Life(seed, [it for it in OPERATORS if seed.startswith(f"{type(it).__name__}/")]).play(MOVES)


@pytest.mark.parametrize("seed", range(40))
def test_gangs_of_every_dialect_together(seed):
    Life(seed).play(MOVES)
