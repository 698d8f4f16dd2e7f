"""Clusters for the tests of explain, capacity and audit."""

import json

import yaml

from tests.support.engine import engine_of, l4, node, profile, thing, workload
from tests.support.files import EXAMPLES, ROOT, run

LABEL = "deskfit.io/profile"


def card(name, zone=None, gpus=1, *, labels=None, taints=("nvidia.com/gpu",), **more):
    """A node of whole L4 cards."""
    return node(name, zone, gpus, labels=l4() | (labels or {}), taints=taints, **more)


def whole_card(name="cad", **spec):
    return profile(name, gpu={"minMemory": "24Gi"}, **spec)


def desktop(name, on, of, *, owner=None, labels=None, namespace="default", engine=None):
    """A running Pod as the webhook admits it under the profile `of`. `owner` is a Deployment's name and revision."""
    manifest = workload(kind="Pod", name=name, gpus=0, labels={LABEL: of["metadata"]["name"], **(labels or {})})
    if owner:
        manifest["metadata"]["labels"] |= {"app": owner[0], "pod-template-hash": owner[1]}
        manifest["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "-".join(owner), "controller": True}]
    pod = (engine or engine_of(of)).render(manifest, namespace).pod
    return {**pod, "spec": {**pod["spec"], "nodeName": on}}


def on_cluster(objects, *arguments):
    """Runs a command on these objects as its cluster file."""
    return run(*arguments, "--cluster", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def as_json(objects, *arguments):
    result = on_cluster(objects, *arguments, "--format", "json")
    assert result.out, result.err
    return result.report


def busy_example():
    """The example fleet and the starter profiles, with desktops running and one node cordoned."""
    profiles = {path.stem: yaml.safe_load(path.read_text()) for path in (ROOT / "policies").glob("*.yaml")}
    nodes = yaml.safe_load((EXAMPLES / "fleet.yaml").read_text())["items"]
    engine = engine_of(*nodes, *profiles.values())
    running = {
        "cad": {"l4-a": 4, "l4-b": 2, "l40s-a": 1, "l4-c": 1},
        "video": {"l40s-a": 1, "l40s-b": 3},
        "office": {"t4-shared-b": 6, "t4-shared-c": 3},
        "ai-workbench": {"h100-mig-a": 4},
    }
    pods = [
        desktop(f"{name}-{on}-{index}", on, profiles[name], engine=engine)
        for name, homes in running.items()
        for on, count in homes.items()
        for index in range(count)
    ]
    nodes = [
        {**one, "spec": {**one["spec"], "unschedulable": True}} if one["metadata"]["name"] == "l40s-c" else one
        for one in nodes
    ]
    return [*nodes, *profiles.values(), *pods, thing("ResourceQuotaList", ""), thing("LimitRangeList", "")]
