"""The bounds and the estimate for each arrival, from those of the demands that they were merged into."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Column
from deskfit.model.findings import Bounds
from deskfit.plan import search, upper_bounds
from deskfit.plan.lower_bounds import LowerBounds
from deskfit.plan.pod_sets import PodSet
from deskfit.plan.problem_builder import ProblemBuilder
from deskfit.profiles.hardware import Hardware
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.budget import StepBudget
from deskfit.solver.joint_problem import PodGroup
from deskfit.solver.simulation import Landing, run_trial

# For each of the two bounds: a few seconds' work.
_STEPS = 2_000_000


class Shortfall(NamedTuple):
    pods: int
    rivals: list[PodSet]  # those that lack room together, beyond what each lacks on its own


class Solution:
    """Each figure is worked out when it is first asked for."""

    def __init__(self, scenario: Scenario, hardware: Hardware, arrivals: Sequence[PodSet]) -> None:
        self.scenario, self._hardware, self.arrivals = scenario, hardware, arrivals
        self.posing = ProblemBuilder(scenario, hardware, arrivals)
        self._least: dict[PodGroup, int] = {}
        self._most: dict[PodGroup, int] = {}
        self._upper_budget = StepBudget(_STEPS)

    @cached_property
    def lower(self) -> LowerBounds:
        return LowerBounds(self.posing.problem, StepBudget(_STEPS))

    @cached_property
    def members(self) -> dict[PodGroup, list[PodSet]]:
        members: dict[PodGroup, list[PodSet]] = {}
        for arrival, demand in self.posing.demand_of.items():
            members.setdefault(demand, []).append(arrival)
        return members

    @cached_property
    def _endings(self) -> list[dict[PodGroup, int]] | None:
        return search.endings(self.posing.problem)

    def _sure(self, demand: PodGroup) -> int:
        if demand not in self._least:
            least = self.lower.at_least(demand)
            if least < demand.count and self._endings:
                least = min(ending.get(demand, 0) for ending in self._endings)
            self._least[demand] = least
        return self._least[demand]

    def is_short(self, demand: PodGroup) -> bool:
        """Whether the bound below leaves some of its pods out."""
        return self._sure(demand) < demand.count

    @cached_property
    def evicts_below(self) -> int | None:
        """The highest priority of a pod that may find no room, and could then preempt running pods."""
        preempting = [
            pod.priority
            for arrival, demand in self.posing.demand_of.items()
            for pod, _ in arrival.variants[:1]
            if pod.preempts and not pod.node_name and self._has_victims(arrival, pod.priority) and self.is_short(demand)
        ]
        return max(preempting, default=None)

    def _has_victims(self, arrival: PodSet, priority: int) -> bool:
        fleet = self.scenario.fleet
        if priority <= min(fleet.pods.priorities, default=priority):
            return False
        return bool((self._lowest_priorities[fleet.nodes.mask(self.posing.eligible[arrival])] < priority).any())

    @cached_property
    def _lowest_priorities(self) -> Column:
        """Of the pods on each node."""
        nodes, pods = self.scenario.fleet.nodes, self.scenario.fleet.pods
        lowest, bound = np.full(nodes.size, np.iinfo(np.int64).max), pods.node_of >= 0
        np.minimum.at(lowest, pods.node_of[bound], pods.priority[bound])
        return lowest

    @cached_property
    def _best_case(self) -> ProblemBuilder:
        """An eviction can free more than the pod that causes it needs, so every pod may gain by it."""
        if (below := self.evicts_below) is None:
            return self.posing
        # Victims give their quota back.
        refunded = {pod.namespace for pod in self.scenario.fleet.pods.each() if pod.node and pod.priority < below}
        arrivals = [replace(one, admitted=True) if one.namespace in refunded else one for one in self.arrivals]
        posing = ProblemBuilder(replace(self.scenario, evict_below=below), self._hardware, arrivals)
        posing.demand_of = dict(zip(self.arrivals, posing.demand_of.values(), strict=True))
        return posing

    def doubt(self, arrival: PodSet) -> str:
        """Why no bound below is known for it."""
        if why := self.posing.unknown.get(arrival) or arrival.doubt or self.posing.doubts.get(arrival):
            return why
        if self.evicts_below is not None and arrival.variants:
            pod = arrival.variants[0].pod
            if pod.priority < self.evicts_below or not pod.preempts:
                return "pods of a higher priority may preempt others, which then need room too"
        return ""

    def is_unknown(self, arrival: PodSet) -> bool:
        return arrival in self.posing.unknown or bool(arrival.doubt)

    def at_least(self, arrivals: Sequence[PodSet], *, ordered: bool = False) -> int:
        """Of these together. If they are `ordered`, one that waits holds back the rest."""
        left: Counter[PodGroup] = Counter()
        for arrival in arrivals:
            left[self.posing.demand_of[arrival]] += 0 if self.doubt(arrival) else arrival.count
        for demand, own in left.items():
            left[demand] = max(0, self._sure(demand) - (demand.count - own)) if own else 0

        def take(arrival: PodSet) -> int:
            taken = 0 if self.doubt(arrival) else min(arrival.count, left[self.posing.demand_of[arrival]])
            left[self.posing.demand_of[arrival]] -= taken
            return taken

        return _added(arrivals, take, ordered=ordered)

    def _limit(self, demand: PodGroup) -> int:
        if demand not in self._most:
            self._most[demand] = upper_bounds.at_most(self._best_case.problem, demand, self._upper_budget)
        return self._most[demand]

    def at_most(self, arrivals: Sequence[PodSet], *, ordered: bool = False) -> int:
        taken: Counter[PodGroup] = Counter()

        def take(arrival: PodSet) -> int:
            if arrival in self.posing.unknown:
                return arrival.count
            demand = self._best_case.demand_of[arrival]
            most = min(arrival.count, self._limit(demand) - taken[demand])
            taken[demand] += most
            return most

        most = _added(arrivals, take, ordered=ordered)
        return min(most, sum(one.count for one in arrivals) - self.shortfall(arrivals).pods) if len(taken) > 1 else most

    def placed(self, arrivals: Sequence[PodSet], *, ordered: bool = False) -> Bounds:
        return Bounds(self.at_least(arrivals, ordered=ordered), self.at_most(arrivals, ordered=ordered))

    def shortfall(self, arrivals: Sequence[PodSet]) -> Shortfall:
        """At least so many of these get no node, even if they come before all others."""
        known = [arrival for arrival in arrivals if arrival not in self.posing.unknown]
        counts: Counter[PodGroup] = Counter()
        for arrival in known:
            counts[self._best_case.demand_of[arrival]] += arrival.count
        most = {demand: min(count, self._limit(demand)) for demand, count in counts.items()}
        together, demands = upper_bounds.shortfall(self._best_case.problem, most)
        short = {*demands, *(demand for demand in most if 0 < most[demand] < counts[demand])}
        rivals = [arrival for arrival in known if self._best_case.demand_of[arrival] in short]
        pods = counts.total() - sum(most.values()) + together
        if len(counts) > 1 and self._best_case is self.posing and pods < counts.total() and self._endings:
            lacking = (sum(max(0, n - ending.get(one, 0)) for one, n in counts.items()) for ending in self._endings)
            pods = min(lacking)
        return Shortfall(pods, rivals)

    @cached_property
    def landings(self) -> dict[PodSet, list[Landing]]:
        """Where one trial put the pods. Arrivals that are one demand take turns."""
        waiting = {self.posing.demand_of[arrival] for arrival in self.arrivals if arrival.admitted}
        landings: dict[PodSet, list[Landing]] = {arrival: [] for arrival in self.arrivals}
        for demand, found in run_trial(self.posing.problem, waiting).items():
            members = self.members[demand]
            turns = [
                ((number + 0.5) / member.count, index)
                for index, member in enumerate(members)
                for number in range(min(member.count, len(found)))
            ]
            for (_, index), landing in zip(sorted(turns), found, strict=False):
                landings[members[index]].append(landing)
        return landings

    def likely(self, arrivals: Sequence[PodSet], *, ordered: bool = False) -> int:
        return _added(arrivals, lambda arrival: len(self.landings[arrival]), ordered=ordered)


def _added(arrivals: Sequence[PodSet], placed: Callable[[PodSet], int], *, ordered: bool) -> int:
    total = 0
    for arrival in arrivals:
        total += (own := placed(arrival))
        if ordered and own < arrival.count:
            break
    return total
