"""What a dialect's reader is given, and what it consists of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from sys import intern
from typing import Annotated, Any

import msgspec
from msgspec import Raw, field

from corral.kube.decode import bounds, names, topology
from corral.kube.decode.wire import DecodeError, Wire, quote
from corral.kube.listing import Metadata
from corral.model.dialects import Dialect, Membership
from corral.model.gangs import MAX_MEMBERS, MAX_ROLES, PodGroup
from corral.model.selectors import parse_int64

Count = Annotated[int, msgspec.Meta(ge=0, le=bounds.MAX_INT32)]
EMPTY_OBJECT = Raw(b"{}")
DISRUPTIONS = {"all": True, "single": False}


class _Annotations(topology.TopologyAnnotations, frozen=True):
    gang: str = field(default="", name=names.GANG)
    disruption: str = field(default="", name=names.GANG_DISRUPTION)
    lws_exclusive: str = field(default="", name="leaderworkerset.sigs.k8s.io/exclusive-topology")
    job_exclusive: str = field(default="", name="alpha.jobset.sigs.k8s.io/exclusive-topology")
    job_selector: str | None = field(default=None, name="alpha.jobset.sigs.k8s.io/node-selector")


class GroupMetadata(Metadata):
    annotations: _Annotations = _Annotations()


class WireGroup(Wire):
    """An object of any dialect. Its reader parses the spec, so that a flaw there can be named."""

    metadata: GroupMetadata
    spec: Raw = EMPTY_OBJECT
    status: Raw = EMPTY_OBJECT


class GangAnnotations(topology.TopologyAnnotations, frozen=True):
    """The annotations of a pod that some dialect reads."""

    gang: str = field(default="", name=names.GANG)
    holds_room_for: str = field(default="", name=names.HOLDS_ROOM_FOR)
    volcano_group: str = field(default="", name="scheduling.k8s.io/group-name")
    volcano_own_group: str = field(default="", name="scheduling.volcano.sh/group-name")
    volcano_task: str = field(default="", name="volcano.sh/task-spec")
    volcano_minimum: str = field(default="", name="scheduling.volcano.sh/group-min-member")
    kueue_group: str = field(default="", name="kueue.x-k8s.io/pod-group-name")
    kueue_size: str = field(default="", name="kueue.x-k8s.io/pod-group-total-count")
    kueue_index_label: str = field(default="", name="kueue.x-k8s.io/pod-group-pod-index-label")
    kueue_fast: str = field(default="", name="kueue.x-k8s.io/pod-group-fast-admission")
    kueue_role: str = field(default="", name="kueue.x-k8s.io/role-hash")
    lws_size: str = field(default="", name="leaderworkerset.sigs.k8s.io/size")
    job_exclusive: str = field(default="", name="alpha.jobset.sigs.k8s.io/exclusive-topology")
    job_selector: str | None = field(default=None, name="alpha.jobset.sigs.k8s.io/node-selector")
    kai_group: str = field(default="", name="pod-group-name")


class WireOwner(Wire):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class WireWorkloadRef(Wire):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class WireSchedulingGroup(Wire):
    pod_group_name: str = ""


References = tuple[tuple[WireOwner, ...], WireWorkloadRef | None, WireSchedulingGroup | None]
"""The last three fields of `Marks`."""


@dataclass(frozen=True, slots=True)
class Marks:
    """All that a pod says about its groups."""

    labels: Mapping[str, str]
    annotations: GangAnnotations
    owners: tuple[WireOwner, ...] = ()
    workload: WireWorkloadRef | None = None
    scheduling_group: WireSchedulingGroup | None = None

    def owner(self, api_group: str, kind: str) -> WireOwner | None:
        for each in self.owners:
            if each.kind == kind and each.name and each.api_version.startswith(f"{api_group}/"):
                return each
        return None


@dataclass(frozen=True, slots=True)
class Source:
    """The kind of object that declares a dialect's groups."""

    api_group: str
    versions: tuple[str, ...]
    """The most preferred first."""
    kind: str
    read: Callable[[WireGroup], dict[str, Any]]
    """Gives fields of a `PodGroup`, or raises `DecodeError`."""

    @property
    def plural(self) -> str:
        return f"{self.kind.lower()}s"

    def path(self, version: str) -> str:
        return f"/apis/{self.api_group}/{version}/{self.plural}"


@dataclass(frozen=True, slots=True)
class Reader:
    dialect: Dialect
    member: Callable[[Marks], Membership | None]
    labels: tuple[str, ...] = ()
    """Every label that `member` reads."""
    source: Source | None = None
    """None if the pods say it all."""

    def decode(self, wire: WireGroup) -> PodGroup:
        """Never raises: an object that cannot be read gives a group with a `flaw`."""
        assert self.source is not None
        try:
            asked = read_asked(wire.metadata.annotations.gang)
            ignored: tuple[str, ...] = ()
        except DecodeError:
            asked, ignored = None, (f'annotation {names.GANG}, which must be "true" or "false"',)
        written = wire.metadata.annotations.disruption
        if (disrupts := DISRUPTIONS.get(written)) is None and written:
            ignored += (f"annotation {names.GANG_DISRUPTION}, which must be all or single",)
        try:
            fields = self.source.read(wire)
            if len(fields.get("roles", ())) > MAX_ROLES:
                raise DecodeError(f"spec: the limit is {MAX_ROLES} kinds of member")
        except DecodeError as error:
            fields = {"flaw": str(error)}
        # Kueue's annotations belong on a template. Whoever puts them here means all the pods.
        given = topology.given_in(wire.metadata.annotations)
        if annotated := topology.read_locality(given, ""):
            fields["locality"] = annotated.within(fields.get("locality"))
        localities = [fields.get("locality"), *(each.locality for each in fields.get("roles", ()))]
        if asked is None and any(each and each.needs_gang for each in localities):
            asked = True
        ignored += tuple(topology.ignored(given))
        fields["ignored"] = ignored + fields.get("ignored", ())
        if disrupts is not None:
            fields["disrupts_gang"] = disrupts
        return self.group(wire.metadata, asked=asked, **fields)

    def group(self, metadata: Metadata, min_member: int = 0, **fields: Any) -> PodGroup:
        return PodGroup(
            dialect=self.dialect,
            namespace=intern(metadata.namespace or "default"),
            name=metadata.name,
            uid=metadata.uid,
            min_member=min_member,
            **fields,
        )


def read_asked(text: str) -> bool | None:
    if text not in ("", "true", "false"):
        raise DecodeError(f'annotation {names.GANG} must be "true" or "false", not {quote(text)}')
    return text == "true" if text else None


def read_size(text: str, annotation: str) -> tuple[int | None, str]:
    """Return the size of a gang as a pod states it, or else what is wrong with it."""
    if not text:
        return None, f"annotation {annotation} is missing"
    if (size := parse_int64(text)) is None or not 1 <= size <= MAX_MEMBERS:
        cause = f"must be a whole number from 1 to {MAX_MEMBERS}, not {quote(text)}"
        return None, f"annotation {annotation} {cause}"
    return size, ""
