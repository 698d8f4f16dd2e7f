"""What holds for every Pod, profile and fleet."""

import copy
import json
import random
from functools import cache

import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deskfit.model.fields import InvalidObject
from deskfit.model.findings import Severity
from deskfit.model.pods import parse_pod
from tests.support import gpu_oracle as oracle
from tests.support.injecting import Site, bare_pod, gpu_request, parsed

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ZONE = "topology.kubernetes.io/zone"
# Nodes that only the fleet can teach: their terms differ from those of the catalogue.
ODD_NODES = [
    oracle.make_node(f"odd-{index}", labels, {oracle.GPU: 4})
    for index, labels in enumerate(
        [
            {"nvidia.com/gpu.product": "nvidia_l4"},
            {"nvidia.com/gpu.product": "Tesla-T4", "nvidia.com/gpu.replicas": 23},
            {"nvidia.com/gpu.product": "NVIDIA-A30-MIG-2g.12gb"},
            {"nvidia.com/gpu.product": "NVIDIA-L40S-24Q"},
            {"nvidia.com/gpu.product": "NVIDIA-L40S", "nvidia.com/cuda.driver-version.major": 580},
            {"cloud.google.com/gke-accelerator": "nvidia-x1-96gb"},
            {"karpenter.k8s.aws/instance-gpu-name": "a10g"},
        ]
    )
]
NODES = [*oracle.sample_nodes(), *ODD_NODES, *(node for node, _ in oracle.simulated()[::23])]


@cache
def site(seed):
    return Site(random.Random(seed).sample(NODES, (0, 5, 40, len(NODES))[seed % 4]))


def optional(**fields):
    return st.fixed_dictionaries({}, optional=fields)


sites = st.integers(0, 7).map(site)
rules = st.sampled_from(
    [
        {"key": ZONE, "operator": "Exists"},
        {"key": "nvidia.com/gpu.count", "operator": "Gt", "values": ["1"]},
        {"key": "nvidia.com/gpu.product", "operator": "In", "values": ["Tesla-T4", "NVIDIA-L4"]},
        {"key": "nvidia.com/gpu.product", "operator": "NotIn", "values": ["NVIDIA-L40S"]},
        {"key": "nvidia.com/gpu.slices.gi", "operator": "DoesNotExist"},
    ]
)
by_name = st.just([{"key": "metadata.name", "operator": "In", "values": ["whole-l4-1"]}])
terms = optional(matchExpressions=st.lists(rules, max_size=2), matchFields=by_name)
pod_terms = st.just([{"labelSelector": {"matchLabels": {"app": "other"}}, "topologyKey": ZONE}])
amounts = st.none() | optional(limits=st.none() | optional(cpu=st.just("2")), requests=optional(memory=st.just("1Gi")))
pods = st.fixed_dictionaries(
    {
        "spec": st.fixed_dictionaries(
            {"containers": st.lists(optional(resources=amounts, novelty=st.just([1])), min_size=1, max_size=2)},
            optional={
                "affinity": st.none()
                | optional(
                    nodeAffinity=optional(
                        **{
                            REQUIRED: st.fixed_dictionaries(
                                {"nodeSelectorTerms": st.lists(terms, min_size=1, max_size=3)}
                            )
                        }
                    ),
                    podAntiAffinity=st.none() | optional(**{REQUIRED: pod_terms}),
                    novelty=st.just("kept"),
                ),
                "tolerations": st.sampled_from([None, [], [{"key": "team", "operator": "Exists"}]]),
                "priority": st.just(0),
            },
        )
    },
    optional={
        "metadata": optional(
            name=st.just("desk"),
            labels=st.sampled_from([None, {}, {"deskfit.io/group": "g"}, {"pod-template-hash": "abc"}]),
            annotations=st.sampled_from([None, {"a/b~c": "d"}, {"k8s.v1.cni.cncf.io/networks": "own"}]),
            ownerReferences=st.just([{"kind": "ReplicaSet", "name": "cad-abc", "controller": True}]),
        )
    },
)
specs = st.fixed_dictionaries(
    {},
    optional={
        "ha": optional(
            level=st.sampled_from(["host", "zone"]),
            mode=st.sampled_from(["required", "preferred", "balanced"]),
            groupBy=st.just("profile"),
            preferredLevel=st.just("region"),
        ),
        "nodes": optional(required=st.lists(rules, max_size=1), preferred=st.lists(rules, max_size=1)),
        "near": st.just([{"matchLabels": {"app": "licences"}}]),
        "networks": st.just([{"name": "fast", "resourceName": "intel.com/sriov"}]),
        "resources": st.just({"requests": {"cpu": 1, "memory": "2Gi"}, "limits": {"memory": "4Gi"}}),
        "annotations": st.just({"example.com/team": "design"}),
        "priorityClassName": st.just("desktop"),
    },
)
gpus = st.integers(0, 10_000).map(lambda seed: oracle.random_gpu_section(random.Random(seed)) if seed % 8 else None)
profiles = st.builds(lambda spec, gpu: parsed(gpu=gpu, **spec), specs, gpus)


def over_the_wire(value):
    return json.loads(json.dumps(value))


@given(pods, profiles, sites)
@settings(max_examples=200)
def test_the_patch_applies_and_gives_the_injected_pod(pod, profile, site):
    before = copy.deepcopy(pod)
    result = site.injector.inject(pod, profile, "studio")
    assert pod == before
    assert jsonpatch.apply_patch(before, over_the_wire(result.patch)) == over_the_wire(result.pod) != before
    parse_pod(result.pod, "studio")


@given(pods, profiles, sites, sites)
@settings(max_examples=300)
def test_a_second_pass_changes_nothing_even_on_another_fleet(pod, profile, first, second):
    injected = over_the_wire(first.injector.inject(pod, profile, "studio").pod)
    for site in (first, second):
        again = site.injector.inject(injected, profile, "studio")
        assert again.patch == []
        assert not [f for f in again.findings if f.rule == "profile-conflict"]


@pytest.mark.parametrize("seed", range(4))
def test_terms_that_only_one_fleet_gave_are_kept_on_an_empty_one(seed):
    chance, full, empty = random.Random(seed), site(3), site(0)
    for _ in range(50):
        gpu = oracle.random_gpu_section(chance)
        assert empty.inject(over_the_wire(full.inject(gpu=gpu).pod), gpu=gpu).patch == [], gpu


@given(pods, profiles, sites)
@settings(max_examples=200)
def test_a_node_is_allowed_only_if_both_the_pod_and_the_profile_allow_it(pod, profile, site):
    injected, alone = (site.injector.inject(each, profile, "studio").pod for each in (pod, bare_pod()))
    for node in NODES:
        both = oracle.affinity_allows(pod, node) and oracle.affinity_allows(alone, node)
        assert oracle.affinity_allows(injected, node) == both


@given(pods, profiles, sites)
@settings(max_examples=150)
def test_a_copied_annotation_does_not_stand_in_for_the_rules(pod, profile, site):
    honest = site.injector.inject(pod, profile, "studio").pod
    forged = copy.deepcopy(pod)
    forged.setdefault("metadata", {})["annotations"] = honest["metadata"]["annotations"]
    result = site.injector.inject(forged, profile, "studio").pod
    assert gpu_request(result) == gpu_request(honest)
    assert result["spec"].get("tolerations") == honest["spec"].get("tolerations")
    assert (result["spec"].get("affinity") or {}).get("podAntiAffinity") == (honest["spec"].get("affinity") or {}).get(
        "podAntiAffinity"
    )
    for node in NODES:
        assert oracle.affinity_allows(result, node) == oracle.affinity_allows(honest, node)


def leaves(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))


@pytest.mark.parametrize("garbage", [None, 7, "text", True, [], [None], [7], {}, {"x": {}}], ids=repr)
def test_garbage_anywhere_in_a_pod_gives_a_patch_that_applies_or_a_clear_error(garbage):
    spec = {
        "gpu": {"models": ["L4"]},
        "ha": {"level": "zone", "mode": "balanced", "preferredLevel": "host"},
        "networks": [{"name": "fast", "resourceName": "intel.com/sriov"}],
        "resources": {"requests": {"cpu": 1}},
        "runtimeClassName": "nvidia",
    }
    place, profile = Site(settings={"schemes": ["gfd"]}), parsed(**spec)
    own = {
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "Exists"}]}]}}
    }
    model = over_the_wire(place.inject(bare_pod(affinity=own, tolerations=[{"key": "a"}]), **spec).pod)
    refused = 0
    for *parents, last in filter(None, leaves(model)):
        holder = pod = copy.deepcopy(model)
        for key in parents:
            holder = holder[key]
        holder[last] = garbage
        try:
            result = place.injector.inject(pod, profile, "studio")
            restoring = place.injector.restore(pod, model), place.injector.restore(model, pod)
        except InvalidObject:
            refused += 1
            continue
        assert jsonpatch.apply_patch(pod, over_the_wire(result.patch)) == result.pod
        assert result.patch == [] or all(f.severity is not Severity.ERROR for f in result.findings)
        jsonpatch.apply_patch(pod, restoring[0])
    assert refused
