"""Corral's usage report, against the pods' own timestamps. This shares no code with Corral."""

from collections import Counter

from tests.chaos.checker import Violation

TOLERANCE = 0.01


def by_timestamps(pods):
    """Return the millicore-seconds of each queue's pods, from the last version of each."""
    used = Counter()
    for pod in pods:
        if pod.node and pod.started_at and not pod.placeholder:
            used[pod.queue] += pod.request.get("cpu", 0) * max(pod.ended_at - pod.started_at, 0)
    return used


def compare(report, pods):
    """Return the figures of each queue and of all, as reported and as true, and the violations."""
    true = by_timestamps(pods)
    reported = {row["queue"]: row["seconds"].get("cpu", 0) for row in report["rows"]}
    figures = {queue: (reported.get(queue, 0), true[queue]) for queue in sorted({*true, *reported})}
    ours, theirs = figures["total"] = (report["total"]["seconds"]["cpu"], true.total())
    violations = []
    if abs(ours - theirs) > TOLERANCE * theirs:
        violations.append(Violation("usage", f"reported and true millicore-seconds: {figures}"))
    if report["total"]["pods"] > (
        bound := sum(bool(it.node and not it.placeholder) for it in pods)
    ):
        violations.append(Violation("usage", f"{report['total']['pods']} pods of {bound}"))
    return figures, violations
