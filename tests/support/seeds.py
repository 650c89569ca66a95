"""The command that plays many seeds of a seeded check."""

import argparse
import signal
import traceback
from collections import Counter
from functools import partial
from multiprocessing import Pool
from pathlib import Path

PATIENCE = 20  # CPU seconds for one seed. An endless loop is a failure too.


def give_up(*_):
    raise TimeoutError("the seed does not end")


def attempt(play, seed):
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
    try:
        return seed, Counter(type(action).__name__ for action in play(seed).actions), ""
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return seed, Counter(), f"{Path(frame.filename).name}:{frame.lineno} {error!r:.200}"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def main(name, play):
    """`play` takes a seed and returns its harness. The result says whether any seed failed."""
    description = "Play many seeds. Exits 1 if any fails; a single seed shows its traceback."
    parser = argparse.ArgumentParser(prog=f"python -m tests.{name}", description=description)
    parser.add_argument("--seeds", type=int, default=1, help="how many to play")
    parser.add_argument("--seed", type=int, default=0, help="the first; they count up")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    options = parser.parse_args()
    if options.seeds == 1:
        print(f"seed {options.seed} passed, with {len(play(options.seed).actions)} actions")
        return False
    actions, failures = Counter(), 0
    with Pool(options.jobs) as pool:
        seeds = range(options.seed, options.seed + options.seeds)
        for seed, counts, failure in pool.imap(partial(attempt, play), seeds, chunksize=10):
            actions += counts
            if failure:
                failures += 1
                print(f"seed {seed}: {failure}", flush=True)
    print(f"{options.seeds:,} seeds, {failures} failed")
    print(", ".join(f"{count:,} {kind}" for kind, count in actions.most_common()))
    return bool(failures)
