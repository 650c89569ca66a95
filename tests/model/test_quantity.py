import pytest
from hypothesis import given
from hypothesis import strategies as st

from corral.model.quantity import (
    MAX_AMOUNT,
    NANO,
    QuantityError,
    format_amount,
    parse_quantity,
    to_amount,
)
from corral.model.resources import add, excess, format_resources, parse_resources, total
from tests.support.memory import memory_capped


@pytest.mark.parametrize(
    ("text", "nanos"),
    [
        ("0", 0),
        ("+1", NANO),
        ("-1.5", -1_500_000_000),
        ("1.", NANO),
        (".5", NANO // 2),
        ("7n", 7),
        ("7u", 7000),
        ("100m", NANO // 10),
        ("2k", 2000 * NANO),
        ("1.5Gi", 3 * 2**29 * NANO),
        ("1E", 10**18 * NANO),
        ("1E3", 1000 * NANO),
        ("12e-1", 1_200_000_000),
        ("9007199254740993", (2**53 + 1) * NANO),
        ("0.1n", 1),
        ("-0.1n", -1),
        ("1e-999999999", 1),
        ("0e999999999", 0),
        ("8Ei", MAX_AMOUNT * NANO),
        ("1e999999999", MAX_AMOUNT * NANO),
        ("0." + "0" * 49 + "1e51", 10 * NANO),
    ],
)
@memory_capped
def test_quantities_are_exact(text, nanos):
    assert parse_quantity(text) == nanos


@pytest.mark.parametrize(
    "text",
    [
        "",
        ".",
        "m",
        "1K",
        "1KB",
        "8gi",
        "2_000",
        " 1",
        "1\n",
        "1e",
        "1e1.5",
        "1Mi3",
        "\u0661",
        "nan",
    ],
)
def test_near_misses_are_refused(text):
    with pytest.raises(QuantityError, match="is not a quantity"):
        parse_quantity(text)


def test_amounts_round_up():
    assert parse_resources({"cpu": "100001u", "memory": "100m"}) == {"cpu": 101, "memory": 1}


@given(st.sampled_from(["cpu", "memory", "hugepages-2Mi", "a.io/gpu"]), st.integers(0, MAX_AMOUNT))
def test_a_formatted_amount_parses_back(resource, amount):
    assert to_amount(resource, parse_quantity(format_amount(resource, amount))) == amount


def test_resources_read_as_in_a_manifest():
    amounts = {"memory": 3 * 2**29, "cpu": 1500, "ephemeral-storage": 10**9 + 10**3}
    assert format_resources(amounts) == "cpu 1500m, ephemeral-storage 1000001k, memory 1536Mi"
    assert format_resources({}) == "nothing"


def test_totals_hold_no_zeros():
    totals = total([{"cpu": 1, "pods": 1}, {"cpu": 2, "memory": 0}])
    assert totals == {"cpu": 3, "pods": 1}
    add(totals, {"cpu": 1}, -3)
    assert totals == {"pods": 1}
    assert excess({"cpu": 5, "pods": 1, "memory": 2}, {"cpu": 3, "pods": 1}) == {
        "cpu": 2,
        "memory": 2,
    }
