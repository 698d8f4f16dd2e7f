"""On seeded pods, deskfit must refuse what the real API server refuses, and foresee the Pod that it admits."""

import os
import random

import pytest
import yaml

from deskfit.apiserver.preparation import prepare
from deskfit.model.pods import parse_pod
from deskfit.model.policies import ALLOWED_TOLERATIONS, DEFAULT_TOLERATIONS, NODE_SELECTOR
from deskfit.model.workloads import parse_workload
from testbed import ControlPlane, Refused, serve
from tests.support.engine import GPU, engine_of, profile, thing, workload

NAMESPACES = 24
PODS = int(os.environ.get("DESKFIT_RANDOM_CASES", 480)) // NAMESPACES
AMOUNTS = {"cpu": ["0", "500m", "1", "2", "4"], "memory": ["1Gi", "2Gi", "8Gi"], GPU: ["1", "1", "1", "2", "500m"]}
PROFILES = [
    profile("sized", resources={"requests": {"cpu": "1", "memory": "2Gi"}, "limits": {"memory": "4Gi"}}),
    profile("classy", priorityClassName="urgent", runtimeClassName="kata"),
]
CLASSES = [
    thing("PriorityClass", "usual", "scheduling.k8s.io/v1", value=10, globalDefault=True),
    thing("PriorityClass", "urgent", "scheduling.k8s.io/v1", value=99, preemptionPolicy="Never"),
    thing(
        "RuntimeClass",
        "kata",
        "node.k8s.io/v1",
        handler="kata",
        overhead={"podFixed": {"cpu": "250m"}},
        scheduling={"nodeSelector": {"runtime": "kata"}, "tolerations": [{"key": "kata", "operator": "Exists"}]},
    ),
]
LIMITS = [
    {"type": "Container", "default": {"cpu": "2"}, "defaultRequest": {"cpu": "500m", "memory": "1Gi"}},
    {"type": "Container", "max": {"memory": "4Gi"}},
    {"type": "Container", "min": {"cpu": "1"}},
    {"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}, "default": {"cpu": "1"}},
    {"type": "Container", "max": {GPU: "1"}, "default": {GPU: "0"}, "defaultRequest": {GPU: "0"}},
    {"type": "Pod", "max": {"memory": "8Gi"}},
    {"type": "Pod", "min": {"cpu": "1"}},
    {"type": "Pod", "maxLimitRequestRatio": {"memory": "2"}},
]
BUILT_IN = ", ".join(
    f'{{"key": "node.kubernetes.io/{key}", "operator": "Exists"}}' for key in ("not-ready", "unreachable")
)
ANNOTATIONS = [
    {NODE_SELECTOR: "team=design, runtime=kata"},
    {DEFAULT_TOLERATIONS: '[{"key": "team", "value": "design", "effect": "NoSchedule"}]'},
    {ALLOWED_TOLERATIONS: f"[{BUILT_IN}]"},
    {ALLOWED_TOLERATIONS: f'[{BUILT_IN}, {{"operator": "Exists", "effect": "NoSchedule"}}]'},
]


def policies(index):
    draw, name = random.Random(index), f"team-{index}"
    annotations = draw.choice(ANNOTATIONS) if index % 3 == 0 else {}
    items = list({item["type"]: item for item in draw.sample(LIMITS, draw.choice([0, 1, 1, 2]))}.values())
    ranges = [thing("LimitRange", "sizes", namespace=name, spec={"limits": items})] if items else []
    return [thing("Namespace", name, metadata={"annotations": annotations}), *ranges]


def draw_resources(draw, names):
    resources = {"requests": {}, "limits": {}}
    for name in names:
        sides = draw.choice([(), (), ("requests",), ("limits",), ("requests", "limits")])
        amounts = [draw.choice(AMOUNTS[name]) for _ in sides]
        for side, amount in zip(sides, sorted(amounts, key=AMOUNTS[name].index), strict=True):
            resources[side][name] = amount
    return {side: amounts for side, amounts in resources.items() if amounts}


def draw_workload(draw, namespace):
    def container(name, **more):
        names = ["cpu", "memory", *([GPU] if draw.random() < 0.15 else [])]
        return {"name": name, "image": "desktop", "resources": draw_resources(draw, names), **more}

    spec = {"containers": [container(f"c{index}") for index in range(draw.randint(1, 2))]}
    for chance, field, value in (
        (0.2, "initContainers", [container("init", **draw.choice([{}, {"restartPolicy": "Always"}]))]),
        (0.25, "resources", draw_resources(draw, ["cpu", "memory"])),
        (0.15, "runtimeClassName", "kata"),
        (0.15, "nodeSelector", draw.choice([{"runtime": "runc"}, {"team": "design"}, {"team": "sales"}])),
        (0.15, "priorityClassName", "urgent"),
        (0.04, "priority", 99),
        (0.04, "preemptionPolicy", "Never"),
        (0.04, "overhead", {"cpu": "250m"}),
    ):
        if draw.random() < chance and value:
            spec[field] = value
    name = draw.choice([None, "sized", "sized", "classy"])
    manifest = workload(labels={"deskfit.io/profile": name} if name else None, **spec)
    manifest["metadata"]["namespace"] = namespace
    return manifest


@pytest.fixture(scope="module")
def plane():
    flags = ["--enable-admission-plugins=PodNodeSelector,PodTolerationRestriction"]
    with ControlPlane(kubelet=False, controllers=False, api_server_flags=flags) as control_plane:
        yield control_plane


@pytest.fixture(scope="module")
def engine(plane):
    objects = [*CLASSES, *(obj for index in range(NAMESPACES) for obj in policies(index))]
    for obj in objects:
        plane.create(obj)
    profiles, settings = plane.folder / "profiles.yaml", plane.folder / "settings.yaml"
    profiles.write_text(yaml.safe_dump_all(PROFILES))
    settings.write_text("mode: audit\n")
    with serve(plane, "--profiles", profiles, "--settings", settings):
        yield engine_of(*objects, *PROFILES, pod_node_selector="present", pod_toleration_restriction="present")


def essentials(pod):
    tolerations = {one for one in pod.tolerations if not one.key.startswith("node.kubernetes.io/")}
    return pod.requests, pod.limits, pod.priority, pod.preempts, set(pod.node_selector), tolerations


@pytest.mark.parametrize("index", range(NAMESPACES))
def test_the_api_server_does_as_foreseen(plane, engine, index):
    draw, namespace = random.Random(index), f"team-{index}"
    has_pod_level = int(plane.http.get("/version").json()["minor"]) >= 34
    for _ in range(PODS):
        manifest = draw_workload(draw, namespace)
        template = manifest["spec"]["template"]
        if not has_pod_level:
            template["spec"].pop("resources", None)
        refusals = [one.details for one in engine.judge(manifest).having("error") if one.rule == "pod-refused"]
        pod = thing("Pod", "desk", namespace=namespace, **template)
        try:
            real = parse_pod(plane.create(pod, dry_run=True), namespace)
        except Refused as error:
            assert refusals, (str(error), template)
        else:
            assert not refusals, template
            foreseen = prepare(engine.context(), parse_workload(manifest)).resolved.pod
            assert essentials(foreseen) == essentials(real), template
