def tracked(sim, name):
    return sim.core.lifecycle.pods[sim.get(name).uid]


def why(sim, name):
    found = sim.settle().view.explain(tracked(sim, name), sim.now)
    sim.engine.check_invariants()
    return found


def holding(sim, kind):
    sim.intercept = lambda write: "hold" if isinstance(write, kind) else None
