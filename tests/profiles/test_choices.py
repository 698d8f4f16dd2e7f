"""The resource names and fallbacks that a Pod may get, and how a choice is kept, withdrawn and made anew."""

import json

import jsonpatch
import pytest

from deskfit.model.names import PREFERRED
from deskfit.profiles.choices import Choice
from deskfit.profiles.record import read_record
from tests.support.gpu_oracle import GPU, admitted_nodes, node_rules, sample_nodes, score
from tests.support.injecting import Site, bare_pod, container, gpu_request, parsed, said, with_metadata

NODES = sample_nodes("gfd-whole", "gfd-timeslice", "gfd-timeslice-renamed", "gfd-mig-mixed")
SITE = Site(NODES)
INJECTOR = SITE.injector
SPEC = {
    "gpu": {"models": ["L40S"]},
    "fallback": {"gpus": [{"models": ["T4", "L4"], "sharing": "time-slicing"}], "cpu": True},
}
PROFILE = parsed(**SPEC)
CHOICES = (Choice(0, GPU), Choice(1, GPU), Choice(1, f"{GPU}.shared"), Choice(2, ""))
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def record_of(pod):
    return read_record(pod["metadata"]["annotations"]["deskfit.io/applied"])


def injected(choice, pod=None):
    return json.loads(json.dumps(INJECTOR.inject(pod or bare_pod(), PROFILE, "studio", choice).pod))


def test_choices_go_by_tier_and_then_by_size():
    assert INJECTOR.choices(PROFILE) == INJECTOR.choices(PROFILE, bare_pod()) == CHOICES
    slices = INJECTOR.choices(parsed(gpu={"sharing": "mig", "minMemory": "20Gi", "models": ["H100"]}))
    assert [choice.resource for choice in slices] == ["nvidia.com/mig-2g.20gb", "nvidia.com/mig-3g.40gb"]


def test_a_tier_that_no_node_meets_still_has_a_choice():
    assert Site().injector.choices(PROFILE) == (Choice(0, GPU), Choice(1, GPU), Choice(2, ""))


def test_the_default_is_the_first_tiers_most_plentiful_name():
    profile = parsed(gpu={"sharing": "mig", "minMemory": "24Gi", "graphics": True})
    assert INJECTOR.default_choice(profile) == Choice(0, "nvidia.com/mig-1g.24gb.gfx")
    few_small = [
        {**node, "status": {"allocatable": {"nvidia.com/mig-1g.10gb": "1", "nvidia.com/mig-3g.40gb": "2"}}}
        for node in NODES[-1:]
    ]
    assert Site(few_small).injector.default_choice(parsed(gpu={"sharing": "mig"})).resource == "nvidia.com/mig-3g.40gb"


def test_each_choice_gets_the_nodes_of_its_own_tier():
    assert [sorted(admitted_nodes(NODES, injected(choice))) for choice in CHOICES[:3]] == [
        ["whole-l40s-1"],
        ["slice-t4-1", "slice-t4-2"],
        ["renamed-l4-1", "renamed-l4-2"],
    ]


def test_the_last_fallback_gets_nothing_of_a_gpu():
    pod = INJECTOR.inject(bare_pod(), parsed(**SPEC, avoid=["hot"]), "studio", CHOICES[-1]).pod
    assert list(pod["spec"].pop("affinity")["nodeAffinity"]) == [PREFERRED]
    assert pod["spec"] == bare_pod()["spec"]


@pytest.mark.parametrize("choice", CHOICES, ids=str)
def test_a_fallback_is_said_once_and_a_second_pass_keeps_it(choice):
    first = INJECTOR.inject(bare_pod(), PROFILE, "studio", choice)
    assert said(first) == [("gpu-fallback", "warning")] * bool(choice.tier)
    assert (record_of(first.pod).tier, record_of(first.pod).resource) == choice
    assert INJECTOR.choices(PROFILE, first.pod) == (choice,)
    for other in CHOICES:
        again = INJECTOR.inject(first.pod, PROFILE, "studio", other)
        assert (again.patch, again.findings, again.choice) == ([], (), choice)


def test_a_pods_own_request_picks_the_first_tier_that_allows_it():
    pod = bare_pod(containers=[container("main", **{f"{GPU}.shared": 1})])
    assert INJECTOR.choices(PROFILE, pod) == (CHOICES[2],)
    assert record_of(injected(CHOICES[0], pod)).asked


def test_a_copied_record_of_no_gpu_does_not_lift_the_count():
    pod = with_metadata(
        bare_pod(containers=[container("main", **{GPU: 4})]),
        annotations=injected(CHOICES[-1])["metadata"]["annotations"],
    )
    assert said(INJECTOR.inject(pod, PROFILE, "studio")) == [("profile-conflict", "error")]


def rule(key, *values):
    return {"key": key, "operator": "In", "values": list(values)}


def own_rules(*terms):
    affinity = {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": list(term)} for term in terms]}}
    return bare_pod(affinity={"nodeAffinity": affinity}, tolerations=[{"key": "team", "operator": "Exists"}])


PODS = {
    "no rules": bare_pod(),
    "one term": own_rules([rule("rack", "a"), rule("nvidia.com/gpu.count", "2", "4")]),
    "two terms": own_rules([rule("rack", "a")], [rule("rack", "b"), rule("row", "1")]),
}


@pytest.mark.parametrize("pod", PODS.values(), ids=PODS)
@pytest.mark.parametrize("choice", CHOICES, ids=str)
def test_a_withdrawn_pod_can_take_any_choice_as_if_it_were_new(pod, choice):
    withdrawn = INJECTOR.withdraw(injected(choice, pod))
    assert INJECTOR.choices(PROFILE, withdrawn) == CHOICES
    for other in CHOICES:
        again, fresh = injected(other, withdrawn), injected(other, pod)
        assert gpu_request(again) == gpu_request(fresh)
        assert again["spec"].get("tolerations") == fresh["spec"].get("tolerations")
        assert [node_rules(again, kind) for kind in ("required", "preferred")] == [
            node_rules(fresh, kind) for kind in ("required", "preferred")
        ]


def test_a_request_that_the_pod_brought_is_not_withdrawn():
    pod = injected(None, bare_pod(containers=[container("main", **{GPU: 1})]))
    assert gpu_request(INJECTOR.withdraw(pod)) == {GPU: 1}


@pytest.mark.parametrize("gpu", [{"sharing": "mig", "migProfile": "1g.10gb"}, {"allocation": "dra"}], ids=str)
def test_a_copy_from_before_an_edit_of_the_profile_gets_the_new_gpu_and_no_refusal(gpu):
    old = json.loads(json.dumps(SITE.inject(gpu=gpu).pod))
    result = INJECTOR.inject(old, PROFILE, "studio")
    assert result.findings == ()
    assert jsonpatch.apply_patch(old, json.loads(json.dumps(result.patch))) == result.pod
    assert (gpu_request(result.pod), admitted_nodes(NODES, result.pod)) == ({GPU: "1"}, {"whole-l40s-1"})
    assert "deskfit-gpu" not in json.dumps(result.pod)


def test_avoid_outweighs_the_choice_of_size_and_never_blocks():
    nodes = {node["metadata"]["name"]: node for node in json.loads(json.dumps(NODES))}
    pod = SITE.inject(gpu={"minMemory": "24Gi"}, avoid=["hot", "busy"]).pod
    small, large = nodes["whole-l4-1"], nodes["whole-l40s-1"]
    assert score(pod, small) > score(pod, large)
    small["metadata"]["labels"]["deskfit.io/gpu-hot"] = "true"
    assert score(pod, small) < score(pod, large)
    assert "whole-l4-1" in admitted_nodes([small], pod)


@pytest.mark.parametrize(
    ("gpu", "for_profile", "for_pods"),
    [
        pytest.param({"models": ["L40S", "A16"]}, ["warning"], ["warning"], id="only shared"),
        pytest.param({"models": ["A100"], "sharing": "mps"}, ["warning"], ["warning"], id="nothing else to use"),
        pytest.param({"models": ["T4", "A10"], "sharing": "time-slicing"}, ["note"], [], id="kept whole"),
        pytest.param({"models": ["L40S", "H200"]}, [], [], id="not in the fleet at all"),
    ],
)
def test_a_model_that_the_fleet_has_only_in_another_mode_is_named(gpu, for_profile, for_pods):
    assert [f.severity for f in INJECTOR.check(parsed(gpu=gpu)) if f.rule == "gpu-model-unusable"] == for_profile
    assert [f.severity for f in SITE.inject(gpu=gpu).findings if f.rule == "gpu-model-unusable"] == for_pods
