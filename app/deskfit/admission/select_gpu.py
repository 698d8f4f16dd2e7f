"""Takes the first tier that has a seat for this very Pod, and within it the smallest device that is free."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from deskfit.admission.assumed_pods import NOTHING_ASSUMED, AssumedPods, AssumedSnapshot
from deskfit.admission.candidates import GpuCandidate, NewPod, Seat
from deskfit.admission.queue import SchedulingQueue
from deskfit.apiserver.preparation import Prepared
from deskfit.autoscaler.node_templates import may_grow_unseen
from deskfit.context import Context
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import InvalidObject, Json, descend, get_str
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import owner_of
from deskfit.model.pods import DEFAULT_SCHEDULER
from deskfit.model.wording import counted
from deskfit.profiles.injection import Injection
from deskfit.profiles.schema import DesktopProfile
from deskfit.scheduler.choices import ChoiceResults, FilteredChoice
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.problem import UNLIMITED

_MOST_OWN = 256
_MOST_DETAILS = 8


class Chosen(NamedTuple):
    injection: Injection
    seat: Seat
    candidate: GpuCandidate | None = None  # None if free room was not looked at
    refusal: Finding | None = None  # under whenFull: deny


def has_choices(context: Context, profile: DesktopProfile) -> bool:
    """Whether free room can make a difference to what a Pod of this profile gets."""
    return profile.spec.when_full == "deny" or len(context.injector.choices(profile)) > 1


def choose(
    context: Context,
    pod: Json,
    profile: DesktopProfile,
    namespace: str,
    *,
    assumed: AssumedPods | None = None,
    snapshot: AssumedSnapshot = NOTHING_ASSUMED,
    without: Collection[int] = (),
    always: bool = False,
) -> Chosen:
    """`pod` is as the mutating webhook sees it, and the pods in the slots `without` do not count.

    Free room is looked at only where it makes a difference, unless `always` asks for it.
    Raises InvalidObject for a Pod that cannot be injected, and OutOfBudget under an impatient budget.
    """
    injector = context.injector
    if context.blind or not (always or has_choices(context, profile)):
        return Chosen(injector.inject(pod, profile, namespace), Seat.UNKNOWN)
    gone = (*without, *_predecessors(context.fleet, pod, namespace))
    scenario = Scenario.of(context, gone)
    queue = SchedulingQueue(context, scenario, AssumedPods() if assumed is None else assumed, snapshot)
    try:
        return _choose(NewPod(context, pod, profile, namespace, scenario, queue))
    except InvalidObject:
        # The mutating webhook comes before validation. The API server will say what is wrong with the Pod.
        return Chosen(injector.inject(pod, profile, namespace), Seat.UNKNOWN)


def _choose(new_pod: NewPod) -> Chosen:
    injector, profile = new_pod.context.injector, new_pod.profile
    candidates = {choice: GpuCandidate(new_pod, choice) for choice in injector.choices(profile)}
    # Most Pods have no GPU of their own and find room at once, and for them the Pod is read only once.
    first = next((candidate for candidate in candidates.values() if not candidate.is_sold_out), None)
    comes_first = first and not (first.choice.tier and new_pod.context.fleet.pools)
    if first and comes_first and first.injection.choice == first.choice and first.seat is Seat.FREE:
        return Chosen(first.injection, Seat.FREE, first)
    own = [candidates.get(choice) or GpuCandidate(new_pod, choice) for choice in injector.choices(profile, new_pod.pod)]
    candidate, seat = next(_ranked(own), None) or (_to_wait_for(new_pod, own), Seat.NONE)
    return Chosen(candidate.injection, seat, candidate, _refusal(new_pod, own) if seat is Seat.NONE else None)


def _predecessors(fleet: Fleet, pod: Json, namespace: str) -> list[int]:
    """The pods that this one replaces. A desktop that is restarted should get its own seat back, not a fallback."""
    metadata, pods = descend(pod, "metadata"), fleet.pods
    name = get_str(metadata, "name", ("metadata",))
    # This Pod cannot be created until its namesake is gone, however far behind the watch is.
    namesake = pods.slot_of.get(namespace, {}).get(name)
    found = [] if namesake is None else [namesake]
    own = pods.owned_by(namespace, owner_of(pod, name, descend(metadata, "labels")))
    if len(own) <= _MOST_OWN:
        found += [slot for slot in own if pods.terminating[slot] and slot != namesake]
    return found


def _ranked(candidates: list[GpuCandidate]) -> Iterator[tuple[GpuCandidate, Seat]]:
    """The best first. A sure seat on a fallback is better than a doubtful one, which may leave the Pod Pending."""
    for _, members in groupby(candidates, key=lambda candidate: candidate.choice.tier):
        tier = list(members)
        yield from ((candidate, Seat.FREE) for candidate in tier if candidate.seat is Seat.FREE)
        yield from ((candidate, Seat.GROWS) for candidate in tier if candidate.grows)
    contested = [candidate for candidate in candidates if candidate.seat is Seat.CONTESTED]
    yield from ((candidate, Seat.CONTESTED) for candidate in sorted(contested, key=_spare, reverse=True))
    yield from ((candidate, Seat.VACATING) for candidate in candidates if candidate.vacating)
    yield from ((candidate, Seat.PREEMPTS) for candidate in candidates if candidate.preempts)


def _spare(candidate: GpuCandidate) -> int:
    return int(candidate.problem.room.sum()) - len(candidate.ahead)


def _to_wait_for(new_pod: NewPod, candidates: list[GpuCandidate]) -> GpuCandidate:
    """The first tier's most plentiful resource, unless this Pod could never have it, as when its volume is far off."""
    context = new_pod.context
    default = context.injector.default_choice(new_pod.profile)
    ranked = sorted(candidates, key=lambda candidate: candidate.choice != default)
    if len(ranked) == 1 or ranked[0].is_worth_waiting_for or may_grow_unseen(context, ranked[0].filtered):
        return ranked[0]
    return next((candidate for candidate in ranked if candidate.is_worth_waiting_for), ranked[0])


def _refusal(new_pod: NewPod, candidates: list[GpuCandidate]) -> Finding | None:
    """Only on proof: nothing that deskfit cannot see may be about to give the Pod a seat."""
    profile = new_pod.profile
    if profile.spec.when_full != "deny":
        return None
    for candidate in candidates:
        shape = candidate.filtered.pod
        if shape.gated or shape.scheduler != DEFAULT_SCHEDULER or candidate.filtered.unknown():
            return None
        if may_grow_unseen(new_pod.context, candidate.filtered):
            return None
    total = _total(candidates)
    message = f"profile {profile.name} has no free seat for this Pod: 0 of {counted(total, 'seat')} free"
    details = tuple(_numbers(new_pod, candidate) for candidate in candidates[:_MOST_DETAILS])
    hint = "try again once a desktop has ended; the profile says whenFull: deny"
    path = ("metadata", "labels", PROFILE_LABEL)
    return Finding(RuleId.NO_FREE_SEAT, Severity.ERROR, path, message, details, hints=(hint,))


def _total(candidates: list[GpuCandidate]) -> int:
    """Counts the seats for this Pod over all its choices, taken or not."""
    emptied = [FilteredChoice(one.choice.resource, one.emptied) for one in candidates]
    return int(np.sum(ChoiceResults(emptied, {}, UNLIMITED).numbers.room_by_choice()))


def _numbers(new_pod: NewPod, candidate: GpuCandidate) -> str:
    total, idle = int(candidate.emptied.problems()[0].room.sum()), int(candidate.problem.room.sum())
    name = new_pod.context.injector.describe(new_pod.profile, candidate.choice)
    line = f"{name}: {counted(total, 'seat')}, "
    if not idle:
        return line + "all taken or closed to this Pod" if total else line + "so none is free"
    if candidate.within_quota is Seat.NONE:
        return line + f"{idle} idle, but the namespace's quota is used up"
    if ahead := len(candidate.ahead):
        return line + f"{idle} idle, with {counted(ahead, 'pod')} ahead of this one"
    return line + f"{idle} idle, but HA keeps this Pod from them"


def choice_for(context: Context, prepared: Prepared) -> Chosen | None:
    """None for a workload that gets no profile."""
    if prepared.profile is None or prepared.refused:
        return None
    profile = context.profiles[prepared.profile.name]
    return choose(context, prepared.before, profile, prepared.resolved.workload.namespace)


def by_free_room(context: Context, prepared: Prepared) -> Prepared:
    """With the injection that the webhook would make now, and its warning about a fallback or a full profile."""
    if (chosen := choice_for(context, prepared)) is None:
        return prepared
    added = [finding for finding in chosen.injection.findings if finding.rule == RuleId.GPU_FALLBACK]
    added += [replace(chosen.refusal, severity=Severity.WARNING)] if chosen.refusal else []
    at = prepared.resolved.workload.template_path
    findings = [*prepared.findings, *(replace(finding, path=at + finding.path) for finding in added)]
    return prepared._replace(injected=chosen.injection.pod, findings=findings)
