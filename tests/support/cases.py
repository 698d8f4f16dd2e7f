"""Case folders: inputs with a known answer, run through the real command.

A folder holds manifest.yaml, cluster.yaml, perhaps base.yaml, and expect.yaml, whose keys are those of `CHECKS`.
From the shell: python -m tests.support.cases [-v] FOLDER...
"""

import json
import operator
import sys
from functools import cached_property
from pathlib import Path

import pytest
import yaml

from tests.support import karpenter
from tests.support.files import ROOT, objects, run

CASES = ROOT / "tests/data/cases"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_DESCRIPTION = "truth"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Case:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.expected = yaml.safe_load((self.folder / "expect.yaml").read_text())
        self._inputs = (self.folder / "manifest.yaml", "--cluster", self.folder / "cluster.yaml")

    def check(self, *options):
        base = self.folder / "base.yaml"
        return run("check", *self._inputs, "--allow-empty", *(("--base", base) if base.exists() else ()), *options)

    @cached_property
    def checked(self):
        return self.check("--format", "json")

    @cached_property
    def workload(self):
        assert self.checked.report["workloads"], f"no workload was judged: {self.checked.err}"
        return self.checked.report["workloads"][0]

    @cached_property
    def findings(self):
        """An input that could not be read has no findings, which must not pass for the absence of a wrong one."""
        report = self.checked.report
        assert not report["errors"], self.checked.err
        return [*report["findings"], *(found for workload in report["workloads"] for found in workload["findings"])]

    @cached_property
    def pods(self):
        rendered = run("render", *self._inputs)
        pods = [obj for obj in objects(rendered.out) if obj["kind"] == "Pod"]
        assert pods, f"render printed no Pod: {rendered.err}"
        return pods

    @cached_property
    def cluster(self):
        return objects((self.folder / "cluster.yaml").read_text())

    def node(self, name):
        [node] = [obj for obj in self.cluster if (obj["kind"], obj["metadata"]["name"]) == ("Node", name)]
        return node

    def faults(self):
        """A line for each key of expect.yaml that does not hold."""
        keys = [key for key in self.expected if key != _DESCRIPTION]
        assert keys, f"{self.folder} expects nothing"
        faults = []
        for key in keys:
            try:
                CHECKS[key](self, self.expected[key])
            except AssertionError as error:
                faults.append(f"{key}: expected {self.expected[key]}; {error}")
        return faults


def _verdict(case, allowed):
    assert case.workload["verdict"] in _listed(allowed), f"it is {case.workload['verdict']}"


def _rollout(case, allowed):
    assert case.workload["rollout"] in _listed(allowed), f"it is {case.workload['rollout']}"


def _placed(case, count):
    bounds = case.workload["placed"]
    assert bounds["atLeast"] <= count <= bounds["atMost"], f"the bounds are {bounds}"


def _status(case, status):
    assert case.checked.status == status, f"it is {case.checked.status}"


def _strict(case, status):
    actual = case.check("--strict").status
    assert actual == status, f"it is {actual}"


def _fails(case, fails):
    assert (case.checked.status != 0) == fails, f"the status is {case.checked.status}"


def _no_rule(case, rules):
    messages = [finding["message"] for finding in case.findings if finding["rule"] in _listed(rules)]
    assert not messages, f"found {messages}"


def _no_fix(case, words):
    summaries = [fix["summary"] for finding in case.findings for fix in finding["fixes"]]
    found = [summary for summary in summaries if any(word.lower() in summary.lower() for word in _listed(words))]
    assert not found, f"found {found}"


def _gpu_container(case, name):
    for pod in case.pods:
        holders = [container["name"] for container in _containers(pod) if _has_device(container)]
        assert holders == [name], f"it goes to {holders}"


def _never_asks(case, resources):
    for pod in case.pods:
        assert _asked_by(pod).isdisjoint(_listed(resources)), f"the Pod asks for {sorted(_asked_by(pod))}"


def _never_gets(case, resource_by_node):
    for pod in case.pods:
        for name, resource in resource_by_node.items():
            reaches = resource in _asked_by(pod) and _may_run_on(pod, case.node(name))
            assert not reaches, f"the Pod asks for {resource} and may run on {name}"


def _no_text(case, texts):
    output = "".join(case.check()[1:]).lower()
    assert not [text for text in _listed(texts) if text.lower() in output], "the output has it"


def _tier(case, tier):
    for pod in case.pods:
        found = json.loads(pod["metadata"]["annotations"]["deskfit.io/applied"]).get("tier", 0)
        assert found == tier, f"it gets tier {found}"


def _lacks(case, field):
    assert not [pod for pod in case.pods if field in pod["spec"]], "the Pod has it"


def _min_domains(case, number):
    for pod in case.pods:
        found = [rule.get("minDomains") for rule in pod["spec"].get("topologySpreadConstraints", ())]
        assert number in found, f"its spreads have {found}"


def _avoids(case, name):
    nodes = [obj for obj in case.cluster if obj["kind"] == "Node"]
    for pod in case.pods:
        liked = {node["metadata"]["name"]: _liking(pod, node) for node in nodes if _may_run_on(pod, node)}
        assert liked.get(name, -1) < max(liked.values()), f"its preferences give {liked}"


def _liking(pod, node):
    preferences = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(_PREFERRED, ())
    labels = node["metadata"].get("labels", {})
    return sum(
        one["weight"]
        for one in preferences
        if all(_meets(labels, rule) for rule in one["preference"]["matchExpressions"])
    )


def _launched(case):
    """By the tests' model of Karpenter on AWS, for the first Pod."""
    pools = [obj for obj in case.cluster if obj["kind"] == "NodePool"]
    for order in (pools, pools[::-1]):
        nodes = karpenter.launches(case.pods[0], order, karpenter.AWS, karpenter.discovery)
        yield [node["metadata"]["labels"]["karpenter.sh/nodepool"] for node in nodes]


def _launches_once(case, pool):
    for pools in _launched(case):
        assert pools == [pool], f"it launches from {pools}"


def _never_launches(case, pool):
    for pools in _launched(case):
        assert pool not in pools, f"it launches from {pools}"


CHECKS = {
    "verdict": _verdict,  # the first workload's is one of these
    "rollout": _rollout,
    "placed": _placed,  # this real count lies within its bounds
    "status": _status,
    "strict": _strict,  # the exit status with --strict
    "fails": _fails,  # any status but 0
    "noRule": _no_rule,
    "noFix": _no_fix,  # no fix's summary has this word
    "noText": _no_text,
    "gpuContainer": _gpu_container,  # the rest are about the output of render
    "neverAsks": _never_asks,
    "neverGets": _never_gets,
    "tier": _tier,
    "lacks": _lacks,
    "minDomains": _min_domains,
    "launchesOnce": _launches_once,
    "neverLaunches": _never_launches,
    "avoids": _avoids,  # it cannot reach this node, or prefers another
}


def _listed(value):
    return value if isinstance(value, list) else [value]


def _containers(pod):
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def _resources(container):
    resources = container.get("resources", {})
    amounts = {**resources.get("requests", {}), **resources.get("limits", {})}
    return {name for name, amount in amounts.items() if str(amount) != "0"}


def _has_device(container):
    return any("/" in name for name in _resources(container)) or container.get("resources", {}).get("claims")


def _asked_by(pod):
    return {name for container in _containers(pod) for name in _resources(container)}


def _may_run_on(pod, node):
    """By the node selector and the required node affinity. It shares no code with the product."""
    labels, fields = node["metadata"].get("labels", {}), {"metadata.name": node["metadata"]["name"]}
    if not pod["spec"].get("nodeSelector", {}).items() <= labels.items():
        return False
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED)
    return required is None or any(
        all(_meets(labels, rule) for rule in term.get("matchExpressions", ()))
        and all(_meets(fields, rule) for rule in term.get("matchFields", ()))
        for term in required["nodeSelectorTerms"]
        if term
    )


def _meets(labels, rule):
    value, values = labels.get(rule["key"]), rule.get("values", ())
    if compare := {"Gt": operator.gt, "Lt": operator.lt}.get(rule["operator"]):
        return value is not None and value.isdigit() and compare(int(value), int(values[0]))
    outcomes = {"In": value in values, "NotIn": value not in values, "Exists": value is not None}
    return {**outcomes, "DoesNotExist": value is None}[rule["operator"]]


def _folders(path):
    return sorted(file.parent for file in Path(path).glob("**/expect.yaml"))


def each_case(kind):
    """Parametrizes a test's argument `folder` with the cases in tests/data/cases/KIND."""
    folders = _folders(CASES / kind)
    assert folders, f"there is no case of the kind {kind}"
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.name)


def assert_holds(folder):
    case = Case(folder)
    faults = case.faults()
    assert not faults, "\n".join([*faults, case.expected.get(_DESCRIPTION, ""), "".join(case.check()[1:])])


def main(arguments):
    cases = [Case(folder) for path in arguments if path != "-v" for folder in _folders(path)]
    passed = 0
    for case in cases:
        faults = case.faults()
        passed += not faults
        print(f"{'FAIL' if faults else 'ok  '} {case.folder.name}", *faults, sep="\n     ")
        if "-v" in arguments:
            print(case.expected.get(_DESCRIPTION, ""), "".join(case.check()[1:]), sep="\n")
    print(f"{passed} of {len(cases)} hold")
    return 0 if cases and passed == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
