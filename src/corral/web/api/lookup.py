"""Finding applications and nodes by name, or refusing the request."""

from corral.engine.applications import TRANSITIONS, Application, AppState
from corral.engine.nodes.table import Host
from corral.engine.world import World
from corral.model.nodes import Node
from corral.web.api.paging import sift, slices
from corral.web.api.unknown import unknown

FINAL = tuple(state for state, successors in TRANSITIONS.items() if not successors)


async def find_application(world: World, namespace: str, name: str, key: int | None) -> Application:
    """Of several with one ID, prefer one that is active, then the newest."""
    progress = world.progress
    active = progress.active.get((namespace, name), [])
    finished = [app for state in FINAL if (app := progress.finished.get((namespace, name, state)))]
    for apps in (active, finished):
        if chosen := [app for app in apps if key in (None, app.serial)]:
            return max(chosen, key=lambda app: app.serial)
    # One that is failing is in neither table.
    everyone = [app for queue in world.tree.queues.values() for app in queue.applications]
    for app in await sift(everyone, lambda part: [a for a in part if a.state is AppState.FAILING]):
        if (app.namespace, app.id) == (namespace, name) and key in (None, app.serial):
            return app
    if active or finished:
        raise await unknown("application", f"{namespace}/{name} with key {key}", [])
    everyone += progress.finished.values()
    names = [f"{app.namespace}/{app.id}" async for part in slices(everyone) for app in part]
    raise await unknown("application", f"{namespace}/{name}", names)


async def find_node(world: World, name: str) -> tuple[Host, Node]:
    nodes = world.cluster.nodes
    host = nodes.hosts.get(name)
    if host is None or host.node is None:
        raise await unknown("node", name, [each.name for each, _ in nodes])
    return host, host.node
