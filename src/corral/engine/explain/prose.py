"""An explanation as text for a terminal. It reads only the report, so a client can use it."""

import textwrap
from collections.abc import Iterator

from corral.config.problems import printable
from corral.engine.explain import wording
from corral.engine.explain.report import (
    Explanation,
    GangProgress,
    LimitHit,
    NodeSurvey,
    Place,
)

_MARGIN = 12


def render(explanation: Explanation, width: int = 100) -> str:
    """Control characters in users' text are spelled out."""
    it = explanation
    age = wording.duration(it.time - it.created)
    lines = _wrap(f"Pod {it.namespace}/{it.name}: {it.state}, created {age} ago", width)
    lines += ["", *_wrap(it.summary, width)]
    sections = {
        "Asks for": [f"{wording.amounts(it.request)}, at priority {it.priority}"],
        "Queue": list(_queue(it)),
        "In line": list(_place(it.place)) if it.place else [],
        "Limits": [line for hit in it.limits for line in _limit(hit)],
        "Gang": list(_gang(it.gang)) if it.gang else [],
        "Nodes": list(_nodes(it.nodes)) if it.nodes else [],
        "Preemption": [it.preemption.verdict, *it.preemption.details] if it.preemption else [],
        "Note": it.notes,
        "To unblock": [f"- {remedy}" for remedy in it.remedies],
        "Story": [
            f"{wording.duration(it.time - each.time):>6} ago  {each.text}" for each in it.story
        ],
    }
    for title, entries in sections.items():
        lines += [""] if entries else []
        for index, entry in enumerate(entries):
            lines += _wrap(entry, width, ("" if index else title).ljust(_MARGIN))
    return "\n".join(lines)


def _wrap(text: str, width: int, margin: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text),
        max(width, 40),
        initial_indent=margin,
        subsequent_indent=" " * (len(margin) + 2) if margin else "",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _queue(it: Explanation) -> Iterator[str]:
    if it.queue:
        yield f"{it.queue}, by {it.placed_by}"
        yield f"Application {it.application}, user {it.user}"


def _place(place: Place) -> Iterator[str]:
    if place.urgent:
        yield "First, ahead of every queue, as room is already held for it or its gang."
        return
    yield (
        f"Number {place.position:,} of {place.waiting:,} in its queue, "
        f"with {wording.count(place.applications_ahead, 'application')} ahead ({place.order})."
    )
    if place.queues_ahead:
        yield f"Offered room before its queue: {wording.listing(place.queues_ahead)}."


def _limit(hit: LimitHit) -> Iterator[str]:
    used, most, wanted = (
        wording.amount(hit.resource, each) for each in (hit.used, hit.maximum, hit.wanted)
    )
    yield wording.sentence(f"{hit.title}: {hit.resource} {used} of {most} used, {wanted} wanted")
    for kind in dict.fromkeys(each.kind for each in hit.holders):
        shares = [
            each.name
            if hit.resource == "applications"
            else f"{each.name} ({wording.amount(hit.resource, each.amount)})"
            for each in hit.holders
            if each.kind == kind
        ]
        yield f"  by {kind}: {', '.join(shares)}"


def _gang(gang: GangProgress) -> Iterator[str]:
    room = f"room for {gang.minimum - gang.lacking:,} of {wording.count(gang.minimum, 'member')}"
    yield wording.sentence(f"{gang.title}: {gang.phase.lower()}, with {room}")
    for group in gang.groups:
        counts = {
            "not created yet": group.missing,
            "placed": group.placed,
            "held by placeholders": group.placeholders,
            "finished": group.finished,
            "without room": group.lacking,
        }
        states = "".join(f", {number:,} {state}" for state, number in counts.items() if number)
        yield f"  {group.name} ({wording.amounts(group.request)}): {group.minimum:,} needed{states}"


def _nodes(nodes: NodeSurvey) -> Iterator[str]:
    has = "has" if nodes.fitting == 1 else "have"
    yield f"{nodes.fitting:,} of {wording.count(nodes.total, 'node')} {has} a place for it."
    for refusal in nodes.refusals:
        yield f"  {wording.nodes_that(refusal.count, refusal.reason)}"
    if nearest := nodes.nearest:
        yield f"Nearest miss: {nearest.node}, which {wording.listing(nearest.reasons)}."
