"""Reading users' files into a `Scenario`. `load` is the way in."""
