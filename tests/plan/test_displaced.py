"""Nodes that are lost or drained, disruption budgets, and waves."""

import pytest

import deskfit
from deskfit.model.names import ZONE
from deskfit.plan.budgets import budgets_blocking_drains
from deskfit.plan.planning import Question, describe_pending, make_plan
from deskfit.solver.budget import TooMuchWork
from tests.plan.builders import budget, cluster, machine, outcomes, running
from tests.support import engine as build
from tests.support.engine import GPU, quota
from tests.support.files import ROOT

FLEET = [machine("l40s-a1"), machine("l40s-a2"), machine("t4-b"), machine("t4-c")]
ZONE_A = f"{ZONE}=a"


def on(*arguments, **more):
    return running(FLEET, *arguments, **more)


@pytest.mark.parametrize("how", ["lose", "drain"])
@pytest.mark.parametrize(
    ("there", "nodes", "outcome", "words"),
    [
        pytest.param(on("d", "any", "l40s-a1"), ZONE_A, "moves", "any order", id="no ties"),
        pytest.param(on("d", "any", "l40s-a1", zone="a"), "node/l40s-a1", "moves", "", id="within its volume's zone"),
        pytest.param(on("d", "any", "l40s-a1", zone="a"), ZONE_A, "stranded", "claim home-d", id="home volume"),
        pytest.param(on("d", "ultra", "l40s-a1"), ZONE_A, "stranded", "no node that suits it", id="no such card"),
        pytest.param(on("d", "flex", "l40s-a1"), ZONE_A, "moves", "", id="fallback"),
        pytest.param(on("d", "flex", "l40s-a1", kind="Pod"), ZONE_A, "moves", "", id="a bare Pod chooses anew"),
        pytest.param(
            on("d", "any", "l40s-a1", kind="Pod", nodeSelector={ZONE: "a"}), ZONE_A, "stranded", "suits it",
            id="and keeps its own rules",
        ),
        pytest.param(on("d", "apart", "l40s-a1", "t4-b", "t4-c"), ZONE_A, "stranded", "anti-affinity", id="HA"),
        pytest.param(on("d", "apart", "l40s-a1", "t4-b", "t4-c"), "node/l40s-a1", "moves", "", id="its zone reopens"),
        pytest.param(
            [*on("d", "any", "l40s-a1"), quota({f"requests.{GPU}": "1"}, {f"requests.{GPU}": "1"})], ZONE_A, "moves",
            "", id="it gives its quota back",
        ),
        pytest.param(
            [*on("d", "any", "l40s-a1"), quota({f"requests.{GPU}": "0"}, {f"requests.{GPU}": "1"})], ZONE_A, "stranded",
            "quota team", id="a quota that has shrunk",
        ),
    ],
)  # fmt: skip
def test_a_displaced_desktop(how, there, nodes, outcome, words):
    found = cluster(*FLEET, *there).plan(**{how: nodes})
    [pod] = found.displaced
    assert (pod.node, pod.outcome, found.verdict) == (
        "l40s-a1",
        outcome,
        "fits" if outcome == "moves" else "falls-short",
    )
    assert words in pod.reason
    assert (pod.likely_node is None) == (outcome == "stranded")


def test_the_displaced_and_the_wanted_compete():
    found = cluster(*FLEET, *on("d", "ultra", "l40s-a1")).plan(lose="node/l40s-a1", want={"any": 2})
    assert (found.verdict, outcomes(found)) == ("may-fit", {"d-0": "may-move"})


def test_daemon_pods_stay_with_their_node():
    agent = build.running("agent", "t4-b", 0, owner=("DaemonSet", "agent"))
    assert cluster(*FLEET, agent, budget(maxUnavailable=0)).plan(drain="node/t4-b").verdict == "fits"


def test_a_pod_whose_rules_are_not_in_the_view_is_never_said_to_move():
    there = [*on("free", "any", "l40s-a1", kind="Pod"), *on("tied", "any", "l40s-a1", kind="Pod", zone="a")]
    found = make_plan(cluster(*FLEET, *there)._view.engine.context(), Question(lose=[ZONE_A]))
    assert outcomes(found) == {"free": "may-move", "tied": "stranded"}


def test_a_sibling_of_another_size_does_not_stand_in_for_a_pod():
    head, worker = (build.running(name, "t4-b", gpus, owner=("RayCluster", "r")) for name, gpus in (("h", 0), ("w", 2)))
    found = cluster(machine("t4-b"), build.node("small", gpus=1), head, worker).plan(lose=["node/t4-b"])
    assert outcomes(found) == {"h": "moves", "w": "stranded"}


def test_a_sibling_with_other_node_rules_does_not_stand_in_for_a_pod():
    found = deskfit.Cluster.from_files(ROOT / "tests/data/cases/unlike-siblings.yaml").plan(lose=["node/b1"])
    assert outcomes(found) == {"bob": "stranded"}


def test_siblings_that_are_displaced_together_keep_their_own_node_rules():
    owner = ("DesktopSet", "team")
    pods = [build.running(zone, "gone", owner=owner, nodeSelector={ZONE: zone}) for zone in "ab"]
    nodes = [build.node("gone", "a", 2), build.node("left", "a", 2)]
    assert outcomes(cluster(*nodes, *pods).plan(lose=["node/gone"])) == {"a": "moves", "b": "stranded"}


def test_a_pending_pod_whose_rules_cost_too_much_is_unknown_and_no_error(monkeypatch):
    subject = cluster(*FLEET, *on("late", "apart", None))
    monkeypatch.setattr("deskfit.solver.budget.StepBudget.charge", too_much)
    [pod] = describe_pending(subject._view.engine.context(), subject._view.lookup)
    assert pod.outcome == "may-move" and "too many pods" in pod.reason


def too_much(*_):
    raise TooMuchWork


def test_a_view_without_volumes_says_so():
    there = [one for one in on("d", "any", "t4-b", zone="b") if not one["kind"].startswith("PersistentVolume")]
    assert cluster(*FLEET, *there).plan(lose="node/t4-b").unchecked == ("the volumes of some claims",)


def test_a_pod_whose_template_names_its_node_does_not_move():
    found = cluster(*FLEET, *on("d", "any", "t4-b", nodeName="t4-b")).plan(drain="node/t4-b")
    assert outcomes(found) == {"d-0": "stranded"}


def test_a_plan_leaves_the_cluster_as_it_was():
    subject = cluster(*FLEET, *on("d", "any", "l40s-a1"), quota({"pods": "3"}))
    fleet, before = subject._view.engine.fleet, subject.capacity(namespace="default").results
    version = fleet.version
    subject.plan(want={"any": 2}, lose="node/t4-b", drain=ZONE_A, add={"node/t4-c": 1}, waves=True)
    assert (fleet.version, subject.capacity(namespace="default").results) == (version, before)


PAIR = on("d", "any", "l40s-a1", "l40s-a1")
TIED = on("d", "ultra", "l40s-a1", "l40s-a2")


@pytest.mark.parametrize(
    ("there", "expected"),
    [
        pytest.param([*PAIR, budget(maxUnavailable=0)], "blocked", id="none may go"),
        pytest.param([*PAIR, budget(minAvailable="51%")], "blocked", id="a percentage rounds up"),
        pytest.param([*PAIR, budget(minAvailable=1)], "moves", id="one after the other"),
        pytest.param([*PAIR, budget(minAvailable=1), budget("too", maxUnavailable=2)], "blocked", id="two budgets"),
        pytest.param([*PAIR, budget(labels={"app": "other"}, maxUnavailable=0)], "moves", id="another's budget"),
        pytest.param(
            [*PAIR, budget(minAvailable=1, status={"observedGeneration": 1, "expectedPods": 2, "currentHealthy": 1})],
            "blocked", id="the status knows of an unready pod",
        ),
        pytest.param([*TIED, budget(maxUnavailable=1)], "blocked", id="the first replacement never starts"),
        pytest.param([*TIED, budget(maxUnavailable=2)], "stranded", id="both may go"),
    ],
)  # fmt: skip
def test_a_drain_keeps_to_disruption_budgets(there, expected):
    subject = cluster(*FLEET, *there)
    found = subject.plan(drain=ZONE_A)
    assert (set(outcomes(found).values()), found.verdict == "fits") == ({expected}, expected == "moves")
    assert "blocked" not in outcomes(subject.plan(lose=ZONE_A)).values()


def test_a_stranded_desktop_can_hold_up_one_that_has_a_seat():
    there = [*on("tied", "ultra", "l40s-a1"), *on("free", "any", "l40s-a2"), budget(maxUnavailable=1)]
    found = cluster(*FLEET, *there).plan(drain=ZONE_A)
    assert found.displaced[0].outcome == "may-move" and "stops the drain" in found.displaced[0].reason


@pytest.mark.parametrize(
    ("there", "words"),
    [
        pytest.param([*PAIR, budget(maxUnavailable="0%")], "allows no eviction", id="zero"),
        pytest.param([*on("d", "any", "t4-b"), budget(minAvailable=1)], "even with 1 pod ready", id="one replica"),
        pytest.param([*on("d", "any", "t4-b", kind="Pod"), budget(maxUnavailable=1)], "no controller", id="bare Pods"),
        pytest.param([*PAIR, budget(minAvailable=1), budget("too", minAvailable=1)], "two budgets", id="overlap"),
        pytest.param([*on("d", "any", "t4-b", None), budget(minAvailable=1)], None, id="only while one is Pending"),
        pytest.param([budget(maxUnavailable=0)], None, id="no pods"),
    ],
)
def test_budgets_that_block_every_drain(there, words):
    found = budgets_blocking_drains(cluster(*FLEET, *there)._view.engine.fleet)
    assert words in found[0].reason if words else not found


def test_waves_are_as_large_as_the_free_room_allows():
    fleet = [machine(f"l4-a{n}") for n in range(6)]
    there = [one for n in range(4) for one in running(fleet, f"d{n}", "any", f"l4-a{n}", f"l4-a{n}")]
    found = cluster(*fleet, *there).plan(drain=ZONE_A, waves=True)
    assert (found.verdict, [len(wave.nodes) for wave in found.waves]) == ("fits", [2, 2, 2])
    assert sorted(name for wave in found.waves for name in wave.nodes) == list(found.drained)


def test_nodes_that_no_wave_can_take_are_named():
    there = [
        *on("home", "any", "t4-b", zone="b"),
        *on("kept", "any", "t4-c"),
        budget(labels={"app": "kept"}, minAvailable=1),
    ]
    found = cluster(*FLEET, *there).plan(drain=ZONE, waves=True)
    assert (found.verdict, [wave.nodes for wave in found.waves]) == ("falls-short", [("l40s-a1", "l40s-a2")])
    assert [one.node for one in found.undrainable] == ["t4-b", "t4-c"]
    assert "claim home-home" in found.undrainable[0].reason and "Budget keep" in found.undrainable[1].reason


def test_capacity_counts_the_desktops_that_home_volumes_strand():
    there = [*on("x", "any", "l40s-a1", "l40s-a1", "l40s-a2"), *on("y", "any", "t4-b", zone="b")]
    [found] = cluster(*FLEET, machine("t4-d", 8), *there).capacity("any")
    assert (found.worst_zone.name, found.worst_zone.stranded) == ("b", 1)
    assert (found.worst_node.name, found.worst_node.stranded) == ("t4-b", 1)
    assert [(one.name, one.displaced, [pod.name for pod in one.desktops]) for one in found.zone_losses] == [
        ("a", 3, []),
        ("b", 1, ["y-0"]),
    ]


def test_capacity_counts_what_the_profiles_lack_together():
    there = [*on("x", "any", "l40s-a1", "l40s-a1"), *on("y", "flex", "l40s-a2", "l40s-a2"), *on("z", "any", "t4-b")]
    [found] = cluster(*FLEET, *there).capacity("flex")
    assert [(one.stranded, one.stranded_in_all) for one in found.zone_losses] == [(0, 1)]
