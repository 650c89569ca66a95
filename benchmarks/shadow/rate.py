"""The cost of a steady 1,000 bindings a second, from the watch's JSON to the verdict.

The clock is virtual, since a local API server cannot keep that rate up. Each pod is created,
bound, started and deleted, so there are four events for each binding.
"""

import gc
import json
import time
from collections.abc import Iterator

import psutil

from benchmarks.harness import collect_as_in_production
from corral.config.configmaps import ConfigMapData, load_configuration
from corral.engine import events
from corral.kube import decode
from corral.kube.listing import Reader, Removed
from corral.model.nodes import Node
from corral.model.values import FrozenMap
from corral.shadow.watcher import Watcher
from corral.web.context import Context
from tests.support import manifests

RATE = 1000
NODES = 5000
RUNS_FOR = 20
_START = 1_800_000_000.0
_STEPS = 20
_JOB = 50
_QUEUES = """
partitions:
  - queues:
      - name: root
        submitacl: "*"
        queues:
          - {name: open, resources: {max: {vcore: 50000}, guaranteed: {vcore: 40000}}}
          - {name: shut, resources: {max: {cpu: 1}}}
"""


def _template() -> str:
    pod = manifests.pod("p%(number)d", namespace="team", app="job%(job)d", queue="%(queue)s")
    pod["metadata"] |= {"uid": "u%(number)d", "creationTimestamp": "%(created)s"}
    pod["spec"]["nodeName"], pod["status"] = "%(node)s", {"phase": "%(phase)s"}
    return json.dumps({"type": "%(kind)s", "object": pod})


_TEMPLATE = _template()


def _line(kind: str, number: int, queue: str, node: str = "", phase: str = "Pending") -> bytes:
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(_START + number // RATE))
    fields = {"number": number, "job": number // _JOB, "queue": queue, "created": created}
    return (_TEMPLATE % (fields | {"kind": kind, "node": node, "phase": phase})).encode()


def _watch(step: int, queue: str) -> Iterator[bytes]:
    for number in range(step * RATE // _STEPS, (step + 1) * RATE // _STEPS):
        yield _line("ADDED", number, queue)
        for kind, age, phase in (
            ("DELETED", RUNS_FOR, "Running"),
            ("MODIFIED", 1, "Pending"),
            ("MODIFIED", 2, "Running"),
        ):
            if (older := number - age * RATE) >= 0:
                yield _line(kind, older, queue, f"n{older % NODES}", phase)


def measure(seconds: int, *, judges: bool = True, differs: bool = False) -> str:
    """Without `judges` it only follows the cluster, as a standby does."""
    collect_as_in_production()
    now = _START
    context = Context(lambda: now, shadow=True)
    watcher = Watcher(context.engine, now)
    driven = watcher if judges else context.engine
    loaded = load_configuration(None, ConfigMapData({"queues.yaml": _QUEUES}))
    size = FrozenMap({"cpu": 16_000, "pods": 110})
    nodes = [events.NodeChanged(Node(name=f"n{n}", allocatable=size)) for n in range(NODES)]
    driven.apply([events.Configured(loaded.configuration), *nodes, events.Synced()], now)
    driven.decide(now)
    reader, decoder = Reader("pods", decode.WirePod), decode.PodDecoder(frozenset({"yunikorn"}))
    spent, memory = 0.0, []
    for step in range(seconds * _STEPS):
        now, lines = (
            _START + step / _STEPS,
            list(_watch(step, "root.shut" if differs else "root.open")),
        )
        began = time.process_time()
        changes = map(reader.event, lines)
        driven.apply(
            [
                events.PodRemoved(each.object.metadata.uid)
                if isinstance(each, Removed)
                else events.PodChanged(decoder.convert(each.object))
                for each in changes
            ],
            now,
        )
        while (due := driven.deadline) is not None and due <= now:
            driven.decide(now)
        if step % (10 * _STEPS) == 0:
            gc.collect(1)
        spent += time.process_time() - began
        if (step + 1) % (seconds * _STEPS // 4) == 0:
            memory.append(f"{psutil.Process().memory_info().rss / 2**20:.0f}")
    report = watcher.report(now)
    counts = f"{report.judged.bindings:,} judged, {report.differing:,} differ"
    return f"{spent / seconds:.0%} of a core; MiB by quarter {', '.join(memory)}; {counts}"
