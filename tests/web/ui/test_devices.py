"""A node's devices with their users, stranded GPU, and devices in a queue's figures."""

from playwright.sync_api import expect

from corral.model.values import FrozenMap
from tests.engine.hardware import GPU_CLASS, asking, gpus
from tests.engine.harness import queue, tree
from tests.support.web import WebHarness


def test_a_shared_gpu_shows_its_users_and_what_is_left_is_stranded(visit):
    sim = WebHarness(tree(queue("a", max={"deviceclass.resource.kubernetes.io/gpu": 2})))
    sim.nodes(1)
    sim.cluster.devices.put(GPU_CLASS)
    sim.cluster.devices.put(gpus("n1", 2, memory=100, attributes=FrozenMap({"<u>k": "<u>v"})))
    sim.pod("<u>serve", app="serve", queue="root.a", claims=[asking(memory=70)])
    tab = visit(sim).go("nodes/n1")
    expect(tab.row("gpu-0")).to_contain_text("70%team/<u>serve 70% claim team/<u>serve-c0")
    expect(tab.row("gpu-1")).to_contain_text("0%")
    expect(tab.card("Resources")).to_contain_text("1.3 of 2 GPUs free, 0.3 of them stranded")
    tab.row("gpu-0").get_by_text("1 attribute").click()
    expect(tab.row("gpu-0").get_by_text("<u>k=<u>v")).to_be_visible()
    expect(tab.page.locator("u")).to_have_count(0)
    tab.link("team/<u>serve").click()
    tab.expect_title("<u>serve")

    expect(tab.go("").main).to_contain_text("0.3GPUs stranded")
    expect(tab.go("queues").row("a")).to_contain_text("0.7 usedmax 2")
    tab.go("nodes").link("All GPUs").click()
    expect(tab.page.locator(".tile")).to_have_text("n135%0.7 of 2 used or held")
