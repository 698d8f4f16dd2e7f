"""Revises a virtual machine's verdict for what KubeVirt adds to its launcher, which is never proof."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from deskfit.apiserver.launchers import with_node_labels, with_overhead
from deskfit.checks.context import CheckContext
from deskfit.checks.shortfall import shortfall
from deskfit.fleet.fleet import Fleet
from deskfit.model.findings import Bounds, Finding, RuleId, Severity, Verdict
from deskfit.model.nodes import get_tolerations
from deskfit.model.pods import PodShape
from deskfit.model.wording import listed
from deskfit.model.workloads import Workload
from deskfit.workloads.replica_fit import ReplicaFit


class Doubt(NamedTuple):
    verdict: Verdict
    placed: Bounds
    finding: Finding


def launcher_doubt(check: CheckContext, fit: ReplicaFit, verdict: Verdict) -> Doubt | None:
    """Returns None if the verdict stands."""
    machine, fleet, kept = check.resolved.workload, fit.scenario.fleet, len(fit.kept)
    if verdict is Verdict.IMPOSSIBLE:
        return _helped_by_runtime_class(check, fit)
    if fit.placed.at_most <= kept:
        return None
    labelled = _changed(fit, partial(with_node_labels, fleet, machine))
    if labelled.placed.at_most <= kept:
        rules = labelled.pod.node_selector[len(fit.pod.node_selector) :]
        lacking = [rule for rule in rules if not fit.now.feasible & fleet.nodes.meeting(rule)] or rules
        details = (f"no node that would take it has {listed(f'{rule.key}=true' for rule in lacking)}",)
        hints = ("KubeVirt labels a node once its virt-handler runs there, by what the node can do",)
        message = "the machine cannot be placed now"
        finding = Finding(RuleId.NODE_UNAVAILABLE, Severity.WARNING, check.at(), message, details, hints=hints)
        return Doubt(Verdict.WAITS, Bounds(kept, kept), finding)
    if verdict is Verdict.WAITS:
        return None
    usually = _changed(labelled, partial(with_overhead, machine))
    message = "with KubeVirt's default settings and an estimate of its overhead, the machine may "
    if reasons := tuple(_above_limit_ranges(fleet, machine)):
        finding = Finding(RuleId.POD_REFUSED, Severity.WARNING, check.at("domain"), f"{message}be refused", reasons)
        return Doubt(Verdict.MAY_FIT, Bounds(kept, fit.wanted), finding)
    if usually.placed.at_least >= fit.placed.at_least:
        return None
    ever = usually.ever(unknown_growth=False)
    short = Verdict.WAITS if ever == fit.wanted else Verdict.IMPOSSIBLE
    seen = replace(check, resolved=usually.resolved, fit=usually)
    cause = shortfall(seen, usually, Verdict.MAY_FIT if usually.placed.at_most == fit.wanted else short, ever)
    finding = replace(
        cause, severity=Severity.WARNING, path=check.at("domain"), message=f"{message}find no room", fixes=()
    )
    return Doubt(Verdict.MAY_FIT, Bounds(usually.placed.at_least, fit.wanted), finding)


def _above_limit_ranges(fleet: Fleet, machine: Workload) -> Iterator[str]:
    """Yields the LimitRanges whose maximum, or default limit, is below the launcher's memory."""
    usual = machine.adapter.usual_amounts(machine.manifest)
    needed = (usual.limits if usual.has_memory_limit else usual.requests)["memory"]
    for name, found in fleet.limit_ranges.get(machine.namespace, {}).items():
        ceilings = [item.most.get("memory") for item in found.items]
        ceilings += [] if usual.has_memory_limit else [found.default_limits.get("memory")]
        if (most := min(filter(None, ceilings), default=0) // 1000) and most < needed:
            yield f"LimitRange {name} allows {most >> 20}Mi of memory, and it needs about {needed >> 20}Mi"


def _helped_by_runtime_class(check: CheckContext, fit: ReplicaFit) -> Doubt | None:
    """Makes the verdict unknown if a RuntimeClass's tolerations would help: KubeVirt can give every launcher one."""
    written = [one for runtime in fit.scenario.fleet.runtime_classes.values() for one in runtime.tolerations]
    added = get_tolerations({"tolerations": written}, ())
    if not added:
        return None
    tolerant = _changed(fit, lambda pod: replace(pod, tolerations=pod.tolerations + added))
    if tolerant.ever(unknown_growth=False) < fit.wanted:
        return None
    message = "placement was not judged: it depends on whether KubeVirt's defaultRuntimeClass adds a toleration"
    return Doubt(
        Verdict.UNKNOWN, Bounds(0, fit.wanted), Finding(RuleId.NOT_MODELLED, Severity.NOTE, check.at(), message)
    )


def _changed(fit: ReplicaFit, change: Callable[[PodShape], PodShape]) -> ReplicaFit:
    return ReplicaFit(fit.scenario, fit.resolved.with_pods(change), fit.transition)
