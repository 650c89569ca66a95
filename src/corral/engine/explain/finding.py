"""What is in a pod's way: the part of an explanation that is quick to work out."""

from dataclasses import dataclass, field
from typing import NamedTuple

from corral.engine.explain.report import Cause, NodeSurvey
from corral.engine.reasons import DeviceProblem, Undecided, Unsupported, VolumeProblem
from corral.engine.state.queues.quotas import Quota

APPLICATIONS = "applications"
CHECK_CLAIMS = "If this lasts, check its claims with kubectl describe resourceclaim."


class Shortage(NamedTuple):
    quota: Quota
    resource: str
    wanted: int


@dataclass(slots=True)
class Finding:
    cause: Cause
    summary: str
    remedies: list[str] = field(default_factory=list)
    shortages: list[Shortage] = field(default_factory=list)
    nodes: NodeSurvey | None = None
    seeks_room: bool = False
    """It lacks room or quota and has its turn, so the engine considers preemption for it."""
    hopeless: bool = False
    """It would not fit even if every other pod ended."""


def obstructed(reason: Unsupported | VolumeProblem | DeviceProblem | Undecided) -> Finding:
    """Explain what no node and no quota would cure."""
    if isinstance(reason, Undecided):
        return Finding(Cause.DEVICES, "Its selectors are still being tried on the devices.")
    detail = reason.detail.removesuffix(".")
    if isinstance(reason, Unsupported):
        remedy = "Create the pod again without that, or give it to another scheduler."
        return Finding(Cause.UNSUPPORTED, f"Corral cannot schedule it: {detail}.", [remedy])
    if isinstance(reason, DeviceProblem):
        remedy = "Check it with kubectl describe resourceclaim, and kubectl get resourceslices."
        return Finding(Cause.DEVICES, f"It waits for its devices: {detail}.", [remedy])
    remedy = "Check its claims with kubectl describe pvc. It is tried again when they change."
    return Finding(Cause.VOLUMES, f"It waits for its volumes: {detail}.", [remedy])
