"""What each page shows of a small cluster, and where its links lead."""

import re

from playwright.sync_api import expect

from corral.engine.actions import BindPod
from corral.engine.events import Outcome
from corral.model.nodes import Node
from tests.engine.harness import amounts, queue, tree
from tests.support.web import WebHarness


def expect_all(locator, *texts):
    for text in texts:
        expect(locator).to_contain_text(text)


def test_the_overview_has_usage_now_and_over_time(tab):
    tab.go("")
    expect_all(tab.main, "2running applications", "4nodes, 1 cordoned", "25% 4 of 16")
    chart = tab.card("CPU by queue")
    expect_all(chart, "lab1", "org3", "Capacity16")
    expect(chart.locator(".main path.area")).to_have_count(2)

    tab.main.get_by_role("link", name="75% 3 of 4").click()
    expect_all(tab.card("GPU by queue"), "lab3", "Capacity4")
    with tab.page.expect_request(re.compile("overview.seconds=3600")):
        tab.link("1h").click()

    tab.change(lambda: tab.sim.finish("render"))
    expect(tab.card("GPU by queue")).to_contain_text("lab0")
    tab.page.get_by_role("img", name="GPU in use over time").press("ArrowLeft")
    tab.page.keyboard.press("ArrowLeft")
    expect(tab.card("GPU by queue")).to_contain_text("lab3")


def test_the_queue_tree_has_four_figures_for_each_resource(tab):
    tab.go("queues")
    tab.expect_names("root", "lab", "org", "etl", "ml")
    expect(tab.page.get_by_role("columnheader")).to_have_text(
        ["Queue", "CPU", "Memory", "GPU", "Applications"]
    )
    cpu = tab.row("ml").get_by_role("cell").nth(1)
    expect_all(cpu, "3 used", "2 pending", "guaranteed 2", "max 6")
    widths = cpu.locator(".meter i").evaluate_all("all => all.map(i => parseInt(i.style.width))")
    assert widths == [33, 16, 33]  # Within the guarantee, beyond it, and pending.
    expect(tab.row("etl")).to_contain_text("0 used6 pendingmax 8, by org5 held")
    expect(tab.row("lab")).to_contain_text("2 GiB used")

    tab.page.get_by_role("button", name="Queues in root.org").click()
    tab.expect_names("root", "lab", "org")
    tab.page.get_by_role("searchbox").fill("ETL")
    tab.link("root.org.etl").click()
    tab.expect_title("root.org.etl")
    expect(tab.card("Settings")).to_contain_text("application.sort.policyfair")
    expect(tab.card("Queue tree")).to_contain_text("max 8, by org")
    expect(tab.card("Applications")).to_contain_text("mpi")


def test_applications_are_searched_and_show_gangs_and_timelines(tab):
    tab.go("applications")
    tab.expect_names("mpi", "huge", "train", "render")
    expect(tab.row("train")).to_contain_text("3 of 5 pods2 waiting")
    expect(tab.row("mpi")).to_contain_text(re.compile("Gang: room for 5 of 6.*waiting 30s"))
    tab.link("Rejected").click()
    expect(tab.row("lost")).to_contain_text("root.nowhere")
    tab.link("All").click()
    tab.page.get_by_role("searchbox").fill("BO")
    tab.expect_names("mpi", "huge", "render")

    tab.link("mpi").click()
    expect_all(tab.card("Gang"), "worker", "5 not created yet")
    expect(tab.card("History")).to_contain_text("Placed in root.org.etl")

    tab.change(lambda: (tab.sim.wait(1).finish("train-0", "train-1"), tab.sim.wait(8)))
    tab.expect_failed_requests("404")
    tab.go("applications/team/train?key=999")  # As after a restart.
    expect(tab.main).to_contain_text("This is the latest run.")
    lines = tab.card("Timeline").locator(".timeline li")
    expect(lines).to_have_count(5)
    expect(lines.nth(0).locator("i.other")).to_have_attribute("title", "Ran for 1m\xa01s")
    expect(lines.nth(3).locator("i.pending")).to_have_attribute("title", "Waited for 1m\xa01s")
    expect(lines.nth(3).locator("i.used")).to_have_attribute("title", "Ran for 9s")


def test_a_job_that_does_not_run_is_not_shown_as_running(visit):
    sim = WebHarness()
    sim.nodes(1)
    sim.pod("first", app="stalled", duration=20)
    sim.pod("huge", app="stalled", cpu=9)
    sim.pod("stranded", app="stranded")
    sim.pod("gated", app="gated", gated=True, owners=("Job/nightly",))
    sim.wait(60).cluster.put_node(Node(name="n1", allocatable=amounts(cpu=4), ready=None))
    tab = visit(sim).go("applications")
    expect(tab.row("stalled")).to_contain_text("ran 20s")
    expect(tab.row("stalled").get_by_title("Waited for 40s")).to_be_visible()
    tab.link("stalled").click()
    expect(tab.main).to_contain_text("Ran20suntil 40s ago")

    expect(tab.go("pods?state=bound").row("stranded")).to_contain_text("On n1 down")
    expect(tab.go("pods/team/stranded").main).to_contain_text("node n1, which is down")

    tab.go("applications?state=all&search=nightly").link("Look among the pods").click()
    tab.expect_names("gated")


def test_the_explanation_is_one_click_from_wherever_a_pod_waits(tab):
    for place in ("", "pods", "queues/org.ml", "applications/team/train"):
        tab.go(place).link("Why is train-3 waiting?").click()
        tab.expect_title("train-3")
    expect_all(tab.card("Verdict"), "It waits for quota", "What would unblock it")
    expect_all(tab.card("Limits"), "User ada in queue root.org.ml", "3 of 3", "1 more wanted")
    expect(tab.card("Place in line")).to_contain_text("1 of 2 waiting pods")
    expect(tab.card("Story")).to_contain_text("Joined the line in root.org.ml")
    tab.link("team/train").click()
    tab.expect_title("train")

    tab.go("pods/team/huge")
    expect_all(
        tab.card("Nodes"),
        *("0 of 4 can take it", "1 node is cordoned", "3 nodes have insufficient cpu"),
        "The nearest miss is",
    )
    expect(tab.card("Preemption")).to_be_visible()
    expect(tab.go("pods/team/mpi").card("Gang")).to_contain_text("of 6 members")
    expect(tab.go("pods/team/lost").card("Verdict")).to_contain_text("root.nowhere")
    tab.go("pods/team/render").link("gpu").click()
    tab.expect_title("gpu")


def test_pods_are_filtered_and_paged(visit, sim):
    sim.pods("many", 60, queue="root.lab", cpu=9)
    tab = visit(sim).go("pods?queue=root.org.ml")
    tab.expect_names("train-3", "train-4")
    tab.link("Bound").click()
    tab.expect_names("train-0", "train-1", "train-2")
    tab.link("queue: root.org.ml").click()
    tab.expect_names("render", "train-0", "train-1", "train-2")

    tab.go("pods?search=many")
    expect(tab.main).to_contain_text("50 of 60 pods")
    tab.link("Next page").click()
    tab.expect_names(*(f"many-{n}" for n in range(50, 60)))
    tab.page.get_by_role("searchbox").fill("many-7")
    tab.expect_names("many-7")


def test_the_heat_map_is_by_resource_and_by_label(tab):
    tiles = tab.go("nodes").page.locator(".tile")
    expect(tiles.locator(".name")).to_have_text(["gpu", "n1", "n2", "old"])
    expect(tiles.last).to_have_class("tile heat-cordoned")
    tab.page.get_by_label("Group by").select_option("zone")
    expect(tab.page.get_by_role("heading", level=3)).to_contain_text(["a", "b", "Without"])

    tab.link("GPU").click()
    expect(tiles).to_have_text(["gpu75%3 of 4"])
    expect(tiles).to_have_class("tile heat-4")
    expect(tiles.locator(".pips .on")).to_have_count(3)
    expect(tab.card("GPU heat map")).to_contain_text("Not shown: 3 without this resource")
    tiles.click()
    expect_all(tab.card("Resources"), "GPU3 of 4", "Memory2 GiB of 16 GiB")
    expect(tab.card("Labels")).to_contain_text("zone=b")
    expect(tab.card("Pods")).to_contain_text("render")
    expect(tab.go("nodes/old").card("Taints")).to_contain_text("retired=soon")


def test_a_heat_map_of_many_nodes_answers_to_pointer_and_keys(visit):
    sim = WebHarness()
    for number in range(400):
        sim.node(f"n{number:03}", labels={"half": "ab"[number // 200]})
    sim.pod("full", cpu=4, node="n201")
    sim.pod("more", cpu=1, node="n201", foreign=True)
    sim.allow_kubelet_failures = True
    tab = visit(sim).go("nodes?group=half")
    tip, square = tab.page.locator(".tip"), tab.page.locator("path.heat-5")
    square.hover()
    expect(tip).to_have_text("n201100% · +1 promised · ready")
    square.click()
    tab.expect_title("n201")

    tab.page.mouse.move(0, 0)
    tab.go("nodes?group=host&order=fullest")
    expect(tab.main).to_contain_text("The label has 400 values, too many to group by")
    for key in ("ArrowRight", "ArrowRight"):
        tab.page.get_by_role("application").press(key)
    expect(tip).to_contain_text("n000")  # It follows n201, the fullest.
    tab.page.keyboard.press("Enter")
    tab.expect_title("n000")


def test_many_queues_are_folded(visit):
    names = [f"q{number:03}" for number in range(120)]
    sim = WebHarness(tree(queue("all", *map(queue, names)), *map(queue, names[:9])))
    sim.node("n1", cpu=64)
    for cpu, name in enumerate(names[:9], 1):
        sim.pod(name, app=name, queue=f"root.{name}", cpu=cpu)
    sim.settle().recorder.sample(sim.now)
    tab = visit(sim.wait(5))
    expect_all(tab.go("").card("CPU by queue"), "q0023q003", "q0089Other queues3")

    tab.go("queues").expect_names("root", "all", *names[:9])
    tab.page.get_by_role("button", name="Queues in root.all").click()
    expect(tab.main).to_contain_text("100 of 131 queues")
    tab.link("Show more").click()
    tab.expect_names("root", "all", *names, *names[:9])

    tab.go("users").page.get_by_text("6 more").click()
    tab.change(lambda: sim.finish("q008"))
    expect(tab.row("ada")).to_contain_text("36 CPU")
    tab.page.reload()
    expect(tab.link("root.q000")).to_be_visible()


def test_users_and_groups_show_usage_against_limits(tab):
    tab.go("users")
    expect_all(tab.row("ada"), "3 CPU", "In root.org.mlBlocks 2 podsCPU3 of 3")
    expect(tab.row("bo")).to_contain_text("1 CPU · 2 GiB · 3 GPU")
    tab.link("data").first.click()
    tab.expect_names("data")
    expect(tab.row("data")).to_contain_text(re.compile("ada.*Running[01] of 5"))
    tab.link("ada").click()
    tab.row("ada").get_by_role("link", name="1", exact=True).click()
    tab.expect_names("train")


def test_events_arrive_once_each_and_are_filtered(tab):
    rows = tab.go("events").page.locator("tbody tr")
    expect(tab.main).to_contain_text("Pod team/render was bound to node gpu")
    tab.change(lambda: tab.sim.node("fresh", cpu=0, cordoned=True))
    expect(rows.filter(has_text="Node fresh added")).to_have_count(1)
    tab.change(lambda: tab.sim.finish("render"))
    expect(rows.filter(has_text="Pod team/render ended")).to_have_count(1)
    expect(rows.filter(has_text="Node fresh added")).to_have_count(1)

    tab.link("Warnings").click()
    expect(rows).to_contain_text(["Application lost rejected"])
    tab.go("events?subject=node&search=FRESH")
    rows.first.get_by_role("link").click()
    tab.expect_title("fresh")


def test_the_configuration_shows_warnings_on_their_lines_and_a_failing_check(visit):
    text = tree(queue("a", properties={"aplication.sort.policy": "fair"}))
    line = next(n for n, each in enumerate(text.splitlines(), 1) if "aplication" in each)
    sim = WebHarness()
    sim.configure(text, keys={"queues.yaml": text, "log.level": "debug"})
    sim.intercept = lambda write: Outcome.REFUSED if isinstance(write, BindPod) else None
    sim.node("n1")
    sim.pod("stuck", queue="root.a")
    tab = visit(sim).go("configuration")
    expect(tab.card("Warnings")).to_contain_text("aplication.sort.policy")
    expect(tab.card("Settings")).to_contain_text("log.leveldebug")
    expect_all(tab.card("Health"), "8 of 9 checks pass", "Pods that cannot be bound: 1")
    tab.page.get_by_role("button", name=f"Show line {line}").click()
    expect(tab.page.locator(":focus")).to_contain_text("aplication.sort.policy: fair")
    tab.hurry()
    expect(tab.page.get_by_title("A health check fails")).to_be_visible()


def test_an_empty_cluster_says_so_on_every_page(visit):
    tab = visit(WebHarness())
    for place, text in {
        "": "No nodes yet",
        "queues": "capacity 0",
        "queues/root": "No active applications",
        "applications": "No active applications",
        "pods": "No pod is waiting",
        "nodes": "No nodes yet",
        "users": "No users yet",
        "groups": "No groups yet",
        "events?subject=pod": "No events yet",
        "configuration": "The default queues",
    }.items():
        expect(tab.go(place).main).to_contain_text(text)
        expect(tab.main).not_to_contain_text(re.compile("NaN|undefined|null|Infinity"))


def test_a_bad_link_says_what_is_wrong(tab):
    tab.expect_failed_requests("40[04]")
    for place, text in {
        "pods/team/hugo": "did you mean .team/huge.",
        "nowhere": "There is no such page",
        "queues/root.lob": "There is no queue .root.lob.",
        "pods?cursor=%25": "Cursor must be",
        "nodes/%E0%A4%A": "There is no node",
        "applications/../config": "only dots",
        "nodes?resource=constructor&order=__proto__&status=x": "CPU heat map",
    }.items():
        expect(tab.go(place).main).to_contain_text(re.compile(text))


def test_figures_are_rounded_as_people_say_them(tab):
    cases = [
        ("amount", ["cpu", 1], "0.001"),
        ("amount", ["cpu", 1_234_000], "1,234"),
        ("amount", ["memory", 1023], "1,023 B"),
        ("amount", ["hugepages-2Mi", 3 * 2**29], "1.5 GiB"),
        ("percent", [0, 0], "0%"),
        ("percent", [1, 1000], "<1%"),
        ("percent", [999, 1000], "99%"),
        ("duration", [-3], "0s"),
        ("duration", [3659], "1h"),
        ("duration", [90_000], "1d 1h"),
        ("amounts", [{"pods": 1, "x.io/fpga": 2, "cpu": 500}], "0.5 CPU · 2 x.io/fpga"),
    ]
    call = "async ([name, args]) => (await import('./ui/core/format.js'))[name](...args)"
    tab.go("")
    for name, arguments, text in cases:
        assert tab.page.evaluate(call, [name, arguments]).replace("\xa0", " ") == text


def test_a_resource_that_no_node_has_any_more_keeps_its_card_and_its_charts(tab):
    def scale_to_zero():
        tab.sim.delete("render")
        tab.sim.cluster.remove_node("gpu")
        tab.sim.pod("next", app="next", queue="root.lab", gpu=2)
        tab.sim.settle().recorder.sample(tab.sim.now)

    tab.change(scale_to_zero, hurry=False)
    tab.go("").main.get_by_role("link", name="GPU 2 pending 0 in use, and no node has any").click()
    expect_all(tab.card("GPU by queue"), "lab0", "Pending2", "3 GPU-minutes used")
    tab.go("queues/root.lab").link("GPU").click()
    expect_all(tab.card("GPU over time"), "Used0", "3 GPU-minutes used")
