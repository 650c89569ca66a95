"""Play many lives: `python -m tests.lives FIRST_SEED COUNT [OPERATOR...]`."""

import sys

from tests.lives.life import Life
from tests.lives.operators import OPERATORS
from tests.lives.test_lives import MOVES

first, count, *names = sys.argv[1:]
operators = [each for each in OPERATORS if type(each).__name__ in names] or OPERATORS
for seed in range(int(first), int(first) + int(count)):
    try:
        Life(seed, operators).play(MOVES)
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise
