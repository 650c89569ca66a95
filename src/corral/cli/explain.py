"""`corral explain`."""

import shutil

from corral.cli.client import Client, ClientError, fail
from corral.cli.options import Flag
from corral.cli.output import show, show_json
from corral.engine.views import Explanation, render

MAX_WIDTH = 100


def explain(
    pod: str,
    /,
    *,
    uid: str = "",
    json: Flag = False,
    client: Client | None = None,
) -> int:
    """Say why a pod is waiting, and what would unblock it.

    Parameters
    ----------
    pod
        NAMESPACE/NAME, or a NAME in the namespace default.
    uid
        Chooses among pods of that name, such as one that was preempted.
    json
        Print the explanation as JSON.
    """
    *namespace, name = pod.split("/")
    if len(namespace) > 1 or not all((*namespace, name)):
        return fail(ClientError(f"name the pod as NAMESPACE/NAME, not {pod!r}"))
    path = ("pods", *(namespace or ["default"]), name, "explanation")
    try:
        explanation = (client or Client()).get(Explanation, *path, uid=uid)
    except ClientError as error:
        return fail(error)
    if json:
        show_json(explanation)
    else:
        show(render(explanation, min(shutil.get_terminal_size((MAX_WIDTH, 0)).columns, MAX_WIDTH)))
    return 0
