"""The made-up desktop service that histories play on: its nodes, profiles, workloads and storage.

Which GPU suits which profile is written down here, so that deskfit's choice is checked against something else.
"""

from deskfit.model.names import HOSTNAME, PROFILE_LABEL, ZONE
from tests.devices import builders
from tests.support.engine import thing

NAMESPACE = "desks"
ZONES = "abc"
DRIVER = "disk.example.org"
MODEL = "example.org/model"
GPU = "nvidia.com/gpu"
SMALL_SLICE, LARGE_SLICE = "nvidia.com/mig-1g.10gb", "nvidia.com/mig-2g.20gb"


def _card(product, memory, count, replicas=1, sharing="none", resource="gpu"):
    values = {"product": product, "memory": memory, "count": count, "replicas": replicas, "sharing-strategy": sharing}
    return {f"nvidia.com/{resource}.{key}": str(value) for key, value in values.items()}


def _sliced(slices):
    labels = _card("NVIDIA-H100-80GB-HBM3", 81559, 1, replicas=0) | {"nvidia.com/mig.strategy": "mixed"}
    for resource, memory in ((SMALL_SLICE, 9984), (LARGE_SLICE, 20096)):
        name = resource.removeprefix("nvidia.com/")
        if resource in slices:
            product = f"NVIDIA-H100-80GB-HBM3-MIG-{name.removeprefix('mig-')}"
            labels |= _card(product, memory, slices[resource], resource=name)
    return labels, slices


# Each model of node: its labels, and what it offers.
MODELS = {
    "l4": (_card("NVIDIA-L4", 23034, 2), {GPU: 2}),
    "a10": (_card("NVIDIA-A10", 23028, 1), {GPU: 1}),
    "t4": (_card("Tesla-T4-SHARED", 15360, 1, 2, "time-slicing"), {GPU: 2}),
    "t4-renamed": (_card("Tesla-T4", 15360, 1, 2, "time-slicing"), {f"{GPU}.shared": 2}),
    "mig-mixed": _sliced({SMALL_SLICE: 1, LARGE_SLICE: 1}),
    "mig-large": _sliced({LARGE_SLICE: 2}),
    "cpu": ({}, {}),
    "dra-l4": ({}, {}),
    "dra-a10": ({}, {}),
}
# The cards that nodes publish through DRA. The oracle counts them as the resource CLAIMED.
CARDS = {"dra-l4": [("NVIDIA L4", "23034Mi")] * 2, "dra-a10": [("NVIDIA A10", "23028Mi")]}
CLAIMED = "example.org/claimed"
CLASS_QUOTA = f"{builders.NVIDIA}.deviceclass.resource.k8s.io/devices"
POOL, HIGH = "example.org/pool", "high"
_LARGE_SLICES = {("mig-mixed", LARGE_SLICE), ("mig-large", LARGE_SLICE)}
# Each `gpu` section, with the models and resources that meet it.
TIERS = [
    ({"models": ["L4"]}, {("l4", GPU)}),
    ({"models": ["A10"]}, {("a10", GPU)}),
    ({"minMemory": "20Gi"}, {("l4", GPU), ("a10", GPU)}),
    ({"models": ["T4"], "sharing": "time-slicing"}, {("t4", GPU), ("t4-renamed", f"{GPU}.shared")}),
    ({"sharing": "mig", "minMemory": "10Gi"}, {("mig-mixed", SMALL_SLICE), *_LARGE_SLICES}),
    ({"sharing": "mig", "minMemory": "20Gi"}, _LARGE_SLICES),
    ({"allocation": "dra", "models": ["L4"]}, {("dra-l4", CLAIMED)}),
    ({"allocation": "dra", "models": ["A10"]}, {("dra-a10", CLAIMED)}),
    ({"allocation": "dra", "minMemory": "20Gi"}, {("dra-l4", CLAIMED), ("dra-a10", CLAIMED)}),
]
_HA = [None, None, {"level": "host"}, {"level": "zone"}, {"level": "host", "groupBy": "profile"}]
_HA += [{"level": "zone", "mode": "balanced"}, {"level": "host", "mode": "preferred"}]

FIXTURES = [
    thing("Namespace", NAMESPACE),
    thing("CSIDriver", DRIVER, "storage.k8s.io/v1", spec={"attachRequired": True}),
    thing("StorageClass", "disk", "storage.k8s.io/v1", provisioner=DRIVER, volumeBindingMode="WaitForFirstConsumer"),
    thing("PriorityClass", HIGH, "scheduling.k8s.io/v1", value=100),
    *(builders.CLASSES if builders.HAS_DRA else ()),
]
AGENT = thing(
    "DaemonSet",
    "agent",
    "apps/v1",
    NAMESPACE,
    spec={
        "selector": {"matchLabels": {"app": "agent"}},
        "template": {
            "metadata": {"labels": {"app": "agent"}},
            "spec": {
                "priorityClassName": "system-node-critical",
                "tolerations": [{"operator": "Exists"}],
                "affinity": {
                    "nodeAffinity": {
                        "requiredDuringSchedulingIgnoredDuringExecution": {
                            "nodeSelectorTerms": [{"matchExpressions": [{"key": MODEL, "operator": "Exists"}]}]
                        }
                    }
                },
                "containers": [{"name": "agent", "image": "agent", "resources": {"requests": {"cpu": "2"}}}],
            },
        },
    },
)


def seats_of(profile):
    """Each resource that a Pod of this profile may get, with the models of node that suit it. "" is no GPU."""
    fallback = profile["spec"].get("fallback", {})
    for tier in (profile["spec"]["gpu"], *fallback.get("gpus", ())):
        suitable = next(pairs for section, pairs in TIERS if section == tier)
        for resource in sorted({resource for _, resource in suitable}):
            yield resource, {model for model, offered in suitable if offered == resource}
    if fallback.get("cpu"):
        yield "", {"cpu"}


def models_for(claim_template):
    """The models of node whose cards a template selects, going by the names in it."""
    named = {
        model for model, [(product, _), *_] in CARDS.items() if repr(product.replace(" ", "-")) in str(claim_template)
    }
    return named or set(CARDS)


def draw_quota(random, models):
    """Plain, scoped to the high priority, or by DeviceClass."""
    names = sorted({f"requests.{name}" for model in models for name in MODELS[model][1]})
    names += [CLASS_QUOTA] * 2 * any(model in CARDS for model in models)
    hard = {name: random.randint(1, 3) for name in random.sample(names, min(len(names), random.randint(1, 2)))}
    if random.random() < 0.7:
        return thing("ResourceQuota", "team", namespace=NAMESPACE, spec={"hard": hard})
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": [HIGH]}]}
    hard = {random.choice(["pods", f"requests.{GPU}"]): random.randint(0, 3)}
    return thing("ResourceQuota", "team", namespace=NAMESPACE, spec={"hard": hard, "scopeSelector": scope})


def draw_pool(random):
    model = random.choice(["l4", "a10", "t4-renamed"])
    labels, offered = MODELS[model]
    spec = {
        "labels": labels | {MODEL: model, POOL: "pool"},
        "allocatable": offered | {"cpu": "16", "memory": "128Gi"},
        "taints": [{"key": GPU, "value": "present", "effect": "NoSchedule"}],
        "zones": random.sample(ZONES, random.randint(1, 2)),
        "maxNodes": random.randint(1, 2),
    }
    return thing("DesktopPool", "pool", "deskfit.io/v1alpha1", spec=spec)


def node_of_pool(pool, name, zone):
    spec = pool["spec"]
    metadata = {"labels": spec["labels"] | {HOSTNAME: name, ZONE: zone}}
    capacity = {"pods": "110"} | {key: str(amount) for key, amount in spec["allocatable"].items()}
    return thing("Node", name, metadata=metadata, spec={"taints": spec["taints"]}, status={"capacity": capacity})


def draw_node(random, name, models):
    """A Node, after what its drivers publish."""
    model = random.choice(models)
    gpu_labels, offered = MODELS[model]
    labels = {HOSTNAME: name, ZONE: random.choice(ZONES), MODEL: model, **gpu_labels}
    capacity = {"cpu": random.choice(["8", "16"]), "memory": "128Gi", "pods": "110"}
    capacity |= {resource: str(count) for resource, count in offered.items()}
    taints = [{"key": GPU, "value": "present", "effect": "NoSchedule"}] if model != "cpu" else []
    node = thing("Node", name, metadata={"labels": labels}, spec={"taints": taints}, status={"capacity": capacity})
    driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": random.choice([1, 2, 8, 8])}}
    slices = [builders.resource_slice(name, list(map(builders.gpu, CARDS[model])), name=name)] if model in CARDS else []
    return [thing("CSINode", name, "storage.k8s.io/v1", spec={"drivers": [driver]}), *slices, node]


def draw_profile(random, name, models):
    """Mostly of GPUs that the fleet has."""
    every = [section for section, _ in TIERS if builders.HAS_DRA or "allocation" not in section]
    offered = [section for section, pairs in TIERS if any(model in models for model, _ in pairs)]
    spec = {"gpu": random.choice(offered if random.random() < 0.9 else every)}
    if random.random() < 0.5:
        others = [section for section in offered if section != spec["gpu"]]
        others = others if len(others) > 1 else [section for section in every if section != spec["gpu"]]
        spec["fallback"] = {"gpus": random.sample(others, random.randint(1, 2)), "cpu": random.random() < 0.3}
    if ha := random.choice(_HA):
        spec["ha"] = ha
    return thing("DesktopProfile", name, "deskfit.io/v1alpha1", spec=spec)


def draw_workload(random, name, profile, is_high=False):
    """The workload last, after the claim that it needs."""
    container = {"name": "desktop", "image": "desktop:0", "resources": {"requests": {"cpu": draw_cpu(random)}}}
    template = {"metadata": {"labels": {"app": name, PROFILE_LABEL: profile}}, "spec": {"containers": [container]}}
    template["spec"] |= {"priorityClassName": HIGH} if is_high else {}
    spec = {"replicas": random.randint(1, 3), "selector": {"matchLabels": {"app": name}}, "template": template}
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "disk",
        "resources": {"requests": {"storage": "1Gi"}},
    }
    style = random.choice(["desktop", "desktop", "pool", "pool", "ordinals"])
    if style == "ordinals":
        spec["serviceName"], spec["podManagementPolicy"] = name, random.choice(["OrderedReady", "Parallel"])
        spec["volumeClaimTemplates"] = [{"metadata": {"name": "home"}, "spec": claim}]
        return [thing("StatefulSet", name, "apps/v1", NAMESPACE, spec=spec)]
    one_by_one = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    spec["strategy"] = random.choice([{}, one_by_one, {"type": "Recreate"}])
    needed = []
    if style == "desktop":
        spec["replicas"] = 1
        template["spec"]["volumes"] = [{"name": "home", "persistentVolumeClaim": {"claimName": name}}]
        needed = [thing("PersistentVolumeClaim", name, namespace=NAMESPACE, spec=claim)]
    return [*needed, thing("Deployment", name, "apps/v1", NAMESPACE, spec=spec)]


def draw_cpu(random):
    """With the agent beside it, 7 needs a large node, and 15 fits on none."""
    return random.choices(["1", "2", "4", "7", "15"], [8, 4, 3, 2, 1])[0]


def volume_for(claim, zone):
    """What the storage driver makes."""
    metadata = claim["metadata"]
    in_zone = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    spec = {
        "accessModes": claim["spec"]["accessModes"],
        "capacity": claim["spec"]["resources"]["requests"],
        "storageClassName": "disk",
        "csi": {"driver": DRIVER, "volumeHandle": metadata["uid"]},
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
    }
    return thing("PersistentVolume", metadata["uid"], spec=spec)
