"""Compare Corral's verdicts with kube-scheduler's on random clusters. Exits 1 at a difference."""

import argparse
import itertools
import sys

import uvloop

from corral.sandbox.control_plane import open_control_plane
from tests.differential import devices, generator
from tests.differential.comparison import CASES_PER_CLUSTER, Report, minor_version, open_comparison


async def run(control_plane, generate, first_seed, cases):
    report, minor = Report(), minor_version(control_plane)
    async with open_comparison(control_plane) as compare:
        for seed in itertools.count(first_seed):
            if (done := report.totals["cases"]) >= cases:
                break
            scenario = generate(seed, min(CASES_PER_CLUSTER, cases - done), minor)
            report.add(scenario, *await compare(scenario))
            print(f"seed {seed}: {len(report.differences)} differences so far", file=sys.stderr)
    return report


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--cases", type=int, default=1000, help="pods to judge on every node")
    parser.add_argument("--seed", type=int, default=0, help="of the first cluster; they count up")
    parser.add_argument("--claims", action="store_true", help="judge pods that claim devices")
    options = parser.parse_args()
    if options.cases < 1 or options.seed < 0:
        parser.error("--cases must be at least 1, and --seed at least 0")
    with open_control_plane(controller_manager=False, devices=options.claims) as control_plane:
        generate = (devices if options.claims else generator).generate
        report = uvloop.run(run(control_plane, generate, options.seed, options.cases))
    print(report)
    return bool(report.differences)


if __name__ == "__main__":
    sys.exit(main())
