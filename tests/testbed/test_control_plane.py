"""The testbed itself: other tests are only as good as this cluster is real."""

import subprocess
import sys
from pathlib import Path

from testbed import wait_for
from testbed.chart import ROOT
from tests.support.cluster import cpu_node, deployment


def test_a_deployment_is_scheduled_runs_and_rolls_out_across_an_api_server_restart(plane, namespace):
    def running_revisions():
        pods = plane.list("Pod", namespace, fields="status.phase=Running,spec.nodeName=worker")
        return [pod["metadata"].get("annotations", {}).get("revision") for pod in pods]

    plane.add_nodes([cpu_node("worker")])
    plane.create(deployment("web", namespace, replicas=2))
    wait_for(lambda: running_revisions() == [None, None])

    plane.restart_api_server()
    plane.patch(
        "Deployment", "web", {"spec": {"template": {"metadata": {"annotations": {"revision": "2"}}}}}, namespace
    )

    assert wait_for(lambda: running_revisions() == ["2", "2"])


def test_children_die_with_a_parent_that_is_killed(tmp_path):
    script = (
        "import os, pathlib, sys; from testbed.processes import Process\n"
        "sleeper = 'import time; print(1, flush=True); time.sleep(600)'\n"
        "child = Process([sys.executable, '-c', sleeper], pathlib.Path(sys.argv[1]))\n"
        "child.wait_until(child.output); print(child.pid, flush=True); os.kill(os.getpid(), 9)"
    )
    parent = subprocess.run([sys.executable, "-c", script, tmp_path / "log"], cwd=ROOT, capture_output=True, text=True)

    def ended():
        try:
            return "zombie" in Path(f"/proc/{int(parent.stdout)}/status").read_text()
        except OSError:
            return True

    assert wait_for(ended)
