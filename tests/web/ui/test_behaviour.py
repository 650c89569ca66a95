"""Live updates, links, keys, themes, losing the scheduler, and signing in."""

import re

from aiohttp import web
from playwright.sync_api import expect

from corral.web.access import require_tokens
from corral.web.application import is_api
from corral.web.replies import RequestError, refusal
from tests.engine.harness import queue, tree

SECTIONS = {
    "q": "Queues",
    "a": "Applications",
    "p": "Pods",
    "n": "Nodes",
    "t": "Topology",
    "u": "Users and groups",
    "e": "Events",
    "c": "Configuration",
    "o": "Overview",
}


def test_an_update_keeps_focus_typed_text_and_scroll(visit, sim):
    sim.pods("many", 40, queue="root.lab", cpu=9)
    tab = visit(sim).go("pods")
    page, box = tab.page, tab.page.get_by_role("searchbox")
    box.press_sequentially("may")
    page.keyboard.press("ArrowLeft")
    expect(tab.main).to_contain_text("No pod matches")
    tab.change(lambda: sim.pod("maybe", app="many", cpu=9), hurry=False)
    tab.expect_names("maybe")
    page.keyboard.type("n")
    expect(box).to_have_value("many")

    why = tab.link("Why is many-30 waiting?")
    why.focus()
    scrolled = page.evaluate("scrollY")
    assert scrolled > 0
    tab.change(lambda: sim.delete("many-39"))
    expect(tab.main).to_contain_text("39 pods")
    expect(why).to_be_focused()
    assert page.evaluate("scrollY") == scrolled

    page.keyboard.press("Enter")
    tab.expect_title("many-30")
    page.go_back()
    expect(box).to_have_value("many")
    expect(why).to_be_in_viewport()
    page.reload()
    expect(tab.main).to_contain_text("39 pods")


def test_focus_follows_a_row_that_changes_place(tab):
    tiles = tab.go("nodes?order=fullest&resource=memory").page.locator(".tile")
    expect(tiles.last).to_contain_text("old")
    tiles.last.focus()
    tab.change(lambda: tab.sim.pod("agent", node="old", memory="9Gi", foreign=True))
    expect(tiles.first).to_contain_text("old")
    expect(tiles.first).to_be_focused()


def test_a_paused_page_stands_still_and_can_be_searched(tab):
    expect(tab.go("events").main).to_contain_text("Node gpu added")
    tab.page.get_by_role("button", name="Live").click()
    expect(tab.page.get_by_role("alert")).to_contain_text("Paused. These figures are from")
    asked = len(tab.requests)
    tab.change(lambda: tab.sim.node("fresh"))
    tab.page.get_by_role("searchbox").fill("fresh")
    expect(tab.page).to_have_url(re.compile("search=fresh"))
    expect(tab.main).to_contain_text("No recent event matches")
    assert not [url for url in tab.requests[asked:] if "api/" in url]
    tab.page.get_by_role("button", name="Paused").click()
    expect(tab.main).to_contain_text("Node fresh added")


def test_a_slow_reply_does_not_replace_a_later_one(tab):
    held = []
    tab.page.route("**/applications?search=train*", lambda route: held.append(route))
    box = tab.go("applications").page.get_by_role("searchbox")
    with tab.page.expect_request("**/applications?search=train*"):
        box.fill("train")
    with tab.page.expect_event("requestfailed", lambda request: "search=train" in request.url):
        box.fill("render")
    tab.expect_names("render")


def test_the_keyboard_reaches_every_page_and_none_is_wider_than_a_phone(visit, sim):
    tab = visit(sim, viewport={"width": 360, "height": 700}).go("")
    keys = tab.page.keyboard
    tab.expect_title("Overview")
    keys.press("Tab")
    expect(tab.page.get_by_role("button", name="Skip to the content")).to_be_focused()
    for key, title in SECTIONS.items():
        keys.type(f"g{key}")
        tab.expect_title(title)
        expect(tab.main).to_be_focused()
        expect(tab.page.get_by_role("navigation").locator("[aria-current]")).to_contain_text(title)
        assert tab.page.evaluate("document.documentElement.scrollWidth") == 360, title

    keys.type("ga")
    tab.expect_title("Applications")
    keys.type("/gq")
    expect(tab.page.get_by_role("searchbox")).to_have_value("gq")
    keys.press("Escape")
    keys.press("?")
    expect(tab.page.get_by_role("dialog")).to_contain_text("Pause or resume")
    keys.press("Escape")
    expect(tab.page.get_by_role("dialog")).to_be_hidden()


def test_the_theme_follows_the_system_until_one_is_chosen(visit, sim):
    tab = visit(sim, color_scheme="dark").go("")
    body, dark, light = tab.page.locator("body"), "rgb(13, 17, 23)", "rgb(245, 246, 248)"
    expect(body).to_have_css("background-color", dark)
    tab.page.get_by_role("button", name="Switch between light and dark").click()
    expect(body).to_have_css("background-color", light)
    tab.page.reload()
    expect(body).to_have_css("background-color", light)
    tab.page.keyboard.press("t")
    expect(body).to_have_css("background-color", dark)
    tab.page.emulate_media(color_scheme="light")
    expect(body).to_have_css("background-color", light)


def test_it_works_below_a_path_prefix(tab):
    prefix = f"{tab.server.url}tools/corral/"

    def proxy(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace("tools/corral/", "")))

    tab.page.route(f"{prefix}**", proxy)
    tab.page.goto(prefix)
    tab.link("Why is huge waiting?").click()
    expect(tab.card("Verdict")).to_be_visible()
    tab.page.unroute_all(behavior="wait")
    assert tab.page.url == f"{prefix}#/pods/team/huge?uid={tab.sim.get('huge').uid}"
    assert [url for url in tab.requests if not url.startswith(prefix)] == []


def test_losing_the_scheduler_keeps_the_page_and_says_so_until_it_is_back(visit, sim):
    faults = []

    @web.middleware
    async def failing(request, handler):
        return faults[-1](request) if faults and is_api(request) else await handler(request)

    def hang_up(request):
        request.transport.abort()
        return web.Response()

    tab = visit(sim, [failing]).go("applications?search=train")
    tab.expect_failed_requests("net::ERR|50[23]")
    alert = tab.page.get_by_role("alert")
    tab.expect_names("train")
    for fault, text in (
        (hang_up, "Cannot reach the scheduler. These figures are from"),
        (lambda _: web.Response(status=502, text="<html>"), "in its place, with HTTP 502"),
        (lambda request: refusal(request, RequestError(503, "no leader")), "answer. No leader."),
    ):
        faults.append(fault)
        tab.hurry()
        expect(alert).to_contain_text(text)
        tab.expect_names("train")
    expect(tab.page.get_by_role("button", name="Offline")).to_be_visible()
    tab.link("All").click()
    expect(alert).to_contain_text("before this view was changed")
    tab.expect_names("train")

    expect(tab.go("nodes").main).to_contain_text("Nothing to show yet")
    faults.clear()
    tab.expect_title("Nodes")
    expect(alert).to_be_empty()


def test_a_node_that_goes_while_it_is_shown_is_marked_as_gone(tab):
    tab.expect_failed_requests("404")
    tab.go("nodes/old").expect_title("old")
    tab.change(lambda: tab.sim.cluster.remove_node("old"))
    expect(tab.page.get_by_role("alert")).to_contain_text("This is gone.")
    tab.expect_title("old")


def test_signing_in_and_out(visit, sim):
    allowed = {"good"}

    async def judge(token, verb, path):
        if token not in allowed:
            raise RequestError(*((403, "eve may not get it") if token == "weak" else (401, "old")))

    tab = visit(sim, [require_tokens(judge)])
    tab.expect_failed_requests("40[13]")
    page, field = tab.go("pods/team/huge").page, tab.page.get_by_label("Token")

    def submit(token):
        field.fill(token)
        field.press("Enter")

    expect(field).to_be_focused()
    expect(page.get_by_role("alert")).to_be_empty()
    field.fill("naïve")
    assert not field.evaluate("field => field.checkValidity()")
    submit("wrong")
    expect(page.get_by_role("alert")).to_contain_text("The token was not accepted.")
    submit("weak")
    expect(page.get_by_role("alert")).to_contain_text("eve may not get it")
    submit(" Bearer good ")
    tab.expect_title("huge")
    page.reload()
    tab.expect_title("huge")
    assert page.evaluate("[Object.values(sessionStorage), localStorage.length]") == [["good"], 0]
    assert not [url for url in tab.requests if "good" in url]

    allowed.clear()
    tab.hurry()
    tab.expect_title("Sign in to Corral")
    allowed.add("new")
    submit("new")
    page.get_by_role("button", name="Sign out").click()
    tab.expect_title("Sign in to Corral")
    assert page.evaluate("sessionStorage.length") == 0


def test_an_oversized_token_is_refused(visit, sim):
    async def judge(token, verb, path):
        assert token == "good"

    tab = visit(sim, [require_tokens(judge)])
    tab.expect_failed_requests("401")
    field = tab.go("").page.get_by_label("Token")
    field.fill("x" * 9000)
    field.press("Enter")
    expect(tab.page.get_by_role("alert")).to_contain_text("not accepted. It is longer than 8,000")
    field.fill("good")
    field.press("Enter")
    tab.expect_title("Overview")


def test_folds_and_filters_are_in_the_url_and_escape_clears_a_search(visit, sim):
    sim.configure(
        tree(queue("org", queue("ml"), queue("etl", guaranteed={"vcore": 9})), queue("lab"))
    )
    tab = visit(sim).go("queues")
    tab.page.get_by_role("button", name="Queues in root.org").click()
    tab.page.reload()
    tab.expect_names("root", "lab", "org")
    tab.page.get_by_role("searchbox").fill("ml")
    tab.expect_names("root.org.ml")
    tab.page.keyboard.press("Escape")
    expect(tab.page).to_have_url(re.compile(r"#/queues\?closed=root.org$"))
    tab.expect_names("root", "lab", "org")

    tab.change(lambda: sim.pod("owed", app="owed", queue="root.org.etl", cpu=5))
    tab.page.get_by_label("Order").select_option("starved")
    expect(tab.page.locator("tbody tr").first).to_contain_text("root.org.etlstarved")
    tab.link("Starved (1)").click()
    tab.expect_names("root.org.etl")
