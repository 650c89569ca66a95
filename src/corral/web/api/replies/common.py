"""What many replies share: pages, errors, notices and operators' orders."""

from corral.engine.views import (
    Record,
    control_state,
    sentence,
)
from corral.model.controls import Control

Series = dict[str, list[int]]

NOTICES = "Corral-Notices"
"""A header with the kinds of the notices that the status has, if it has any."""


class Page(Record):
    """`total` counts all that match. `next` is the cursor of the next page, or null at the end."""

    time: float
    total: int
    next: str | None


class Failure(Record, rename=None):
    """YuniKorn's error body. The message of a 404 suggests near matches."""

    status_code: int
    message: str
    description: str


class Notice(Record):
    """`kind` is starting, stale or refused, among others. `severity` is error, warning or info."""

    kind: str
    severity: str
    title: str
    text: str
    details: list[str] = []  # noqa: RUF012 - msgspec copies it


class Status(Record):
    """`asOf` is when the figures were last known to be current, and null during a start.

    Every reply lists the kinds of the `notices` in its header Corral-Notices.
    """

    time: float
    as_of: float | None
    notices: list[Notice]


class ControlInfo(Record):
    """An operator's order. `verb` is hold, boost, move or pause, and `text` says it all."""

    verb: str
    who: str
    reason: str
    time: float
    text: str

    @classmethod
    def of(cls, order: Control) -> "ControlInfo":
        return cls(order.verb, order.who, order.reason, order.time, sentence(control_state(order)))
