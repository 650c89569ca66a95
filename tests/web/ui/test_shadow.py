"""A shadow's page."""

from playwright.sync_api import expect

from tests.engine.harness import queue
from tests.shadow.test_planted import cluster


def test_the_verdict_and_the_differences_by_cause(visit):
    sim = cluster(queue("default", max={"cpu": 1})).start("fine")
    tab = visit(sim).go("")
    tab.page.get_by_role("link", name="Shadow").click()
    expect(tab.card("Verdict")).to_contain_text("No difference was found in 1 decision.")

    tab.change(lambda: sim.start("<u>over").start("nowhere", "n9", cpu=0).wait(5))
    group = tab.card("A limit on cpu applies")
    expect(group).to_contain_text("docs/migrating.md#cpu-limit")
    expect(group).to_contain_text("pod team/<u>over")
    expect(tab.card("Unexplained")).to_contain_text("node n9, which does not exist")
    expect(tab.card("Verdict")).to_contain_text("Agreement33.33%")
    expect(tab.page.locator("u")).to_have_count(0)


def test_a_scheduler_does_not_offer_the_page(tab):
    tab.go("").expect_title("Overview")
    expect(tab.page.get_by_role("link", name="Shadow")).to_have_count(0)
