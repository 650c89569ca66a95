"""The parameters of each route, from its path and its query."""

from typing import Annotated, Literal, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta

from corral.config.problems import closest, printable, quote
from corral.engine.views import Record
from corral.web.replies import RequestError

P = TypeVar("P", bound=Record)

Cursor = Annotated[str, Meta(max_length=8192, description="The `next` of the page before.")]
Search = Annotated[str, Meta(max_length=253, description="Part of a name, in any letter case.")]
Subtree = Annotated[str, Meta(description="A queue's path. The queues below it count too.")]
Seconds = Annotated[int, Meta(ge=1, le=86400, description="How far back the usage goes.")]


class Nothing(Record):
    pass


class OverviewQuery(Record):
    seconds: Seconds = 600


class OneRun(Record, kw_only=True):
    """Chooses among the runs of one application ID."""

    run: Annotated[str, Meta(description="A run's `run`, or the uid of any pod of it.")] = ""
    key: Annotated[int, Meta(ge=-(2**31), description="A run's `key`.")] | None = None


class QueueUsageQuery(Record):
    queue: str
    seconds: Seconds = 600


class QueuesQuery(Record):
    queue: Subtree = ""
    show: Annotated[
        Literal["all", "starved"],
        Meta(description="`starved` queues are below their guarantee, and have pods waiting."),
    ] = "all"
    limit: Annotated[int, Meta(ge=1, le=2000)] = 500
    cursor: Cursor = ""


class HoldsQuery(Record):
    limit: Annotated[int, Meta(ge=1, le=200)] = 20
    cursor: Cursor = ""


class AppsQuery(Record):
    search: Annotated[
        str, Meta(max_length=253, description="Part of an ID, a namespace, a user or an owner.")
    ] = ""
    state: Annotated[
        Literal[
            "all",
            "active",
            "waiting",
            "finished",
            "accepted",
            "running",
            "completing",
            "completed",
            "resuming",
            "failing",
            "failed",
            "rejected",
            "succeeded",
            "stopped",
        ],
        Meta(
            description="One state, or `active` (unfinished), or `waiting` (has waiting pods). "
            "`succeeded`, `failed` and `stopped` (deleted, evicted or preempted) go by the outcome."
        ),
    ] = "all"
    queue: Subtree = ""
    namespace: str = ""
    user: str = ""
    limit: Annotated[int, Meta(ge=1, le=500)] = 100
    cursor: Cursor = ""


class AppQuery(OneRun):
    namespace: str
    id: str


class PodsQuery(OneRun):
    state: Annotated[
        Literal["all", "live", "waiting", "gated", "bound", "ended", "failed", "preempted"],
        Meta(description="`waiting` is every pod that is not bound yet. `ended` is bounded."),
    ] = "all"
    search: Search = ""
    queue: Subtree = ""
    namespace: str = ""
    application: Annotated[str, Meta(description="An ID. It needs `namespace`.")] = ""
    node: str = ""
    placeholders: Literal["shown", "hidden"] = "shown"
    limit: Annotated[int, Meta(ge=1, le=100)] = 50
    cursor: Cursor = ""


class PodQuery(Record):
    namespace: str
    name: str
    uid: Annotated[str, Meta(description="Chooses among pods with one name.")] = ""


class NodesQuery(Record):
    search: Search = ""
    resource: Annotated[str, Meta(description="Send only this resource's columns.")] = ""
    group_by: Annotated[str, Meta(description="A label whose values to send.")] = ""
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 5000
    cursor: Cursor = ""


class NodeQuery(Record):
    name: str


class TopologyQuery(OneRun):
    resource: Annotated[
        str, Meta(description="By default a GPU, unless the application has none, or else `cpu`.")
    ] = ""
    namespace: str = ""
    application: Annotated[str, Meta(description="An ID. It needs `namespace`.")] = ""


class MembersQuery(Record):
    search: Search = ""
    limit: Annotated[int, Meta(ge=1, le=500)] = 100
    cursor: Cursor = ""


class UsageQuery(Record):
    by: Literal["queue", "user", "namespace", "application"] = "queue"
    since: Annotated[
        str, Meta(description="A time ago such as `30d`, a date in UTC, or Unix seconds.")
    ] = "30d"
    until: Annotated[str, Meta(description="Like `since`.")] = "now"
    queue: Subtree = ""
    user: str = ""
    namespace: str = ""
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000
    chart: Annotated[
        str,
        Meta(
            max_length=400, description="A resource to sort by, and to send as `series` over time."
        ),
    ] = ""


class EventsQuery(Record):
    subject: Literal["all", "pod", "application", "node", "queue", "member"] = "all"
    application: Annotated[str, Meta(description="An application's ID.")] = ""
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    cursor: Annotated[
        str, Meta(max_length=64, description="The last `next`. Without it, the latest events.")
    ] = ""


def read(request: web.Request, kind: type[P]) -> P:
    """Refuse what is unknown, repeated or out of range. An empty value counts as none."""
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    known = [name for name in fields if name not in request.match_info]
    values: dict[str, object] = dict(request.match_info)
    for name, text in request.query.items():
        if name not in known:
            hint = f"did you mean {near}?" if (near := closest(name, known)) else ""
            offer = f"this route takes {', '.join(known) or 'none'}"
            raise RequestError(400, f"there is no parameter {quote(name)}; {hint or offer}")
        if len(request.query.getall(name)) > 1:
            raise RequestError(400, f"{name} is given more than once")
        if text:
            values[fields[name].name] = _convert(name, text, fields[name].type)
    return kind(**values)


def _convert(name: str, text: str, annotation: object) -> object:
    try:
        value = msgspec.convert(text.lower() if name == "state" else text, annotation, strict=False)
    except (msgspec.ValidationError, UnicodeError):
        value = None
    if value is None:
        raise RequestError(400, f"{name} must be {_expectation(annotation)}, not {quote(text)}")
    return value


def _expectation(annotation: object) -> str:
    schema = msgspec.json.schema(annotation)
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return printable(f"one of {', '.join(schema['enum'])}")
    if schema["type"] == "integer":
        top = f" to {schema['maximum']}" if "maximum" in schema else ""
        return f"a whole number from {schema['minimum']}{top}"
    return f"text of at most {schema['maxLength']} characters" if "maxLength" in schema else "text"
