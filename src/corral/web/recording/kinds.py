"""Every kind of record in the event history, with YuniKorn's codes."""

from corral.engine.views import AppState
from corral.web.recording.history import Change, Kind, Subject

_REQUEST, _APP, _NODE, _QUEUE, _MEMBER = Subject
_NONE, _SET, _ADD, _REMOVE = Change

POD_NOTE = Kind(_REQUEST, _NONE, 0, "pod note")

APP_ADDED = Kind(_APP, _ADD, 203, "application created")
APP_REMOVED = Kind(_APP, _REMOVE, 0, "application removed")
APP_STATES = {
    state: Kind(_APP, _SET, detail, f"application {state.lower()}")
    for state, detail in {
        AppState.REJECTED: 202,
        AppState.ACCEPTED: 204,
        AppState.RUNNING: 206,
        AppState.COMPLETING: 207,
        AppState.COMPLETED: 208,
        AppState.FAILING: 209,
        AppState.FAILED: 210,
        AppState.RESUMING: 211,
    }.items()
}
APP_HELD_BY_QUEUE = Kind(_APP, _NONE, 213, "application held by its queue's limit")
APP_FREED_BY_QUEUE = Kind(_APP, _NONE, 214, "application within its queue's limit")
APP_HELD_BY_QUOTA = Kind(_APP, _NONE, 215, "application held by a user or group limit")
APP_FREED_BY_QUOTA = Kind(_APP, _NONE, 216, "application within its user and group limits")

REQUESTED = Kind(_APP, _ADD, 201, "pod submitted")
REQUEST_CANCELLED = Kind(_APP, _REMOVE, 100, "pod withdrawn")
REQUEST_TIMED_OUT = Kind(_APP, _REMOVE, 102, "pod timed out")
ALLOCATED = Kind(_APP, _ADD, 200, "pod bound")
ENDED = Kind(_APP, _REMOVE, 500, "pod ended")
PREEMPTED = Kind(_APP, _REMOVE, 501, "pod preempted")
TIMED_OUT = Kind(_APP, _REMOVE, 502, "placeholder timed out")
REPLACED = Kind(_APP, _REMOVE, 503, "placeholder replaced")
LOST_WITH_NODE = Kind(_APP, _REMOVE, 504, "pod lost with its node")

NODE_ADDED = Kind(_NODE, _ADD, 0, "node added")
NODE_REMOVED = Kind(_NODE, _REMOVE, 300, "node removed")
NODE_READY = Kind(_NODE, _SET, 301, "node ready")
NODE_DOWN = Kind(_NODE, _SET, 301, "node not ready")
NODE_SCHEDULABLE = Kind(_NODE, _SET, 302, "node cordoned or uncordoned")
NODE_CHARGED = Kind(_NODE, _ADD, 303, "node charged")
NODE_RELEASED = Kind(_NODE, _REMOVE, 303, "node released")
NODE_RESIZED = Kind(_NODE, _SET, 304, "node resized")
NODE_RESERVED = Kind(_NODE, _ADD, 306, "node reserved")
NODE_UNRESERVED = Kind(_NODE, _REMOVE, 306, "reservation ended")

QUEUE_ADDED = Kind(_QUEUE, _ADD, 0, "queue added")
QUEUE_REMOVED = Kind(_QUEUE, _REMOVE, 0, "queue removed")
DYNAMIC_QUEUE_ADDED = Kind(_QUEUE, _ADD, 401, "dynamic queue added")
DYNAMIC_QUEUE_REMOVED = Kind(_QUEUE, _REMOVE, 401, "dynamic queue removed")
QUEUE_TYPE = Kind(_QUEUE, _SET, 402, "queue type changed")
QUEUE_MAX = Kind(_QUEUE, _SET, 403, "queue maximum set")
QUEUE_GUARANTEED = Kind(_QUEUE, _SET, 404, "queue guarantee set")
QUEUE_JOINED = Kind(_QUEUE, _ADD, 405, "queue joined")
QUEUE_LEFT = Kind(_QUEUE, _REMOVE, 405, "queue left")
QUEUE_TRIMMED = Kind(_QUEUE, _SET, 407, "queue trimmed to its maximum")

USER_LIMIT_SET = Kind(_MEMBER, _SET, 600, "user limit set")
USER_LIMIT_REMOVED = Kind(_MEMBER, _REMOVE, 600, "user limit removed")
GROUP_LIMIT_SET = Kind(_MEMBER, _SET, 601, "group limit set")
GROUP_LIMIT_REMOVED = Kind(_MEMBER, _REMOVE, 601, "group limit removed")
GROUP_LINKED = Kind(_MEMBER, _SET, 602, "application charged to group")
GROUP_UNLINKED = Kind(_MEMBER, _REMOVE, 602, "application no longer charged to group")
USER_CHARGED = Kind(_MEMBER, _ADD, 603, "user charged")
USER_RELEASED = Kind(_MEMBER, _REMOVE, 603, "user released")
GROUP_CHARGED = Kind(_MEMBER, _ADD, 604, "group charged")
GROUP_RELEASED = Kind(_MEMBER, _REMOVE, 604, "group released")
