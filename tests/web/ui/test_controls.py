"""The operators' orders and remembered use, as the pages show them."""

from playwright.sync_api import expect

from tests.engine.harness import queue, tree
from tests.engine.operated import Operated
from tests.support.web import WebHarness


class Site(Operated, WebHarness):
    pass


def test_orders_and_past_use_are_shown_as_text(visit):
    sim = Site(
        tree(queue("a"), queue("b"), root={"properties": {"corral.fairshare.halflife": "1h"}})
    )
    sim.nodes(1)
    sim.pod("busy", app="busy", cpu=4, queue="root.a")
    sim.wait(3600).pod("next", app="next", queue="root.a")
    sim.pod("job", app="job", queue="root.b")
    sim.settle().command("hold", "job", reason="<b>bad</b> data")
    sim.command("pause", "root.b")
    tab = visit(sim).go("queues")
    expect(tab.row("b")).to_contain_text("paused")
    expect(tab.go("applications").row("job")).to_contain_text("on hold")
    tab.link("job").click()
    expect(tab.main).to_contain_text("is held by olga: <b>bad</b> data")
    expect(tab.go("pods/team/next").main).to_contain_text("root.a: 50%, with a half-life of 1h")
