"""Turns a workload's replicas into a counting problem, in any scenario."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deskfit.apiserver.templates import ResolvedWorkload
from deskfit.fleet.bits import Bits, union
from deskfit.fleet.nodes import NodeIndex
from deskfit.model.affinity import SpreadConstraint
from deskfit.model.findings import Bounds
from deskfit.model.lazy import lazy
from deskfit.model.nodes import Toleration
from deskfit.model.pods import PodShape
from deskfit.model.workloads import volume_claim_templates
from deskfit.scheduler import quota
from deskfit.scheduler.choices import ChoiceResults, FilteredChoice
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.plugins.node_affinity import attracted
from deskfit.scheduler.plugins.taint_toleration import untolerated
from deskfit.scheduler.plugins.volume_restrictions import multi_attach
from deskfit.scheduler.scenario import Scenario
from deskfit.scheduler.volumes import Ordinals, ordinals
from deskfit.solver.bounds import closed_form, simplify
from deskfit.solver.choices import Charges, admitted_together
from deskfit.solver.counting import at_most, count, count_batches
from deskfit.solver.problem import UNLIMITED, Problem
from deskfit.solver.search import Batch

_USUAL_RULES = 8
_STEPS_PER_RULE = 120
_STEPS_PER_CHOICE = 40
_TOLERATES_ALL = (Toleration("", "Exists", "", ""),)
_MOST_BATCHES = 200


class ReplicaChoice(NamedTuple):
    resource: str
    pod: PodShape
    allowances: list[quota.Allowance]  # those that not every choice has


def primary(counted: FilterResults | ChoiceResults) -> FilterResults:
    return counted.primary if isinstance(counted, ChoiceResults) else counted


class Replicas:
    """A workload's replicas, all placed anew. `scenario.without` holds the workload's own pods."""

    def __init__(self, scenario: Scenario, resolved: ResolvedWorkload, placed_ordinals: frozenset[int]) -> None:
        self.scenario, self.resolved = scenario, resolved
        fleet, workload = scenario.fleet, resolved.workload
        self.budget, self.wanted, self.among = scenario.budget, workload.replicas, -1
        if workload.adapter.per_node:
            self.among = wanted_nodes(fleet.nodes, resolved.written)
            self.wanted = self.among.bit_count()
        self.ordinals = ordinals(fleet, workload, self.wanted, placed_ordinals)
        self.pod = self._as_replica(resolved.pod)
        self.allowances = quota.allowances(scenario, self.pod)
        self.choices: list[ReplicaChoice] = []  # empty if there is only one
        if len(resolved.choices) > 1:
            self._set_choices()
        self.allowances += quota.claim_allowances(scenario, self.pod, self.ordinals)
        self.counted = self._counted(scenario)
        self.now = primary(self.counted)
        self.volumes = self.now.volumes
        self.problem = self._problems(self.counted)[0]
        self.multi_attach = multi_attach(self.now, self.volumes.single_node, self.problem)

    def _as_replica(self, pod: PodShape) -> PodShape:
        workload = self.resolved.workload
        pod = pinned(pod) if workload.adapter.per_node else pod
        if not (pod.claims or pod.affinity or self.ordinals):
            return pod
        own_claims = self.ordinals[-1].claims if self.ordinals else None
        return replace(pod, claims=self._shared_claims(), planned_claims=own_claims, siblings=workload.selector)

    def _set_choices(self) -> None:
        """Builds the choices, and splits the quotas into those that bind all of them and those that bind only some."""
        pods = [self._as_replica(pod) for _, pod in self.resolved.choices]
        each = [quota.allowances(self.scenario, pod) for pod in pods]
        shared = [allowance for allowance in each[0] if all(allowance in others for others in each)]
        for (choice, _), pod, allowances in zip(self.resolved.choices, pods, each, strict=True):
            self.choices.append(ReplicaChoice(choice.resource, pod, [one for one in allowances if one not in shared]))
        self.allowances = shared

    def _left_by_choice(self, *, ever: bool) -> Charges:
        allowances = (one for choice in self.choices for one in choice.allowances)
        return {one.entry: one.hard if ever else one.hard - one.others for one in allowances}

    def admitted_by_choice(self, *, ever: bool) -> int:
        """Bounds the replicas that the quotas on single choices admit together."""
        each = [quota.charges(choice.allowances) for choice in self.choices]
        return admitted_together(each, self._left_by_choice(ever=ever)) if each else UNLIMITED

    def _shared_claims(self) -> tuple[str, ...]:
        """Lists the claims that all replicas mount. A volumeClaimTemplate replaces the volume of the same name."""
        templates = volume_claim_templates(self.resolved.workload) if self.resolved.pod.claims else {}
        if not templates:
            return self.resolved.pod.claims
        volumes = [volume for volume in self.resolved.spec["volumes"] if volume and volume.get("name") not in templates]
        return tuple(claim.get("claimName") for volume in volumes if (claim := volume.get("persistentVolumeClaim")))

    def _filtered(self, scenario: Scenario, pod: PodShape) -> FilterResults:
        # Many rules or choices make filtering slow, so it is charged as a search: an impatient budget then gives up.
        rules = len(pod.affinity) + len(pod.anti_affinity) + len(pod.spreads) + len(pod.node_terms or ()) // 8
        if rules > _USUAL_RULES or self.choices:
            self.budget.begin()
            self.budget.spend(rules * _STEPS_PER_RULE if rules > _USUAL_RULES else _STEPS_PER_CHOICE)
        if pod.gated and scenario.nodes_recover:
            # Whoever lifts a gate may first add tolerations, and narrow the nodes over which a spread counts.
            pod = replace(pod, tolerations=_TOLERATES_ALL, spreads=())
        return FilterResults(scenario, pod)

    def _counted(self, scenario: Scenario) -> FilterResults | ChoiceResults:
        if not self.choices:
            return self._filtered(scenario, self.pod)
        others_go = scenario.others_leave or scenario.evict_below is not None
        each = [
            FilteredChoice(one.resource, self._filtered(scenario, one.pod), quota.charges(one.allowances))
            for one in self.choices
        ]
        return ChoiceResults(each, self._left_by_choice(ever=others_go), self.wanted)

    def unknown(self) -> list[tuple[tuple[str, ...], str]]:
        return list(dict.fromkeys(why for filtered in self.all_results for why in filtered.unknown()))

    @property
    def all_results(self) -> list[FilterResults]:
        """The filters' results under each choice."""
        return self.counted.all_results if isinstance(self.counted, ChoiceResults) else [self.counted]

    def _problems(self, counted: FilterResults | ChoiceResults) -> list[Problem]:
        return list(map(self._on_own_nodes, counted.problems()))

    def _on_own_nodes(self, problem: Problem) -> Problem:
        """Limits a DaemonSet to one pod on each node that it wants."""
        if not self.resolved.workload.adapter.per_node:
            return problem
        return problem._replace(room=np.minimum(problem.room, self.scenario.fleet.nodes.mask(self.among)))

    @lazy
    def simplified(self) -> Problem:
        return simplify(self.problem)

    @lazy
    def exact_seats(self) -> int | None:
        """How many replicas the nodes take now, if a formula gives that."""
        return None if self.problem.self_affinity else closed_form(self.simplified)

    def _count(self, problem: Problem, at: Scenario) -> Bounds:
        if not self.ordinals:
            if problem is self.problem and (seats := self.exact_seats) is not None:
                return Bounds(min(seats, self.wanted), min(seats, self.wanted))
            return count(problem, self.wanted, self.budget)
        in_order = self.resolved.workload.spec.get("podManagementPolicy") != "Parallel"
        return count_ordinals(problem, self.ordinals, at, in_order=in_order)

    def _most(self, counted: FilterResults | ChoiceResults) -> int:
        most = max(
            self._count(problem, counted.scenario).at_most
            if self.ordinals
            else at_most(problem, self.wanted, self.budget)
            for problem in self._problems(counted)
        )
        return min(most, counted.limit)

    def most_in(self, scenario: Scenario) -> int:
        """Returns an upper bound on the replicas that get a node in a scenario, with all of them placed anew."""
        return self._most(self._counted(scenario))


def wanted_nodes(nodes: NodeIndex, template: PodShape) -> Bits:
    barred = untolerated(nodes.taints, replace(template, node_name=""))
    return nodes.present & attracted(nodes, template) & ~union(list(barred.values()))


def pinned(pod: PodShape) -> PodShape:
    """Adapts a DaemonSet's pod, which is pinned to one node: preferences are unused, and spreads see one domain."""
    return replace(pod, spreads=tuple(map(_on_one_node, pod.spreads)), preferred_nodes=())


def _on_one_node(spread: SpreadConstraint) -> SpreadConstraint:
    """Adapts a spread to a pinned pod. One domain is never skewed, unless minDomains holds the minimum at 0."""
    if not spread.honours_affinity:
        return spread
    return spread._replace(node_by_node=True) if spread.min_domains > 1 else spread._replace(selector=None)


def count_ordinals(problem: Problem, ordinals: list[Ordinals], at: Scenario, *, in_order: bool) -> Bounds:
    """Bounds a StatefulSet's replicas that get a node. With `in_order`, none is made until those before it run."""
    wanted, mask = sum(run.size for run in ordinals), at.fleet.nodes.mask
    runs = _consecutive(ordinals, at)
    # The upper bound over all orders holds for the controller's too, but one replica that waits may stop the rest.
    all_or_nothing = in_order and len(runs) > _MOST_BATCHES
    if not in_order or all_or_nothing:
        merged: dict[Bits, int] = {}
        for nodes, size in runs:
            merged[nodes] = merged.get(nodes, 0) + size
        runs = list(merged.items())
    if len(runs) == 1:
        return count(problem._replace(room=problem.room * mask(runs[0][0])), wanted, at.budget)
    if len(runs) > _MOST_BATCHES:
        return Bounds(0, at_most(problem, wanted, at.budget))
    batches = [Batch(size, mask(nodes)) for nodes, size in runs]
    found = count_batches(problem, batches, at.budget, in_order=in_order and not all_or_nothing)
    return found._replace(at_least=0) if all_or_nothing and found.at_least < wanted else found


def _consecutive(ordinals: list[Ordinals], at: Scenario) -> list[tuple[Bits, int]]:
    """Groups consecutive replicas that can use the same nodes. Returns the nodes and the length of each run."""
    runs: list[tuple[Bits, int]] = []
    for run in ordinals:
        nodes = run.volumes.open_nodes(at)
        runs.append((nodes, run.size + (runs.pop()[1] if runs and runs[-1][0] == nodes else 0)))
    return runs
