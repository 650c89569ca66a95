"""The differences so far, one for each pod, in bounded memory."""

from collections import Counter
from collections.abc import Container

from corral.engine.views import TrackedPod
from corral.shadow.causes import Cause
from corral.shadow.report import Difference, Judged, Kind

MAX_LISTED = 2000
"""For each cause. Further pods are only counted."""
_LONGEST_DETAIL = 1000


def difference(
    pod: TrackedPod, kind: Kind, cause: Cause, detail: str, now: float, node: str | None = None
) -> Difference:
    app = pod.tenant.app if pod.tenant else None
    return Difference(
        namespace=pod.spec.namespace,
        name=pod.spec.name,
        uid=pod.spec.uid,
        time=now,
        kind=kind,
        cause=cause,
        link=cause.link,
        setting=cause.setting or None,
        detail=detail[:_LONGEST_DETAIL],
        application=app.id if app else pod.submission.application,
        queue=app.queue.path if app else None,
        node=node or pod.bound_to or None,
    )


class Tally:
    def __init__(self) -> None:
        self.judged = Judged()
        self.pods: Counter[Cause] = Counter()
        self.listed: dict[Cause, dict[str, Difference]] = {}
        self._unlisted: set[str] = set()
        """The uids of the pods that were only counted, while they exist."""

    def has(self, uid: str) -> bool:
        return uid in self._unlisted or any(uid in each for each in self.listed.values())

    def add(self, found: Difference) -> bool:
        """Return False if its pod has a difference already."""
        if self.has(found.uid):
            return False
        self.pods[found.cause] += 1
        if len(listed := self.listed.setdefault(found.cause, {})) < MAX_LISTED:
            listed[found.uid] = found
        else:
            self._unlisted.add(found.uid)
        return True

    def withdraw(self, found: Difference) -> None:
        self.pods[found.cause] -= 1
        self.listed[found.cause].pop(found.uid, None)
        self._unlisted.discard(found.uid)

    def keep_only(self, existing: Container[str]) -> None:
        self._unlisted = {uid for uid in self._unlisted if uid in existing}
