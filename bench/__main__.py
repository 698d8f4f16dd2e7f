"""`make bench`. Nothing else should run on the machine meanwhile."""

import argparse

from bench import commands, controller, crowd, disturbances, freed_seat, heavy, latency, live, plan, reports, rush
from bench.processes import compile_source
from bench.stage import staged

# These start what they need. Those that measure a command's memory are first, while this process is small.
ALONE = {
    "commands": commands.run,
    "reports": reports.run,
    "plan": plan.run,
    "queue": freed_seat.run,
    "reseat": controller.run,
    "growth": latency.growth,
    "live": live.run,
}
# These share one server.
STAGED = {
    "latency": latency.run,
    "rush": rush.run,
    "crowd": crowd.run,
    "heavy": heavy.run,
    "load": disturbances.load,
    "memory": disturbances.memory_under_stress,
}
GROUPS = {"check": ["commands"], "webhook": ["growth", *STAGED]}
USUAL = [name for name in (*ALONE, *STAGED) if name != "live"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(USUAL)} (the default is all of these), or live")
    parser.add_argument("--nodes", type=int, default=5000, help="the size of the fleet; at least 50")
    options = parser.parse_args()
    wanted = {part for name in options.parts or USUAL for part in GROUPS.get(name, [name])}
    if unknown := wanted - ALONE.keys() - STAGED.keys():
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    if options.nodes < 50:
        parser.error("the fleet needs at least 50 nodes")
    compile_source()
    for name in filter(wanted.__contains__, ALONE):
        print(f"\n{name}")
        ALONE[name](options.nodes)
    if wanted & STAGED.keys():
        print("\nthe webhook")
        with staged(options.nodes) as stage:
            for name in filter(wanted.__contains__, STAGED):
                print(f"\n{name}")
                STAGED[name](stage)


main()
