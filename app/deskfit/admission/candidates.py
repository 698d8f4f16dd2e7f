"""One of a Pod's GPU choices, and the seat that it would get. Each step is taken only when it is asked for."""

from collections import Counter
from dataclasses import dataclass, replace
from enum import IntEnum, auto

import numpy as np

from deskfit.admission.queue import Ahead, SchedulingQueue
from deskfit.admission.trial import has_a_seat, repelling_keys
from deskfit.apiserver.preparation import scheduler_sees
from deskfit.autoscaler.node_templates import may_grow_unseen
from deskfit.autoscaler.scale_up import Growth
from deskfit.context import Context
from deskfit.fleet.bits import Bits, from_mask, union
from deskfit.model import kinds
from deskfit.model.fields import Json
from deskfit.model.lazy import lazy
from deskfit.model.names import is_kueues
from deskfit.model.pod_info import controller_of
from deskfit.model.pods import DEFAULT_SCHEDULER, PodShape
from deskfit.model.waiting import Waiting
from deskfit.profiles.choices import Choice
from deskfit.profiles.injection import Injection
from deskfit.profiles.schema import DesktopProfile
from deskfit.scheduler import quota
from deskfit.scheduler.devices.extended import admitted_from_1_36, as_claim, serving_class
from deskfit.scheduler.devices.needs import claims_in_view, is_claim_key
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.problem import UNLIMITED

_MOST_LEAVING = 512
_STEPS_PER_CHOICE, _STEPS_PER_RULE, _PODS_PER_STEP = 10, 3, 10


class Seat(IntEnum):
    """The grades of seat, the best first."""

    FREE = auto()
    LATER = auto()  # or perhaps: if a pool grows, pods leave or are evicted, or those ahead go elsewhere
    NONE = auto()


@dataclass(frozen=True, slots=True)
class NewPod:
    """A Pod that wants a seat, and what all its choices have in common."""

    context: Context
    pod: Json
    profile: DesktopProfile
    namespace: str
    scenario: Scenario
    queue: SchedulingQueue


class GpuCandidate:
    def __init__(self, new_pod: NewPod, choice: Choice, *, stored: Waiting | None = None) -> None:
        """With `stored`, the Pod exists with this choice, and is judged as it is."""
        self.choice, self._stored = choice, stored
        self._new_pod, self._scenario, self._queue = new_pod, new_pod.scenario, new_pod.queue

    @lazy
    def injection(self) -> Injection:
        new_pod = self._new_pod
        if self._stored:
            return Injection(new_pod.pod, [], (), self.choice)
        return new_pod.context.injector.inject(new_pod.pod, new_pod.profile, new_pod.namespace, self.choice)

    @lazy
    def filtered(self) -> FilterResults:
        """The filters' results once the pods that yield to this one have gone. Raises InvalidObject."""
        shape = scheduler_sees(self._new_pod.context, self.injection.pod, self._new_pod.namespace)
        rules = len(shape.node_terms or ()) + len(shape.preferred_nodes) + len(shape.tolerations)
        self._scenario.budget.charge(_STEPS_PER_CHOICE + rules * _STEPS_PER_RULE)
        scenario = _evicting(self._scenario, self._yielding_below(shape))
        filtered = FilterResults(scenario, shape)
        claiming = None if filtered.feasible else as_claim(scenario.fleet, shape, self.choice.resource)
        return FilterResults(scenario, claiming) if claiming else filtered

    def _yielding_below(self, shape: PodShape) -> int:
        """Returns the priority below which a pod's seat counts as free. Placeholders have a negative one."""
        policy = self._new_pod.profile.spec.fallback.when_can_preempt
        return min(_evicts_below(shape), UNLIMITED if policy == "preempt" else 0)

    @lazy
    def seat(self) -> Seat:
        if self.is_free:
            return Seat.FREE
        if self.within_quota is Seat.NONE:
            return Seat.NONE
        may_grow = self.grows or (self._scenario.fleet.stalled_pools and self.growth.stalled)
        return Seat.LATER if may_grow or self._comes_free() else Seat.NONE

    @lazy
    def is_free(self) -> bool:
        if self.is_sold_out or self.within_quota is not Seat.FREE or self.filtered.unknown():
            return False
        filtered = self.filtered
        if not filtered.feasible or not filtered.limit:
            return False
        has_rules = filtered.pod.anti_affinity or filtered.pod.spreads or filtered.pod.affinity
        # Each pod ahead can spoil one node at most, unless rules tie this one to it.
        if not has_rules and filtered.is_certain and filtered.feasible.bit_count() > self._queue.at_most:
            return True
        problem = filtered.surely(filtered.problems()[0])
        if ahead := self.ahead(self._yielding_below(filtered.pod)):
            return has_a_seat(filtered, problem, ahead, in_the_way=True)
        return bool(problem.open_rows().any())

    @lazy
    def is_sold_out(self) -> bool:
        """Whether every such GPU is taken. It needs neither the injection nor the filters."""
        return not spare_nodes(self._new_pod.context, self._scenario, self._new_pod.profile, self.choice)

    def _comes_free(self) -> bool:
        """Tells whether a seat is left at best: terminating pods go, victims are evicted, and others keep away."""
        filtered, pods = self.filtered, self._scenario.fleet.pods
        leaving = np.flatnonzero(pods.terminating & (pods.node_of >= 0))
        leaving = leaving[self._scenario.fleet.nodes.mask(filtered.eligible)[pods.node_of[leaving]]]
        scenario = _evicting(self._scenario, below := _evicts_below(filtered.pod))
        if len(leaving):
            scenario = replace(scenario, without={*scenario.without, *leaving[:_MOST_LEAVING].tolist()})
        if len(leaving) or scenario.evict_below != filtered.scenario.evict_below:
            filtered = FilterResults(scenario, filtered.pod)
        problems = [problem for problem in filtered.problems() if filtered.limit and problem.room.any()]
        return any(has_a_seat(filtered, problem, self.ahead(below), in_the_way=False) for problem in problems)

    def ahead(self, from_priority: int = -UNLIMITED) -> Ahead:
        in_kueue = is_kueues(self.filtered.pod.labels)
        pairs = self._queue.ahead
        return [(one, n) for one, n in pairs if one.pod.priority >= from_priority and (in_kueue or not one.in_kueue)]

    @lazy
    def within_quota(self) -> Seat:
        pod = self.filtered.pod
        allowances = quota.allowances(self._scenario, pod)
        if self._stored:  # it has been charged, but for the claims that are yet to be made
            allowances = [one for one in allowances if is_claim_key(one.key) and not self._stored.has_claims]
        is_in_doubt = pod.device_claims and not self._stored and not admitted_from_1_36(self._scenario.fleet, pod)
        return max([Seat.LATER if is_in_doubt else Seat.FREE, *map(self._within, allowances)])

    @property
    def is_refused_by_quota(self) -> bool:
        """The API server goes by a quota's status, even while that lags, or counts the pod that this one replaces."""
        on_pods = (one for one in quota.allowances(self._scenario, self.filtered.pod) if not is_claim_key(one.key))
        return self.within_quota is Seat.NONE or any(one.others + one.own + one.each > one.hard for one in on_pods)

    def _within(self, allowance: quota.Allowance) -> Seat:
        """Counts the pods in the view and those just admitted, since a quota's status lags behind both."""
        if allowance.now > self._queue.at_most:
            return Seat.FREE
        fleet, namespace = self._scenario.fleet, allowance.namespace
        slots = set(fleet.pods.in_namespace(namespace)).difference(self._scenario.without)
        self._scenario.budget.charge(len(slots) // _PODS_PER_STEP)
        pods = [*fleet.pods.each(slots), *self._queue.admitted_to(namespace)]
        is_for_claims = is_claim_key(allowance.key)
        used = (
            claims_in_view(fleet, namespace, allowance.key, pods)
            if is_for_claims
            else sum(map(allowance.taken_by, pods))
        )
        if used + allowance.each > allowance.hard:
            return Seat.NONE
        # While the status lags, the API server refuses the Pod or its claim. Only a controller tries again.
        tries_again = is_for_claims or controller_of(self._new_pod.pod)
        is_current = kinds.POD.name in fleet.listed and allowance.key != "count/pods"
        return Seat.FREE if allowance.now or (is_current and tries_again) else Seat.LATER if is_current else Seat.NONE

    @lazy
    def growth(self) -> Growth:
        return Growth(self.filtered)

    @lazy
    def grows(self) -> bool:
        """Whether a pool can add a seat that the pods ahead leave to this one."""
        if not self._scenario.fleet.pools or self.within_quota is not Seat.FREE or not any(self.growth.seats.values()):
            return False
        pools, wants_a_gpu = self.growth.seats.keys(), self._new_pod.context.hardware.is_gpu_resource
        ahead = [
            (one.pod, number)
            for one, number in self.ahead()
            if one.pools & pools and next(filter(wants_a_gpu, one.pod.requests), "") == self.choice.resource
        ]
        free_now = int(self.filtered.problems()[0].room.sum())  # these seats go to the pods ahead first
        siblings: Counter[str] = Counter()
        for pod, number in ahead:
            siblings.update(dict.fromkeys(repelling_keys(self._scenario, self.filtered.pod, pod), number))
        if any(number >= self.growth.domains(key) + free_now for key, number in siblings.items()):
            return False
        return sum(self.growth.seats.values()) + free_now > sum(number for _, number in ahead)

    @property
    def is_worth_waiting_for(self) -> bool:
        return self.within_quota is not Seat.NONE and self.suits_some_node

    @lazy
    def suits_some_node(self) -> bool:
        """Whether some node could take the Pod, once others have left and it has recovered."""
        return bool(FilterResults(self._scenario.at_best(), self.filtered.pod).feasible)

    @lazy
    def emptied(self) -> FilterResults:
        """The filters' results once the other pods have left."""
        return FilterResults(replace(self._scenario, others_leave=True), self.filtered.pod)

    @property
    def is_surely_full(self) -> bool:
        """Whether there is no seat, and nothing that deskfit cannot see may be about to make one."""
        filtered = self.filtered
        if self.seat is not Seat.NONE or filtered.pod.gated or filtered.pod.scheduler != DEFAULT_SCHEDULER:
            return False
        return not filtered.unknown() and not may_grow_unseen(self._new_pod.context, filtered)


def spare_nodes(context: Context, scenario: Scenario, profile: DesktopProfile, choice: Choice) -> Bits:
    """Returns the nodes on which a choice's GPU may be free. It is quick, and knows nothing of the Pod."""
    resource, nodes = choice.resource, scenario.fleet.nodes
    if not resource or serving_class(scenario.fleet, resource):
        return nodes.present
    if resource not in nodes.offering:
        return 0
    scenario = _evicting(scenario, UNLIMITED if profile.spec.fallback.when_can_preempt == "preempt" else 0)
    excluded = union(bits for _, bits in context.injector.exclusions(profile, choice))
    return from_mask(nodes.allocatable[resource] > scenario.used(resource)) & nodes.present & ~excluded


def _evicts_below(shape: PodShape) -> int:
    return shape.priority if shape.preempts and not shape.node_name else -UNLIMITED


def _evicting(scenario: Scenario, below: int) -> Scenario:
    has_victims = any(priority < below for priority in scenario.fleet.pods.priorities)
    return replace(scenario, evict_below=max(below, scenario.evict_below or below)) if has_victims else scenario
