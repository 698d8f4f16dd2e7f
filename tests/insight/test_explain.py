"""What `explain` says, and how it finds its target."""

import pytest

from deskfit.reports.explain import explain_manifest
from tests.support.engine import (
    GPU,
    HOSTNAME,
    ZONE,
    apart,
    bound_claim,
    engine_of,
    mounting,
    near,
    node,
    preferring,
    quota,
    replica,
    requiring,
    running,
    spread,
    thing,
    workload,
    zones,
)
from tests.support.files import EXAMPLES, ON_FLEET, SPREAD, run, write
from tests.support.insight import LABEL, as_json, card, desktop, on_cluster, whole_card

PORT = [{"name": "main", "ports": [{"containerPort": 80, "hostPort": 5900}]}]
LOUD = {"matchLabels": {"app": "other"}}
TWO_ZONES = zones("ab", gpus=4)


def attempt_of(cluster, manifest):
    return explain_manifest(engine_of(*cluster).context(), manifest).attempt


@pytest.mark.parametrize(
    ("cluster", "manifest", "message", "pods"),
    [
        pytest.param([node("n", cordoned=True)], workload(), "1 is cordoned", (), id="cordon"),
        pytest.param([node("n", taints=["lab"])], workload(), "1 has the taint lab:NoSchedule", (), id="taint"),
        pytest.param(
            TWO_ZONES,
            workload(nodeSelector={ZONE: "c"}),
            f"2 do not meet {ZONE} In [c] (found: a, b)",
            (),
            id="selector",
        ),
        pytest.param(
            [node("n", "a")],
            workload(
                affinity=requiring([(ZONE, "In", "b"), ("rack", "Exists")], [(ZONE, "Exists"), ("ssd", "Exists")])
            ),
            "1 does not meet ssd Exists (no such label), nor any other term",
            (),
            id="the nearest of several terms",
        ),
        pytest.param(
            [node("n"), whole_card()],
            workload(labels={LABEL: "cad"}),
            "1 has no label that tells the GPU memory",
            (),
            id="profile",
        ),
        pytest.param(
            [node("n"), running("vnc", "n", containers=PORT, namespace="lab")],
            workload(containers=PORT),
            "1 has host port 5900/TCP in use",
            ("lab/vnc",),
            id="host port",
        ),
        pytest.param([node("n", gpus=0)], workload(), f"1 offers no {GPU}", (), id="no such resource"),
        pytest.param(
            [node("n")], workload(gpus=2), f"1 has 1 {GPU} allocatable, against a request of 2", (), id="small"
        ),
        pytest.param(
            [node("n", gpus=3), running("a", "n"), running("big", "n", 2), running("idle", "n", 0)],
            workload(),
            f"1 has 0 {GPU} free",
            ("default/big", "default/a"),
            id="full",
        ),
        pytest.param([node("n", resources={"pods": "0"})], workload(), "1 offers no pods", (), id="no pod slots"),
        pytest.param(
            [node("n", "a"), *bound_claim("home", ZONE, "b")],
            workload(volumes=mounting("home")),
            f"1 is out of reach of claim home, which needs {ZONE} In [b]",
            (),
            id="volume",
        ),
        pytest.param(
            [node("n")], workload(topologySpreadConstraints=[spread()]), f"1 lacks the label {ZONE}", (), id="no key"
        ),
        pytest.param(
            [node("n", "a", 4), node("m", "b", taints=["lab"])],
            workload(2, topologySpreadConstraints=[spread()]),
            "full at maxSkew 1, as b holds 0 matching pods",
            ("default/desk (replica 1)",),
            id="skew",
        ),
        pytest.param(
            TWO_ZONES,
            workload(affinity=near(ZONE, "db")),
            "namespace default that matches app In [db]",
            (),
            id="affinity",
        ),
        pytest.param(
            [*TWO_ZONES, running("x", "n0"), running("y", "n1")],
            workload(affinity=apart(ZONE, selector=LOUD), nodeSelector={ZONE: "a"}),
            "that this one must avoid",
            ("default/x",),
            id="anti-affinity",
        ),
        pytest.param(
            [node("n", gpus=2), running("shy", "n", affinity=apart(HOSTNAME))],
            workload(),
            "whose anti-affinity repels this one",
            ("default/shy",),
            id="another pod's anti-affinity",
        ),
    ],
)
def test_what_is_in_the_way_is_named(cluster, manifest, message, pods):
    found = attempt_of(cluster, manifest)
    [detail] = found.reasons[-1].details
    assert message in detail.message
    assert detail.pods == pods
    assert not found.ranking


def test_the_nearest_miss_comes_first_with_all_that_it_lacks():
    cluster = [node("a-cpu", gpus=0), node("b-both", taints=["lab"]), running("x", "b-both"), node("c-full")]
    misses = attempt_of([*cluster, running("y", "c-full")], workload()).misses
    assert [(miss.node, len(miss.details)) for miss in misses] == [("c-full", 1), ("b-both", 2), ("a-cpu", 1)]


def test_the_remaining_nodes_are_ranked_by_weighted_preferences():
    cluster = [*zones("abb"), node("old", "b", taints=[("old", "PreferNoSchedule")])]
    ranking = attempt_of(cluster, workload(affinity=preferring((ZONE, "In", "b")))).ranking
    assert [(one.node, one.score) for one in ranking] == [("n1", 500), ("n2", 500), ("n0", 300), ("old", 200)]


def test_the_replicas_that_were_tried_leave_the_fleet_again():
    engine = engine_of(*TWO_ZONES)
    assert explain_manifest(engine.context(), workload(9)).replica == 9
    assert explain_manifest(engine.context(), workload(8)).judgement.verdict == "fits"
    assert len(engine.fleet.pods) == 0


def test_a_stateful_set_stops_at_the_ordinal_whose_volume_is_out_of_reach():
    claims = [*bound_claim("home-desk-0", ZONE, "a"), *bound_claim("home-desk-1", ZONE, "gone")]
    manifest = workload(3, kind="StatefulSet", outer={"volumeClaimTemplates": [{"metadata": {"name": "home"}}]})
    found = explain_manifest(engine_of(*TWO_ZONES, *claims).context(), manifest)
    assert found.replica == 2
    assert "claim home-desk-1" in found.attempt.reasons[0].details[0].message


def test_a_daemon_set_is_tried_on_the_nodes_that_it_wants():
    cluster = [*zones("aab"), running("x", "n0")]
    found = attempt_of(cluster, workload(kind="DaemonSet", nodeSelector={ZONE: "a"}))
    assert found.message == f"1/2 nodes are available: 1 Insufficient {GPU}."


@pytest.mark.parametrize(
    ("others", "manifest", "words"),
    [
        pytest.param([], workload(schedulingGates=[{"name": "x"}]), "scheduling gate", id="gate"),
        pytest.param([], workload(volumes=mounting("home")), "claim home does not exist", id="claim"),
        pytest.param([quota({"pods": "1"})], workload(2), "quota team admits 1", id="quota"),
    ],
)
def test_what_holds_a_pod_back_whatever_the_nodes_say_is_named(others, manifest, words):
    [held] = explain_manifest(engine_of(*TWO_ZONES, *others).context(), manifest).held
    assert words in held


RULES = {"affinity": apart(ZONE)}
SHORT = [*TWO_ZONES, replica("desk-1", "n0", **RULES), replica("desk-2", "n1", **RULES), workload(3, **RULES)]
WAITING = [*SHORT, replica("desk-3", "", **RULES)]


@pytest.mark.parametrize("target", ["deployment/desk", "deploy/desk", "Deployments/desk", "deployment.apps/desk"])
def test_a_workload_is_explained_through_its_pending_pod(target):
    [found] = as_json(WAITING, "explain", target)["workloads"]
    assert (found["kind"], found["verdict"], found["attempt"]["pod"]) == ("Deployment", "impossible", "desk-3")
    assert found["findings"][0]["severity"] == "error"


def test_with_no_pending_pod_the_next_replica_meets_the_running_ones():
    attempt = as_json(SHORT, "explain", "deploy/desk")["workloads"][0]["attempt"]
    assert attempt["replica"] == 3
    assert attempt["reasons"][0]["details"][0]["pods"] == ["default/desk-1", "default/desk-2"]


def test_a_pods_fixes_are_those_of_its_workload():
    text = on_cluster(WAITING, "explain", "pod/desk-3").out
    assert "2 node(s) didn't match pod anti-affinity rules (n0, n1)" in text
    assert text.index("Its Deployment default/desk: impossible") < text.index("fix: set spec.replicas to 2")


def test_a_dump_of_nodes_and_pods_is_enough_for_a_workload_with_a_pending_pod():
    dump = [one for one in WAITING if one["kind"] != "Deployment"]
    assert as_json(dump, "explain", "deploy/desk")["workloads"][0]["attempt"]["pod"] == "desk-3"


def test_a_snapshot_gives_the_same_explanation():
    snapshot = on_cluster(WAITING, "snapshot").out
    found = run("explain", "pod/desk-3", "--cluster", "-", "--format", "json", stdin=snapshot)
    assert found.report == as_json(WAITING, "explain", "pod/desk-3")


@pytest.mark.parametrize("profiles", [[], [whole_card()]], ids=["profile absent", "profile edited since"])
def test_a_pending_pod_is_judged_as_it_was_admitted(profiles):
    earlier = whole_card()
    earlier["spec"]["gpu"]["minMemory"] = "40Gi"
    cluster = [card("n"), desktop("mine", "", earlier), quota({"pods": "0"}), *profiles]
    [found] = as_json(cluster, "explain", "pod/mine")["workloads"]
    assert [one["rule"] for one in found["findings"]] == ["outdated-profile"] * len(profiles) + ["no-eligible-node"]
    assert "nvidia.com/gpu." in found["attempt"]["reasons"][0]["details"][0]["message"]


def test_a_pod_that_has_a_node_is_said_to():
    assert "already has a node: n0" in on_cluster(SHORT, "explain", "po/desk-1").out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        pytest.param(["pod/desk-33"], "did you mean desk-3?", id="misspelt"),
        pytest.param(["pod/desk-3", "-n", "lab"], "try -n default", id="other namespace"),
        pytest.param(["sts/desk"], "the file holds no StatefulSet", id="kind not in the file"),
        pytest.param(["pod/done"], "has finished", id="finished"),
        pytest.param(["pod/a b"], "cannot be the name", id="not a name"),
        pytest.param(["desk-3"], "written as pod/NAME", id="no kind"),
        pytest.param([EXAMPLES / "pool.yaml"], "no workload was found", id="no workload"),
        pytest.param(["-"], "only once", id="standard input twice"),
    ],
)
def test_a_bad_target_is_status_2(arguments, words):
    result = on_cluster([*WAITING, running("done", "n0") | {"status": {"phase": "Succeeded"}}], "explain", *arguments)
    assert (result.status, result.out) == (2, "")
    assert words in result.err


@pytest.mark.parametrize("command", [["explain", "pod/x"], ["capacity"], ["audit"]], ids=lambda command: command[0])
def test_no_cluster_is_read_unless_one_is_named(command):
    result = run(*command)
    assert result.status == 2
    assert "--live" in result.err


def test_a_broken_file_does_not_hide_the_others(tmp_path):
    write(tmp_path / "a.yaml", SPREAD.replace("replicas: 3", "replicas: many"))
    write(tmp_path / "b.yaml", SPREAD)
    result = run("explain", tmp_path, *ON_FLEET)
    assert result.status == 2
    assert "a.yaml:7" in result.err
    assert "Deployment studio/web: fits" in result.out


def test_text_from_the_cluster_cannot_steer_the_terminal():
    odd = "\x1b[2J\n::error::"
    cluster = [node(odd, odd, taints=[odd]), node(f"{odd}2", odd, 2), running(odd, f"{odd}2"), running("mine", "")]
    cluster += [whole_card(), thing("Namespace", "default"), node(f"{odd}3", odd), running(f"{odd}3", f"{odd}3", 0)]
    cluster += [card(f"{odd}4", odd)]
    for command in (["explain", "pod/mine"], ["capacity"], ["audit"]):
        out = on_cluster(cluster, *command).out
        assert "\\x1b[2J" in out
        assert "\x1b" not in out and "\n::" not in out
