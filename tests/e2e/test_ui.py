"""The UI in a browser, beside the real API server, when an operator needs it most."""

import asyncio
import re
from collections import Counter
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from playwright.async_api import expect

from corral.cli import app
from corral.kube import informer, lease
from corral.kube.lease import Timing
from corral.service import contact
from tests.engine.harness import queue, tree
from tests.support.cluster import open_cluster
from tests.support.manifests import config_map, job, node, pod
from tests.support.proxy import Hang, ResetBefore, open_proxy
from tests.support.replicas import until_leading
from tests.support.scheduler import fetch, readiness, scheduler_for
from tests.support.waiting import eventually, in_thread
from tests.web.ui.browser import open_async_page

expect.set_options(timeout=30_000)

GPU = "nvidia.com/gpu"


class Tab:
    def __init__(self, page):
        self.page, self.main = page, page.get_by_role("main")
        self.alert, self.light = page.get_by_role("alert"), page.locator("button.live")

    async def go(self, scheduler, place):
        await self.page.goto(f"http://{scheduler.address}/#/{place}")

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def row(self, name):
        return self.page.get_by_role("row").filter(has=self.page.get_by_text(name, exact=True))


@asynccontextmanager
async def open_tab():
    """It asks again ten times a second, so that no test waits for the usual pause."""
    errors = []
    async with open_async_page(timezone_id="UTC") as page:
        page.on("pageerror", lambda error: errors.append(error.stack))
        await page.add_init_script(
            "const later = setTimeout; setTimeout = (work, ms) => later(work, Math.min(ms, 100));"
        )
        yield Tab(page)
    assert errors == []


async def warnings_of_a_command(scheduler, capsys):
    capsys.readouterr()
    tokens = ["queues", "--server", scheduler.address]
    assert await in_thread(lambda: app(tokens, result_action="return_value")) == 0
    return capsys.readouterr().err


def queues_with(memory):
    return tree(queue("a", max={"memory": memory})) + "# <u>text</u>\n"


async def test_a_refused_reload_and_pending_changes(control_plane, capsys):
    bad = queues_with("96gi")
    line = next(number for number, text in enumerate(bad.splitlines(), 1) if "96gi" in text)
    async with open_cluster(control_plane, kubelet=False) as cluster:
        keys = {"queues.yaml": queues_with("1Gi"), "service.clusterId": "first"}
        stored = await cluster.create(config_map(keys))
        async with scheduler_for(cluster) as scheduler, open_tab() as tab:
            await cluster.patch(stored, {"data": {"queues.yaml": bad}})
            for place in ("", "queues/root.a", "nodes"):
                await tab.go(scheduler, place)
                await expect(tab.alert).to_contain_text(re.compile(f"refused.*line {line}.*96gi"))
            assert f"line {line}" in await warnings_of_a_command(scheduler, capsys)
            assert f'"line":{line}' in (await fetch(scheduler.address, "/api/v1/config"))[1]
            await tab.alert.get_by_role("link", name="Show").click()
            await expect(tab.card("Refused").locator(".warned")).to_contain_text("memory: 96gi")
            await expect(tab.card("Health")).to_contain_text("9 of 10 checks pass")
            await expect(tab.page.locator("u")).to_have_count(0)

            later = {"service.clusterId": "<u>second", "service.enableConfigHotRefresh": "false"}
            await cluster.patch(stored, {"data": {"queues.yaml": queues_with("2Gi"), **later}})
            await expect(tab.row("service.clusterId")).to_have_text(
                "service.clusterIdfirst<u>second"
            )
            await expect(tab.card("Settings")).to_contain_text("service.clusterIdfirst")
            await expect(tab.alert).to_be_empty()

            await cluster.patch(stored, {"data": {"queues.yaml": queues_with("3Gi")}})
            await expect(tab.card("Pending").locator(".warned")).to_contain_text("memory: 3Gi")
            await expect(tab.card("Queue file")).to_contain_text("memory: 2Gi")

            await cluster.patch(stored, {"data": {"queues.yaml": bad}})  # No reload reads it now.
            await expect(tab.alert).to_contain_text("the next restart will fail")


async def test_a_slow_start_and_two_kinds_of_outage(control_plane, capsys, monkeypatch):
    monkeypatch.setattr(contact, "PROBE_EVERY", 0.1)
    monkeypatch.setattr(informer.Informer, "_next_backoff", lambda _: 0.2)
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create(config_map({"queues.yaml": queues_with("1Gi")}))
        await cluster.create(node("n1"))
        proxy.inject(Hang(), "GET", "/configmaps", times=None)
        scheduler = scheduler_for(cluster, proxy)
        async with open_tab() as tab, starting(scheduler):
            for place in ("configuration", "", "queues/root.a"):
                await tab.go(scheduler, place)
                await expect(tab.alert).to_contain_text("Starting. Reading the cluster.")
                await expect(tab.main).not_to_contain_text(re.compile("gone|default|No nodes"))
            await expect(tab.light).to_have_text("Starting")
            proxy.heal()
            await expect(tab.card("Queue tree")).to_contain_text("max 1 GiB")

            for fault in (ResetBefore(), Hang()):
                await expect(tab.light).to_have_text("Live")
                monkeypatch.setattr(contact, "PROBE_TIMEOUT", 0.5)
                began = datetime.now().timestamp()
                proxy.inject(fault, times=None)
                if isinstance(fault, Hang):
                    proxy.silence_watches()
                else:
                    proxy.drop_watches()
                await expect(tab.light).to_have_text("Stale")
                said = re.search(r"These figures are from (\S+)\.", await tab.alert.inner_text())
                assert said[1] in [clock(began + slack) for slack in range(-5, 2)]
                assert "These figures are from" in await warnings_of_a_command(scheduler, capsys)
                await expect(tab.alert).to_contain_text(said[0])
                await expect(tab.card("Queue tree")).to_contain_text("max 1 GiB")
                monkeypatch.setattr(contact, "PROBE_TIMEOUT", 30)
                proxy.heal()
                proxy.drop_watches()
            await expect(tab.alert).to_be_empty()


@asynccontextmanager
async def starting(scheduler):
    """Enter once it listens, and long before it is ready."""
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(scheduler.start())
        try:
            await eventually(lambda: scheduler.address)
            yield
            await readiness(scheduler.address, 200)
        finally:
            await scheduler.stop()


async def test_fifteen_teams_a_dead_node_and_a_failover(control_plane, monkeypatch):
    timing = Timing(duration=600, authority=590, renew_every=0.2, look_every=0.05)
    monkeypatch.setattr(lease, "TIMING", timing)
    teams = [f"team{number:02}" for number in range(14)]
    async with open_cluster(control_plane) as cluster:
        await cluster.create(config_map({"queues.yaml": tree(*map(queue, [*teams, "zoo"]))}))
        await cluster.create(node("cpu", cpu=64))
        gpus = await cluster.create(node("gpu", resources={GPU: 8}))
        await cluster.create_all(
            pod(f"{team}-{n}", app=team, queue=f"root.{team}") for team in teams for n in range(2)
        )
        await cluster.create(pod("train", app="train", queue="root.zoo", cpu=0, resources={GPU: 8}))
        first, second = (scheduler_for(cluster, leader_elect=True) for _ in range(2))
        async with first, second, open_tab() as tab:
            await tab.go(second, f"?resource={GPU}")
            await expect(tab.card("GPU by queue").locator(".legend")).to_contain_text(
                "zoo8Capacity8"
            )
            await tab.main.get_by_role("link", name="zoo", exact=True).click()
            await tab.main.get_by_role("link", name="train", exact=True).click()
            await expect(tab.main).to_contain_text("1 placed")
            await tab.page.evaluate(_NOTE_WHAT_IS_SAID)

            await first.stop()
            await until_leading(second)
            await cluster.finish("train")
            await expect(tab.page.locator(".titled")).to_contain_text("Succeeded")
            await expect(tab.light).to_have_text("Live")
            assert not re.search("This is gone|Not found", await tab.page.evaluate("said"))

            conditions = [{"type": "Ready", "status": "Unknown"}]
            await cluster.patch(gpus, {"status": {"conditions": conditions}}, subresource="status")
            await tab.go(second, f"nodes?resource={GPU}")
            await expect(tab.page.locator(".tile")).to_have_text("gpuDownunreachable8 unavailable")
            await expect(tab.card("GPU heat map")).to_contain_text("0 free")


_NOTE_WHAT_IS_SAID = """() => {
  window.said = "";
  addEventListener("redraw", () => (said += document.querySelector("main").textContent));
}"""


def clock(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%H:%M:%S")


def times_of(manifest):
    """When a pod was created, started and ended, by its own fields."""
    status = manifest["status"]
    states = [each["state"] for each in status.get("containerStatuses", ())]
    ended = next((it["terminated"]["finishedAt"] for it in states if "terminated" in it), None)
    stamps = (manifest["metadata"]["creationTimestamp"], status.get("startTime"), ended)
    return [stamp and datetime.fromisoformat(stamp).timestamp() for stamp in stamps]


def span(seconds):
    minutes, rest = divmod(max(0, int(seconds + 0.5)), 60)
    return f"{minutes}m\xa0{rest}s".removeprefix("0m\xa0").removesuffix("\xa00s")


async def test_every_time_and_count_is_the_pods_own_across_a_restart(control_plane):
    async with open_cluster(control_plane) as cluster, open_tab() as tab:
        await cluster.create(node("n1", cpu=3))
        async with scheduler_for(cluster) as scheduler:
            await cluster.create(job("short", app="short", duration="2s"))
            await cluster.create(job("long", app="long", count=4, cpu="1250m"))
            await cluster.create(pod("gated", app="long", schedulingGates=[{"name": "a.b/c"}]))
            await cluster.create(pod("huge", app="huge", cpu=9))

            async def running(name):
                found = await cluster.list("Pod", labels=f"workload={name}")
                return [it for it in found if it["status"]["phase"] == "Running"]

            await cluster.finish((await eventually(lambda: running("long")))[0])
            await eventually(lambda: has_phases(cluster, Succeeded=2, Running=2, Pending=3))
            await compare(tab, scheduler, await cluster.list("Pod"))
        async with scheduler_for(cluster) as scheduler:
            await compare(tab, scheduler, await cluster.list("Pod"))
            await tab.go(scheduler, "applications?search=job/long")
            await expect(tab.page.locator("tbody .name")).to_have_text(["long"])

            late = job("late", app="late", cpu=9)
            late["spec"]["activeDeadlineSeconds"] = 2
            await cluster.create(late)
            await tab.go(scheduler, "applications?state=failed")
            await expect(tab.row("late")).to_contain_text("Job late failed (DeadlineExceeded)")


async def has_phases(cluster, **counts):
    return Counter(it["status"]["phase"] for it in await cluster.list("Pod")) == Counter(counts)


async def compare(tab, scheduler, pods):
    """Read each page as it stands, and judge its spans by the time of its own reply."""

    async def read(place):
        await tab.go(scheduler, place)
        await expect(tab.light).to_have_text("Live")
        await expect(tab.main).to_have_attribute("aria-busy", "false")
        return await tab.page.evaluate(_READ)

    phases = Counter(it["status"]["phase"] for it in pods)

    async def pods_agree():
        now, rows = await read("pods?state=all")
        expected = {}
        for each in pods:
            created, started, ended = times_of(each)
            ran = started and f"{'ran' if ended else 'running'} {span((ended or now) - started)}"
            expected[each["metadata"]["name"]] = span(now - created) + (ran or "")
        return {name: cells[4] for name, cells in rows.items()} == expected

    await eventually(pods_agree)  # The scheduler's watch may be a moment behind ours.
    now, rows = await read("applications?state=all")
    assert set(rows) == {"short", "long", "huge"}
    for name, (_, state, _, progress, life, submitted) in rows.items():
        own = [it for it in pods if name in it["metadata"]["labels"].values()]
        created, started, ended = zip(*map(times_of, own), strict=True)
        count = Counter(it["status"]["phase"] for it in own)
        first = min(filter(None, started), default=None)
        assert submitted == f"{span(now - min(created))} ago"
        if all(ended):
            assert (state[:9], progress) == ("Succeeded", f"{len(own)} succeeded")
            assert life.endswith(f"ran {span(max(ended) - first)}")
        else:
            live = count["Running"] + count["Pending"]
            assert re.fullmatch(
                f"{count['Running']} of {live} pods?{count['Pending']} waiting", progress
            )
            assert not first or f"running {span(now - first)}" in life
        if (waited := (first or now) - min(created)) >= 1:
            assert life.startswith(f"{'waited' if first else 'waiting'} {span(waited)}")
    await tab.go(scheduler, "")
    counts = f"{phases['Running']}bound pods{phases['Pending']}waiting pods"
    await expect(tab.page.locator(".census")).to_contain_text(counts)
    await expect(tab.page.get_by_title(f"{phases['Pending']} pods waiting")).to_be_visible()


_READ = """async () => {
  const { feed } = await import("./ui/core/feed.js");
  const rows = [...document.querySelectorAll("tbody tr")].map((row) => [
    row.querySelector(".name").textContent,
    [...row.cells].map((cell) => cell.textContent),
  ]);
  return [feed.data.time, Object.fromEntries(rows)];
}"""
