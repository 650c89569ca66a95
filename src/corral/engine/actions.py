"""Orders that the engine gives.

Whoever performs a `Write` makes one attempt and answers with exactly one `WriteFinished`.
The engine does the retrying, caps the writes in flight and sends the urgent ones first.
"""

from corral.model.devices import Allocation, Device, DeviceClaim, DeviceClass, Grant
from corral.model.pods import Condition, Pod
from corral.model.policies import Namespace
from corral.model.values import Value
from corral.model.volumes import Volume, VolumeClaim


class Action(Value, frozen=True):
    """Something for the world to do."""


class Write(Action, frozen=True):
    id: int
    """Echoed in the answer. A repeated write keeps its id."""
    pod: Pod
    """Its uid is a precondition: a recreated pod reuses the name."""


class BindPod(Write, frozen=True):
    """Bind a pod to the node where it is already charged."""

    node: str
    cards: tuple[Grant, ...] = ()
    """Its shares of HAMi's GPUs. First annotate the pod and lock the node: THROTTLED if that is
    locked already. `request` names a container, or is empty if whole cards are to be dealt out.
    """


class SetStatus(Write, frozen=True):
    """Tell an unbound pod why it waits. This must not land once the pod is bound."""

    condition: Condition
    nominated_node: str | None
    """None clears a nomination."""


class FailPod(Write, frozen=True):
    """Move an unbound pod to phase Failed. This must not land once the pod is bound."""

    reason: str
    message: str

    @property
    def condition(self) -> Condition:
        """Replaces `Unschedulable`, for which Karpenter buys nodes whatever the pod's phase."""
        return Condition(self.reason, self.message)


class CreatePlaceholder(Write, frozen=True):
    """Create `pod`, which has no uid yet. If its name is taken already, that counts as DONE."""

    originator: Pod
    placement: str = "{}"
    """Outside a task group: the node selector, tolerations and so on, as JSON."""


class DeletePod(Write, frozen=True):
    """Delete a pod, past any disruption budget."""

    disruption: str = ""
    """If set, first give the pod a `DisruptionTarget` condition with this message."""


class EvictPod(Write, frozen=True):
    """Evict a pod. A disruption budget that forbids it makes the outcome REFUSED."""

    dry_run: bool


class ClaimVolume(Write, frozen=True):
    """Point a volume at a claim. GONE means that the volume is no longer at that version."""

    volume: Volume
    claim: VolumeClaim


class SelectNode(Write, frozen=True):
    """Have a claim provisioned for a node. GONE means that it is no longer at that version."""

    claim: VolumeClaim
    node: str


class AllocateClaim(Write, frozen=True):
    """Reserve a claim for the pod, and allocate it unless it already has these very devices.

    Never replace another allocation: that is GONE, as is a claim that is deleted or recreated.
    One that `is_extended` must first be created. Its requests are named after the resources.
    """

    claim: DeviceClaim
    allocation: Allocation
    devices: tuple[Device, ...] = ()
    """Those of the grants, in their order. Empty if the claim is only to be reserved, in which
    case one without an allocation is GONE.
    """
    classes: tuple[DeviceClass, ...] = ()


class ReleaseClaim(Write, frozen=True):
    """Take an unbound pod out of a claim's consumers, and the allocation with the last of them.

    One that `is_extended` is deleted. GONE means that it is no longer at that version.
    """

    claim: DeviceClaim


class ResolveGroups(Action, frozen=True):
    """Look up a user's groups, and answer with exactly one `GroupsResolved`."""

    user: str


class PostEvent(Action, frozen=True):
    """Post a Kubernetes event when there is time. It gets no answer, and may be dropped."""

    regarding: Pod | Namespace | str
    """A pod, a namespace, or the name of a node."""
    reason: str
    message: str
    warning: bool = False
    action: str = ""
    """Empty means the same as the reason."""
