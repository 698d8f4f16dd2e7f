"""Karpenter starts the right machine for an injected Pod, by its rules as tests/support/karpenter.py has them."""

import json
import random
from pathlib import Path

import pytest
import yaml

from tests.support import gpu_oracle as oracle
from tests.support.gpu_oracle import CARDS, GPU, affinity_allows, gfd_labels, make_node, node_rules
from tests.support.injecting import Site, bare_pod
from tests.support.karpenter import (
    AWS,
    AZURE,
    EKS_AUTO,
    RANDOM,
    TYPE,
    ZONE,
    discovery,
    invented_labels,
    launch,
    launches,
)

ROOT = Path(__file__).parents[2]
STARTERS = {path.stem: yaml.safe_load(path.read_text())["spec"] for path in (ROOT / "policies").glob("*.yaml")}
CLOUDS = {"aws": AWS, "eks-auto": EKS_AUTO, "azure": AZURE}
CARD = {card.names[-1]: card for card in CARDS}
SYSTEM = make_node("system", {ZONE: "a"}, {})
SHARED = {"nvidia.com/gpu.sharing-strategy": "time-slicing", "nvidia.com/gpu.replicas": "4"}
SLICED = {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB-MIG-1g.10gb", "nvidia.com/gpu.slices.gi": "1"}


def pools_of(cloud):
    """As an operator would set them up: by family, and with the labels of sharing that docs/pools.md asks for."""
    if cloud is AZURE:
        return [
            cloud.pool("cpu", sku_family=["D"]),
            cloud.pool("whole", sku_family=["N"]),
            cloud.pool("shared", SHARED, sku_gpu_name=["T4"]),
            cloud.pool("sliced", SLICED, sku_gpu_name=["A100"]),
        ]
    return [
        cloud.pool("cpu", instance_category=["c", "m", "r"]),
        cloud.pool("whole", instance_category=["g", "p"]),
        cloud.pool("shared", SHARED, instance_family=["g4dn", "g6"]),
        cloud.pool("sliced", SLICED, instance_family=["p4de"]),
    ]


def started(node):
    return node and (node["metadata"]["labels"]["karpenter.sh/nodepool"], node["metadata"]["labels"][TYPE])


ON_AWS = {
    "cad": ("whole", "g6.4xlarge"),
    "cad-host": ("whole", "g6.4xlarge"),
    "video": ("whole", "g6e.4xlarge"),
    "office": ("shared", "g4dn.4xlarge"),
    "ai-workbench": ("sliced", "p4de.24xlarge"),
    "classroom": None,  # a fractional instance offers no GPU resource that Karpenter knows of
}
ON_AZURE = dict.fromkeys(("cad", "cad-host", "video"), ("whole", "Standard_NV36ads_A10_v5")) | {
    "office": ("shared", "Standard_NC8as_T4_v3"),
    "ai-workbench": ("sliced", "Standard_NC24ads_A100_v4"),
    "classroom": ("whole", "Standard_NV6ads_A10_v5"),
}


@pytest.mark.parametrize("name", sorted(STARTERS))
@pytest.mark.parametrize("cloud", CLOUDS.values(), ids=CLOUDS)
def test_a_starter_profile_gets_its_machine_from_zero(cloud, name):
    pools = pools_of(cloud)
    pod = Site([SYSTEM, *pools]).inject(**STARTERS[name]).pod
    for order in (pools, pools[::-1]):
        node = launch(pod, order, cloud)
        assert started(node) == (ON_AZURE if cloud is AZURE else ON_AWS)[name]
        assert not node or (invented_labels(node), affinity_allows(pod, node)) == ([], True)


@pytest.mark.parametrize("spec", [*(STARTERS[name] for name in ("cad", "cad-host", "video")), {"gpu": {}}])
@pytest.mark.parametrize("cloud", CLOUDS.values(), ids=CLOUDS)
def test_whole_cards_need_no_view_of_the_cluster(cloud, spec):
    node = launch(Site().inject(**spec).pod, pools_of(cloud)[::-1], cloud)
    assert started(node)[0] == "whole"
    assert "NV6" not in started(node)[1]
    assert invented_labels(node) == []


def test_the_oracle_finds_the_faults_of_the_first_release():
    pods = json.loads((ROOT / "tests/data/release/injected.json").read_text())["pods"]
    pods = {pod["metadata"]["labels"]["deskfit.io/profile"]: pod for pod in pods}
    assert launch(pods["cad"], pools_of(AWS), AWS) is None
    assert launch(pods["cad-host"], pools_of(AZURE), AZURE) is None
    assert "nvidia.com/gpu.replicas" in invented_labels(launch(pods["cad"], pools_of(AZURE), AZURE))


@pytest.mark.parametrize("seed", range(3))
def test_any_profile_for_whole_cards_gets_a_machine_exactly_if_a_pool_has_one(seed):
    chance, bought = random.Random(seed), 0
    families = {"g4dn": "T4", "g5": "A10G", "g6e": "L40S", "p4d": "A100-40GB", "p4de": "A100-80GB", "p5": "H100"}
    drawn = (oracle.random_gpu_section(chance) for _ in range(120))
    for gpu in [gpu for gpu in drawn if gpu.get("sharing") == "exclusive" and "count" not in gpu]:
        gpu["preferredModels"] = gpu.get("models", ["L40S", "T4"])[: chance.randrange(3)]
        allowed = chance.sample(sorted(families), 3)
        pools = [AWS.pool(family, instance_family=[family]) for family in allowed]
        settings = chance.choice([None, {"schemes": ["karpenter"]}])
        spec = {"gpu": gpu, "ha": {"level": "host"}, "avoid": ["hot"][: chance.randrange(2)]}
        pod = Site([SYSTEM, *pools], settings).inject(**spec).pod
        cards = {family: CARD[families[family]] for family in allowed}
        seats = {f: oracle.Seat(c.names, c.gb, graphics=c.desktop, encoder=c.desktop) for f, c in cards.items()}
        right = {family for family, seat in seats.items() if oracle.satisfies(seat, gpu)}
        for pool, family in zip(pools, allowed, strict=True):
            node = launch(pod, [pool], AWS)
            assert bool(node) == (family in right), (gpu, family)
            if node:
                bought += 1
                assert invented_labels(node) == []
                labelled = make_node("new", node["metadata"]["labels"] | gfd_labels(cards[family], driver=600), {})
                assert affinity_allows(pod, labelled), "the Pod must still fit once the GPU Operator has run"
    assert bought > 5


def test_a_preference_costs_none_of_the_pods_own_terms():
    terms = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]} for zone in "ab"]
    own = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    pools = [AWS.pool(instance_family=["g6"])]
    pod = Site([SYSTEM, *pools]).inject(bare_pod(affinity=own), **STARTERS["video"]).pod
    assert started(launch(pod, pools, AWS)) == ("gpu", "g6.4xlarge")


def test_a_pool_that_declares_the_operators_labels_gets_no_invented_ones():
    labels = {"nvidia.com/gpu.product": "NVIDIA-L4", "nvidia.com/gpu.memory": "23034", "nvidia.com/gpu.replicas": "1"}
    pools = [AWS.pool(labels=labels, instance_family=["g6"])]
    for name in ("cad", "video"):
        node = launch(Site([SYSTEM, *pools]).inject(**STARTERS[name]).pod, pools, AWS)
        assert (started(node), invented_labels(node)) == (("gpu", "g6.4xlarge"), [])


def test_nodes_with_invented_labels_share_one_term_and_get_no_successors_like_them():
    pools = [AWS.pool(instance_family=["g6"])]
    keys = ("nvidia.com/gpu.replicas", "nvidia.com/vgpu.present", "nvidia.com/gpu.sharing-strategy")
    nodes = [
        make_node(f"n{n}", AWS.machines[3][0] | dict.fromkeys(keys, str(int(RANDOM) + n)) | {ZONE: "a"}, {GPU: 1})
        for n in range(30)
    ]
    one, many = (Site([*pools, *nodes[:count]]).inject(**STARTERS["cad"]).pod for count in (1, 30))
    assert node_rules(one, "required") == node_rules(many, "required")
    assert all(affinity_allows(many, node) for node in nodes)
    assert invented_labels(launch(many, pools, AWS)) == []


def test_a_shared_node_still_fits_once_it_has_its_real_labels():
    pools = pools_of(AWS)
    pod = Site([SYSTEM, *pools]).inject(**STARTERS["office"]).pod
    real = gfd_labels(CARD["T4"], product="Tesla-T4-SHARED", replicas=4, sharing_strategy="time-slicing")
    assert affinity_allows(pod, make_node("new", launch(pod, pools, AWS)["metadata"]["labels"] | real, {}))


RUNS = [json.loads(line) for line in (ROOT / "tests/data/karpenter-runs.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run["name"])
def test_the_model_buys_none_one_or_too_many_as_the_real_karpenter_did(run):
    machines = launches({"spec": run["injected"]}, run["pools"], AWS, discovery)
    assert min(len(machines), 2) == min(run["launched"], 2)


@pytest.mark.parametrize("run", [run for run in RUNS if run["stayedEmpty"]], ids=lambda run: run["name"])
def test_where_karpenter_bought_too_many_it_now_buys_one(run):
    pod = Site([*run["nodes"], *run["pools"]]).inject(**run["profiles"][0]["spec"]).pod
    assert list(map(invented_labels, launches(pod, run["pools"], AWS, discovery))) == [[]]


@pytest.mark.parametrize("name", sorted(STARTERS))
@pytest.mark.parametrize("cloud", CLOUDS.values(), ids=CLOUDS)
def test_a_starter_profile_gets_exactly_one_machine_from_zero_and_beside_a_full_node(cloud, name):
    pools, expected = pools_of(cloud), (ON_AZURE if cloud is AZURE else ON_AWS)[name]
    site = Site([SYSTEM, *pools])
    for number in range(3):
        machines = launches(site.inject(**STARTERS[name]).pod, pools, cloud, discovery)
        assert [(started(one), invented_labels(one)) for one in machines] == ([(expected, [])] if expected else [])
        for one in machines:
            labels = one["metadata"]["labels"] | discovery(one) | {"kubernetes.io/hostname": f"full-{number}"}
            site.add([make_node(f"full-{number}", labels, {GPU: int(labels["nvidia.com/gpu.replicas"])})])
