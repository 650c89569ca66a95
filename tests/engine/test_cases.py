"""Placement and shares against yunikorn-core's answers."""

import json
from pathlib import Path

import pytest

from tests.engine.harness import Harness

# YuniKorn compares raw bytes of memory here. Corral compares shares of the cluster: 9 cores each.
DOMINANT_SHARES = {"fair-apps-different-pod-sizes": {"big": 3, "small": 9}}


def cases(name):
    loaded = json.loads((Path(__file__).parents[1] / "cases" / name).read_text())
    return pytest.mark.parametrize("case", loaded, ids=lambda case: case["name"])


@cases("placement.json")
def test_placement(case):
    sim = Harness(case["yaml"])
    sim.node("n1")
    sim.namespace(case["namespace"], parent_queue=case["parentqueue"] or "")
    who = {"user": case["user"], "groups": case["groups"], "namespace": case["namespace"]}
    sim.pod("pod", app="app", queue=case["queue"] or "", **who)
    sim.settle()

    placed = None if sim.failure("pod") else sim.application("pod").queue.path
    expected = case.get("corral", case["placed"])
    assert placed == expected or expected == "either"
    assert bool(sim.placed()) == (placed is not None)


@cases("shares.json")
def test_shares(case):
    sim = Harness(case["yaml"])
    for app in case["apps"]:
        settings = {key: value for key, value in app.items() if key not in ("id", "pods")}
        sim.pods(app["id"], app["pods"], **settings)
        sim.wait(1)
    # The nodes become ready together.
    for number, node in enumerate(case["nodes"]):
        sim.node(f"n{number}", **node)
    sim.wait(5)

    running = {app["id"]: sim.running().get(app["id"], 0) for app in case["apps"]}
    assert running == DOMINANT_SHARES.get(case["name"], case["allocated"])
