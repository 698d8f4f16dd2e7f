"""Repeated, misspelt and misplaced keys are found, and valid manifests are left in peace."""

import json
import textwrap

import pytest
import yaml

from deskfit.manifests.mistakes import find_mistakes, refuse_unrendered
from deskfit.model.fields import InvalidObject
from tests.support.files import ROOT, SPREAD, read

POD_SPEC, CONTAINER = 6, 8


def plus(text, column):
    """The manifest with more lines, from line 31 on."""
    return SPREAD + textwrap.indent(text, " " * column) + "\n"


def found_in(text):
    (document,) = read(text).documents
    return [(document.line(finding.path), finding) for finding in find_mistakes(document)]


UNKNOWN = {
    "a missing s": (plus("toleration: []", POD_SPEC), 31, "did you mean tolerations?"),
    "wrong case": (plus("nodeselector: {a: b}", POD_SPEC), 31, "did you mean nodeSelector?"),
    "snake case": (plus("node_selector: {a: b}", POD_SPEC), 31, "did you mean nodeSelector?"),
    "deep inside a rule": (SPREAD.replace("labelSelector", "labelSelectors"), 22, "did you mean labelSelector?"),
    "a rule that never was": (SPREAD.replace("IgnoredDuring", "RequiredDuring"), 20, "did you mean requiredDuring"),
    "replica": (SPREAD.replace("replicas", "replica"), 7, "did you mean replicas?"),
    "request": (SPREAD.replace("requests", "request"), 29, "did you mean requests?"),
    "in the container": (plus("tolerations: []", CONTAINER), 31, "belongs in the pod's spec"),
    "misspelt and in the container": (plus("toleration: []", CONTAINER), 31, "tolerations belongs in the pod's spec"),
    "in the template": (plus("nodeSelector: {a: b}", 4), 31, "belongs in the pod's spec"),
    "in the Deployment's spec": (plus("affinity: {}", 2), 31, "belongs in the pod's spec"),
    "a level left out": (plus("nodeAffinity: {}", POD_SPEC), 31, "belongs under affinity"),
    "limits beside resources": (plus("limits: {cpu: 1}", CONTAINER), 31, "belongs under resources"),
    "a resource beside requests": (plus("nvidia.com/gpu: 1", 10), 31, "indented too little"),
    "replicas in the pod": (plus("replicas: 2", POD_SPEC), 31, "in the spec of a Deployment"),
    "in an unrelated field": (plus("securityContext:\n  tolerations: []", POD_SPEC), 32, "belongs in the pod's spec"),
    "in a probe": (plus("livenessProbe:\n  resources: {}", CONTAINER), 32, "belongs in a container"),
    "the profile beside labels": (
        SPREAD.replace("      labels:\n", "      deskfit.io/profile: cad\n      labels:\n"),
        15,
        "metadata.labels",
    ),
    "a custom kind's template": (
        plus("toleration: []", POD_SPEC).replace("apps/v1", "argoproj.io/v1alpha1").replace("Deployment", "Rollout"),
        31,
        "did you mean tolerations?",
    ),
}


@pytest.mark.parametrize(("text", "line", "advice"), UNKNOWN.values(), ids=UNKNOWN)
def test_a_misspelt_or_misplaced_field_is_an_error(text, line, advice):
    ((where, finding),) = found_in(text)
    assert (where, finding.rule, finding.severity) == (line, "unknown-field", "error")
    assert advice in finding.message


def test_a_strange_field_in_a_rule_is_only_a_warning_since_it_may_be_new():
    ((_, finding),) = found_in(plus("tolerations: [{operator: Exists, expression: x}]", POD_SPEC))
    assert finding.severity == "warning"


DUPLICATES = {
    "a rule is dropped": (plus("affinity: {}", POD_SPEC), 31, "error", "line 18 is dropped"),
    "replicas": (plus("replicas: 1", 2), 31, "error", "line 7 is dropped"),
    "the same value again": (plus("replicas: 3", 2), 31, "warning", "as on line 7"),
    "no bearing on placement": (plus("image: other", CONTAINER), 31, "warning", "line 27 is dropped"),
    "a merge below a key": (plus("<<: {replicas: 1}", 2), 31, "error", "line 7 is dropped"),
    "in JSON": ('{"kind": "Pod",\n"spec": {"nodeName": "a",\n"nodeName": "b"}}', 3, "error", "line 2 is dropped"),
}


@pytest.mark.parametrize(("text", "line", "severity", "outcome"), DUPLICATES.values(), ids=DUPLICATES)
def test_a_repeated_key_is_reported(text, line, severity, outcome):
    ((where, finding),) = found_in(text)
    assert (where, finding.rule, finding.severity) == (line, "duplicate-key", severity)
    assert outcome in finding.message


def test_two_objects_with_no_separator_are_an_error():
    findings = [finding for _, finding in found_in("kind: Service\nspec: {}\n" + SPREAD)]
    assert any("---" in hint for finding in findings for hint in finding.hints)
    assert any(finding.severity == "error" for finding in findings)


VALID = {
    "a key over a merge": SPREAD.replace("  replicas: 3", "  <<: {replicas: 1}\n  replicas: 3"),
    "fields of a newer Kubernetes": plus("workloadRef: {name: a}\nschedulingGroup: {podGroupName: a}", POD_SPEC),
    "resources for the whole pod": plus("resources: {limits: {cpu: 4}}", POD_SPEC),
    "labels named like fields": plus("nodeSelector: {affinity: a, tolerations: b, resources: c}", POD_SPEC),
    "an ephemeral claim": plus("volumes: [{ephemeral: {volumeClaimTemplate: {spec: {resources: {}}}}}]", POD_SPEC),
    "a status": plus("status: {containerStatuses: [{resources: {}}]}", 0),
    "a place for anchors": plus("x-common: {tolerations: []}", 0),
    "templates for another tool": plus("args: ['{{ .Name }}']\nenv: [{name: A, value: '{{ .B }}'}]", CONTAINER),
}


@pytest.mark.parametrize("text", VALID.values(), ids=VALID)
def test_valid_manifests_get_no_finding(text):
    assert found_in(text) == []
    refuse_unrendered(read(text).documents[0].obj)


def test_no_recorded_workload_gets_a_finding():
    lines = (ROOT / "tests/data/cases/placement.jsonl").read_text().splitlines()
    workloads = [json.loads(line)["workload"] for line in lines]
    assert workloads
    assert [finding for workload in workloads for finding in found_in(json.dumps(workload))] == []


@pytest.mark.parametrize("old", ["name: web", "app: web", "topologyKey: topology.kubernetes.io/zone", 'cpu: "2"'])
def test_a_template_in_quotes_is_refused(old):
    with pytest.raises(InvalidObject, match="unrendered template"):
        refuse_unrendered(yaml.safe_load(SPREAD.replace(old, old.partition(":")[0] + ': "{{ .Values.x }}"')))
