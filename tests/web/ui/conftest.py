"""`visit` opens the UI on a simulated cluster. Any error in the browser fails the test."""

import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from corral.model.nodes import Taint
from tests.engine.harness import gang, queue, task_group, tree
from tests.support.web import WebHarness
from tests.web.ui.browser import open_browser, serve

expect.set_options(timeout=30_000)

_REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (event) =>
  console.error(`The policy was violated: ${event.violatedDirective} ${event.blockedURI}`));
"""


class Tab:
    def __init__(self, page, server, sim):
        self.page, self.server, self.sim = page, server, sim
        self.main = page.get_by_role("main")
        self.errors, self.requests = [], []
        page.add_init_script(_REPORT_VIOLATIONS)
        page.on("console", self._note)
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("request", lambda request: self.requests.append(request.url))
        self._expected = None

    def _note(self, message):
        failed = message.text.startswith("Failed to load resource")
        if failed and self._expected and re.search(self._expected, message.text):
            return
        if message.type in ("error", "warning"):
            self.errors.append(f"{message.text} at {message.location['url']}")

    def expect_failed_requests(self, pattern):
        """The browser logs each, whatever the page makes of it."""
        self._expected = pattern

    def go(self, place):
        self.page.goto(f"{self.server.url}#/{place}")
        return self

    def change(self, action, *, hurry=True):
        """Change the cluster. To `hurry` is to come back to the tab, which updates it at once."""
        self.server.call(lambda: (action(), self.sim.wait(1)))
        if hurry:
            self.hurry()

    def hurry(self):
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def link(self, name):
        return self.main.get_by_role("link", name=name, exact=True)

    def row(self, name):
        return self.page.get_by_role("row").filter(has=self.page.get_by_text(name, exact=True))

    def expect_title(self, title):
        expect(self.page.get_by_role("heading", level=1)).to_have_text(title)

    def expect_names(self, *names):
        """Of the rows of the table."""
        expect(self.page.locator("tbody td:first-child .name")).to_have_text(list(names))


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    tabs = []
    with ExitStack() as stack:

        def visit(sim, middlewares=(), **options):
            server = stack.enter_context(serve(sim.settle().context, middlewares))
            window = stack.enter_context(browser.new_context(**options))
            tabs.append(Tab(window.new_page(), server, sim))
            return tabs[-1]

        yield visit
    for tab in tabs:
        assert tab.errors == []
        assert [url for url in tab.requests if not url.startswith(tab.server.url)] == []


@pytest.fixture
def sim():
    """Two pods wait for a user's limit, one for a node, and a gang for its queue."""
    limits = [
        {"users": ["ada"], "maxresources": {"vcore": 3}},
        {"groups": ["data"], "maxapplications": 5},
    ]
    ml = queue("ml", guaranteed={"vcore": 2}, max={"vcore": 6}, limits=limits)
    etl = queue("etl", properties={"application.sort.policy": "fair"})
    sim = WebHarness(tree(queue("org", ml, etl, max={"vcore": 8}), queue("lab")))
    sim.nodes(2, labels={"zone": "a"})
    sim.node("gpu", gpu=4, labels={"zone": "b"})
    sim.node("old", cordoned=True, taints=(Taint("retired", "soon"),))
    sim.pod("render", app="render", user="bo", queue="root.lab", gpu=3, memory="2Gi")
    sim.pods("train", 5, queue="root.org.ml", groups=["data"])
    sim.settle().recorder.sample(sim.now)
    sim.wait(30)
    sim.pod("huge", app="huge", user="bo", queue="root.lab", cpu=5)
    sim.pod("lost", app="lost", queue="root.nowhere")
    spec = gang(task_group("worker", 6))
    sim.pod("mpi", app="mpi", user="bo", queue="root.org.etl", gang=spec, task_group="worker")
    return sim.wait(30)


@pytest.fixture
def tab(visit, sim):
    return visit(sim)
