"""`corral shadow` and its routes, with a stand-in for YuniKorn's REST API."""

import json
import socket
from types import SimpleNamespace

import pytest
from aiohttp import web

from corral.cli import app
from corral.cli import shadow as command
from corral.shadow import comparison
from corral.shadow.books import read_yunikorns
from corral.shadow.causes import Cause
from corral.shadow.comparison import Comparison
from corral.shadow.timing import LAG
from corral.web.address import Address
from corral.web.api.shadow import books_of
from corral.web.server import open_server
from tests.engine.harness import queue
from tests.shadow.test_planted import cluster
from tests.support.checkout import CHECKOUT
from tests.support.waiting import in_thread
from tests.support.web import WebHarness, open_site

PARTITION = "/ws/v1/partition/default"


async def corral(capsys, *arguments):
    def run():
        with pytest.raises(SystemExit) as ended:
            app([*map(str, arguments)])
        return ended.value.code

    return await in_thread(run), *capsys.readouterr()


def yunikorns(*leaves, apps=()):
    children = [{"isLeaf": True, "isManaged": True, **each} for each in leaves]
    root = {"queuename": "root", "isManaged": True, "maxResource": {"vcore": 4000}}
    return json.dumps(root | {"children": children}).encode(), json.dumps(apps).encode()


def running(app_id, path, user="ada", vcore=1000):
    used = {"vcore": vcore, "pods": 1}
    return {"applicationID": app_id, "queueName": path, "user": user, "usedResource": used}


def serving(queues, applications, status=200):
    def route(path, body):
        async def answer(_):
            return web.Response(body=body, status=status)

        return web.get(f"{PARTITION}/{path}", answer)

    routes = [route("queues", queues), route("applications/active", applications)]
    return open_server(Address("127.0.0.1", 0), routes)


async def test_the_three_verdicts_and_their_exit_codes(capsys):
    sim = cluster(queue("default", max={"cpu": 1}), cpu=100)
    async with open_site(sim) as site:
        code, text, _ = await corral(capsys, "shadow", "--server", site.url)
        assert code == 2
        assert text.endswith("tell. It has seen no pod wait for the scheduler.\n")

        sim.start("fine")
        code, text, errors = await corral(capsys, "shadow", "--server", site.url)
        assert (code, errors) == (0, "")
        assert text.endswith("Verdict: No difference was found in 1 decision.\n")

        for number in range(7):
            sim.start(f"over\x1b[31m{number}")
        code, text, _ = await corral(capsys, "shadow", "--server", site.url)
        assert code == 1
        assert text.splitlines()[3:9] == [
            "Agreement: 12.5%",
            "",
            "A limit on cpu applies: 7 pods",
            "  See docs/migrating.md#cpu-limit",
            "  For YuniKorn's way: Remove or raise the limit",
            r"  pod team/over\x1b[31m0: It was bound, but queue root.default may use 1 CPU, "
            "used 1, and it needs 1.",
        ]
        assert "  and 2 more; see --json\n" in text
        assert text.endswith("Verdict: Corral differs on 7 pods. Every cause is documented.\n")

        code, text, _ = await corral(capsys, "shadow", "--json", "--server", site.url)
        names = [each["name"][-1] for each in json.loads(text)["differences"]]
        assert (code, names) == (1, list("0123456"))


async def test_a_binding_that_is_still_in_doubt_is_waited_for(capsys, monkeypatch):
    sim = cluster().start("lost", "nowhere")
    assert (sim.report().differing, sim.report().suspects) == (0, 1)
    monkeypatch.setattr(command, "time", SimpleNamespace(sleep=sim.wait))
    async with open_site(sim) as site:
        code, text, _ = await corral(capsys, "shadow", "--json", "--server", site.url)
    assert (code, "node nowhere, which does not exist" in text) == (1, True)


async def test_pods_that_ran_already_are_evidence_only_once_compared(capsys):
    sim = cluster(queue("default"))
    sim.pod("old", app="old", node="n1")
    leaf = {"queuename": "root.default", "allocatedResource": {"vcore": 1000, "pods": 1}}
    same = yunikorns(leaf, apps=[running("old", "root.default")])
    async with open_site(sim.settle()) as site, serving(*same) as address:
        alone = ("shadow", "--server", site.url)
        assert (await corral(capsys, *alone))[0] == 2
        assert (await corral(capsys, *alone, "--yunikorn", address))[0] == 0


async def test_a_shadow_is_not_compared_with_itself(capsys):
    async with open_site(cluster().start("job")) as site:
        code, text, _ = await corral(capsys, "shadow", "--server", site.url, "--yunikorn", site.url)
    assert (code, "a shadow answers there" in text) == (2, True)


async def test_it_cannot_tell_without_a_shadow_or_with_a_bad_flag(capsys):
    async with open_site(WebHarness()) as site:
        code, _, errors = await corral(capsys, "shadow", "--server", site.url)
        assert (code, errors) == (
            2,
            "error: this is no shadow: start one with corral run --shadow\n",
        )
    code, _, errors = await corral(capsys, "shadow", "--server", site.url)
    assert (code, "nothing is listening" in errors) == (2, True)
    code, _, errors = await corral(capsys, "shadow", "--yunikorn", "http://ada:secret@127.0.0.1")
    assert (code, "must be a URL" in errors, "secret" in errors) == (2, True, False)
    assert (await corral(capsys, "shadow", "--jsno"))[0] == 2


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--shadow", "--leader-elect"], "cannot take --leader-elect"),
        (["--shadow", "--auth", "kubernetes"], "cannot take --auth kubernetes"),
        (["--yunikorn", "127.0.0.1:9080"], "--yunikorn needs --shadow"),
        (["--shadow", "--yunikorn", "ftp://127.0.0.1"], "--yunikorn must be a URL"),
    ],
)
async def test_flags_that_a_shadow_refuses(capsys, flags, error):
    assert error in (await corral(capsys, "run", *flags))[0]


async def test_a_yunikorn_that_agrees_or_puts_an_application_elsewhere(capsys):
    rules = [
        {"name": "fixed", "value": "root.b", "filter": {"type": "Deny", "users": ["ada"]}},
        {"name": "provided"},
    ]
    sim = cluster(queue("a"), queue("b"), rules=rules).start("job", queue="root.a")
    used = {"allocatedResource": {"vcore": 1000, "pods": 1, "memory": 0}}
    same = yunikorns(
        {"queuename": "root.a"} | used, {"queuename": "root.b"}, apps=[running("job", "root.a")]
    )
    other = yunikorns(
        {"queuename": "root.a"} | used, {"queuename": "root.b"}, apps=[running("job", "root.b")]
    )
    async with open_site(sim) as site:
        async with serving(*same) as address:
            flags = ("--server", site.url, "--yunikorn", f"{address}/ws/v1/")
            code, text, _ = await corral(capsys, "shadow", *flags)
            assert (code, f"3 queues and 1 application, with http://{address}\n" in text) == (
                0,
                True,
            )
        async with serving(*other) as address:
            flags = ("--server", site.url, "--yunikorn", address)
            code, text, _ = await corral(capsys, "shadow", *flags)
    assert code == 1
    assert "See docs/migrating.md#deny-filter" in text
    assert "application job: It is in root.a in Corral, and root.b in YuniKorn." in text


async def test_the_command_waits_for_a_figure_to_last(capsys, monkeypatch):
    monkeypatch.setattr(comparison, "LAG", 0.05)
    monkeypatch.setattr(command, "_LOOK_EVERY", 0.01)
    sim = cluster(queue("default")).start("job")
    async with (
        open_site(sim) as site,
        serving(*yunikorns({"queuename": "root.default"})) as address,
    ):
        code, text, errors = await corral(
            capsys, "shadow", "--server", site.url, "--yunikorn", address
        )
    assert (code, errors.startswith("Some figures differ. Waiting")) == (1, True)
    assert "queue root.default: It uses cpu 1, pods 1 in Corral, and none in YuniKorn." in text


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"<html>", 200, "it does not answer as YuniKorn does"),
        (b'{"queuename": 5}', 200, "it does not answer as YuniKorn does"),
        (b"\xff", 200, "it does not answer as YuniKorn does"),
        (b"", 404, "it answered HTTP 404"),
        (None, 0, "Connection refused"),
    ],
)
async def test_a_yunikorn_that_cannot_be_read_is_a_finding(capsys, body, status, cause):
    async with open_site(cluster().start("job")) as site, serving(body, body, status) as address:
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            where = address if status else Address(*deaf.getsockname())
            flags = ("--json", "--server", site.url, "--yunikorn", where)
            code, text, _ = await corral(capsys, "shadow", *flags)
    [finding] = json.loads(text)["findings"]
    assert (code, finding["blocks"], cause in finding["text"]) == (2, True, True)


async def test_only_a_figure_that_stays_as_it_is_counts():
    sim = cluster(queue("a", max={"cpu": 2}), queue("b", max={"gpu": 0}), queue("busy"))
    sim.start("job", queue="root.busy")
    compared, ours = Comparison("http://yunikorn"), await books_of(sim.view)
    for step in range(4):
        theirs = yunikorns(
            {"queuename": "root.a", "maxResource": {"cpu": 2}},
            {"queuename": "root.b"},
            {"queuename": "root.busy", "allocatedResource": {"vcore": 2000 + step, "pods": 1}},
            {"queuename": "root.extra"},
            {"queuename": "root.dynamic", "isManaged": False},
            apps=[running("job", "root.busy", vcore=2000 + step)],
        )
        compared.update(ours, read_yunikorns(*theirs), step * LAG / 3)
        compared.add_to(report := sim.report())
        assert bool(report.mismatches) == (step == 3)
    assert {each.subject: each.cause for each in report.mismatches} == {
        "queue root.a": Cause.CPU_LIMIT,
        "queue root.b": Cause.ZERO_MAXIMUM,
        "queue root.extra": Cause.UNEXPLAINED,
    }


async def test_many_figures_of_one_cause_do_not_hide_another(monkeypatch):
    monkeypatch.setattr(comparison, "MAX_LISTED", 2)
    sim = cluster(*(queue(name, max={"gpu": 0}) for name in "abc"), queue("d", max={"vcore": 1}))
    theirs = read_yunikorns(*yunikorns(*({"queuename": f"root.{name}"} for name in "abcd")))
    compared = Comparison("http://yunikorn")
    for now in (0, LAG):
        compared.update(await books_of(sim.view), theirs, now)
    compared.add_to(report := sim.report())
    assert [it.cause for it in report.mismatches] == [*[Cause.ZERO_MAXIMUM] * 2, Cause.UNEXPLAINED]


def test_it_reads_the_replies_of_a_running_yunikorn():
    samples = CHECKOUT / "tests/web/rest/samples"
    replies = [
        (samples / name).read_bytes() for name in ("queues.json", "applications-active.json")
    ]
    books = read_yunikorns(*replies)
    leaves = [each for each in books.queues.values() if each.leaf]
    assert sum(each.used.get("cpu", 0) for each in leaves) == books.queues["root"].used["cpu"] > 0
    assert {each.queue for each in books.applications} <= books.queues.keys()
    assert books.applications
