"""Finding runs and nodes by name, or refusing the request."""

from contextlib import suppress
from typing import TypeVar

from corral.engine.views import AppState, Host, TrackedPod, View
from corral.model.nodes import Node
from corral.web.api.paging import sift, slices
from corral.web.api.parameters import OneRun
from corral.web.api.unknown import near_matches, not_found, unknown
from corral.web.context import Context
from corral.web.recording.runs import Run

T = TypeVar("T")


async def find_run(context: Context, namespace: str, name: str, which: OneRun) -> Run:
    """Unless one is asked for, prefer one that is active, then the newest."""
    runs = context.recorder.runs
    everyone, title = runs.all(), f"{namespace}/{name}"
    namesakes = await sift(everyone, lambda part: [run for run in part if run.id == name])
    chosen = namesakes = [run for run in namesakes if run.namespace == namespace]
    if which.run:
        # After a restart another of its pods may have been seen first.
        pod, gone = context.view.pods.get(which.run), runs.departed.get(which.run)
        own = runs.of(pod) if pod else gone and gone.run
        chosen = [run for run in chosen if run.uid == which.run or run is own]
    if chosen := [run for run in chosen if which.key in (None, run.key)]:
        return max(chosen, key=lambda run: (run.app is not None, run.submitted, run.key))
    if namesakes:
        why = (
            "that run of it is not known any more" if which.run else f"none has the key {which.key}"
        )
        raise not_found("application", title, [], why)
    names = [run.id async for part in slices(everyone) for run in part]
    near = with_names(everyone, names, await near_matches(name, names))
    suggestions = list(dict.fromkeys(f"{run.namespace}/{run.id}" for run in near))
    raise not_found("application", title, suggestions)


async def unadmitted_pods(context: Context) -> dict[Run, list[TrackedPod]]:
    """Return the pods that a run is yet to get, such as gated ones, or is yet to reject."""
    view, by_id = context.view, dict[tuple[str, str], list[TrackedPod]]()
    async for part in slices(list(view.unadmitted)):
        for pod in part:
            by_id.setdefault((pod.spec.namespace, view.application_of(pod)), []).append(pod)
    found = {}
    async for some in slices(context.recorder.runs.all()[::-1] if by_id else []):
        for run in some:
            if pods := by_id.get(key := (run.namespace, run.id)):
                is_rejecting = run.state is AppState.REJECTED and run.is_continued_by(pods[0].spec)
                if is_rejecting or (run.app and not run.outcome):
                    found[run] = by_id.pop(key)
    return found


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
