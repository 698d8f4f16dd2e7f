"""How many of a workload's replicas get a node: now, and at best."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from deskfit.apiserver.templates import ResolvedWorkload
from deskfit.autoscaler.node_templates import is_pinned, node_templates
from deskfit.autoscaler.scale_up import Growth, at_most_grown
from deskfit.model.findings import Bounds
from deskfit.model.lazy import lazy
from deskfit.model.pod_info import PodInfo
from deskfit.model.workloads import ordinal_range
from deskfit.scheduler.choices import ChoiceResults, loosest
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.node_template import NodeTemplate
from deskfit.scheduler.plugins.node_affinity import breaks_scoring
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.problem import Problem
from deskfit.workloads.own_pods import Transition, ordinal_of
from deskfit.workloads.replicas import Replicas, primary

_NEW = Transition()


class ReplicaFit(Replicas):
    """Counts the replicas that get a node, allowing for the workload's own pods that `transition` keeps."""

    def __init__(
        self,
        scenario: Scenario,
        resolved: ResolvedWorkload,
        transition: Transition = _NEW,
        placed_ordinals: frozenset[int] = frozenset(),
    ) -> None:
        super().__init__(scenario, resolved, placed_ordinals)
        self.transition, self.kept = transition, transition.kept

    @property
    def _settled(self) -> int:
        """The replicas that need no new place."""
        return len(self.kept) + self.transition.spared

    @property
    def rest(self) -> "ReplicaFit":
        """The fit of the replicas that are still to be placed, beside those that stay."""
        return self._rest if self._settled else self  # never cached: a cycle would outlive the review

    @lazy
    def _rest(self) -> "ReplicaFit":
        workload, transition = self.resolved.workload, self.transition
        settled = {ordinal_of(pod) for pod in self.scenario.fleet.pods.each(self.kept)} if self.ordinals else set()
        settled.update(ordinal_range(workload)[: self._settled] if self.ordinals and transition.spared else ())
        strategy = workload.strategy and workload.strategy._replace(partition=0)
        remaining = replace(workload, replicas=self.wanted - self._settled, strategy=strategy)
        beside = replace(self.scenario, without=set(self.scenario.without).difference(self.kept), staying=self.kept)
        resolved = replace(self.resolved, workload=remaining)
        return ReplicaFit(beside, resolved, Transition(outgoing=transition.outgoing), frozenset(settled))

    @property
    def from_scratch(self) -> "ReplicaFit":
        """The fit of all the replicas, as if none of the workload's pods stayed."""
        return self._from_scratch if self._settled else self

    @lazy
    def _from_scratch(self) -> "ReplicaFit":
        return ReplicaFit(self.scenario, self.resolved)

    @lazy
    def on_nodes(self) -> Bounds:
        """Bounds on the replicas that the nodes take now, with no eviction."""
        if self._settled:
            return self._with_settled(lambda rest: rest.on_nodes)
        least, most = self._count(self.problem, self.scenario)

        def sure_of(problem: Problem) -> int:
            return (
                least if problem is self.problem else self._count(self._on_own_nodes(problem), self.scenario).at_least
            )

        if isinstance(self.counted, ChoiceResults):
            least = self.counted.numbers.first(self.choices_before_a_pool).at_least(self.wanted, sure_of)
        else:
            least = min(least, sure_of(self.counted.surely(self.problem)))
        limit = self.counted.limit
        return Bounds(min(least, limit), min(most, limit))

    @lazy
    def choices_before_a_pool(self) -> int:
        """How many choices the webhook tries before it lets a pod wait for a pool, in place of the next tier."""
        tiers = [choice.tier for choice, _ in self.resolved.choices]
        for tier, filtered in zip(tiers, self.all_results, strict=False) if self.scenario.fleet.pools else ():
            if tier < tiers[-1] and any(Growth(filtered).seats.values()):
                return sum(other <= tier for other in tiers)
        return len(tiers)

    def _with_settled(self, bounds: Callable[["ReplicaFit"], Bounds]) -> Bounds:
        least, most = bounds(self.rest) if self._settled < self.wanted else (0, 0)
        return Bounds(len(self.kept) + least, self._settled + most)

    @property
    def can_evict(self) -> bool:
        pod = self.pod
        return pod.preempts and not pod.node_name and any(p < pod.priority for p in self.scenario.fleet.pods.priorities)

    @lazy
    def helpers(self) -> tuple[int, ...]:
        """The outgoing pods that could attract new ones, or raise a spread's minimum, before they go."""
        pod, pods, problem, outgoing = self.pod, self.scenario.fleet.pods, self.problem, self.transition.outgoing
        if not outgoing or not (pod.affinity or pod.hard_spreads):
            return ()
        if pod.affinity or problem.anti_affinity or self.ordinals or self.choices or len(pod.hard_spreads) > 1:
            return outgoing
        # An old pod whose place a new pod could take helps a single spread no more than that new pod would.
        homes = pods.node_of[list(outgoing)]
        refilled = np.bincount(homes)[homes] <= problem.room[homes]
        return tuple(
            slot
            for slot, old, same_place in zip(outgoing, pods.each(outgoing), refilled, strict=True)
            if not same_place or any(old.requests.get(name, 0) < amount for name, amount in pod.requests.items())
        )

    @lazy
    def scoring_fails(self) -> bool:
        return breaks_scoring(self.pod) and int(self.problem.open_rows().sum()) > 1

    def _namespace_mates(self) -> list[PodInfo]:
        """Lists the namespace's pods that have a node, except the workload's own."""
        pods = self.scenario.fleet.pods
        others = set(pods.in_namespace(self.pod.namespace)).difference(self.scenario.without)
        return [pod for pod in pods.each(others) if pod.node]

    @lazy
    def claims_in_use(self) -> list[str]:
        """The pod's ReadWriteOncePod claims that another pod holds."""
        if not self.volumes.exclusive:
            return []
        held = {claim for pod in self._namespace_mates() for claim in pod.claims}
        return [claim for claim in self.volumes.exclusive if claim in held]

    @lazy
    def admitted_now(self) -> int:
        """The most replicas that quotas, claims and scheduling gates let through now, whatever the nodes' room."""
        if self.pod.gated or self.scoring_fails or (self.volumes.blocked and not self.pod.node_name):
            return 0
        exclusive = [0 if self.claims_in_use and not self.can_evict else 1] if self.volumes.exclusive else []
        by_quota = [self.admitted_by_choice(ever=False), *(allowance.now for allowance in self.allowances)]
        return min(self.multi_attach.at_most, *exclusive, *by_quota)

    @lazy
    def admitted_after_evictions(self) -> int:
        """As `admitted_now`, once preempted pods of the same namespace have given their quota back."""
        if not (self.allowances or self.choices) or not self.admitted_now or not self.can_evict:
            return self.admitted_now
        victims = [pod for pod in self._namespace_mates() if pod.priority < self.pod.priority]
        return min([self.admitted_ever, *(allowance.without(victims).now for allowance in self.allowances)])

    @lazy
    def admitted_ever(self) -> int:
        if self.scoring_fails:
            return 0
        by_claims = 1 if self.volumes.exclusive else self.multi_attach.at_most
        return min(by_claims, self.admitted_by_choice(ever=True), *(allowance.ever for allowance in self.allowances))

    @property
    def _any_may_come_first(self) -> bool:
        """Whether the replicas differ in where they can go, and are created in no fixed order."""
        workload = self.resolved.workload
        parallel = workload.spec.get("podManagementPolicy") == "Parallel"
        return workload.adapter.per_node or (parallel and len(self.ordinals) > 1)

    @lazy
    def placed(self) -> Bounds:
        if self._settled:
            return self._with_settled(lambda rest: rest.placed)
        least, most = self.on_nodes
        if most < self.wanted and (self.can_evict or self.helpers):
            evict_below = self.pod.priority if self.can_evict else None
            most = max(most, self.most_in(replace(self.scenario, evict_below=evict_below, lingering=self.helpers)))
        # A shared claim is bound near its first pod, and scoring may fail as soon as a second node opens.
        if self.volumes.unsettled or (breaks_scoring(self.pod) and np.count_nonzero(self.problem.room) > 1):
            least = min(least, 1)
        if self.claims_in_use:
            least = 0
        least = min(least, self.multi_attach.surely)
        limit = highest = self.admitted_now
        if limit < most and least < self.wanted:
            highest = max(limit, self.admitted_after_evictions)
        if limit < self.wanted and self._any_may_come_first and (least < self.wanted or self.problem.spreads):
            least = 0  # the pods that use up the quota can be the very ones that get no node
        return Bounds(min(least, limit), min(most, highest))

    @lazy
    def _at_best(self) -> FilterResults | ChoiceResults:
        evict_below = self.pod.priority if self.can_evict else None
        return self._counted(replace(self.scenario.at_best(), lingering=self.helpers, evict_below=evict_below))

    @property
    def best(self) -> FilterResults:
        return primary(self._at_best)

    @lazy
    def ever_on_known_nodes(self) -> int:
        """An upper bound on the replicas placed once other pods have left and every node has recovered."""
        most = max(self._most(self._at_best), self.on_nodes.at_most)
        if most < self.wanted and self._settled:
            # Running replicas stay even where the rules would no longer put them.
            return max(most, self._settled + self.rest.ever_on_known_nodes)
        return most

    @lazy
    def scale_ups(self) -> list[tuple[FilterResults, list[NodeTemplate]]]:
        if self.resolved.workload.adapter.per_node or not self.scenario.fleet.pools:
            return []
        each = self._at_best.all_results if isinstance(self._at_best, ChoiceResults) else [self._at_best]
        return [(filtered, node_templates(filtered)) for filtered in each]

    @lazy
    def node_templates(self) -> list[NodeTemplate]:
        return [node for _, nodes in self.scale_ups for node in nodes]

    @lazy
    def _grown(self) -> int:
        """An upper bound on the replicas placed anew, with every pool grown."""
        most = sum(at_most_grown(*each, self.wanted, self.budget) for each in self.scale_ups)
        if not self.choices:
            return most
        # The choices add up, but anti-affinity binds their replicas together.
        loose = self._filtered(self.best.scenario, loosest([choice.pod for choice in self.choices]))
        return min(most, at_most_grown(loose, node_templates(loose), self.wanted, self.budget))

    @lazy
    def ever_on_nodes(self) -> int:
        """As `ever_on_known_nodes`, with every pool grown."""
        most = self.ever_on_known_nodes
        if most < self.wanted and self.node_templates:
            grown = self._grown + self.transition.spared + sum(map(self._is_irreplaceable, self.kept))
            most = max(most, min(grown, self._settled + self.rest.ever_on_nodes) if self._settled else grown)
        return min(most, self.wanted)

    def _is_irreplaceable(self, slot: int) -> bool:
        """Tells whether a kept pod holds a place that no new replica could take over."""
        pods = self.scenario.fleet.pods
        pod = pods.records[slot]
        return not (
            pod and pod.requests == self.best.pod.requests and self.best.eligible >> int(pods.node_of[slot]) & 1
        )

    def ever(self, *, unknown_growth: bool) -> int:
        if self.placed.at_most == self.wanted:
            return self.wanted
        grows = unknown_growth and not self.resolved.workload.adapter.per_node and not is_pinned(self.now)
        admitted = max(self.admitted_ever, self._admitted_beside_kept()) if self._settled else self.admitted_ever
        return max(self.placed.at_most, min(admitted, self.wanted if grows else self.ever_on_nodes))

    def _admitted_beside_kept(self) -> int:
        """Counts the replicas that quotas ever admit, with the kept pods, which can be charged less than new ones."""
        kept = list(self.scenario.fleet.pods.each(self.kept))
        more = self.rest.admitted_ever
        if any(claim in pod.claims for claim in self.volumes.exclusive for pod in kept):
            more = 0
        for one in self.allowances:
            taken = sum(map(one.taken_by, kept))
            more = min(more, max(0, one.hard - taken) // one.each)
        return self._settled + more
