"""The event history as sentences, without the records that only keep books."""

import re

from corral.engine.views import AppState, quantities
from corral.web.api.parameters import EventsQuery
from corral.web.api.replies.scheduler import Event, EventPage
from corral.web.context import Context
from corral.web.recording import kinds
from corral.web.recording.history import Kind, Record, Subject
from corral.web.recording.outcomes import FAILURES
from corral.web.replies import RequestError

MAX_READ = 20_000
"""Records looked at for one reply."""

_CURSOR = re.compile(r"([0-9a-f]{8})-([0-9]{1,19})")
_BOOKKEEPING = {
    *(kinds.APP_ADDED, kinds.APP_REMOVED, kinds.QUEUE_JOINED, kinds.QUEUE_LEFT),
    *(kinds.NODE_CHARGED, kinds.NODE_RELEASED, kinds.GROUP_LINKED, kinds.GROUP_UNLINKED),
    *(kinds.USER_CHARGED, kinds.USER_RELEASED, kinds.GROUP_CHARGED, kinds.GROUP_RELEASED),
}
_OF_PODS = {
    kinds.POD_NOTE: "",
    kinds.REQUESTED: " asks for {amounts}",
    kinds.REQUEST_CANCELLED: " was withdrawn",
    kinds.REQUEST_TIMED_OUT: " timed out",
    kinds.ALLOCATED: " was bound{to_node}",
    kinds.ENDED: " ended",
    kinds.PREEMPTED: " was preempted",
    kinds.TIMED_OUT: ", a placeholder, timed out",
    kinds.REPLACED: ", a placeholder, was replaced",
    kinds.LOST_WITH_NODE: " was lost with its node",
}
_WARNINGS = {
    *(kinds.APP_STATES[state] for state in (AppState.REJECTED, AppState.FAILING, AppState.FAILED)),
    *(kinds.PREEMPTED, kinds.TIMED_OUT, kinds.REQUEST_TIMED_OUT, kinds.LOST_WITH_NODE),
    *(kinds.QUEUE_TRIMMED, kinds.NODE_DOWN),
}
_SUBJECTS = {Subject.APPLICATION: "application", Subject.NODE: "node", Subject.QUEUE: "queue"}


async def events(context: Context, query: EventsQuery) -> EventPage:
    """What happened since a cursor, or else what happened last."""
    history, run = context.recorder.history, context.instance.hex()[:8]
    match = _CURSOR.fullmatch(query.cursor)
    if query.cursor and (match is None or (match[1] == run and int(match[2]) > history.end)):
        raise RequestError(400, "cursor must be the `next` of an earlier reply")
    asked = int(match[2]) if match and match[1] == run else None
    start = max(history.start, history.end - MAX_READ if asked is None else asked)
    records = history.read(start, MAX_READ) or []
    shown = [
        (number, record)
        for number, record in enumerate(records, start)
        if record.kind not in _BOOKKEEPING and _is_wanted(record, query)
    ]
    end = start + len(records)
    if asked is None:
        shown = shown[-query.limit :]
    elif len(shown) > query.limit:
        end, shown = shown[query.limit][0], shown[: query.limit]
    gap = match is not None and asked != start
    items = [_event(context, number, record) for number, record in shown]
    return EventPage(context.clock(), f"{run}-{end}", end < history.end, gap, items)


def _subject(kind: Kind) -> str:
    return "pod" if kind in _OF_PODS else _SUBJECTS.get(kind.subject, "member")


def _application(record: Record) -> str | None:
    if record.kind is kinds.POD_NOTE:
        return record.reference_id
    return record.object_id if record.kind.subject is Subject.APPLICATION else None


def _is_wanted(record: Record, query: EventsQuery) -> bool:
    if record.kind is kinds.QUEUE_MAX and record.object_id == "root":
        return False  # It repeats every change to a node.
    if query.application and _application(record) != query.application:
        return False
    return query.subject == "all" or query.subject == _subject(record.kind)


def _event(context: Context, number: int, record: Record) -> Event:
    kind, subject = record.kind, _subject(record.kind)
    event = Event(
        id=number,
        time=record.time,
        subject=subject,
        kind=kind.title,
        text="",
        warning=kind in _WARNINGS or record.outcome in FAILURES,
        application=_application(record),
        node=record.object_id if subject == "node" else None,
        queue={"queue": record.object_id, "member": record.reference_id}.get(subject),
    )
    uid = record.object_id if kind is kinds.POD_NOTE else record.reference_id
    departed = context.recorder.runs.departed.get(uid)
    pod = context.view.pods.get(uid) or (departed.pod if departed else None)
    event.pod, event.uid = (str(pod.spec), uid) if pod else (None, None)
    figures = quantities(record.resource or {})
    if subject == "pod":
        if pod and kind not in (kinds.POD_NOTE, kinds.REQUESTED):
            event.node = pod.bound_to or None
        who = f"Pod {event.pod}" if pod else f"A pod of application {event.application}"
        to_node = f" to node {event.node}" if event.node else ""
        text = who + _OF_PODS[kind].format(amounts=figures, to_node=to_node)
        if kind is kinds.ENDED and departed:
            text += f": {departed.outcome.lower()}"
            event.warning = departed.outcome in FAILURES
    elif kind is kinds.NODE_SCHEDULABLE:
        done = "cordoned" if record.message.endswith("false") else "uncordoned"
        event.text = f"Node {event.node} {done}"
        return event
    else:
        text = _headline(record, subject)
        text += f" for pod {event.pod}" if pod and subject == "node" else ""
        text += f" in queue {event.queue}" if subject == "member" else ""
        text += f" ({figures})" if record.resource else ""
        text += f" ({record.outcome.lower()})" if record.outcome else ""
    event.text = f"{text}: {record.message}" if record.message else text
    return event


def _headline(record: Record, subject: str) -> str:
    """Put the name in a title such as "dynamic queue added" or "user limit set"."""
    title = record.kind.title
    noun = title.split()[0] if subject == "member" else subject
    named = f"{noun} {record.object_id}"
    text = title.replace(noun, named, 1) if noun in title else f"{named} {title}"
    return text[0].upper() + text[1:]
