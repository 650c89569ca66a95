from corral.engine.explain import explain


def tracked(sim, name):
    return sim.world.pods[sim.get(name).uid]


def why(sim, name):
    found = explain(sim.settle().world, tracked(sim, name), sim.now)
    sim.engine.check_invariants()
    return found


def holding(sim, kind):
    sim.intercept = lambda write: "hold" if isinstance(write, kind) else None
