"""What one namespace's stuck pods cost the simultaneous logins of another."""

import asyncio
import os
import time
from pathlib import Path

from bench import desktops, reviews, rush
from bench.clients import Client, Summary, flood
from bench.fleet import Json
from bench.stage import Stage, metric

_LOGINS, _STUCK, _RUNS = 300, 2000, 3


def _cpu_seconds(stage: Stage) -> float:
    fields = Path(f"/proc/{stage.server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _desktop(stage: Stage) -> Json:
    serial = next(reviews.SERIALS)
    return desktops.pod(serial % (stage.nodes // desktops.NODES_PER_DESKTOP), serial)


def _logins(stage: Stage, title: str) -> None:
    for _ in range(_RUNS):
        pods = [_desktop(stage) for _ in range(_LOGINS)]
        bodies = iter([(reviews.review(pod), True) for pod in pods])
        before, busy = _cpu_seconds(stage), metric(stage.server, 'errors_total{cause="overload"}')
        times, refused = asyncio.run(flood(stage.urls["mutate"], stage.trust, bodies, _LOGINS, 60))
        seconds, busy = _cpu_seconds(stage) - before, metric(stage.server, 'errors_total{cause="overload"}') - busy
        print(
            f"  {title}: {seconds:.2f} s of CPU, {refused} refused, {busy:.0f} given the default; {Summary.of(times)}"
        )
        stage.stream("ADDED", pods)  # so that they give up their seats
        stage.stream("DELETED", pods)
        time.sleep(2)


def _stuck(stage: Stage) -> list[Json]:
    """Desktops that all differ, and that ask for more CPUs than any node has."""
    client, pods = Client(stage.urls["mutate"], stage.trust), [_desktop(stage) for _ in range(_STUCK)]
    for pod in pods:
        pod["metadata"]["namespace"] = "team-0"
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "1000"
        del pod["spec"]["volumes"]
    return [rush.settled(rush.admitted(pod, client.ask(reviews.review(pod, dry_run=True))[1]), None) for pod in pods]


def run(stage: Stage) -> None:
    stuck = _stuck(stage)
    _logins(stage, f"{_LOGINS} logins at once")
    stage.stream("ADDED", stuck)
    stage.await_pods(len(stuck))
    _logins(stage, f"the same beside {_STUCK} stuck pods")
    stage.stream("DELETED", stuck)
    stage.await_pods()
