import copy
import operator

import pytest

from corral.model.values import FrozenMap


def test_equal_maps_are_one_key():
    assert len({FrozenMap(a=1, b=2), FrozenMap(b=2, a=1), copy.deepcopy(FrozenMap(a=1, b=2))}) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda it: operator.setitem(it, "a", 2),
        lambda it: operator.delitem(it, "a"),
        lambda it: operator.ior(it, {"b": 2}),
        lambda it: it.update(b=2),
        lambda it: it.setdefault("b"),
        lambda it: it.pop("a"),
        lambda it: it.popitem(),
        lambda it: it.clear(),
    ],
)
def test_a_frozen_map_cannot_change(change):
    frozen = FrozenMap(a=1)
    with pytest.raises(TypeError):
        change(frozen)
    assert frozen == {"a": 1}
