"""Slurm's accounting, as `sacct --parsable2` prints it. Each node of a job becomes a pod."""

import re
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from corral.config.problems import quote
from corral.model.pods import NOBODY, Identity
from corral.model.quantity import MAX_AMOUNT
from corral.model.resources import Resources
from corral.model.values import FrozenMap
from corral.sim.inputs.columns import GPU, Column
from corral.sim.inputs.dates import Calendar
from corral.sim.inputs.job_logs import JobLog, LoggedJob
from corral.sim.inputs.numbers import CellError, Numerals
from corral.sim.inputs.problems import InputError, Notes
from corral.sim.inputs.sheet import Header, Row, Sheet, find_header
from corral.sim.inputs.units import read_seconds

T = TypeVar("T")

COMMAND = (
    "sacct --allusers --allocations --parsable2 "
    "--format=JobID,JobName,User,Account,Submit,Elapsed,Timelimit,AllocTRES"
)

# Where several columns say the same, the first that has a value counts.
_IDS = ("jobid", "jobidraw")
_TRES = ("alloctres", "reqtres")
_CPUS = ("alloccpus", "ncpus", "reqcpus")
_NODES = ("allocnodes", "nnodes", "reqnodes")
_ELAPSED = ("elapsed", "elapsedraw")
_OWN = frozenset((*_TRES, *_CPUS, *_NODES, *_ELAPSED, "jobidraw", "timelimitraw", "reqmem"))
"""No table of jobs has these."""
_COLUMNS = _OWN | {
    *("jobid", "jobname", "user", "group", "account", "submit", "start", "end", "timelimit")
}
_NO_LIMIT = ("unlimited", "partition_limit", "invalid")
_FIGURE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?)([KMGTP]?)([nc?]?)")
_NOT_IN_A_QUEUE_NAME = re.compile(r"[^a-z0-9_-]")
_UNIX_TIME = re.compile(r"[0-9]{10}")


def find_sacct_header(text: str) -> Header | None:
    header = find_header(text, _recognise)
    is_sacct = header and header.keys & {*_IDS} and header.keys & _OWN
    # A table of jobs may have a column Elapsed beside its own, and has always had it ignored.
    return header if header and is_sacct and not _is_table(text, header) else None


def _is_table(text: str, header: Header) -> bool:
    table = find_header(text)
    return table is not None and table.line == header.line and "cpu" in table.keys


def _recognise(title: str) -> Column | None:
    return Column(title.lower()) if title.lower() in _COLUMNS else None


def read_sacct(file: str, text: str, header: Header, notes: Notes) -> JobLog:
    sheet = Sheet(file, text, header, notes, is_strict=True)
    present = sheet.columns.keys()
    needed = {
        "Submit": "submit" in present,
        "Elapsed": present & {*_ELAPSED} or present >= {"start", "end"},
        "AllocTRES": present & {*_TRES, *_CPUS},
    }
    if missing := [name for name, is_there in needed.items() if not is_there]:
        raise InputError(sheet.place, f"there is no column {' or '.join(missing)}: run {COMMAND}")
    log, reader = JobLog(file=file, is_dated=True), _Reader(sheet)
    for row in sheet.rows:
        if not (job_id := _first(row, _IDS, str)):
            raise InputError(row.place, "the line has no job ID")
        if "." in job_id:
            notes.count(f"{file}: skipped the steps of jobs", "line")
        elif job := reader.job(row, job_id):
            log.jobs.append(job)
        else:
            notes.count(f"{file}: skipped what has no run time or no processors", "line")
    if not log.jobs:
        raise InputError(file, "the log has no job that ran")
    return log


class _Reader:
    def __init__(self, sheet: Sheet) -> None:
        times = (cell for key in ("submit", "start", "end") for cell in sheet.column(key))
        self._calendar = Calendar(times)
        self._numerals = Numerals((), ",")
        self._seen: Counter[str] = Counter()
        self._requests: dict[Resources, Resources] = {}

    def job(self, row: Row, job_id: str) -> LoggedJob | None:
        if (submitted := row.read("submit", self._moment, None)) is None:
            raise row.error("submit", "the job has no time of submission")
        if not (seconds := self._elapsed(row)):
            return None
        pods, request = _size(row)
        if "cpu" not in request:
            return None
        self._seen[job_id] += 1  # A job that was requeued has a line for each run.
        again = f".{self._seen[job_id]}" if self._seen[job_id] > 1 else ""
        account = _NOT_IN_A_QUEUE_NAME.sub("_", row.text("account").lower())
        return LoggedJob(
            place=row.place,
            name=f"job-{job_id}{again}",
            submitted=submitted,
            seconds=seconds,
            limit=self._limit(row),
            pods=pods,
            request=self._requests.setdefault(request, request),
            identity=Identity(row.text("user") or NOBODY, tuple(row.text("group").split())),
            program=row.text("jobname"),
            queue=account and f"root.{account}",
        )

    def _elapsed(self, row: Row) -> float | None:
        if (seconds := _first(row, _ELAPSED, self._seconds)) is not None:
            return seconds
        if "end" not in row.sheet.columns:
            raise InputError(row.place, "the job has no elapsed time")
        start, end = (row.read(key, self._moment, None) for key in ("start", "end"))
        if start is None or end is None:
            return None
        if end < start:
            raise row.error("end", "it is before the job's start")
        return end - start

    def _limit(self, row: Row) -> float | None:
        for key in ("timelimit", "timelimitraw"):
            if not row.is_empty(key) and row.text(key).lower() not in _NO_LIMIT:
                return row.read(key, lambda text: self._seconds(text, "m"), None) or None
        return None

    def _seconds(self, text: str, unit: str = "s") -> float:
        """Slurm leaves out the hours, and never the seconds."""
        clock = f"0:{text}" if re.fullmatch(r"[0-9]{2}:[0-9]{2}(\.[0-9]+)?", text) else text
        return read_seconds(clock, unit, self._numerals)

    def _moment(self, text: str) -> float | None:
        if text.lower() == "unknown":
            return None
        if _UNIX_TIME.fullmatch(text):
            return float(text)
        if (moment := self._calendar.read(text)) is None:
            raise CellError(f"{quote(text)} is not a time such as 2026-03-31T14:00:00")
        return moment


def _first(row: Row, keys: tuple[str, ...], parse: Callable[[str], T]) -> T | None:
    return next((row.read(key, parse, None) for key in keys if not row.is_empty(key)), None)


def _size(row: Row) -> tuple[int, Resources]:
    """Return the number of a job's nodes, and an equal part of what it has on them."""
    tres = _first(row, _TRES, _tres) or {}
    nodes = max(tres.get("node") or _first(row, _NODES, _figure) or 1, 1)
    if (cpus := tres.get("cpu", _first(row, _CPUS, _figure))) is None:
        raise InputError(row.place, "the job has no number of processors")
    memory = tres.get("mem") or row.read("reqmem", lambda text: _figure(text, nodes, cpus), 0)
    # Slurm lists each model's GPUs beside their sum, if it is set up to count that.
    by_model = sum(count for name, count in tres.items() if name.startswith("gres/gpu:"))
    totals = {"cpu": 1000 * cpus, "memory": memory, GPU: tres.get("gres/gpu", by_model)}
    if max(totals.values()) > MAX_AMOUNT:
        raise InputError(row.place, "the job's resources are too large")
    shares = {name: -(-total // nodes) for name, total in totals.items() if total}
    return nodes, FrozenMap({"pods": 1, **shares})


def _tres(text: str) -> dict[str, int]:
    entries = [entry.strip().partition("=") for entry in text.split(",")]
    if not all(name and equals for name, equals, _ in entries):
        raise CellError(f"{quote(text)} is not a list such as cpu=8,mem=32G,node=1")
    return {name.lower(): _figure(value) for name, _, value in entries}


def _figure(text: str, nodes: int = 1, cpus: int = 1) -> int:
    """Read `16`, `1.5K` or `32G`. Older releases add `n` or `c`, for each node or processor."""
    if (found := _FIGURE.fullmatch(text)) is None:
        raise CellError(f"{quote(text)} is not an amount such as 8 or 32G")
    scale = 1024 ** ("KMGTP".index(found[2]) + 1) if found[2] else 1
    return int(float(found[1]) * scale) * {"n": nodes, "c": cpus}.get(found[3], 1)
