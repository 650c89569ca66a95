"""A scheduler's queues, usage and applications, in a form in which two can be compared."""

import msgspec

from corral.engine.views import Application, Figures, Queue, Record, View
from corral.model.quantity import is_device
from corral.model.resources import Amounts
from corral.shadow import quirks
from corral.shadow.causes import Cause


class QueueEntry(Record, kw_only=True):
    """`causes` says, by field, why YuniKorn might show something else."""

    dynamic: bool
    leaf: bool
    maximum: Figures
    guaranteed: Figures
    max_applications: int
    used: Figures
    causes: dict[str, Cause] = {}  # noqa: RUF012 - msgspec copies it


class AppEntry(Record, kw_only=True):
    """`used` leaves placeholders out. `cause` says why YuniKorn might show something else."""

    id: str
    queue: str
    user: str
    used: Figures
    cause: Cause | None = None


class Books(Record):
    """Queues by path, and the applications that have pods."""

    queues: dict[str, QueueEntry]
    applications: list[AppEntry]


def queue_entry(view: View, queue: Queue) -> QueueEntry:
    maxima = (quirks.of_maximum(view, queue, name) for name in queue.max)
    of_namespace = Cause.NAMESPACE_QUOTA if queue.config is None else None
    causes = {
        "maximum": next(filter(None, maxima), of_namespace),
        "guaranteed": (queue.guaranteed and quirks.of_guarantee(view, queue)) or of_namespace,
        "max_applications": of_namespace,
        "used": queue.used and queue.is_leaf and quirks.of_lost_nodes(view, queue),
    }
    return QueueEntry(
        dynamic=queue.config is None or queue.draining,
        leaf=queue.is_leaf,
        maximum=_plain(queue.max),
        guaranteed=_plain(queue.guaranteed),
        max_applications=queue.max_apps,
        used=_plain(queue.used),
        causes={name: cause for name, cause in causes.items() if isinstance(cause, Cause)},
    )


def app_entry(view: View, app: Application) -> AppEntry:
    cause = quirks.of_identity(view, app)
    return AppEntry(
        id=app.id, queue=app.queue.path, user=app.identity.user, used=_plain(app.used), cause=cause
    )


def _plain(amounts: Amounts) -> Figures:
    """YuniKorn knows nothing of devices."""
    return {name: amount for name, amount in amounts.items() if not is_device(name)}


class _WireQueue(msgspec.Struct, rename="camel"):
    path: str = msgspec.field(name="queuename")
    is_leaf: bool = False
    is_managed: bool = False
    status: str = ""
    max_resource: Figures | None = None
    guaranteed_resource: Figures | None = None
    allocated_resource: Figures | None = None
    max_running_apps: int = 0
    children: "list[_WireQueue] | None" = None


class _WireApp(msgspec.Struct, rename="camel"):
    id: str = msgspec.field(name="applicationID")
    queue_name: str = ""
    user: str = ""
    application_state: str = ""
    used_resource: Figures | None = None


def read_yunikorns(queues: bytes, applications: bytes) -> Books:
    """Read two replies of YuniKorn's REST API. Raises `msgspec.DecodeError`."""
    books, left = Books({}, []), [msgspec.json.decode(queues, type=_WireQueue)]
    while left:
        queue = left.pop()
        left += queue.children or ()
        books.queues[queue.path] = QueueEntry(
            dynamic=not queue.is_managed or queue.status == "Draining",
            leaf=queue.is_leaf,
            maximum={} if queue.path == "root" else _renamed(queue.max_resource),
            guaranteed=_renamed(queue.guaranteed_resource),
            max_applications=queue.max_running_apps,
            used={name: n for name, n in _renamed(queue.allocated_resource).items() if n},
        )
    for app in msgspec.json.decode(applications, type=list[_WireApp] | None) or ():
        if app.application_state != "Completing":
            used = {name: n for name, n in _renamed(app.used_resource).items() if n}
            books.applications.append(
                AppEntry(id=app.id, queue=app.queue_name, user=app.user, used=used)
            )
    return books


def _renamed(written: Figures | None) -> Figures:
    """To YuniKorn, `cpu` is a resource that no pod requests."""
    kept = {name: amount for name, amount in (written or {}).items() if name != "cpu"}
    return _plain({"cpu" if name == "vcore" else name: amount for name, amount in kept.items()})
