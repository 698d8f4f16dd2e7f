"""What puts a pod's placement beyond deskfit's model or its view of the cluster, such as KubeVirt's settings."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from deskfit.checks.context import CheckContext
from deskfit.checks.refusals import rival_defaults
from deskfit.checks.shortfall import shortfall
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import Path
from deskfit.model.findings import Bounds, Finding, RuleId, Severity, Verdict
from deskfit.model.nodes import UNMODELLED_OPERATORS, get_tolerations
from deskfit.model.pods import DEFAULT_SCHEDULER, PodShape
from deskfit.model.resources import all_containers, container_amounts
from deskfit.model.selectors import Requirement, equalities
from deskfit.model.wording import counted, listed
from deskfit.workloads.replica_fit import ReplicaFit

_GROUP_FIELDS = ("schedulingGroup", "workloadRef")  # gang scheduling, from Kubernetes 1.35 on
_MPS = "under MPS the device plugin refuses that, once the pod has its node"
_TIME_SLICES = "two time slices may be of one card, and give no more of it than one"
# Labels of nodes that share their GPUs, and what comes of asking for several shares there.
_SHARING = {
    Requirement("nvidia.com/gpu.sharing-strategy", "In", ("mps",)): _MPS,
    Requirement("nvidia.com/gpu.sharing-strategy", "In", ("time-slicing",)): _TIME_SLICES,
    Requirement("cloud.google.com/gke-gpu-sharing-strategy", "In", ("time-sharing",)): "GKE allows only one",
}
_PER_POD_LABELS = {
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
}


def unmodelled(check: CheckContext, fleet: Fleet) -> Iterator[Finding]:
    for path, reason in _unmodelled(check, fleet):
        yield Finding(RuleId.NOT_MODELLED, Severity.NOTE, path, f"placement was not judged: {reason}")


def _unmodelled(check: CheckContext, fleet: Fleet) -> Iterator[tuple[Path, str]]:
    pod = check.resolved.pod
    if pod.scheduler != DEFAULT_SCHEDULER and not pod.node_name:
        yield check.at("schedulerName"), f"the scheduler {pod.scheduler} places these pods"
    for field in _GROUP_FIELDS:
        if check.resolved.spec.get(field) and not pod.node_name:
            yield check.at(field), "the pods belong to a group, which may be scheduled all at once or not at all"
    if not check.resolved.workload.adapter.is_virtual_machine and (rivals := rival_defaults(check, fleet)):
        yield check.at("containers"), rivals
    for toleration in pod.tolerations:
        if toleration.operator in UNMODELLED_OPERATORS:
            yield check.at("tolerations"), f"a toleration compares with {toleration.operator}"
    for resource in pod.requests:
        if "/" in resource and (reason := check.hardware.unmodelled(resource)):
            yield check.at("containers"), reason
    if check.resolved.workload.replicas > 1 and not _PER_POD_LABELS.isdisjoint(pod.labels):
        selectors = [term.selector for term in pod.affinity + pod.anti_affinity] + [
            s.selector for s in pod.hard_spreads
        ]
        if keys := _PER_POD_LABELS.intersection(rule.key for selector in selectors for rule in selector or ()):
            yield check.at(), f"a rule uses {listed(keys)}, which differs for each replica"
    if check.fit:
        for volumes in (check.fit.volumes, *(run.volumes for run in check.fit.ordinals)):
            if volumes.unmodelled:
                yield check.at("volumes"), volumes.unmodelled[0]
                break


def unchecked(check: CheckContext, fit: ReplicaFit) -> Iterator[Finding]:
    fleet = fit.scenario.fleet
    claims = {name for volumes in (fit.volumes, *(run.volumes for run in fit.ordinals)) for name in volumes.unchecked}
    if claims:
        message = f"the volume of claim {listed(claims, 3)} is not known; it could tie a pod to a zone or a node"
        path = check.at("volumes") if fit.volumes.unchecked else ("spec", "volumeClaimTemplates")
        yield Finding(RuleId.UNCHECKED, Severity.NOTE, path, message)
    for field, kind, known, effect in (
        ("runtimeClassName", "RuntimeClass", fleet.runtime_classes, "overhead and node rules"),
        ("priorityClassName", "PriorityClass", fleet.priority_classes, "priority"),
    ):
        name = check.resolved.spec.get(field)
        if name and name not in known and kind not in fleet.listed and not name.startswith("system-"):
            message = f"{kind} {name} is not in the view, so its {effect} went unchecked"
            yield Finding(RuleId.UNCHECKED, Severity.NOTE, check.at(field), message)


def missing_class(check: CheckContext, fleet: Fleet) -> Iterator[Finding]:
    """Warns of a RuntimeClass or PriorityClass that does not exist. It is no error, as the class may come next."""
    for field, kind, known in (
        ("runtimeClassName", "RuntimeClass", fleet.runtime_classes),
        ("priorityClassName", "PriorityClass", fleet.priority_classes),
    ):
        name = check.resolved.spec.get(field)
        if name and name not in known and kind in fleet.listed and not name.startswith("system-"):
            message = f"no pod can be created until {kind} {name} exists"
            yield Finding(RuleId.POD_REFUSED, Severity.WARNING, check.at(field), message)


def several_shares(check: CheckContext) -> Iterator[Finding]:
    """Warns of a container that asks for several shares of a GPU. They count as cards do, so placement stands."""
    several = [
        name for name in ("nvidia.com/gpu", "nvidia.com/gpu.shared") if check.resolved.pod.requests.get(name, 0) > 1
    ]
    if not several or check.fit is None:
        return
    nodes = check.fit.scenario.fleet.nodes
    for container, at in all_containers(check.resolved.spec, check.at()):
        requests = container_amounts(container, at)[0]
        for resource in (name for name in several if requests.get(name, 0) > 1000):
            usable = check.fit.now.eligible & nodes.offering.get(resource, 0)
            for sharing, effect in _SHARING.items():
                if shared := (usable & nodes.meeting(sharing)).bit_count():
                    asked = f"container {container.get('name')} asks for {requests[resource] // 1000} {resource}"
                    message = f"{asked}, which are shares of a GPU on {counted(shared, 'eligible node')}"
                    hints = ("ask for 1, or keep the pod on nodes with whole cards",)
                    path = (*at, "resources", "limits", resource)
                    yield Finding(RuleId.SEVERAL_GPU_SHARES, Severity.WARNING, path, message, (effect,), hints=hints)


class Doubt(NamedTuple):
    verdict: Verdict
    placed: Bounds
    finding: Finding


def launcher_doubt(check: CheckContext, fit: ReplicaFit, verdict: Verdict) -> Doubt | None:
    """Revises a VM's verdict for what KubeVirt may add to its launcher pod. Returns None if the verdict stands."""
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
    """Makes the verdict unknown if a RuntimeClass's tolerations would help: KubeVirt can give every launcher one."""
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
