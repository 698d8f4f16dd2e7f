"""Which requests are judged at all, and what the answer looks like."""

import pytest

from deskfit.admission.assumed_pods import AssumedPods
from deskfit.admission.mutate import mutate
from deskfit.admission.reviews import wanted_profile, wanted_target
from deskfit.admission.validate import validate
from deskfit.model.names import MODE_LABEL, OVERRIDE_ANNOTATION, PROFILE_LABEL, VALIDATE_LABEL
from deskfit.solver.budget import QUICK_STEPS, OutOfBudget, StepBudget
from tests.support.engine import apart, engine_of, l4, node, profile, requiring, running, spread, thing, workload, zones

CAD = {PROFILE_LABEL: "cad"}
TOO_BIG = workload(4, labels=CAD)


def cluster(*objects, **settings):
    return engine_of(*zones(labels=l4()), profile(gpu={}), *objects, **settings)


def request(obj, old=None):
    operation = "DELETE" if obj is None else "UPDATE" if old else "CREATE"
    return {"operation": operation, "namespace": "default", "object": obj, "oldObject": old}


def scale(before, after):
    scales = [
        thing("Scale", "desk", "autoscaling/v1", spec={"replicas": count} if count else {}) for count in (after, before)
    ]
    return request(*scales) | {"resource": {"group": "apps", "version": "v1", "resource": "deployments"}}


def with_metadata(obj, **fields):
    return {**obj, "metadata": obj["metadata"] | fields}


def controlled(obj, kind):
    return with_metadata(obj, ownerReferences=[{"kind": kind, "name": "owner", "controller": True}])


@pytest.mark.parametrize(
    "asked",
    [
        pytest.param(request(None, TOO_BIG), id="a deletion"),
        pytest.param(
            request(with_metadata(TOO_BIG, deletionTimestamp="2026-01-01T00:00:00Z"), workload()), id="while deleted"
        ),
        pytest.param(request(with_metadata(TOO_BIG, labels={"a": "b"}), TOO_BIG), id="the spec is left alone"),
        pytest.param(request(controlled(workload(1, 9, kind="Pod"), "ReplicaSet")), id="a controller's Pod"),
        pytest.param(request(controlled(workload(9, kind="ReplicaSet"), "Deployment")), id="a Deployment's ReplicaSet"),
        pytest.param(request(controlled(workload(1, 9, kind="Job"), "CronJob")), id="a CronJob's Job"),
        pytest.param(scale(9, 8), id="a scale-down"),
        pytest.param(scale(9, 0), id="a scale to zero"),
    ],
)
def test_is_never_denied(asked):
    decision = validate(cluster().context(), asked, related=[TOO_BIG])
    assert decision.allowed and not decision.warnings


def test_a_scale_up_is_judged_through_its_parent_if_that_is_in_scope():
    opted_in = thing("Namespace", "default", metadata={"labels": {VALIDATE_LABEL: "all"}})
    assert wanted_target(scale(0, 4)) == ("apps/v1", "Deployment", "default", "desk")
    assert (
        "only 3 of 4 replicas" in validate(cluster().context(), scale(0, 4), related=[workload(0, labels=CAD)]).message
    )
    assert validate(cluster().context(), scale(0, 4), related=[workload(0)]).allowed
    assert not validate(cluster(opted_in).context(), scale(0, 4), related=[workload(0)]).allowed


@pytest.mark.parametrize(
    ("mode", "allowed", "warnings"), [("enforce", False, 0), ("warn", True, 1), ("audit", True, 0)]
)
def test_modes(mode, allowed, warnings):
    labelled = thing("Namespace", "default", metadata={"labels": {MODE_LABEL: mode}})
    for engine in (
        cluster(mode=mode),
        cluster(labelled, mode="audit"),
        cluster(namespaces={"default": mode}, mode="warn"),
    ):
        decision = validate(engine.context(), request(TOO_BIG))
        assert (decision.allowed, len(decision.warnings), decision.audit["verdict"]) == (
            allowed,
            warnings,
            "impossible",
        )


def test_without_a_current_view_a_workload_is_allowed_and_told_why():
    engine = cluster()
    engine.blind = "the API server is out of reach"
    decision = validate(engine.context(), request(TOO_BIG))
    assert decision.allowed and "out of reach" in decision.warnings[0]


def test_a_profile_is_unknown_only_if_the_api_server_says_so():
    asked = request(workload(labels={PROFILE_LABEL: "video"}))
    assert wanted_profile(cluster().profiles, asked) == "video"
    assert not validate(cluster().context(), asked).allowed
    assert validate(cluster().context(), asked, lookup_failed=True).allowed


def test_control_characters_do_not_reach_the_terminal():
    manifest = workload(labels=CAD, nodeSelector={"disk": "a\x1b[2J\nb"})
    denied, warned = (
        validate(cluster().context(), request(manifest)),
        validate(cluster(mode="warn").context(), request(manifest)),
    )
    assert "a\\x1b[2J\\nb" in denied.message and warned.warnings[0].isprintable()


def test_a_pod_that_cannot_get_its_profile_is_refused_in_any_mode():
    for pod in (workload(kind="Pod", labels={PROFILE_LABEL: "video"}), workload(1, 2, kind="Pod", labels=CAD)):
        assert not mutate(cluster(mode="audit").context(), AssumedPods(), request(pod)).allowed


def test_a_late_label_earns_a_warning():
    decision = validate(cluster().context(), request(workload(kind="Pod", labels=CAD), workload(kind="Pod")))
    assert decision.allowed and "profile-label-late" in decision.warnings[0]


@pytest.mark.parametrize("override", [False, True])
def test_profiles_in_use_are_guarded(override):
    engine, users = cluster(running("p", "n0", labels=CAD, namespace="hidden")), [workload(2, labels=CAD)]
    notes = {OVERRIDE_ANNOTATION: "new cards arrive"} if override else {}
    old, new = (with_metadata(profile(gpu=gpu), annotations=notes) for gpu in ({}, {"minMemory": "48Gi"}))
    edit, deletion = (
        validate(engine.context(), request(new, old), related=users),
        validate(engine.context(), request(None, old), related=users),
    )
    assert edit.allowed == deletion.allowed == override
    assert "1 running workload" in f"{edit.message}{edit.warnings}"
    assert "1 workload and 1 pod" in f"{deletion.message}{deletion.warnings}"


def test_a_hard_case_exhausts_an_impatient_budget():
    engine = engine_of(*(node(f"n{n}", "abc"[n % 3], 1 + n % 5, labels={"rack": f"r{n % 4}"}) for n in range(14)))
    hard = request(workload(30, topologySpreadConstraints=[spread(), spread("rack")]))
    with pytest.raises(OutOfBudget):
        validate(engine.context(StepBudget(QUICK_STEPS, impatient=True)), hard)
    assert validate(engine.context(StepBudget(QUICK_STEPS)), hard).judgement.replicas == 30


def test_a_pod_with_very_many_rules_is_too_much_for_an_impatient_budget():
    many = request(workload(3, affinity=apart(*(f"key-{number}" for number in range(50)))))
    with pytest.raises(OutOfBudget):
        validate(cluster().context(StepBudget(QUICK_STEPS, impatient=True)), many)


def test_a_pod_past_a_limit_is_allowed_and_told_so():
    decision = validate(cluster().context(), request(workload(affinity=requiring([("key", "Exists")] * 5000))))
    assert decision.allowed and "the limit is 4096" in decision.warnings[0]
