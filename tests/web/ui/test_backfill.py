"""Forecasts, and the timeline of holds and borrowers."""

from playwright.sync_api import expect

from tests.support.backfill import lending_cluster


def test_a_borrowers_bar_ends_before_the_holder_starts(visit):
    tab = visit(lending_cluster(holder="<u>big", borrower="<u>small")).go("holds")
    card = tab.card("team/<u>big")
    expect(card).to_contain_text("Startswithin 1h\xa010m")
    expect(card.locator(".timeline li")).to_have_text(["<u>big (3)", "etl", "<u>small"])
    boxes = [bar.bounding_box() for bar in card.locator(".lifeline i").all()]
    holder, awaited, borrower = (round(box["x"] + box["width"]) for box in boxes)
    assert borrower < awaited == holder
    expect(tab.page.locator("u")).to_have_count(0)

    tab.change(lambda: tab.sim.finish("etl", "<u>small"))
    expect(tab.main).to_contain_text("No room is held")


def test_a_waiting_job_shows_its_forecast_everywhere(visit):
    tab = visit(lending_cluster()).go("applications")
    expect(tab.row("pretrain")).to_contain_text("starts within 1h\xa010m")
    expect(tab.row("report")).to_contain_text("starts in about 5h\xa010m")
    for place in ("applications/team/report", "pods/team/report"):
        expect(tab.go(place).card("Forecast")).to_contain_text("activeDeadlineSeconds: 4170")
    expect(tab.go("pods/team/pretrain-1").card("Forecast")).to_contain_text("pod team/etl to end")
