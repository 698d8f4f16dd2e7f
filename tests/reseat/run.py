"""Plays random days with more desktops than seats: python -m tests.reseat.run --cases 200 --seed 0"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from testbed import ControlPlane
from testbed.release import Release
from tests.reseat.history import History, priority_classes

VALUES = {"shutdownDelaySeconds": 0, "reseat": {"barePods": True}}


def play(plane, seeds, at_once):
    """Returns the faults and the counts. Histories that run at once have nodes of their own."""

    def one(seed):
        counts = Counter()
        try:
            History(plane, seed, counts).play()
        except AssertionError as fault:
            return [f"seed {seed}: {fault}"], counts
        return [], counts

    for each in priority_classes():
        plane.create(each)
    with ThreadPoolExecutor(at_once) as pool:
        results = list(pool.map(one, seeds))
    return [fault for faults, _ in results for fault in faults], sum((counts for _, counts in results), Counter())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--at-once", type=int, default=6)
    options = parser.parse_args()
    with ControlPlane() as plane, Release(plane, VALUES) as release:
        release.start_controller()
        release.wait_until_reseating()
        faults, counts = play(plane, range(options.seed, options.seed + options.cases), options.at_once)
        print(*faults, f"{len(faults)} of {options.cases} histories broke a promise", dict(counts), sep="\n")
        print(*(line for line in release.controller_metrics().splitlines() if line.startswith("deskfit_")), sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
