"""A profile's verdict on nodes that are not there, or not ready, yet."""

import re
from pathlib import Path

import pytest
import yaml

from deskfit.engine.engine import Engine
from tests.support import cluster
from tests.support.gpu_oracle import sample_nodes

DECLARED, SHARED = map(
    yaml.safe_load,
    re.findall("```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/pools.md").read_text(), re.DOTALL),
)
NODES = {node["metadata"]["name"]: node for node in sample_nodes()}


def node_pool(**fields):
    return {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "gpu"}, **fields}


L4_ONLY = node_pool(spec={"template": {"spec": SHARED["spec"]["template"]["spec"]}})
SLICES = {"sharing": "time-slicing", "models": ["L4"], "minMemory": "6Gi"}


@pytest.mark.parametrize(
    ("source", "gpu", "verdict"),
    [
        pytest.param(DECLARED, {"minMemory": "24Gi", "graphics": True}, "waits", id="a declared pool"),
        pytest.param(DECLARED, {"minMemory": "48Gi"}, "impossible", id="whose cards are too small"),
        pytest.param(DECLARED, {"count": 2}, "impossible", id="or too few"),
        pytest.param(L4_ONLY, {"models": ["L4"], "minMemory": "24Gi", "minDriver": 550}, "waits", id="a NodePool"),
        pytest.param(L4_ONLY, {"models": ["A100"]}, "impossible", id="of another model"),
        pytest.param(node_pool(**SHARED), SLICES, "waits", id="a NodePool that says how it shares"),
        pytest.param(node_pool(**SHARED), SLICES | {"minMemory": "8Gi"}, "impossible", id="too thinly"),
        pytest.param(node_pool(**SHARED), {"models": ["L4"]}, "impossible", id="and has no whole cards"),
        pytest.param(NODES["gke-demo-t4-new-1"], {"models": ["T4"]}, "waits", id="a driver that is starting"),
        pytest.param(NODES["gke-demo-t4-new-1"], {"minMemory": "24Gi"}, "impossible", id="on a small card"),
        pytest.param(NODES["whole-a10-1"], {"count": 2}, "waits", id="a device plugin that is restarting"),
    ],
)
def test_a_desktop_waits_only_for_nodes_that_would_do(source, gpu, verdict):
    engine = Engine()
    for obj in (cluster.cpu_node("cpu"), source, cluster.profile("cad", gpu=gpu)):
        engine.put(obj)
    engine.blind = None
    assert engine.judge(cluster.deployment("desk", "studio", "cad")).verdict == verdict
