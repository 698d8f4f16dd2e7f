"""Seeded random clusters and workloads, small and tight enough for every rule to bind now and then."""

import copy
import random
from dataclasses import dataclass

from deskfit.model.names import HOSTNAME, PROFILE_LABEL, REGION, REQUIRED, ZONE
from tests.support import engine as build

RACK = "example.org/rack"
KEYS = (HOSTNAME, HOSTNAME, ZONE, ZONE, RACK, REGION)
PASSING = ("node.kubernetes.io/not-ready", "node.kubernetes.io/memory-pressure", "readiness.k8s.io/driver")
PROFILES = [
    build.profile(
        f"{level}-{mode}-{across}",
        gpu={"minMemory": size},
        ha={"level": level, "mode": mode, "acrossRevisions": across},
    )
    for level, size in (("host", "16Gi"), ("zone", "24Gi"))
    for mode in ("required", "balanced")
    for across in ("preferred", "required")
]
PRIORITY = build.thing("PriorityClass", "urgent", "scheduling.k8s.io/v1", value=1000)


@dataclass
class Scenario:
    namespace: str
    cluster: list  # namespaces, nodes, volumes, claims, pods and quotas, in an order in which they can be created
    workload: dict
    update: dict | None  # the workload's next manifest
    features: set


def draw(seed, *, most_nodes=7, most_replicas=6, extras=True):
    """Without `extras`, only what the scheduler's node and pod filters decide."""
    rng = random.Random(seed)
    namespace, features = f"s{seed}", set()

    def chance(feature, share):
        if hit := rng.random() < share:
            features.add(feature)
        return hit

    nodes = [_node(rng, f"s{seed}-n{index}", chance) for index in range(rng.randint(2, most_nodes))]
    spaces = [
        build.thing("Namespace", namespace),
        build.thing("Namespace", f"{namespace}-b", metadata={"labels": {"team": "b"}}),
    ]
    pods = [_neighbour(rng, f"p{index}", nodes, namespace) for index in range(rng.choice((0, 0, 1, 2, 3, 4)))]
    kinds = ["Deployment"] * 6 + ["StatefulSet"] * 3 + (["DaemonSet", "Job", "Pod"] if extras else [])
    kind, replicas = rng.choice(kinds), rng.choice((1, 2, 2, 3, 3, 3, 4, rng.randint(1, most_replicas)))
    features.add(kind)
    labels = {"tier": "gpu"}
    if extras and chance("profile", 0.2):
        labels[PROFILE_LABEL] = rng.choice(PROFILES)["metadata"]["name"]
    spec = _pod_spec(rng, chance, few_rules=PROFILE_LABEL in labels)
    outer = _strategy(rng, kind)
    others = []
    if extras and chance("volume", 0.35 if kind == "StatefulSet" else 0.15):
        others += _volumes(rng, kind, replicas, nodes, namespace, spec, outer)
    if extras and chance("quota", 0.2):
        key = rng.choice(("pods", f"requests.{build.GPU}"))
        others.append(build.quota({key: str(max(1, replicas + rng.randint(-1, 2)))}, namespace=namespace))
    if extras and chance("priority", 0.08):
        spec["priorityClassName"] = PRIORITY["metadata"]["name"]
    if kind == "Job":
        spec["restartPolicy"] = "Never"
    workload = build.workload(replicas, kind=kind, labels=labels, outer=outer)
    workload["metadata"]["namespace"] = namespace
    template_of(workload)["spec"] = spec
    update = _update(rng, workload, chance) if kind not in ("Job", "Pod") else None
    return Scenario(namespace, [*spaces, *nodes, *pods, *others], workload, update, features)


def template_of(workload):
    return workload if workload["kind"] == "Pod" else workload["spec"]["template"]


def _node(rng, name, chance):
    zone = rng.choice("aabbc") if rng.random() < 0.92 else None
    labels = {RACK: f"r{rng.randint(1, 3)}", "pool": rng.choice("xxy")}
    if zone:
        labels[REGION] = "west" if zone == "c" else "east"
    gpus = rng.choice((0, 1, 1, 1, 2, 2, 4))
    if gpus:
        labels |= rng.choice((build.l4(), build.l4(), build.l4("15360", "Tesla-T4")))
    taints = [build.GPU] if gpus and rng.random() < 0.3 else []
    if rng.random() < 0.07:
        taints.append(("dedicated", rng.choice(("NoSchedule", "NoExecute", "PreferNoSchedule"))))
    if chance("passing taint", 0.07):
        taints.append(rng.choice(PASSING))
    cpu = rng.choice(("4", "7910m", "16"))
    return build.node(name, zone, gpus, labels=labels, taints=taints, cordoned=chance("cordon", 0.04), cpu=cpu)


def _neighbour(rng, name, nodes, namespace):
    labels = {"app": rng.choice(("cache", "batch"))} | rng.choice(({}, {"tier": "gpu"}))
    home = rng.choice(nodes)
    has_gpu = build.GPU in home["status"]["allocatable"] and rng.random() < 0.4
    where = rng.choice((namespace, namespace, f"{namespace}-b"))
    pod = build.running(name, home["metadata"]["name"], int(has_gpu), labels=labels, namespace=where)
    container = pod["spec"]["containers"][0]
    container["resources"]["requests"] = {"cpu": rng.choice(("500m", "3"))}
    if rng.random() < 0.15:
        container["ports"] = [{"containerPort": 5900, "hostPort": 5900}]
    if rng.random() < 0.2:
        pod["spec"]["affinity"] = build.apart(rng.choice(KEYS), **rng.choice(({}, {"namespaceSelector": {}})))
    return pod


def _pod_spec(rng, chance, few_rules):
    resources = {
        "limits": {build.GPU: "1"} if rng.random() < 0.8 else {},
        "requests": {"cpu": rng.choice(("0", "1", "3"))},
    }
    spec = build.pod_spec(resources=resources)
    scale = 0.3 if few_rules else 1
    if rng.random() < 0.85:
        spec["tolerations"] = [{"key": build.GPU, "operator": "Exists"}]
    if chance("sidecar", 0.1):
        spec["initContainers"] = [
            {"name": f"init{index}", "image": "example.org/app:1", "resources": {"limits": {"cpu": rng.choice("12")}}}
            | rng.choice(({}, {"restartPolicy": "Always"}))
            for index in range(2)
        ]
    if chance("host port", 0.1):
        spec["containers"][0]["ports"] = [{"containerPort": 5900, "hostPort": 5900}]
    affinity = {}
    if chance("node affinity", 0.2):
        rules = [("pool", "In", "x"), (ZONE, "NotIn", "c"), (ZONE, "Exists"), ("nvidia.com/gpu.memory", "Gt", "16000")]
        affinity |= build.requiring(*([rng.choice(rules)] for _ in range(rng.randint(1, 2))))
    if chance("anti-affinity", 0.5 * scale):
        affinity["podAntiAffinity"] = {
            REQUIRED: [_term(rng, key) for key in dict.fromkeys(rng.choices(KEYS, k=rng.choice((1, 1, 2))))]
        }
    if chance("pod affinity", 0.12 * scale):
        affinity |= build.near(rng.choice(KEYS[1:]), rng.choice(("desk", "desk", "cache")))
    if affinity:
        spec["affinity"] = affinity
    if chance("spread", 0.35 * scale):
        keys = dict.fromkeys(rng.choices(KEYS, k=rng.choice((1, 1, 2))))
        spec["topologySpreadConstraints"] = [_spread(rng, key) for key in keys]
    return spec


def _selector(rng):
    return rng.choice((build.OWN,) * 5 + ({"matchLabels": {"tier": "gpu"}}, {"matchLabels": {"app": "cache"}}))


def _per_revision(rng):
    return {"matchLabelKeys": ["pod-template-hash"]} if rng.random() < 0.25 else {}


def _term(rng, key):
    scope = rng.choice(({},) * 6 + ({"namespaceSelector": {}}, {"namespaceSelector": {"matchLabels": {"team": "b"}}}))
    return build.term(key, _selector(rng), **scope, **_per_revision(rng))


def _spread(rng, key):
    options = ({"nodeTaintsPolicy": "Honor"}, {"nodeAffinityPolicy": "Ignore"}, {"minDomains": 3})
    chosen = {name: value for option in options if rng.random() < 0.25 for name, value in option.items()}
    return build.spread(key, rng.choice((1, 1, 2)), selector=_selector(rng), **chosen, **_per_revision(rng))


def _strategy(rng, kind):
    if kind == "Deployment":
        paces = [build.rolling(*pace) for pace in ((1, 0), (0, 1), (1, 1), ("50%", "50%"))]
        return rng.choice([{}, {}, {}, {"strategy": {"type": "Recreate"}}, *paces])
    if kind == "DaemonSet":
        return rng.choice(({}, {"updateStrategy": build.rolling()["strategy"]}))
    return {"podManagementPolicy": rng.choice(("OrderedReady", "Parallel"))} if kind == "StatefulSet" else {}


def _volumes(rng, kind, replicas, nodes, namespace, spec, outer):
    def somewhere():
        labels = rng.choice(nodes)["metadata"]["labels"]
        key = ZONE if ZONE in labels and rng.random() < 0.7 else HOSTNAME
        return key, labels[key]

    if kind != "StatefulSet":
        spec["volumes"] = build.mounting("home")
        mode = rng.choice(("ReadWriteOnce",) * 4 + ("ReadWriteOncePod",))
        return build.bound_claim("home", *somewhere(), namespace, [mode])
    made = [build.bound_claim(f"home-desk-{ordinal}", *somewhere(), namespace) for ordinal in range(replicas + 2)]
    wanted = {key: value for key, value in made[0][1]["spec"].items() if key != "volumeName"}
    outer["volumeClaimTemplates"] = [{"metadata": {"name": "home"}, "spec": wanted}]
    return [obj for pair in made for obj in pair]


def _update(rng, workload, chance):
    update = copy.deepcopy(workload)
    template = template_of(update)
    if "replicas" in update["spec"] and chance("scale-up", 0.15):
        update["spec"]["replicas"] += rng.randint(1, 2)
        return update
    template["metadata"]["annotations"] = {"revision": "2"}
    if chance("changed shape", 0.4):
        spec = template["spec"]
        change = rng.choice(("cpu", "cpu", "drop rules", "add rule", "move"))
        if change == "cpu":
            spec["containers"][0]["resources"]["requests"]["cpu"] = rng.choice(("500m", "2", "3500m"))
        elif change == "drop rules":
            spec.pop("affinity", None)
        elif change == "add rule":
            spec["affinity"] = spec.get("affinity", {}) | build.apart(rng.choice(KEYS))
        else:
            spec["nodeSelector"] = {"pool": "x"}
    return update
