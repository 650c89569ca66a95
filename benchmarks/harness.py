"""What the benchmarks on a simulated cluster share."""

import argparse
import gc
from collections.abc import Callable, Mapping

Cases = Mapping[str, tuple[str, Callable[[], str]]]
"""By name: a title, and a function that measures and says the result."""


def collect_as_in_production() -> None:
    """Give the garbage collector the thresholds of `corral run`."""
    gc.set_threshold(10_000, 4, 2**30)


def run_cases(cases: Cases, description: str) -> None:
    """Run those that the command line names, or else all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(cases)}")
    names = parser.parse_args().cases or list(cases)
    if unknown := [name for name in names if name not in cases]:
        parser.error(f"no such case: {', '.join(unknown)}")
    for name in names:
        title, run = cases[name]
        print(f"{title:40}{run()}", flush=True)
        gc.unfreeze()
