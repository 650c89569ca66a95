"""Stands between the cluster's events and an engine that decides nothing.

Each event is judged against the engine's state just before the engine hears of it.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from corral import __version__
from corral.engine import events
from corral.engine.actions import Action
from corral.engine.engine import Engine
from corral.engine.events import Event
from corral.engine.views import (
    BOUND,
    DISMISSED,
    NEW,
    TrackedPod,
    amount,
    counted,
    quantity,
    sentence,
)
from corral.model.pods import Pod
from corral.shadow import quirks
from corral.shadow.bindings import Bindings
from corral.shadow.causes import Cause
from corral.shadow.changes import QUEUES, UNSCHEDULED, Changes
from corral.shadow.comparison import Comparison
from corral.shadow.gangs import GangStarts
from corral.shadow.report import Finding, Report, conclude
from corral.shadow.tally import MAX_LISTED, Tally
from corral.shadow.timing import LAG, REVIEW_EVERY
from corral.shadow.victims import Victims
from corral.shadow.waits import Waits

_LONGEST_REJECTION_PAUSE = 300.0
_MAX_FINDINGS = 20


class Relisted(Event, frozen=True):
    """A change to a pod that a list has shown, so out of its order."""

    change: Event


class PreemptionAnnounced(Event, frozen=True):
    victim: str
    preemptor: str


class Watcher:
    """Driven like an engine. `obstacles` says why the picture may be wrong at the moment."""

    def __init__(
        self, engine: Engine, now: float, obstacles: Callable[[], list[str]] = list
    ) -> None:
        self.tally = tally = Tally()
        self.comparison: Comparison | None = None
        self.remarks: Callable[[], list[str]] = list
        """Gives what the shadow lacks, but can do without."""
        self._engine = engine
        self._view = view = engine.view
        self._obstacles = obstacles
        self._since = self._reviewed = self._survey_at = now
        self._unbound: dict[str, float] = {}
        """When each of the scheduler's pods that waits was first seen, by uid."""
        self._changes = changes = Changes()
        self._bindings = Bindings(view, tally, changes)
        self._gangs = GangStarts(view, tally)
        self._waits = Waits(view, tally, self._bindings.rejected, now)
        self._victims = Victims(view, tally, changes, self._unbound)
        self._batch: list[Event] = []
        self._actions: list[Action] = []

    @property
    def ready(self) -> bool:
        return self._engine.ready

    @property
    def deadline(self) -> float | None:
        times = [self._engine.deadline]
        if self._bindings.suspects or self._victims.convictions:
            times.append(self._reviewed + REVIEW_EVERY)
        if self.ready and (self._unbound or self._gangs.partial):
            times.append(self._survey_at)
        return min((each for each in times if each is not None), default=None)

    def apply(self, happened: Iterable[Event], now: float) -> None:
        is_clear = self.ready and not self._obstacles()
        for event in happened:
            if isinstance(event, events.PodChanged | events.PodRemoved):
                self._take_pod(event, now, is_clear)
            elif isinstance(event, Relisted):
                self._waits.forget()
                self._take_pod(event.change, now, False)
            elif isinstance(event, PreemptionAnnounced):
                self._victims.note_announcement(event.victim, event.preemptor)
            else:
                self._take_other(event, now)
        self._flush(now)

    def decide(self, now: float) -> list[Action]:
        """Return nothing but lookups of users' groups."""
        actions, self._actions = self._actions + self._engine.decide(now), []
        if self.ready and now >= self._reviewed + REVIEW_EVERY:
            self._reviewed = now
            self._bindings.review(now)
            self._victims.review(now)
        if self.ready and now >= self._survey_at:
            self._survey(now)
        return actions

    def report(self, now: float, limit: int = MAX_LISTED) -> Report:
        tally, comparison = self.tally, self.comparison
        listed = (it for each in tally.listed.values() for it in islice(each.values(), limit))
        unreported = sum(not each.is_reported for each in self._bindings.suspects)
        report = Report(
            is_ready=self.ready and not self._obstacles(),
            time=now,
            since=self._since,
            version=__version__,
            cluster_id=self._view.options.cluster_id,
            checksum=self._view.configuration.checksum,
            judged=replace(tally.judged),
            differing=tally.pods.total(),
            suspects=unreported + len(self._victims.convictions),
            causes=[],
            differences=sorted(listed, key=lambda each: each.time),
            findings=list(self._findings()),
        )
        if comparison is not None:
            comparison.add_to(report)
        return conclude(report, +tally.pods)

    def _flush(self, now: float) -> None:
        if self._batch:
            batch, self._batch = self._batch, []
            self._engine.apply(batch, now)

    def _take_other(self, event: Event, now: float) -> None:
        if self.ready:
            self._flush(now)
            if subject := self._subject_of(event):
                self._changes.note(subject, now)
        self._batch.append(event)

    def _subject_of(self, event: Event) -> object:
        """Name what an event changes, unless it only repeats what is known."""
        match event:
            case events.Configured() | events.ControlsChanged():
                return QUEUES
            case events.NamespaceChanged(namespace):
                before = self._view.namespaces.get(namespace.name)
                return before not in (None, namespace) and ("namespace", namespace.name)
            case events.NodeChanged(node):
                host = self._view.nodes.hosts.get(node.name)
                if host is None or host.node is None:
                    return "added", node.name
                return host.node != node and ("node", node.name)
            case events.NodeRemoved(name):
                return "node", name
        return None

    def _take_pod(self, event: Event, now: float, is_judged: bool) -> None:
        if isinstance(event, events.PodRemoved):
            self._unbound.pop(event.uid, None)
            self._note_departure(event.uid, None, now, is_judged)
        elif isinstance(event, events.PodChanged):
            self._note_change(event.pod, now, is_judged)
        self._batch.append(event)

    def _note_change(self, spec: Pod, now: float, is_judged: bool) -> None:
        is_leaving = spec.ended or spec.deleted_at is not None
        if spec.submission is None:
            if is_leaving:
                self._note_departure(spec.uid, spec, now, False)
            elif (node := spec.node or spec.nominated_node) and spec.uid not in self._view.pods:
                self._changes.note(("node", node), now)  # Two schedulers can take the same room.
            return
        if spec.node is None and not is_leaving:
            self.tally.judged.pods += spec.uid not in self._unbound
            self._unbound.setdefault(spec.uid, now)
            if spec.constraints.claims or spec.device_claims:
                self._changes.note(("slow", spec.namespace), now)
            if spec.submission.required_node:
                self._victims.note_daemon()
            return
        seen = self._unbound.pop(spec.uid, None)
        if seen is None and is_leaving:
            self._note_departure(spec.uid, spec, now, is_judged)
        elif seen is None:
            self._note_running(spec, now)
        elif spec.node is not None:
            pod = self._admitted(spec.uid, now) if is_judged else None
            if pod is not None and self._judge_binding(pod, spec.node, seen, now):
                self.tally.judged.bindings += 1
            else:
                self.tally.judged.skipped += 1
                self._gangs.excuse(self._view.pods.get(spec.uid))
        elif is_judged and spec.end_reason == "ApplicationRejected":
            pod = self._admitted(spec.uid, now)
            if pod is not None:
                self._bindings.judge_rejection(pod, seen, now)

    def _note_running(self, spec: Pod, now: float) -> None:
        """Follow a pod that was created on its node, or that is resized there."""
        if not self.ready:
            return
        if spec.uid not in self._view.pods:
            self._flush(now)
        pod = self._view.pods.get(spec.uid)
        self.tally.judged.skipped += pod is None
        if pod is None or not spec.request.items() <= pod.spec.request.items():
            self._changes.note(UNSCHEDULED, now)
            self._changes.note(("node", spec.node), now)

    def _admitted(self, uid: str, now: float) -> TrackedPod | None:
        """Bring the engine up to date, and have it give a pod that it has just seen its queue."""
        self._flush(now)
        pod = self._view.pods.get(uid)
        if pod is not None and pod.state is NEW:
            self._actions += self._engine.decide(now)
        return pod

    def _judge_binding(self, pod: TrackedPod, node: str, seen: float, now: float) -> bool:
        is_judged = self._bindings.judge(pod, node, seen, now)
        self._gangs.note_binding(pod, now)
        self._waits.note_binding(pod, now)
        self._changes.note(("bound", pod.spec.namespace), now)
        if pod.tenant is not None:
            self._victims.note_binding(pod, node, seen)
            self._changes.note(("started", pod.tenant.app.queue.path), now)
        return is_judged

    def _note_departure(self, uid: str, last: Pod | None, now: float, is_judged: bool) -> None:
        if not self.ready:
            return
        self._flush(now)
        pod = self._view.pods.get(uid)
        if pod is None or pod.state is not BOUND:
            return
        self._changes.note(("left", pod.spec.namespace), now)
        if pod.tenant is None or pod.spec.deleted_at is not None:
            return
        if last is not None and last.deleted_at is None:
            self._changes.note(("ended", pod.tenant.app.queue.path), now)
        elif is_judged and not pod.placeholder:
            self._victims.note_deletion(pod, (last or pod.spec).disrupted, now)

    def _survey(self, now: float) -> None:
        # A longer line costs more to survey, so it is surveyed less often.
        self._survey_at = now + 1 + min(len(self._unbound) / 1000, 4)
        self._changes.prune(now)
        self.tally.keep_only(self._view.pods)
        if self._obstacles():
            self._waits.forget()
            self._gangs.partial.clear()
            return
        self._waits.survey(now)
        self._gangs.review(now)
        for uid, seen in self._unbound.items():
            if now < seen + LAG:
                break
            pod = self._view.pods.get(uid)
            if pod is not None and pod.state is DISMISSED and not self.tally.has(uid):
                # Corral itself pauses before it fails a controller's next pod.
                pause = _LONGEST_REJECTION_PAUSE if pod.submission.controller else 0
                if now >= seen + LAG + pause:
                    self.tally.judged.waits += self._bindings.judge_outsider(pod, None, now)

    def _findings(self) -> Iterator[Finding]:
        view, obstacles = self._view, self._obstacles()
        if not (obstacles or self.ready):
            obstacles = ["It is still reading the cluster."]
        yield from (Finding(text=each, blocks=True) for each in obstacles)
        yield from (Finding(text=each) for each in self.remarks())
        if gangs := self._gangs.with_spare_placeholders:
            text = f"{counted(gangs, 'gang')} got placeholders for members that existed."
            yield _finding(f"{text} Corral would bind those members at once.", Cause.PLACEHOLDERS)
        excesses = (
            (queue, name, most)
            for queue in view.queues.values()
            for name, most in queue.max.items()
            if queue.used.get(name, 0) > most
        )
        for queue, name, most in islice(excesses, _MAX_FINDINGS):
            used = f"uses {quantity(name, queue.used[name])}"
            text = f"Queue {queue.path} {used}, above its maximum of {amount(name, most)}."
            yield _finding(text, quirks.of_maximum(view, queue, name))
        for warning in view.configuration.warnings[:_MAX_FINDINGS]:
            yield Finding(text=sentence(str(warning)))


def _finding(text: str, cause: Cause | None) -> Finding:
    return Finding(text=text, link=cause and cause.link, setting=(cause and cause.setting) or None)
