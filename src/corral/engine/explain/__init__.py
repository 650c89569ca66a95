"""Why a pod is where it is, worked out by the code that decides, and changing nothing.

`diagnose` gives the cause and one summary. `explain` adds the pod's place in line, who uses the
limit, preemption and its story, and `render` writes that as prose.
"""

from corral.engine.explain.diagnosis import diagnose
from corral.engine.explain.explanation import explain
from corral.engine.explain.prose import render
from corral.engine.explain.report import Cause, Explanation

__all__ = ["Cause", "Explanation", "diagnose", "explain", "render"]
