"""Answers of `plan` and `audit` that would mislead an operator."""

import pytest

from deskfit.cli.plan_text import summary
from deskfit.plan.results import Plan, PlanVerdict, Undrainable
from tests.support.engine import GPU, running, thing
from tests.support.files import CLUSTERS, run
from tests.support.insight import as_json, on_cluster
from tests.support.seats import FrontDesk, a10, desk, t4


def rules(objects):
    return [one["rule"] for one in as_json(objects, "audit")["findings"]]


def test_a_drain_goes_on_after_a_first_wave_that_empties_a_node():
    drain = ("--drain", "nvidia.com/gpu.product=NVIDIA-A10", "--waves", "--format", "json")
    plan = run("plan", "--cluster", CLUSTERS / "waves.yaml", *drain).report
    assert (plan["verdict"], plan["undrainable"]) == ("may-fit", [])
    assert [(wave["nodes"], wave["certain"]) for wave in plan["waves"]] == [(["a10-0"], True), (["a10-1"], False)]


def test_the_page_has_one_paragraph_for_the_nodes_that_no_wave_can_take():
    refused = tuple(Undrainable(f"n{number}", "it is full") for number in range(14))
    plan = Plan(verdict=PlanVerdict.FALLS_SHORT, shortfall=1, likely_shortfall=1, waves=(), undrainable=refused)
    assert len(list(summary(plan))) == 1


@pytest.mark.parametrize(
    ("lost", "verdict"), [("topology.kubernetes.io/zone=zone-a", "falls-short"), ("node/a", "fits")]
)
def test_a_node_that_is_added_to_a_lost_zone_is_lost(lost, verdict):
    question = ("--lose", lost, "--add", "node/a=1", "--format", "json")
    assert run("plan", "--cluster", CLUSTERS / "add-and-lose.yaml", *question).report["verdict"] == verdict


def test_a_drain_says_that_bare_pods_end_and_who_comes_back_on_a_lesser_gpu():
    cluster = [a10("a", 2), t4("t"), desk()]
    front = FrontDesk(*cluster)
    cluster += [front.run("a"), front.run("a", owner="web")]
    text = on_cluster(cluster, "plan", "--drain", "node/a").out
    assert "1 sure to move, 1 with room if started again" in text and "--force" in text and "Likely 2 " in text
    displaced = as_json(cluster, "plan", "--drain", "node/a")["displaced"]
    assert [(one["restarts"], one["likelyOnLesserGpu"]) for one in displaced] == [(False, True), (True, True)]


@pytest.mark.parametrize(("limit", "outcome"), [(0, "stranded"), (1, "moves")])
def test_a_job_with_no_retry_left_does_not_move(limit, outcome):
    pod = running("render-x", "a", owner=("Job", "render"), tolerations=[{"key": GPU, "operator": "Exists"}])
    template = {"spec": {key: value for key, value in pod["spec"].items() if key != "nodeName"}}
    job = thing("Job", "render", "batch/v1", "default", spec={"backoffLimit": limit, "template": template})
    assert as_json([a10("a"), a10("b"), job, pod], "plan", "--drain", "node/a")["displaced"][0]["outcome"] == outcome


def test_changing_only_when_full_outdates_no_desktop():
    pod = FrontDesk(a10("a"), desk()).run("a")
    assert rules([a10("a"), desk(whenFull="queue"), pod]) == []
    assert rules([a10("a"), desk(doNotDisrupt=True), pod]) == ["outdated-profile"]


def test_audit_names_desktops_on_a_fallback_beside_idle_cards():
    pod = FrontDesk(t4("t"), desk()).run("t")
    assert (rules([t4("t"), desk(), pod]), rules([a10("a"), t4("t"), desk(), pod])) == ([], ["fallback-beside-seat"])


def test_audit_names_a_bare_desktop_that_the_kubelet_refused():
    pod = FrontDesk(a10("a"), desk()).run("a") | {"status": {"phase": "Failed", "reason": "UnexpectedAdmissionError"}}
    assert rules([a10("a"), desk(), pod]) == ["desktop-failed"]


@pytest.mark.parametrize("left", [{}, {"nvidia.com/gpu.present": "true"}], ids=["all gone", "the operator's stay"])
def test_audit_names_a_node_that_has_lost_its_labels(left):
    pod, bare = FrontDesk(a10("a"), desk()).run("a"), a10("a")
    bare["metadata"]["labels"] = left
    assert rules([bare, desk(), pod]) == ["node-outside-profile"]
