"""The operators' orders that are in force, and the pods that they apply to."""

from collections.abc import Iterable
from hashlib import blake2s

from corral.model.controls import Control, Verb
from corral.model.pods import Pod


def name_mark(pod: Pod) -> str:
    return _digest("pod", pod.namespace, pod.name)


def controller_mark(pod: Pod) -> str | None:
    controller = pod.submission and pod.submission.controller
    return _digest("controller", pod.namespace, controller) if controller else None


def is_of_run(control: Control, pod: Pod) -> bool:
    """Whether a pod was there when an order was accepted, or its controller was."""
    return pod.created <= control.newest or controller_mark(pod) in control.marks


class Controls:
    def __init__(self) -> None:
        self.in_force: dict[tuple[Verb, str, str], Control] = {}
        self._held: dict[str, Control] = {}
        """By mark."""

    def set(self, controls: Iterable[Control]) -> None:
        self.in_force = {each.slot: each for each in controls if each.is_in_force}
        holds = (each for each in self.in_force.values() if each.verb is Verb.HOLD)
        self._held = {mark: each for each in holds for mark in each.marks}

    def get(self, verb: Verb, namespace: str, name: str) -> Control | None:
        return self.in_force.get((verb, namespace, name)) if self.in_force else None

    def held_as(self, pod: Pod) -> str | None:
        """Return the held application that a pod belongs to, whatever ID it claims now."""
        if not self._held:
            return None
        if (hold := self._held.get(name_mark(pod))) is None:
            hold = self._held.get(controller_mark(pod) or "")
            # The controller's earlier pods had their own IDs, and were not meant.
            if hold is not None and (pod.created < hold.time or pod.created <= hold.newest):
                return None
        return hold.name if hold and hold.namespace == pod.namespace else None


def _digest(*parts: str) -> str:
    return blake2s("/".join(parts).encode(errors="replace"), digest_size=6).hexdigest()
