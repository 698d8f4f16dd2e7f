"""Desktops that have no node, and which of them would get one if they were made anew."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from deskfit.admission.assumed_pods import AssumedPods
from deskfit.admission.candidates import Seat
from deskfit.admission.select_gpu import choose
from deskfit.context import Context
from deskfit.model.fields import InvalidObject
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import PodInfo
from deskfit.model.wording import counted
from deskfit.reports.attempt import scheduler_summary
from deskfit.reports.audit_finding import AuditFinding, PodsByOwner, audit_finding
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.pending import filter_pending, is_held_back, open_nodes, pending_pods
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.budget import FULL_STEPS


class MissedSeat(NamedTuple):
    """A free seat that a Pending Pod cannot take, as its resource name and node rules were fixed at admission."""

    has: str  # what it asks for
    could_have: str


def missed_seat(context: Context, pod: PodInfo, assumed: AssumedPods | None = None) -> MissedSeat | None:
    """For a Pending desktop that no node can take, the free seat that it would get if it were made anew."""
    profile = context.profiles.get(pod.labels.get(PROFILE_LABEL, ""))
    manifest = pod.waiting.manifest if pod.waiting else None
    if profile is None or manifest is None or (filtered := _as_it_is(context, pod)) is None:
        return None
    if is_held_back(filtered) or filtered.unknown() or open_nodes(filtered):
        return None
    own = [context.fleet.pods.slot_of[pod.namespace][pod.name]]
    try:
        fresh = context.injector.withdraw(manifest)
        chosen = choose(context, fresh, profile, pod.namespace, assumed=assumed, without=own, always=True)
    except InvalidObject:
        return None
    if chosen.seat is not Seat.FREE or any(one.severity is Severity.ERROR for one in chosen.injection.findings):
        return None
    asked = next(filter(context.hardware.is_gpu_resource, pod.requests), "")
    has = asked or ("a claimed device" if filtered.pod.device_claims else "no GPU")
    return MissedSeat(has, context.injector.describe(profile, chosen.injection.choice))


def stranded_desktops(context: Context) -> list[PodInfo]:
    """The Pending desktops for which a seat is free under another choice."""
    assumed = AssumedPods()
    return [pod for pod in pending_pods(context.fleet) if missed_seat(context.with_new_budget(), pod, assumed)]


def beside_a_seat(pods: str, missed: MissedSeat) -> Finding:
    """Builds the finding for Pending pods that would get a seat if made anew. `pods` is the message's subject."""
    message = f"{pods} would get a seat if made anew: {missed.could_have} is free"
    details = (f"a Pod keeps the request ({missed.has}) and the node rules that it was admitted with",)
    hint = "delete the pod; its controller makes a new one, and a bare Pod has to be created again"
    return Finding(RuleId.PENDING_BESIDE_SEAT, Severity.ERROR, (), message, details, hints=(hint,))


def pending_desktops(context: Context, pods_by_owner: PodsByOwner) -> Iterator[AuditFinding]:
    assumed = AssumedPods()
    for (namespace, owner), pods in pods_by_owner.items():
        alike: dict[Hashable, list[PodInfo]] = {}
        for pod in pods:
            if not pod.node and PROFILE_LABEL in pod.labels:
                alike.setdefault(pod.signature, []).append(pod)
        by_seat: dict[MissedSeat | None, list[PodInfo]] = {}
        for group in alike.values():
            by_seat.setdefault(missed_seat(context.with_new_budget(), group[0], assumed), []).extend(group)
        for missed, affected in by_seat.items():
            number = counted(len(affected), "Pending pod")
            finding = beside_a_seat(number, missed) if missed else _waiting(context.with_new_budget(), affected)
            yield audit_finding(namespace, owner, finding, affected)


def _waiting(context: Context, pods: list[PodInfo]) -> Finding:
    first = min(pods, key=lambda pod: pod.name)
    details = []
    if first.waiting and first.waiting.message:
        details.append(f"the scheduler says: {first.waiting.message}")
    elif filtered := _as_it_is(context, first):
        gated = "a scheduling gate keeps it out of the scheduler's queue"
        details.append(gated if filtered.pod.gated else scheduler_summary(filtered))
    message = f"{counted(len(pods), 'desktop')} of profile {first.labels[PROFILE_LABEL]} Pending"
    hint = f"deskfit explain pod/{first.name} -n {first.namespace} says why"
    return Finding(RuleId.DESKTOP_PENDING, Severity.WARNING, (), message, tuple(details), hints=(hint,))


def _as_it_is(context: Context, pod: PodInfo) -> FilterResults | None:
    return filter_pending(context, Scenario.of(context), pod.waiting, FULL_STEPS)
