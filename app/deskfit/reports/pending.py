"""Desktops that have no node, and which of them would get one if they were made anew."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from deskfit.admission.assumed_pods import AssumedPods
from deskfit.admission.reseating import Action, Reseating, waiting_desktops
from deskfit.context import Context
from deskfit.model.fields import descend
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import Owner, PodInfo
from deskfit.model.wording import counted
from deskfit.model.workloads import Workload, profile_named_by
from deskfit.reports.attempt import scheduler_summary
from deskfit.reports.audit_finding import AuditFinding, PodsByOwner, audit_finding
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.pending import filter_pending, places_in_queue
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.budget import FULL_STEPS


class MissedSeat(NamedTuple):
    """A free seat that a Pending Pod cannot take, as its resource name and node rules were fixed at admission."""

    has: str  # what it asks for
    could_have: str


def missed_seats(context: Context, pods: Sequence[PodInfo]) -> dict[tuple[str, str], MissedSeat]:
    """Finds the Pending desktops that would get a free seat if they were made anew, by namespace and name."""
    found = {}
    for action, pod, candidate in Reseating(context, AssumedPods(), may_make_anew=lambda _: False).moves(pods):
        if action is Action.TELL and candidate:
            asked = next(filter(context.hardware.is_gpu_resource, pod.requests), "")
            has = asked or ("a claimed device" if pod.unallocated else "no GPU")
            could_have = context.injector.describe(context.profiles[pod.labels[PROFILE_LABEL]], candidate.choice)
            found[pod.namespace, pod.name] = MissedSeat(has, could_have)
    return found


def beside_a_seat(pods: str, missed: MissedSeat) -> Finding:
    """Builds the finding for Pending pods that would get a seat if made anew. `pods` is the message's subject."""
    message = f"{pods} would get a seat if made anew: {missed.could_have} is free"
    details = (f"a Pod keeps the request ({missed.has}) and the node rules that it was admitted with",)
    hint = "delete the pod so that it is made anew; `deskfit reseat` does that where it may (docs/reseating.md)"
    return Finding(RuleId.PENDING_BESIDE_SEAT, Severity.ERROR, (), message, details, hints=(hint,))


def pending_desktops(context: Context, pods_by_owner: PodsByOwner) -> Iterator[AuditFinding]:
    missed, places = missed_seats(context, waiting_desktops(context.fleet)), places_in_queue(context.fleet)
    for (namespace, owner), pods in pods_by_owner.items():
        by_seat: dict[MissedSeat | None, list[PodInfo]] = {}
        for pod in pods:
            if not pod.node and PROFILE_LABEL in pod.labels:
                by_seat.setdefault(missed.get((namespace, pod.name)), []).append(pod)
        for seat, affected in by_seat.items():
            if seat:
                finding = beside_a_seat(counted(len(affected), "Pending pod"), seat)
            else:
                finding = _waiting(context.with_new_budget(), affected, places)
            yield audit_finding(namespace, owner, finding, affected)


def _waiting(context: Context, pods: list[PodInfo], places: Mapping[tuple[str, str], int]) -> Finding:
    first = min(pods, key=lambda pod: pod.name)
    details = []
    if place := places.get((first.namespace, first.name)):
        details.append(f"pod {first.name} is number {place} in the profile's queue")
    elif first.waiting and first.waiting.message:
        details.append(f"the scheduler says: {first.waiting.message}")
    elif filtered := _as_it_is(context, first):
        gated = "a scheduling gate keeps it out of the scheduler's queue"
        details.append(gated if filtered.pod.gated else scheduler_summary(filtered))
    message = f"{counted(len(pods), 'desktop')} of profile {first.labels[PROFILE_LABEL]} Pending"
    hint = f"deskfit explain pod/{first.name} -n {first.namespace} says why"
    return Finding(RuleId.DESKTOP_PENDING, Severity.WARNING, (), message, tuple(details), hints=(hint,))


def _as_it_is(context: Context, pod: PodInfo) -> FilterResults | None:
    return filter_pending(context, Scenario.of(context), pod.waiting, FULL_STEPS)


def machines_without_a_launcher(context: Context, machines: Iterable[Workload]) -> Iterator[AuditFinding]:
    """Names the desktop machines that should run and have no Pod. KubeVirt hides why the API server refused it."""
    for machine in {(one.namespace, one.name): one for one in machines}.values():
        status, (owner,) = descend(machine.manifest, "status"), machine.pod_owners
        has_ended = status.get("phase") in ("Succeeded", "Failed") or status.get("printableStatus") == "Stopped"
        is_wanted = machine.replicas and not has_ended and profile_named_by(machine.manifest)
        if is_wanted and not context.fleet.pods.owned_by(machine.namespace, owner):
            message = "this machine should run, and has no launcher Pod"
            hint = f"kubectl describe vmi {machine.name} -n {machine.namespace} shows a refusal, or what it waits for"
            finding = Finding(RuleId.DESKTOP_PENDING, Severity.WARNING, (), message, hints=(hint,))
            yield audit_finding(machine.namespace, Owner(machine.kind, machine.name), finding, ())
