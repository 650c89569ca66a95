"""Play many seeds of the storm. Exits 1 if any fails; a single seed shows its traceback."""

import argparse
import signal
import sys
import traceback
from collections import Counter
from multiprocessing import Pool
from pathlib import Path

from tests.storm.storm import play

PATIENCE = 20  # CPU seconds for one seed. An endless loop is a failure too.


def give_up(*_):
    raise TimeoutError("the seed does not end")


def attempt(seed):
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
    try:
        return seed, Counter(type(action).__name__ for action in play(seed).actions), ""
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return seed, Counter(), f"{Path(frame.filename).name}:{frame.lineno} {error!r:.200}"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.storm", description=__doc__)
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
        for seed, counts, failure in pool.imap(attempt, seeds, chunksize=10):
            actions += counts
            if failure:
                failures += 1
                print(f"seed {seed}: {failure}", flush=True)
    print(f"{options.seeds:,} seeds, {failures} failed")
    print(", ".join(f"{count:,} {kind}" for kind, count in actions.most_common()))
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
