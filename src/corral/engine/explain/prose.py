"""An explanation as text for a terminal. It reads only the report, so a client can use it."""

import math
import textwrap
from collections.abc import Iterator

from corral.config.problems import printable
from corral.engine.explain import wording
from corral.engine.explain.report import (
    Certainty,
    Explanation,
    Forecast,
    GangProgress,
    LimitHit,
    NodeSurvey,
    PastShare,
    Place,
)

_BASES = {
    Certainty.PROMISED: "a promise, unless work that outranks it arrives",
    Certainty.ESTIMATED: "an estimate, which moves as pods end and arrive",
}
_MARGIN = 12
_AGE_WIDTH = len("59m59s ago  ")


def render(explanation: Explanation, width: int = 100) -> str:
    """Control characters in users' text are spelled out."""
    it = explanation
    age = wording.duration(it.time - it.created)
    state = f"{it.state} ({it.outcome})" if it.outcome else it.state
    lines = _wrap(f"Pod {it.namespace}/{it.name}: {state}, created {age} ago", width)
    lines += ["", *_wrap(it.summary, width)]
    sections = {
        "Starts": list(_forecast(it.forecast, it.time)) if it.forecast else [],
        "Asks for": [f"{wording.quantities(it.request)}, at priority {it.priority}"],
        "Queue": list(_queue(it)),
        "In line": list(_place(it.place)) if it.place else [],
        "Past use": list(_past_use(it.place.past_use)) if it.place else [],
        "Limits": [line for hit in it.limits for line in _limit(hit)],
        "Gang": list(_gang(it.gang)) if it.gang and it.gang.minimum else [],
        "Nodes": list(_nodes(it.nodes)) if it.nodes and it.nodes.total else [],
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
            hang = _AGE_WIDTH if title == "Story" else 4 if entry.startswith(" ") else 2
            lines += _wrap(entry, width, ("" if index else title).ljust(_MARGIN), hang)
    return "\n".join(lines)


def _wrap(text: str, width: int, margin: str = "", hang: int = 0) -> list[str]:
    return textwrap.wrap(
        printable(text),
        max(width, 40),
        initial_indent=margin,
        subsequent_indent=" " * (len(margin) + hang),
        break_long_words=False,
        break_on_hyphens=False,
    )


def expected_start(forecast: Forecast, now: float) -> str:
    if forecast.start is None:
        return "unknown"
    if forecast.start < now + 1:
        return "any moment now"
    wait = wording.duration(forecast.start - now)
    return f"within {wait}" if forecast.certainty is Certainty.PROMISED else f"in about {wait}"


def _forecast(forecast: Forecast, now: float) -> Iterator[str]:
    basis = _BASES.get(forecast.certainty, forecast.unknown_because)
    yield wording.sentence(f"{expected_start(forecast, now)}: {basis}")
    yield from (f"It waits for {each}." for each in forecast.waits_for)
    if limit := forecast.limit_to_start_now:
        most = f"activeDeadlineSeconds: {limit} ({wording.duration(limit)})"
        yield f"With {most} or less, it could start now."


def _queue(it: Explanation) -> Iterator[str]:
    if it.queue:
        is_rule = (it.placed_by or "").startswith("rule ")
        how = f", chosen by {'placement ' * is_rule}{it.placed_by}" if it.placed_by else ""
        yield f"{it.queue}{how}"
        yield f"Application {it.application}, user {it.user}"


def _place(place: Place) -> Iterator[str]:
    if place.urgent:
        yield "First, ahead of every queue, as room is already held for it or its gang."
        return
    if place.waiting == 1:
        yield "No other pod waits in its queue."
    else:
        apps = wording.counted(place.applications_ahead, "other application")
        behind = f", behind {apps}" if place.applications_ahead else ""
        yield f"Number {place.position:,} of {place.waiting:,} in its queue{behind}."
        yield f"Applications go {place.order}."
    if place.queues_ahead:
        yield f"Free room is offered first to {wording.listing(place.queues_ahead)}."


def _past_use(shares: list[PastShare]) -> Iterator[str]:
    for it in shares:
        who = f"queue {it.queue}" if it.user is None else f"user {it.user}"
        mean_life = it.halflife / math.log(2)
        used = wording.averages({name: each / mean_life for name, each in it.seconds.items()})
        yield wording.sentence(
            f"{who}{', which goes first' * it.ahead}: {used} on average, a share of "
            f"{it.share * 100:.3g}% (half-life {wording.duration(it.halflife)})"
        )


def _limit(hit: LimitHit) -> Iterator[str]:
    used, wanted = (wording.amount(hit.resource, each) for each in (hit.used, hit.wanted))
    most = wording.quantity(hit.resource, hit.maximum)
    yield wording.sentence(f"{hit.title}: {used} of {most} in use, {wanted} more wanted")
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
    room = f"room for {gang.minimum - gang.lacking:,} of {wording.counted(gang.minimum, 'member')}"
    yield wording.sentence(f"{gang.title}: {gang.phase.lower()}, with {room}")
    for group in gang.groups:
        counts = {
            "placed": group.placed,
            "held": group.held,
            "kept by placeholders": group.placeholders,
            "finished": group.finished,
            "not created yet": group.missing,
        }
        states = ", ".join(f"{number:,} {state}" for state, number in counts.items() if number)
        room = f"room for {group.minimum - group.lacking:,} of {group.minimum:,}"
        size = f"Each needs {wording.quantities(group.request)}."
        yield f"  {group.name}: {room}{states and f' ({states})'}. {size}"


def _nodes(nodes: NodeSurvey) -> Iterator[str]:
    yield f"{nodes.fitting:,} of {wording.counted(nodes.total, 'node')} could take it now."
    for refusal in nodes.refusals:
        yield f"  {wording.nodes_that(refusal.count, refusal.reason)}"
    if (nearest := nodes.nearest) and len(nearest.reasons) == 1:
        yield f"The nearest miss is node {nearest.node}, which {nearest.reasons[0]}."
    elif nearest:
        yield f"The nearest miss is node {nearest.node}, which"
        yield from (f"  {reason}" for reason in nearest.reasons)
