"""What an explanation may look at, and a trial that leaves no trace at all.

A trial restores every total, but not the order of a node's pods, nor the notes that the ledger
keeps of what may have changed. Both can break a later tie, and asking must never do that.
"""

from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from corral.engine.execute.binder import Binder
from corral.engine.line.line import Line
from corral.engine.plan.planner import Planner
from corral.engine.state.cluster import Cluster
from corral.engine.state.declarations import Declarations
from corral.engine.state.holds import Holds
from corral.engine.state.ledger import Ledger
from corral.engine.state.pods import TrackedPod
from corral.engine.state.queues.tree import QueueTree
from corral.engine.state.settings import Settings
from corral.engine.state.timers import Timers


@dataclass(frozen=True, eq=False)
class Evidence:
    cluster: Cluster
    tree: QueueTree
    ledger: Ledger
    holds: Holds
    settings: Settings
    timers: Timers
    planner: Planner
    line: Line
    binder: Binder
    declarations: Declarations
    arrivals: Container[TrackedPod]

    @contextmanager
    def what_if(
        self, without: Iterable[TrackedPod] = (), beside: Iterable[TrackedPod] = ()
    ) -> Iterator[None]:
        """Release some pods for one block, in which others may be charged.

        `beside` are those that the block itself may release for a while.
        """
        ledger = self.ledger
        lifted = [pod for pod in without if pod.host is not None]
        orders = {pod.place: pod.place.pods.copy() for pod in (*lifted, *beside) if pod.host}
        notes = ledger.billed, ledger.touched
        ledger.billed, ledger.touched = {}, None
        try:
            with ledger.trial():
                for pod in lifted:
                    ledger.release(pod)
                yield
        finally:
            ledger.billed, ledger.touched = notes
            for host, pods in orders.items():
                host.pods = pods
