"""Placeholders, which stand in for a gang's absent members. Each is virtual until its pod exists.

A placeholder's name depends only on its gang's originator, its group and its number. However
often a creation is repeated, and by however many runs of the scheduler, it yields one pod.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2s
from itertools import count, islice

from msgspec.structs import replace

from corral.engine.actions import CreatePlaceholder, DeletePod
from corral.engine.events import Outcome, WriteFinished
from corral.engine.execute.binder import Binder, announce
from corral.engine.execute.disposal import Disposal
from corral.engine.execute.outbox import Outbox, PendingWrite
from corral.engine.execute.statuses import Statuses
from corral.engine.plan.planner import Planner
from corral.engine.rules.fit import Fit
from corral.engine.state.gangs import Gang, Phase, Role, Roster
from corral.engine.state.holds import Holds
from corral.engine.state.ledger import Ledger, takes_the_same_place
from corral.engine.state.lifecycle import Lifecycle
from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import BINDING, BOUND, GONE, HELD, SEATED, WAITING, TrackedPod
from corral.engine.state.settings import Settings
from corral.engine.state.timers import Due, Timers
from corral.model.constraints import AffinityTerm, PodQuery
from corral.model.dialects import LEADER
from corral.model.gangs import Template
from corral.model.pods import Pod, Submission
from corral.model.selectors import Selector
from corral.model.values import FrozenMap

SIGHTING_PATIENCE = 30.0
"""A created placeholder that the watch has not shown by then is created again."""
_DOMAIN_LABEL = "corral.io/shares-domain"


def placeholder_name(app_id: str, group: str, owner_uid: str, number: int) -> str:
    suffix = blake2s(f"{owner_uid}/{group}/{number}".encode(), digest_size=5).hexdigest()
    return re.sub(r"[^a-z0-9-]", "-", f"tg-{app_id[:28]}-{group[:20]}-{suffix}".lower())


@dataclass(eq=False)
class Placeholders:
    ledger: Ledger
    holds: Holds
    lifecycle: Lifecycle
    roster: Roster
    settings: Settings
    timers: Timers
    planner: Planner
    outbox: Outbox
    statuses: Statuses
    binder: Binder
    disposal: Disposal
    _creations: dict[TrackedPod, PendingWrite] = field(default_factory=dict)
    _refused: set[TrackedPod] = field(default_factory=set)
    """Virtual ones that the cluster would not take. They hold their room in the ledger."""
    _sweeps: dict[str, PendingWrite] = field(default_factory=dict)
    """By uid: the deletions of placeholders that have ended, and so are no longer tracked."""
    _spent: dict[str, str] = field(default_factory=dict)
    """By uid: the names of placeholders that stand in for nobody, but still exist."""

    def adopt(self, pod: TrackedPod, gang: Gang | None) -> None:
        """Give a placeholder that the watch has shown its role, or delete it as an orphan."""
        role = gang.role_for(pod) if gang else None
        if pod.spec.deleted_at is not None:
            return
        virtual = role.placeholders.get(pod.spec.name) if role else None
        if role is None or role.template is None or (virtual is not None and not virtual.virtual):
            self.disposal.discard(pod, "no gang needs it")
            return
        gang = role.gang
        was_marked = gang in self.roster.changed
        if self._realise(pod, role, virtual) and not was_marked:
            self.roster.changed.pop(gang, None)  # A review would visit each of the gang's pods.
        else:
            self.roster.mark(gang)

    def settle(self) -> None:
        """Follow up the placeholders whose binding failed, and those that left their gangs."""
        failed = self.binder.failed_placeholders
        while failed:
            pod, reply = failed.pop(0)
            if pod.state is BINDING and reply.outcome is Outcome.GONE:
                self.binder.withdraw(pod)
                self.lifecycle.move(pod, WAITING, "it seems to be gone")
                self.disposal.discard(pod, "it seems to be gone")
            elif pod.state is BINDING:
                self._note_refusal(pod, reply.message)
        while self.roster.departed:
            pod = self.roster.departed.pop()
            self._refused.discard(pod)
            self.outbox.cancel(self._creations.pop(pod, None))
            self.timers.cancel(Due.PLACEHOLDER_OVERDUE, pod)
            if not pod.virtual and pod.state is not GONE:
                self._spent[pod.spec.uid] = pod.spec.name

    def note_end(self, spec: Pod, pod: TrackedPod | None) -> None:
        """Delete a placeholder that a kubelet has refused or evicted."""
        if pod is not None and pod.role is not None:
            pod.role.failed_placeholders += 1
        if spec.uid not in self._sweeps and spec.deleted_at is None:
            self._spent[spec.uid] = spec.name
            self._sweeps[spec.uid] = self.outbox.insist(DeletePod(self.outbox.next_id(), spec))

    def note_removal(self, uid: str) -> None:
        self._spent.pop(uid, None)
        self.outbox.cancel(self._sweeps.pop(uid, None))

    def substitute(self, role: Role) -> None:
        """Have a running gang find other room for a placeholder that it has lost."""
        if role.gang.originator is not None:
            self.binder.enqueue(self._add(role, next(self._free_names(role))))

    def provide(self, gang: Gang) -> None:
        """Make a gang that has not started have one placeholder for each absent member."""
        always = self.settings.options.always_placeholders and gang.spec
        for role in gang.roles.values():
            present = role.placed if always else len(role.members)
            self._retire(role, max(0, role.minimum - role.finished - present), keep_bound=True)
            absent = role.minimum - role.finished - present - len(role.placeholders)
            for name in islice(self._free_names(role), max(0, absent) if role.template else 0):
                self._add(role, name)

    def trim(self, gang: Gang) -> None:
        """Keep the placeholders of a running gang that a member can still need, and no others."""
        for role in gang.roles.values():
            self._retire(role, max(0, -role.surplus), keep_bound=False)
            homeless = [each for each in role.placeholders.values() if each.state not in SEATED]
            waiting = sum(pod.state not in SEATED for pod in role.members) if homeless else 0
            for each in homeless[: max(0, len(role.placeholders) + waiting + role.surplus)]:
                self.disposal.discard(each, "its member has come")
            for each in list(role.placeholders.values()):
                if each.virtual and each.state is HELD:
                    # From now on it can be preempted, as its pod could.
                    each.bound_to = each.place.name
                    self.ledger.touch(each)
                    self.create(each)

    def release_all(self, gang: Gang, cause: str) -> None:
        for role in gang.roles.values():
            role.timed_out += len(role.placeholders)
            for each in list(role.placeholders.values()):
                self.disposal.discard(each, cause)

    def show_need(self, gang: Gang) -> None:
        """Create unbound placeholders, so that an autoscaler sees all that the gang needs."""
        for each in gang.placeholders():
            self.create(each, urgent=False)

    def bind_all(self, gang: Gang) -> None:
        """Create and bind a starting gang's placeholders. It waits for those left unready."""
        for each in gang.placeholders():
            if each.virtual:
                self.create(each)
            elif each.state is HELD:
                self.binder.start(each)
            if not (each.state is BOUND or each in self._refused):
                gang.unready.add(each)

    def _note_refusal(self, pod: TrackedPod, message: str) -> None:
        """Keep a placeholder's room in the ledger alone, as its pod cannot be had."""
        role = pod.role
        if not pod.virtual:
            host = pod.place
            self.binder.withdraw(pod)
            self.lifecycle.move(pod, WAITING, message)
            stand_in = role and self._enrol(role, replace(pod.spec, name=f"{pod.spec.name}*"))
            self.disposal.discard(pod, message)
            if not stand_in:
                return
            pod = stand_in
            if host.node is None:
                self.binder.enqueue(pod)
            else:
                self.ledger.charge(pod, host)
                self.lifecycle.move(pod, HELD, host.name)
        if role is None:
            return
        if not any(each in self._refused for each in role.placeholders.values()):
            note = f"{role.gang.title} holds room without a placeholder: {message}"
            announce(self.outbox, role.gang, "PlaceholderCreateFailed", note, warning=True)
        self._refused.add(pod)
        if role.gang.phase is Phase.STARTING:
            self.roster.note_ready(role.gang, pod)

    def _realise(self, pod: TrackedPod, role: Role, virtual: TrackedPod | None) -> bool:
        """Put a pod in place of a virtual placeholder. Return whether its gang is as before."""
        gang, request = role.gang, role.gang.request
        host = virtual.host if virtual and virtual.state is HELD else None
        is_same = virtual is not None and takes_the_same_place(virtual.spec, pod.spec)
        is_same = is_same and pod.state is WAITING
        if virtual is not None:
            if is_same and request is not None and request.swap(virtual, pod):
                self.holds.swap(virtual, pod)
                if pod.host is not None and not pod.room_only:
                    self.lifecycle.move(pod, virtual.state, pod.host.name)
            self.disposal.drop(virtual, "its placeholder exists")
            gang.unready.discard(virtual)
        pod.role, role.placeholders[pod.spec.name] = role, pod
        if pod.state is WAITING and gang.condition is not None:
            self.statuses.tell(pod, gang.condition)
        if pod.state is not WAITING or (host is None and gang.phase is Phase.WAITING):
            return is_same
        # A webhook may have changed the pod, so it is judged anew.
        fit = Fit(self.binder.cluster, pod.spec)
        if (
            host is None
            or self.planner.barred(pod, behind_holds=False)
            or not self._fits(fit, host)
        ):
            self.binder.enqueue(pod)
            return False
        self.ledger.charge(pod, host)
        self.lifecycle.move(pod, HELD, host.name)
        if gang.phase is Phase.STARTING:
            gang.unready.add(pod)
        if gang.phase in (Phase.STARTING, Phase.RUNNING):
            self.binder.start(pod)
        return is_same

    def _fits(self, fit: Fit, host: Host) -> bool:
        with self.holds.ignored_on(host):
            return fit.allows(host)

    def _retire(self, role: Role, wanted: int, *, keep_bound: bool) -> None:
        if len(role.placeholders) <= wanted:
            return
        # Bound ones stay for members to replace, as long as the minimum has a use for them.
        bound = sum(each.state in (BINDING, BOUND) for each in role.placeholders.values())
        if keep_bound:
            wanted = max(wanted, min(bound, -role.surplus))
        by_worth = sorted(
            role.placeholders.values(),
            key=lambda each: (each.state is BOUND, each.host is not None, not each.virtual),
            reverse=True,
        )
        for each in by_worth[wanted:]:
            self.disposal.discard(each, "no member needs it")

    def _free_names(self, role: Role) -> Iterator[str]:
        lead = role.gang.originator
        assert lead is not None
        self.settle()
        spent = set(self._spent.values())
        for number in count():
            name = placeholder_name(lead.owner.app.id, role.name, lead.spec.uid, number)
            if name not in role.placeholders and name not in spent:
                yield name

    def _add(self, role: Role, name: str) -> TrackedPod:
        gang, template, lead = role.gang, _template(role), role.gang.originator
        assert lead is not None
        app, group = lead.owner.app, gang.membership
        role.has_lost_member = False
        submission = Submission(
            application=app.id,
            queue=app.requested_queue,
            identity=lead.submission.identity,
            may_preempt=lead.submission.may_preempt,
            priority_class=lead.submission.priority_class,
            gang=gang.spec,
            task_group="" if group else role.name,
            groups=(replace(group, role=role.name),) if group else (),
            placeholder=True,
            owner_pod=lead.spec.uid,
            pull_secrets=lead.submission.pull_secrets,
        )
        labels = {
            "yunikorn.apache.org/app-id": app.id,
            "yunikorn.apache.org/queue": submission.queue,
        }
        spec = Pod(
            uid="",
            namespace=app.namespace,
            name=name,
            request=template.request,
            created=lead.spec.created,
            labels=FrozenMap({**template.labels, **labels}),
            constraints=template.constraints,
            priority=lead.spec.priority,
            submission=submission,
        )
        return self._enrol(role, spec)

    def _enrol(self, role: Role, spec: Pod) -> TrackedPod:
        lead, uid = role.gang.originator, f"virtual {spec.namespace}/{spec.name}"
        pod = self.lifecycle.track(replace(spec, uid=uid), virtual=True)
        pod.role, role.placeholders[spec.name] = role, pod
        self.lifecycle.enrol(
            pod, lead.owner if lead else next(iter(role.gang.app.tenants.values()))
        )
        self.lifecycle.move(pod, WAITING, role.gang.title)
        return pod

    def create(self, pod: TrackedPod, *, urgent: bool = True) -> None:
        role = pod.role
        if not pod.virtual or pod in self._refused or role is None or role.template is None:
            return
        if self.timers.is_set(Due.PLACEHOLDER_OVERDUE, pod) or not (lead := role.gang.originator):
            return
        if role.failed_placeholders > role.minimum:
            self._note_refusal(pod, "its placeholders keep failing on their nodes")
        elif (pending := self._creations.get(pod)) is None:
            if not (gang := role.gang).has_created:
                gang.has_created = True
                message = f"{gang.title} is creating placeholders for its absent members"
                announce(self.outbox, gang, "CreatingPlaceholders", message)
            spec, placement = replace(pod.spec, uid=""), role.template.placement
            write = CreatePlaceholder(self.outbox.next_id(), spec, lead.spec, placement)
            self._creations[pod] = self.outbox.send(
                write, partial(self._finish, pod), urgent=urgent
            )
        elif urgent:
            self.outbox.hurry(pending)

    def _finish(self, pod: TrackedPod, reply: WriteFinished) -> None:
        del self._creations[pod]
        if reply.outcome is Outcome.DONE:
            self.timers.set(Due.PLACEHOLDER_OVERDUE, pod, self.timers.now + SIGHTING_PATIENCE)
        else:
            self._note_refusal(pod, reply.message)


def _template(role: Role) -> Template:
    """Followers will be pinned to their leader's domain, so their placeholders share its rules."""
    template, key, gang = role.template, role.follows, role.gang
    assert template is not None
    assert gang.originator is not None
    if not key:
        return template
    leader = next(iter(gang.roles.get(LEADER, role).members), gang.originator).spec
    near, apart = (
        tuple(term for term in terms if term.topology_key == key)
        for terms in (leader.constraints.affinity, leader.constraints.anti_affinity)
    )
    selected = {each.key for term in near + apart for each in term.pods.selector.requirements}
    labels = {name: value for name, value in leader.labels.items() if name in selected}
    if not (near and (role.members or LEADER in gang.roles)):  # Their leader is late as well.
        labels = {_DOMAIN_LABEL: placeholder_name("", role.name, gang.originator.spec.uid, 0)}
        near, apart = (AffinityTerm(PodQuery(Selector.of(labels), (leader.namespace,)), key),), ()
    own = template.constraints
    rules = replace(own, affinity=own.affinity + near, anti_affinity=own.anti_affinity + apart)
    return replace(template, labels=FrozenMap(template.labels | labels), constraints=rules)
