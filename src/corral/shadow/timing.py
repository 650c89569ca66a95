"""How much of a disagreement is put down to timing."""

LAG = 30.0
"""A scheduler may take this long to start a pod, or to bind the rest of a gang."""
RACE = 3.0
"""Objects of different kinds come on different watches, which can be this far out of step."""
REVIEW_EVERY = 0.25
"""How often an objection that is waiting out `RACE` is looked at again."""
