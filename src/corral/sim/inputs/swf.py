"""Logs in the Standard Workload Format of the Parallel Workloads Archive.

A semicolon starts a comment, a job is a line of 18 numbers, and -1 means unknown. Each processor
becomes a pod of one core.
"""

import io
import math
import re
from itertools import islice

from corral.config.problems import quote
from corral.model.nodes import Node
from corral.model.pods import NOBODY, Identity
from corral.model.values import FrozenMap
from corral.sim.inputs.job_logs import JobLog, LoggedJob
from corral.sim.inputs.problems import MAX_NODES, MAX_PODS, MAX_SECONDS, InputError, Notes

_FIELDS = (
    *("job number", "submit time", "wait time", "run time", "processors", "CPU time", "memory"),
    *("requested processors", "requested time", "requested memory", "status", "user", "group"),
    *("executable", "queue", "partition", "preceding job", "think time"),
)
_WHOLE = ("job number", "processors", "requested processors", "user", "group", "executable")
_TIMES = ("submit time", "run time", "requested time")
_PARTIAL_RUNS = (2, 3, 4)
"""The statuses of the parts of a job that was suspended. The whole job has a line of its own."""
_ONE_CORE = FrozenMap({"pods": 1, "cpu": 1000})
_SIZE = re.compile(r"\s*(MaxProcs|MaxNodes)\s*:\s*([0-9]{1,9})\b", re.IGNORECASE)
_MANY_NUMBERS = re.compile(r"\s*(?:-?[0-9.]+\s+){12}")
_LINES_OF_HEADER = 1000


def looks_like_swf(text: str) -> bool:
    lines = islice(io.StringIO(text[: 2**16], newline=None), _LINES_OF_HEADER)
    first = next((line for line in lines if line.partition(";")[0].strip()), "")
    return _MANY_NUMBERS.match(first) is not None


def read_swf(file: str, text: str, notes: Notes) -> JobLog:
    log, sizes = JobLog(file=file, is_dated=False), dict[str, int]()
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        data, _, comment = line.rstrip("\x1a").partition(";")
        if size := _SIZE.match(comment):
            sizes.setdefault(size[1].lower(), int(size[2]))
        if not data.strip():
            continue
        place = f"{file}:{number}"
        if job := _job(place, _fields(place, data)):
            log.jobs.append(job)
        else:
            notes.count(f"{file}: skipped what has no run time or no processors", "line")
        if len(log.jobs) > MAX_PODS:
            raise InputError(place, f"the log is past the limit of {MAX_PODS:,} jobs")
    if not log.jobs:
        raise InputError(file, "the log has no job that ran")
    log.machine = _machine(sizes.get("maxnodes", 0), sizes.get("maxprocs", 0))
    return log


def _fields(place: str, line: str) -> dict[str, float]:
    words = line.split(maxsplit=100)
    if len(words) != len(_FIELDS):
        cause = f"a job is a line of {len(_FIELDS)} numbers, and this has {len(words)} fields"
        raise InputError(place, cause)
    fields = {}
    for position, (name, word) in enumerate(zip(_FIELDS, words, strict=True), start=1):
        try:
            value = float(word)
        except ValueError:
            value = math.nan
        if flaw := _flaw(name, value):
            raise InputError(place, f"field {position}, the {name}: {quote(word)} {flaw}")
        fields[name] = value
    return fields


def _flaw(name: str, value: float) -> str:
    if not math.isfinite(value):
        return "is not a number"
    if name in _WHOLE and not value.is_integer():
        return "is not a whole number"
    if name in _TIMES and value > MAX_SECONDS:
        return "is over 100 years"
    if value < 0 and name in ("job number", "submit time"):
        return "is negative"
    if value < 0 and value != -1 and (name in _TIMES or name in _WHOLE):
        return "is negative, and only -1 stands for unknown"
    return ""


def _job(place: str, fields: dict[str, float]) -> LoggedJob | None:
    given = fields["processors"]
    processors = fields["requested processors"] if given == -1 else given
    if fields["run time"] <= 0 or processors <= 0 or fields["status"] in _PARTIAL_RUNS:
        return None
    user, group, program = (
        f"{name}-{fields[name]:.0f}" if fields[name] >= 0 else ""
        for name in ("user", "group", "executable")
    )
    return LoggedJob(
        place=place,
        name=f"job-{fields['job number']:.0f}",
        submitted=fields["submit time"],
        seconds=fields["run time"],
        limit=fields["requested time"] if fields["requested time"] > 0 else None,
        pods=int(processors),
        request=_ONE_CORE,
        identity=Identity(user or NOBODY, (group,) if group else ()),
        program=program,
    )


def _machine(nodes: int, processors: int) -> list[Node]:
    """Share the header's processors out among its nodes."""
    processors = processors or nodes
    count = min(nodes or processors, processors, MAX_NODES)
    machine = []
    for number in range(count):
        name, cores = f"node-{number}", processors // count + (number < processors % count)
        allocatable = FrozenMap({"pods": cores, "cpu": 1000 * cores})
        labels = FrozenMap({"kubernetes.io/hostname": name})
        machine.append(Node(name=name, allocatable=allocatable, labels=labels))
    return machine
