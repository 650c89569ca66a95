"""The tree of domains, and a job on it."""

from playwright.sync_api import expect

from corral.model.topology import Locality
from tests.engine.harness import gang, task_group
from tests.support.racks import racked_cluster
from tests.support.web import WebHarness

MARKED = "<u>b</u>&amp;/?#%"


def test_an_applications_span_leads_to_its_pods_on_the_tree(visit):
    tab = visit(racked_cluster(block=MARKED, job="<u>train")).go("applications/team/<u>train")
    tab.link("2 \N{MULTIPLICATION SIGN} block · 3 \N{MULTIPLICATION SIGN} rack").click()
    tree = tab.card("Domains")
    expect(tree).to_contain_text("22 of 48 GPU free on 6 nodes")
    expect(tree.locator(".unlabelled .caption")).to_have_text(["No rack label", "No block label"])
    expect(tree.locator("path.job")).to_have_count(3)

    tab.link(f"block {MARKED}").click()
    expect(tree).to_contain_text("4 of 24 GPU free on 3 nodes")
    expect(tree.locator(".lowest .caption")).to_have_text(["r12 free", "r20 free"])
    expect(tab.page.locator("u")).to_have_count(0)
    tab.change(lambda: tab.sim.finish("train-1"))
    expect(tree.locator(".lowest .caption")).to_have_text(["r18 free", "r20 free"])
    tree.locator("a:has(path.job)").click()
    tab.expect_title("no-rack")


def test_a_waiting_gang_leads_to_the_rack_that_it_holds(visit):
    sim = WebHarness(levels=("rack",))
    for number in range(3):
        sim.node(f"n{number}", labels={"rack": f"r{number // 2}"})
    sim.pod("etl", cpu=4, node="n0")
    spec, asked = gang(task_group("all", 2, cpu=4)), Locality(required="rack")
    sim.pods("train", 2, cpu=4, gang=spec, task_group="all", locality=asked)
    tab = visit(sim.wait(5)).go("applications/team/train")
    tab.link("None yet").click()
    tab.link("rack r0").click()
    expect(tab.card("Domains")).to_contain_text("Whole cluster / rack r0")
    expect(tab.page.locator("path.job-held")).to_have_count(2)


def test_the_tree_is_drawn_when_the_job_is_gone(visit):
    tab = visit(racked_cluster())
    tab.expect_failed_requests("404")
    tab.go("topology?namespace=team&application=gone&within=/nowhere")
    expect(tab.main).to_contain_text("gone is not known any more")
    expect(tab.card("Domains")).to_contain_text("on 6 nodes")


def test_a_level_of_very_many_domains_opens_from_the_one_above(visit):
    sim = WebHarness(levels=("block", "host"))
    for number in range(600):
        sim.node(f"n{number}", labels={"block": f"b{number // 200}"})
    tab = visit(sim).go("topology")
    expect(tab.page.locator(".domain")).to_have_count(3)
    tab.link("b1").click()
    expect(tab.page.locator(".domain")).to_have_count(200)


def test_without_levels_the_page_names_the_setting(tab):
    expect(tab.go("topology").main).to_contain_text("corral.topology.levels")
