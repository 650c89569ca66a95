"""The writes and the wait between choosing a pod's devices and binding it.

A pod is bound only once the watch shows its claims as allocated and reserved. The watch has then
shown every earlier allocation too, so if another scheduler was first to a device, we back off.
A pod that loses its place gives back what was written for it, or it would pin devices in vain.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from corral.engine.actions import AllocateClaim, ReleaseClaim
from corral.engine.allocators.devices.bookings import Booking
from corral.engine.allocators.devices.claims import extended_key, keys_of
from corral.engine.allocators.devices.devices import Devices
from corral.engine.allocators.devices.table import reaches
from corral.engine.events import Outcome, WriteFinished
from corral.engine.execute.outbox import DOUBT_LASTS, Outbox, PendingWrite
from corral.engine.execute.statuses import SKIPPED, Statuses
from corral.engine.line.line import Line
from corral.engine.reasons import DeviceProblem, NoRoom
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import gang_of
from corral.engine.state.ledger import Ledger
from corral.engine.state.pods import DISMISSED, GONE, WAITING, TrackedPod
from corral.engine.state.timers import Due, Timers
from corral.model import hami
from corral.model.devices import ClaimSpec, DeviceClaim, DeviceRequest, Grant
from corral.model.pods import Condition, Pod

FAILURE = "PodDevicesBindFailure"
BIND_TIMEOUT = 600.0
FIRST_LOOK = 2.0
"""A pod that an earlier scheduler gave devices has so long to start before it loses them."""
_NEXT_LOOK = 30.0
_MAX_NAME = 253


class _BindingError(Exception):
    """The pod's devices will not become ready."""


@dataclass(slots=True, eq=False)
class _Job:
    bookings: list[Booking]
    deadline: float
    awaited: str = ""
    failure: str = ""
    writes: dict[Booking, PendingWrite] = field(default_factory=dict)
    written: set[Booking] = field(default_factory=set)


@dataclass(eq=False)
class ClaimWrites:
    cluster: Cluster
    ledger: Ledger
    line: Line
    timers: Timers
    outbox: Outbox
    statuses: Statuses

    def __post_init__(self) -> None:
        self._devices = self.cluster.allocator(Devices)
        self._claims = self._devices.claims
        self._jobs: dict[TrackedPod, _Job] = {}
        self._writing: set[Booking] = set()
        """The pods of one claim take turns, as their writes would only conflict."""
        self._due: dict[TrackedPod, None] = {}

    def awaited(self, pod: TrackedPod) -> str | None:
        """Say what a pod's devices wait for. None means that none are being prepared."""
        return self._jobs[pod].awaited if pod in self._jobs else None

    def cards(self, pod: TrackedPod) -> tuple[Grant, ...]:
        grants = (it for each in self._devices.bookings_of(pod) for it in each.allocation.grants)
        return tuple(it for it in grants if it.device.driver == hami.DRIVER)

    def start(self, pod: TrackedPod) -> bool:
        """Begin to write a charged pod's devices down. Return whether its binding must wait."""
        devices = self._devices
        if pod in self._jobs or not devices.serves(pod.spec):
            return pod in self._jobs
        if not (is_served := devices.is_served(pod)):
            self.ledger.choose_again([pod], Devices)
            is_served = devices.is_served(pod)
        job = _Job(
            [it for it in devices.bookings_of(pod) if it.key], self.timers.now + BIND_TIMEOUT
        )
        try:
            if not is_served:
                raise _BindingError("the devices that it was to get are taken or gone")
            if not self._review(pod, job):
                return False
            when = job.deadline
        except _BindingError as error:
            # The caller is not done with the pod, so fail it in the next step.
            job.failure, when = str(error), self.timers.now
        self._jobs[pod] = job
        self.timers.set(Due.DEVICES_OVERDUE, pod, when)
        return True

    def cancel(self, pod: TrackedPod) -> None:
        """Stop, if started. The pod is about to lose its node."""
        if pod.state is GONE:
            self.timers.cancel(Due.CLAIMS_IDLE, pod)
        elif any(booking.key for booking in self._devices.bookings_of(pod)):
            self.timers.set(Due.CLAIMS_IDLE, pod, self.timers.now)
            if pod.spec.uid in self._claims.pods:
                self._claims.repriced[pod.spec.uid] = None
        self._end(pod)

    def remind(self, pod: TrackedPod) -> None:
        if pod in self._jobs:
            self._due[pod] = None

    def settle(self) -> Iterator[tuple[TrackedPod, str]]:
        """Yield each pod whose wait has ended, with what went wrong, if anything."""
        while self._due:
            del self._due[pod := next(iter(self._due))]
            job = self._jobs[pod]
            try:
                if not (awaited := self._review(pod, job)):
                    self._end(pod)
                    yield pod, ""
                elif self.timers.now >= job.deadline:
                    raise _BindingError(
                        f"gave up after {BIND_TIMEOUT:g} s of waiting for {awaited}"
                    )
            except _BindingError as error:
                yield pod, f"preparing devices on node {pod.place.name}: {error}"

    def retire(self, booking: Booking) -> None:
        """Stop expecting a write that has not shown, and no longer can."""
        if booking.is_sent and booking not in self._writing:
            booking.is_sent = False
            self._devices.bookings.refresh(booking)
            self._claims.note_change(booking.key)

    def give_back(self, pod: TrackedPod) -> None:
        """Free the devices that a waiting pod's claims have, where they only tie it down."""
        if pod.state not in (WAITING, DISMISSED):
            return
        uid, request = pod.spec.uid, (gang := gang_of(pod)) and gang.request
        lane = self.line.lane_of(request or pod)
        lacks_node = lane and lane.wait and isinstance(lane.wait.reason, NoRoom | DeviceProblem)
        for key in (*keys_of(pod.spec), extended_key(uid)):
            claim, booking = self._claims.by_key.get(key), self._devices.bookings.by_claim.get(key)
            if claim is None or key in self._claims.releasing:
                continue
            is_unused = booking and booking.is_stored and not (claim.consumers or booking.pods)
            is_tie = is_unused and claim.allocation and claim.allocation.reach is not None
            if claim.is_extended or uid in claim.consumers or (is_tie and lacks_node):
                self._claims.releasing.add(key)
                self._claims.note_change(key)
                write = ReleaseClaim(self.outbox.next_id(), pod.spec, claim)
                self.outbox.send(write, partial(self._released, pod, key))
            elif is_tie:
                self.timers.start(Due.CLAIMS_IDLE, pod, self.timers.now + _NEXT_LOOK)

    def clear_up(self, key: str, claim: DeviceClaim) -> None:
        """Kubernetes 1.34 leaves an ended pod its extended resources until the pod is deleted."""
        if (
            spec := self._claims.ended.get(claim.owner or "")
        ) and key not in self._claims.releasing:
            self._claims.releasing.add(key)
            self.outbox.send(ReleaseClaim(self.outbox.next_id(), spec, claim), lambda _: None)

    def _released(self, pod: TrackedPod, key: str, reply: WriteFinished) -> None:
        """Unless it is refused or stops halfway, the watch will show that the wait is over."""
        is_halfway = reply.outcome is Outcome.GONE and key == extended_key(pod.spec.uid)
        if reply.outcome is Outcome.REFUSED or is_halfway:
            self._claims.releasing.discard(key)
            self._claims.note_change(key)
            self.timers.set(Due.CLAIMS_IDLE, pod, self.timers.now + _NEXT_LOOK)

    def _end(self, pod: TrackedPod) -> None:
        if (job := self._jobs.pop(pod, None)) is None:
            return
        self._due.pop(pod, None)
        self.timers.cancel(Due.DEVICES_OVERDUE, pod)
        for booking, pending in job.writes.items():
            self.outbox.cancel(pending)
            self._end_write(booking, may_land=pending.may_land)

    def _review(self, pod: TrackedPod, job: _Job) -> str | None:
        """Write what is missing, and return what the pod still waits for. Or raise."""
        if problem := job.failure or self._claims.problem(pod.spec):
            raise _BindingError(problem)
        claims = [self._claim(pod, booking) for booking in job.bookings]
        awaited: list[str] = []
        # Only now, so that a pod that is bound to fail pins none of its claims.
        for booking, claim in zip(job.bookings, claims, strict=True):
            if not (booking.is_stored and pod.spec.uid in claim.consumers):
                awaited.append(f"claim {claim.name} to be allocated")
                if booking not in job.written and booking not in self._writing:
                    self._write(pod, job, booking, claim)
            elif claim.awaited:
                awaited.insert(0, f"condition {claim.awaited} on claim {claim.name}")
                message = f"the pod has room on node {pod.place.name}, and waits for {awaited[0]}"
                self.statuses.tell(pod, Condition(SKIPPED, message))
        job.awaited = awaited[0] if awaited else ""
        return job.awaited or None

    def _claim(self, pod: TrackedPod, booking: Booking) -> DeviceClaim:
        """Return the claim of a booking that can still go ahead. Or raise."""
        bookings, table = self._devices.bookings, self._devices.table
        claim = self._claims.by_key.get(booking.key) or _extended_claim(pod.spec, booking)
        if bookings.by_claim.get(booking.key) is not booking:
            raise _BindingError(f"claim {claim.name} was changed by somebody else")
        if claim.is_extended and (booking.key in self._claims.releasing or claim.is_deleting):
            raise _BindingError(f"claim {claim.name} is giving its devices back")
        if claim.failure:
            raise _BindingError(f"claim {claim.name} reports {claim.failure}")
        if not reaches(booking.allocation.reach, pod.place.node):
            raise _BindingError(f"it cannot reach the devices of claim {claim.name}")
        if not any(each.bound_to for each in booking.pods) and bookings.is_contested(booking):
            raise _BindingError(f"a device of claim {claim.name} went to another claim")
        if not (
            booking.is_stored or all(it.device in table.by_id for it in booking.allocation.grants)
        ):
            raise _BindingError(f"a device of claim {claim.name} is gone")
        return claim

    def _write(self, pod: TrackedPod, job: _Job, booking: Booking, claim: DeviceClaim) -> None:
        serial, devices = self.outbox.next_id(), self._devices
        if booking.is_stored and claim.allocation:
            write = AllocateClaim(serial, pod.spec, claim, claim.allocation)
        else:
            slots = (devices.table.by_id[grant.device] for grant in booking.allocation.grants)
            classes = map(devices.matchers.classes.get, dict.fromkeys(booking.classes.values()))
            write = AllocateClaim(
                serial, pod.spec, claim, booking.allocation,
                tuple(slot.device for slot in slots), tuple(filter(None, classes)),
            )  # fmt: skip
            booking.is_sent = True
        self._writing.add(booking)
        job.writes[booking] = self.outbox.send(write, partial(self._finish, pod, job, booking))

    def _finish(self, pod: TrackedPod, job: _Job, booking: Booking, reply: WriteFinished) -> None:
        pending = job.writes.pop(booking)
        if reply.outcome is Outcome.DONE:
            job.written.add(booking)
        else:
            assert isinstance(pending.write, AllocateClaim)
            job.failure = f"cannot update claim {pending.write.claim.name}: {reply.message}"
        self._end_write(booking, may_land=reply.outcome is not Outcome.REFUSED)
        self.remind(pod)

    def _end_write(self, booking: Booking, *, may_land: bool) -> None:
        self._writing.discard(booking)
        if may_land and booking.is_sent:
            self.timers.set(Due.CLAIM_WRITE_RETIRED, booking, self.timers.now + DOUBT_LASTS)
        elif not self.timers.is_set(Due.CLAIM_WRITE_RETIRED, booking):
            self.retire(booking)
        for pod in booking.pods:
            self.remind(pod)


def _extended_claim(pod: Pod, booking: Booking) -> DeviceClaim:
    """Return the claim that is to be made for a pod's extended resources."""
    counts = Counter(grant.request for grant in booking.allocation.grants)
    requests = tuple(
        (DeviceRequest(name=name, device_class=booking.classes[name], count=count),)
        for name, count in counts.items()
    )
    suffix = f"-extended-resources-{pod.uid[-5:]}"
    name = pod.name[: _MAX_NAME - len(suffix)].rstrip(".") + suffix
    return DeviceClaim(
        namespace=pod.namespace,
        name=name,
        spec=ClaimSpec(requests),
        owner=pod.uid,
        is_extended=True,
    )
