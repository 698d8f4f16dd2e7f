"""Takes the first tier that has a seat for this very Pod, and within it the smallest device that is free."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from deskfit.admission.assumed_pods import AssumedPod, AssumedPods
from deskfit.admission.candidates import GpuCandidate, NewPod, Seat
from deskfit.admission.queue import SchedulingQueue
from deskfit.apiserver.preparation import Prepared
from deskfit.autoscaler.node_templates import may_grow_unseen
from deskfit.context import Context
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import InvalidObject, Json, descend, get_str
from deskfit.model.pod_info import controller_of, owner_of
from deskfit.model.waiting import without_gate
from deskfit.profiles.injection import Injection
from deskfit.profiles.record import record_of, withdraw
from deskfit.profiles.schema import DesktopProfile
from deskfit.scheduler.scenario import Scenario

_MOST_OWN = 256


class Chosen(NamedTuple):
    injection: Injection
    candidate: GpuCandidate | None = None  # None if free room was not looked at
    others: Sequence[GpuCandidate] = ()  # if it has no seat: all its choices

    @property
    def seat(self) -> Seat | None:
        return self.candidate.seat if self.candidate else None

    @property
    def is_surely_full(self) -> bool:
        return bool(self.others) and all(one.is_surely_full for one in self.others)


def has_choices(context: Context, profile: DesktopProfile) -> bool:
    """Whether free room can make a difference to what a Pod of this profile gets."""
    return profile.spec.when_full != "wait" or len(context.injector.choices(profile)) > 1


def new_pod_of(
    context: Context,
    pod: Json,
    profile: DesktopProfile,
    namespace: str,
    *,
    assumed: AssumedPods | None = None,
    holds: Sequence[AssumedPod] = (),
    without: Collection[int] = (),
    whole: bool = False,
) -> NewPod:
    """Sets a Pod, as the mutating webhook sees it, among the pods ahead. Those in the slots `without` do not count."""
    scenario = Scenario.of(context, {*without, *_predecessors(context.fleet, pod, namespace)})
    queue = SchedulingQueue(
        context, scenario, namespace, AssumedPods() if assumed is None else assumed, holds, whole=whole
    )
    return NewPod(context, pod, profile, namespace, scenario, queue)


def choose(new_pod: NewPod, *, always: bool = False) -> Chosen:
    """Picks a Pod's GPU. Free room is looked at only where it makes a difference, unless `always` asks for it.

    Raises InvalidObject for a Pod that cannot be injected, and OutOfBudget under an impatient budget.
    """
    context, profile = new_pod.context, new_pod.profile
    if not context.blind and (always or has_choices(context, profile)):
        # The API server will say what is wrong with a Pod. A budget that is too small ends here too.
        with suppress(InvalidObject):
            return _choose(new_pod)
    return Chosen(context.injector.inject(new_pod.pod, profile, new_pod.namespace))


def reconsidered(new_pod: NewPod, chosen: Chosen) -> Chosen:
    """Chooses again on a second pass, if the first choice has no seat: a later webhook may have narrowed the Pod."""
    record = record_of(new_pod.pod) if chosen.candidate and not chosen.candidate.is_free else None
    if record is None or record.asked or record.fixed or without_gate(new_pod.pod) is not new_pod.pod:
        return chosen
    fresh = withdraw(new_pod.pod, new_pod.context.hardware)
    again = choose(replace(new_pod, pod=fresh.pod))
    if again.candidate is None or again.injection.choice == chosen.injection.choice:
        return chosen
    return again._replace(injection=again.injection._replace(patch=fresh.patch + again.injection.patch))


def _choose(new_pod: NewPod) -> Chosen:
    injector, profile = new_pod.context.injector, new_pod.profile
    candidates = {choice: GpuCandidate(new_pod, choice) for choice in injector.choices(profile)}
    # Most Pods have no GPU of their own and find room at once, and for them the Pod is read only once.
    first = next((candidate for candidate in candidates.values() if not candidate.is_sold_out), None)
    comes_first = first and not (first.choice.tier and new_pod.context.fleet.pools)
    if first and comes_first and first.injection.choice == first.choice and first.is_free:
        return Chosen(first.injection, first)
    own = [candidates.get(choice) or GpuCandidate(new_pod, choice) for choice in injector.choices(profile, new_pod.pod)]
    if best := next(_ranked(own), None):
        return Chosen(best.injection, best)
    awaited = _to_wait_for(new_pod, own)
    return Chosen(awaited.injection, awaited, own)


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


def _ranked(candidates: list[GpuCandidate]) -> Iterator[GpuCandidate]:
    """Yields those with a seat, the best first. A new node of a tier comes before a free seat of the next."""
    for _, members in groupby(candidates, key=lambda candidate: candidate.choice.tier):
        tier = list(members)
        yield from (candidate for candidate in tier if candidate.is_free)
        yield from (candidate for candidate in tier if candidate.grows)
    yield from (candidate for candidate in candidates if candidate.seat is Seat.LATER)


def _to_wait_for(new_pod: NewPod, candidates: list[GpuCandidate]) -> GpuCandidate:
    """The first tier's most plentiful resource, unless this Pod could never have it, as when its volume is far off."""
    context = new_pod.context
    default = context.injector.default_choice(new_pod.profile)
    ranked = sorted(candidates, key=lambda candidate: candidate.choice != default)
    if len(ranked) == 1 or ranked[0].is_worth_waiting_for or may_grow_unseen(context, ranked[0].filtered):
        return ranked[0]
    worth = [candidate for candidate in ranked if candidate.is_worth_waiting_for]
    # A quota's refusal costs a controller only another try, while a Pod that no node can take would stay.
    if worth or not controller_of(new_pod.pod):
        return (worth or ranked)[0]
    return max(ranked, key=lambda candidate: (bool(candidate.filtered.feasible), candidate.suits_some_node))


def new_pod_for(context: Context, prepared: Prepared) -> NewPod | None:
    """Returns the next Pod of a workload, or None if it gets no profile."""
    if prepared.profile is None or prepared.refused:
        return None
    profile = context.profiles[prepared.profile.name]
    return new_pod_of(context, prepared.before, profile, prepared.resolved.workload.namespace)
