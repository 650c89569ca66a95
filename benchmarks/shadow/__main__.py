"""`python -m benchmarks.shadow`: exits 1 at a difference that should not be there."""

import argparse
import shutil
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import uvloop

from benchmarks.shadow import beside_corral, beside_yunikorn, rate
from corral.sandbox.control_plane import open_control_plane
from corral.shadow.causes import Cause
from corral.shadow.report import Report


def _rate(options: argparse.Namespace) -> bool:
    for title, settings in (
        ("Following only", {"judges": False}),
        ("Judging", {}),
        ("Judging, and every pod differs", {"differs": True}),
    ):
        with ProcessPoolExecutor(1) as fresh:  # So that each has its own memory.
            result = fresh.submit(rate.measure, options.seconds, **settings).result()
        print(f"{title:32}{result}", flush=True)
    return True


def _corral(options: argparse.Namespace) -> bool:
    with open_control_plane(controller_manager=False) as plane:
        report, used = uvloop.run(beside_corral.play(plane, options.pods))
    print(f"{report.summary} {report.judged}\n{used}")
    _list(report, set(Cause))
    return report.verdict == "agrees"


def _yunikorn(options: argparse.Namespace) -> bool:
    if options.yunikorn is None:
        print("The real YuniKorn is left out, as no --yunikorn BINARY was given")
        return True
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    causes: Counter[str] = Counter()
    decisions, could_tell = 0, True
    with open_control_plane() as plane:
        for seed in range(options.seed, options.seed + options.seeds):
            playing = beside_yunikorn.play(
                plane, seed, options.yunikorn, options.rest, options.keep
            )
            report = uvloop.run(playing)
            found = {str(each.cause): each.pods + each.mismatches for each in report.causes}
            outcome = f"{report.judged.decisions} decisions, {report.verdict}, {found}"
            print(f"seed {seed}: {outcome}", flush=True)
            _list(report, {Cause.UNEXPLAINED})
            for obstacle in (each for each in report.findings if each.blocks):
                print(f"  {obstacle.text}", flush=True)
                could_tell = False
            causes.update(found)
            decisions += report.judged.decisions
    print(f"{decisions:,} decisions; differences by cause: {dict(causes.most_common())}")
    return could_tell and decisions > 0 and Cause.UNEXPLAINED not in causes


def _list(report: Report, causes: set[Cause]) -> None:
    for each in (*report.differences, *report.mismatches):
        if each.cause in causes:
            print(f"  {getattr(each, 'name', None) or each.subject}: {each.detail}", flush=True)


def _program(text: str) -> str:
    if (found := shutil.which(Path(text).absolute())) is None:
        raise argparse.ArgumentTypeError(f"{text} is not an executable file")
    return str(found)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shadow", description=__doc__)
    cases = parser.add_subparsers(required=True)

    def case(name: str, run: object, text: str | None) -> argparse.ArgumentParser:
        own = cases.add_parser(name, help=(text or "").partition("\n")[0])
        own.set_defaults(run=run)
        return own

    case("rate", _rate, rate.__doc__).add_argument("--seconds", type=int, default=800)
    case("corral", _corral, beside_corral.__doc__).add_argument("--pods", type=int, default=10_000)
    add = case("yunikorn", _yunikorn, beside_yunikorn.__doc__).add_argument
    add("--yunikorn", type=_program, metavar="BINARY", help="YuniKorn 1.9's scheduler")
    add("--rest", default="127.0.0.1:9080", metavar="HOST:PORT", help="where its REST API answers")
    add("--seed", type=int, default=0, help="the first; they count up")
    add("--seeds", type=int, default=10, help="how many to play, for about 90 s each")
    add("--keep", type=Path, metavar="DIRECTORY", help="save each seed's final state there")
    return parser.parse_args()


if __name__ == "__main__":
    arguments = _parse()
    sys.exit(not arguments.run(arguments))
