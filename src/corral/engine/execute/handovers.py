"""Members that wait for their placeholders to be deleted.

A kubelet counts both until then, so the member is not bound yet. Whatever of a placeholder the
member does not cover stays charged to its node meanwhile.
"""

from msgspec.structs import replace

from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import TrackedPod
from corral.model.resources import Resources, excess


class Handovers:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._successors: dict[TrackedPod, TrackedPod] = {}
        self.predecessors: dict[TrackedPod, dict[TrackedPod, Resources]] = {}

    def begin(self, member: TrackedPod, placeholders: dict[TrackedPod, Host]) -> None:
        """Follow a member that has just been charged in place of these."""
        uncovered = member.spec.request
        for placeholder, host in placeholders.items():
            request = remainder = placeholder.spec.request
            if host is member.host:
                remainder, uncovered = excess(request, uncovered), excess(uncovered, request)
            placeholder.spec = replace(placeholder.spec, request=remainder)
            self._ledger.charge(placeholder, host, room_only=True)
            self._successors[placeholder] = member
            self.predecessors.setdefault(member, {})[placeholder] = request

    def forget(self, member: TrackedPod) -> None:
        """A member no longer covers its placeholders, which are charged in full again."""
        for placeholder, request in self.predecessors.pop(member, {}).items():
            del self._successors[placeholder]
            self._ledger.update(placeholder, replace(placeholder.spec, request=request))

    def note_gone(self, placeholder: TrackedPod) -> TrackedPod | None:
        """Return the member that can be bound now, if any."""
        if (member := self._successors.pop(placeholder, None)) is None:
            return None
        del self.predecessors[member][placeholder]
        if self.predecessors[member]:
            return None
        del self.predecessors[member]
        return member
