from hypothesis import given
from hypothesis import strategies as st

from corral.engine.state.ranking import Ranking


@given(st.lists(st.tuples(st.integers(0, 5), st.none() | st.integers(0, 9)), max_size=80))
def test_a_ranking_agrees_with_sorting(changes):
    ranking, keys = Ranking(), {}
    for item, key in changes:
        if key is None:
            ranking.discard(item)
            keys.pop(item, None)
        else:
            keys[item] = (key, item)
            ranking.set(item, keys[item])

        expected = sorted(keys, key=keys.get)
        assert ranking.ordered() == expected
        assert not expected or ranking.first() == expected[0]
