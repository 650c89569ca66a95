"""Other people's text stays text, and the policy holds if it ever does not."""

from urllib.parse import quote

from playwright.sync_api import expect

from corral.model.nodes import Taint
from tests.engine.harness import gang, queue, selecting, task_group, tree
from tests.support.web import WebHarness


def marked(word):
    """It also has every character that means something in a URL."""
    return f"""<img src=x onerror="alert('{word}')"><u>{word}</u>&amp;/?#%"""


def test_markup_is_shown_as_text_on_every_page(visit):
    node, pod, app, user, group = map(marked, ("node", "pod", "app", "user", "group"))
    text = tree(queue("a", properties={marked("property"): marked("value")}))
    text += f"# {marked('comment')}\n"
    sim = WebHarness()
    keys = {"queues.yaml": text, marked("key"): marked("setting")}
    sim.configure(text, keys=keys, cluster_id=marked("cluster"))
    sim.node(node, labels={marked("label"): marked("zone")}, **{marked("device"): 2})
    sim.node("tainted", taints=(Taint(marked("taint")),))
    who = {"groups": [group], "queue": "root.a", "owners": (marked("owner"),)}
    sim.pod(pod, app=app, constraints=selecting(disk=marked("selector")), **who)
    role = marked("role")
    sim.pod("member", app="gang", gang=gang(task_group(role, 9)), task_group=role, **who)
    sim.pod("nobody", app="nobody", user=user)  # It is rejected for that name.
    sim.pod("lost", app="lost", queue=marked("queue"))
    tab = visit(sim.wait(5))

    def safe(name):
        return quote(name, safe="")

    for place, words in {
        "": ["pod", "selector", "cluster"],
        "queues/root.a": ["property", "value", "app"],
        "applications?state=all": ["app", "user", "owner"],
        f"applications/team/{safe(app)}": ["app", "group", "pod", "owner"],
        "applications/team/gang": ["role"],
        "pods": ["pod", "app", "selector"],
        f"pods/team/{safe(pod)}": ["pod", "selector", "node"],
        "pods/team/nobody": ["user"],
        f"pods?namespace={safe(marked('filter'))}": ["filter"],
        f"nodes?group={safe(marked('label'))}": ["node", "label", "zone", "device"],
        f"nodes/{safe(node)}": ["node", "label", "zone", "device"],
        "nodes/tainted": ["taint"],
        "users": ["group"],
        "groups": ["group"],
        "events": ["node", "pod", "app"],
        "configuration": ["comment", "key", "setting"],
    }.items():
        tab.go(place)
        expect(tab.main).to_have_attribute("aria-busy", "false")
        for word in words:
            expect(tab.page.locator("body")).to_contain_text(marked(word))
        expect(tab.page.locator("u, img:not([src='ui/logo.svg'])")).to_have_count(0)

    expect(tab.go("applications/team/lost").main).to_contain_text("<u>queue</u>")
    tab.go("applications").link(app).click()
    tab.expect_title(app)
    tab.link(f"Why is {pod} waiting?").click()
    tab.expect_title(pod)
    tab.link(node).click()
    tab.expect_title(node)


def test_the_policy_refuses_markup_and_inline_style_and_the_tests_notice(tab):
    tab.go("").expect_title("Overview")
    attempt = """() => {
        try { document.body.innerHTML = "<u>markup</u>"; } catch (error) { return error.name; }
    }"""
    assert tab.page.evaluate(attempt) == "TypeError"
    with tab.page.expect_console_message(lambda each: "violated: style-src" in each.text):
        tab.page.evaluate("document.body.setAttribute('style', 'display: none')")
    expect(tab.main).to_be_visible()
    assert any("require-trusted-types-for" in each for each in tab.errors)
    tab.errors.clear()
