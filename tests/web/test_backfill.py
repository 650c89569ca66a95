"""Forecasts, holds and loans, as the API and the metrics show them."""

import msgspec

from corral.engine.views import Explanation, render
from corral.web.api import applications
from tests.engine.harness import START
from tests.support.backfill import lending_cluster
from tests.support.checkout import CHECKOUT
from tests.support.scheduler import metrics
from tests.support.web import open_site

API = "/api/v1"


async def test_an_explanation_has_the_forecast_as_the_manual_shows_it():
    manual = (CHECKOUT / "docs" / "backfill.md").read_text(encoding="utf-8")
    async with open_site(lending_cluster()) as site:
        replies = [
            await site.get(f"{API}/pods/team/{name}/explanation")
            for name in ("pretrain-0", "report", "eval")
        ]
    assert [it["expected_start"] for it in replies] == [START + 7200, START + 21600, None]
    assert replies[1]["forecast"]["limitToStartNow"] == 7200 - 3000 - 30
    for reply in replies[:2]:
        sections = render(msgspec.convert(reply, Explanation)).split("\n\n")
        assert next(each for each in sections if each.startswith("Starts")) in manual


async def test_applications_say_when_they_start_or_why_that_is_unknown(monkeypatch):
    async def forecasts(sim):
        async with open_site(sim) as site:
            return {
                it["id"]: it["forecast"] for it in (await site.get(f"{API}/applications"))["items"]
            }

    found = await forecasts(lending_cluster())
    certainties = {name: each and each["certainty"] for name, each in found.items()}
    assert certainties == {"eval": None, "report": "estimated", "pretrain": "promised", "etl": None}

    unknown = (await forecasts(lending_cluster(service=True)))["pretrain"]
    assert (unknown["start"], bool(unknown["unknownBecause"])) == (None, True)

    monkeypatch.setattr(applications, "FORECAST_SECONDS", 0)
    assert "too many" in (await forecasts(lending_cluster()))["report"]["unknownBecause"]


async def test_a_hold_lists_whom_it_awaits_and_who_borrows():
    async with open_site(lending_cluster()) as site:
        [hold] = (await site.get(f"{API}/holds"))["items"]
    assert (hold["application"], hold["nodes"]) == ("pretrain", ["n1", "n2", "n3"])
    assert [hold[part]["cpu"] for part in ("held", "idle", "lent")] == [12000, 4000, 4000]
    assert hold["firstExpectedStart"] == hold["forecast"]["start"] == START + 7200
    occupants = [
        [(it["pod"], it["started"] - START, it["expectedEnd"] - START, it["source"]) for it in each]
        for each in (hold["awaited"], hold["borrowers"])
    ]
    assert occupants == [[("etl", 0, 7200, "limit")], [("eval", 2400, 4200, "limit")]]


async def test_metrics_count_idle_room_lent_room_and_late_starts():
    sim = lending_cluster(expected_runtime=7200, duration=7500)
    room = [f'corral_held_{part}_resource{{resource="vcore"}}' for part in ("idle", "lent")]
    async with open_site(sim) as site:
        found = await metrics(site.address)
        assert [found[each] for each in room] == [4000, 4000]
        sim.wait(4501)
        found = await metrics(site.address)
    assert [found[each] for each in room] == [0, 0]
    assert found['corral_holder_starts_total{result="late"}'] == 1
    assert found["corral_holder_late_seconds_total"] == 300
