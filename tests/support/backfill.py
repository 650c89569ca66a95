"""The worked example of docs/backfill.md, on a simulated cluster."""

from tests.engine.harness import gang, task_group
from tests.support.web import WebHarness


def lending_cluster(*, holder="pretrain", borrower="eval", **timing):
    """A gang holds three nodes, and awaits one. A job borrows another, and one is too long to."""
    sim = WebHarness()
    sim.nodes(3)
    sim.pod("etl", app="etl", cpu=4, **(timing or {"limit": 7170}))
    spec = gang(task_group("all", 3, cpu=4), timeout=86400)
    sim.wait(1800).pods(holder, 3, cpu=4, gang=spec, task_group="all", limit=14370)
    sim.wait(600).pod("report", app="report", cpu=4, limit=10770)
    sim.pod(borrower, app=borrower, cpu=4, limit=1770, duration=1500)
    return sim.wait(600)
