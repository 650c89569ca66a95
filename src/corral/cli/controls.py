"""`corral hold`, `release`, `boost`, `move`, `pause` and `resume`."""

from typing import Annotated, Any

from cyclopts import Parameter

from corral.cli.client import ClientError, fail
from corral.cli.orders import Desk
from corral.config.names import full_path
from corral.model.controls import MAX_BOOST, Verb

DEFAULT_BOOST = 1_000_000_000
MAX_NAME = 1000

_Application = Annotated[str, Parameter(help="NAMESPACE/ID, as corral apps lists them.")]
_Queue = Annotated[str, Parameter(help="A queue's path, such as root.research.")]


def hold(application: _Application, /, *, desk: Desk | None = None) -> int:
    """Keep an application's waiting pods from starting. Those that run go on."""
    return _about_application(desk, Verb.HOLD, application)


def release(application: _Application, /, *, desk: Desk | None = None) -> int:
    """Let a held application start."""
    return _about_application(desk, Verb.RELEASE, application)


def boost(
    application: _Application, /, *, by: int = DEFAULT_BOOST, desk: Desk | None = None
) -> int:
    """Move an application's waiting pods up the line.

    Parameters
    ----------
    by
        What to add to their priority. It may be negative, and 0 ends a boost.
    """
    if abs(by) > MAX_BOOST:
        return fail(ClientError(f"--by must be between -{MAX_BOOST} and {MAX_BOOST}"))
    return _about_application(desk, Verb.BOOST, application, by=by)


def move(application: _Application, queue: _Queue, /, *, desk: Desk | None = None) -> int:
    """Move a waiting application to another queue, whatever that queue's ACL."""
    return _about_application(desk, Verb.MOVE, application, queue=full_path(queue))


def pause(queue: _Queue, /, *, desk: Desk | None = None) -> int:
    """Start no more pods in a queue, or below it. Those that run go on."""
    return _submit(desk, Verb.PAUSE, name=full_path(queue))


def resume(queue: _Queue, /, *, desk: Desk | None = None) -> int:
    """Let a paused queue start pods again."""
    return _submit(desk, Verb.RESUME, name=full_path(queue))


def _about_application(desk: Desk | None, verb: Verb, application: str, **fields: Any) -> int:
    namespace, slash, name = application.partition("/")  # An ID may have slashes of its own.
    if not slash:
        namespace, name = "default", application
    return _submit(desk, verb, namespace=namespace, name=name, **fields)


def _submit(desk: Desk | None, verb: Verb, **fields: Any) -> int:
    try:
        for field, text in fields.items():
            if isinstance(text, str) and not (0 < len(text) <= MAX_NAME and text.isprintable()):
                raise ClientError(f"the {field} must be 1 to {MAX_NAME} printable characters")
        return (desk or Desk()).submit(verb, fields)
    except ClientError as error:
        return fail(error)
