"""What a shadow reports. These structs are also its JSON. Times are Unix seconds."""

from collections import Counter
from enum import StrEnum

from corral.engine.views import Record, counted
from corral.shadow.causes import Cause


class Kind(StrEnum):
    """The question that Corral would have answered otherwise."""

    QUEUE = "queue"
    LIMIT = "limit"
    NODE = "node"
    GANG = "gang"
    WAITING = "waiting"
    PREEMPTION = "preemption"


class Verdict(StrEnum):
    AGREES = "agrees"
    DIFFERS = "differs"
    UNKNOWN = "unknown"


class Difference(Record, kw_only=True):
    """The first difference that a pod met. `queue` is the one that Corral gave it."""

    namespace: str
    name: str
    uid: str
    time: float
    kind: Kind
    cause: Cause
    link: str | None
    setting: str | None
    detail: str
    application: str | None
    queue: str | None
    node: str | None


class Mismatch(Record, kw_only=True):
    """A queue or an application that YuniKorn's REST API shows otherwise."""

    subject: str
    time: float
    cause: Cause
    detail: str


class Group(Record, kw_only=True):
    """All that has one cause. `link` is null if it is unexplained."""

    cause: Cause
    title: str
    link: str | None
    setting: str | None
    pods: int
    mismatches: int


class Finding(Record, kw_only=True):
    """Something else to know. One that `blocks` leaves the shadow unable to tell."""

    text: str
    blocks: bool = False
    link: str | None = None
    setting: str | None = None


class Judged(Record, kw_only=True):
    """`pods` are those that it has seen waiting, whatever became of them.

    `skipped` are bindings that it did not see happen, or that raced with a change.
    """

    pods: int = 0
    bindings: int = 0
    preemptions: int = 0
    rejections: int = 0
    waits: int = 0
    skipped: int = 0

    @property
    def decisions(self) -> int:
        return self.bindings + self.preemptions + self.rejections + self.waits


class Compared(Record, kw_only=True):
    """The last look at YuniKorn's REST API."""

    address: str
    time: float
    queues: int
    applications: int


class Report(Record, kw_only=True):
    """`differing` counts pods, of which `differences` lists the first of each cause.

    `agreement` is the share of the judged decisions that Corral would have made too.
    `isReady` says whether the shadow's picture of the cluster is whole and current.
    `suspects` counts the pods that will differ in a few seconds, unless a late change excuses them.
    """

    verdict: Verdict = Verdict.UNKNOWN
    summary: str = ""
    is_ready: bool
    time: float
    since: float
    version: str
    cluster_id: str
    checksum: str
    judged: Judged
    differing: int
    suspects: int
    agreement: float | None = None
    causes: list[Group]
    differences: list[Difference]
    compared: Compared | None = None
    mismatches: list[Mismatch] = []  # noqa: RUF012 - msgspec copies it
    findings: list[Finding]


def conclude(report: Report, pods: Counter[Cause]) -> Report:
    """Fill in the groups and the verdict, from the rest and from the pods of each cause."""
    mismatches = Counter(each.cause for each in report.mismatches)
    ranked = [cause for cause, _ in (pods + mismatches).most_common()]
    report.causes = [
        Group(
            cause=cause,
            title=cause.title,
            link=cause.link,
            setting=cause.setting or None,
            pods=pods[cause],
            mismatches=mismatches[cause],
        )
        for cause in sorted(ranked, key=lambda each: each is not Cause.UNEXPLAINED)
    ]
    if decisions := max(report.judged.decisions, report.differing):
        report.agreement = 1 - report.differing / decisions
    report.verdict, report.summary = _verdict(report, pods + mismatches)
    return report


def _verdict(report: Report, counts: Counter[Cause]) -> tuple[Verdict, str]:
    obstacle = next((each.text for each in report.findings if each.blocks), None)
    if counts:
        parts = [counted(report.differing, "pod")] * bool(report.differing)
        parts += [f"{len(report.mismatches):,} of YuniKorn's figures"] * bool(report.mismatches)
        unexplained = counts[Cause.UNEXPLAINED]
        known = f"Unexplained: {unexplained:,}." if unexplained else "Every cause is documented."
        partial = " There may be more, as the shadow cannot see everything." * bool(obstacle)
        return Verdict.DIFFERS, f"Corral differs on {' and '.join(parts)}. {known}{partial}"
    if obstacle:
        return Verdict.UNKNOWN, f"The shadow cannot tell. {obstacle}"
    if not (report.judged.pods or (report.compared and report.compared.applications)):
        return Verdict.UNKNOWN, "The shadow cannot tell. It has seen no pod wait for the scheduler."
    decisions = counted(report.judged.decisions, "decision")
    return Verdict.AGREES, f"No difference was found in {decisions}."
