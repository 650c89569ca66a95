"""Keeping a waiting gang's request in the line, and true to its members."""

from dataclasses import dataclass
from functools import cache
from itertools import islice

from corral.engine.execute.binder import Binder
from corral.engine.line.line import Line
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import Gang, GangRequest, Role
from corral.engine.state.holds import PROMISED, SOFT, Holds
from corral.engine.state.pods import SEATED, TrackedPod
from corral.engine.state.timers import Due, Timers
from corral.engine.step.tying import Tying
from corral.model.selectors import Selector
from corral.model.values import Labels

MAX_SELECTORS = 16


@dataclass(eq=False)
class GangRequests:
    cluster: Cluster
    holds: Holds
    timers: Timers
    line: Line
    binder: Binder
    tying: Tying

    def lacking(self, gang: Gang) -> list[TrackedPod]:
        """Return the members and placeholders that a gang's minimum needs and that lack room."""
        pods: list[TrackedPod] = []
        for role in gang.all_roles:
            if (wanted := -role.surplus - len(role.placeholders)) > 0:
                waiting = [pod for pod in role.members if pod.state not in SEATED]
                pods += self._by_ease(gang, waiting, wanted)[:wanted]
            pods += (each for each in role.placeholders.values() if each.state not in SEATED)
        return pods

    def deal(self, gang: Gang) -> None:
        """Give each role the members that it needs. If `others` has a minimum, it gets the rest."""
        by_role: dict[Role, list[TrackedPod]] = {}
        for pod in gang.members() if gang.membership and gang.roles else ():
            by_role.setdefault(gang.role_for(pod), []).append(pod)
        for role, pods in by_role.items():
            kept = max(0, role.minimum - role.finished) if gang.others.minimum else len(pods)
            seated = [pod for pod in pods if pod.state in SEATED]
            waiting = [pod for pod in pods if pod.state not in SEATED]
            for place, pod in enumerate(seated + self._by_ease(gang, waiting, kept - len(seated))):
                if pod.role is not (dealt := role if place < kept else gang.others):
                    self.binder.roster.assign(pod, dealt)
                    self.binder.ledger.touch(pod)

    def submit(self, gang: Gang) -> None:
        """Put a gang's request in the line, or bring it up to date and have it tried again."""
        lead, members, request = gang.originator, gang.members(), gang.request
        assert lead is not None
        self.call_in(members)
        if request is None:
            request = gang.request = GangRequest(gang, lead)
            # What an earlier scheduler began is finished first.
            request.urgent = any(pod.spec.nominated_node for pod in members)
        self.tying.follow_gang(gang)
        lacking, hold = self.lacking(gang), request.hold
        if hold is not None and hold.strength is PROMISED and hold.members.keys() != set(lacking):
            self.binder.end_hold(request)
        if lacking and not any(pod.owner.app.queue is lead.owner.app.queue for pod in lacking):
            lead = lacking[0]
        if request.tenant is not lead.tenant or request.spec.priority != lead.spec.priority:
            self.line.remove(request)
        request.fill(lead, self.batches(lacking))
        is_under_way = gang.has_run or any(role.finished for role in gang.all_roles)
        request.claim = gang.seniority if is_under_way else None
        if (hold := request.hold) is not None and hold.strength is SOFT:
            self.holds.take(request, SOFT, {p: h for p, h in hold.members.items() if p in request})
        elif hold is None and any(
            each.state in SEATED for each in (*gang.held(), *gang.placeholders())
        ):
            # It has room from an earlier scheduler, or from a start that fell through.
            self.holds.take(request, SOFT, {}).since = lead.spec.created
        request.urgent |= request.hold is not None or request.claim is not None
        self.line.refile(request)
        self.line.note_change(request)

    def withdraw(self, gang: Gang) -> None:
        gang.obstacle, gang.condition = None, None
        self.timers.cancel(Due.GANG_RETRIED, gang)
        self.timers.cancel(Due.LEVEL_RELAXED, gang)
        if (request := gang.request) is not None:
            self.line.remove(request)
            self.binder.end_hold(request)
            self.holds.stalled.pop(request, None)
            gang.request = None

    def call_in(self, members: list[TrackedPod]) -> None:
        """Take members that were waiting one by one out of the line."""
        for pod in members:
            if pod in self.line.cohort_of:
                self.binder.requeue(pod, "it waits for its gang")

    def batches(self, pods: list[TrackedPod]) -> list[list[TrackedPod]]:
        """Group the pods that nothing tells apart: no quota, no filter, and no member's rule."""
        selectors: dict[Selector, None] = {}
        for rules in dict.fromkeys(pod.spec.constraints for pod in pods):
            selectors |= {it.pods.selector: None for it in (*rules.affinity, *rules.anti_affinity)}
            selectors |= {it.selector: None for it in rules.spread}

        @cache
        def matches(labels: Labels) -> tuple[bool, ...]:
            return tuple(each.matches(labels) for each in islice(selectors, MAX_SELECTORS))

        batches: dict[object, list[TrackedPod]] = {}
        for pod in pods:
            spec = pod.spec
            likeness = self.cluster.peers.likeness(spec), matches(spec.labels)
            times = spec.limit, pod.submission.expected_runtime
            near = (tie := self.cluster.ties.get(spec.uid)) and tie.likeness
            kind = (spec.request, spec.constraints, pod.owner.account, likeness, times, near)
            batches.setdefault(kind, []).append(pod)
        ties = self.cluster.ties
        for batch in batches.values() if ties else ():
            if (first := ties.get(batch[0].spec.uid)) and first.slices:
                batch.sort(key=lambda pod: ties[pod.spec.uid].place or ())
        return list(batches.values())

    def _by_ease(self, gang: Gang, waiting: list[TrackedPod], wanted: int) -> list[TrackedPod]:
        """Sort members by rank. If only some are wanted, those most likely to fit go first."""
        if gang.membership is not None:
            waiting.sort(key=lambda pod: pod.spec.rank(gang.part_of(pod)))
        if not 0 < wanted < len(waiting):
            return waiting
        capacity = self.cluster.nodes.capacity
        difficulties: dict[object, tuple[bool, bool, float]] = {}
        for pod in waiting:
            spec = pod.spec
            if (kind := (spec.request, spec.constraints)) not in difficulties:
                fit = Fit(self.cluster, spec)
                share = sum(amount / capacity.get(name, 1) for name, amount in spec.request.items())
                is_hopeless = bool(spec.constraints.unsupported) or not fit.passing().any()
                difficulties[kind] = (is_hopeless, not fit.feasible().any(), share)

        def difficulty(pod: TrackedPod) -> tuple[object, ...]:
            is_promised = pod.hold is not None and pod.hold.strength is PROMISED
            return not is_promised, *difficulties[pod.spec.request, pod.spec.constraints]

        return sorted(waiting, key=difficulty)
