"""A virtual machine is counted by the least that its launcher Pod asks for. This weighs what KubeVirt adds to that."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from deskfit.checks.context import CheckContext
from deskfit.checks.shortfall import shortfall
from deskfit.model.findings import Bounds, Finding, Severity, Verdict
from deskfit.model.pods import PodShape
from deskfit.model.rule_ids import RuleId
from deskfit.model.selectors import equalities
from deskfit.model.taints import get_tolerations
from deskfit.model.wording import listed
from deskfit.workloads.replica_fit import ReplicaFit


class Doubt(NamedTuple):
    verdict: Verdict
    placed: Bounds
    finding: Finding


def launcher_doubt(check: CheckContext, fit: ReplicaFit, verdict: Verdict) -> Doubt | None:
    """None if the verdict stands."""
    workload = check.resolved.workload
    if verdict is Verdict.IMPOSSIBLE:
        return _helped_by_runtime_class(check, fit)
    if not fit.wanted or not fit.placed.at_most or fit.kept:
        return None
    labels = workload.adapter.awaited_labels(workload.manifest)
    labelled = _changed(fit, lambda pod: replace(pod, node_selector=pod.node_selector + equalities(labels)))
    if not labelled.placed.at_most:
        nodes, usable = fit.scenario.fleet.nodes, fit.now.feasible
        lacking = [key for key in labels if not usable & nodes.matching(equalities({key: labels[key]}))] or labels
        details = (f"no node that would take it has {listed(f'{key}={labels[key]}' for key in lacking)}",)
        hints = ("KubeVirt labels a node once its virt-handler runs there",)
        message = "the machine cannot be placed now"
        finding = Finding(RuleId.NODE_UNAVAILABLE, Severity.WARNING, check.at(), message, details, hints=hints)
        return Doubt(Verdict.WAITS, Bounds(0, 0), finding)
    for path, reason in workload.adapter.unmodelled(workload.manifest):
        message = f"placement was judged only in part: {reason}"
        return Doubt(Verdict.UNKNOWN, Bounds(0, 1), Finding(RuleId.NOT_MODELLED, Severity.NOTE, path, message))
    usual = workload.adapter.usual_requests(workload.manifest)
    usually = _changed(labelled, lambda pod: replace(pod, requests=_larger(pod.requests, usual)))
    if verdict is not Verdict.FITS or usually.placed.at_least:
        return None
    seen = replace(check, resolved=usually.resolved, fit=usually)
    ever = usually.ever(unknown_growth=False)
    short = Verdict.WAITS if ever else Verdict.IMPOSSIBLE
    cause = shortfall(seen, usually, Verdict.MAY_FIT if usually.placed.at_most else short, ever)
    message = "with KubeVirt's default settings and an estimate of its overhead, the machine may find no room"
    finding = replace(cause, severity=Severity.WARNING, path=check.at("domain"), message=message, fixes=())
    return Doubt(Verdict.MAY_FIT, Bounds(0, 1), finding)


def _helped_by_runtime_class(check: CheckContext, fit: ReplicaFit) -> Doubt | None:
    """A setting of KubeVirt gives every launcher a RuntimeClass, and that may bring tolerations."""
    written = [one for runtime in fit.scenario.fleet.runtime_classes.values() for one in runtime.tolerations]
    added = get_tolerations({"tolerations": written}, ())
    if not added:
        return None
    tolerant = _changed(fit, lambda pod: replace(pod, tolerations=pod.tolerations + added))
    if not tolerant.ever(unknown_growth=False):
        return None
    message = "placement was not judged: it depends on whether KubeVirt's defaultRuntimeClass adds a toleration"
    return Doubt(Verdict.UNKNOWN, Bounds(0, 1), Finding(RuleId.NOT_MODELLED, Severity.NOTE, check.at(), message))


def _changed(fit: ReplicaFit, change: Callable[[PodShape], PodShape]) -> ReplicaFit:
    return ReplicaFit(fit.scenario, fit.resolved.with_pods(change), fit.transition)


def _larger(one: dict[str, int], other: dict[str, int]) -> dict[str, int]:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in one | other}
