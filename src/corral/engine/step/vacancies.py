"""Keeping the place of a member that a running gang has lost, until its replacement is created."""

from dataclasses import dataclass

from msgspec.structs import replace

from corral.engine.execute.binder import Binder
from corral.engine.execute.disposal import Disposal
from corral.engine.line.lanes import Lane, Wait
from corral.engine.line.waitlist import Want
from corral.engine.reasons import NoRoom
from corral.engine.rules.static import static_mask
from corral.engine.state.gangs import Gang, Role, Vacancy
from corral.engine.state.holds import SOFT
from corral.engine.state.lifecycle import Lifecycle
from corral.engine.state.pods import SEATED, WAITING, TrackedPod
from corral.engine.state.timers import Due, Timers
from corral.engine.step.tying import Tying
from corral.model.resources import total

VACANCY_LASTS = 300.0
MAX_RECOVERED = 100


@dataclass(eq=False)
class Vacancies:
    lifecycle: Lifecycle
    timers: Timers
    binder: Binder
    disposal: Disposal
    tying: Tying

    def open(self, lost: TrackedPod) -> None:
        """Follow a member that is about to leave its gang, if the minimum needs it."""
        role = lost.role
        assert role is not None
        if role.surplus + len(role.placeholders) + len(role.vacancies) <= 0:
            self._add(role, lost).former_host = lost.host

    def stay(self, lane: Lane, vacancy: Vacancy) -> bool:
        """Park a vacancy that has its room, or can have its member's, with nothing to wait for.

        Otherwise a large gang's vacancies would each be planned again whenever any pod ended.
        """
        host, spec = vacancy.host or vacancy.former_host, vacancy.spec
        if host is None or host.node is None:
            return False
        leaving = total(pod.spec.request for pod in host.pods if pod.will_leave or pod is vacancy)
        if any(host.free(name) + leaving.get(name, 0) < n for name, n in spec.request.items()):
            return False
        if not static_mask(self.binder.cluster.nodes, spec.constraints.node_rules)[host.row]:
            return False
        self.binder.holds.take(vacancy, SOFT, {vacancy: host})
        self.binder.line.park(lane, Wait(NoRoom(), ()), Want(spec.request))
        return True

    def recover(self, gang: Gang) -> None:
        """Keep the places of members lost before a restart, as if they were like the others.

        A task group's may have been let go instead, and a new scheduler cannot tell.
        """
        for role in gang.all_roles if gang.returns_together else ():
            absent = role.minimum - role.finished - len(role.members) - len(role.placeholders)
            if role.members and role.template is None:
                for _ in range(min(absent, MAX_RECOVERED)):
                    self._add(role, next(reversed(role.members)))

    def _add(self, role: Role, lost: TrackedPod) -> Vacancy:
        old = lost.spec
        spec = replace(
            old,
            uid=f"vacancy {old.uid} {len(role.vacancies)}",
            node=None,
            deleted_at=None,
            nominated_node=None,
            device_claims=(),
            cards=(),
            # Its volumes may go with it, and nobody must take it for a pod that has a placeholder.
            constraints=replace(old.constraints, claims=(), disks=()),
            submission=replace(lost.submission, placeholder=True, required_node=None),
        )
        vacancy = Vacancy(spec, lost.serial, role)
        role.vacancies[vacancy] = None
        self.lifecycle.enrol(vacancy, lost.owner)
        self.lifecycle.move(vacancy, WAITING, role.gang.title)
        self.tying.follow(vacancy)
        self.binder.enqueue(vacancy)
        self.timers.set(Due.VACANCY_EXPIRES, vacancy, self.timers.now + VACANCY_LASTS)
        return vacancy

    def trim(self, gang: Gang, *, keep: bool = True) -> None:
        """Close the vacancies whose members now ask for the room themselves. `keep` the others."""
        for role in gang.all_roles:
            if role.vacancies:
                waiting = sum(pod.state not in SEATED for pod in role.members)
                wanted = max(0, -role.surplus - waiting - len(role.placeholders)) if keep else 0
                for vacancy in list(role.vacancies)[wanted:]:
                    self.disposal.drop(vacancy, "its member has been replaced")
