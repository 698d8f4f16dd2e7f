"""The demo shows what the README says it does, can be tried by hand, and cleans up."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from testbed import tool
from testbed.chart import ROOT
from testbed.processes import Process


@pytest.mark.cluster
def test_the_demo_places_a_pod_denies_a_deployment_and_stays_until_it_is_stopped(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    demo = Process([sys.executable, "-m", "testbed.demo", "--keep"], tmp_path / "log")
    try:
        demo.wait_until(lambda: "kubectl get pods" in demo.output())
        kubeconfig = Path(re.search(r"KUBECONFIG=(.*)", demo.output())[1])
        kubectl = [tool("kubectl"), "--kubeconfig", kubeconfig, "--cache-dir", tmp_path]
        by_hand = subprocess.run([*kubectl, "apply", "-f", "examples/good/"], capture_output=True, text=True)
    finally:
        status = demo.terminate()

    assert "nvidia.com/gpu: 1" in demo.output()
    assert re.search(r"Where the scheduler put it\s+NAME.*\n.*NVIDIA-", demo.output())
    assert "only 3 of 4 replicas can ever be placed" in demo.output()
    assert by_hand.returncode == 0, by_hand.stderr
    assert status == 0
    assert not kubeconfig.parent.exists()
