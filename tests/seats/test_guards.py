"""Edits of profiles, workloads that come before their profile, and what an answer gives away."""

import pytest

from deskfit.admission.validate import validate
from deskfit.checks.profile_changes import judge_profile_edit
from deskfit.model.names import EXEMPT_ANNOTATION, VALIDATE_LABEL
from deskfit.solver.budget import StepBudget
from tests.engine.test_admission import request, scale, with_metadata
from tests.support.engine import GPU, apart, engine_of, profile, quota, rolling, running, thing, workload
from tests.support.seats import LABEL, a10, whole_l4

ANY, ONLY_A10, NOTHING = (profile("desk", gpu=gpu) for gpu in ({}, {"models": ["A10"]}, {"minMemory": "80Gi"}))
DESK = {LABEL: "desk"}
FLEET = [a10("a", 2), whole_l4("l", 4)]


def autoscaler(least, most):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "desk"}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most}
    return thing("HorizontalPodAutoscaler", "probe", "autoscaling/v2", spec=spec)


def said(decision):
    return "\n".join([decision.message, *decision.warnings, *decision.audit.values()])


@pytest.mark.parametrize(
    ("old", "new", "desktops", "warning"),
    [
        pytest.param(ANY, ONLY_A10, 3, "leaves 2 seats for 3 running desktops", id="too few"),
        pytest.param(ANY, ONLY_A10, 2, None, id="just enough"),
        pytest.param(NOTHING, ONLY_A10, 3, None, id="too few, but more than before"),
    ],
)
def test_an_edit_that_leaves_fewer_seats_than_desktops_is_warned_of(old, new, desktops, warning):
    engine = engine_of(*FLEET, old, *(running(f"p{number}", "l", labels=DESK) for number in range(desktops)))
    decision = validate(engine.context(), request(new, old))
    assert decision.allowed and [warning in text for text in decision.warnings] == ([True] if warning else [])


@pytest.mark.parametrize("in_force", [ANY, NOTHING], ids=["the webhook", "check --base"])
def test_an_edit_is_judged_alike_whichever_version_is_loaded(in_force):
    users = [workload(2, 0, labels=DESK), workload(0, 0, name="asleep", labels=DESK), workload(9, name="unrelated")]
    findings = judge_profile_edit(engine_of(*FLEET, in_force).context(), NOTHING, ANY, users)
    assert [(one.severity, one.message) for one in findings] == [
        ("error", "this edit makes 1 running workload impossible"),
        ("warning", "after this edit, 1 workload at 0 replicas could never wake"),
    ]


def test_the_work_on_an_edit_is_bounded():
    users = [workload(1, 0, name=f"user-{number}", labels=DESK) for number in range(200)]
    (finding,) = judge_profile_edit(engine_of(*FLEET, ANY).context(StepBudget(3000)), ONLY_A10, ANY, users)
    assert finding.rule == "unchecked" and "of the profile's 200 workloads" in finding.message


@pytest.mark.parametrize(("namespace", "allowed"), [("outsider", True), ("studio", False)])
def test_only_a_namespace_that_may_use_a_profile_blocks_its_deletion(namespace, allowed):
    guarded = profile("desk", gpu={}, namespaceSelector={"matchLabels": {"team": "cad"}})
    namespaces = thing("Namespace", "outsider"), thing("Namespace", "studio", metadata={"labels": {"team": "cad"}})
    engine = engine_of(*FLEET, guarded, *namespaces, running("p", "a", labels=DESK, namespace=namespace))
    users = [with_metadata(workload(labels=DESK), namespace=namespace)]
    assert validate(engine.context(), request(None, guarded), related=users).allowed == allowed


HELM = {"annotations": {"meta.helm.sh/release-name": "desks"}}


@pytest.mark.parametrize(
    ("metadata", "fields", "tool"),
    [
        pytest.param(HELM, {}, "Helm", id="helm install"),
        pytest.param({"annotations": {"argocd.argoproj.io/tracking-id": "a:b"}}, {}, "Argo CD", id="Argo CD"),
        pytest.param({}, {"options": {"fieldManager": "argocd-controller"}}, "Argo CD", id="Argo CD by label"),
        pytest.param({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}, {}, "Flux", id="Flux"),
        pytest.param({}, {"options": {"fieldManager": "kubectl-client-side-apply"}}, None, id="by hand"),
        pytest.param(HELM, {"options": {"fieldManager": "kubectl-edit"}}, None, id="a release edited by hand"),
    ],
)
def test_a_workload_may_come_before_its_profile_but_not_by_hand(metadata, fields, tool):
    early = workload(labels=DESK)
    for obj, related in ((early, []), (autoscaler(1, 2), [early])):
        decision = validate(
            engine_of(*FLEET).context(), request(with_metadata(obj, **metadata)) | fields, related=related
        )
        assert decision.allowed == bool(tool)
        assert not tool or (f"because {tool} may" in decision.warnings[0] and "unknown-profile" in said(decision))


@pytest.mark.parametrize(
    "target",
    [
        pytest.param(workload(labels=DESK, nodeSelector={"secret": "secret"}), id="a node selector"),
        pytest.param(workload(labels=DESK, affinity=apart("secret", selector={})), id="anti-affinity"),
        pytest.param(workload(labels={LABEL: "secret"}), id="its profile"),
        pytest.param(workload(labels=DESK, schedulerName="secret"), id="its scheduler"),
        pytest.param(workload(labels=DESK, priority="secret"), id="a malformed field"),
        pytest.param(workload(labels=DESK, outer=rolling()), id="a quota"),
        pytest.param(with_metadata(workload(), annotations={EXEMPT_ANNOTATION: "a secret"}), id="an exemption"),
    ],
)
def test_a_scale_target_is_answered_with_numbers_only(target):
    opted_in = thing("Namespace", "default", metadata={"labels": {VALIDATE_LABEL: "all"}})
    limit = with_metadata(quota({f"requests.{GPU}": "5"}), name="secret")
    engine = engine_of(*FLEET, ANY, opted_in, limit, running("secret", "a", owner=("StatefulSet", "secret")))
    answers = [
        said(validate(engine.context(), asked, related=[target]))
        for asked in (scale(1, 4), scale(1, 50), request(autoscaler(1, 50)), request(autoscaler(50, 60)))
    ]
    assert "of 50 replicas" in answers[1] or "not judged" in answers[1]
    assert "secret" not in "".join(answers)
