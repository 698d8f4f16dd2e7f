"""The time and memory of `deskfit reseat` on the large fleet. It is a dry run, so every pass finds the same work."""

import re
import statistics
import time
from contextlib import suppress

import httpx

import deskfit
from bench import desktops, fleet, rush
from bench.stage import events, stand_in_api
from testbed import wait_for
from testbed.processes import Process, free_port
from testbed.server import DESKFIT, outside_any_cluster


def _morning(nodes: int) -> tuple[list[fleet.Json], list[fleet.Json]]:
    """Two desktops for each home. Each is given its profile's first choice, so many wait beside other seats."""
    count, scheduler = nodes // desktops.NODES_PER_DESKTOP, rush.Scheduler(nodes)
    cluster = deskfit.Cluster.from_objects([*map(fleet.node, range(nodes)), *fleet.profiles(), *fleet.homes(nodes)])
    running, waiting = [], []
    for serial in range(2 * count):
        pod = cluster.render(desktops.pod(serial % count, serial))
        pod["metadata"]["uid"] = str(serial)
        node = scheduler.bind(pod, serial % count)
        (running if node else waiting).append(rush.settled(pod, node))
    return running, waiting


def run(nodes: int) -> None:
    (running, waiting), port = _morning(nodes), free_port()

    def metric(name: str) -> float:
        with suppress(httpx.TransportError):
            text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=60).text
            return float(re.findall(rf"^{name} (.+)$", text, re.MULTILINE)[0])
        return 0

    def show(title: str) -> None:
        time.sleep(5)
        passes = [time.sleep(0.5) or metric("deskfit_reseat_pass_seconds") for _ in range(20)]
        resident = metric("process_resident_memory_bytes") / 2**20
        print(f"  {title}: a pass takes {statistics.median(passes) * 1000:.1f} ms of CPU, {resident:.0f} MiB resident")

    with stand_in_api(nodes) as (api, kubeconfig):
        command = [DESKFIT, "reseat", "--dry-run", f"--kubeconfig={kubeconfig}", f"--metrics-port={port}"]
        started, process = time.monotonic(), Process(command, kubeconfig.with_name("reseat.log"), outside_any_cluster())
        try:
            api.post("/control", content=events("ADDED", waiting[:1]))
            wait_for(process.output, "its first move", timeout=900)
            print(f"  {nodes} nodes: the first move after {time.monotonic() - started:.1f} s")
            api.post("/control", content=events("DELETED", waiting[:1]) + events("ADDED", running))
            show(f"{len(running)} desktops, and none waits")
            api.post("/control", content=events("ADDED", waiting))
            show(f"{len(waiting)} more wait")
            print(f"    it would move {process.output().count('made anew')} of them in a pass")
        finally:
            process.kill()
