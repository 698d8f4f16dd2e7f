"""Rollouts, updates, scaling, and manifests that are applied together."""

import pytest

from deskfit.checks.scaling import judge_autoscaler
from deskfit.model.names import EXEMPT_ANNOTATION, HOSTNAME, PROFILE_LABEL, ZONE
from tests.support.engine import (
    apart,
    assert_fixes_work,
    bound_claim,
    engine_of,
    finding,
    l4,
    mounting,
    near,
    node,
    outcome,
    profile,
    quota,
    replica,
    rolling,
    rules_of,
    spread,
    thing,
    workload,
    zones,
)

CAD = {PROFILE_LABEL: "cad"}
SURGING = {"updateStrategy": rolling()["strategy"]}


def hosts(*gpus):
    return [node(f"n{index}", "abc"[index % 3], count, labels=l4()) for index, count in enumerate(gpus)]


def ha(**fields):
    return profile(gpu={}, ha={"level": "host", **fields})


ROLLOUTS = {
    "no GPU is free for the surge pod": (hosts(1, 1, 1), workload(3), "stuck"),
    "a fourth replica makes one unavailable": (hosts(1, 1, 1, 1), workload(4), "completes"),
    "Recreate": (hosts(1, 1, 1), workload(3, outer={"strategy": {"type": "Recreate"}}), "completes"),
    "a StatefulSet has no surge": (hosts(1, 1, 1), workload(3, kind="StatefulSet"), "completes"),
    "OnDelete does not roll": (
        hosts(1),
        workload(kind="StatefulSet", outer={"updateStrategy": {"type": "OnDelete"}}),
        None,
    ),
    "a Job does not roll": (hosts(1), workload(kind="Job"), None),
    "revisions of a profile may share a host": ([*hosts(4, 4, 4), ha()], workload(3, 0, labels=CAD), "completes"),
    "but old pods keep their GPUs": ([*hosts(4, 4, 1), ha()], workload(3, 0, labels=CAD), "uncertain"),
    "unless they are told not to": (
        [*hosts(4, 4, 4), ha(acrossRevisions="required")],
        workload(3, 0, labels=CAD),
        "stuck",
    ),
    "each revision spreads on its own": (
        hosts(1, 1, 9),
        workload(3, topologySpreadConstraints=[spread(matchLabelKeys=["pod-template-hash"])]),
        "uncertain",
    ),
    "no quota for the surge pod": ([*hosts(4), quota({"pods": "2"})], workload(2), "stuck"),
    "a claim for one pod": (
        [*hosts(4), *bound_claim("home", ZONE, "a", modes=["ReadWriteOncePod"])],
        workload(volumes=mounting("home")),
        "stuck",
    ),
    "a DaemonSet replaces in place": (hosts(1, 2), workload(kind="DaemonSet"), "completes"),
    "or beside the old pod": (hosts(1, 2), workload(kind="DaemonSet", outer=SURGING), "stuck"),
    "where a spread with minDomains may refuse it": (
        hosts(2, 2),
        workload(kind="DaemonSet", outer=SURGING, topologySpreadConstraints=[spread(minDomains=2)]),
        "uncertain",
    ),
}


@pytest.mark.parametrize(("cluster", "manifest", "rollout"), ROLLOUTS.values(), ids=ROLLOUTS)
def test_rollout(cluster, manifest, rollout):
    engine = engine_of(*cluster)
    judgement = engine.judge(manifest)
    assert (judgement.verdict, judgement.rollout) == ("fits", rollout)
    assert_fixes_work(engine, manifest, judgement)
    if rollout in ("stuck", "uncertain"):
        assert finding(judgement, f"rollout-{rollout}").fixes


def test_old_pods_keep_the_rule_that_an_update_removes():
    old, new = workload(2, affinity=apart(HOSTNAME)), workload(2)
    pods = [replica(f"p{index}", f"n{index}", affinity=apart(HOSTNAME)) for index in range(2)]
    assert engine_of(*hosts(4, 4)).judge(new).rollout == "completes"
    assert engine_of(*hosts(4, 4)).judge(new, old=old).rollout == "stuck"
    assert engine_of(*hosts(4, 4), *pods).judge(new).rollout == "stuck"


def test_a_workloads_own_pods_are_not_its_neighbours():
    pods = [replica(f"p{index}", f"n{index}", affinity=apart(ZONE)) for index in range(3)]
    engine = engine_of(*zones(), *pods, quota({"pods": "3"}, {"pods": "3"}))
    assert outcome(engine.judge(workload(3, affinity=apart(ZONE)))) == ("fits", (3, 3))


def test_a_scale_up_counts_replicas_that_run_where_no_new_one_could():
    engine = engine_of(node("n0", taints=["dedicated"]), node("n1"), replica("p", "n0"))
    assert outcome(engine.judge(workload(2), old=workload(1))) == ("fits", (2, 2))
    assert engine.judge(workload(3), old=workload(1)).verdict == "impossible"


@pytest.mark.parametrize(
    ("old", "new", "denied"),
    [
        pytest.param(workload(6), workload(5), False, id="a scale-down that is still too big"),
        pytest.param(workload(5), workload(5), False, id="no change"),
        pytest.param(workload(5), workload(5, hostname="other"), False, id="no worse"),
        pytest.param(workload(labels=CAD), workload(labels=CAD, hostname="other"), False, id="the profile was missing"),
        pytest.param(workload(5), workload(6), True, id="one more"),
        pytest.param(workload(3), workload(2, 2), True, id="fewer, but none fits"),
        pytest.param(workload(3), workload(3, labels=CAD), True, id="a missing profile is named"),
    ],
)
def test_only_an_update_that_makes_things_worse_is_denied(old, new, denied):
    judgement = engine_of(*zones()).judge(new, old=old)
    assert judgement.verdict == "impossible" and bool(judgement.having("error")) == denied


@pytest.mark.parametrize(("reason", "denied"), [("nodes arrive on Monday", False), ("true", True), (" ", True)])
def test_an_exemption_needs_a_reason(reason, denied):
    manifest = workload(4)
    manifest["metadata"]["annotations"] = {EXEMPT_ANNOTATION: reason}
    judgement = engine_of(*zones()).judge(manifest)
    assert bool(judgement.having("error")) == denied == ("exemption-without-reason" in rules_of(judgement))


@pytest.mark.parametrize(("severity", "found"), [("warning", ["warning"]), ("ignore", [])])
def test_settings_give_a_rule_its_severity(severity, found):
    judgement = engine_of(*zones(), rules={"insufficient-resources": severity}).judge(workload(4))
    assert [one.severity for one in judgement.findings if one.rule == "insufficient-resources"] == found


def autoscaler(least, most):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "desk"}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most}
    return thing("HorizontalPodAutoscaler", "desk", "autoscaling/v2", spec=spec)


@pytest.mark.parametrize(
    ("least", "most", "errors", "warnings"),
    [
        (1, 2, [], []),
        (1, 3, [], ["rollout-stuck"]),
        (2, 9, [], ["autoscaler-maximum", "rollout-stuck"]),
        (4, 9, ["autoscaler-minimum"], []),
    ],
)
def test_an_autoscaler_is_judged_over_its_range(least, most, errors, warnings):
    judgement = judge_autoscaler(engine_of(*zones()).context(), autoscaler(least, most), workload())
    assert (rules_of(judgement, "error"), rules_of(judgement, "warning")) == (errors, warnings)
    for one in judgement.findings:
        assert one.rule == "rollout-stuck" or {step["value"] for step in one.fixes[0].patch} == {3}


def test_lowering_an_unreachable_minimum_is_allowed():
    assert not judge_autoscaler(
        engine_of(*zones()).context(), autoscaler(4, 9), workload(), old=autoscaler(5, 9)
    ).having("error")


def test_a_claim_and_an_autoscaler_in_the_same_set_count():
    engine = engine_of(*zones())
    results = engine.judge_all([workload(volumes=mounting("home")), autoscaler(2, 2), *bound_claim("home", ZONE, "a")])
    assert [result and result.verdict for result in results] == ["fits", "impossible", None, None]
    assert not engine.fleet.claims and not engine.fleet.volumes


@pytest.mark.parametrize(("gpus", "verdict", "placed"), [((1, 1), "fits", (1, 1)), ((1, 0), "may-fit", (0, 1))])
def test_an_affinity_target_in_the_same_set_counts_wherever_it_lands(gpus, verdict, placed):
    engine, reflector = engine_of(*hosts(*gpus)), workload(affinity=near(HOSTNAME, "cache"))
    assert engine.judge(reflector).verdict == "waits"
    judgement = engine.judge_all([reflector, workload(1, 0, name="cache")])[0]
    assert outcome(judgement) == (verdict, placed) and "affinity-unsatisfied" not in rules_of(judgement)
    assert not len(engine.fleet.pods)


@pytest.mark.parametrize(
    ("objects", "others", "warned"),
    [
        pytest.param([], workload(2, name="b"), True, id="four pods for three GPUs"),
        pytest.param([], workload(1, name="b", nodeSelector={ZONE: "a"}), False, id="the choosy one goes first"),
        pytest.param([], workload(2), False, id="the same workload twice"),
        pytest.param([quota({"pods": "2"}, {"pods": "0"})], workload(1, name="b"), True, id="one quota"),
        pytest.param(
            [replica("p0", "n0"), replica("p1", "n1")], workload(1, name="b"), False, id="running pods count once"
        ),
    ],
)
def test_workloads_that_fit_only_one_by_one_get_a_warning(objects, others, warned):
    engine = engine_of(*zones(), *objects)
    before = sorted(engine.names("Pod"))
    results = engine.judge_all([workload(2), others])
    assert {result.verdict for result in results} == {"fits"}
    assert any("not-together" in rules_of(result) for result in results) == warned
    assert sorted(engine.names("Pod")) == before


def spread_out(replicas=3, gpus=1, **more):
    return workload(replicas, gpus, topologySpreadConstraints=[spread()], **more)


@pytest.mark.parametrize(
    ("gpus", "old", "new", "verdict"),
    [
        pytest.param((1, 2, 6), spread_out(), spread_out(gpus=2), "may-fit", id="raises the minimum"),
        pytest.param((1, 1, 1), workload(3), workload(3, affinity=near(ZONE, "desk")), "may-fit", id="attracts"),
        pytest.param(
            (1, 2, 6),
            spread_out(),
            spread_out(gpus=2, outer={"strategy": {"type": "Recreate"}}),
            "impossible",
            id="not under Recreate",
        ),
        pytest.param(
            (1, 4, 4), spread_out(), spread_out(6, hostname="new"), "impossible", id="not from a place that is needed"
        ),
    ],
)
def test_an_update_is_not_denied_if_an_old_pod_can_help_it_through(gpus, old, new, verdict):
    cluster = [*hosts(*gpus), *(replica(f"old{index}", f"n{index}") for index in range(3))]
    assert engine_of(*hosts(*gpus)).judge(new).verdict == "impossible"
    judgement = engine_of(*cluster).judge(new, old=old)
    assert judgement.verdict == verdict
    assert bool(judgement.having("error")) == (verdict == "impossible")
    assert ("order-dependent" in rules_of(judgement)) == (verdict == "may-fit")
