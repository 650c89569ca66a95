"""How long each page of the web UI takes to become usable on a large simulated cluster.

    python -m benchmarks.ui [--nodes 5000] [--pods 100000] [--only TEXT] [--screenshots FOLDER]

Each visit is a first one, in a new window with an empty cache. It is timed in the browser, from
the start of the navigation until a frame with the page's data has been drawn. The first visit to a
page also pays for the server's imports, so the worst is given beside the median. An update is one
more round of requests and drawing, and its figure is the browser's time on its main thread.
"""

import argparse
import statistics
from pathlib import Path

from playwright.sync_api import Browser

from benchmarks.harness import collect_as_in_production
from benchmarks.web import START, add_cluster_options, build_cluster
from corral.sim.simulation import Simulation
from corral.web.context import Context
from tests.web.ui.browser import open_browser, serve

TARGET_MS = 2000
PAGES = [
    "",
    "queues",
    "queues/root.q0",
    "applications",
    "applications?search=app-1&state=all",
    "applications/team/app-0",
    "pods",
    "pods?state=all&search=app-1",
    "pods/team/too-large",
    "pods/team/over-quota",
    "holds",
    "nodes",
    "nodes?group=zone&resource=memory",
    "nodes?group=rack",
    "nodes/node-0",
    "topology",
    "topology?namespace=team&application=app-0",
    "users",
    "groups",
    "usage",
    "events",
    "configuration",
]

# A task that is queued in an animation frame runs once that frame has been painted.
_NOTE_WHEN_USABLE = """
window.usable = new Promise((resolve) => {
  const observer = new MutationObserver(() => {
    if (!document.querySelector("main[aria-busy=false]")) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  });
  observer.observe(document, { subtree: true, childList: true, attributes: true });
});
"""
_UPDATE = """() => new Promise((resolve) => {
  addEventListener("redraw", () => requestAnimationFrame(() => setTimeout(resolve)));
  document.dispatchEvent(new Event("visibilitychange"));
})"""


def visit(browser: Browser, url: str, screenshot: Path | None) -> tuple[float, float]:
    """Return the milliseconds until the page is usable, and those that an update takes."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as window:
        page = window.new_page()
        page.add_init_script(_NOTE_WHEN_USABLE)
        page.goto(url)
        usable = page.evaluate("window.usable")
        assert page.locator("h1").count(), page.inner_text("main")  # An error has no heading.
        tools = window.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.evaluate(_UPDATE)
        metrics = {m["name"]: m["value"] for m in tools.send("Performance.getMetrics")["metrics"]}
        if screenshot:
            page.screenshot(path=screenshot)
        return usable, 1e3 * metrics["TaskDuration"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_cluster_options(parser)
    parser.add_argument("--visits", type=int, default=3, help="to each page")
    parser.add_argument("--only", default="", help="measure the pages that contain this")
    parser.add_argument("--screenshots", type=Path, help="save one of each page in this folder")
    options = parser.parse_args()
    collect_as_in_production()
    cluster = build_cluster(options, running=0.95)
    context = Context(lambda: cluster.now)
    simulation = Simulation(cluster, context.engine)
    simulation.run(START + 1)
    context.recorder.sample(cluster.now)
    simulation.run(START + 600)  # So that the chart has all its points.

    print("| Page | Usable, median ms | Worst | An update, CPU ms |")
    print("|---|---|---|---|")
    worst = 0.0
    with serve(context) as server, open_browser() as browser:
        for number, place in enumerate(PAGES):
            if options.only not in place:
                continue
            picture = options.screenshots and options.screenshots / f"{number:02}.png"
            url = f"{server.url}#/{place}"
            visits = [visit(browser, url, picture) for _ in range(options.visits)]
            usable, update = zip(*visits, strict=True)
            figures = (statistics.median(usable), max(usable), statistics.median(update))
            print(f"| `#/{place}` |", *(f"{each:,.0f} |" for each in figures), flush=True)
            worst = max(worst, *usable)
    print(f"\nThe slowest visit took {worst:,.0f} ms. The target is {TARGET_MS:,}.")


if __name__ == "__main__":
    main()
