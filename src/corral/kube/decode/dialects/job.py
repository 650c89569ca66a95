"""The plain Job. Its gang is as many pods as it runs at once."""

import re
from typing import Any

from corral.kube.decode.dialects.base import Count, Marks, Reader, Source, WireGroup
from corral.kube.decode.wire import Parser, Wire
from corral.model.dialects import Dialect, Membership

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_MAX_REASON = 100
_INTERVAL = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")


class JobSize(Wire):
    parallelism: Count = 1
    completions: Count | None = None

    @property
    def size(self) -> int:
        limit = self.parallelism if self.completions is None else self.completions
        return min(self.parallelism, limit)


class _Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""


class _Status(Wire):
    conditions: tuple[_Condition, ...] = ()
    succeeded: Count = 0
    failed_indexes: str = ""


_parse_spec = Parser(JobSize)
_parse_status = Parser(_Status)


def _member(marks: Marks) -> Membership | None:
    if (owner := marks.owner("batch", "Job")) is None:
        return None
    rank = (COMPLETION_INDEX,)
    return Membership(dialect=Dialect.JOB, name=owner.name, uid=owner.uid, rank_labels=rank)


def _read(wire: WireGroup) -> dict[str, Any]:
    size, status = _parse_spec(wire.spec, "spec").size, _parse_status(wire.status, "status")
    # An index that has used up its retries is never run again.
    intervals = _INTERVAL.findall(status.failed_indexes)
    given_up = sum(int(last or first) - int(first) + 1 for first, last in intervals)
    failed = [it for it in status.conditions if (it.type, it.status) == ("Failed", "True")]
    if failed:
        given_up = size
    return {
        "min_member": size,
        "finished": min(status.succeeded + given_up, size),
        "failure": (failed[0].reason[:_MAX_REASON] or "Failed") if failed else "",
    }


JOB = Reader(Dialect.JOB, _member, source=Source("batch", ("v1",), "Job", _read))
