"""Failing the pods that no queue will take, no faster than is of use.

A Deployment replaces a failed pod at once, and the replacement has the same mistake. So each
controller's pods are failed in rounds, with a pause between them that doubles. A pod that
arrives during a pause is judged again at its end, and as soon as anything changes for it.
"""

from dataclasses import dataclass, field

from corral.engine.actions import PostEvent
from corral.engine.execute.disposal import Disposal
from corral.engine.state.applications import Application, AppState
from corral.engine.state.pods import TrackedPod
from corral.engine.state.timers import Due, Timers, back_off

FIRST_PAUSE = 5.0
LONGEST_PAUSE = 300.0
MEMORY = 600.0
"""A controller that has had no pod rejected for this long after a pause starts afresh."""


@dataclass(eq=False)
class Rejections:
    timers: Timers
    disposal: Disposal
    _rounds: dict[str, int] = field(default_factory=dict)
    """By controller, like the rest."""
    _in_round: dict[str, None] = field(default_factory=dict)
    _deferred: dict[str, dict[TrackedPod, None]] = field(default_factory=dict)

    def reject(self, pod: TrackedPod, app: Application, cause: str) -> None:
        """Fail a pod, now or after its controller's pause. `app` only records that."""
        controller = pod.submission.controller
        message = f"application {app.id} was rejected: {cause}"
        if controller is not None and self.timers.is_set(Due.REJECTIONS_RESUMED, controller):
            self._deferred.setdefault(controller, {})[pod] = None
            notice = (
                f"Application {app.id} is rejected: {cause}. "
                "The pod will be failed after a pause, as its controller keeps making such pods"
            )
            if pod.notice != notice:
                pod.notice = notice
                self.disposal.outbox.post(PostEvent(pod.spec, "Scheduling", notice, warning=True))
            return
        if controller is not None:
            self._in_round[controller] = None
        pod.notice = ""
        self.disposal.lifecycle.move_app(app, AppState.REJECTED, cause)
        self.disposal.fail(pod, "ApplicationRejected", message)

    def end_round(self) -> None:
        """Start the pauses, now that the pods which arrived together have all been judged."""
        while self._in_round:
            controller, _ = self._in_round.popitem()
            rounds = self._rounds[controller] = self._rounds.get(controller, 0) + 1
            until = self.timers.now + back_off(rounds, first=FIRST_PAUSE, most=LONGEST_PAUSE)
            self.timers.set(Due.REJECTIONS_RESUMED, controller, until)
            self.timers.set(Due.REJECTIONS_FORGOTTEN, controller, until + MEMORY)

    def take(self, controller: str) -> list[TrackedPod]:
        """Hand over a controller's pods, to be judged again."""
        return list(self._deferred.pop(controller, ()))

    def take_all(self) -> list[TrackedPod]:
        return [pod for controller in list(self._deferred) for pod in self.take(controller)]

    def forget(self, controller: str) -> None:
        del self._rounds[controller]
