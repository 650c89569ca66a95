"""A small cluster in blocks and racks, some of whose nodes lack labels."""

from tests.support.web import WebHarness

BLOCK, RACK = "example.com/block", "example.com/rack"


def racked_cluster(*, block="b", job="train"):
    """Both blocks have a rack r1. The job runs in each, and on a node that is in no rack."""
    sim = WebHarness(levels=(BLOCK, RACK))
    for name, labels in {
        "a1": {BLOCK: "a", RACK: "r1"},
        "a2": {BLOCK: "a", RACK: "r1"},
        "b1": {BLOCK: block, RACK: "r1"},
        "b2": {BLOCK: block, RACK: "r2"},
        "no-rack": {BLOCK: block},
        "no-block": {RACK: "r1"},
    }.items():
        sim.node(name, gpu=8, labels=labels, cordoned=name == "b2")
    for number, node in enumerate(("a1", "b1", "no-rack")):
        sim.pod(f"train-{number}", app=job, gpu=6, node=node)
    return sim.settle()
