"""On every page, in both themes: no column is cut at 1024 px, and all text has contrast."""

from contextlib import nullcontext

from playwright.sync_api import expect

from corral.config.problems import Problem
from corral.config.written import Written
from corral.demo.stage import Stage
from corral.model.nodes import Node
from tests.engine.harness import START, amounts, queue
from tests.shadow.test_planted import cluster

NARROW = {"width": 1024, "height": 768}

_CUT = """() => [...document.querySelectorAll("html, .scroller, .card, td")]
  .filter((each) => each.scrollWidth > each.clientWidth + 1)
  .map((each) => `${each.tagName}.${each.className}: ${each.textContent.slice(0, 60)}`)"""

# A canvas lays the backgrounds over each other, whatever space their colours are given in.
_FAINT = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data]
      .map((byte) => byte / 255)
      .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const behind = (element) => {
    if (!element) return [];
    const { backgroundColor, opacity } = getComputedStyle(element);
    if (opacity < 1) throw new Error(`${element.className} is translucent`);
    return [...behind(element.parentElement), backgroundColor];
  };
  const [faint, judged] = [[], new Set()];
  for (const element of document.querySelectorAll("body *:not(option, title)")) {
    const text = element.placeholder ?? [...element.childNodes].map((it) => it.data).join("");
    if (!text.trim() || !element.checkVisibility()) continue;
    const { color } = getComputedStyle(element, element.placeholder ? "::placeholder" : null);
    const colours = [...behind(element), color];
    if (judged.has(String(colours))) continue;
    judged.add(String(colours));
    const [back, front] = [luminance(colours.slice(0, -1)), luminance(colours)];
    const ratio = Math.max(back / front, front / back);
    if (ratio < 4.5) faint.push(`${ratio.toFixed(2)} ${element.className}: ${text}`);
  }
  return faint;
}"""


class Played(Stage):
    def settle(self):
        self.play(self.cluster.now + 70)
        for name, ready in (("dead", False), ("lost", None)):
            room = amounts(cpu=1, **{"example.com/a-device-with-a-long-name": 1})
            self.cluster.put_node(Node(name=name, allocatable=room, ready=ready))
        self.play(self.cluster.now + 1)
        return self


def faults_of(page):
    faults = page.evaluate(_CUT)
    for theme in ("light", "dark"):
        page.evaluate(f"document.documentElement.dataset.theme = '{theme}'")
        faults += (f"{theme}: {each}" for each in page.evaluate(_FAINT))
    return faults


def test_a_shadow_and_a_refused_configuration_are_legible(visit):
    sim = cluster(queue("default", max={"cpu": 1})).start("fine").start("a-long-name" * 20).wait(5)
    error = Problem(message="a-long-word" * 30, key="queues.yaml", line=1)
    keys = {"queues.yaml": "a: 1\n", "service.clusterId": "a-long-value" * 20}
    sim.context.written = lambda: Written(keys, {}, sim.now, (error,))
    tab = visit(sim, viewport=NARROW)
    for place, title in (("shadow", "A limit on cpu applies"), ("configuration", "Refused")):
        expect(tab.go(place).card(title)).to_be_visible()
        assert faults_of(tab.page) == []


def test_every_page_of_the_demo_is_legible(visit):
    tab = visit(Played(START), viewport=NARROW).go("")
    page, faults = tab.page, set()
    tab.expect_title("Overview")
    sections = page.locator("nav a").evaluate_all("all => all.map((a) => a.hash.slice(2))")
    run = next(run for run in tab.sim.context.recorder.runs.live.values() if run.app.gang)
    for place in [
        *sections,
        *("queues/root.research", "applications?state=all", "pods?state=all", "groups"),
        *("nodes/dead", "nodes/infer-01", "pods/research/notebook-grace"),
        f"applications/{run.namespace}/{run.id}",
    ]:
        with page.expect_response("**/overview?*") if place else nullcontext():
            tab.go(place)
        expect(tab.main).to_have_attribute("aria-busy", "false")
        faults.update(f"#/{place}: {each}" for each in faults_of(page))
    assert not faults, "\n".join(sorted(faults))

    page.evaluate("document.querySelector('h1').style.color = '#555'")
    page.evaluate("document.querySelector('td').style.minWidth = '900px'")
    assert page.evaluate(_FAINT)
    assert page.evaluate(_CUT)
