import pytest

from corral.model.selectors import EVERYTHING, NODE_NAME, NOTHING, Operator, Requirement, Selector


@pytest.mark.parametrize(
    ("operator", "values", "accepted", "rejected"),
    [
        ("In", ("a", ""), ["a", ""], ["b", None]),
        ("NotIn", ("a",), ["b", "", None], ["a"]),
        ("Exists", (), ["a", ""], [None]),
        ("DoesNotExist", (), [None], ["a", ""]),
        ("Gt", ("5",), ["6", "010", str(2**63 - 1)], ["5", "1_0", " 9", "9.0", str(2**63), None]),
        ("Lt", ("5",), ["4", "-1"], ["5", "", "x", None]),
        ("Gt", ("1", "2"), [], ["3"]),
        ("Gt", ("x",), [], ["3"]),
    ],
)
def test_requirements(operator, values, accepted, rejected):
    requirement = Requirement("key", Operator(operator), values)
    assert [value for value in accepted + rejected if requirement.accepts(value)] == accepted


@pytest.mark.parametrize("labels", [{}, {"a": "1"}, {"": ""}])
def test_empty_and_null_selectors(labels):
    assert EVERYTHING.matches(labels)
    assert not NOTHING.matches(labels)


def test_a_selector_needs_every_label():
    selector = Selector.of({"b": "", "a": "1"})
    assert selector == Selector.of({"a": "1", "b": ""})
    assert selector.matches({"a": "1", "b": "", "c": "2"})
    assert not selector.matches({"a": "1"})


def test_selectors_describe_themselves():
    pinned = Requirement(NODE_NAME, Operator.IN, ("n1",))
    zones = Requirement("zone", Operator.NOT_IN, ("a", "b"))
    assert str(Selector((pinned, zones))) == "metadata.name=n1, zone NotIn (a, b)"
    assert (str(EVERYTHING), str(NOTHING)) == ("anything", "nothing")
