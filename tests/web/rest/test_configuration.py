import asyncio
import gzip
import json
import os

import psutil
import pytest
import yaml

from corral.config.queues import parse_queues
from corral.web.rest import configuration
from corral.web.uploads import MAX_BODY
from tests.engine.harness import queue, tree
from tests.support.waiting import eventually
from tests.support.web import WebHarness, open_site
from tests.web.rest.scenario import QUEUES

VALIDATE = "/ws/v1/validate-conf"
AWKWARD = {"Mixed Case": "yes", "lines": "a\n\nb\n\n", "odd": "- {é}: \x85 #", "empty": ""}


@pytest.mark.parametrize(
    "text",
    [QUEUES, "", tree(queue("a", properties=AWKWARD), preemption={"enabled": False})],
    ids=["sampled", "default", "awkward"],
)
async def test_the_yaml_reads_back_as_the_same_configuration(text):
    async with open_site(WebHarness(text, keys=AWKWARD | {"queues.yaml": text})) as site:
        reply = await site.http.get("/ws/v1/config")
        assert reply.headers["Content-Type"] == "application/x-yaml; charset=UTF-8"
        shown = yaml.safe_load(await reply.text())
    assert shown["extra"] == AWKWARD
    assert shown["checksum"] == parse_queues(text).checksum
    assert "childtemplate" not in shown["partitions"][0]["queues"][0]
    again = parse_queues(json.dumps({"partitions": shown["partitions"]}))
    assert again.partition == parse_queues(text).partition


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", None),
        (QUEUES.encode("utf-16"), None),
        (QUEUES.replace("6Gi", "6GB").encode(), "queue root.analytics.reports"),
        (b"partitions: \xc3\x28", "UTF-8"),
    ],
    ids=["empty", "valid", "invalid", "binary"],
)
async def test_validation_answers_200_with_a_verdict(body, reason):
    async with open_site(WebHarness()) as site, site.http.post(VALIDATE, data=body) as reply:
        assert reply.status == 200
        assert reply.headers["Access-Control-Allow-Methods"] == "OPTIONS, POST"
        verdict = await reply.json()
    if reason is None:
        assert verdict == {"allowed": True}
    else:
        assert verdict["allowed"] is False
        assert reason in verdict["reason"]


@pytest.mark.parametrize("sent", ["whole", "in chunks", "gzipped"])
async def test_an_oversized_body_gets_413(sent):
    body = b"#" * (MAX_BODY + 1)
    options = {
        "whole": {"data": pieces(body), "headers": {"Content-Length": str(len(body))}},
        "in chunks": {"data": pieces(body)},
        "gzipped": {"data": gzip.compress(body), "headers": {"Content-Encoding": "gzip"}},
    }[sent]
    async with open_site(WebHarness()) as site, site.http.post(VALIDATE, **options) as reply:
        assert reply.status == 413
        assert (await reply.json())["message"] == "the body is larger than 4 MiB"


async def pieces(body):
    yield body


async def test_a_validation_that_takes_too_long_is_ended(monkeypatch):
    monkeypatch.setattr(configuration, "VALIDATION_SECONDS", 0.001)
    async with open_site(WebHarness()) as site, site.http.post(VALIDATE, data=QUEUES) as reply:
        assert reply.status == 503
        assert not validators()


async def test_a_stop_ends_a_validation():
    large = QUEUES + "# padding\n" * 90_000
    async with open_site(WebHarness()) as site:
        asking = asyncio.ensure_future(site.http.post(VALIDATE, data=large))
        await eventually(validators)
    await asyncio.gather(asking, return_exceptions=True)
    assert not validators()


def validators():
    children = psutil.Process(os.getpid()).children()
    return [child for child in children if "corral.web.validator" in child.cmdline()]
