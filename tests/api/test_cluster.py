"""Cluster, as a program uses it."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from deskfit import Cluster, InputError
from tests.support.cluster import deployment, pod, profile
from tests.support.files import EXAMPLES, ROOT, SPREAD, TOO_MANY, objects, write

FLEET = [obj for obj in objects((EXAMPLES / "fleet.yaml").read_text()) if obj["kind"] == "Node"]
FITTING, IMPOSSIBLE = yaml.safe_load(SPREAD), yaml.safe_load(TOO_MANY)
DESK = deployment("desk", "studio", "desk")


def running(name, node="l4-a", **spec):
    return pod(name, "studio", nodeName=node, **spec)


@pytest.fixture(scope="module")
def cluster():
    return Cluster.from_files(EXAMPLES / "fleet.yaml", profiles=ROOT / "policies")


def test_objects_and_files_give_the_same_answers(cluster):
    from_objects = Cluster.from_objects(
        iter(objects((EXAMPLES / "fleet.yaml").read_text())), profiles=[str(ROOT / "policies")]
    )
    assert from_objects.check(EXAMPLES / "good") == cluster.check([EXAMPLES / "good"])
    assert from_objects.profiles == cluster.profiles


def test_dicts_and_paths_mix_and_keep_their_order(cluster):
    report = cluster.check([IMPOSSIBLE, None, EXAMPLES / "good/cad.yaml"])
    assert [(result.file, result.verdict, result.passed) for result in report] == [
        ("<manifest 1>", "impossible", False),
        ((EXAMPLES / "good/cad.yaml").as_posix(), "fits", True),
    ]
    assert not report.passed


def test_the_policy_is_the_commands(cluster):
    stuck = yaml.safe_load(SPREAD.replace("Recreate", "RollingUpdate"))
    policies = ({}, {"strict": True}, {"fail_on": ["rollout-stuck"]}, {"fail_on": "waits"})
    assert [cluster.check(stuck, **policy).passed for policy in policies] == [True, False, False, True]
    assert cluster.check(IMPOSSIBLE, base=IMPOSSIBLE).passed
    assert Cluster.from_objects(FLEET, settings={"mode": "warn"}).check(IMPOSSIBLE).passed


def test_no_call_changes_the_cluster_or_its_arguments(cluster):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q", "namespace": "studio"}}
    given = [profile("desk", gpu={"models": ["L4"]}), {**quota, "spec": {"hard": {"pods": "0"}}}, DESK]
    untouched, before = copy.deepcopy(given), cluster.check([FITTING, DESK])
    assert cluster.check(given)[0].findings[0].rule == "quota-exceeded"
    assert (given, cluster.check([FITTING, DESK])) == (untouched, before)
    assert "desk" not in cluster.profiles


def test_every_question_counts_the_objects_among_the_manifests(cluster):
    reserved = profile("desk", gpu={}, namespaceSelector={"matchLabels": {"team": "cad"}})
    for team, allowed in (("cad", True), ("other", False)):
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "studio", "labels": {"team": team}}}
        manifests = [reserved, namespace, DESK]
        reports = (
            ask(manifests, keep_going=True) for ask in (cluster.check, cluster.render_all, cluster.render_workloads)
        )
        assert [report.passed for report in reports] == [allowed] * 3
        assert (cluster.explain(manifests)[0].judgement.verdict == "fits") == allowed


def test_writing_to_a_rendered_pod_does_not_change_the_next(cluster):
    desktop = deployment("desk", "studio", "cad")
    first = cluster.render(desktop)
    expected = copy.deepcopy(first)
    first["spec"]["tolerations"][0].clear()
    for terms in first["spec"]["affinity"]["nodeAffinity"].values():
        terms.clear()
    assert cluster.render(desktop) == expected


def test_threads_share_a_cluster(cluster):
    sets = [[deployment(f"d{n}", "studio", "cad-host", size) for n in range(3)] for size in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(cluster.check, sets)) == list(map(cluster.check, sets))


def test_a_running_pod_is_explained_from_a_file_or_from_objects(tmp_path):
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "controller": True}
    pods = [running(f"db-{n}", FLEET[n]["metadata"]["name"]) for n in range(2)]
    for one in pods:
        one["metadata"]["ownerReferences"] = [owner]
    for loaded in (Cluster.from_objects(FLEET + pods), Cluster.from_files(write(tmp_path / "c.yaml", FLEET + pods))):
        nodes = [loaded.explain(f"pod/db-{n}", namespace="studio")[0].node for n in range(2)]
        assert nodes == [one["spec"]["nodeName"] for one in pods]


def test_keep_going_judges_the_rest(cluster):
    broken = {**FITTING, "spec": {**FITTING["spec"], "replicas": "three"}}
    report = cluster.check([broken, IMPOSSIBLE], keep_going=True)
    assert ([error.file for error in report.errors], len(report), report.passed) == (["<manifest 1>"], 1, False)


def looped():
    loop = {"kind": "Pod"}
    loop["spec"] = loop
    return loop


BAD_CALLS = {
    "a missing file": (lambda c: Cluster.from_files("no-such-file"), "no such file"),
    "no nodes": (lambda c: Cluster.from_objects([DESK]), "holds no Node"),
    "a broken node": (lambda c: Cluster.from_objects([FLEET[0], {"kind": "Node", "metadata": 1}]), "<objects>:2: "),
    "a path for objects": (lambda c: Cluster.from_objects("fleet.yaml"), "as a dict, found str"),
    "bad settings": (lambda c: Cluster.from_files(settings={"mod": "warn"}), "is not a setting"),
    "a bad profile": (lambda c: Cluster.from_files(profiles=profile("desk", gpu={"count": "two"})), "count"),
    "a missing kubeconfig": (lambda c: Cluster.from_kubeconfig("no-such-file"), "does not exist"),
    "a number": (lambda c: c.check(7), "found int"),
    "bytes": (lambda c: c.check(b"kind: Pod"), "found bytes"),
    "YAML text": (lambda c: c.check(SPREAD), "taken as a path"),
    "no JSON value": (lambda c: c.check({**FITTING, "status": {1, 2}}), "cannot be written as JSON"),
    "a cycle": (lambda c: c.check(looped()), "cannot be written as JSON"),
    "a wrong type": (lambda c: c.check({**FITTING, "spec": []}), "spec"),
    "nothing": (lambda c: c.check([]), "no workload"),
    "a bad namespace": (lambda c: c.check(FITTING, namespace="My Team"), "lower-case"),
    "an unknown rule": (lambda c: c.check(FITTING, fail_on=["wait"]), "did you mean waits"),
    "a refused Pod": (lambda c: c.render(DESK), "unknown-profile"),
    "two Pods": (lambda c: c.render([FITTING, FITTING]), "second workload"),
    "a refused template": (lambda c: c.render_workloads(DESK), "unknown-profile"),
    "an unknown profile": (lambda c: c.capacity("ofice"), "did you mean office"),
    "an unknown wanted profile": (lambda c: c.plan(want={"ofice": 1}), "office"),
    "a list for a mapping": (lambda c: c.plan(want=["cad"]), "want"),
    "an unknown node": (lambda c: c.plan(lose="node/none"), "none"),
    "a number for nodes": (lambda c: c.plan(drain=7), "drain"),
    "a number for a profile": (lambda c: c.capacity(7), "profile"),
    "a number for a rule": (lambda c: c.check(FITTING, fail_on=7), "fail_on"),
    "an unknown pod": (lambda c: c.explain("pod/none"), "was not found"),
    "no cluster to explain": (lambda c: Cluster.from_files().explain(FITTING), "none was given"),
    "no cluster to audit": (lambda c: Cluster.from_files().audit(), "none was given"),
    "no cluster to count": (lambda c: Cluster.from_files().inventory(), "none was given"),
}


@pytest.mark.parametrize(("call", "cause"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_bad_input_raises_the_one_exception(cluster, call, cause):
    with pytest.raises(InputError, match=cause):
        call(cluster)


@pytest.mark.parametrize(
    "question",
    [
        {"lose": {"topology.kubernetes.io/zone": "zone-a"}},
        {"drain": {"kubernetes.io/hostname": "l4-a"}},
        {"lose": b"node/l4-a"},
        {"lose": [("zone", "a")]},
        {"want": ["cad"]},
        {"want": {"cad": "2"}},
        {"add": "node/l4-a=1"},
        {"want": {"cad": 1}, "namespace": 7},
    ],
    ids=str,
)
def test_a_plan_with_a_wrong_type_is_refused(cluster, question):
    with pytest.raises(InputError, match=list(question)[-1]):
        cluster.plan(**question)
