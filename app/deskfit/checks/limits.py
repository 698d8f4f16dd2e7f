"""What puts a pod's placement beyond deskfit's model, or its view of the cluster."""

from collections.abc import Iterator

from deskfit.checks.context import CheckContext
from deskfit.checks.refusals import rival_defaults
from deskfit.fleet.fleet import Fleet
from deskfit.model import kinds
from deskfit.model.fields import Path
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.nodes import UNMODELLED_OPERATORS
from deskfit.model.pods import DEFAULT_SCHEDULER
from deskfit.model.resources import all_containers, container_amounts
from deskfit.model.selectors import Requirement
from deskfit.model.wording import counted, listed
from deskfit.scheduler.devices.extended import admitted_from_1_36, served_by_class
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
        if check.profile and check.profile.grouped_by in _PER_POD_LABELS:
            yield check.at(), f"the profile groups by {check.profile.grouped_by}, which differs for each replica"
        selectors = [term.selector for term in pod.affinity + pod.anti_affinity] + [
            s.selector for s in pod.hard_spreads
        ]
        if keys := _PER_POD_LABELS.intersection(rule.key for selector in selectors for rule in selector or ()):
            yield check.at(), f"a rule uses {listed(keys)}, which differs for each replica"
    if check.fit and fleet.store(kinds.DEVICE_CLASS):
        yield from _of_device_classes(check, check.fit)
    if check.fit:
        for volumes in (check.fit.volumes, *(run.volumes for run in check.fit.ordinals)):
            if volumes.unmodelled:
                yield check.at("volumes"), volumes.unmodelled[0]
                break


def _of_device_classes(check: CheckContext, fit: ReplicaFit) -> Iterator[tuple[Path, str]]:
    for resource in {resource for filtered in fit.all_results for resource in served_by_class(filtered)}:
        yield check.at("resourceClaims"), f"a DeviceClass can provide {resource} on nodes that do not list it"
    if any(admitted_from_1_36(fit.scenario.fleet, one.pod) < fit.wanted - len(fit.kept) for one in fit.all_results):
        yield check.at("resourceClaims"), "from Kubernetes 1.36, a quota on the class's extended resource refuses some"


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
