"""`python -m benchmarks.cluster`: time each contender from its launch to the last binding."""

import argparse
import json
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.cluster.contenders import CONTENDERS
from benchmarks.cluster.race import race
from benchmarks.cluster.report import Runs, render
from benchmarks.cluster.shapes import AMPLE_RATE, SHAPES, Size
from benchmarks.cluster.state import saved_state
from benchmarks.cluster.steady import Refills, refill
from corral.kube.errors import KubeError
from corral.sandbox.errors import SandboxError
from corral.sandbox.processes import open_process_group
from corral.sandbox.programs import Programs


def main(arguments: Sequence[str] | None = None) -> int:
    """Print the report. A run that fails is left out of it, and makes the exit status 1."""
    options = _parse(arguments)
    runs: Runs = {}
    refills: dict[str, list[Refills]] = {}
    failed = False
    with open_process_group() as scratch:
        races = []
        for shape in options.shapes:
            started = time.monotonic()
            workload = replace(SHAPES[shape](options.size), rate_limit=options.qps)
            contenders = [name for name in options.contenders if name in workload.contenders]
            if not contenders:
                _say(f"{shape}: skipped, as it is only for {' and '.join(workload.contenders)}")
                continue
            state = saved_state(workload, options.state_dir or scratch.directory)
            _say(f"{shape}: cluster ready in {time.monotonic() - started:.1f} s")
            races += [(shape, contender, workload, state) for contender in contenders]
        # In turn, so that a slow spell on the machine falls on all of them.
        for shape, contender, workload, state in races * options.repeats:
            try:
                if shape == "steady":
                    found = refill(
                        contender,
                        workload,
                        state,
                        options.seconds,
                        options.settle,
                        options.programs,
                    )
                    _say(f"{shape}: {contender} refilled {found.per_second:,.0f} a second")
                    refills.setdefault(contender, []).append(found)
                else:
                    result = race(contender, workload, state, options.timeout, options.programs)
                    _say(f"{shape}: {contender} took {result.last_binding.seconds:.2f} s")
                    runs.setdefault((shape, contender), []).append(result)
            except (SandboxError, KubeError) as error:
                _say(f"{shape}: FAILED: {error}")
                failed = True
    print(render(runs, options.size, options.format, refills))
    results = render(runs, options.size, "json", refills)
    if options.save:
        options.save.write_text(results)
    if options.chart and (runs or refills):
        from benchmarks.cluster.plot import draw_chart  # Matplotlib is slow to import.

        draw_chart(json.loads(results), options.chart)
    return int(failed)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.cluster",
        description="Time each contender from its launch to the last binding.",
        epilog="\n".join(f"{name:8} {shape.__doc__}" for name, shape in SHAPES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), help="default: all")
    add("--contenders", nargs="+", choices=CONTENDERS, help="default: all")
    add(
        "--yunikorn",
        type=Path,
        metavar="BINARY",
        help="YuniKorn 1.9's scheduler, which listens on port 9080 of every interface",
    )
    add("--nodes", type=int, default=5000, help="default: %(default)s")
    add("--pods", type=int, default=10_000, help="default: %(default)s")
    add("--qps", type=int, default=AMPLE_RATE, help="the rate limit of all; default: %(default)s")
    add("--repeats", type=int, default=1, help="runs of each contender; the median is reported")
    add("--timeout", type=float, default=900, help="seconds for each run; default: %(default)s")
    add("--seconds", type=float, default=20, help="of each steady phase; default: %(default)s")
    add("--settle", type=float, default=120, help="the most seconds to wait for rest before those")
    add("--format", choices=["table", "markdown", "json"], default="table")
    add("--save", type=Path, metavar="FILE", help="also write the report there, as JSON")
    add("--chart", type=Path, metavar="FILE", help="also draw it there, as .svg or .png")
    add("--state-dir", type=Path, help="keep the built clusters here, and reuse them next time")
    options = parser.parse_args(arguments)
    if min(options.repeats, options.qps) < 1:
        parser.error("--repeats and --qps must be at least 1")
    if options.chart and options.chart.suffix not in (".svg", ".png"):
        parser.error(f"--chart must end in .svg or .png, and {options.chart} does not")
    for output in filter(None, (options.save, options.chart)):
        if output.is_dir() or not output.parent.is_dir():
            parser.error(f"cannot write {output}: it must be a file in a directory that exists")
    options.programs = Programs(named={"yunikorn": options.yunikorn} if options.yunikorn else {})
    if not options.yunikorn and "yunikorn" in (options.contenders or ()):
        parser.error("the contender yunikorn needs --yunikorn BINARY")
    if not options.contenders:
        options.contenders = list(CONTENDERS)
        if not options.yunikorn:
            options.contenders.remove("yunikorn")
            _say("YuniKorn is left out, as no --yunikorn BINARY was given")
    try:
        if options.yunikorn:
            options.programs.find("yunikorn")
        options.size = Size(options.nodes, options.pods)
        if options.state_dir:
            options.state_dir.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError, SandboxError) as error:
        parser.error(str(error))
    return options


def _say(text: str) -> None:
    print(text, file=sys.stderr)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (SandboxError, KubeError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
