"""The commands on the large fleet, each timed as a whole process."""

import tempfile
from pathlib import Path

import yaml

from bench import fleet, reviews
from bench.processes import cost_of, write_list
from testbed.server import DESKFIT

_ROOT = Path(__file__).parents[1]


def run(nodes: int) -> None:
    check = [DESKFIT, "check", _ROOT / "examples/bad/too-few-domains.yaml", "--profiles", _ROOT / "policies/cad.yaml"]
    cost = cost_of(*check, "--cluster", _ROOT / "examples/fleet.yaml", runs=10)
    print(f"  check, one denied file on the example fleet: {cost}")
    with tempfile.TemporaryDirectory(prefix="deskfit-bench-") as name:
        cluster, manifests = write_list(Path(name, "cluster.json"), fleet.everything(nodes)), Path(name, "desks.yaml")
        for count in (1, 1000):
            manifests.write_text(yaml.safe_dump_all([*fleet.profiles(), *map(reviews.deployment, range(count))]))
            cost = cost_of(DESKFIT, "check", manifests, "--cluster", cluster, runs=1)
            print(f"  check of {count} on {nodes} nodes ({cluster.stat().st_size >> 20} MiB of JSON): {cost}")
