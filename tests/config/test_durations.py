import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corral.config.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("30s", 30),
        ("1m30s", 90),
        ("0.5h", 1800),
        (".5s", 0.5),
        ("5.s", 5),
        ("+2ms", 0.002),
        ("-1h1m", -3660),
        ("3us", 3e-6),
        ("3\N{MICRO SIGN}s", 3e-6),
        ("7ns", 7e-9),
    ],
)
def test_parse(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "10", "s", ".s", "1d", "1S", "1 s", " 1s", "1s\n", "1e3s", "1m-3s", "3000000h"]
)
def test_refuse(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    "text", ["0s", "10ns", "1.5\N{MICRO SIGN}s", "250ms", "10s", "1m0s", "1m30.5s", "-1h0m0s"]
)
def test_format_as_go_does(text):
    assert format_duration(parse_duration(text)) == text


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(-(10**14), 10**14))
def test_round_trip(nanos):
    assert parse_duration(format_duration(nanos / 1e9)) == nanos / 1e9
