"""Run `corral run` on a real control plane under faults, and check all that it did.

Exits 1 if there is a violation, and then keeps the history and the scheduler's log.
"""

import argparse
import json
import logging
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import structlog

from tests.chaos.run import play
from tests.support.postgresql import run_postgresql


def seconds(text):
    if not 0 < (value := float(text)) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text} is not a number of seconds above zero")
    return value


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="fixes the choices, not their timing")
    parser.add_argument("--duration", type=seconds, default=240, help="seconds of faults (240)")
    parser.add_argument(
        "--silence", type=seconds, default=70, help="the longest that a connection is silent (70)"
    )
    parser.add_argument("--keep", action="store_true", help="keep history and log in any case")
    parser.add_argument("--history", choices=["sqlite", "postgresql"], help="check usage too")
    parser.add_argument("--replicas", type=int, choices=[1, 2, 3], default=1, help="for failovers")
    options = parser.parse_args()
    # The simulated kubelets would report each restart of the API server.
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))

    print(f"seed {options.seed}: {options.duration:g} s of faults, then calm", flush=True)
    with ExitStack() as stack:
        database = None
        if options.history == "sqlite":
            database = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/history.db"
        elif options.history:
            database = stack.enter_context(run_postgresql()).new_database()
        timing = (options.seed, options.duration, options.silence)
        report = play(*timing, database=database, replicas=options.replicas)
    for queue, (reported, true) in report.usage.items():
        error = f"{(reported - true) / (true or 1):+.2%}"
        print(f"Core-seconds of {queue}: {reported / 1000:,.0f} of {true / 1000:,.0f}, {error}")
    for title, counts in (("Faults", report.faults), ("Work", report.work)):
        print(f"{title}:", ", ".join(f"{name} {count:,}" for name, count in counts.most_common()))
    print(f"{len(report.history.changes):,} changes checked, {len(report.violations)} violations")
    for violation in report.violations:
        print(f"  {violation.kind}: {violation.detail}")
    if report.violations or options.keep:
        folder = Path(tempfile.mkdtemp(prefix="corral-chaos-"))
        changes = (json.dumps(asdict(pod)) for pod in report.history.changes)
        (folder / "history.jsonl").write_text("\n".join(changes))
        (folder / "scheduler.log").write_text("\n".join(report.log))
        print(f"The history and the scheduler's log are in {folder}")
    return bool(report.violations)


if __name__ == "__main__":
    sys.exit(main())
