"""Desktops that are not what their profile would make of them today."""

from collections.abc import Iterable, Iterator
from functools import cache

from deskfit.checks.seats import ProfileSeats, left_now
from deskfit.context import Context
from deskfit.fleet.bits import Bits, union
from deskfit.model.fields import Json, descend, identity
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import Owner, PodInfo, controller_of
from deskfit.model.wording import counted, saying
from deskfit.profiles.choices import Choice
from deskfit.profiles.injection import applied_profile
from deskfit.profiles.record import read_record
from deskfit.profiles.schema import DesktopProfile
from deskfit.reports.audit_finding import AuditFinding, PodsByOwner, audit_finding


def hints_for(rule: RuleId) -> tuple[str, ...]:
    if rule == RuleId.UNKNOWN_PROFILE:
        return ("apply the profile again",)
    return ("recreate the pods, with kubectl rollout restart for a workload",)


def knows_profiles(context: Context) -> bool:
    return bool(context.profiles) or "DesktopProfile" in context.fleet.listed


def drift(context: Context, pods_by_owner: PodsByOwner) -> Iterator[AuditFinding]:
    misfits = cache(lambda name, choice: _misfits(context, name, choice))
    is_gpu = cache(context.hardware.is_gpu_resource)
    for (namespace, owner), pods in pods_by_owner.items():
        faults: dict[tuple[RuleId, Severity, str], list[PodInfo]] = {}
        for pod in pods:
            if (name := pod.labels.get(PROFILE_LABEL)) is None:
                continue
            if fault := injection_fault(context, pod, name):
                faults.setdefault(fault, []).append(pod)
            if name in context.profiles:
                choice = _choice_of(context.profiles[name], pod, next(filter(is_gpu, pod.requests), ""))
                if why := misfits(name, choice).get(pod.node):
                    message = f"on a node that no longer meets profile {name}: it {why}"
                    faults.setdefault((RuleId.NODE_OUTSIDE_PROFILE, Severity.WARNING, message), []).append(pod)
        for (rule, severity, message), affected in faults.items():
            finding = Finding(rule, severity, (), f"{counted(len(affected), 'pod')} {message}", hints=hints_for(rule))
            yield audit_finding(namespace, owner, finding, affected)


def injection_fault(context: Context, pod: PodInfo, name: str) -> tuple[RuleId, Severity, str] | None:
    applied, profile = applied_profile(pod.applied), context.profiles.get(name)
    if profile is None and knows_profiles(context):
        return RuleId.UNKNOWN_PROFILE, Severity.ERROR, f"labelled with profile {name}, which does not exist"
    if applied is None:
        return RuleId.NOT_INJECTED, Severity.ERROR, f"labelled with profile {name}, but admitted without injection"
    if applied[0] != name:
        return RuleId.NOT_INJECTED, Severity.ERROR, f"labelled with profile {name}, but injected with {applied[0]}"
    if profile and not profile.made(applied[1]):
        return RuleId.OUTDATED_PROFILE, Severity.WARNING, f"made from an earlier version of profile {name}"
    return None


def _choice_of(profile: DesktopProfile, pod: PodInfo, resource: str) -> Choice | str:
    """Returns the pod's choice, or just its resource name: a recorded tier holds only for that profile version."""
    record = read_record(pod.applied)
    if record and profile.made(record.digest) and record.tier < len(profile.spec.tiers):
        return Choice(record.tier, resource)
    if record and record.tier and not resource and profile.spec.tiers[-1] is None:
        return Choice(len(profile.spec.tiers) - 1, "")
    return resource


def _misfits(context: Context, name: str, choice: Choice | str) -> dict[str, str]:
    """Maps each node that a profile rules out to the first reason. Taints and room do not affect running pods."""
    nodes, profile = context.fleet.nodes, context.profiles[name]
    reasons: list[tuple[str, Bits]] = list(context.injector.exclusions(profile, choice))
    reasons += [(f"do not meet {rule}", ~nodes.meeting(rule)) for rule in profile.spec.nodes.selector]
    if (key := profile.spec.ha.key) and profile.spec.ha.mode != "preferred":
        reasons.append((f"lack the label {key}", ~nodes.having.get(key, 0)))
    # A node whose driver restarts has lost its labels only for a while.
    settled = nodes.present & ~union(list(nodes.unsettled.values()))
    serving = union(bits for name, bits in nodes.offering.items() if context.hardware.is_gpu_resource(name))
    found: dict[str, str] = {}
    for predicate, bits in reversed(reasons):
        why = saying(1, predicate).removeprefix("1 ")
        found.update((node.name, why) for node in nodes.each(bits & settled))
        if predicate.startswith("have no label"):  # but it may never get them back, and no desktop can start there
            found.update(
                (node.name, f"{why}; is GPU Feature Discovery running?")
                for node in nodes.each(bits & serving & ~settled)
            )
    return found


def fallbacks_beside_seats(context: Context, pods_by_owner: PodsByOwner) -> Iterator[AuditFinding]:
    """Names the desktops that run on a fallback while an earlier tier has free seats. No running Pod is ever moved."""
    on_fallback: dict[tuple[str, int], list[PodInfo]] = {}
    for pod in (pod for pods in pods_by_owner.values() for pod in pods if pod.node):
        if (record := read_record(pod.applied)) and record.tier and record.profile in context.profiles:
            on_fallback.setdefault((record.profile, record.tier), []).append(pod)
    for (name, tier), pods in on_fallback.items():
        seats = ProfileSeats(context, name)
        by_choice = zip(seats.kinds, seats.now().by_choice(left_now), strict=True)
        if idle := sum(free for kind, free in by_choice if kind.choice.tier < tier):
            running, free = counted(len(pods), "desktop"), counted(idle, "free seat")
            message = f"{running} on fallback {tier}, beside {free} of earlier tiers"
            hint = "a desktop gets the better GPU when it is next started, if its volume and quota allow that"
            finding = Finding(RuleId.FALLBACK_BESIDE_SEAT, Severity.WARNING, (), message, hints=(hint,))
            yield audit_finding("", Owner("DesktopProfile", name), finding, pods)


def refused_by_kubelet(failed: Iterable[Json], namespace: str | None) -> Iterator[AuditFinding]:
    for pod in failed:
        (own, name), reason = identity(pod), str(descend(pod, "status").get("reason", ""))[:63]
        if namespace in (None, own) and not controller_of(pod) and reason.startswith(("UnexpectedAdmission", "OutOf")):
            message = f"the kubelet refused this desktop with {reason}, and nothing starts a bare Pod again"
            hint = "delete the Pod and start it again; this follows a restart of the node or of its device plugin"
            finding = Finding(RuleId.DESKTOP_FAILED, Severity.WARNING, (), message, hints=(hint,))
            yield audit_finding(own, Owner("Pod", name), finding, ())
