"""Which names a queue, a user and a group may have."""

import re

_QUEUE = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
_USER = re.compile(r"[a-zA-Z_][a-zA-Z0-9:#/_.@-]*\$?")
_GROUP = re.compile(r"[a-zA-Z_][a-zA-Z0-9:_.-]*")


def is_queue_name(level: str) -> bool:
    """Judge one level of a queue's path, so a dot is never valid."""
    return _QUEUE.fullmatch(level) is not None


def full_path(queue: str) -> str:
    """Return the path of a queue that a person typed, in any case and perhaps without `root.`."""
    path = queue.lower()
    return path if path.partition(".")[0] in ("root", "") else f"root.{path}"


def is_user_name(name: str) -> bool:
    return _USER.fullmatch(name) is not None


def is_group_name(name: str) -> bool:
    return _GROUP.fullmatch(name) is not None
