"""Finding applications and nodes by name, or refusing the request."""

from contextlib import suppress
from itertools import chain
from typing import TypeVar

from corral.engine.views import FINAL, Application, AppState, Host, View
from corral.model.nodes import Node
from corral.web.api.paging import sift, slices
from corral.web.api.unknown import near_matches, not_found, unknown

T = TypeVar("T")


async def find_application(view: View, namespace: str, name: str, key: int | None) -> Application:
    """Of several with one ID, prefer one that is active, then the newest."""
    active = view.active.get((namespace, name), [])
    finished = [app for state in FINAL if (app := view.finished.get((namespace, name, state)))]
    for apps in (active, finished):
        if chosen := [app for app in apps if key in (None, app.serial)]:
            return max(chosen, key=lambda app: app.serial)
    # One that is failing is in neither table.
    everyone = list(chain.from_iterable(each.applications for each in view.queues.values()))
    for app in await sift(everyone, lambda part: [a for a in part if a.state is AppState.FAILING]):
        if (app.namespace, app.id) == (namespace, name) and key in (None, app.serial):
            return app
    if active or finished:
        raise not_found("application", f"{namespace}/{name}", [], f"none has the key {key}")
    everyone += view.finished.values()
    names = [app.id async for part in slices(everyone) for app in part]
    near = with_names(everyone, names, await near_matches(name, names))
    suggestions = list(dict.fromkeys(f"{app.namespace}/{app.id}" for app in near))
    raise not_found("application", f"{namespace}/{name}", suggestions)


def with_names(items: list[T], names: list[str], wanted: list[str]) -> list[T]:
    """`names` has each item's name. Searching a list of strings needs no Python loop."""
    found = []
    for name in wanted:
        index = -1
        with suppress(ValueError):
            while True:
                index = names.index(name, index + 1)
                found.append(items[index])
    return found


async def find_node(view: View, name: str) -> tuple[Host, Node]:
    nodes = view.nodes
    host = nodes.hosts.get(name)
    if host is None or host.node is None:
        raise await unknown("node", name, [each.name for each, _ in nodes])
    return host, host.node
