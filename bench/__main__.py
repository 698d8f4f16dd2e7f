"""`make bench`. Nothing else should run on the machine meanwhile."""

import argparse

from bench import command, live, webhook

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help="check, webhook or live; by default the first two")
parser.add_argument("--nodes", type=int, default=5000, help="the largest fleet")
options = parser.parse_args()
parts = {
    # First, while this process is small: Linux counts a parent's peak memory in that of each command it starts.
    "check": lambda: command.run(options.nodes),
    "webhook": lambda: webhook.run(
        [size for size in (options.nodes // 100, options.nodes // 10, options.nodes) if size >= 50]
    ),
    "live": lambda: live.run(options.nodes),
}
if unknown := set(options.parts) - set(parts):
    parser.error(f"there is no part {', '.join(unknown)}")
for name, part in parts.items():
    if name in (options.parts or ("check", "webhook")):
        part()
