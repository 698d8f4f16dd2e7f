"""What `audit` finds in a running cluster, and what it leaves alone."""

import pytest

from deskfit.model.findings import RULES
from tests.support.engine import (
    HOSTNAME,
    PREFERRED,
    ZONE,
    apart,
    l4,
    node,
    replica,
    rolling,
    running,
    spread,
    term,
    thing,
    workload,
)  # fmt: skip
from tests.support.files import ROOT, write
from tests.support.insight import LABEL, as_json, card, desktop, on_cluster, whole_card

FLEET = [card("a1", "a", 4), card("a2", "a", 4), card("b1", "b", 4), node("cpu", "a", 0), node("cpu2", "b", 0)]
PLAIN = whole_card()
REQUIRED = whole_card(ha={"level": "zone"})
PREFERS = whole_card(ha={"level": "zone", "mode": "preferred"})
BY_PROFILE = whole_card(ha={"level": "zone", "groupBy": "profile"})
SOFT = {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term(ZONE)}]}}
SHARED, OUTSIDE = "replicas-share-domain", "node-outside-profile"
T4 = l4("15360", "Tesla-T4")
STARTING = node("starting", "a", 0, labels={"nvidia.com/gpu.present": "true"})
AUTOSCALER = thing("ConfigMap", "cluster-autoscaler-status", namespace="kube-system")
RELABELLED = desktop("x", "a1", whole_card("old"))
RELABELLED["metadata"]["labels"] = {LABEL: "cad"}


def desks(of, *homes, revisions="1111111"):
    return [of, *(desktop(f"d{n}", on, of, owner=("desk", revisions[n])) for n, on in enumerate(homes))]


def plain(*homes, **spec):
    return [replica(f"d{index}", on, 0, **spec) for index, on in enumerate(homes)]


def full(**outer):
    """One replica on each node without a GPU, and no third such node."""
    rules = {"affinity": apart(HOSTNAME)}
    return [*plain("cpu", "cpu2", **rules), workload(2, 0, outer=outer, **rules)]


CASES = {
    "healthy": (desks(REQUIRED, "a1", "b1"), []),
    "required HA is broken": (desks(REQUIRED, "a1", "a2"), [f"error {SHARED} Deployment/desk"]),
    "two revisions in a rollout": (desks(REQUIRED, "a1", "a2", revisions="12"), []),
    "bare Pods of one group": (
        [BY_PROFILE, desktop("x", "a1", BY_PROFILE), desktop("y", "a2", BY_PROFILE)],
        [f"error {SHARED} Group/profile.cad"],
    ),
    "one group name in two namespaces": (
        [BY_PROFILE, desktop("x", "a1", BY_PROFILE), desktop("y", "a2", BY_PROFILE, namespace="lab")], [],
    ),
    "preferred HA was not followed": (desks(PREFERS, "a1", "a2"), [f"warning {SHARED} Deployment/desk"]),
    "as even as the zones allow": (desks(PREFERS, "a1", "a2", "b1"), []),
    "no HA, on one node": (desks(PLAIN, "a1", "a1"), [f"warning {SHARED} Deployment/desk"]),
    "no HA, on two nodes": (desks(PLAIN, "a1", "a2"), []),
    "a pod's own anti-affinity is broken": (
        [*plain("cpu", "cpu3", affinity=apart(ZONE)), node("cpu3", "a", 0)], [f"error {SHARED} Deployment/desk"],
    ),
    "a template's preference was not followed": (
        [*plain("cpu", "cpu3"), node("cpu3", "a", 0), workload(2, 0, affinity=SOFT)],
        [f"warning {SHARED} Deployment/desk"],
    ),
    "within a spread's skew": (
        [*plain("cpu", "cpu3"), node("cpu3", "a", 0), workload(2, 0, topologySpreadConstraints=[spread(skew=2)])], [],
    ),
    "a Job's pods": ([running(name, "cpu", 0, owner=("Job", "bake")) for name in "xy"], []),
    "a smaller card": ([card("t4", "a", labels=T4), *desks(PLAIN, "t4")], [f"warning {OUTSIDE} Deployment/desk"]),
    "a lost HA label": ([card("lost"), *desks(REQUIRED, "lost")], [f"warning {OUTSIDE} Deployment/desk"]),
    "a failed node rule": (
        desks(whole_card(nodes={"required": [{"key": "ssd", "operator": "Exists"}]}), "a1"),
        [f"warning {OUTSIDE} Deployment/desk"],
    ),
    "a driver that restarts": ([STARTING, *desks(PLAIN, "starting")], []),
    "not injected": ([PLAIN, running("x", "a1", labels={LABEL: "cad"})], ["error not-injected Pod/x"]),
    "relabelled": ([PLAIN, RELABELLED], ["error not-injected Pod/x"]),
    "an older profile": ([PLAIN, desktop("x", "a1", REQUIRED)], ["warning outdated-profile Pod/x"]),
    "a deleted profile": ([PLAIN, desktop("x", "a1", whole_card("old"))], ["error unknown-profile Pod/x"]),
    "profiles that are not in the view": ([desktop("x", "a1", PLAIN)], []),
    "an untainted GPU node": (
        [card("open", taints=()), running("x", "open", 0)], ["warning untainted-gpu-node Node/open"],
    ),
    "only a passing taint": (
        [card("open", taints=["node.kubernetes.io/not-ready"]), running("x", "open", 0)],
        ["warning untainted-gpu-node Node/open"],
    ),
    "those that belong on a GPU node": (
        [
            card("open", taints=()), running("x", "open"), running("y", "open", 0, owner=("DaemonSet", "logs")),
            running("z", "open", 0, owner=("Node", "open")),
        ],
        [],
    ),
    "no room for a surge": (full(), ["warning rollout-stuck Deployment/desk"]),
    "room is made first": (full(**rolling(unavailable=1)), []),
    "Recreate": (full(strategy={"type": "Recreate"}), []),
    "a replica's node is cordoned": (
        [*full(**rolling(unavailable=1)), node("cpu2", "b", 0, cordoned=True)],
        ["warning rollout-stuck Deployment/desk"],
    ),
    "an autoscaler may add the node": (
        [*full(**rolling(unavailable=1)), node("cpu2", "b", 0, cordoned=True), AUTOSCALER], [],
    ),
    "a workload whose profile is not in the view": (
        [*desks(PLAIN, "a1")[1:], workload(gpus=0, labels={LABEL: "cad"})], [],
    ),
}  # fmt: skip


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_findings(objects, expected):
    report = as_json([*FLEET, *objects], "audit")
    assert [f"{one['severity']} {one['rule']} {one['kind']}/{one['name']}" for one in report["findings"]] == expected


def test_every_rule_is_in_the_catalogue_and_the_manual():
    manual = (ROOT / "docs" / "rules.md").read_text()
    for rule in {line.split()[1] for _, expected in CASES.values() for line in expected}:
        assert rule in RULES and f"`{rule}`" in manual


@pytest.mark.parametrize(
    ("case", "statuses"), [("healthy", (0, 0)), ("an older profile", (0, 1)), ("not injected", (1, 1))]
)
def test_errors_fail_and_with_strict_so_do_warnings(case, statuses):
    cluster = [*FLEET, *CASES[case][0]]
    assert (on_cluster(cluster, "audit").status, on_cluster(cluster, "audit", "--strict").status) == statuses


def test_the_settings_change_a_rules_severity(tmp_path):
    settings = write(tmp_path / "settings.yaml", {"rules": {"outdated-profile": "error"}})
    assert on_cluster([*FLEET, *CASES["an older profile"][0]], "audit", "--settings", settings).status == 1


def test_the_text_names_pods_nodes_and_fixes():
    text = on_cluster([*FLEET, *CASES["required HA is broken"][0]], "audit").out
    assert f"own {ZONE}, but a holds 2" in text
    assert "pods: d0 on a1, d1 on a2" in text
    assert "unchecked: Deployments" in text
    assert "fix: set maxUnavailable to 1" in on_cluster([*FLEET, *full()], "audit").out


def test_the_text_is_cut_short_and_the_json_is_not():
    cluster = [*FLEET, *(running(f"x{index}", "a1", labels={LABEL: "cad"}) for index in range(23))]
    assert "3 more of [not-injected]" in on_cluster(cluster, "audit").out
    assert len(as_json(cluster, "audit")["findings"]) == 23


def test_a_namespace_is_audited_alone():
    cluster = [*FLEET, *CASES["not injected"][0], running("y", "a1", namespace="lab")]
    assert as_json(cluster, "audit", "-n", "lab")["findings"] == []
    assert as_json(cluster, "audit", "-n", "default")["passed"] is False


@pytest.mark.parametrize(
    ("objects", "arguments", "words"), [([], [], "shows no pods"), (plain("cpu"), ["-n", "lba"], "no namespace lba")]
)
def test_an_audit_of_nothing_does_not_pass(objects, arguments, words):
    result = on_cluster([*FLEET, *objects], "audit", *arguments)
    assert result.status == 2
    assert words in result.err
