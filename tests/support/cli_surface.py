"""What scripts rely on: each command's options, and the fields and types of its JSON.

Each tests/data/cli-surface-*.json is what `python -m tests.support.cli_surface` printed with that release's code.
"""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.cluster import deployment, pod, profile
from tests.support.files import TOO_MANY, objects, run, write
from tests.support.webhook import GPU, three_zones

_ASKING = [{"name": "main", "image": "desktop", "resources": {"limits": {GPU: "1"}}}]
_CLUSTER = [
    *three_zones(),
    profile("cad", gpu={"minMemory": "24Gi"}),
    pod("running", "studio", "cad", nodeName="large-a", containers=_ASKING),
    pod("waiting", "studio", containers=_ASKING),
    deployment("desk", "studio", "cad"),
]
_MANIFESTS = [
    *objects(TOO_MANY.replace("replicas: 4", "replicas: 9")),
    deployment("desk", "studio", "cad"),
    profile("contradictory", gpu={"models": ["T4"], "minMemory": "48Gi"}),
    deployment("broken", "studio", replicas="three"),
]
_CALLS = (
    "check - --format json",
    "check - --format sarif",
    "explain - --format json",
    "explain pod/waiting -n studio --format json",
    "explain pod/running -n studio --format json",
    "capacity --format json",
    "audit --format json",
    "snapshot",
)


def options():
    commands = re.findall(r"^  ([a-z-]+)  ", run("--help").out.partition("Commands:")[2], re.MULTILINE)
    found = {}
    for command in ("", *commands):
        heads = re.findall(r"^  (-.*?)(?:  |$)", run(*command.split(), "--help").out, re.MULTILINE)
        found[command] = sorted({flag for head in heads for flag in re.findall(r"(?<![\w-])--?[a-z][-a-z]*", head)})
    return found


def outputs(folder):
    cluster = write(folder / "cluster.yaml", _CLUSTER)
    results = {call: run(*call.split(), "--cluster", cluster, stdin=_MANIFESTS) for call in _CALLS}
    return {call: [f"status {result.status}", *sorted(set(_fields(result.report)))] for call, result in results.items()}


def _fields(value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _fields(inner, f"{path}.{key}")
    elif isinstance(value, list):
        yield f"{path}: list"
        for item in value:
            yield from _fields(item, f"{path}[]")
    else:
        yield f"{path}: {type(value).__name__}"


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        print(json.dumps({"options": options(), "outputs": outputs(Path(scratch))}, indent=1))
