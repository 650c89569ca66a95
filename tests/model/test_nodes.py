import pytest

from corral.model.nodes import Taint, Toleration


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        (Toleration("tier", "Equal", "5", "NoSchedule"), True),
        (Toleration("tier", "", "5"), True),
        (Toleration("tier"), False),
        (Toleration("tier", "Equal", "5", "NoExecute"), False),
        (Toleration("tier", "Exists", "ignored"), True),
        (Toleration("other", "Exists"), False),
        (Toleration("", "Exists"), True),
        (Toleration("", "Exists", "", "NoExecute"), False),
        (Toleration("tier", "Gt", "4"), True),
        (Toleration("tier", "Gt", "5"), False),
        (Toleration("tier", "Lt", "6"), True),
        (Toleration("tier", "Lt", "six"), False),
        (Toleration("tier", "Like", "5"), False),
    ],
)
def test_tolerations(toleration, tolerated):
    assert toleration.tolerates(Taint("tier", "5", "NoSchedule")) is tolerated


def test_an_absent_value_is_empty():
    assert Toleration("spot").tolerates(Taint("spot"))
    assert str(Taint("spot")) == "spot:NoSchedule"
