"""What a pod's labels and annotations ask of the scheduler."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import field

from corral.config.durations import parse_duration
from corral.kube.decode import bounds, dialects, hami, names, topology
from corral.kube.decode.dialects.base import DISRUPTIONS, GangAnnotations, Marks, References
from corral.kube.decode.gangs import read_gang
from corral.kube.decode.wire import DecodeError, Parser, quote
from corral.model.dialects import Dialect, Membership
from corral.model.pods import NOBODY, Identity, Remark, Submission
from corral.model.topology import Locality

LABELS = (
    names.APP_ID,
    names.LEGACY_APP_ID,
    names.SPARK_APP_ID,
    names.QUEUE,
    names.LEGACY_QUEUE,
    names.USER_NAME,
    *dialects.LABELS,
)
"""Every label that can make a difference to a `Submission`."""

_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True),
    **dict.fromkeys(("0", "f", "F", "false", "FALSE", "False"), False),
}


class WireAnnotations(GangAnnotations, frozen=True):
    app_id: str = field(default="", name=names.APP_ID)
    queue: str = field(default="", name=names.QUEUE)
    user_info: str = field(default="", name=names.USER_INFO)
    allow_preemption: str = field(default="", name=names.ALLOW_PREEMPTION)
    task_groups: str = field(default="", name=names.TASK_GROUPS)
    task_group_name: str = field(default="", name=names.TASK_GROUP_NAME)
    policy_parameters: str = field(default="", name=names.POLICY_PARAMETERS)
    placeholder: str = field(default="", name=names.PLACEHOLDER)
    legacy_placeholder: str = field(default="", name=names.LEGACY_PLACEHOLDER)
    gang_disruption: str = field(default="", name=names.GANG_DISRUPTION)
    expected_runtime: str = field(default="", name=names.EXPECTED_RUNTIME)
    held_devices: str = field(default="", name=names.HOLDS_DEVICES)
    cards: str = field(default="", name=hami.ALLOCATED)
    card_types: str = field(default="", name="nvidia.com/use-gputype")
    other_card_types: str = field(default="", name="nvidia.com/nouse-gputype")
    card_uuids: str = field(default="", name="nvidia.com/use-gpuuuid")
    other_card_uuids: str = field(default="", name="nvidia.com/nouse-gpuuuid")

    @property
    def card_choice(self) -> hami.CardChoice:
        return hami.CardChoice(
            self.card_types, self.other_card_types, self.card_uuids, self.other_card_uuids
        )


_parse_object = Parser(dict[str, Any])


def read_submission(
    namespace: str, labels: Mapping[str, str], annotations: WireAnnotations, references: References
) -> Submission:
    """Read the part of a submission that comes from labels and annotations."""
    remarks: list[Remark] = []
    application = _first(
        "application ID",
        remarks,
        (f"label {names.APP_ID}", labels.get(names.APP_ID)),
        (f"annotation {names.APP_ID}", annotations.app_id),
        (f"label {names.LEGACY_APP_ID}", labels.get(names.LEGACY_APP_ID)),
        (f"label {names.SPARK_APP_ID}", labels.get(names.SPARK_APP_ID)),
    )
    queue = _first(
        "queue",
        remarks,
        (f"label {names.QUEUE}", labels.get(names.QUEUE)),
        (f"annotation {names.QUEUE}", annotations.queue),
        (f"label {names.LEGACY_QUEUE}", labels.get(names.LEGACY_QUEUE)),
    )
    identity = Identity(labels.get(names.USER_NAME) or NOBODY)
    if annotations.user_info:
        try:
            identity = _identity(annotations.user_info)
        except DecodeError as error:
            identity = Identity()
            message = f"Scheduling as user {NOBODY}, because of an error in annotation {error}"
            remarks.append(Remark("Scheduling", "UserInfoError", message))
    gang = None
    if annotations.task_groups:
        own_labels = {names.QUEUE: queue} | ({names.APP_ID: application} if application else {})
        gang, flaws = read_gang(
            annotations.task_groups, annotations.policy_parameters, namespace, own_labels
        )
        remarks += flaws
    disrupts_gang = DISRUPTIONS.get(annotations.gang_disruption)
    if annotations.gang_disruption and disrupts_gang is None:
        value = quote(annotations.gang_disruption)
        message = f"Ignoring annotation {names.GANG_DISRUPTION}: {value} is not all or single"
        remarks.append(Remark("Scheduling", "Scheduling", message))
    expected_runtime = _hint(annotations.expected_runtime, remarks)
    placeholder = _BOOLEANS.get(
        annotations.placeholder, _BOOLEANS.get(annotations.legacy_placeholder, False)
    )
    marks = Marks(labels, annotations, *references)
    groups, ignored = dialects.read_groups(marks, placeholder=placeholder)
    if not (annotations.task_groups or annotations.task_group_name):  # Those take precedence.
        remarks += ignored
    locality = _locality(annotations, groups, remarks)
    return Submission(
        application=application or None,
        queue=queue,
        identity=identity,
        allow_preemption={"true": True, "false": False}.get(annotations.allow_preemption),
        gang=gang,
        task_group=annotations.task_group_name,
        controller=next((each.uid + each.instance for each in groups if each.uid), None),
        groups=groups,
        placeholder=placeholder,
        disrupts_gang=disrupts_gang,
        expected_runtime=expected_runtime,
        locality=locality,
        remarks=() if placeholder else tuple(remarks),  # Its originator has had them.
    )


def _locality(
    annotations: WireAnnotations, groups: tuple[Membership, ...], remarks: list[Remark]
) -> Locality | None:
    if not (given := topology.given_in(annotations)):
        return None
    for each in topology.ignored(given):
        remarks.append(Remark("GangScheduling", "GangMarkerIgnored", f"Ignoring {each}"))
    return topology.read_locality(given, _template_name(annotations, groups))


def _template_name(annotations: WireAnnotations, groups: tuple[Membership, ...]) -> str:
    """Tell a pod's template from the others of its gang, by the name that its owner uses."""
    if annotations.task_group_name:
        return annotations.task_group_name
    for each in reversed(groups):
        if each.dialect is Dialect.LEADER_WORKER_SET:
            return ""  # A leader often has its workers' template, and its pod does not say.
        if each.role:
            return each.role.partition("/")[0]
    job = groups[-1].name if len(groups) > 1 and groups[-1].dialect is Dialect.JOB else ""
    return annotations.kueue_role or job


def _hint(text: str, remarks: list[Remark]) -> float | None:
    if not text:
        return None
    try:
        if (seconds := parse_duration(text.strip())) > 0:
            return seconds
        cause = f"{quote(text)} is not above zero"
    except ValueError as error:
        cause = str(error)
    message = f"Ignoring annotation {names.EXPECTED_RUNTIME}: {cause}"
    remarks.append(Remark("Scheduling", "Scheduling", message))
    return None


def _first(what: str, remarks: list[Remark], *sources: tuple[str, str | None]) -> str:
    """Return the first value that is set, and remark on those that disagree with it."""
    given = [(source, value) for source, value in sources if value]
    if not given:
        return ""
    winner, chosen = given[0]
    if losers := [f"{quote(value)} from {source}" for source, value in given if value != chosen]:
        message = (
            f"Conflicting {what}s: using {quote(chosen)} from {winner}, "
            f"and ignoring {' and '.join(losers)}"
        )
        remarks.append(Remark("Scheduling", "Scheduling", message))
    return chosen


@lru_cache(maxsize=128)
def _identity(text: str) -> Identity:
    written = _parse_object(bounds.annotation_bytes(text, "user.info"), "user.info")
    info = {key.lower(): value for key, value in written.items()}
    user, groups = info.get("user"), info.get("groups")
    if not isinstance(user, str | None):
        raise DecodeError("user.info.user: expected a string")
    if not isinstance(groups, list | None) or not all(isinstance(g, str) for g in groups or ()):
        raise DecodeError("user.info.groups: expected an array of strings")
    return Identity(user or NOBODY, tuple(groups or ()))
