"""The reports on a desktop service: 1,000 nodes, and 10,000 one-replica Deployments with home volumes."""

import itertools
import multiprocessing
import tempfile
from collections.abc import Iterator
from pathlib import Path

import deskfit
from bench import fleet, plan, rush
from bench.fleet import Json
from bench.processes import LOAD, cost_of, write_list
from deskfit.model.names import ZONE
from deskfit.model.pods import parse_pod
from testbed.server import DESKFIT

_ZONES = {"zone-a": 240, "zone-b": 380, "zone-c": 380}
_DESKTOPS, _PENDING, _ASLEEP = 10_000, 100, 400
_CARDS = "12"
_PROFILES = (0, 1, 2, 3, 4, 5, 6, 7)  # those of plan's that take one card


def _nodes() -> Iterator[Json]:
    with_cards = (node for node in map(fleet.node, itertools.count()) if node["status"]["capacity"].get(fleet.GPU))
    for zone, count in _ZONES.items():
        for node in itertools.islice(with_cards, count):
            node["metadata"]["labels"] |= {ZONE: zone, f"{fleet.GPU}.count": _CARDS}
            node["status"]["allocatable"][fleet.GPU] = _CARDS
            yield node


def _service() -> Iterator[Json]:
    """Desktops are dealt out over the nodes. Each gets the next profile that its node suits."""
    nodes, turns = list(_nodes()), itertools.cycle(_PROFILES)
    yield from (*nodes, *plan.profiles())
    cluster = deskfit.Cluster.from_objects([*nodes, *plan.profiles()])
    shapes = {index: parse_pod(cluster.render(plan.desktop(0, 1, index)), "default") for index in _PROFILES}
    for number in range(_DESKTOPS):
        node = nodes[number % len(nodes)]["metadata"]
        profile = next(index for index in turns if shapes[index].allows_node(node["name"], node["labels"]))
        is_asleep, is_pending = number % (_DESKTOPS // _ASLEEP) == 0, number % (_DESKTOPS // _PENDING) == 1
        workload = plan.desktop(number, int(not is_asleep), profile)
        workload["spec"]["strategy"] = {"type": "Recreate" if number % 3 else "RollingUpdate"}
        yield workload
        yield from plan.home_volume(number, node["labels"][ZONE])
        if not is_asleep:
            yield rush.settled(plan.owned(cluster.render(workload), number), None if is_pending else node["name"])


def write(path: Path) -> None:
    write_list(path, _service())


def run(_nodes: int) -> None:
    with tempfile.TemporaryDirectory(prefix="deskfit-bench-") as name:
        cluster = Path(name, "service.json")
        writer = multiprocessing.Process(target=write, args=[cluster])  # so that this process stays small
        writer.start()
        writer.join()
        loading = cost_of(*LOAD, cluster)
        print(f"  loading {cluster.stat().st_size >> 20} MiB: {loading}")
        for command in (
            ["init"],
            ["audit"],
            ["capacity"],
            ["plan", f"--lose={ZONE}=zone-a"],
            ["plan", f"--drain={ZONE}=zone-a", "--waves"],
        ):
            print(f"  {' '.join(command)}: {cost_of(DESKFIT, *command, '--cluster', cluster).beside(loading)}")
