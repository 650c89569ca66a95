import asyncio
import json
import socket

from corral.web.recording import kinds
from corral.web.recording.history import STREAM_BACKLOG, Record
from corral.web.rest import events
from tests.support.waiting import eventually
from tests.support.web import WebHarness, open_site

BATCH, STREAM = "/ws/v1/events/batch", "/ws/v1/events/stream"


def add(h, count, message=""):
    """Add records whose object is their own ID."""
    history = h.recorder.history
    ids = range(history.end, history.end + count)
    history.add(*(Record(kinds.POD_NOTE, h.now, str(each), message=message) for each in ids))


def ids(records):
    return [int(record["objectID"]) for record in records]


async def line(reply):
    async with asyncio.timeout(20):
        return json.loads(await reply.content.readline())


async def test_batches_of_a_history_that_has_wrapped():
    h = WebHarness(event_history_size=10, event_batch_size=6).settle()
    add(h, 25 - h.recorder.history.end)
    async with open_site(h) as site:
        first = await site.get(BATCH)
        assert (first["LowestID"], first["HighestID"]) == (15, 24)
        assert ids(first["EventRecords"]) == [15, 16, 17, 18, 19, 20]
        for query, expected in {
            "start=17&count=2": [17, 18],
            "start=22": [22, 23, 24],
            "count=99": [15, 16, 17, 18, 19, 20],
        }.items():
            assert ids((await site.get(f"{BATCH}?{query}"))["EventRecords"]) == expected
        for start in (0, 14, 25, 2**64 - 1):
            assert (await site.get(f"{BATCH}?start={start}"))["EventRecords"] is None


async def test_a_reload_resizes_the_history_or_turns_it_off():
    h = WebHarness().settle()
    add(h, 50)
    h.configure(event_history_size=3)
    async with open_site(h) as site:
        assert len((await site.get(BATCH))["EventRecords"]) == 3
        h.configure(event_tracking=False)
        h.settle()
        for path in (BATCH, STREAM):
            assert (await site.get(path, 500))["message"] == "Event tracking is disabled"


async def test_a_long_message_is_cut_between_characters():
    h = WebHarness().settle()
    add(h, 1, "é" * 600)
    async with open_site(h) as site:
        assert (await site.get(BATCH))["EventRecords"][-1]["message"] == "é" * 510 + "..."


async def test_each_stream_gets_the_instance_the_last_records_and_every_later_one():
    h = WebHarness(event_history_size=5).settle()
    add(h, 10 - h.recorder.history.end)
    async with (
        open_site(h) as site,
        site.http.get(f"{STREAM}?count=2") as early,
        site.http.get(STREAM) as late,
    ):
        instance = {"InstanceUUID": (await site.get(BATCH))["InstanceUUID"]}
        assert await line(early) == await line(late) == instance
        assert "Content-Encoding" not in early.headers
        assert ids([await line(early), await line(early)]) == [8, 9]
        add(h, 2500)
        for reply in (early, late):
            assert ids([await line(reply) for _ in range(2500)]) == list(range(10, 2510))


async def test_the_limits_on_streams_go_by_address_and_a_closed_stream_makes_room():
    h = WebHarness(max_event_streams=2, max_event_streams_per_host=1)
    async with open_site(h) as site:
        async with site.http.get(STREAM, headers={"Host": "another"}) as first:
            assert first.status == 200
            assert (await site.get(STREAM, 503))["message"] == "Too many streaming connections"
            [listed] = (await site.get("/debug/fullstatedump"))["eventStreams"]
            assert listed["Name"] == "127.0.0.1"

            h.configure(max_event_streams=2)
            h.settle()
            async with site.http.get(STREAM) as second:
                assert second.status == 200
                await site.get(STREAM, 503)
        await eventually(lambda: not h.context.streams.readers)


async def test_a_stream_that_falls_out_of_the_history_is_told_and_ended():
    h = WebHarness(event_history_size=5)
    async with open_site(h) as site, site.http.get(STREAM) as reply:
        await line(reply)
        add(h, STREAM_BACKLOG + 1)
        assert (await line(reply))["message"] == "The stream fell behind the event history"
        assert await reply.read() == b""


async def test_a_reader_that_does_not_read_is_dropped(monkeypatch):
    monkeypatch.setattr(events, "WRITE_SECONDS", 0.05)
    h = WebHarness()
    with socket.socket() as client:
        async with open_site(h) as site:
            client.connect(site.address)
            client.sendall(f"GET {STREAM} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
            await eventually(lambda: h.context.streams.readers)
            add(h, 30_000, "x" * 1000)
            await eventually(lambda: not h.context.streams.readers)
