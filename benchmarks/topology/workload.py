"""A regular tree of GPU nodes, and a stream of gangs and small pods for it."""

import math
import random
from statistics import fmean
from typing import NamedTuple

NODES, GPUS = 2048, 8
LEVELS = {"spine": 512, "block": 128, "rack": 16}
"""The nodes in one domain. Nodes are numbered in the order of their paths."""

_GANG_SIZES = {2: 20, 3: 8, 4: 20, 6: 8, 8: 16, 12: 7, 16: 10, 24: 4, 32: 4, 64: 2, 128: 1}
_SMALL_GPUS = {1: 5, 2: 3, 4: 2}
_GANG_SHARE = 0.2
_LIMITS = [60 * minutes for minutes in (15, 30, 60, 120, 240, 480, 720, 1440)]


class Job(NamedTuple):
    name: str
    arrival: int
    seconds: int
    limit: int
    pods: int
    gpus: int
    """Of each pod."""
    required: str = ""
    preferred: str = ""


class Start(NamedTuple):
    time: float
    nodes: list[int]


def generate(count: int, load: float, seed: int) -> list[Job]:
    """Half of the gangs require the lowest level that can hold them, and half prefer a rack."""
    chance = random.Random(seed)
    jobs = []
    for number in range(count):
        is_gang = chance.random() < _GANG_SHARE
        weights = _GANG_SIZES if is_gang else _SMALL_GPUS
        [size] = chance.choices([*weights], [*weights.values()])
        typical = 3600 if is_gang else 1800
        seconds = math.ceil(min(chance.lognormvariate(math.log(typical), 0.8), 8 * 3600))
        lax = seconds * chance.uniform(1, 3)
        limit = next(each for each in _LIMITS if each >= lax)
        job = Job(f"job{number}", 0, seconds, limit, *((size, GPUS) if is_gang else (1, size)))
        if is_gang and chance.random() < 0.5:
            job = job._replace(required="rack" if size <= LEVELS["rack"] else "block")
        elif is_gang:
            job = job._replace(preferred="rack")
        jobs.append(job)
    gap = fmean(job.pods * job.gpus * job.seconds for job in jobs) / (load * NODES * GPUS)
    now = 0.0
    return [job._replace(arrival=round(now := now + chance.expovariate(1 / gap))) for job in jobs]


def span(start: Start, level: str) -> int:
    return len({node // LEVELS[level] for node in start.nodes})
