"""Each rule for a mistake fires on the mistake, and stays quiet on its harmless twin."""

import re
from pathlib import Path

import pytest

from deskfit.engine.engine import Engine
from deskfit.model.findings import RULES
from deskfit.model.names import HOSTNAME, PROFILE_LABEL, ZONE
from tests.support.engine import (
    GPU,
    apart,
    assert_fixes_work,
    engine_of,
    finding,
    l4,
    near,
    node,
    preferring,
    profile,
    requiring,
    running,
    spread,
    workload,
    zones,
)

ROOT = Path(__file__).parents[2]
MEMORY, PRODUCT = "nvidia.com/gpu.memory", "nvidia.com/gpu.product"
TOLERANT = [{"key": GPU, "operator": "Exists"}]
CLUSTER = [
    *zones(gpus=4, labels=l4() | {"vram": "24GB"}),
    node("spare", None, 4, labels=l4()),
    node("tainted", "a", 4, labels=l4() | {"pool": "own"}, taints=[GPU]),
    running("cache", "n0", 0, labels={"app": "cache", "tier": "gpu"}),
    profile(gpu={}),
]


def selecting(key=HOSTNAME, **labels):
    return apart(key, selector={"matchLabels": labels})


def labelled_outside():
    manifest = workload()
    manifest["metadata"]["labels"] = {PROFILE_LABEL: "cad"}
    return manifest


# The rule, its severity, the mistake, its twin, and whether a fix is found.
CASES = [
    (
        "non-integer-comparison",
        "error",
        workload(affinity=requiring([(MEMORY, "Gt", "16Gi")])),
        workload(affinity=requiring([(MEMORY, "Gt", "16384")])),
        True,
    ),
    (
        "non-integer-comparison",
        "warning",
        workload(affinity=requiring([(MEMORY, "Gt", "1.5")], [(MEMORY, "Exists")])),
        workload(),
        True,
    ),
    (
        "non-integer-comparison",
        "error",
        workload(affinity=preferring((MEMORY, "Gt", "16GB"))),
        workload(affinity=preferring((MEMORY, "Gt", "16"))),
        True,
    ),
    (
        "non-integer-comparison",
        "warning",
        workload(affinity=preferring((MEMORY, "Gt", "16GB")), nodeSelector={ZONE: "b"}),
        workload(),
        True,
    ),
    (
        "non-integer-label",
        "warning",
        workload(affinity=preferring(("vram", "Gt", "16"))),
        workload(affinity=preferring((MEMORY, "Gt", "16"))),
        False,
    ),
    (
        "contradictory-rules",
        "error",
        workload(nodeSelector={ZONE: "a"}, affinity=requiring([(ZONE, "In", "b")])),
        workload(nodeSelector={ZONE: "a"}, affinity=requiring([(ZONE, "In", "a", "b")])),
        False,
    ),
    ("contradictory-rules", "error", workload(affinity=requiring([])), workload(), False),
    (
        "contradictory-rules",
        "error",
        workload(affinity=near(ZONE, "cache") | selecting(ZONE, app="cache")),
        workload(affinity=near(ZONE, "cache") | selecting(app="cache")),
        False,
    ),
    (
        "pod-refused",
        "error",
        workload(affinity=apart(HOSTNAME, matchLabelKeys=["app"])),
        workload(affinity=apart(HOSTNAME, matchLabelKeys=["pod-template-hash"])),
        True,
    ),
    (
        "unknown-topology-key",
        "warning",
        workload(2, affinity=apart("failure-domain.beta.kubernetes.io/zone")),
        workload(2, affinity=apart(ZONE)),
        True,
    ),
    (
        "unknown-topology-key",
        "warning",
        workload(2, topologySpreadConstraints=[spread("topology.kubernetes.io/zones")]),
        workload(2, topologySpreadConstraints=[spread()]),
        True,
    ),
    (
        "topology-key-missing",
        "warning",
        workload(2, affinity=apart(ZONE)),
        workload(2, affinity=apart(ZONE) | requiring([(ZONE, "Exists")])),
        True,
    ),
    (
        "selector-misses-own-pods",
        "warning",
        workload(2, affinity=selecting(app="desktop")),
        workload(2, affinity=selecting(app="cache")),
        True,
    ),
    (
        "selector-misses-own-pods",
        "warning",
        workload(2, affinity=apart(HOSTNAME, namespaces=["studio"])),
        workload(2, affinity=apart(HOSTNAME, namespaces=["default"])),
        True,
    ),
    (
        "selector-misses-own-pods",
        "warning",
        workload(2, topologySpreadConstraints=[spread(selector={})]),
        workload(2, topologySpreadConstraints=[spread()]),
        True,
    ),
    (
        "selector-catches-others",
        "warning",
        workload(2, labels={"tier": "gpu"}, affinity=selecting(tier="gpu")),
        workload(2, affinity=apart(HOSTNAME)),
        True,
    ),
    (
        "split-node-terms",
        "warning",
        workload(affinity=requiring([(ZONE, "In", "a")], [(PRODUCT, "In", "NVIDIA-L4")])),
        workload(affinity=requiring([("cloud.google.com/gke-accelerator", "Exists")], [(PRODUCT, "Exists")])),
        True,
    ),
    (
        "split-node-terms",
        "warning",
        workload(affinity=requiring([(MEMORY, "Gt", "1")], [(PRODUCT, "Exists")])),
        workload(affinity=requiring([(ZONE, "In", "a")], [(ZONE, "In", "b")])),
        True,
    ),
    (
        "toleration-without-attraction",
        "warning",
        workload(1, 0, tolerations=TOLERANT),
        workload(tolerations=TOLERANT),
        True,
    ),
    ("gpu-without-toleration", "warning", workload(), workload(labels={PROFILE_LABEL: "cad"}), True),
    (
        "preference-unmet",
        "warning",
        workload(affinity=preferring((ZONE, "In", "z"))),
        workload(affinity=preferring((ZONE, "In", "a"))),
        True,
    ),
    ("no-spare-domain", "note", workload(4, affinity=apart(HOSTNAME)), workload(3, affinity=apart(HOSTNAME)), False),
    ("replicas-not-separated", "note", workload(2), workload(2, topologySpreadConstraints=[spread()]), False),
    ("profile-label-misplaced", "error", labelled_outside(), workload(labels={PROFILE_LABEL: "cad"}), True),
    (
        "unknown-profile",
        "error",
        workload(labels={PROFILE_LABEL: "cadd"}),
        workload(labels={PROFILE_LABEL: "cad"}),
        True,
    ),
    (
        "no-eligible-node",
        "error",
        workload(nodeSelector={PRODUCT: "L4"}),
        workload(nodeSelector={PRODUCT: "NVIDIA-L4"}),
        True,
    ),
    (
        "untolerated-taint",
        "error",
        workload(nodeSelector={"pool": "own"}),
        workload(nodeSelector={"pool": "own"}, tolerations=TOLERANT),
        True,
    ),
]


@pytest.mark.parametrize(("rule", "severity", "mistake", "twin", "fixable"), CASES, ids=[case[0] for case in CASES])
def test_mistake(rule, severity, mistake, twin, fixable):
    engine = engine_of(*CLUSTER)
    judgement = engine.judge(mistake)
    found = finding(judgement, rule)
    assert (found.severity, bool(found.fixes)) == (severity, fixable)
    assert_fixes_work(engine, mistake, judgement)
    assert rule not in {one.rule for one in engine.judge(twin).findings}


def test_a_legacy_topology_key_is_known_without_a_cluster():
    judgement = Engine().judge(workload(2, affinity=apart("failure-domain.beta.kubernetes.io/zone")))
    assert f"did you mean {ZONE}?" in finding(judgement, "unknown-topology-key").message


def test_a_similar_model_is_not_offered_as_a_fix():
    assert not finding(
        engine_of(*CLUSTER).judge(workload(nodeSelector={PRODUCT: "NVIDIA-L40"})), "no-eligible-node"
    ).fixes


def test_the_manual_has_every_rule_and_no_other():
    assert set(re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs" / "rules.md").read_text(), re.MULTILINE)) == set(RULES)


def test_every_rule_that_the_source_reports_is_in_the_catalogue():
    source = "".join(path.read_text() for path in (ROOT / "app").rglob("*.py"))
    assert set(re.findall(r'(?:Finding|Cause)\(\s*"([a-z-]+)"', source)) <= set(RULES)
