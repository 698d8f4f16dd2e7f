"""Nodes that are not there yet."""

from copy import copy

import pytest

from deskfit.model.names import HOSTNAME, PROFILE_LABEL, REQUIRED, ZONE
from deskfit.solver.budget import OutOfBudget, StepBudget
from tests.support.engine import (
    GPU,
    apart,
    bound_claim,
    engine_of,
    expressions,
    l4,
    mounting,
    near,
    node,
    outcome,
    profile,
    rules_of,
    running,
    spread,
    thing,
    workload,
    zones,
)

CPU_NODE = node("cpu", "a", 0)
CAD = profile(gpu={"minMemory": "24Gi"})
LABELLED = {PROFILE_LABEL: "cad"}
STATUS = thing("ConfigMap", "cluster-autoscaler-status", namespace="kube-system")


def pool(most=3, zones="abc", gpus=1, labels=None, **spec):
    declared = {
        "labels": {"pool": "gpu"} | (labels or l4()),
        "allocatable": {GPU: gpus},
        "zones": list(zones),
        "maxNodes": most,
    }
    return thing("DesktopPool", "gpu", "deskfit.io/v1alpha1", spec=declared | spec)


def karpenter(*rules, limits=None, **spec):
    template = {"requirements": expressions(*rules)["matchExpressions"], "nodeClassRef": {"group": "karpenter.k8s.aws"}}
    return thing("NodePool", "gpu", "karpenter.sh/v1", spec={"template": {"spec": template | spec}, "limits": limits})


def member(name, zone):
    return node(name, zone, labels={"pool": "gpu"} | l4())


TAINTED = [{"key": "dedicated", "effect": "NoSchedule"}]
T4_ONLY = ("karpenter.k8s.aws/instance-gpu-name", "In", "t4"), ("karpenter.k8s.aws/instance-gpu-memory", "Lte", "16384")
AWS = "karpenter.k8s.aws/instance-"
G6, TYPE = (f"{AWS}family", "In", "g6"), "node.kubernetes.io/instance-type"
EBS_ZONE = "topology.ebs.csi.aws.com/zone"


def shared(node_pool, replicas="4"):
    node_pool["spec"]["template"]["metadata"] = {"labels": {"nvidia.com/gpu.replicas": replicas}}
    return node_pool


def sliced_member(slices):
    return node("m", gpus=slices, labels={"karpenter.sh/nodepool": "gpu", f"{AWS}gpu-count": "1"})


def azure(*rules):
    return karpenter(*rules, nodeClassRef={"group": "karpenter.azure.com"})


CASES = {
    "a pool at zero": ([pool()], workload(3, labels=LABELLED), "waits"),
    "past its largest size": ([pool()], workload(4, labels=LABELLED), "impossible"),
    "its members are not counted twice": ([pool(), member("m", "a")], workload(4), "impossible"),
    "fixed nodes add to it": ([pool(), node("n", "a")], workload(4), "waits"),
    "several pods on each node": ([pool(gpus=4)], workload(12), "waits"),
    "but not when they keep apart": ([pool(gpus=4)], workload(4, affinity=apart(HOSTNAME)), "impossible"),
    "nor more on one node than it holds": ([pool(gpus=2)], workload(3, affinity=near(HOSTNAME, "desk")), "impossible"),
    "as many zones as replicas": ([pool(9)], workload(3, affinity=apart(ZONE)), "waits"),
    "too few zones": ([pool(9), member("m", "a")], workload(4, affinity=apart(ZONE)), "impossible"),
    "too few nodes for its zones": ([pool(2, gpus=4)], workload(3, affinity=apart(ZONE)), "impossible"),
    "members may move to other zones": (
        [pool(2), member("m1", "a"), member("m2", "a")],
        workload(2, affinity=apart(ZONE)),
        "waits",
    ),
    "a spread over new zones": ([pool(9)], workload(9, topologySpreadConstraints=[spread(minDomains=3)]), "waits"),
    "a fixed zone with no room caps a spread": (
        [pool(9, "bc")],
        workload(3, topologySpreadConstraints=[spread()]),
        "impossible",
    ),
    "cards that are too small": ([pool(labels=l4("15360", "Tesla-T4"))], workload(labels=LABELLED), "impossible"),
    "a taint": ([pool(taints=TAINTED)], workload(), "impossible"),
    "a label that it lacks": ([pool()], workload(nodeSelector={"disk": "ssd"}), "impossible"),
    "a label that any node has": ([pool()], workload(nodeSelector={"kubernetes.io/arch": "amd64"}), "waits"),
    "a volume in one of its zones": (
        [pool(), *bound_claim("home", "topology.ebs.csi.aws.com/zone", "b")],
        workload(volumes=mounting("home")),
        "waits",
    ),
    "a volume elsewhere": ([pool(), *bound_claim("home", ZONE, "z")], workload(volumes=mounting("home")), "impossible"),
    "Karpenter with no limit": ([karpenter()], workload(5000, labels=LABELLED), "waits"),
    "within its limit": ([karpenter(limits={GPU: 4})], workload(4), "waits"),
    "past its limit": ([karpenter(limits={GPU: 4})], workload(5), "impossible"),
    "its zones": ([karpenter((ZONE, "In", "a", "b"))], workload(3, affinity=apart(ZONE)), "impossible"),
    "its cards": ([karpenter(*T4_ONLY)], workload(labels=LABELLED), "impossible"),
    "a pool of CPU categories": ([karpenter((f"{AWS}category", "In", "c", "m", "r"))], workload(), "impossible"),
    "of CPU families": ([karpenter((f"{AWS}family", "In", "m7i", "c7g"))], workload(), "impossible"),
    "of CPU types": ([karpenter((TYPE, "In", "m7i.large"))], workload(), "impossible"),
    "that rules GPUs out": ([karpenter((f"{AWS}gpu-count", "DoesNotExist"))], workload(), "impossible"),
    "serves pods with no GPU": ([karpenter((f"{AWS}category", "In", "m"))], workload(200, 0), "waits"),
    "of Azure's CPU sizes": ([azure(("karpenter.azure.com/sku-family", "In", "D"))], workload(), "impossible"),
    "of its fractions of a card": (
        [azure((TYPE, "In", "Standard_NV6ads_A10_v5"))],
        workload(labels=LABELLED),
        "impossible",
    ),
    "a family with the right card": ([karpenter(G6)], workload(labels=LABELLED), "waits"),
    "a family with a small one": ([karpenter((f"{AWS}family", "In", "g4dn"))], workload(labels=LABELLED), "impossible"),
    "a family that deskfit has not heard of": (
        [karpenter((f"{AWS}family", "In", "g9"))],
        workload(labels=LABELLED),
        "waits",
    ),
    "a type with one card": ([karpenter((TYPE, "In", "g6.xlarge"))], workload(1, 2), "impossible"),
    "a limit counts cards": ([shared(karpenter(G6, limits={GPU: 2}))], workload(8), "waits"),
    "and their slices run out": ([shared(karpenter(G6, limits={GPU: 2}))], workload(9), "impossible"),
    "its members show the slices": ([karpenter(G6, limits={GPU: 2}), sliced_member(4)], workload(8), "waits"),
    "two slices need two cards": ([shared(karpenter((TYPE, "In", "g6.xlarge")))], workload(1, 2), "impossible"),
    "a pod's alias of the zone": ([karpenter((ZONE, "In", "a"))], workload(nodeSelector={EBS_ZONE: "a"}), "waits"),
    "of another zone": ([karpenter((ZONE, "In", "a"))], workload(nodeSelector={EBS_ZONE: "b"}), "impossible"),
    "a pool's alias of the zone": (
        [karpenter((EBS_ZONE, "In", "a"))],
        workload(nodeSelector={ZONE: "b"}),
        "impossible",
    ),
    "a pod that is pinned to a host": ([karpenter()], workload(nodeSelector={HOSTNAME: "cpu"}), "impossible"),
    "which no autoscaler helps": ([STATUS], workload(nodeSelector={HOSTNAME: "cpu"}), "impossible"),
    "its startup taints lift": ([karpenter(startupTaints=TAINTED), node("n", gpus=0)], workload(), "waits"),
    "an autoscaler with unknown pools": ([STATUS], workload(99), "waits"),
    "seen by its pod": ([running("ca", "cpu", 0, labels={"app": "cluster-autoscaler"})], workload(), "waits"),
    "Karpenter's nodes without their NodePool": (
        [node("n", gpus=0, labels={"karpenter.sh/nodepool": "gpu"})],
        workload(),
        "waits",
    ),
    "declared GPU pools make it firm": ([STATUS, pool()], workload(4), "impossible"),
    "but say nothing about other pools": (
        [STATUS, pool(taints=TAINTED)],
        workload(2, 0, affinity=apart(HOSTNAME)),
        "waits",
    ),
}


@pytest.mark.parametrize(("objects", "manifest", "verdict"), CASES.values(), ids=CASES)
def test_growth(objects, manifest, verdict):
    judgement = engine_of(CPU_NODE, CAD, *objects).judge(manifest)
    assert judgement.verdict == verdict
    assert ("needs-scale-up" in rules_of(judgement, "warning")) == (verdict == "waits")


def test_a_node_under_its_pools_startup_taint_waits_even_when_the_pool_is_full():
    starting = node("n", taints=["dedicated"], labels={"karpenter.sh/nodepool": "gpu"})
    judgement = engine_of(karpenter(limits={"nodes": 1}, startupTaints=TAINTED), starting).judge(workload())
    assert rules_of(judgement) == ["node-unavailable"]


@pytest.mark.parametrize(
    ("setting", "objects", "verdict"), [("present", [], "waits"), ("absent", [STATUS], "impossible")]
)
def test_the_setting_outranks_detection(setting, objects, verdict):
    assert engine_of(*zones(), *objects, autoscaler=setting).judge(workload(4)).verdict == verdict


@pytest.mark.parametrize(
    ("replicas", "expected"), [(2, ("fits", (2, 2))), (3, ("waits", (2, 2))), (4, ("impossible", (2, 2)))]
)
def test_a_pool_can_be_the_whole_cluster(replicas, expected):
    engine = engine_of(pool(9, minNodes=2))
    engine.assume_least_nodes()
    assert outcome(engine.judge(workload(replicas, affinity=apart(ZONE)))) == expected


def test_weighing_large_node_rules_against_pools_is_charged_to_the_budget():
    terms = [expressions(("rack", "In", *(f"r{term}-{n}" for n in range(2000)))) for term in range(20)]
    heavy = workload(affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})
    budget = StepBudget(5000, impatient=True)
    assert engine_of(CPU_NODE).judge(heavy, budget=copy(budget)).verdict == "impossible"
    with pytest.raises(OutOfBudget):
        engine_of(CPU_NODE, karpenter()).judge(heavy, budget=budget)
