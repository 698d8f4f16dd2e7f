"""What keeps a pod from being created, or puts its placement beyond what deskfit models."""

from collections.abc import Iterator

from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import Path
from deskfit.model.findings import Finding, Severity
from deskfit.model.pods import DEFAULT_SCHEDULER
from deskfit.model.quantity import format_units, to_units
from deskfit.model.resources import all_containers, container_amounts
from deskfit.placement import quota
from deskfit.placement.assessment import Assessment
from deskfit.rules.case import Case
from deskfit.rules.wording import listed

_PER_POD_LABELS = {
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
}


def unmodelled(case: Case, fleet: Fleet) -> Iterator[Finding]:
    for path, reason in _unmodelled(case, fleet):
        yield Finding("not-modelled", Severity.NOTE, path, f"placement was not judged: {reason}")


def _unmodelled(case: Case, fleet: Fleet) -> Iterator[tuple[Path, str]]:
    pod = case.subject.pod
    if pod.scheduler != DEFAULT_SCHEDULER and not pod.node_name:
        yield case.at("schedulerName"), f"the scheduler {pod.scheduler} places these pods"
    if pod.has_device_claims:
        yield case.at("resourceClaims"), "device claims decide where these pods can run"
    for resource in pod.requests:
        if "/" in resource and (reason := case.hardware.unmodelled(resource)):
            yield case.at("containers"), reason
        elif resource in fleet.device_classes.values() and not fleet.nodes.offering.get(resource):
            yield case.at("containers"), f"a DeviceClass can provide {resource} on nodes that do not list it"
    if case.subject.workload.replicas > 1 and not _PER_POD_LABELS.isdisjoint(pod.labels):
        selectors = [term.selector for term in pod.affinity + pod.anti_affinity] + [
            s.selector for s in pod.hard_spreads
        ]
        if keys := _PER_POD_LABELS.intersection(rule.key for selector in selectors for rule in selector or ()):
            yield case.at(), f"a rule uses {listed(keys)}, which differs for each replica"
    if case.assessment:
        for ties in (case.assessment.ties, *(ties for _, ties in case.assessment.ordinals)):
            if ties.unmodelled:
                yield case.at("volumes"), ties.unmodelled[0]
                break


def unchecked(case: Case, assessment: Assessment) -> Iterator[Finding]:
    fleet = assessment.world.fleet
    claims = {name for ties in (assessment.ties, *(ties for _, ties in assessment.ordinals)) for name in ties.unchecked}
    if claims:
        message = f"the volume of claim {listed(claims, 3)} is not known; it could tie a pod to a zone or a node"
        path = case.at("volumes") if assessment.ties.unchecked else ("spec", "volumeClaimTemplates")
        yield Finding("unchecked", Severity.NOTE, path, message)
    for field, kind, known, effect in (
        ("runtimeClassName", "RuntimeClass", fleet.runtime_classes, "overhead and node rules"),
        ("priorityClassName", "PriorityClass", fleet.priority_classes, "priority"),
    ):
        name = case.subject.spec.get(field)
        if name and name not in known and kind not in fleet.listed and not name.startswith("system-"):
            message = f"{kind} {name} is not in the view, so its {effect} went unchecked"
            yield Finding("unchecked", Severity.NOTE, case.at(field), message)


def refusals(case: Case, assessment: Assessment) -> Iterator[Finding]:
    """Admission plugins that would refuse every pod."""
    world, subject = assessment.world, case.subject
    reasons = list(_outside_limit_ranges(case, world.fleet))
    if "LimitRange" in world.fleet.listed:  # otherwise one of them may supply what a quota asks for
        reasons += quota.unstated(world, subject.pod, subject.spec)
    if reasons:
        message = "the API server would refuse every pod"
        yield Finding("pod-refused", Severity.ERROR, case.at("containers"), message, tuple(reasons[:6]))


def _outside_limit_ranges(case: Case, fleet: Fleet) -> Iterator[str]:
    pod = case.subject.pod
    for name, limit_range in fleet.limit_ranges.get(pod.namespace, {}).items():
        for container, at in all_containers(case.subject.spec, case.at()):
            requests, limits = container_amounts(container, at)
            about = f"container {container.get('name')}"
            for resource, asked in requests.items():
                if asked > limits.get(resource, asked) and resource in limit_range.default_limits:
                    yield f"{about} requests more {resource} than its limit, which LimitRange {name} sets by default"
                if asked < (least := limit_range.least.get("Container", {}).get(resource, 0)):
                    yield f"{about} requests less than the {_shown(resource, least)} that LimitRange {name} demands"
            for resource, most in limit_range.most.get("Container", {}).items():
                if max(requests.get(resource, 0), limits.get(resource, 0)) > most:
                    yield f"{about} takes more than the {_shown(resource, most)} that LimitRange {name} allows"
        for resource, most in limit_range.most.get("Pod", {}).items() if not case.subject.spec.get("overhead") else ():
            if max(pod.requests.get(resource, 0), pod.limits.get(resource, 0)) > to_units(resource, most):
                yield f"the pod takes more than the {_shown(resource, most)} that LimitRange {name} allows"


def _shown(resource: str, milli: int) -> str:
    return f"{format_units(resource, to_units(resource, milli))} {resource}"


def missing_class(case: Case, fleet: Fleet) -> Iterator[Finding]:
    """It may be created a moment later, so this is no proof."""
    for field, kind, known in (
        ("runtimeClassName", "RuntimeClass", fleet.runtime_classes),
        ("priorityClassName", "PriorityClass", fleet.priority_classes),
    ):
        name = case.subject.spec.get(field)
        if name and name not in known and kind in fleet.listed and not name.startswith("system-"):
            message = f"no pod can be created until {kind} {name} exists"
            yield Finding("pod-refused", Severity.WARNING, case.at(field), message)
