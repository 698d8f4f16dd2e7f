"""`make histories`: seeded histories of a desktop service, through the real webhook and scheduler."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from testbed import ControlPlane, Refused
from tests.history.history import Disagreement, History
from tests.history.stage import staged


def play(seeds, keep):
    with ControlPlane(api_server_flags=["--enable-priority-and-fairness=false"]) as plane, staged(plane) as stage:
        for seed in seeds:
            history = History(stage, seed)
            try:
                history.run()
            except (Disagreement, Refused, TimeoutError) as error:
                stage.tally["disagreements" if isinstance(error, Disagreement) else "not completed"] += 1
                print(f"seed {seed}: {error}", flush=True)
                if keep:
                    (keep / str(seed)).mkdir(parents=True, exist_ok=True)
                    for name, text in history.report().items():
                        (keep / str(seed) / name).write_text(text)
    return stage.tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--planes", type=int, default=3, help="control planes to run side by side")
    parser.add_argument("--keep", type=Path, help="a folder for the steps and the cluster of each failed history")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.cases)
    planes = min(options.planes, len(seeds))
    with ProcessPoolExecutor(planes) as pool:
        shares = [seeds[start::planes] for start in range(planes)]
        tally = sum(pool.map(partial(play, keep=options.keep), shares), Counter())
    for name, count in sorted(tally.items()):
        print(f"{count:6} {name}")
    failed = tally["disagreements"] + tally["not completed"]
    print(f"{len(seeds) - failed} passed, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
