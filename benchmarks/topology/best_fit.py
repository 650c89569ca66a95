"""A replay of Kueue 0.19's topology-aware scheduling. It shares no code with Corral.

It has Kueue's defaults: best fit for gangs, least free capacity for pods that ask for nothing,
and one BestEffortFIFO queue, in which a job that does not fit keeps nobody waiting.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np

from benchmarks.topology.workload import GPUS, LEVELS, NODES, Job, Start


def share_out(count: int, room: dict[int, int]) -> dict[int, int]:
    """Fill the largest domains until the rest fits in one, and give that to the smallest."""
    left, taken = dict(room), {}
    while count:
        enough = [domain for domain in left if left[domain] >= count]
        chosen = min(enough, key=left.get) if enough else max(left, key=left.get)
        taken[chosen] = min(count, left.pop(chosen))
        count -= taken[chosen]
    return taken


def place(job: Job, free: np.ndarray) -> list[int] | None:
    """Return a node for each pod. Ties go to the first in the order of paths."""
    sizes = [*LEVELS.values(), 1]
    room = [(free // job.gpus).reshape(-1, size).sum(axis=1) for size in sizes]
    level = job.required or job.preferred
    depth = list(LEVELS).index(level) if level else len(LEVELS)
    while job.preferred and depth and room[depth].max() < job.pods:
        depth -= 1
    enough = np.flatnonzero(room[depth] >= job.pods)
    if len(enough):
        taken = {int(enough[room[depth][enough].argmin()]): job.pods}
    elif job.preferred and room[0].sum() >= job.pods:
        taken = share_out(job.pods, dict(enumerate(room[0].tolist())))
    else:
        return None
    for below in range(depth + 1, len(sizes)):
        width = sizes[below - 1] // sizes[below]
        pooled = (parent * width + child for parent in sorted(taken) for child in range(width))
        taken = share_out(job.pods, {child: int(room[below][child]) for child in pooled})
    return [node for node, pods in sorted(taken.items()) for _ in range(pods)]


def replay(jobs: Iterable[Job]) -> dict[str, Start]:
    coming, free = deque(jobs), np.full(NODES, GPUS)
    waiting: list[Job] = []
    running: list[tuple[int, int, Sequence[int]]] = []  # The end, the GPUs of a pod, the nodes.
    starts = {}
    while coming or running:
        now = min(coming[0].arrival if coming else math.inf, running[0][0] if running else math.inf)
        while running and running[0][0] <= now:
            _, gpus, nodes = heapq.heappop(running)
            np.add.at(free, nodes, gpus)
        while coming and coming[0].arrival <= now:
            waiting.append(coming.popleft())
        refused = set()
        for job in waiting:
            shape = job.pods, job.gpus, job.required
            if shape in refused or (nodes := place(job, free)) is None:
                refused.add(shape)
                continue
            np.subtract.at(free, nodes, job.gpus)
            heapq.heappush(running, (now + job.seconds, job.gpus, nodes))
            starts[job.name] = Start(now, nodes)
        waiting = [job for job in waiting if job.name not in starts]
    return starts
