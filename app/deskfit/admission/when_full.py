"""What becomes of a Pod that finds no seat: it is refused, or it joins the queue behind a scheduling gate."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from deskfit.admission.assumed_pods import AssumedPods, QueuedPod
from deskfit.admission.candidates import GpuCandidate, NewPod, Seat
from deskfit.admission.queue import as_queued_pod, can_afford
from deskfit.admission.select_gpu import Chosen, choose, new_pod_for
from deskfit.apiserver.preparation import Prepared, scheduler_sees
from deskfit.context import Context
from deskfit.fleet.bits import from_mask
from deskfit.model.fields import InvalidObject, Json, descend
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.names import EXEMPT_ANNOTATION, PROFILE_LABEL, QUEUE_GATE, QUEUED_AT_ANNOTATION, is_kueues
from deskfit.model.pod_info import PodInfo, controller_of
from deskfit.model.pools import PoolKey
from deskfit.model.waiting import Waiting, format_time, parse_time, without_gate
from deskfit.model.wording import counted, saying
from deskfit.profiles.injection import Injection
from deskfit.profiles.pod_edit import PodEdit
from deskfit.profiles.record import read_record
from deskfit.profiles.schema import DesktopProfile
from deskfit.scheduler.choices import ChoiceResults, FilteredChoice
from deskfit.scheduler.filtering import FilterResults, by_first_obstacle, summaries
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.budget import QUICK_STEPS, StepBudget
from deskfit.solver.problem import UNLIMITED

_MOST_DETAILS = 8
_PROFILE_PATH = ("metadata", "labels", PROFILE_LABEL)
# These make another Pod at once, and do not count the deleted one as a failure.
_REPLACING_CONTROLLERS = ("Deployment", "ReplicaSet", "StatefulSet", "ReplicationController", "Rollout", "CloneSet")


def may_be_made_anew(pod: PodInfo, *, bare_pods: bool) -> bool:
    if pod.waiting is None or pod.waiting.keeps_its_gpu or set(pod.waiting.gates) - {QUEUE_GATE}:
        return False
    if is_kueues(pod.labels) or ((record := read_record(pod.applied)) and record.fixed):
        return False
    return pod.owner.kind in _REPLACING_CONTROLLERS or (bare_pods and pod.owner.kind == "Pod")


def before_injection(context: Context, pod: Json) -> Json:
    """Returns a Pending Pod as its successor would come to the webhook. Raises InvalidObject."""
    return context.injector.withdraw(without_gate(pod))


def _has_to_wait_in_the_scheduler(pod: Json) -> bool:
    """KubeVirt hides a refusal and backs off, and another system's queue adds its gate after deskfit's turn."""
    labels = descend(pod, "metadata", "labels")
    return labels.get("kubevirt.io") == "virt-launcher" or is_kueues(labels)


def refusal(new_pod: NewPod, chosen: Chosen) -> Finding | None:
    """Returns the finding for a Pod that `whenFull: deny` refuses."""
    profile = new_pod.profile
    if profile.spec.when_full != "deny" or _has_to_wait_in_the_scheduler(new_pod.pod) or not chosen.is_surely_full:
        return None
    if EXEMPT_ANNOTATION in descend(new_pod.pod, "metadata", "annotations"):
        return None
    emptied = [FilteredChoice(one.choice.resource, one.emptied) for one in chosen.others]
    if total := int(np.sum(ChoiceResults(emptied, {}, UNLIMITED).numbers.room_by_choice())):
        message = f"profile {profile.name} has no free seat for this Pod: 0 of {counted(total, 'seat')} free"
        hint = "try again once a desktop has ended; the profile says whenFull: deny"
    else:
        message = f"no node can take this Pod of profile {profile.name} now, however many desktops end"
        hint = "a node has to come back or be added; the profile says whenFull: deny"
    details = tuple(_numbers(new_pod, candidate) for candidate in chosen.others[:_MOST_DETAILS])
    return Finding(RuleId.NO_FREE_SEAT, Severity.ERROR, _PROFILE_PATH, message, details, hints=(hint,))


def _numbers(new_pod: NewPod, candidate: GpuCandidate) -> str:
    emptied, room = candidate.emptied, candidate.filtered.problems()[0].room
    total, idle = int(emptied.problems()[0].room.sum()), int(room.sum())
    name = new_pod.context.injector.describe(new_pod.profile, candidate.choice)
    if not total:
        obstacles = list(by_first_obstacle(emptied.attracted, summaries(emptied)).items())[:3]
        causes = ", ".join(saying(nodes.bit_count(), predicate) for predicate, nodes in obstacles)
        return f"{name}: of its nodes, {causes}" if causes else f"{name}: no node has that GPU"
    line = f"{name}: {counted(total, 'seat')}, "
    if not idle:
        return line + "all taken or closed to this Pod"
    if candidate.within_quota is Seat.NONE:
        return line + f"{idle} idle, but the namespace's quota is used up"
    if ahead := sum(number for one, number in candidate.ahead() if one.reach & from_mask(room > 0)):
        return line + f"{idle} idle, with {counted(ahead, 'pod')} ahead of this one"
    return line + f"{idle} idle, but HA keeps this Pod from them"


def has_to_queue(new_pod: NewPod, chosen: Chosen, assumed: AssumedPods) -> bool:
    """Tells whether `whenFull: queue` holds a Pod back: it has no seat, or an earlier desktop waits for it."""
    context, candidate = new_pod.context, chosen.candidate
    if new_pod.profile.spec.when_full != "queue" or not context.settings.reseat or candidate is None:
        return False
    shape, owner = candidate.filtered.pod, controller_of(new_pod.pod)
    if shape.gated or shape.node_name or (owner and owner.is_per_node) or _has_to_wait_in_the_scheduler(new_pod.pod):
        return False
    if chosen.is_surely_full:
        return True
    nodes = candidate.filtered.feasible if candidate.is_free else candidate.filtered.eligible
    pools = candidate.growth.seats.keys() if not candidate.is_free and candidate.grows else set()
    place = (-shape.priority, _queued_at(new_pod.pod) or np.inf)
    for pod, waiting in new_pod.queue.queued():
        if (-pod.priority, waiting.since) <= place:
            other = wherever_it_could_go(context, assumed, pod, waiting)
            if other is None or other.reach & nodes or other.pools & pools:  # in doubt, the controller decides
                return True
    return False


def wherever_it_could_go(context: Context, assumed: AssumedPods, pod: PodInfo, waiting: Waiting) -> QueuedPod | None:
    """Finds where a waiting desktop could take a seat, under any choice that it can get. None past the budget."""
    version, profile = context.fleet.version, context.profiles.get(pod.labels.get(PROFILE_LABEL, ""))
    if (known := assumed.under_any_choice.get(waiting)) and known[0] == (version, profile):
        return known[1]
    if not can_afford(context, waiting, len(context.injector.choices(profile)) if profile else 1):
        return None
    reach, pools = 0, frozenset[PoolKey]()
    with suppress(InvalidObject):
        for variant in _variants(context, pod, waiting, profile):
            scenario = Scenario.of(replace(context, budget=StepBudget(QUICK_STEPS)))
            # The desktops that repel this one today may leave before its turn comes.
            filtered = FilterResults(
                replace(scenario, others_leave=True), scheduler_sees(context, variant, pod.namespace)
            )
            found = as_queued_pod(filtered)
            reach, pools = reach | found.reach, pools | found.pools
    assumed.under_any_choice[waiting] = (version, profile), QueuedPod(pod._replace(waiting=None), reach, pools)
    return assumed.under_any_choice[waiting][1]


def _variants(context: Context, pod: PodInfo, waiting: Waiting, profile: DesktopProfile | None) -> Iterator[Json]:
    if manifest := waiting.manifest:
        yield without_gate(manifest)
    if manifest and profile and may_be_made_anew(pod, bare_pods=True):
        fresh = before_injection(context, manifest)
        for choice in context.injector.choices(profile, fresh):
            yield context.injector.inject(fresh, profile, pod.namespace, choice).pod


def _queued_at(pod: Json) -> float:
    return parse_time(descend(pod, "metadata", "annotations").get(QUEUED_AT_ANNOTATION))


def with_gate(injection: Injection, time: float | None) -> Injection:
    """Adds the gate, and the time that gives the Pod its place. A Pod that was made anew brings its place along."""
    draft = PodEdit(injection.pod)
    draft.set(("spec",), "schedulingGates", [{"name": QUEUE_GATE}])
    if time and not _queued_at(injection.pod):
        draft.set(("metadata", "annotations"), QUEUED_AT_ANNOTATION, format_time(time))
    message = "no seat is free, or an earlier desktop waits for it; this Pod is queued, and starts in its turn"
    findings = [one for one in injection.findings if one.rule != RuleId.GPU_FALLBACK]
    findings.append(Finding(RuleId.QUEUED, Severity.WARNING, _PROFILE_PATH, message))
    return injection._replace(pod=draft.pod, patch=injection.patch + draft.patch, findings=tuple(findings))


def by_free_room(context: Context, prepared: Prepared) -> Prepared:
    """Returns the injection that the webhook would make now, with its warning about a fallback or a full profile."""
    if (new_pod := new_pod_for(context, prepared)) is None:
        return prepared
    chosen = choose(new_pod)
    if has_to_queue(new_pod, chosen, AssumedPods()):  # the gate is left out, since a rendered Pod may be applied later
        added = [with_gate(chosen.injection, None).findings[-1]]
    else:
        added = [finding for finding in chosen.injection.findings if finding.rule == RuleId.GPU_FALLBACK]
        added += [replace(refused, severity=Severity.WARNING)] if (refused := refusal(new_pod, chosen)) else []
    at = prepared.resolved.workload.template_path
    findings = [*prepared.findings, *(replace(finding, path=at + finding.path) for finding in added)]
    return prepared._replace(injected=chosen.injection.pod, findings=findings)
