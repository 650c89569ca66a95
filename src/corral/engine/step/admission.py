"""Putting each of our pods in an application, and each application in a queue.

Naming an application's ID gains a pod nothing. It joins only in its own namespace, and only
if the rules would give its own user that same queue; it then counts against its own user's
limits. The exception is a pod that the application made itself, such as a Spark executor.
"""

import heapq
import json
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass

from corral.config.names import is_user_name
from corral.config.values import Resolver
from corral.engine.actions import PostEvent, ResolveGroups
from corral.engine.events import GroupsResolved
from corral.engine.execute.binder import Binder
from corral.engine.execute.disposal import Disposal
from corral.engine.execute.outbox import Outbox
from corral.engine.execute.placeholders import Placeholders
from corral.engine.explain.controls import moved_by
from corral.engine.state.applications import Application, Tenant
from corral.engine.state.controls import is_of_run
from corral.engine.state.lifecycle import Lifecycle
from corral.engine.state.pods import BOUND, NEW, WAITING, TrackedPod
from corral.engine.state.queues.placement import Applicant, Placement, place
from corral.engine.state.queues.queue import RECOVERY_PATH
from corral.engine.state.queues.tree import QueueTree
from corral.engine.state.settings import Settings
from corral.engine.state.timers import Due, Timers
from corral.engine.step.membership import Membership
from corral.engine.step.rejections import Rejections
from corral.model.controls import Verb
from corral.model.pods import NOBODY, Identity, Pod
from corral.model.policies import Namespace

ADMISSIONS_PER_STEP = 1000
SORTED_PER_STEP = 10_000
NAMESPACE_PATIENCE = 2.0
"""How long a pod that was seen before its namespace waits for it."""

_UNIQUE_SUFFIX = "-uniqueautogen"
_SERVICE_ACCOUNT = "system:serviceaccount:"


def application_id(pod: Pod, *, unique: bool) -> str:
    written = pod.submission and pod.submission.application
    if written and written.endswith(_UNIQUE_SUFFIX):
        return f"{written.removesuffix(_UNIQUE_SUFFIX)}-{pod.uid}"
    if written:
        return written
    generated = f"{pod.namespace[:26]}-{pod.uid}" if unique else f"yunikorn-{pod.namespace}-autogen"
    return generated[:63]


def _has_own_id(pod: Pod) -> bool:
    """The admission controller labels a pod that has no ID with a generated one."""
    written = pod.submission and pod.submission.application
    generated = (f"yunikorn-{pod.namespace}-autogen", f"{pod.namespace[:26]}-{pod.uid}")
    if not written or written.endswith(_UNIQUE_SUFFIX):
        return False
    return written not in (each[:63].rstrip("-") for each in generated)


def _seniority(pod: TrackedPod) -> tuple[bool, bool, float, bool]:
    """Running pods go first, so that one of them speaks for its application."""
    has_owner = pod.submission.owner_pod is not None  # Times are in whole seconds.
    return pod.placeholder, pod.state is NEW, pod.spec.created, has_owner


@dataclass(eq=False)
class Admission:
    tree: QueueTree
    namespaces: dict[str, Namespace]
    lifecycle: Lifecycle
    settings: Settings
    timers: Timers
    outbox: Outbox
    binder: Binder
    disposal: Disposal
    placeholders: Placeholders
    membership: Membership

    def __post_init__(self) -> None:
        self.arrivals: OrderedDict[TrackedPod, None] = OrderedDict()
        self._effort = 0
        self._unsorted: list[TrackedPod] = []
        self._runs: list[list[TrackedPod]] = []
        self._seniors: Iterable[TrackedPod] = ()
        """What is left of the first list, in order."""
        self._awaiting_groups: dict[str, list[TrackedPod]] = {}
        self._awaiting_namespace: dict[str, list[TrackedPod]] = {}
        self._absent_namespaces: set[str] = set()
        self._answers: dict[str, GroupsResolved] = {}
        """Kept only until the pods that waited for them are in."""
        self.unbilled: set[TrackedPod] = set()
        """Bound pods that no queue has been charged for yet."""
        self.rejections = Rejections(self.timers, self.disposal)

    def expect(self, pod: TrackedPod) -> None:
        self.arrivals[pod] = None
        if pod.state is BOUND:
            self.unbilled.add(pod)

    def forget(self, pod: TrackedPod) -> None:
        self.arrivals.pop(pod, None)
        self.unbilled.discard(pod)
        if pod in self.membership.declarations.pods:
            self.membership.declarations.forget(pod)
            self.timers.cancel(Due.GROUP_ABSENT, pod)

    def regroup(self, pods: Iterable[TrackedPod]) -> None:
        """Have another look at pods whose gang may have changed."""
        for pod in pods:
            if pod.tenant is None:
                self._resume([pod])
            else:
                self.membership.regroup(pod)

    def sort_first_list(self) -> None:
        """Have the pods that are there now admitted by seniority. `work` does the sorting."""
        self._unsorted = list(self.arrivals)

    def note_groups(self, answer: GroupsResolved) -> None:
        self._answers[answer.user] = answer
        self._resume(self._awaiting_groups.pop(answer.user, []))

    def note_namespace(self, name: str, *, absent: bool = False) -> None:
        self.timers.cancel(Due.NAMESPACE_ABSENT, name)
        if absent:
            self._absent_namespaces.add(name)
        self._resume(self._awaiting_namespace.pop(name, []))

    def note_edit(self, pod: TrackedPod, before: Pod) -> None:
        """Follow a change to what an unbound pod's labels and annotations ask for."""
        if pod.state is NEW and pod.notice:
            self._resume([pod])
        if pod.tenant is None or pod.placeholder or before.submission is None:
            return
        asked, app = pod.submission, pod.tenant.app
        if (asked.queue, asked.application) == (
            before.submission.queue,
            before.submission.application,
        ):
            return
        is_renamed = asked.application != before.submission.application
        if is_renamed and self._application_id(pod) != app.id:
            change = f"application ID to {self._application_id(pod)[:200]}"
        elif self._place(pod, pod.tenant.account.identity, asked.queue).path != app.queue.path:
            change = f"queue to {asked.queue[:200] or 'none'}"
        else:
            pod.notice = ""
            return
        self._notify(
            pod,
            f"Ignoring the change of {change}: the pod stays in application {app.id}, in queue "
            f"{app.queue.path}. To move it, create it again with another application ID",
        )

    def reconsider(self, controller: str | None = None) -> None:
        """Judge the pods again whose rejection was put off: one controller's, or else all."""
        self._resume(self.rejections.take(controller) if controller else self.rejections.take_all())

    def place_again(self, app: Application) -> Placement | None:
        """Say where the rules would put an application now, if they agree for all its users."""
        if (pod := app.originator or next(iter(app.pods), None)) is None:
            return None
        first, *others = (
            self._place(pod, tenant.account.identity, app.requested_queue)
            for tenant in app.tenants.values()
        )
        return first if all(each.path == first.path for each in others) else None

    def intended_id(self, pod: TrackedPod) -> str:
        if pod.submission.pod_group and not _has_own_id(pod.spec):
            return pod.submission.groups[0].application
        return self._application_id(pod)

    def whereabouts(self, spec: Pod) -> tuple[str, str, str]:
        """Return the application, queue and user that a pod which was never admitted would get."""
        pod = TrackedPod(spec, -1)
        app_id, identity = self.intended_id(pod), pod.submission.identity
        namesakes = self.lifecycle.active.get((spec.namespace, app_id), [])
        if tenant := self._known_tenant(pod, namesakes):
            return app_id, tenant.app.queue.path, tenant.account.identity.user
        identity = Identity(identity.user, identity.groups or (identity.user,))
        requested = self.membership.declarations.queue_of(pod)
        return app_id, self._place(pod, identity, requested).path or "", identity.user

    def work(self) -> None:
        if self._unsorted:
            self._runs.append(sorted(self._unsorted[:SORTED_PER_STEP], key=_seniority))
            del self._unsorted[:SORTED_PER_STEP]
            if self._unsorted:
                return
            self._seniors, self._runs = heapq.merge(*self._runs, key=_seniority), []
        self._effort = 0
        while self.arrivals and self._effort < ADMISSIONS_PER_STEP:
            self._effort += 1
            self._admit(self._next_arrival())
        if not self.arrivals:
            self.rejections.end_round()
            self._seniors = ()
            self._answers.clear()
            if not self._awaiting_groups:  # Or a pod would go from one wait to the other for ever.
                self._absent_namespaces.clear()

    def _next_arrival(self) -> TrackedPod:
        for pod in self._seniors:
            if pod in self.arrivals:
                del self.arrivals[pod]
                return pod
        return self.arrivals.popitem(last=False)[0]

    def _resume(self, pods: list[TrackedPod]) -> None:
        for pod in pods:
            if pod.tenant is None and pod.state in (NEW, BOUND):
                self.arrivals[pod] = None

    def _application_id(self, pod: TrackedPod) -> str:
        return application_id(pod.spec, unique=self.settings.options.unique_application_ids)

    def _admit(self, pod: TrackedPod) -> None:
        spec, app_id = pod.spec, self._application_id(pod)
        if pod.submission.groups and not (app_id := self._id_in_group(pod, app_id)):
            return
        app_id = self.tree.controls.held_as(spec) or app_id
        namesakes = self.lifecycle.active.get((spec.namespace, app_id), [])
        if tenant := self._known_tenant(pod, namesakes):
            self._join(pod, tenant)
        elif not (self._waits_for_namespace(pod) or self._waits_for_groups(pod)):
            self._effort += 2  # The rules, and perhaps a new application in a new queue.
            self._judge(pod, app_id, namesakes)

    def _id_in_group(self, pod: TrackedPod, app_id: str) -> str:
        """A gang without an ID is its own application. Return nothing if the pod must wait."""
        membership = self.membership
        if membership.declarations.is_plain(pod):
            membership.declarations.file(pod, self.timers.now)  # Its Job may yet ask.
            return app_id
        if membership.waits_for_group(pod):
            return ""
        if _has_own_id(pod.spec):
            return app_id
        group = membership.group_of(pod, jobs_are_gangs=False)
        if group is None and membership.declarations.has_gang_queues:
            if self._waits_for_namespace(pod) or self._waits_for_groups(pod):
                return ""
            path = self._place(pod, self._identify(pod)[0], pod.submission.queue).path
            if path and self.tree.properties_at(path).jobs_are_gangs:
                group = membership.group_of(pod, jobs_are_gangs=True)
        if group is not None and pod.submission.pod_group:
            group = pod.submission.groups[0]  # The same, even if an owner comes to be its gang.
        return group.application if group else app_id

    def _known_tenant(self, pod: TrackedPod, namesakes: list[Application]) -> Tenant | None:
        claimed = pod.submission.identity
        for app in namesakes:
            if tenant := app.tenants.get(claimed):
                return tenant
        owner = self.lifecycle.pods.get(pod.submission.owner_pod or "")
        if owner is None or owner.tenant is None or owner.tenant.app not in namesakes:
            return None
        made_by_owner = (
            claimed.user == NOBODY
            or claimed.user
            == f"{_SERVICE_ACCOUNT}{owner.spec.namespace}:{owner.submission.service_account}"
            # YuniKorn's placeholders carry the identity of YuniKorn itself.
            or (pod.placeholder and claimed.user.startswith(_SERVICE_ACCOUNT))
        )
        return owner.tenant if made_by_owner else None

    def _waits_for_namespace(self, pod: TrackedPod) -> bool:
        name = pod.spec.namespace
        if not self.namespaces or name in self.namespaces or name in self._absent_namespaces:
            return False
        self._awaiting_namespace.setdefault(name, []).append(pod)
        when = self.timers.now + NAMESPACE_PATIENCE
        self.timers.start(Due.NAMESPACE_ABSENT, name, when)
        return True

    def _waits_for_groups(self, pod: TrackedPod) -> bool:
        claimed = pod.submission.identity
        # A placeholder or an executor queues up behind its owner, for whom it may then act.
        owner = self.lifecycle.pods.get(pod.submission.owner_pod or "")
        ahead = owner.spec.submission if owner and owner.tenant is None else None
        if ahead and (others := self._awaiting_groups.get(ahead.identity.user)):
            others.append(pod)
            return True
        if claimed.groups or self.settings.partition.resolver is Resolver.USER_NAME:
            return False
        if claimed.user in self._answers:
            return False
        if claimed.user not in self._awaiting_groups:
            self.outbox.post(ResolveGroups(claimed.user))
        self._awaiting_groups.setdefault(claimed.user, []).append(pod)
        return True

    def _identify(self, pod: TrackedPod) -> tuple[Identity, str]:
        """Return a pod's user with their groups, and what is wrong with them, if anything."""
        claimed = pod.submission.identity
        if claimed.groups:
            valid = is_user_name(claimed.user)
            return claimed, "" if valid else f"{claimed.user!r} is not a valid user name"
        if self.settings.partition.resolver is Resolver.USER_NAME:
            return Identity(claimed.user, (claimed.user,)), ""
        answer = self._answers[claimed.user]
        if answer.error:
            flaw = f"the groups of user {claimed.user} are unknown: {answer.error}"
            return Identity(claimed.user, ("nogroup",)), flaw
        return Identity(claimed.user, answer.groups), ""

    def _judge(self, pod: TrackedPod, app_id: str, namesakes: list[Application]) -> None:
        identity, flaw = self._identify(pod)
        if flaw and pod.state is not BOUND:
            self._reject(pod, app_id, identity, flaw)
            return
        for each in namesakes:
            if self._place(pod, identity, each.requested_queue).path == each.queue.path:
                self._join(pod, self._new_tenant(each, pod, identity))
                return
        requested = self.membership.declarations.queue_of(pod)
        path, cause, passed_over = self._place(pod, identity, requested)
        move = self.tree.controls.get(Verb.MOVE, pod.spec.namespace, app_id)
        if move and is_of_run(move, pod.spec) and self.tree.can_take(move):
            path, cause, passed_over = move.queue, moved_by(move), ""
        if path is None and pod.state is not BOUND:
            self._reject(pod, app_id, identity, cause)
            return
        queue = self.tree.ensure(path or RECOVERY_PATH)
        app = next((each for each in namesakes if each.queue is queue), None)
        if app is None:
            app = Application(app_id, pod, identity, queue)
            app.requested_queue = requested
            app.placed_by = cause if path else f"recovery, as {cause}"
            app.passed_over = passed_over
            self.tree.lend_namespace(queue, app.namespace, 1)
            if pod.state is not BOUND and (refusal := self.membership.refusal(pod, queue)):
                self.tree.lend_namespace(queue, app.namespace, -1)
                self._reject(pod, app_id, identity, refusal)
                return
            self.lifecycle.open(app)
        self._join(pod, self._new_tenant(app, pod, identity))

    def _place(self, pod: TrackedPod, identity: Identity, requested: str) -> Placement:
        applicant = Applicant(identity, requested, lambda name: self._tag(pod, name))
        return place(self.tree, self.settings.partition.rules, applicant)

    def _tag(self, pod: TrackedPod, name: str) -> str:
        namespace, gang = self.namespaces.get(pod.spec.namespace), pod.submission.gang
        match name:
            case "namespace":
                return pod.spec.namespace
            case "namespace.parentqueue" if namespace:
                return namespace.parent_queue
            case "namespace.resourcemaxapps" if namespace and namespace.max_applications:
                return str(namespace.max_applications)
            case "imagepullsecrets":
                return ",".join(pod.submission.pull_secrets)
            case "application.create.force":
                return json.dumps(pod.state is BOUND)
            case "yunikorn.apache.org/creationtime":
                return str(int(pod.spec.created))
            case "yunikorn.apache.org/schedulingpolicyparameters" if gang:
                return gang.parameters
        return ""  # The other tags hold JSON, which is never a valid queue name.

    def _new_tenant(self, app: Application, pod: TrackedPod, identity: Identity) -> Tenant:
        account = self.tree.account(app.queue, identity)
        tenant = app.tenants[pod.submission.identity] = Tenant(app, account)
        account.tenants[tenant] = None
        if len(app.tenants) == 2:
            self.lifecycle.regrouped[app] = None
        return tenant

    def _join(self, pod: TrackedPod, tenant: Tenant) -> None:
        app = tenant.app
        is_bound = pod.state is BOUND
        declares_gang = app.gang is None and pod.submission.gang and not is_bound
        if declares_gang and (refusal := self.membership.refusal(pod, app.queue)):
            self._reject(pod, app.id, tenant.account.identity, refusal)
            return
        pod.notice = ""
        self.lifecycle.enrol(pod, tenant)
        has_gang = self.membership.join(pod)
        self.membership.gangs.requests.tying.follow(pod)
        if is_bound:
            self.unbilled.discard(pod)
            pod.state = NEW
            self.lifecycle.move(pod, BOUND, pod.place.name)
            self.binder.ledger.has_surprises = True
        else:
            self.lifecycle.move(pod, WAITING, app.queue.path)
            for remark in pod.submission.remarks:
                event = PostEvent(pod.spec, remark.reason, remark.message, True, remark.action)
                self.outbox.post(event)
            if not pod.placeholder:
                self._warn_if_elsewhere(pod, tenant)
        if pod.placeholder:
            self.placeholders.adopt(pod, self.membership.gang_of(pod))
        elif not is_bound:
            pod.urgent = not has_gang and pod.spec.nominated_node is not None
            self.binder.enqueue(pod)

    def _warn_if_elsewhere(self, pod: TrackedPod, tenant: Tenant) -> None:
        app, asked = tenant.app, pod.submission.queue
        passed_over = app.passed_over
        if asked not in ("", app.requested_queue):
            path, _, passed_over = self._place(pod, tenant.account.identity, asked)
            if path != app.queue.path:
                self._notify(
                    pod,
                    f"Ignoring queue {asked[:200]}: the pod belongs to application {app.id}, "
                    f"whose first pod chose {app.queue.path}. Give it another application ID",
                )
                return
        if passed_over:
            self._notify(pod, f"Placed in queue {app.queue.path} instead: {passed_over}")

    def _notify(self, pod: TrackedPod, notice: str) -> None:
        pod.notice = notice
        self.outbox.post(PostEvent(pod.spec, "Scheduling", notice, warning=True))

    def _reject(self, pod: TrackedPod, app_id: str, identity: Identity, cause: str) -> None:
        if pod.placeholder:
            self.disposal.discard(pod, cause)
        else:
            self.rejections.reject(pod, Application(app_id, pod, identity, self.tree.root), cause)
