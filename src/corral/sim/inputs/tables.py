"""Jobs and node pools from tables, the Alibaba GPU trace's two included."""

import math
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import lru_cache, partial

from msgspec.structs import replace

from corral.config.problems import quote
from corral.kube.decode.names import is_label_key, is_label_value
from corral.model.constraints import Constraints, NodeRules
from corral.model.gangs import MAX_MEMBERS, GangSpec, TaskGroup
from corral.model.nodes import Effect, Node, Taint, Toleration
from corral.model.pods import NOBODY, Identity, Pod, Submission
from corral.model.quantity import WHOLE_DEVICE
from corral.model.resources import Resources
from corral.model.selectors import Operator, Requirement, Selector
from corral.model.topology import Locality
from corral.model.values import FrozenMap
from corral.sim import sharing
from corral.sim.cluster import Behaviour
from corral.sim.inputs.columns import GPU, JOBS_ONLY, NODES_ONLY, TIMES
from corral.sim.inputs.dates import Calendar
from corral.sim.inputs.levels import Level, merged, read_levels
from corral.sim.inputs.numbers import CellError, Numerals
from corral.sim.inputs.problems import MAX_SECONDS, Allowance, InputError
from corral.sim.inputs.sheet import Row, Sheet
from corral.sim.inputs.units import read_amount, read_percentage, read_seconds
from corral.sim.scenario import Arrival

DEFAULT_MAX_PODS = 110
POOL_LABEL = "pool"
GPU_MODEL_LABEL = "nvidia.com/gpu.product"

_UNIX_TIME = 1e9
_SPREADSHEET_DAYS = range(36526, 73051)  # The years 2000 to 2099.
_FOR_EVER = ("never", "forever", "for ever", "inf", "infinite", "unlimited")
_GANG_STYLES: dict[str, bool | None] = {
    **dict.fromkeys(("no", "n", "false", "f", "0", "off"), None),
    **dict.fromkeys(("yes", "y", "true", "t", "1", "on", "x", "soft"), False),
    "hard": True,
}
_SEPARATORS = re.compile(r"[\s,;|]+")
_MOST = 2**31 - 1
_NODE_ASSUMPTIONS = {
    "nodes": "the pool has one node",
    "cpu": "its nodes have none",
    "memory": "its nodes have none",
}
_JOB_ASSUMPTIONS = {
    **dict.fromkeys(("arrival", "creation_time"), "the job arrives at time zero"),
    **dict.fromkeys(("duration", "deletion_time"), "the job runs for ever"),
    **dict.fromkeys(("cpu", "memory"), "the job asks for none"),
    "pods": "the job has one pod",
}


def holds_nodes(sheet: Sheet) -> bool:
    """Tell a table of node pools from one of jobs."""
    jobs, nodes = (
        [sheet.titles[sheet.indexes[key]] for key in sheet.columns if key in only]
        for only in (JOBS_ONLY, NODES_ONLY)
    )
    if jobs and nodes:
        cause = f"{quote(jobs[0])} is a column for jobs, and {quote(nodes[0])} is one for nodes"
        raise InputError(sheet.place, cause)
    if not (jobs or nodes):
        cause = "are these jobs or nodes? Name the first column job, or pool"
        raise InputError(sheet.place, cause)
    if not any(column.is_resource for column in sheet.columns.values()):
        raise InputError(sheet.place, "there is no column for a resource, such as cpu or memory")
    return bool(nodes)


class _Table:
    def __init__(self, sheet: Sheet, allowance: Allowance) -> None:
        self.sheet, self.allowance = sheet, allowance
        self._resources = [column for column in sheet.columns.values() if column.is_resource]
        numeric = (*(column.key for column in self._resources), *TIMES, "pods", "priority")
        cells = (cell for key in numeric for cell in sheet.column(key))
        self.numerals = Numerals(cells, sheet.delimiter)
        self._amount = lru_cache(maxsize=4096)(partial(read_amount, numerals=self.numerals))
        self._shared: dict[Resources, Resources] = {}

    def integer(self, row: Row, key: str, default: int, least: int = 0) -> int:
        return row.read(key, lambda text: self.numerals.integer(text, least, _MOST), default)

    def sizes(self, key: str, least: int, take: Callable[[int, str], None]) -> list[int]:
        """Return how many objects each row makes, and refuse too many before any is made."""
        sizes = []
        for row in self.sheet.rows:
            sizes.append(self.integer(row, key, 1, least))
            take(sizes[-1], row.place)
        return sizes

    def amount(self, row: Row, key: str) -> Decimal | None:
        parse = partial(self._amount, resource=key, unit=self.sheet.columns[key].unit)
        return row.read(key, parse, None)

    def amounts(self, row: Row, pods: int) -> Resources:
        amounts, is_blank = {"pods": pods}, True
        for column in self._resources:
            amount = self.amount(row, column.key)
            is_blank &= amount is None
            if amount:
                amounts[column.key] = math.ceil(amount)
        if is_blank:
            raise InputError(
                row.place, "the row gives no resources; remove it if it holds remarks or units"
            )
        frozen = FrozenMap(amounts)
        return self._shared.setdefault(frozen, frozen)

    def gpus(self, row: Row) -> Decimal:
        return (GPU in self.sheet.columns and self.amount(row, GPU)) or Decimal(0)

    def note_fraction(self, noun: str, copies: int) -> None:
        self.sheet.notes.count(f"{self.sheet.file}: rounded fractions of a GPU up", noun, copies)


class NodeTable(_Table):
    def __init__(self, sheet: Sheet, allowance: Allowance, levels: tuple[str, ...]) -> None:
        super().__init__(sheet, allowance)
        self.levels = levels
        """Those of earlier tables, and of the rows that have been read."""

    def nodes(self) -> Iterator[tuple[str, Node]]:
        """Yield each node with its place."""
        has_counts = "nodes" in self.sheet.columns
        self.sheet.note_gaps(_NODE_ASSUMPTIONS)
        counts = self.sizes("nodes", 0, self.allowance.take_nodes)
        for row, count in zip(self.sheet.rows, counts, strict=True):
            if not (pool := row.text("pool") or row.text("name")):
                raise row.error("pool", "the row has no name")
            most = self.integer(row, "max pods", self.integer(row, "pods", DEFAULT_MAX_PODS))
            allocatable = self.amounts(row, most)
            if self.gpus(row) % 1:
                self.note_fraction("node", count)
            labels = {"kubernetes.io/os": "linux"} | ({POOL_LABEL: pool} if has_counts else {})
            if model := row.read("model", str, ""):
                labels[GPU_MODEL_LABEL] = model
            labels |= _labels_in(row, "labels")
            taints = row.read("taints", _taints, ())
            levels = row.read("levels", self._levels, ())
            for number in range(count):
                name = f"{pool}-{number}" if has_counts else pool
                domains = {level.key: level.domain_of(pool, number) for level in levels}
                own = FrozenMap({"kubernetes.io/hostname": name} | labels | domains)
                yield row.place, Node(name=name, allocatable=allocatable, labels=own, taints=taints)

    def _levels(self, text: str) -> tuple[Level, ...]:
        levels = read_levels(_words(text))
        self.levels = merged(self.levels, [level.key for level in levels])
        return levels


class JobTable(_Table):
    """Each row is an application, whose pods all arrive together and come back if evicted."""

    def __init__(self, sheet: Sheet, allowance: Allowance, *, share_gpus: bool = False) -> None:
        super().__init__(sheet, allowance)
        self._share_gpus = share_gpus
        self.has_shares = False
        """Whether any row that has been read asks for part of a GPU."""
        self._when = "arrival" if "arrival" in sheet.columns else "creation_time"
        self._calendar = Calendar(sheet.column(self._when))
        self._is_dated: bool | None = None
        self._refuse_day_numbers()
        if "levels" in sheet.indexes:
            title = sheet.titles[sheet.indexes["levels"]]
            sheet.notes.add(f"{sheet.file}: ignored the column {quote(title)}")

    def arrivals(self) -> Iterator[tuple[str, Arrival]]:
        """Yield each pod with its place."""
        counts = self.sizes("pods", 1, self.allowance.take_pods)
        self.sheet.note_gaps(_JOB_ASSUMPTIONS)
        self._note_lookalikes()
        for number, (row, count) in enumerate(zip(self.sheet.rows, counts, strict=True), start=1):
            name = row.text("job") or row.text("name") or f"job-{number}"
            request = self.amounts(row, 1)
            share = self._share(row, count) if GPU in request else WHOLE_DEVICE
            shares = (sharing.fraction(request[GPU], share),) if share < WHOLE_DEVICE else ()
            self.has_shares |= bool(shares)
            constraints = Constraints(node_rules=_node_rules(row), gpu_shares=shares)
            time, is_dated = row.read(self._when, self._arrival, (0.0, False))
            pod = Pod(
                uid="",
                namespace=row.read("namespace", str, "default"),
                name=name,
                request=request,
                created=time if is_dated else 0.0,
                constraints=_shared(constraints),
                priority=self.integer(row, "priority", 0, least=-_MOST - 1),
                limit=self._period(row, "limit"),
                grace=0.0,
                submission=replace(
                    _submission(row, name, count, request, constraints),
                    expected_runtime=self._period(row, "expected runtime"),
                ),
            )
            behaviour = Behaviour(duration=self._duration(row), controlled=True)
            offset, place = 0.0 if is_dated else time, row.place
            for index in range(count):
                member = replace(pod, name=f"{name}-{index}") if count > 1 else pod
                arrival = Arrival(
                    pod=member, behaviour=behaviour, offset=offset, dated=is_dated, owner_kind="Job"
                )
                yield place, arrival

    def amount(self, row: Row, key: str) -> Decimal | None:
        if key == GPU and row.text(key).endswith("%"):
            return row.read(key, partial(read_percentage, numerals=self.numerals), None)
        return super().amount(row, key)

    def _share(self, row: Row, pods: int) -> int:
        """Return the thousandths that a pod takes of each GPU.

        Fractions were rounded up before GPUs could be shared, so they still are by default.
        """
        gpus, milli = self.gpus(row), self.integer(row, "gpu_milli", WHOLE_DEVICE)
        if gpus < 1 and (self._share_gpus or row.text(GPU).endswith("%")):
            return math.ceil(gpus * WHOLE_DEVICE)
        if gpus % 1:
            self.note_fraction("pod", pods)
        if self._share_gpus and 0 < milli < WHOLE_DEVICE:
            return milli
        if milli % WHOLE_DEVICE:
            self.note_fraction("pod", pods)
        return WHOLE_DEVICE

    def _arrival(self, text: str) -> tuple[float, bool]:
        time, unit = self._calendar.read(text), self.sheet.columns[self._when].unit
        is_dated = time is not None
        if time is None:
            clock = f"{text}:00" if re.fullmatch(r"[0-9]+:[0-9]{2}", text) else text
            try:
                time = read_seconds(clock, unit, self.numerals, most=MAX_SECONDS + _UNIX_TIME)
            except CellError as error:
                raise CellError(f"{error}; a date such as 2026-03-31 14:00 would do too") from None
            is_dated = time >= _UNIX_TIME
        if self._is_dated not in (None, is_dated):
            raise CellError(f"{quote(text)}: the column mixes dates with times from the start")
        self._is_dated = is_dated
        return time, is_dated

    def _note_lookalikes(self) -> None:
        """Limits go by the exact name of a user, so another spelling would escape them."""
        first: dict[str, str] = {}
        for user in dict.fromkeys(self.sheet.column("user")):
            if (other := first.setdefault(user.casefold().rstrip("."), user)) != user:
                both = f"{quote(other)} and {quote(user)}"
                self.sheet.notes.add(f"{self.sheet.file}: {both} are taken to be different users")

    def _refuse_day_numbers(self) -> None:
        """A spreadsheet's date that lost its format would pass for a number of seconds."""
        cells = [cell for cell in self.sheet.column("arrival") if cell]
        days = [re.fullmatch(r"([0-9]{5})([.,][0-9]+)?", cell) for cell in cells]
        if not cells or self.sheet.columns["arrival"].unit:
            return
        if all(day and int(day[1]) in _SPREADSHEET_DAYS for day in days):
            cause = (
                f"arrivals such as {cells[0]} look like a spreadsheet's day numbers: "
                'format them as dates, or name the column "arrival (s)"'
            )
            raise InputError(self.sheet.place, cause)

    def _seconds(self, row: Row, key: str) -> float | None:
        if key not in self.sheet.columns or row.text(key).lower() in _FOR_EVER:
            return None
        unit = self.sheet.columns[key].unit
        return row.read(key, lambda text: read_seconds(text, unit, self.numerals), None)

    def _period(self, row: Row, key: str) -> float | None:
        if (seconds := self._seconds(row, key)) == 0:
            raise row.error(key, "it must be above zero; leave it empty for none")
        return seconds

    def _duration(self, row: Row) -> float | None:
        if (end := self._seconds(row, "deletion_time")) is None:
            return self._seconds(row, "duration")
        start = self._seconds(row, "scheduled_time") or self._seconds(row, "creation_time") or 0.0
        if end < start:
            raise row.error("deletion_time", "it is before the pod's start")
        return end - start


@lru_cache(maxsize=1024)
def _shared(constraints: Constraints) -> Constraints:
    return constraints


def _submission(
    row: Row, name: str, count: int, request: Resources, constraints: Constraints
) -> Submission:
    gang, locality = None, _locality(row)
    is_implied = locality is not None and row.is_empty("gang")
    hard = row.read("gang", _gang_style, True if is_implied else None)
    if hard is None and locality and count > 1:
        raise row.error("gang", "a job that asks for a level must be a gang")
    if hard is not None:
        if count > MAX_MEMBERS:
            raise row.error("pods", f"a gang has at most {MAX_MEMBERS:,} members")
        group = TaskGroup(name="pods", min_member=count, request=request, constraints=constraints)
        gang = GangSpec(groups=(group,), hard=hard, timeout=MAX_SECONDS if is_implied else None)
    return Submission(
        application=name,
        queue=row.read("queue", str, ""),
        identity=Identity(row.text("user") or NOBODY, row.read("groups", _words, ())),
        gang=gang,
        task_group="pods" if gang else "",
        locality=locality,
    )


def _locality(row: Row) -> Locality | None:
    asked = {key: row.read(key, str, "") for key in ("required level", "preferred level")}
    if not (source := " or ".join(quote(key) for key, level in asked.items() if level)):
        return None
    required, preferred = asked.values()
    return Locality(required=required, preferred=preferred, source=f"the column {source}")


def _gang_style(text: str) -> bool | None:
    """Return whether a gang is hard, or None if there is no gang."""
    if text.lower() not in _GANG_STYLES:
        raise CellError(f"{quote(text)} is none of yes, no, hard and soft")
    return _GANG_STYLES[text.lower()]


def _node_rules(row: Row) -> NodeRules:
    requirements = Selector.of(_labels_in(row, "selector")).requirements
    if models := row.read("gpu_spec", _words, ()):
        requirements += (Requirement(GPU_MODEL_LABEL, Operator.IN, models),)
    tolerations = tuple(
        Toleration(key, "Equal" if value else "Exists", value, effect)
        for key, value, effect in row.read("tolerations", _marks, ())
    )
    return NodeRules(selector=Selector(requirements), tolerations=tolerations)


def _words(text: str) -> tuple[str, ...]:
    return tuple(filter(None, _SEPARATORS.split(text)))


def _labels_in(row: Row, key: str) -> dict[str, str]:
    return row.read(key, _labels, None) or {}


def _labels(text: str) -> dict[str, str]:
    pairs = [word.partition("=") for word in _words(text)]
    if not all(equals and is_label_key(k) and is_label_value(v) for k, equals, v in pairs):
        raise CellError(f"{quote(text)} is not a list of labels such as zone=a disk=ssd")
    return {key: value for key, _, value in pairs}


def _marks(text: str) -> list[tuple[str, str, str]]:
    """Read taints or tolerations, each as `KEY[=VALUE][:EFFECT]`."""
    effects = {"": ""} | {effect.lower(): effect.value for effect in Effect}
    marks = []
    for word in _words(text):
        pair, _, effect = word.partition(":")
        key, _, value = pair.partition("=")
        if not (is_label_key(key) and is_label_value(value) and effect.lower() in effects):
            raise CellError(f"{quote(word)} is not of the form gpu=true:NoSchedule")
        marks.append((key, value, effects[effect.lower()]))
    return marks


def _taints(text: str) -> tuple[Taint, ...]:
    return tuple(Taint(k, v, effect or Effect.NO_SCHEDULE) for k, v, effect in _marks(text))
