"""Moving an application: out of the recovery queue once the rules can, or for an operator."""

from dataclasses import dataclass

from corral.engine.line.line import Line
from corral.engine.state.applications import Application, Tenant
from corral.engine.state.ledger import Ledger
from corral.engine.state.observer import Observer
from corral.engine.state.queues.queue import RECOVERY_PATH, Queue
from corral.engine.state.queues.tree import QueueTree
from corral.engine.step.admission import Admission
from corral.model.resources import shift_all


@dataclass(eq=False)
class Recovery:
    tree: QueueTree
    ledger: Ledger
    line: Line
    observer: Observer
    admission: Admission

    def review(self, now: float) -> bool:
        """Return whether any application has moved. Holds must then follow its new quotas."""
        recovery, has_moved = self.tree.queues.get(RECOVERY_PATH), False
        for app in list(recovery.applications) if recovery else ():
            if (placement := self.admission.place_again(app)) and placement.path:
                app.placed_by, app.passed_over = placement.cause, placement.passed_over
                self.move(app, self.tree.ensure(placement.path), now)
                has_moved = True
        return has_moved

    def move(self, app: Application, queue: Queue, now: float) -> None:
        """Its running pods are charged to the new queue whatever its maximum, as at a restart."""
        old = app.queue
        with self.line.without(app):
            self._rebill(app, queue)
        self.ledger.has_surprises = True
        self.observer.application_requeued(app, old, now)
        self.tree.lend_namespace(old, app.namespace, -1)

    def _rebill(self, app: Application, queue: Queue) -> None:
        old, payers = app.queue, {pod: pod.owner for pod in app.pods}
        for pod in payers:
            self.ledger.assign(pod, None)

        del old.applications[app]
        shift_all(old.pending_sums, app.pending, -1)
        old.swap_priority(app.priorities.highest, None)
        app.queue, queue.applications[app] = queue, None
        shift_all(queue.pending_sums, app.pending, 1)
        queue.swap_priority(None, app.priorities.highest)
        self.tree.lend_namespace(queue, app.namespace, 1)
        for tenant in app.tenants.values():
            self._change_account(tenant)

        for pod, tenant in payers.items():
            self.ledger.assign(pod, tenant)
            self.tree.past_use.count(pod)

    def _change_account(self, tenant: Tenant) -> None:
        app, old = tenant.app, tenant.account
        del old.tenants[tenant]
        if not old.tenants:
            del old.queue.accounts[old.identity]
        new = tenant.account = self.tree.account(app.queue, old.identity)
        new.tenants[tenant] = None
        for account, change in ((old, -1), (new, 1)) if tenant.has_slot else ():
            for quota in account.quotas:
                if slots := quota.apps.get(app, 0) + change:
                    quota.apps[app] = slots
                else:
                    del quota.apps[app]
