"""Follows the engine, and keeps what the store has not been told yet.

Inside a step it only notes which pods have news. Records are made later, a batch at a time, so a
pod that is bound and ends between two batches is written once.

A standby writes nothing, but remembers the pods that it sees end. If the leader dies, those that
end before the takeover may be deleted by then, and only the standby has seen their times.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from corral.engine.events import Event, PodChanged, PodRemoved
from corral.engine.views import (
    BOUND,
    DISMISSED,
    GONE,
    HELD,
    NEW,
    NOMINATED,
    WAITING,
    Application,
    PodState,
    TrackedPod,
    View,
)
from corral.history import documents
from corral.history.gpus import with_model
from corral.history.held_room import HeldRoom
from corral.history.meters import PREEMPTED, Counters, owner_of
from corral.history.records import Kind, Outcome, Owner, PodRecord, Write
from corral.history.surroundings import NODE, Surroundings
from corral.history.times import end_of, start_of
from corral.model.nodes import Node
from corral.model.pods import Identity, Phase, Pod
from corral.model.resources import Amounts, Resources
from corral.model.values import EMPTY, FrozenMap

MAX_ENDED = 100_000
"""How many ended pods can wait for the database."""
STANDBY_MEMORY = 3600.0
BATCH_SIZE = 500
_MAX_CHARGES = 1000


class _Entry(msgspec.Struct, gc=False):
    """A pod with news. It refers only to values, so it keeps nothing of the engine alive."""

    spec: Pod
    seen: float
    serial: int = 0
    owner: Owner | None = None
    """None if it was never admitted."""
    identity: Identity | None = None
    request: Resources | None = None
    """As the engine counted it, with the devices that its claims ask for."""
    charge: Resources | None = None
    node_name: str = ""
    node: Node | None = None
    arrived: float | None = None
    bound_at: float = 0.0
    gone_at: float | None = None
    """None if it still exists, or had already ended when it was first seen."""
    last_seen: float | None = None
    """Set if it went at an unknown time between then and `gone_at`."""
    is_rejected: bool = False
    reason: str = ""
    preempted: float | None = None
    preempted_by: str = ""


class Journal:
    def __init__(self, *, is_durable: bool = False) -> None:
        """Only for a database does it also keep what a replay or a later leader needs."""
        self.counters = Counters()
        self.held = HeldRoom(self.counters)
        self.surroundings = Surroundings()
        self.dropped = 0
        self.summarised: dict[Owner, float] = {}
        self.billed: set[str] | None = set() if is_durable else None
        """The pods that this replica has billed, until it has asked which were never billed."""
        self._is_durable = is_durable
        self._view: View
        self._waiting: OrderedDict[str, tuple[TrackedPod, float]] = OrderedDict()
        """Pods that wait, and since when. Most are bound before they need a record of that."""
        self._live: OrderedDict[str, _Entry] = OrderedDict()
        self._ended: OrderedDict[str, _Entry] = OrderedDict()
        self._fates: dict[str, _Entry] = {}
        """Of pods that were preempted or failed by us, and are still there."""
        self._closed: set[str] = set()
        """Ended pods that still exist. The watch may show them again."""
        self._amendments: dict[str, Pod] = {}
        self._vanished: deque[str] = deque()
        self._held: deque[PodRecord] = deque()
        self._charges: dict[Resources, bool] = {}
        """Whether each recent charge can be recorded as it is, with no GPU model to add."""

    def follow(self, view: View) -> None:
        self._view = view

    @property
    def backlog(self) -> int:
        parts = (self._live, self._ended, self._vanished, self._held, self.surroundings.changes)
        return sum(map(len, parts)) + len(self.summarised)

    def events_applied(self, events: Sequence[Event], now: float) -> None:
        for event in events:
            if type(event) is PodChanged:
                spec = event.pod
                if spec.ended and spec.submission is not None and spec.uid not in self._closed:
                    self._closed.add(spec.uid)
                    if spec.uid not in self._ended:
                        self._end(_Entry(spec, now))
            elif type(event) is PodRemoved:
                self._closed.discard(event.uid)
            elif self._is_durable:
                self.surroundings.see(event, now)

    def pod_moved(self, pod: TrackedPod, before: PodState, cause: str, now: float) -> None:
        state, uid = pod.state, pod.spec.uid
        if state is HELD or state is NOMINATED:
            self.held.pods[pod] = None
        elif before is HELD or before is NOMINATED:
            self.held.pods.pop(pod, None)
        if pod.virtual or not (self._is_durable or pod.spec.submission):
            return
        if state is BOUND:
            self._waiting.pop(uid, None)
            self._ended.pop(uid, None)  # One that we tried to fail was bound after all.
            entry = self._live[uid] = self._describe(pod, now)
            if entry.owner is not None and entry.charge is not None:
                self.counters.start(pod, entry.owner.queue, entry.charge, now)
        elif state is WAITING:
            if before is NEW and self._is_durable:
                self._waiting[uid] = (pod, now)
        elif state is DISMISSED:
            self._waiting.pop(uid, None)
            entry = self._fates[uid] = self._describe(pod, now)
            entry.is_rejected, entry.reason = pod.tenant is None, cause
        elif state is GONE:
            self._waiting.pop(uid, None)
            self._note_departure(pod, now)

    def pod_preempted(self, pod: TrackedPod, cause: str, now: float) -> None:
        """The watch can show a victim gone before the answer to its eviction arrives."""
        uid = pod.spec.uid
        if pod.state is not GONE:
            self._fates[uid] = self._live[uid] = self._live.get(uid) or self._describe(pod, now)
        if entry := self._fates.get(uid) or self._ended.get(uid):
            entry.preempted, entry.reason = now, cause
            entry.preempted_by = str(pod.preemptor or "")
            if pod.state is GONE:
                self._count_loss(entry, now)

    def node_changed(self, before: Node | None, after: Node | None, now: float) -> None:
        """Unlike the watch's version of a node, the engine's counts its devices."""
        if self._is_durable and (node := after or before):
            self.surroundings.note(NODE, node.name, after, now)

    def application_requeued(self, app: Application, now: float) -> None:
        for pod in app.pods:
            if self._is_durable and pod.state is WAITING and not pod.virtual:
                self._waiting.setdefault(pod.spec.uid, (pod, now))

    def note_summary(self, owner: Owner, finished: float) -> None:
        if self._is_durable and len(self.summarised) < MAX_ENDED:
            self.summarised[owner] = max(self.summarised.get(owner, 0.0), finished)

    def unaccounted(self, stored: Iterable[tuple[str, str, str]]) -> list[tuple[str, str, str]]:
        """Return those of the database's open pods that no longer exist, and did not end here."""
        return [it for it in stored if it[2] not in self._view.pods and it[2] not in self._ended]

    def note_vanished(self, uids: Iterable[str]) -> None:
        self._vanished += uids

    def cut_short(self, since: float) -> list[tuple[str, str, str]]:
        """Bill pods only until `since` if they have gone since, with no word of how. Name them."""
        latest = takewhile(lambda it: it.seen >= since, reversed(self._ended.values()))
        missed = [it for it in latest if it.node_name and it.gone_at and not it.spec.ended]
        missed = [it for it in missed if it.last_seen is None]
        for entry in missed:
            entry.last_seen = since
        return [(it.spec.namespace, it.spec.name, it.spec.uid) for it in missed]

    def amend(self, last: Pod, now: float) -> None:
        """Take in the last version of a pod that was deleted unseen."""
        if (entry := self._ended.get(last.uid)) is not None:
            entry.spec, entry.last_seen = entry.spec if entry.spec.ended else last, None
        elif last.uid in self._view.pods:  # The engine has yet to hear that it is gone.
            self._amendments[last.uid] = last
        elif last.submission or last.node:
            self._end(_Entry(last, now, gone_at=now))

    def stand_by(self, now: float) -> None:
        """Forget what the leader has long had the time to write."""
        while self._ended and next(iter(self._ended.values())).seen < now - STANDBY_MEMORY:
            self._ended.popitem(last=False)

    def gather(self, now: float, *, patience: float) -> None:
        """Add held room to the backlog, and pods that have waited for longer than `patience`."""
        self.held.sample(self._view, now)
        held = self.held.take(only_if_due=patience > 0)
        if len(self._held) < MAX_ENDED:
            self._held += held
        else:
            self.dropped += len(held)
        for _ in range(min(len(self._waiting), 4 * BATCH_SIZE)):
            uid, (pod, since) = next(iter(self._waiting.items()))
            if since > now - patience:
                break
            del self._waiting[uid]
            self._live[uid] = self._describe(pod, now)

    def take(self, now: float) -> Write:
        """Remove a batch from the backlog. Ends go first, as they cannot be looked up again."""
        write, room = Write(now), BATCH_SIZE
        texts = _Texts(write.documents)
        write.vanished = [self._vanished.popleft() for _ in range(min(room, len(self._vanished)))]
        room -= len(write.vanished)
        for entries in (self._ended, self._live):
            while entries and len(write.pods) < room:
                _, entry = entries.popitem(last=False)
                write.pods.append(self._record(entry, texts, now, has_ended=entries is self._ended))
        while self._held and len(write.pods) < room:
            write.pods.append(self._held.popleft())
        write.objects = self.surroundings.take(BATCH_SIZE)
        while self.summarised and not self._ended and len(write.summarised) < BATCH_SIZE:
            write.summarised.append(self.summarised.popitem())
        write.is_all = not self.backlog
        return write

    def _describe(self, pod: TrackedPod, now: float) -> _Entry:
        entry = _Entry(pod.spec, now, pod.serial, arrived=pod.story[0][0] if pod.story else None)
        if (tenant := pod.tenant) is not None:
            entry.owner, entry.identity = owner_of(tenant), tenant.account.identity
        if pod.bound_to and (host := pod.host) is not None:
            entry.node_name, entry.node, entry.bound_at = host.name, host.node, pod.bound_at
            entry.charge = self._with_model(pod.bill, host.node)
        return entry

    def _with_model(self, bill: Amounts, node: Node | None) -> Resources:
        charge = bill if isinstance(bill, FrozenMap) else FrozenMap(bill)
        if self._charges.get(charge):
            return charge
        full = with_model(charge, node.labels if node else EMPTY, self._view.options)
        if len(self._charges) >= _MAX_CHARGES:
            self._charges.clear()
        self._charges[charge] = full is charge
        return full

    def _note_departure(self, pod: TrackedPod, now: float) -> None:
        uid = pod.spec.uid
        unwritten, fate = self._live.pop(uid, None), self._fates.pop(uid, None)
        entry = fate or unwritten or self._describe(pod, now)
        if pod.bound_to and not entry.node_name:
            entry = self._describe(pod, now)
        entry.request = entry.request or pod.spec.request
        amended = self._amendments.pop(uid, None)
        entry.spec = amended or pod.last or pod.spec
        entry.seen = entry.gone_at = now
        entry.charge = self.counters.stop(pod, now) or entry.charge
        if entry.preempted is not None:
            self._count_loss(entry, now)
        if self.billed is not None and pod.tenant is not None and len(self.billed) < MAX_ENDED:
            self.billed.add(uid)
        self._end(entry)

    def _count_loss(self, entry: _Entry, now: float) -> None:
        asked = entry.spec.submission
        if entry.owner and entry.charge and asked and not asked.placeholder:
            self.counters.add(entry.owner.queue, PREEMPTED, entry.charge, now - entry.bound_at)

    def _end(self, entry: _Entry) -> None:
        if len(self._ended) >= MAX_ENDED:
            self._ended.popitem(last=False)
            self.dropped += self._view.synced
        self._ended[entry.spec.uid] = entry

    def _record(self, entry: _Entry, texts: "_Texts", now: float, *, has_ended: bool) -> PodRecord:
        view, spec = self._view, entry.spec
        if not has_ended and (pod := view.pods.get(spec.uid)):
            spec = pod.spec  # Its kubelet may have reported since.
        asked = spec.submission
        kind = Kind.FOREIGN if not asked else Kind.PLACEHOLDER if asked.placeholder else Kind.POD
        owner = entry.owner or Owner(spec.namespace, *(view.whereabouts(spec) if asked else ()))
        record = PodRecord(
            uid=spec.uid,
            kind=kind,
            owner=owner._replace(queue="") if entry.is_rejected else owner,
            name=spec.name,
            serial=entry.serial,
            request=texts.amounts(entry.request or spec.request),
            created=spec.created,
            arrived=entry.arrived,
            reason=entry.reason or spec.end_reason,
            preempted=entry.preempted,
            preempted_by=entry.preempted_by,
        )
        if node_name := entry.node_name or spec.node:
            host = view.nodes.hosts.get(node_name)
            node = entry.node or (host.node if host else None)
            record.node = node_name
            record.instance_type = (
                node.labels.get(view.options.instance_type_label, "") if node else ""
            )
            record.charge = texts.amounts(entry.charge or self._with_model(spec.request, node))
            record.started = start_of(spec, entry.bound_at, now)
            record.bound = spec.scheduled or min(entry.bound_at or record.started, record.started)
        if has_ended:
            start, is_news = record.started or spec.created, entry.gone_at is not None
            gone_at = entry.gone_at
            if entry.last_seen is not None:
                gone_at = max(entry.last_seen, entry.preempted or 0)
            elif gone_at and entry.bound_at:
                record.stayed = gone_at - entry.bound_at
            record.finished = end_of(spec, start, gone_at or now, is_news=is_news)
            record.outcome = _outcome(entry)
        if self._is_durable and kind is not Kind.PLACEHOLDER:
            record.spec, record.labels = texts.spec(spec, entry.identity), texts.labels(spec)
        return record


def _outcome(entry: _Entry) -> Outcome:
    last = entry.spec
    if entry.preempted is not None:
        return Outcome.PREEMPTED
    if entry.is_rejected:
        return Outcome.REJECTED
    if entry.last_seen is not None:
        return Outcome.VANISHED
    if last.disrupted:
        return Outcome.EVICTED
    if last.phase is Phase.SUCCEEDED:
        return Outcome.SUCCEEDED
    return Outcome.FAILED if last.ended and last.deleted_at is None else Outcome.DELETED


class _Texts:
    """Encodes what the pods of a batch share only once."""

    def __init__(self, documents: list[str]) -> None:
        self._documents = documents
        self._places: dict[object, int] = {}
        self._amounts: dict[Resources, str] = {}

    def amounts(self, amounts: Resources) -> str:
        if (text := self._amounts.get(amounts)) is None:
            text = self._amounts[amounts] = documents.encode(amounts)
        return text

    def labels(self, pod: Pod) -> int:
        if (place := self._places.get(pod.labels)) is None:
            place = self._add(pod.labels, pod.labels)
        return place

    def spec(self, pod: Pod, identity: Identity | None) -> int:
        asked = pod.submission
        key = (asked, identity, pod.constraints, pod.priority, pod.limit, pod.grace)
        if (place := self._places.get(key)) is None:
            if asked and identity and identity.groups != (identity.user,):
                asked = replace(asked, identity=identity)  # A replay cannot look groups up.
            place = self._add(key, documents.Spec(asked, *key[2:]))
        return place

    def _add(self, key: object, value: object) -> int:
        self._documents.append(documents.encode(value))
        return self._places.setdefault(key, len(self._documents) - 1)
