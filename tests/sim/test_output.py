"""The terminal's tables and the HTML report."""

from pathlib import Path

import pytest

from corral.sim.inputs.configuration import override
from corral.sim.inputs.load import load
from corral.sim.inputs.problems import Notes
from corral.sim.output import text
from corral.sim.output.figures import amount, percent, span
from corral.sim.output.report import render
from corral.sim.what_if import compare, vary
from tests.sim.runs import EXAMPLE, NODES, guaranteed, play, queues, scenario_of, simulate
from tests.web.ui.browser import open_browser

MARKUP = "<img src=x onerror=alert(1)>[bold]"
ESCAPE = "\x1b[31m"


def what_if(scenario, **change):
    before, after = play(scenario), play(vary(scenario, **change))
    return before, after, compare(before.result, after.result)


def marked_up():
    """Every text that a table can hold reaches the output: as a name, a reason or a note."""
    odd = f"{MARKUP}{ESCAPE}"
    nodes = f"pool,nodes,cpu\n{odd},2,4\n"
    jobs = (
        f"job,namespace,queue,duration,pods,cpu,{odd}\n"
        f"runs{odd},{odd},root.a,9,2,4,\nwaits{odd},x,root.a,9,1,9,\nlost{odd},x,{odd},9,1,1,\n"
    )
    return what_if(scenario_of(nodes, jobs, queues=queues(a=guaranteed(1))), remove=["*"])


def test_the_terminal_shows_each_queue_and_why_pods_wait():
    jobs = "job,duration,queue,pods,cpu\nx,90,root.a,4,4\nhuge,90,root.b,1,9\n"
    result = simulate(NODES, jobs, queues=queues(a=guaranteed(4), b={}))
    lines = [" ".join(line.split()) for line in text.describe(result)]
    assert lines[0] == "5 pods on 2 nodes over 3m: 4 finished, 1 waiting."
    assert {
        "Queue Pods Running Waiting Preemptions Median wait 95th Worst Makespan",
        "root.a 4 0 0 0 45s 1m 30s 1m 30s 3m",
        "Queue Resource Mean Peak At end Guaranteed Mean/guaranteed",
        "root.a cpu 8 8 0 4 200%",
        "cpu 8 100% 100% 0%",
    } < set(lines)
    assert lines[-2:] == ["1 waiting in root.b: default/huge", result.pods[-1].reason]


def test_the_terminal_shows_markup_and_escapes_as_text():
    before, after, changes = marked_up()
    for lines in (
        text.describe(before.result),
        text.describe_changes(before.result, after.result, changes),
    ):
        shown = "".join(lines)
        assert shown.isprintable()
        assert f"waits{MARKUP}\\x1b[31m" in shown


@pytest.mark.parametrize(
    "contents",
    [
        [NODES],
        ["job,cpu\nx,1\n"],
        [NODES, "job,cpu\nx,0\n"],
        [NODES, "job,cpu,duration\nx,1,0\n"],
        [NODES, "job,gpu\nx,1\n"],
        [NODES, "job,cpu,arrival,duration\nx,1m,30000d,0.001\n"],
        [NODES, "job,queue,cpu,duration\n" + "".join(f"j{n},q{n},1,9\n" for n in range(250))],
    ],
    ids=["no pods", "no nodes", "no requests", "no time", "no such resource", "far off", "wide"],
)
def test_an_odd_run_still_has_its_tables_and_its_report(contents):
    before, after, changes = what_if(scenario_of(*contents))
    headline, *_ = text.describe(before.result)
    first, *_ = text.describe_changes(before.result, after.result, changes)
    assert first == f"Before: {headline}"
    for page in (render([], before), render([], before, (after, changes, "nothing"))):
        assert page.endswith("</html>\n")
        assert "nan" not in page


def test_figures_are_rounded_for_reading():
    assert [*map(span, (0, 2.54, 59.6, 250, 3599, 90000))] == [
        *("0s", "2.5s", "1m", "4m 10s", "59m 59s", "1d 1h")
    ]
    assert [*map(percent, (0, 0.0001, 0.5, 0.9999, 1))] == ["0%", "<0.1%", "50%", "99.9%", "100%"]
    assert [amount("cpu", 500), amount("cpu", 1200_000), amount("memory", 1.5 * 2**30)] == [
        *("0.5", "1,200", "1.5Gi")
    ]


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


def opened(browser, html):
    """Open a report, which must ask for nothing else and cause no complaint."""
    file, page, seen = Path("report.html").resolve(), browser.new_page(), []
    file.write_text(html, encoding="utf-8")
    page.on("request", lambda request: seen.append(request.url))
    page.on("console", lambda message: seen.append(message.text))
    page.goto(file.as_uri())
    assert seen == [file.as_uri()]
    return page


def test_the_report_draws_its_plots_and_fits_a_phone(browser):
    files = [str(EXAMPLE / name) for name in ("nodes.csv", "jobs.csv")]
    scenario = load(files, queues=str(EXAMPLE / "current.yaml"))
    proposed = override(scenario.configuration, str(EXAMPLE / "proposed.yaml"), Notes())
    before, after, changes = what_if(scenario, configuration=proposed)
    page = opened(browser, render(files, before, (after, changes, "guarantees")))
    for plot, shape, least in (
        ("cpu by queue over time", "polygon", 3),
        ("waiting pods by queue over time", "polygon", 3),
        ("Waiting times by queue", ".solid", 7),
        ("Timeline of applications", ".solid", 18),
    ):
        shapes = page.get_by_role("img", name=plot).first.locator(shape)
        assert sum(each.bounding_box()["width"] > 0 for each in shapes.all()) >= least, plot
    assert page.locator("svg .hit").count() > 0
    assert "rejected" in page.get_by_role("row", name="default/scratch").first.inner_text()
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_report_shows_markup_as_text(browser):
    before, after, changes = marked_up()
    page = opened(browser, render([MARKUP], before, (after, changes, MARKUP)))
    assert page.locator("img, script").count() == 0
    assert page.locator("h1").inner_text() == f"What if: {MARKUP}"
    for place in (".leftover", ".notes", "table", "svg", ".inputs"):
        assert MARKUP in "".join(page.locator(place).all_text_contents()), place
