"""A trial that leaves no trace at all.

A trial restores every total, but not the order of a node's pods, nor the notes that the ledger
keeps of what may have changed. Both can break a later tie, and asking must never do that.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from corral.engine.pods import TrackedPod
from corral.engine.world import World


@contextmanager
def what_if(world: World, without: Iterable[TrackedPod] = ()) -> Iterator[None]:
    """Release some pods for one block, in which others may be charged."""
    ledger = world.ledger
    lifted = [pod for pod in without if pod.host is not None]
    orders = {pod.place: pod.place.pods.copy() for pod in lifted}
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
