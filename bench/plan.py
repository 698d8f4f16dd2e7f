"""`deskfit plan` for 2,000 desktops of 10 profiles on 1,000 nodes, against loading that cluster. Whole processes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import deskfit
from bench import fleet, rush
from bench.fleet import Json
from bench.processes import LOAD, Cost, cost_of, write_list
from deskfit.model.names import PROFILE_LABEL, ZONE
from testbed.server import DESKFIT

NODES, DESKTOPS = 1000, 2000
_GPUS = [
    {"minMemory": "16Gi"},
    {"minMemory": "24Gi"},
    {"minMemory": "24Gi", "preferredModels": ["L40S"]},
    {"minMemory": "48Gi"},
    {"models": ["T4"]},
    {"models": ["L4", "A10"]},
    {"models": ["A10"]},
    {"models": ["L4"]},
    {"minMemory": "24Gi", "count": 2},
    {"minMemory": "16Gi"},
]
_EXTRAS = {
    1: {"ha": {"level": "zone"}},
    2: {"ha": {"level": "host"}},
    6: {"fallback": {"gpus": [{"models": ["T4"]}]}},
    7: {"fallback": {"cpu": True}},
    9: {"ha": {"level": "zone", "mode": "balanced", "groupBy": "profile"}},
}


def _object(api_version: str, kind: str, name: str, spec: Json, **metadata: object) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def profiles() -> Iterator[Json]:
    for index, gpu in enumerate(_GPUS):
        resources = {"requests": {"cpu": 1 + index % 4, "memory": f"{4 + 2 * index}Gi"}}
        spec = {"gpu": gpu, "resources": resources, **_EXTRAS.get(index, {})}
        yield _object("deskfit.io/v1alpha1", "DesktopProfile", f"profile-{index}", spec)


def home_volume(number: int, zone: str) -> Iterator[Json]:
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    yield _object(
        "v1", "PersistentVolume", f"home-{number}", {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    )
    yield _object(
        "v1", "PersistentVolumeClaim", f"home-{number}", {"volumeName": f"home-{number}"}, namespace="default"
    )


def desktop(number: int, replicas: int, profile: int | None = None) -> Json:
    profile = number % len(_GPUS) if profile is None else profile
    labels = {"app": f"desk-{number}", PROFILE_LABEL: f"profile-{profile}"}
    volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": f"home-{number}"}}]
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "desktop"}], "volumes": volumes}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": labels["app"]}}, "template": template}
    return _object("apps/v1", "Deployment", f"desk-{number}", spec, namespace="default")


def owned(pod: Json, number: int) -> Json:
    name = f"desk-{number}-{pod['metadata']['labels']['pod-template-hash']}"
    owners = [{"kind": "ReplicaSet", "name": name, "controller": True}]
    return pod | {"metadata": pod["metadata"] | {"name": f"{name}-0", "ownerReferences": owners}}


def _running(nodes: list[Json]) -> Iterator[Json]:
    """The desktops as the webhook admits them, dealt out over the GPU nodes, each with a home in its node's zone."""
    cluster = deskfit.Cluster.from_objects([*nodes, *profiles()])
    homes = [node["metadata"] for node in nodes if fleet.GPU in node["status"]["allocatable"]]
    for number in range(DESKTOPS):
        workload, home = desktop(number, 1), homes[number % len(homes)]
        yield from (workload, rush.settled(owned(cluster.render(workload), number), home["name"]))
        yield from home_volume(number, home["labels"][ZONE])


def questions(folder: Path) -> dict[str, tuple[Path, list[str | Path]]]:
    """Each with its cluster file."""
    nodes = [fleet.node(index) for index in range(NODES)]
    pods = [fleet.pod(index, NODES) for index in range(NODES * fleet.PODS_PER_NODE)]
    common = [*fleet.namespaces(), *nodes, *pods, *profiles()]
    homes = [obj for number in range(DESKTOPS) for obj in home_volume(number, f"zone-{'abc'[number % 3]}")]
    idle = write_list(folder / "idle.json", [*common, *homes])
    # The desktops take the cards that other pods hold in the idle cluster.
    others = [obj for obj in common if obj["kind"] != "Pod" or not obj["spec"]["containers"][0]["resources"]["limits"]]
    busy = write_list(folder / "busy.json", [*others, *_running(nodes)])
    sleeping = write_list(folder / "sleeping.json", [desktop(number, 0) for number in range(DESKTOPS)])
    wanted = [f"--want=profile-{index}={DESKTOPS // len(_GPUS)}" for index in range(len(_GPUS))]
    return {
        "2,000 wanted": (idle, [*wanted]),
        "2,000 sleeping Deployments with home volumes": (idle, [sleeping]),
        "2,000 running, and a drain of 50 nodes": (busy, [f"--drain={fleet.BLOCK}=block-3"]),
        "2,000 running, and the loss of a zone with its 10,000 pods": (busy, [f"--lose={ZONE}=zone-a"]),
    }


def run(_nodes: int) -> None:
    with tempfile.TemporaryDirectory(prefix="deskfit-bench-") as name:
        loads: dict[Path, Cost] = {}
        for title, (cluster, arguments) in questions(Path(name)).items():
            if cluster not in loads:
                loads[cluster] = cost_of(*LOAD, cluster, runs=1)
                print(f"  loading {cluster.stat().st_size >> 20} MiB: {loads[cluster].seconds:.1f} s")
            seconds = cost_of(DESKFIT, "plan", *arguments, "--cluster", cluster, runs=1).seconds
            print(f"  {title}: {seconds:.1f} s, {seconds / loads[cluster].seconds:.1f} times the load")
