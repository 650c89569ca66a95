"""The engine alone on a full cluster, with a deep line and constant departures.

Each load plays five simulated minutes in a process of its own. The first is a warm-up, which
counts only towards its own column and the longest step. All times are CPU time.
"""

import argparse
import dataclasses
import json
import os
import pstats
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import collect_as_in_production
from benchmarks.loads.catalog import LOADS
from benchmarks.loads.meter import Figures, measure

ROW = "{:22}{:>6}{:>9}{:>13}{:>11}{:>20}{:>9}{:>10}  {}"
HEADINGS = "Load", "Scale", "Source", "A departure", "Of a core", "Longest step", "Warm-up"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("loads", nargs="*", metavar="LOAD", help=f"any of {', '.join(LOADS)}")
    add("--scales", nargs="+", type=int, default=[1, 10], metavar="N")
    add("--beside", type=Path, metavar="CHECKOUT", help="also measure that checkout's engine")
    add("--profile", nargs="+", choices=["warm-up", "steady"], default=[], help="under cProfile")
    add("--sort", default="cumulative", help="the profile's order, such as tottime")
    add("--silent", action="store_true", help="do not tell pods why they wait")
    add("--limit", type=float, default=60, help="CPU seconds after which a phase is cut short")
    add("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.loads if name not in LOADS]:
        parser.error(f"no such load: {', '.join(unknown)}")
    if arguments.beside and not (arguments.beside / "src/corral").is_dir():
        parser.error(f"--beside: {arguments.beside} has no src/corral")
    return arguments


def measure_here(arguments: argparse.Namespace) -> None:
    collect_as_in_production()
    figures, profile = measure(
        LOADS[arguments.loads[0]](arguments.scales[0]),
        cpu_limit=arguments.limit,
        reports_waits=not arguments.silent,
        profiled=arguments.profile,
    )
    if profile.getstats():
        stats = pstats.Stats(profile, stream=sys.stderr)
        stats.strip_dirs().sort_stats(arguments.sort).print_stats(45)
    print(json.dumps(dataclasses.asdict(figures)))


def measure_apart(
    name: str, scale: int, checkout: Path, arguments: argparse.Namespace
) -> list[str]:
    """Return the cells that follow a row's name, scale and source."""
    command = [sys.executable, "-m", "benchmarks.loads", name, "--child", f"--scales={scale}"]
    command += [f"--limit={arguments.limit}", f"--sort={arguments.sort}"]
    command += ["--silent"] * arguments.silent
    command += ["--profile", *arguments.profile] if arguments.profile else []
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    patience = 4 * arguments.limit + 10 * scale  # A step cannot be cut short from within.
    try:
        child = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, timeout=patience, check=True
        )
    except subprocess.TimeoutExpired:
        return [*[""] * 5, f"killed after {patience:g} s"]
    except subprocess.CalledProcessError as error:
        return [*[""] * 5, f"ended with status {error.returncode}"]
    return cells(Figures(**json.loads(child.stdout.splitlines()[-1])))


def cells(figures: Figures) -> list[str]:
    return [
        f"{figures.cpu / figures.departures * 1000:.2f} ms" if figures.departures else "",
        f"{figures.cpu / figures.seconds:.2%}" if figures.seconds else "",
        f"{figures.longest_step * 1000:,.0f} ms at {figures.longest_step_at:3.0f} s",
        f"{figures.warm_up_cpu:.1f} s",
        f"{figures.bindings}/{figures.departures}",
        "cut short" if figures.is_cut_short else "",
    ]


def main() -> None:
    arguments = parse_arguments()
    if arguments.child:
        measure_here(arguments)
        return
    sources = {"this": Path(__file__).parents[2], "other": arguments.beside}
    print(ROW.format(*HEADINGS, "In/out", ""))
    for scale in arguments.scales:
        for name in arguments.loads or LOADS:
            for source, checkout in sources.items():
                if checkout:
                    found = measure_apart(name, scale, checkout, arguments)
                    print(ROW.format(name, scale, source, *found).rstrip(), flush=True)


if __name__ == "__main__":
    main()
