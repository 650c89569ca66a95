"""Bytes and dates that Corral 0.1.0 reads, with the values that it gives them."""

from datetime import datetime

import pytest

from corral.config.files import load_file
from tests.sim.runs import refusal, scenario_of

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"]
UNICODE += ["utf-32-be"]


# A table is too short for statistics: charset-normalizer takes ÉÈÊ in UTF-8 for Windows-1252, and
# €5 in Windows-1252 for UTF-16, even when it may choose among these encodings only.
@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("end", ["", "\n"])
def test_a_name_reads_the_same_in_every_encoding(encoding, end):
    for name in ("x", "é", "ÉÈÊ", "€5", "Ærø", "naïve\N{EM DASH}x", "ÿþ", "½"):
        [arrival] = scenario_of(f"job,cpu\n{name},1{end}".encode(encoding)).arrivals
        assert arrival.pod.name == name


@pytest.mark.parametrize("encoding", UNICODE)
def test_a_configuration_reads_the_same_in_every_encoding(encoding):
    for comment in ("", "# 日本語 \N{ROCKET}\n", "#ÉÈÊ\n"):
        text = comment + "partitions: [{queues: [{name: a}]}]"
        assert load_file(text.encode(encoding)).configuration.keys == {"queues.yaml": text}


def test_bytes_that_are_not_utf_8_are_noted_or_refused():
    scenario = scenario_of(b"job,cpu\na,1\n\xe9\x81,1\n")
    assert scenario.arrivals[1].pod.name == "é\N{REPLACEMENT CHARACTER}"
    assert "1.csv:3: not valid UTF-8, so the file was read as Windows-1252" in scenario.notes
    assert refusal("t.csv", "job,cpu\na,1".encode("utf-16") + b"\x00").startswith(
        "t.csv:2: not valid UTF-16"
    )


def times_of(*cells):
    rows = "".join(f'j{number};1;"{cell}"\n' for number, cell in enumerate(cells))
    arrivals = scenario_of(f"job;cpu;arrival\n{rows}").arrivals
    return [each.pod.created for each in sorted(arrivals, key=lambda each: each.pod.name)]


DATES = {
    "2026-03-04 00:00Z": [
        *("2026-03-04", "2026/3/4", "2026.03.04", "4.3.2026", "04. 03. 26", "2026-03-04Z"),
        *("4 Mar 2026", "04-MAR-26", "4/March/2026", "4. March 2026", "4th Marc 2026"),
        *("March 4, 2026", "Mar. 4th 26", "Wednesday, 4 March 2026", "Weds. 2026-03-04"),
        *("2026-03-04 12:00 AM", "2026-03-04 UTC"),
    ],
    "2026-03-04 20:30Z": [
        *("2026-03-04 20:30", "2026-03-04t20:30z", "2026-03-04, 20.30", "4.3.26 20.30.00"),
        *("2026-03-04 at 8:30pm", "2026-03-04 8.30 p.m.", "20260304T2030", "20260304T203000Z"),
        *("2026-03-04T22:30+02", "2026-03-04 15:00 -0530", "Wed, 04 Mar 2026 20:30:00 GMT"),
        *("2026-03-04 22:30 GMT+02:00", "2026-03-04 18:30 UTC-02", "2026-03-04 20:30:00 +0000 UTC"),
        "2026-03-04 22:30:00 +0200 UTC",
    ],
    "2026-03-04 20:30:15.25Z": ["2026-03-04 20:30:15,25", "2026-03-04T20:30:15.250000000Z"],
    "2026-03-03 22:00Z": ["2026-03-04+02:00"],
    "2085-09-14 00:00Z": ["14.09.85", "14 Sept 85", "9/14/85"],
    "2026-05-05 00:00Z": ["5/5/2026"],
}


@pytest.mark.parametrize(("meant", "cell"), [(k, c) for k, cells in DATES.items() for c in cells])
def test_a_date_reads_the_same(meant, cell):
    assert times_of(cell) == [datetime.fromisoformat(meant).timestamp()]


def test_a_columns_other_dates_say_whether_the_day_is_first():
    assert times_of("03/04/26", "13/04/26", "2026-03-04") == times_of(
        "2026-04-03", "2026-04-13", "2026-03-04"
    )
    assert times_of("03-04-26", "04-13-26", "3.4.26") == times_of(
        "2026-03-04", "2026-04-13", "2026-04-03"
    )


@pytest.mark.parametrize(
    "cell",
    [
        *("03/04/2026", "03.14.2026", "2026-14-03", "45/03/12", "2026-03-04 13:00 PM"),
        *("2026-03-04 25:00", "2026-03-04 08:00 CET", "March 2026", "4 March", "4 Okt 2026"),
        *("2026-03-04 soon", "March 4 08:00", "2026-03-04 " + "9" * 400),
    ],
    ids=lambda cell: cell[:30],
)
def test_a_doubtful_date_is_refused(cell):
    assert refusal("t.csv", f"job,cpu,arrival\nx,1,{cell}\n").startswith(
        't.csv:2: column "arrival": "'
    )
