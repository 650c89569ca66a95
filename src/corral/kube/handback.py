"""Rewrites the declarations of gangs that have started, so that YuniKorn can take them over.

Whenever YuniKorn starts, it wants a placeholder for every declared member, running or not, and
schedules none of the application's pods until it has them all. With no declaration it ignores the
placeholders that exist. So a started gang must declare exactly the placeholders that it has left.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from corral.kube.client import Client
from corral.kube.decode import names
from corral.kube.decode.gangs import parse_task_groups
from corral.kube.decode.wire import DecodeError
from corral.kube.errors import ApiError

_PAGE = 500
_LIVE = "status.phase!=Succeeded,status.phase!=Failed"


@dataclass(frozen=True, slots=True, kw_only=True)
class Member:
    name: str
    uid: str
    declaration: str | None
    task_group: str
    is_placeholder: bool
    has_room: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Rewrite:
    namespace: str
    application: str
    placeholders: int
    declaration: str | None
    pods: list[Member]
    """All that differ, since YuniKorn reads whichever pod of the application it sees first."""


async def find_rewrites(client: Client) -> list[Rewrite]:
    """Read the cluster. Once the rewrites are applied, there are none."""
    gangs: dict[tuple[str, str], list[Member]] = defaultdict(list)
    params: dict[str, str | int] = {"limit": _PAGE, "fieldSelector": _LIVE}
    while True:
        page = await client.json("GET", "/api/v1/pods", params=params)
        for pod in page.get("items") or ():
            if member := _member(pod):
                gangs[pod["metadata"]["namespace"], _application(pod)].append(member)
        if not (token := page["metadata"].get("continue")):
            return list(_rewrites(gangs))
        params["continue"] = token


async def apply(client: Client, rewrite: Rewrite) -> None:
    for pod in rewrite.pods:
        metadata = {"uid": pod.uid, "annotations": {names.TASK_GROUPS: rewrite.declaration}}
        try:
            await client.request(
                "PATCH",
                f"/api/v1/namespaces/{rewrite.namespace}/pods/{pod.name}",
                body={"metadata": metadata},
                content_type="application/merge-patch+json",
            )
        except ApiError as error:
            if error.status not in (404, 409):  # It has gone, or another has its name.
                raise


def _rewrites(gangs: dict[tuple[str, str], list[Member]]) -> Iterator[Rewrite]:
    for (namespace, application), members in gangs.items():
        source = next((each.declaration for each in members if each.declaration), None)
        if not (source and any(each.has_room and not each.is_placeholder for each in members)):
            continue
        left = Counter(each.task_group for each in members if each.has_room and each.is_placeholder)
        try:
            declaration = _reduced(source, left)
        except DecodeError:  # Neither scheduler makes a gang of it.
            continue
        if pods := [each for each in members if each.declaration != declaration]:
            yield Rewrite(
                namespace=namespace,
                application=application,
                placeholders=left.total(),
                declaration=declaration,
                pods=pods,
            )


def _reduced(source: str, left: Counter[str]) -> str | None:
    """Leave out a task group with no placeholder, as YuniKorn refuses a minimum of zero."""
    groups = [
        {key: value for key, value in written.items() if key.lower() != "minmember"}
        | {"minMember": left[group.name]}
        for group, written in zip(parse_task_groups(source), json.loads(source) or (), strict=True)
        if left[group.name]
    ]
    return json.dumps(groups) if groups else None


def _member(pod: dict[str, Any]) -> Member | None:
    metadata, spec = pod["metadata"], pod["spec"]
    annotations = metadata.get("annotations") or {}
    is_in_a_gang = names.TASK_GROUPS in annotations or names.TASK_GROUP_NAME in annotations
    if not is_in_a_gang or spec.get("schedulerName") != "yunikorn":
        return None
    mark = annotations.get(names.PLACEHOLDER) or annotations.get(names.LEGACY_PLACEHOLDER, "")
    return Member(
        name=metadata["name"],
        uid=metadata["uid"],
        declaration=annotations.get(names.TASK_GROUPS),
        task_group=annotations.get(names.TASK_GROUP_NAME, ""),
        is_placeholder=mark.lower() in ("true", "t", "1"),
        has_room=bool(spec.get("nodeName")) and "deletionTimestamp" not in metadata,
    )


def _application(pod: dict[str, Any]) -> str:
    labels, annotations = pod["metadata"].get("labels") or {}, pod["metadata"]["annotations"]
    return str(
        labels.get(names.APP_ID)
        or annotations.get(names.APP_ID)
        or labels.get(names.LEGACY_APP_ID)
        or labels.get(names.SPARK_APP_ID)
        or f"yunikorn-{pod['metadata']['namespace']}-autogen"
    )
