"""The injected affinity and resource admit exactly the right nodes, by a judge that knows the hardware itself."""

import json
import random
from pathlib import Path

import pytest

from deskfit.model.nodes import Taint, get_tolerations, tolerated
from tests.support import gpu_oracle as oracle
from tests.support.gpu_oracle import CARDS, GPU, admitted_nodes, gfd_labels, make_node, node_rules, sample_nodes
from tests.support.injecting import Site, gpu_request, parsed, pool_manifest

CASES = [json.loads(line) for line in (Path(__file__).parent.parent / "data/cases/profiles.jsonl").open()]
CARD = {card.names[-1]: card for card in CARDS}


def admitted(nodes, *, settings=None, shown=True, **gpu):
    return admitted_nodes(nodes, Site(nodes if shown else (), settings).inject(gpu=gpu).pod)


@pytest.mark.parametrize(
    "case", CASES, ids=lambda case: "-".join(map(str, [case["fleets"][-1], *case["gpu"].values()]))
)
def test_a_labelled_case_admits_its_nodes(case):
    nodes = sample_nodes(*case["fleets"])
    pod = Site(nodes).inject(gpu=case["gpu"]).pod
    tolerations = get_tolerations(pod["spec"], ())
    untainted = [
        node
        for node in nodes
        if all(tolerated(Taint(t["key"], "", t["effect"]), tolerations) for t in node["spec"].get("taints", ()))
    ]
    assert admitted_nodes(untainted, pod) == set(case["admits"])


def good_resources(machines, gpu):
    offered = {seat.resource for _, seats in machines for seat in seats}
    return sorted(name for name in offered if oracle.right_nodes(machines, gpu, name))


@pytest.mark.parametrize("seed", range(12))
def test_on_any_mixed_fleet_exactly_the_right_nodes_are_admitted(seed):
    chance = random.Random(seed)
    machines = chance.sample(oracle.simulated(), 90) + chance.sample(oracle.samples(), 30)
    nodes = [node for node, _ in machines]
    site, placed = Site(nodes), 0
    for _ in range(40):
        gpu = oracle.random_gpu_section(chance)
        pod = site.inject(gpu=gpu).pod
        (resource,) = gpu_request(pod)
        right = oracle.right_nodes(machines, gpu, resource)
        assert admitted_nodes(nodes, pod) == right, gpu
        placed += bool(right)
        # A node whose driver is starting may rightly decide the name.
        starting = site.injector.exclusions(parsed(gpu=gpu))
        assert right or not good_resources(machines, gpu) or sum(bits.bit_count() for _, bits in starting) < len(nodes)
    assert placed > 15


@pytest.mark.parametrize("seed", range(6))
def test_with_no_gpu_node_present_the_same_nodes_are_admitted_later(seed):
    chance = random.Random(seed)
    machines = oracle.simulated(known_only=True) + oracle.samples()
    site = Site()
    for _ in range(40):
        gpu = oracle.random_gpu_section(chance)
        if names := good_resources(machines, gpu):
            gpu["resourceName"] = chance.choice(names)
        pod = site.inject(gpu=gpu).pod
        (resource,) = gpu_request(pod)
        assert admitted_nodes([node for node, _ in machines], pod) == oracle.right_nodes(machines, gpu, resource), gpu


@pytest.mark.parametrize("seed", range(4))
def test_the_exclusions_name_every_other_node_once(seed):
    chance = random.Random(seed)
    machines = chance.sample(oracle.simulated(), 60)
    site = Site([*(node for node, _ in machines), make_node("cpu", {}, {})])
    for _ in range(25):
        gpu = oracle.random_gpu_section(chance)
        profile = parsed(gpu=gpu)
        named = [node.name for _, bits in site.injector.exclusions(profile) for node in site.fleet.nodes.each(bits)]
        right = oracle.right_nodes(machines, gpu, site.injector.default_choice(profile).resource)
        assert sorted([*named, *right]) == sorted(site.fleet.nodes.slot_of), gpu


def test_the_exclusions_read_as_phrases_after_a_count():
    site = Site(sample_nodes("gfd-whole", "gke"))
    found = {text: bits.bit_count() for text, bits in site.injector.exclusions(parsed(gpu={"minMemory": "24Gi"}))}
    assert found == {
        "have no GPU": 1,
        "have less than 24Gi (Tesla-T4, 16Gi)": 1,
        "have less than 24Gi (nvidia-tesla-t4, 16Gi)": 1,
        "offer time slices, not whole cards": 1,
        "offer MIG slices, not whole cards": 1,
    }


T4, L4 = CARD["T4"], CARD["L4"]
AWS_L4 = {"karpenter.k8s.aws/instance-gpu-name": "l4", "karpenter.k8s.aws/instance-gpu-memory": 22888}


@pytest.mark.parametrize(
    ("labels", "gpu", "is_admitted"),
    [
        pytest.param(gfd_labels(L4), {"minMemory": "24G"}, True, id="G means Gi"),
        pytest.param(gfd_labels(L4), {"minMemory": "24GB"}, True, id="GB means Gi"),
        pytest.param(gfd_labels(L4), {"minMemory": "24576Mi"}, True, id="Mi is nominal too"),
        pytest.param(gfd_labels(CARD["H100 NVL"]), {"minMemory": "96Gi"}, False, id="94 is not 96"),
        pytest.param(gfd_labels(T4, memory=16384), {"minMemory": "17Gi"}, False, id="16 is not 17"),
        pytest.param(gfd_labels(T4), {"models": ["nvidia tesla t4"]}, True, id="prefixes and case do not count"),
        pytest.param(gfd_labels(CARD["A10G"]), {"models": ["A10"]}, False, id="A10 is not A10G"),
        pytest.param(gfd_labels(CARD["T400"]), {"models": ["T4"]}, False, id="T4 is not T400"),
        pytest.param(
            gfd_labels(CARD["A100-80GB"], product="NVIDIA-A100-SXM5-80GB"), {"models": ["A100"]}, True, id="new variant"
        ),
        pytest.param(
            gfd_labels(CARD["A100-80GB"]), {"models": ["A100-SXM4-80GB"]}, False, id="a full name is that variant alone"
        ),
        pytest.param(gfd_labels(T4, memory=16106127360), {"minMemory": "24Gi"}, False, id="bytes, too few"),
        pytest.param(gfd_labels(T4, memory=16106127360), {"minMemory": "16Gi"}, True, id="bytes, enough"),
        pytest.param({"nvidia.com/gpu.product": "NVIDIA-L4"}, {"minMemory": "24Gi"}, True, id="no memory label"),
        pytest.param(gfd_labels(CARD["RTX 4090"], memory=49140), {"minMemory": "48Gi"}, True, id="more than usual"),
        pytest.param(
            gfd_labels(L4, product="NVIDIA-X1", memory=22119), {"minMemory": "24Gi"}, True, id="unknown, 0.90"
        ),
        pytest.param(gfd_labels(L4, product="NVIDIA-X1", memory=22118), {"minMemory": "24Gi"}, False, id="just below"),
        pytest.param(gfd_labels(L4, old=True, replicas=23), {}, False, id="an unusual number of old replicas"),
        pytest.param(AWS_L4 | gfd_labels(L4, old=True, replicas=23), {"models": ["L4"]}, False, id="the same on AWS"),
        pytest.param({"nvidia.com/gpu.product": "Tesla-T4-SHARED"}, {}, False, id="shared by its name alone"),
        pytest.param({"nvidia.com/gpu.product": "NVIDIA-A10-4Q"}, {}, False, id="a vGPU by its name alone"),
        pytest.param({"nvidia.com/gpu.product": "NVIDIA-A30-MIG-1g.6gb"}, {}, False, id="a slice by its name alone"),
        pytest.param(
            {"nvidia.com/gpu.product": "NVIDIA-A30-MIG-1g.6gb"},
            {"sharing": "mig", "minMemory": "6Gi"},
            True,
            id="which will do as a slice",
        ),
        pytest.param(gfd_labels(CARD["H100"], replicas=0), {}, False, id="MIG on with strategy none"),
        pytest.param({}, {}, True, id="no labels, any card"),
        pytest.param({}, {"minMemory": "1Gi"}, False, id="no labels, a floor"),
        pytest.param({"kubernetes.azure.com/accelerator": "nvidia"}, {}, True, id="AKS, any card"),
        pytest.param({"karpenter.azure.com/sku-gpu-name": "A100"}, {"minMemory": "80Gi"}, False, id="may be 40"),
        pytest.param(
            {"cloud.google.com/gke-accelerator": "nvidia-x1-96gb"}, {"minMemory": "96Gi"}, True, id="GKE name"
        ),
        pytest.param(
            {"nvidia.com/gpu.product": "NVIDIA-L4", "nvidia.com/cuda.driver-version.major": "535"},
            {"minDriver": 550},
            False,
            id="only the newer driver label",
        ),
    ],
)
def test_a_node_is_read_from_its_labels(labels, gpu, is_admitted):
    neighbour = make_node("neighbour", gfd_labels(L4), {GPU: 1})
    assert ("node" in admitted([make_node("node", labels, {GPU: 1}), neighbour], **gpu)) is is_admitted


def test_a_card_that_the_catalogue_lacks_is_admitted_before_the_fleet_shows_it():
    nodes = [make_node("new", gfd_labels(L4, product="NVIDIA-X1", memory=46068), {GPU: 1})]
    assert admitted(nodes, shown=False, minMemory="48Gi") == {"new"}
    assert admitted(nodes, shown=False, minMemory="48Gi", models=["x1"]) == {"new"}
    assert admitted(nodes, shown=False, minMemory="64Gi") == set()
    gamer = [make_node("gamer", gfd_labels(CARD["RTX 5090"]), {GPU: 1})]
    assert admitted(gamer, shown=False, models=["NVIDIA-GeForce-RTX-5090"]) == {"gamer"}


def test_with_no_view_there_is_one_term_a_scheme_and_no_cloud_term_demands_a_discovery_label():
    terms = node_rules(Site().inject(gpu={"minMemory": "24Gi"}).pod, "required")
    demanded = [
        {
            rule["key"].partition("/")[0]
            for rule in term["matchExpressions"]
            if rule["operator"] in ("In", "Exists", "Gt")
        }
        for term in terms
    ]
    domains = ["nvidia.com", "cloud.google.com", "k8s.amazonaws.com", "aliyun.accelerator"]
    domains += ["karpenter.k8s.aws", "eks.amazonaws.com", "karpenter.azure.com"]
    assert demanded == [{domain} for domain in domains]


def test_naming_the_schemes_in_use_shortens_the_affinity():
    pod = Site(sample_nodes(), {"schemes": ["gfd"]}).inject(gpu={"minMemory": "24Gi"}).pod
    (term,) = node_rules(pod, "required")
    assert {rule["key"].partition("/")[0] for rule in term["matchExpressions"]} == {"nvidia.com"}


def test_a_cloud_scheme_alone_still_keeps_off_cards_that_the_operator_shares():
    nodes = [
        make_node("whole", AWS_L4, {GPU: 1}),
        make_node("shared", AWS_L4 | gfd_labels(L4, replicas=4, sharing_strategy="time-slicing"), {GPU: 4}),
    ]
    assert admitted(nodes, settings={"schemes": ["karpenter"]}, shown=False, models=["L4"]) == {"whole"}


SITE_NODES = [
    make_node("t4", {"gpu-model": "t4", "gpu-memory": "16GB"}, {GPU: 1}),
    make_node("a100-40", {"gpu-model": "A100", "gpu-memory": "40Gi"}, {GPU: 1}),
    make_node("a100-80", {"gpu-model": "A100", "gpu-memory": "81920"}, {GPU: 1}),
    make_node("l4", {"gpu-type": "nvidia_l4"}, {GPU: 1}),
    make_node("big", {"accelerator": "big"}, {GPU: 1}),
    make_node("new", {"gpu-model": "X1", "gpu-memory": "32"}, {GPU: 1}),
    make_node("shared", {"gpu-model": "A100", "gpu-memory": "80", "gpu-shares": "4"}, {GPU: 4}),
]
SITE = {
    "customSchemes": [
        {"name": "site", "model": "gpu-model", "memory": "gpu-memory", "replicas": "gpu-shares"},
        {"name": "type", "model": "gpu-type"},
        {"name": "size", "model": "accelerator"},
    ],
    "cards": [{"name": "L40S", "spellings": {"size": ["big"]}}],
}


@pytest.mark.parametrize(
    ("gpu", "names"),
    [
        ({"minMemory": "24Gi"}, {"a100-40", "a100-80", "l4", "big", "new"}),
        ({"minMemory": "48Gi"}, {"a100-80", "big"}),
        ({"models": ["A100"]}, {"a100-40", "a100-80"}),
        ({"models": ["A100-80GB", "T4"]}, {"a100-80", "t4"}),
        ({"models": ["L40S", "X1"], "graphics": True}, {"big", "new"}),
        ({"sharing": "time-slicing", "minMemory": "20Gi"}, {"shared"}),
        ({"sharing": "time-slicing", "minMemory": "21Gi"}, set()),
    ],
    ids=str,
)
def test_a_sites_own_labels_work_by_configuration(gpu, names):
    assert admitted(SITE_NODES, settings=SITE, **gpu) == names


def test_a_sites_own_labels_work_from_zero():
    assert admitted(SITE_NODES, settings=SITE, shown=False, models=["T4", "L40S"]) == {"t4", "big"}
    by_memory = {"customSchemes": [{"name": "site", "memory": "gpu-memory", "memoryUnit": "GiB"}]}
    nodes = [make_node(size, {"gpu-memory": size}, {GPU: 1}) for size in ("16", "22", "24", "48")]
    assert admitted(nodes, settings=by_memory, shown=False, minMemory="24Gi") == {"22", "24", "48"}


def test_a_card_added_in_the_settings_has_its_nominal_size_and_abilities():
    settings = {"cards": [{"name": "X1", "memory": 22, "encoder": False}, {"name": "A100-80GB", "graphics": True}]}
    nodes = [
        make_node("x1", gfd_labels(L4, product="NVIDIA-X1", memory=22500), {GPU: 1}),
        make_node("a100", gfd_labels(CARD["A100-80GB"]), {GPU: 1}),
    ]
    assert admitted(nodes, settings=settings, shown=False, minMemory="24Gi") == {"a100"}
    assert admitted(nodes, settings=settings, shown=False, graphics=True) == {"a100", "x1"}
    assert admitted(nodes, settings=settings, shown=False, encoder=True) == set()


def shared_node(name, resource, **labels):
    suffix = "-SHARED" * (resource == GPU)
    own = gfd_labels(L4, product=f"NVIDIA-L4{suffix}", replicas=4, sharing_strategy="time-slicing")
    return make_node(name, own | labels, {resource: 4})


PLAIN, RENAMED = shared_node("plain", GPU, rack="a"), shared_node("renamed", f"{GPU}.shared")
TAINTED = PLAIN | {"spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}}
RENAMED_POOL = pool_manifest(labels=RENAMED["metadata"]["labels"], allocatable={f"{GPU}.shared": 4}, maxNodes=3)
KARPENTER_POOL = {
    "apiVersion": "karpenter.sh/v1",
    "kind": "NodePool",
    "metadata": {"name": "gpu"},
    "spec": {"template": {"metadata": {"labels": RENAMED["metadata"]["labels"]}}},
}
IN_RACK = {"nodes": {"required": [{"key": "rack", "operator": "Exists"}]}}


@pytest.mark.parametrize(
    ("objects", "spec", "resource"),
    [
        pytest.param([], {}, GPU, id="the vendor's default"),
        pytest.param([RENAMED], {}, f"{GPU}.shared", id="the one on offer"),
        pytest.param([PLAIN, RENAMED], {}, GPU, id="a tie goes by name"),
        pytest.param([PLAIN, RENAMED, shared_node("more", f"{GPU}.shared")], {}, f"{GPU}.shared", id="most nodes"),
        pytest.param([PLAIN, RENAMED_POOL], {}, f"{GPU}.shared", id="a pool's nodes count"),
        pytest.param([KARPENTER_POOL], {}, f"{GPU}.shared", id="a NodePool's labels tell"),
        pytest.param([PLAIN, RENAMED_POOL], IN_RACK, GPU, id="only nodes that pass the whole profile"),
        pytest.param([TAINTED, RENAMED], {}, f"{GPU}.shared", id="tainted nodes come last"),
        pytest.param([shared_node("x", f"{GPU}.shared") | {"status": {}}], {}, f"{GPU}.shared", id="a starting node"),
    ],
)
def test_the_resource_name_follows_the_fleet(objects, spec, resource):
    assert gpu_request(Site(objects).inject(gpu={"sharing": "time-slicing"}, **spec).pod) == {resource: "1"}


def test_a_resource_name_of_the_sites_own_is_used_as_given():
    nodes = [make_node(card.names[0], gfd_labels(card), {"example.com/card": 1}) for card in (T4, L4)]
    assert admitted(nodes, resourceName="example.com/card", minMemory="24Gi") == {"L4"}


def test_the_affinity_follows_a_change_of_the_fleet():
    site, odd = Site(), make_node("odd", {"nvidia.com/gpu.product": "nvidia_l4"}, {GPU: 1})
    assert admitted_nodes([odd], site.inject(gpu={"models": ["L4"]}).pod) == set()
    site.add([odd])
    assert admitted_nodes([odd], site.inject(gpu={"models": ["L4"]}).pod) == {"odd"}


@pytest.mark.parametrize("seed", range(6))
def test_the_smallest_device_that_will_do_scores_most(seed):
    chance = random.Random(seed)
    machines = chance.sample(oracle.simulated(known_only=True), 80)
    site, ranked = Site(node for node, _ in machines), 0
    for _ in range(25):
        gpu = oracle.random_gpu_section(chance)
        pod = site.inject(gpu=gpu).pod
        (resource,) = gpu_request(pod)
        right = oracle.right_nodes(machines, gpu, resource)
        scores = [
            (oracle.score(pod, node), seat.gb)
            for node, seats in machines
            for seat in seats
            if node["metadata"]["name"] in right and seat.resource == resource
        ]
        sizes = {gb for _, gb in scores}
        ranked += len(sizes) > 1
        assert {gb for score, gb in scores if score == max(scores)[0]} == set(sorted(sizes)[:1]), gpu
    assert ranked > 3


@pytest.mark.parametrize("shown", [True, False], ids=["present", "from zero"])
def test_preferred_models_score_in_their_order(shown):
    nodes = {node["metadata"]["name"]: node for node in sample_nodes("gfd-whole", "karpenter")}
    nodes["both"] = make_node("both", AWS_L4 | gfd_labels(L4), {GPU: 1})
    pod = Site(nodes.values() if shown else ()).inject(gpu={"preferredModels": ["L40S", "L4"]}).pod
    names = ["whole-l40s-1", "karp-g6e-1", "whole-l4-1", "karp-g6-1", "both", "whole-t4-1"]
    scores = [oracle.score(pod, nodes[name]) for name in names]
    assert [score - scores[-1] for score in scores] == [100, 100, 50, 50, 50, 0]


def test_from_zero_smaller_cards_score_more():
    pod = Site().inject(gpu={"minMemory": "24Gi"}).pod
    small, large = (oracle.score(pod, make_node("n", gfd_labels(CARD[name]), {})) for name in ("L4", "L40S"))
    assert small > large
