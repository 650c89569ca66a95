"""The little of the past that the API needs: usage over time, and the pods that ended last."""

from collections import OrderedDict, deque
from heapq import nlargest
from typing import NamedTuple

from corral.engine.views import Application, Queue, TrackedPod, View
from corral.model.resources import Amounts

MAX_DEPARTED = 5000
MAX_SAMPLED_QUEUES = 12


class Snapshot(NamedTuple):
    """It holds until the next one."""

    time: float
    capacity: Amounts
    used: Amounts
    pending: Amounts
    queues: dict[str, Amounts]


class Memory:
    def __init__(self) -> None:
        self.fine: deque[Snapshot] = deque(maxlen=900)
        """One for each second in which something changed."""
        self.coarse: deque[Snapshot] = deque(maxlen=1440)
        """The last of each minute."""
        self.departed: OrderedDict[str, tuple[TrackedPod, Application | None]] = OrderedDict()
        """By uid. A rejected pod is failed at once, and somebody will want to know why."""
        self.preemptions: OrderedDict[str, tuple[float, str]] = OrderedDict()
        """By the victim's uid: when, and for whom."""
        self._sampled: object = None

    def note_departure(self, pod: TrackedPod) -> None:
        """Call it as a pod moves to GONE."""
        if not pod.virtual and pod.spec.submission is not None:
            self.departed[pod.spec.uid] = (pod, pod.tenant.app if pod.tenant else None)
            if len(self.departed) > MAX_DEPARTED:
                self.departed.popitem(last=False)

    def note_preemption(self, pod: TrackedPod, cause: str, now: float) -> None:
        self.preemptions[pod.spec.uid] = (now, cause)
        if len(self.preemptions) > MAX_DEPARTED:
            self.preemptions.popitem(last=False)

    def sample(self, view: View, now: float) -> None:
        """Call it every second. While nothing changes, that is one comparison."""
        root, nodes = view.root, view.nodes
        state = (view.version, nodes.version, *root.pending.items())
        if state == self._sampled:
            return
        self._sampled = state
        queues: dict[str, Amounts] = {
            queue.path: dict(queue.used) for queue in busiest(view, MAX_SAMPLED_QUEUES)
        }
        snapshot = Snapshot(now, dict(nodes.capacity), dict(root.used), dict(root.pending), queues)
        for series, period in ((self.fine, 1), (self.coarse, 60)):
            if series and series[-1].time // period == now // period:
                series.pop()
            series.append(snapshot)


def busiest(view: View, count: int) -> list[Queue]:
    """Return the top-level queues with the largest share of any resource, by name."""
    capacity = view.nodes.capacity

    def load(queue: Queue) -> tuple[float, int]:
        shares = [used / capacity[name] for name, used in queue.used.items() if name in capacity]
        return max(shares, default=0), queue.pending.get("pods", 0)

    queues = list(view.root.children.values())
    if len(queues) > count:
        queues = nlargest(count, queues, key=load)
    return sorted(queues, key=lambda queue: queue.name)
