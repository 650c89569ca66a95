"""What no node and no quota would cure."""

from corral.engine.explain.finding import Finding
from corral.engine.explain.report import Cause
from corral.engine.placer import Obstacle
from corral.engine.statuses import SKIPPED


def obstructed(obstacle: Obstacle) -> Finding:
    message = obstacle.condition.message.removesuffix(".")
    if obstacle.condition.reason == SKIPPED:
        remedy = "Create the pod again without that, or give it to another scheduler."
        return Finding(Cause.UNSUPPORTED, f"Corral cannot schedule it: {message}.", [remedy])
    remedy = "Check its claims with kubectl describe pvc. It is tried again when they change."
    return Finding(Cause.VOLUMES, f"It waits for its volumes: {message}.", [remedy])
