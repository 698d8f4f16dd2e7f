"""Reading profiles, pools and the settings' GPU section, and the files that are generated from them."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from deskfit.model.fields import InvalidObject, dotted
from deskfit.model.findings import Severity
from deskfit.model.nodes import Taint
from deskfit.profiles.hardware import Hardware
from deskfit.profiles.pools import parse_pool
from deskfit.profiles.schema import parse_profile
from schemas.generate import generated_files
from tests.support import bad_profiles as bad
from tests.support import cluster
from tests.support.gpu_oracle import GPU, admitted_nodes, make_node, sample_nodes
from tests.support.injecting import Site, bare_pod, parsed, pool_manifest

ROOT = Path(__file__).parent.parent.parent
POLICIES = {path.stem: yaml.safe_load(path.read_text()) for path in sorted((ROOT / "policies").glob("*.yaml"))}


def refusal(read, value):
    with pytest.raises(InvalidObject) as raised:
        read(value)
    return dotted(raised.value.path), raised.value.cause


def editor_errors(manifest):
    schema = json.loads((ROOT / "schemas" / f"{manifest['kind'].lower()}.json").read_text())
    jsonschema.Draft7Validator.check_schema(schema)
    return list(jsonschema.Draft7Validator(schema).iter_errors(manifest))


@pytest.mark.parametrize(("spec", "field", "words"), bad.CONTRADICTIONS + bad.MALFORMED + bad.SUBTLE, ids=bad.case_id)
def test_a_bad_profile_is_refused_with_the_field_and_the_reason(spec, field, words):
    path, cause = refusal(parse_profile, cluster.profile("cad", **spec))
    assert path == field
    assert words in cause


@pytest.mark.parametrize(("spec", "field", "words"), bad.AGAINST_THE_CATALOGUE, ids=bad.case_id)
def test_a_profile_that_no_card_can_meet_is_an_error_and_refuses_pods(spec, field, words):
    (finding,) = Site().injector.check(parsed(**spec))
    assert (finding.rule, finding.severity, dotted(finding.path)) == ("invalid-profile", Severity.ERROR, field)
    assert words in finding.message
    assert [found.rule for found in Site().inject(**spec).findings] == ["invalid-profile"]


@pytest.mark.parametrize(
    ("gpu", "findings"),
    [
        ({"models": ["T4", "L40S"], "minMemory": "48Gi"}, [("invalid-profile", "warning")]),
        ({"models": ["A100"], "minMemory": "80Gi", "preferredModels": ["A100-80GB"]}, []),
        ({"models": ["A10-4Q"], "sharing": "vgpu"}, []),
        ({"models": ["X1"], "minMemory": "500Gi"}, [("unknown-gpu-model", "warning")]),
        ({"sharing": "time-slicing", "minMemory": "4Gi"}, [("share-not-enforced", "note")]),
    ],
    ids=str,
)
def test_a_profile_that_can_work_is_no_error(gpu, findings):
    assert [(found.rule, found.severity) for found in Site().injector.check(parsed(gpu=gpu))] == findings


def test_an_unknown_model_gets_the_nearest_names_until_the_fleet_shows_it():
    site, profile = Site(), parsed(gpu={"models": ["L40X"]})
    assert site.injector.check(profile)[0].message.endswith("L40X; nearest: L40, L40S, L4")
    site.add([make_node("new", {"nvidia.com/gpu.product": "NVIDIA-L40X"}, {GPU: 1})])
    assert site.injector.check(profile) == []


def test_a_card_in_the_fleet_outranks_the_catalogue():
    large = make_node("large", {"nvidia.com/gpu.product": "Tesla-T4", "nvidia.com/gpu.memory": 49140}, {GPU: 1})
    assert Site([large]).injector.check(parsed(gpu={"models": ["T4"], "minMemory": "48Gi"})) == []


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"metadata": {}}, "metadata.name"),
        ({"metadata": {"name": "a" * 64}}, "metadata.name"),
        ({"metadata": {"name": "CAD"}}, "metadata.name"),
        ({"apiVersion": "deskfit.io/v2"}, "apiVersion"),
        ({"gpu": {}}, "gpu"),
        ({"spec": []}, "spec"),
        ({"spec": {1: 2}}, "spec[1]"),
        ({"spec": {"gpu": {"models": [None]}}}, "spec.gpu.models[0]"),
    ],
    ids=str,
)
def test_a_malformed_object_names_its_field(changes, field):
    assert refusal(parse_profile, cluster.profile("cad") | changes)[0] == field


def test_the_digest_follows_the_meaning_alone():
    plain = parsed(gpu={"minMemory": "24Gi"}).digest
    assert parsed("other", gpu={"count": 1, "minMemory": "24Gi", "models": None}, ha={"level": "none"}).digest == plain
    assert len({plain, parsed(gpu={"minMemory": "48Gi"}).digest, parsed(gpu={}).digest, parsed().digest}) == 4
    # Running pods would all count as outdated if it changed.
    assert plain == "6a716247d32f"


@pytest.mark.parametrize(("spec", "field", "words"), bad.POOLS, ids=bad.case_id)
def test_a_bad_pool_is_refused_with_the_field_and_the_reason(spec, field, words):
    path, cause = refusal(parse_pool, pool_manifest(**spec))
    assert path == field
    assert words in cause


def test_what_a_pool_does_not_state_is_no_limit():
    spec = {"labels": {"pool": "l4"}, "taints": [{"key": GPU}], "allocatable": {GPU: 4, "cpu": "7500m"}, "zones": ["a"]}
    pool = parse_pool(pool_manifest(**spec))
    assert (pool.min_nodes, pool.max_nodes, pool.taints) == (0, None, (Taint(GPU, "", "NoSchedule"),))
    assert [pool.allocatable[name] for name in (GPU, "cpu", "pods")] == [4, 7500, 110]
    assert min(pool.allocatable["memory"], pool.allocatable["ephemeral-storage"]) > 2**50


@pytest.mark.parametrize(
    ("section", "field", "words"),
    [
        ({"scheme": ["gfd"]}, "gpu.scheme", "did you mean schemes?"),
        ({"schemes": ["gcp"]}, "gpu.schemes[0]", "is not one of gfd, gke"),
        ({"customSchemes": [{"name": "gke", "model": "a"}]}, "gpu.customSchemes[0].name", "already"),
        ({"customSchemes": [{"name": "site"}]}, "gpu.customSchemes[0]", "needs a model label"),
        ({"cards": [{"name": "X1"}]}, "gpu.cards[0].memory", "is required"),
        ({"cards": [{"name": "X1", "memory": "24Gi"}]}, "gpu.cards[0].memory", "expected a number"),
        ({"cards": [{"name": "L4", "spellings": {"site": ["a"]}}]}, "gpu.cards[0].spellings.site", "is not one of"),
    ],
    ids=str,
)
def test_bad_gpu_settings_are_refused_with_the_field_and_the_reason(section, field, words):
    path, cause = refusal(Hardware, section)
    assert path == field
    assert words in cause


def test_the_generated_files_are_in_step_with_the_models():
    assert [path.name for path, text in generated_files().items() if path.read_text() != text] == [], "run make schemas"


@pytest.mark.parametrize(("spec", "field", "words"), bad.MALFORMED, ids=bad.case_id)
def test_an_editor_marks_a_malformed_profile(spec, field, words):
    assert editor_errors(cluster.profile("cad", **spec))


@pytest.mark.parametrize("name", POLICIES)
def test_a_starter_profile_is_clean_and_finds_sample_nodes(name):
    site, profile = Site(sample_nodes()), parse_profile(POLICIES[name])
    # The sample fleets keep some cards whole that office would share.
    findings = [each for each in site.injector.check(profile) if each.rule != "gpu-model-unusable"]
    assert (profile.name, findings, editor_errors(POLICIES[name])) == (name, [], [])
    assert admitted_nodes(sample_nodes(), site.injector.inject(bare_pod(), profile, "studio").pod)


def test_two_starter_profiles_differ_only_in_their_level():
    assert (
        POLICIES["cad"]["spec"] | {"ha": {"level": "host"}} == POLICIES["cad-host"]["spec"] != POLICIES["cad"]["spec"]
    )


@pytest.mark.parametrize("page", ["profiles", "platforms", "pools"])
def test_the_examples_in_the_manual_are_valid(page):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL)
    assert blocks
    for example in map(yaml.safe_load, blocks):
        if example.get("kind") == "DesktopProfile":
            assert Site().injector.check(parse_profile(example)) == editor_errors(example) == []
        elif example.get("kind") == "DesktopPool":
            assert parse_pool(example).labels
            assert editor_errors(example) == []
        elif "gpu" in example:
            assert Site(settings=example["gpu"]).inject(gpu={"minMemory": "24Gi"}).findings == ()
