"""One of a Pod's choices, and what its candidates are. Each step is taken only when it is asked for."""

from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from deskfit.admission.assumed_pods import QueuedPod
from deskfit.admission.queue import SchedulingQueue
from deskfit.admission.trial import is_sibling, may_have_a_seat, repelling_keys, surely_has_a_seat
from deskfit.apiserver.preparation import scheduler_sees
from deskfit.autoscaler.scale_up import Growth
from deskfit.context import Context
from deskfit.fleet.bits import Bits, from_mask, union
from deskfit.model.fields import Json
from deskfit.model.lazy import lazy
from deskfit.profiles.choices import Choice
from deskfit.profiles.injection import Injection
from deskfit.profiles.schema import DesktopProfile
from deskfit.scheduler import quota
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.problem import Problem, totals

_MOST_LEAVING = 512
_STEPS_PER_CHOICE, _STEPS_PER_RULE, _PODS_PER_STEP = 10, 3, 10


class Seat(Enum):
    FREE = auto()  # wherever the pods ahead go
    GROWS = auto()  # a pool can add one
    CONTESTED = auto()  # only if the pods ahead go elsewhere
    VACATING = auto()  # once terminating pods have gone
    PREEMPTS = auto()  # once pods of a lower priority are evicted
    NONE = auto()
    UNKNOWN = auto()  # free room was not looked at


@dataclass(frozen=True, slots=True)
class NewPod:
    """A Pod that is being admitted, and what all its choices have in common."""

    context: Context
    pod: Json
    profile: DesktopProfile
    namespace: str
    scenario: Scenario
    queue: SchedulingQueue


class GpuCandidate:
    def __init__(self, new_pod: NewPod, choice: Choice) -> None:
        self.choice = choice
        self._new_pod, self._scenario, self._queue = new_pod, new_pod.scenario, new_pod.queue

    @lazy
    def injection(self) -> Injection:
        new_pod = self._new_pod
        return new_pod.context.injector.inject(new_pod.pod, new_pod.profile, new_pod.namespace, self.choice)

    @lazy
    def filtered(self) -> FilterResults:
        """Raises InvalidObject."""
        shape = scheduler_sees(self._new_pod.context, self.injection.pod, self._new_pod.namespace)
        rules = len(shape.node_terms or ()) + len(shape.preferred_nodes) + len(shape.tolerations)
        self._scenario.budget.charge(_STEPS_PER_CHOICE + rules * _STEPS_PER_RULE)
        return FilterResults(self._scenario, shape)

    @lazy
    def problem(self) -> Problem:
        return self.filtered.problems()[0]

    @lazy
    def seat(self) -> Seat:
        """On the nodes that are there: FREE, CONTESTED or NONE."""
        if self.is_sold_out or self.within_quota is Seat.NONE:
            return Seat.NONE
        on_nodes = self._after_the_queue(self.filtered)
        return self.within_quota if on_nodes is Seat.FREE else on_nodes

    @lazy
    def is_sold_out(self) -> bool:
        """A test that needs neither the injection nor the filters."""
        resource, nodes = self.choice.resource, self._scenario.fleet.nodes
        if not resource:
            return False
        if resource not in nodes.offering:
            return True
        excluded = self._new_pod.context.injector.exclusions(self._new_pod.profile, self.choice)
        spare = from_mask(nodes.allocatable[resource] > self._scenario.used(resource))
        return not spare & nodes.present & ~union(bits for _, bits in excluded)

    @lazy
    def within_quota(self) -> Seat:
        shape, pods = self.filtered.pod, self._scenario.fleet.pods
        allowances = quota.allowances(self._scenario, shape, shape.spec)
        if not all(allowance.now for allowance in allowances):
            return Seat.NONE
        for allowance in allowances:
            if allowance.now > len(self._queue.snapshot.in_namespace):
                continue
            # The quota's status may count a held pod already, so the held are added to those in the view instead.
            held = self._queue.held_in_namespace
            promised = quota.total_charge(allowance.key, held)
            if allowance.others + promised + allowance.each <= allowance.hard:
                continue
            mates = pods.in_namespace(shape.namespace)
            self._scenario.budget.charge(len(mates) // _PODS_PER_STEP)
            seen = quota.total_charge(allowance.key, list(pods.each(set(mates).difference(self._scenario.without))))
            if seen + promised + allowance.each > allowance.hard:
                return Seat.CONTESTED
        return Seat.FREE

    @property
    def grows(self) -> bool:
        """Whether a pool can add a seat that the pods ahead leave to this one."""
        if not self._scenario.fleet.pools or self.within_quota is not Seat.FREE:
            return False
        growth, shape = Growth(self.filtered), self.filtered.pod
        seats = sum(growth.seats.values())
        if not seats or not self._queue.at_most:
            return bool(seats)
        ahead = [one.pod for one in self._queue.asking_for(self.choice.resource) if one.pools & growth.seats.keys()]
        free_now = int(self.problem.room.sum())  # these seats go to the pods ahead first
        mates = (pod for pod in ahead if pod.namespace == shape.namespace)
        siblings = Counter(key for pod in mates for key in repelling_keys(self._scenario, shape, pod))
        if any(number >= growth.domains(key) + free_now for key, number in siblings.items()):
            return False
        return seats + free_now > len(ahead)

    @property
    def vacating(self) -> bool:
        """Whether a terminating pod is about to leave it a seat."""
        pods = self._scenario.fleet.pods
        leaving = np.flatnonzero(pods.terminating & (pods.node_of >= 0))
        if not len(leaving) or self.within_quota is Seat.NONE:
            return False
        leaving = leaving[self._scenario.fleet.nodes.mask(self.filtered.eligible)[pods.node_of[leaving]]]
        without = {*self._scenario.without, *leaving[:_MOST_LEAVING].tolist()}
        filtered = FilterResults(replace(self._scenario, without=without), self.filtered.pod)
        return self._after_the_queue(filtered) is not Seat.NONE

    @property
    def preempts(self) -> bool:
        """Whether it could evict a pod, or overtake a Pending one."""
        shape = self.filtered.pod
        if not shape.preempts or shape.node_name or self.within_quota is Seat.NONE:
            return False
        if self.problem.room.any() and any(one.pod.priority < shape.priority for one in self.ahead):
            return True
        if all(priority >= shape.priority for priority in self._scenario.fleet.pods.priorities):
            return False
        after = FilterResults(replace(self._scenario, evict_below=shape.priority), shape)
        gained = (problem.open_rows() & (problem.room > self.problem.room) for problem in after.problems())
        return any(rows.any() for rows in gained)

    @property
    def is_worth_waiting_for(self) -> bool:
        """Whether the quota admits the Pod, and some node could take it once others have left and it has recovered."""
        at_best = FilterResults(self._scenario.at_best(), self.filtered.pod)
        return self.within_quota is not Seat.NONE and bool(at_best.feasible)

    @lazy
    def emptied(self) -> FilterResults:
        """The filters' results once the other pods have left."""
        return FilterResults(replace(self._scenario, others_leave=True), self.filtered.pod)

    @property
    def ahead(self) -> list[QueuedPod]:
        """Those that can take the room that this choice has."""
        nodes = from_mask(self.problem.room > 0)
        held = [one for one in self._queue.held if one.reach & nodes]
        return self._queue.waiting_for(self.choice.resource, nodes) + held

    def _after_the_queue(self, filtered: FilterResults) -> Seat:
        roomy, most = filtered.feasible.bit_count(), self._queue.at_most
        if not roomy or not filtered.limit:
            return Seat.NONE
        # Each queued can spoil one node at most, unless HA ties the pod to it.
        if roomy <= most or (most and self._has_siblings(filtered) and not _outlasts(filtered, most)):
            return self._by_trial(filtered, filtered.problems()[0])
        if not filtered.spreads:
            return Seat.FREE
        problem = filtered.problems()[0]
        if (open_nodes := int(np.count_nonzero(problem.open_rows()))) > most:
            return Seat.FREE
        return self._by_trial(filtered, problem) if open_nodes or most else Seat.NONE

    def _has_siblings(self, filtered: FilterResults) -> bool:
        shape, fleet = filtered.pod, self._scenario.fleet
        if not (shape.anti_affinity or filtered.spreads):
            return False
        pending = self._queue.pending if fleet.pods.unbound else []
        mates = [pod for pod in pending if pod.namespace == shape.namespace] + self._queue.held_in_namespace
        return any(is_sibling(self._scenario, shape, pod) for pod in mates)

    def _by_trial(self, filtered: FilterResults, problem: Problem) -> Seat:
        queue = self._queue
        nodes = from_mask(problem.room > 0)
        # A sibling can close a domain from a node that this pod could not use.
        wider: Bits = -1 if problem.spreads or filtered.pod.anti_affinity else nodes

        def matters(one: QueuedPod) -> bool:
            return bool(one.reach & nodes) or is_sibling(self._scenario, filtered.pod, one.pod)

        held = list(filter(matters, queue.held))
        ahead = [*filter(matters, queue.waiting_for(self.choice.resource, wider)), *held]
        unseen = [
            one for one in held if queue.snapshot.racing and not is_sibling(self._scenario, filtered.pod, one.pod)
        ]
        if surely_has_a_seat(filtered, ahead + unseen):
            return Seat.FREE
        return Seat.CONTESTED if may_have_a_seat(filtered, ahead) else Seat.NONE


def _outlasts(filtered: FilterResults, siblings: int) -> bool:
    """Whether HA leaves a seat wherever this many siblings go, given more nodes with room than that."""
    if not all(rule.per_node for rule in filtered.anti_affinity) or len(filtered.spreads) > 1:
        return False
    for rule in filtered.spreads:
        roomy = totals(rule.codes, np.minimum(filtered.problems()[0].room, 1), len(rule.counts))
        if rule.too_few or (roomy[rule.binding] <= siblings).any():
            return False
    return True
