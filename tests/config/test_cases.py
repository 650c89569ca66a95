"""Corral's verdicts against those of yunikorn-core."""

import json
from pathlib import Path

import pytest

from corral.config.files import load_file
from corral.config.problems import ConfigError
from corral.config.queues import parse_queues

CASES = Path(__file__).parents[1] / "cases"
OUR_CHOICE = {
    "anchor-held-in-extra-top-key": False,
    "root-with-empty-guaranteed-map": True,
    "acl-double-space-validates-but-fails-to-load": False,
    "rule-capitalised-fixed-skips-path-check": True,
    "rule-fixed-target-implicit-parent": True,
    "filter-user-bare-star": False,
    "filter-group-with-at": False,
    "limit-users-scalar": False,
    "limit-bad-group": False,
}


def cases(*files):
    loaded = [case for name in files for case in json.loads((CASES / name).read_bytes())]
    return pytest.mark.parametrize("case", loaded, ids=lambda case: case["name"])


@cases("configs.json")
def test_verdict(case):
    expected = case.get("corral", case["valid"])
    if expected == "either":
        expected = OUR_CHOICE[case["name"]]
    if expected:
        assert load_file(case["yaml"]).configuration.partition.root.name == "root"
    else:
        with pytest.raises(ConfigError) as refused:
            load_file(case["yaml"])
        assert all(problem.line for problem in refused.value.problems) or "comments" in case["name"]


@cases("placement.json", "shares.json")
def test_the_queues_of_other_cases_load(case):
    assert parse_queues(case["yaml"]).partition.root.is_parent
