"""How long a freed seat takes to reach the next of 1,000 queued desktops, with the chart and the real scheduler."""

import time
from concurrent.futures import ThreadPoolExecutor

from bench import desktops, fleet
from bench.clients import Summary
from bench.fleet import Json
from deskfit.model.names import PROFILE_LABEL
from testbed import ControlPlane, wait_for
from testbed.release import Release

_QUEUED, _FREED = 1000, 30
_PROFILE = "designer"  # a whole card, or else a time slice


def _desktop(number: int) -> Json:
    """A bare Pod with a home volume, as JupyterHub makes it."""
    metadata = {"name": f"desk-{number}", "namespace": desktops.NAMESPACE, "labels": {PROFILE_LABEL: _PROFILE}}
    return desktops.pod(number, number) | {"metadata": metadata}


def _fill(plane: ControlPlane) -> int:
    """Creates a node of each tier in each zone, and the homes. Returns the number of desktops that there will be."""
    serving = [index for index in range(400) if fleet.desktop_seats(index).keys() & {desktops.WHOLE, desktops.SHARED}]
    by_zone_and_tier = {(index % 3, *fleet.desktop_seats(index)): index for index in serving}
    plane.add_nodes(map(fleet.node, by_zone_and_tier.values()))
    plane.add_namespace(desktops.NAMESPACE)
    (profile,) = [one for one in fleet.profiles() if one["metadata"]["name"] == _PROFILE]
    plane.create(profile | {"spec": profile["spec"] | {"whenFull": "queue", "ha": None}})
    count = _QUEUED + sum(sum(fleet.desktop_seats(index).values()) for index in by_zone_and_tier.values())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(plane.create, (obj for number in range(count) for obj in desktops.home(number))))
    wait_for(lambda: all(one["status"]["phase"] == "Bound" for one in plane.list("PersistentVolumeClaim")), interval=1)
    return count


def run(_nodes: int) -> None:
    with ControlPlane() as plane, Release(plane, {"reseat": {"barePods": True}}) as release:
        count = _fill(plane)
        release.start_controller()
        release.wait_until_reseating()
        for number in range(count):
            plane.create(_desktop(number))

        def running() -> list[str]:
            return [one["metadata"]["name"] for one in plane.list("Pod", desktops.NAMESPACE, fields="spec.nodeName!=")]

        wait_for(lambda: len(running()) == count - _QUEUED, "every seat to be taken")
        times = []
        for leaver in sorted(running(), key=lambda name: int(name.partition("-")[2]), reverse=True)[:_FREED]:
            started = time.perf_counter()
            plane.delete("Pod", leaver, desktops.NAMESPACE)
            wait_for(lambda: len(running()) == count - _QUEUED, "the seat to be taken", interval=0.05)
            times.append(time.perf_counter() - started)
        print(f"  from a desktop's end until the next of {_QUEUED} has its node: {Summary.of(times)}")
        print(*(f"  {line}" for line in release.controller_metrics().splitlines() if "moves_total{" in line), sep="\n")
