"""The affinity is written for the platforms that are there, and says all that a spread constraint needs."""

import random
import subprocess
import sys
from pathlib import Path

import jsonpatch
import pytest
import yaml

from deskfit.model.nodes import parse_node
from tests.support import gpu_oracle as oracle
from tests.support.gpu_oracle import CARDS, GPU, admitted_nodes, affinity_allows, gfd_labels, make_node, node_rules
from tests.support.injecting import Site, bare_pod, parsed, pool_manifest
from tests.support.karpenter import AWS, AZURE, HOSTNAME, ZONE

ROOT = Path(__file__).parents[2]
CARD = {card.names[-1]: card for card in CARDS}
L4, T4 = CARD["L4"], CARD["T4"]
CAD = {"minMemory": "24Gi", "graphics": True}
BALANCED = {"level": "zone", "mode": "balanced"}


def node(name, labels, zone="a", **resources):
    return make_node(name, labels | {HOSTNAME: name, ZONE: zone}, resources)


def demanded_domains(pod):
    rules = [rule for term in node_rules(pod, "required") for rule in term["matchExpressions"]]
    return {rule["key"].partition("/")[0] for rule in rules if rule["operator"] in ("In", "Exists", "Gt")}


@pytest.mark.parametrize(
    ("objects", "domains"),
    [
        pytest.param([node("cpu", {})], {"nvidia.com"}, id="no sign of a cloud"),
        pytest.param([node("n", gfd_labels(L4), **{GPU: 2})], {"nvidia.com"}, id="the GPU Operator"),
        pytest.param(
            [node("cpu", {"cloud.google.com/gke-nodepool": "a"})], {"nvidia.com", "cloud.google.com"}, id="GKE at zero"
        ),
        pytest.param(
            [pool_manifest(labels={"cloud.google.com/gke-accelerator": "nvidia-l4"})], {"cloud.google.com"}, id="a pool"
        ),
        pytest.param(
            [node("cpu", {"eks.amazonaws.com/nodegroup": "a"})], {"nvidia.com", "k8s.amazonaws.com"}, id="EKS at zero"
        ),
        pytest.param(
            [node("cpu", {"alibabacloud.com/nodepool-id": "a"})], {"nvidia.com", "aliyun.accelerator"}, id="ACK at zero"
        ),
        pytest.param([AWS.pool(instance_family=["g6"])], {"nvidia.com", "karpenter.k8s.aws"}, id="a NodePool"),
    ],
)
def test_only_the_platforms_in_view_get_terms(objects, domains):
    assert demanded_domains(Site(objects).inject(gpu=CAD).pod) == domains


def test_the_setting_outranks_the_view():
    site = Site([node("n", gfd_labels(L4), **{GPU: 2})], {"schemes": ["gfd", "gke"]})
    assert demanded_domains(site.inject(gpu=CAD).pod) == {"nvidia.com", "cloud.google.com"}


def test_the_example_renders_in_160_lines():
    command = "render examples/good/cad.yaml --cluster examples/fleet.yaml --profiles policies"
    result = subprocess.check_output([sys.executable, "-m", "deskfit", *command.split()], cwd=ROOT, text=True)
    assert yaml.safe_load(result)["spec"]["affinity"]
    assert len(result.splitlines()) <= 160


EKS, ACK = "k8s.amazonaws.com/accelerator", "aliyun.accelerator/nvidia_name"
SIZE = "node.kubernetes.io/instance-type"


@pytest.mark.parametrize(
    ("labels", "gpu", "is_admitted"),
    [
        ({EKS: "nvidia-l4"}, CAD, True),
        ({EKS: "nvidia-tesla-t4"}, CAD, False),
        ({EKS: "nvidia-tesla-a100"}, {"minMemory": "80Gi"}, False),
        ({EKS: "nvidia"}, {}, True),
        ({ACK: "NVIDIA-L20", "aliyun.accelerator/nvidia_mem": "46068MiB"}, {"minMemory": "48Gi"}, True),
        ({ACK: "NVIDIA-H20"}, CAD, False),
        ({ACK: "NVIDIA-L20", "ack.node.gpu.schedule": "cgpu"}, CAD, False),
        ({SIZE: "Standard_NV18ads_A10_v5"}, {}, False),
        (AZURE.machines[4][0], {"models": ["A10"]}, False),
        (AZURE.machines[4][0], {"models": ["A10"], "sharing": "vgpu", "minMemory": "12Gi"}, True),
        (AZURE.machines[3][0], {"sharing": "vgpu", "minMemory": "12Gi"}, False),
        (AZURE.machines[5][0], CAD, True),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else "",
)
@pytest.mark.parametrize("shown", [True, False], ids=["present", "from zero"])
def test_a_clouds_labels_are_read(labels, gpu, is_admitted, shown):
    nodes = [node("n", labels, **{GPU: 1})]
    assert bool(admitted_nodes(nodes, Site(nodes if shown else ()).inject(gpu=gpu).pod)) is is_admitted


@pytest.mark.parametrize("seed", range(3))
def test_under_a_spread_the_terms_alone_admit_exactly_the_right_nodes(seed):
    chance = random.Random(seed)
    # Without a count label, nothing tells a node with too few cards.
    counted = [
        each for each in oracle.simulated() if any(key.endswith("count") for key in each[0]["metadata"]["labels"])
    ]
    machines = [*chance.sample(counted, 60), (make_node("cpu", {}, {}), [])]
    site = Site(node for node, _ in machines)
    own = [{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}]
    for _ in range(30):
        gpu = oracle.random_gpu_section(chance)
        profile = parsed(gpu=gpu)
        for choice in site.injector.choices(profile):
            pod = site.injector.inject(bare_pod(topologySpreadConstraints=own), profile, "studio", choice).pod
            allowed = {node["metadata"]["name"] for node, _ in machines if affinity_allows(pod, node)}
            assert allowed == oracle.right_nodes(machines, gpu, choice.resource), (gpu, choice)


VF = "intel.com/sriov"


@pytest.mark.parametrize(
    ("useful", "useless", "spec"),
    [
        pytest.param(({}, {GPU: 1}), ({}, {}), {"gpu": {}}, id="no labels anywhere"),
        pytest.param(
            (gfd_labels(L4), {GPU: 2}), (gfd_labels(L4, count=1), {GPU: 1}), {"gpu": {"count": 2}}, id="too few cards"
        ),
        pytest.param(
            (gfd_labels(L4), {GPU: 2, VF: 4}),
            (gfd_labels(L4), {GPU: 2}),
            {"gpu": {}, "networks": [{"name": "fast", "resourceName": VF}]},
            id="no network device",
        ),
    ],
)
def test_balanced_does_not_count_a_zone_that_cannot_take_the_desktop(useful, useless, spec):
    nodes = [
        node(zone, labels, zone, **amounts)
        for zone, (labels, amounts) in zip("abc", (useful, useful, useless), strict=True)
    ]
    pod = Site(nodes).inject(ha=BALANCED | {"groupBy": "profile"}, **spec).pod
    assert [affinity_allows(pod, each) for each in nodes] == [True, True, False]


HONEST = node("honest", gfd_labels(L4), **{GPU: 2})


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("card", [L4, T4], ids=["labelled like the others", "labelled otherwise"])
def test_a_node_that_offers_more_gpus_than_it_has_cards_gets_no_whole_card_desktop(count, card):
    nodes = [HONEST, *(node(f"n{index}", gfd_labels(card), **{GPU: 20}) for index in range(count))]
    site = Site(nodes)
    assert admitted_nodes(nodes, site.inject(gpu={}).pod) == {"honest"}
    ((phrase, bits),) = site.injector.exclusions(parsed(gpu={}))
    assert (phrase, bits.bit_count()) == ("offer more GPUs than they have cards", count)


def test_under_karpenter_such_nodes_are_kept_off_without_naming_hosts():
    aws = AWS.machines[3][0]
    pools = [AWS.pool(name, instance_family=["g6"]) for name in ("whole", "hami")]
    nodes = [
        node(name, aws | {"karpenter.sh/nodepool": name}, **{GPU: count})
        for name, count in (("whole", 1), ("hami", 10))
    ]
    pod = Site([*pools, *nodes]).inject(gpu=CAD).pod
    assert admitted_nodes(nodes, pod) == {"whole"}
    assert HOSTNAME not in str(node_rules(pod, "required"))


@pytest.mark.parametrize("gpu", [{}, {"models": ["T4"]}, {"minMemory": "2Gi"}], ids=str)
def test_a_time_slice_never_takes_the_whole_card_beside_renamed_slices(gpu):
    shared = {"replicas": 4, "sharing_strategy": "time-slicing"}
    nodes = [
        node("mixed", gfd_labels(T4, **shared), **{GPU: 1, f"{GPU}.shared": 4}),
        node("plain", gfd_labels(T4, product="Tesla-T4-SHARED", **shared), **{GPU: 8}),
    ]
    site, profile = Site(nodes), parsed(gpu=gpu | {"sharing": "time-slicing"})
    pods = {
        each.resource: site.injector.inject(bare_pod(), profile, "studio", each).pod
        for each in site.injector.choices(profile)
    }
    assert {name: admitted_nodes(nodes, pod) for name, pod in pods.items()} == {
        GPU: {"plain"},
        f"{GPU}.shared": {"mixed"},
    }


def test_a_node_whose_labels_contradict_what_it_offers_is_named():
    hardware = Site().hardware
    found = {n["metadata"]["name"]: hardware.inconsistency(parse_node(n)) for n in oracle.sample_nodes()}
    assert all("MIG-INVALID" in text for text in found.values() if text)
    invalid = node("n", gfd_labels(L4, product="NVIDIA-A30-MIG-INVALID", count=0))
    assert "MIG-INVALID" in hardware.inconsistency(parse_node(invalid))
    stale = parse_node(node("n", gfd_labels(L4, count=1), **{GPU: 10}))
    assert hardware.inconsistency(stale) == "offers 10 nvidia.com/gpu, but its labels say 1 unshared card"


AUTOPILOT = Site([node("gk3-desks-default-pool-1", {"cloud.google.com/gke-nodepool": "default-pool"})])
ACCELERATOR = "cloud.google.com/gke-accelerator"


@pytest.mark.parametrize(
    ("gpu", "card"),
    [
        ({}, "nvidia-tesla-t4"),
        (CAD, "nvidia-l4"),
        (CAD | {"preferredModels": ["L40S", "RTX PRO 6000"]}, "nvidia-rtx-pro-6000"),
        ({"models": ["A100"], "minMemory": "80Gi"}, "nvidia-a100-80gb"),
    ],
    ids=str,
)
def test_on_autopilot_a_node_selector_names_one_card_and_only_googles_keys_are_used(gpu, card):
    spec = {"gpu": gpu, "ha": {"level": "zone"}}
    pod = AUTOPILOT.inject(**spec).pod
    assert pod["spec"]["nodeSelector"] == {ACCELERATOR: card}
    (term,) = node_rules(pod, "required")
    assert all(rule["key"] == ZONE or rule["key"].startswith("cloud.google.com/") for rule in term["matchExpressions"])
    assert node_rules(pod, "preferred") == AUTOPILOT.inject(pod, **spec).patch == []
    assert not AUTOPILOT.injector.withdraw(pod)["spec"]["nodeSelector"]


def test_on_autopilot_the_pods_own_card_stays_if_it_will_do():
    own = AUTOPILOT.inject(bare_pod(nodeSelector={ACCELERATOR: "nvidia-rtx-pro-6000"}), gpu=CAD).pod
    assert AUTOPILOT.injector.withdraw(own)["spec"]["nodeSelector"] == {ACCELERATOR: "nvidia-rtx-pro-6000"}
    (refusal,) = AUTOPILOT.inject(bare_pod(nodeSelector={ACCELERATOR: "nvidia-tesla-t4"}), gpu=CAD).findings
    assert "allows nvidia-l4" in refusal.message


def test_on_autopilot_applying_a_pod_again_restores_the_card():
    own = {"cloud.google.com/gke-spot": "true"}
    stored = AUTOPILOT.inject(bare_pod(nodeSelector=own), gpu=CAD).pod
    update = stored | {"spec": stored["spec"] | {"nodeSelector": own}}
    assert jsonpatch.apply_patch(update, AUTOPILOT.injector.restore(update, stored)) == stored != update
