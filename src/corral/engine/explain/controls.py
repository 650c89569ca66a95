"""What is said about an operator's orders."""

from corral.engine.explain import wording
from corral.engine.explain.finding import Finding
from corral.engine.explain.report import Cause
from corral.model.controls import Control, Verb

REASONS = {
    Verb.HOLD: "Held",
    Verb.RELEASE: "Released",
    Verb.BOOST: "Boosted",
    Verb.MOVE: "Moved",
    Verb.PAUSE: "Paused",
    Verb.RESUME: "Resumed",
}
"""Those of the Kubernetes events."""


def subject(order: Control) -> str:
    if order.is_about_queue:
        return f"queue {order.name}"
    return f"application {order.namespace}/{order.name}"


def state(order: Control) -> str:
    """As in "queue root.a is paused by ada: maintenance"."""
    detail = {Verb.BOOST: f" (priority {order.by:+})", Verb.MOVE: f" to {order.queue}"}
    past = REASONS[order.verb].lower() + detail.get(order.verb, "")
    return f"{subject(order)} is {past} {order.signature}"


def done(order: Control, waiting: int) -> str:
    count = f" It has {wording.counted(waiting, 'waiting pod')}." if waiting else ""
    return wording.sentence(state(order)) + count


def moved_by(order: Control) -> str:
    return f"a move {order.signature}"


def stopped(order: Control) -> Finding:
    summary = f"{wording.sentence(state(order))} That was at {wording.moment(order.time)}."
    if order.is_about_queue:
        return Finding(
            Cause.PAUSED, summary, [f"Ask an operator to run corral resume {order.name}."]
        )
    remedy = f"Ask an operator to run corral release {order.namespace}/{order.name}."
    return Finding(Cause.ON_HOLD, summary, [remedy])
