"""Notes each pod's first forecast, as a user who asked on submitting it would have seen it."""

from collections.abc import Hashable, Iterable

from corral.engine.views import WAITING, TrackedPod, View, unstarted_gang
from corral.sim.recorder import Recorder

MOST_AT_ONCE = 500
"""Of requests that arrive in one instant, only so many are asked about."""


def note_forecasts(view: View, recorder: Recorder) -> None:
    """Call this when the engine is at rest. A pod without a time is asked again once it holds."""
    newcomers, recorder.newcomers = recorder.newcomers, []
    _ask(view, recorder, newcomers)
    for hold in view.holds():
        if hold.outlook.start is not None and hold not in recorder.asked_holds:
            recorder.asked_holds.add(hold)
            _ask(view, recorder, hold.members)


def _ask(view: View, recorder: Recorder, pods: Iterable[TrackedPod]) -> None:
    starts: dict[Hashable, float | None] = {}
    for pod in pods:
        life = recorder.lives.get(pod.spec.uid)
        if pod.state is not WAITING or not life or life.expected_start or life.started:
            continue
        if (asker := unstarted_gang(pod) or pod) not in starts:
            if len(starts) == MOST_AT_ONCE:
                return
            forecast = view.forecast(pod, advise=False)
            starts[asker] = forecast.start if forecast else None
        life.expected_start = starts[asker]
