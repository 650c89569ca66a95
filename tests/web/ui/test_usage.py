"""The usage report."""

from playwright.sync_api import expect

from tests.support.web import WebHarness


def test_the_report_has_a_chart_and_narrows_to_a_user(visit):
    sim = WebHarness()
    sim.nodes(1, gpu=8, labels={"nvidia.com/gpu.product": "H100"})
    sim.pod("a", app="<u>a", user="ada", gpu=6, duration=3600)
    sim.pod("b", app="b", user="bob", gpu=4, cpu=4, duration=1800)
    tab = visit(sim.wait(7200)).go("usage?by=user&since=24h")
    tab.expect_names("ada", "bob")
    expect(tab.row("bob")).to_contain_text("2H100 2")
    expect(tab.card("GPU in use").locator(".legend li")).to_have_text(
        ["ada6\xa0h", "bob2\xa0h", "the whole period"]
    )
    expect(tab.main).to_contain_text("The history is in memory")

    tab.main.get_by_label("Resource").select_option("cpu")
    expect(tab.card("CPU-hours").get_by_role("row").last).to_contain_text("Total3")
    tab.expect_names("bob", "ada")  # The rows, and so the chart's layers, follow the resource.
    tab.link("ada").click()
    tab.expect_names("<u>a")
    expect(tab.page.locator("u")).to_have_count(0)
