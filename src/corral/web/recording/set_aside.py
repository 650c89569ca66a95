"""Room that is set aside for pods and not in use, by whom it is held for."""

from collections.abc import Iterable, Iterator

from corral.engine.views import (
    BINDING,
    BOUND,
    HELD,
    NOMINATED,
    SOFT,
    Account,
    Application,
    Queue,
    Tenant,
    TrackedPod,
    View,
)
from corral.model.resources import Totals, add, excess

Payer = Queue | Account | Application


class Tally:
    """Tells what is held from what is in use. A quota's `used` has some of both."""

    def __init__(self, pods: Iterable[TrackedPod]) -> None:
        self.held_pods: dict[Application, int] = {}
        """Without placeholders."""
        self._held: dict[Payer, Totals] = {}
        self._charged: dict[Payer, Totals] = {}
        alike: dict[tuple[Tenant, int, bool, bool], list[TrackedPod]] = {}
        for pod in pods:
            if pod.tenant is not None:
                key = (pod.tenant, id(pod.bill), pod.room_only, pod.placeholder)
                alike.setdefault(key, []).append(pod)
        for (tenant, _, room_only, placeholder), some in alike.items():
            app, bill = tenant.app, some[0].bill
            if not (placeholder or some[0].virtual):
                self.held_pods[app] = self.held_pods.get(app, 0) + len(some)
            payers: list[Payer] = [app, tenant.account, *app.queue.lineage]
            for payer in payers:
                add(self._held.setdefault(payer, {}), bill, len(some))
                if not (room_only or (placeholder and payer is app)):
                    add(self._charged.setdefault(payer, {}), bill, len(some))

    def held(self, payer: Payer) -> Totals:
        return self._held.get(payer, {})

    def in_use(self, payer: Payer) -> Totals:
        """By bound pods that are no placeholders."""
        charged = self._charged.get(payer)
        return dict(excess(payer.used, charged) if charged else payer.used)


class SetAside:
    """Follows the pods that have room and do not use it."""

    def __init__(self) -> None:
        self.charged: set[TrackedPod] = set()
        """Those that count against quotas, unlike the members of a soft hold."""

    def note_move(self, pod: TrackedPod) -> None:
        state = pod.state
        if (
            state is BINDING
            or state is HELD
            or state is NOMINATED
            or (pod.placeholder and state is BOUND)
        ):
            self.charged.add(pod)
        else:
            self.charged.discard(pod)

    def pods(self, view: View) -> Iterator[TrackedPod]:
        # Of a placeholder that has been replaced, only a remainder is left on its node.
        yield from (pod for pod in self.charged if pod.host and not pod.room_only)
        for hold in view.holds():
            if hold.strength is SOFT:
                yield from (pod for pod in hold.members if pod.host)

    def tally(self, view: View) -> Tally:
        return Tally(self.pods(view))
