"""The inputs on which two versions are compared: every recorded case, and seeded clusters."""

import json
import random
from contextlib import suppress
from typing import NamedTuple

import deskfit
from deskfit.model.names import PROFILE_LABEL
from tests.devices.builders import DEVICE_KINDS
from tests.devices.scenarios import draw_with_claims
from tests.differential import rush_cases
from tests.support import scenarios
from tests.support.cases import CASES
from tests.support.engine import EVERY_KIND, thing
from tests.support.seats import refused_by_scheduler

_GROUPS = {
    "StorageClass": "storage.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
    "PriorityClass": "scheduling.k8s.io/v1",
}


class Input(NamedTuple):
    """Objects are given as a list, or as the path of a file."""

    name: str
    cluster: object
    manifests: object
    base: object = None
    question: tuple = ()  # the options of `plan`
    namespace: str | None = None


def every_input(seeds):
    yield from _recorded()
    for seed in seeds:
        yield _of_scenario(f"seed/{seed}", scenarios.draw(seed), EVERY_KIND)
        yield _of_scenario(f"claims-seed/{seed}", draw_with_claims(seed), DEVICE_KINDS)
        yield _rush(seed)


def _recorded():
    for folder in sorted(path.parent for path in CASES.glob("*/*/expect.yaml")):
        base = folder / "base.yaml"
        name = str(folder.relative_to(CASES))
        yield Input(name, folder / "cluster.yaml", folder / "manifest.yaml", base if base.exists() else None)
    for stem, listed in (("placement", EVERY_KIND), ("reports", EVERY_KIND), ("claims", DEVICE_KINDS)):
        for case in map(json.loads, (CASES / f"{stem}.jsonl").read_text().splitlines()):
            yield Input(f"{stem}/{case['id']}", [*case["cluster"], *_empty_lists(listed)], [case["workload"]])


def _empty_lists(kinds):
    """Marks these kinds as listed in full."""
    versions = {kind: "v1" if kind in EVERY_KIND else "resource.k8s.io/v1" for kind in kinds} | _GROUPS
    return [thing(f"{kind}List", "", versions[kind], items=[]) for kind in kinds]


def _of_scenario(name, scenario, listed):
    cluster = [*scenario.cluster, *scenarios.PROFILES, *_empty_lists(listed)]
    base = [scenario.workload] if scenario.update else None
    return Input(name, cluster, [scenario.update or scenario.workload], base)


def _rush(seed):
    case, rng = rush_cases.draw(seed), random.Random(seed)
    objects = [thing("Namespace", case.namespace), *case.nodes, *case.storage, *rush_cases.PROFILES]
    objects += _empty_lists(EVERY_KIND)
    for manifest in case.running:
        for ordinal in range(manifest["spec"].get("replicas", 1)):
            with suppress(deskfit.InputError):
                objects.append(_started(deskfit.Cluster.from_objects(objects), manifest, ordinal, rng))
        objects += [manifest] if manifest["kind"] != "Pod" else []
    question = [f"--want={name}={count}" for name, count in case.want.items()]
    question += [f"--add={name}={count}" for name, count in case.add.items()]
    question += [*(f"--lose={nodes}" for nodes in case.lose), *(f"--drain={nodes}" for nodes in case.drain)]
    woken = [{**one, "spec": {**one["spec"], "replicas": rng.randint(1, 3)}} for one in case.sleeping]
    woken += [
        rush_cases.desktop(case.namespace, f"new-{name}", name, "Deployment", count)
        for name, count in case.want.items()
        if count < 3
    ]
    question += ["--waves"] if case.waves else []
    return Input(f"rush/{seed}", [*objects, *case.policies], woken, None, tuple(question), case.namespace)


def _started(cluster, manifest, ordinal, rng):
    """Makes one pod of a workload, on a node that takes it, or Pending. The cases are inputs, so any node will do."""
    pod, kind, name = cluster.render(manifest), manifest["kind"], manifest["metadata"]["name"]
    metadata = pod["metadata"]
    if kind != "Pod":
        owner = f"{name}-{metadata['labels']['pod-template-hash']}" if kind == "Deployment" else name
        reference = {"kind": "ReplicaSet" if kind == "Deployment" else kind, "name": owner, "controller": True}
        metadata |= {"name": f"{name}-{ordinal}", "ownerReferences": [reference]}
    if kind == "StatefulSet":
        pod["spec"]["volumes"] = [{"name": "home", "persistentVolumeClaim": {"claimName": f"home-{name}-{ordinal}"}}]
    labels = {key: value for key, value in metadata["labels"].items() if key != PROFILE_LABEL}
    [explained] = cluster.explain({**pod, "metadata": {**metadata, "labels": labels}})
    nodes = sorted(candidate.node for candidate in explained.attempt.ranking) if explained.attempt else []
    if not nodes or rng.random() < 0.1:
        return refused_by_scheduler(pod)
    return {**pod, "spec": {**pod["spec"], "nodeName": rng.choice(nodes)}}
