"""The bounds and the estimate for each pod set, from those of the group that it was merged into."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Column
from deskfit.model.findings import Bounds
from deskfit.plan.pod_sets import PodSet
from deskfit.plan.problem_builder import ProblemBuilder
from deskfit.profiles.hardware import Hardware
from deskfit.scheduler.scenario import Scenario
from deskfit.solver import joint_upper
from deskfit.solver.budget import StepBudget
from deskfit.solver.joint_lower import LowerBounds, VolumeProof
from deskfit.solver.joint_problem import PodGroup
from deskfit.solver.simulation import Landing, likely_landings

# For each of the two bounds: a few seconds' work.
_STEPS = 2_000_000


class Shortfall(NamedTuple):
    pods: int
    rivals: list[PodSet]  # those that lack room together, beyond what each lacks on its own


class Solution:
    """The bounds and the estimate for pod sets that compete. Each figure is worked out when first asked for."""

    def __init__(self, scenario: Scenario, hardware: Hardware, pod_sets: Sequence[PodSet]) -> None:
        self.scenario, self.hardware, self.pod_sets = scenario, hardware, pod_sets
        self.builder = ProblemBuilder(scenario, hardware, pod_sets)
        self._least: dict[PodGroup, int] = {}
        self._most: dict[PodGroup, int] = {}
        self._upper_budget = StepBudget(_STEPS)

    @cached_property
    def lower(self) -> LowerBounds:
        return LowerBounds(self.builder.problem, StepBudget(_STEPS))

    @cached_property
    def members(self) -> dict[PodGroup, list[PodSet]]:
        members: dict[PodGroup, list[PodSet]] = {}
        for pod_set, group in self.builder.group_of.items():
            members.setdefault(group, []).append(pod_set)
        return members

    def _sure(self, group: PodGroup) -> int:
        if group not in self._least:
            self._least[group] = self.lower.at_least(group)
        return self._least[group]

    def is_short(self, group: PodGroup) -> bool:
        """Whether the lower bound leaves some of the group's pods without a node."""
        return self._sure(group) < group.count

    @cached_property
    def evicts_below(self) -> int | None:
        """The highest priority of a pod that may find no room, and could then preempt running pods."""
        preempting = [
            pod.priority
            for pod_set, group in self.builder.group_of.items()
            for pod, _ in pod_set.variants[:1]
            if pod.preempts and not pod.node_name and self._has_victims(pod_set, pod.priority) and self.is_short(group)
        ]
        return max(preempting, default=None)

    def _has_victims(self, pod_set: PodSet, priority: int) -> bool:
        fleet = self.scenario.fleet
        if priority <= min(fleet.pods.priorities, default=priority):
            return False
        return bool((self._lowest_priorities[fleet.nodes.mask(self.builder.eligible[pod_set])] < priority).any())

    @cached_property
    def _lowest_priorities(self) -> Column:
        """The lowest priority among the pods on each node."""
        nodes, pods = self.scenario.fleet.nodes, self.scenario.fleet.pods
        lowest, bound = np.full(nodes.size, np.iinfo(np.int64).max), pods.node_of >= 0
        np.minimum.at(lowest, pods.node_of[bound], pods.priority[bound])
        return lowest

    @cached_property
    def _best_case(self) -> ProblemBuilder:
        """The problem with all preemption victims gone. An eviction can free spare room, so any pod may gain."""
        if (below := self.evicts_below) is None:
            return self.builder
        # Victims give their quota back.
        refunded = {pod.namespace for pod in self.scenario.fleet.pods.each() if pod.node and pod.priority < below}
        pod_sets = [replace(one, admitted=True) if one.namespace in refunded else one for one in self.pod_sets]
        builder = ProblemBuilder(replace(self.scenario, evict_below=below), self.hardware, pod_sets)
        builder.group_of = dict(zip(self.pod_sets, builder.group_of.values(), strict=True))
        return builder

    def doubt(self, pod_set: PodSet) -> str:
        """Says why no lower bound is known for a pod set. It is empty if one is."""
        if why := self.builder.unknown.get(pod_set) or pod_set.doubt or self.builder.doubts.get(pod_set):
            return why
        if self.evicts_below is not None and pod_set.variants:
            pod = pod_set.variants[0].pod
            if pod.priority < self.evicts_below or not pod.preempts:
                return "pods of a higher priority may preempt others, which then need room too"
        return ""

    def is_unknown(self, pod_set: PodSet) -> bool:
        return pod_set in self.builder.unknown or bool(pod_set.doubt)

    def at_least(self, pod_sets: Sequence[PodSet], *, ordered: bool = False) -> int:
        """Counts the pods of these sets that are sure of a node. If `ordered`, one that waits holds back the rest."""
        left: Counter[PodGroup] = Counter()
        for pod_set in pod_sets:
            left[self.builder.group_of[pod_set]] += 0 if self.doubt(pod_set) else pod_set.count
        for group, own in left.items():
            left[group] = max(0, self._sure(group) - (group.count - own)) if own else 0

        def take(pod_set: PodSet) -> int:
            taken = 0 if self.doubt(pod_set) else min(pod_set.count, left[self.builder.group_of[pod_set]])
            left[self.builder.group_of[pod_set]] -= taken
            return taken

        return _added(pod_sets, take, ordered=ordered)

    def _limit(self, group: PodGroup) -> int:
        if group not in self._most:
            self._most[group] = joint_upper.at_most(self._best_case.problem, group, self._upper_budget)
        return self._most[group]

    def at_most(self, pod_sets: Sequence[PodSet], *, ordered: bool = False) -> int:
        taken: Counter[PodGroup] = Counter()

        def take(pod_set: PodSet) -> int:
            if pod_set in self.builder.unknown:
                return pod_set.count
            group = self._best_case.group_of[pod_set]
            most = min(pod_set.count, self._limit(group) - taken[group])
            taken[group] += most
            return most

        most = _added(pod_sets, take, ordered=ordered)
        return min(most, sum(one.count for one in pod_sets) - self.shortfall(pod_sets).pods) if len(taken) > 1 else most

    def placed(self, pod_sets: Sequence[PodSet], *, ordered: bool = False) -> Bounds:
        return Bounds(self.at_least(pod_sets, ordered=ordered), self.at_most(pod_sets, ordered=ordered))

    def shortfall(self, pod_sets: Sequence[PodSet]) -> Shortfall:
        """Counts the pods of these sets that get no node, even if they come before all others."""
        known = [pod_set for pod_set in pod_sets if pod_set not in self.builder.unknown]
        counts: Counter[PodGroup] = Counter()
        for pod_set in known:
            counts[self._best_case.group_of[pod_set]] += pod_set.count
        most = {group: min(count, self._limit(group)) for group, count in counts.items()}
        contending = {group: pods for group, pods in most.items() if not self._volumes.fits(group)}
        together, groups = joint_upper.shortfall(self._best_case.problem, contending)
        short = {*groups, *(group for group in most if 0 < most[group] < counts[group])}
        rivals = [pod_set for pod_set in known if self._best_case.group_of[pod_set] in short]
        return Shortfall(counts.total() - sum(most.values()) + together, rivals)

    @cached_property
    def _volumes(self) -> VolumeProof:
        return VolumeProof(self._best_case.problem)

    @cached_property
    def landings(self) -> dict[PodSet, list[Landing]]:
        """Where one simulation put each set's pods. Pod sets that were merged into one group take turns."""
        waiting = {self.builder.group_of[pod_set] for pod_set in self.pod_sets if pod_set.admitted}
        landings: dict[PodSet, list[Landing]] = {pod_set: [] for pod_set in self.pod_sets}
        for group, found in likely_landings(self.builder.problem, waiting).items():
            members = self.members[group]
            turns = [
                ((number + 0.5) / member.count, index)
                for index, member in enumerate(members)
                for number in range(min(member.count, len(found)))
            ]
            for (_, index), landing in zip(sorted(turns), found, strict=False):
                landings[members[index]].append(landing)
        return landings

    def likely(self, pod_sets: Sequence[PodSet], *, ordered: bool = False) -> int:
        return _added(pod_sets, lambda pod_set: len(self.landings[pod_set]), ordered=ordered)


def _added(pod_sets: Sequence[PodSet], placed: Callable[[PodSet], int], *, ordered: bool) -> int:
    total = 0
    for pod_set in pod_sets:
        total += (own := placed(pod_set))
        if ordered and own < pod_set.count:
            break
    return total
