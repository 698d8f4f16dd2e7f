"""Kueue, Pod Security, wrapped templates, quotas and PriorityClasses."""

import pytest

from tests.support.engine import GPU, engine_of, finding, profile, quota, rules_of, thing, workload
from tests.support.files import run, write
from tests.support.seats import LABEL, SHARED, FrontDesk, a10, desk, gpu_of, t4

QUEUE = {"kueue.x-k8s.io/queue-name": "team"}
KUEUES_GATE = [{"name": "kueue.x-k8s.io/admission"}]
ONE_TIER = profile("desk", gpu={})
HOST_PATH = {"volumes": [{"name": "dri", "hostPath": {"path": "/dev/dri"}}]}


def desktops(replicas=1, kind="Deployment", labels=None, gpus=0, **spec):
    outer = {"strategy": {"type": "Recreate"}} if kind == "Deployment" else None
    return workload(replicas, gpus, kind=kind, labels={LABEL: "desk", **(labels or {})}, outer=outer, **spec)


def test_kueues_pods_hold_seats_in_order_against_each_other_alone():
    front, got = FrontDesk(a10("a"), t4("t", 2), desk(whenFull="deny")), []
    for _ in range(4):
        pod = front.admit(labels=QUEUE)
        assert "schedulingGates" not in pod["spec"]
        front.engine.put(pod | {"spec": pod["spec"] | {"schedulingGates": KUEUES_GATE}})
        got.append(gpu_of(pod))
    assert (got, front.next_gpu()) == ([GPU, SHARED, SHARED, GPU], GPU)


@pytest.mark.parametrize(
    ("kind", "gpus", "of", "rules"),
    [
        ("Deployment", 0, ONE_TIER, []),
        ("Job", 0, ONE_TIER, ["gpu-not-charged"]),
        ("StatefulSet", 0, ONE_TIER, ["gpu-not-charged"]),
        ("Job", 1, ONE_TIER, []),
        ("Pod", 0, desk(), ["choice-before-queue"]),
    ],
)
def test_warnings_beside_kueue(kind, gpus, of, rules):
    judgement = engine_of(a10("a"), t4("t"), of).judge(desktops(kind=kind, labels=QUEUE, gpus=gpus))
    assert (judgement.verdict, rules_of(judgement)) == ("waits", rules)


def test_what_no_flavor_can_mend_is_still_denied():
    assert engine_of(a10("a"), ONE_TIER).judge(desktops(2, labels=QUEUE)).verdict == "impossible"


@pytest.mark.parametrize(
    ("level", "spec", "context", "words"),
    [
        ("baseline", {}, {}, None),
        ("privileged", HOST_PATH, {"privileged": True}, None),
        ("baseline", HOST_PATH, {}, "hostPath"),
        ("baseline", {}, {"privileged": True}, "privileged"),
        ("baseline", {}, {"capabilities": {"add": ["SYS_ADMIN"]}}, "SYS_ADMIN"),
        ("baseline", {"hostIPC": True}, {}, "hostIPC"),
        ("restricted", {}, {}, "allowPrivilegeEscalation"),
    ],
)
def test_pod_security_is_a_warning_and_never_proof(level, spec, context, words):
    namespace = thing("Namespace", "default", metadata={"labels": {"pod-security.kubernetes.io/enforce": level}})
    manifest = desktops(**spec)
    manifest["spec"]["template"]["spec"]["containers"][0]["securityContext"] = context
    judgement = engine_of(a10("a"), ONE_TIER, namespace).judge(manifest)
    assert (judgement.verdict, rules_of(judgement, "error")) == ("unknown" if words else "fits", [])
    assert not words or words in " ".join(finding(judgement, "pod-security").details)


@pytest.mark.parametrize(
    ("spec", "is_named"),
    [
        ({"podMetadata": {"labels": {LABEL: "dsek"}}}, True),
        ({"groups": [{"podLabels": {LABEL: "dsek"}}]}, True),
        ({"selector": {"matchLabels": {LABEL: "dsek"}}}, False),
        ({"selector": {LABEL: "dsek"}}, False),
        ({"patch": {"labels": {LABEL: "{{ request.profile }}"}}}, False),
    ],
)
@pytest.mark.parametrize("command", [("check", "--allow-empty"), ("render", "--workloads")], ids=["check", "render"])
def test_an_unknown_profile_in_any_kind_is_an_error_that_names_the_object(spec, is_named, command):
    result = run(*command, "-", stdin=[ONE_TIER, thing("Workflow", "nightly", "example.org/v1", spec=spec)])
    said = result.out + result.err
    assert (result.status, "unknown-profile" in said and "nightly" in said) == (int(is_named), is_named)


def test_a_wrapped_template_is_judged_with_warnings_and_left_to_the_webhook(tmp_path):
    group = {"replicas": 3, "template": desktops()["spec"]["template"]}
    ray = thing("RayCluster", "ray", "ray.io/v1", spec={"workerGroupSpecs": [group]})
    (warning,) = engine_of(a10("a", 2), ONE_TIER).judge(ray).having("warning")
    assert (warning.path, "2 of 3" in warning.message) == (("spec", "workerGroupSpecs", 0, "template"), True)
    rendered = run("render", "--workloads", "-", stdin=[ONE_TIER, ray])
    assert rendered.status == 0 and "cannot inject RayCluster ray" in rendered.err


@pytest.mark.parametrize(
    ("own", "inner", "expected"),
    [({LABEL: "desk"}, {}, ("fits", 1, [])), ({}, {LABEL: "desk"}, ("waits", 1, ["profile-label-misplaced"]))],
)
def test_a_notebook_is_one_desktop_whose_label_is_its_own(own, inner, expected):
    template = desktops()["spec"]["template"] | {"metadata": {"labels": inner}}
    notebook = thing("Notebook", "lab", "kubeflow.org/v1", metadata={"labels": own}, spec={"template": template})
    judgement = engine_of(a10("a"), ONE_TIER).judge(notebook)
    assert (judgement.replicas, rules_of(judgement)[:1]) == expected[1:]
    assert (judgement.verdict == "fits") == bool(own)


@pytest.mark.parametrize(
    ("hard", "leaks"),
    [({f"requests.{GPU}": 1}, True), ({f"requests.{GPU}": 1, f"requests.{SHARED}": 0}, False), ({"pods": 1}, False)],
)
def test_a_quota_on_some_of_a_profiles_names_leaks(hard, leaks):
    judgement = engine_of(a10("a"), t4("t"), desk(), quota(hard)).judge(desktops())
    assert rules_of(judgement) == ["quota-leaks"] * leaks


@pytest.mark.parametrize("has_default", [True, False])
def test_a_default_priority_class_outranks_the_profiles(has_default):
    classes = [
        thing("PriorityClass", name, "scheduling.k8s.io/v1", value=1, globalDefault=is_default)
        for name, is_default in [("usual", has_default), ("desktop", False)]
    ]
    judgement = engine_of(a10("a"), profile("desk", gpu={}, priorityClassName="desktop"), *classes).judge(desktops())
    assert rules_of(judgement) == ["outranked-by-default"] * has_default


@pytest.mark.parametrize(("replicas", "status", "words"), [(1, 0, ""), (2, 1, "once injected"), (9, 0, "would deny")])
def test_render_writes_no_template_that_the_injection_makes_impossible(tmp_path, replicas, status, words):
    cluster = write(tmp_path / "cluster.yaml", [a10("a"), t4("t"), desk()])
    result = run("render", "--workloads", "-", "--cluster", cluster, stdin=desktops(replicas))
    assert (result.status, words in result.err, bool(result.out)) == (status, True, not status)
