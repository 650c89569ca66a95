"""Runs that finished under an earlier leader, from the history, for the list of applications."""

from collections import defaultdict
from contextlib import suppress
from itertools import count

import msgspec

from corral.engine.views import GONE, AppState, TrackedPod
from corral.history import documents, records
from corral.model.pods import Identity, Phase, Pod, Submission
from corral.model.resources import Resources
from corral.web.pacing import Pacer
from corral.web.recording.outcomes import Outcome
from corral.web.recording.runs import Departure, Run, Runs

_FIRST_KEY = -1_000_000
"""Below the keys of the engine's applications, and of the runs that are found in Kubernetes."""


async def recall(runs: Runs, stored: list[records.Run], now: float) -> None:
    """A run that is known from pods which still exist gets its other pods, and its counts."""
    keys, pacer = count(_FIRST_KEY, -1), Pacer()
    namesakes: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for each in runs.all():
        namesakes[each.namespace, each.id].append(each)
    for past in stored:
        namespace, app_id, queue, user = past.owner
        known = [it for it in namesakes[namespace, app_id] if _overlap(it, past)]
        if known:
            run = known[0]
        else:
            run = Run(app_id, namespace, Identity(user), next(keys))
            is_rejected = set(past.outcomes) == {records.Outcome.REJECTED}
            run.state = AppState.REJECTED if is_rejected else AppState.COMPLETED
            run.queue, run.log = queue or None, [(past.finished, run.state, "from the history")]
            run.reason = past.pods[-1].reason if is_rejected and past.pods else ""
            namesakes[namespace, app_id].append(run)
            runs.file(run, now)
        asked = _submission(past)
        for record in past.pods:
            if record.uid not in runs.departed and record.outcome and record.finished is not None:
                pod, outcome = _pod(record, asked, next(keys)), _outcome(record.outcome)
                run.join(pod)
                runs.keep(Departure(pod, run, outcome, record.finished))
                if record.preempted is not None:
                    runs.preemptions[record.uid] = (record.preempted, record.reason)
                if record.uid in runs.departed:  # It is the first to make room for newer ones.
                    runs.departed.move_to_end(record.uid, last=False)
        run.submitted = min(run.submitted, past.submitted)
        run.started = min(filter(None, (run.started, past.started)), default=None)
        for kind, pods in past.outcomes.items():
            if _outcome(kind) in run.endings:
                run.outcomes[_outcome(kind)] = max(run.outcomes[_outcome(kind)], pods)
        await pacer.breathe()


def _overlap(run: Run, past: records.Run) -> bool:
    ended = float("inf") if run.app else run.ended or run.submitted
    return run.submitted <= past.finished and past.submitted <= ended


def _outcome(outcome: records.Outcome) -> Outcome:
    return Outcome.DELETED if outcome is records.Outcome.VANISHED else Outcome[outcome.name]


def _submission(past: records.Run) -> Submission:
    with suppress(msgspec.DecodeError):
        if asked := documents.decode(past.spec, documents.Spec).submission:
            return msgspec.structs.replace(asked, owner_pod=None)  # It stands for all its pods.
    return Submission(application=past.owner.application, identity=Identity(past.owner.user))


def _pod(record: records.PodRecord, asked: Submission, serial: int) -> TrackedPod:
    assert record.outcome is not None
    assert record.finished is not None
    outcome = _outcome(record.outcome)
    spec = Pod(
        uid=record.uid,
        namespace=record.owner.namespace,
        name=record.name,
        request=documents.decode(record.request, Resources),
        created=record.created,
        submission=asked,
        node=record.node or None,
        phase=Phase.SUCCEEDED if outcome is Outcome.SUCCEEDED else Phase.FAILED,
        scheduled=record.bound,
        started=record.started,
        finished=record.finished,
        end_reason=record.reason if outcome is Outcome.FAILED else "",
    )
    pod = TrackedPod(spec, serial)
    pod.state, pod.last = GONE, spec
    # A preemption is a moment of the story already, with its reason.
    reason = record.reason if record.preempted is None else "it was evicted"
    pod.story = [(record.finished, GONE, reason or f"it ended: {record.outcome}")]
    return pod
