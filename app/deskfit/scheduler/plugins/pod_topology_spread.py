"""Hard topology spread constraints."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Column, from_mask
from deskfit.model.affinity import SpreadConstraint
from deskfit.model.findings import RuleId
from deskfit.model.nodes import Taint
from deskfit.model.pods import PodShape
from deskfit.model.wording import counted
from deskfit.scheduler.framework import (
    PASSES,
    Blame,
    CycleState,
    Diagnosis,
    FilterPlugin,
    FilterResult,
    Obstacle,
    Reason,
    Rejection,
    Shortage,
)
from deskfit.scheduler.node_template import NodeTemplate
from deskfit.scheduler.plugins.node_affinity import attracted
from deskfit.scheduler.plugins.taint_toleration import TaintToleration
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.problem import UNLIMITED, Spread, totals

_MESSAGE = "node(s) didn't match pod topology spread constraints"
_TOO_FULL = "are in a domain that a spread constraint finds too full"


class SpreadReason(Reason):
    """Why a spread constraint refuses a node. The subject is the constraint's SpreadState."""

    UNLABELLED = (
        f"{_MESSAGE} (missing required label)",
        "lack the label {.constraint.key}",
        RuleId.SPREAD_UNSATISFIABLE,
        Blame.SPREAD,
    )
    SKEWED = _MESSAGE, _TOO_FULL, RuleId.SPREAD_UNSATISFIABLE, Blame.SPREAD
    AHEAD = _MESSAGE, _TOO_FULL, RuleId.SPREAD_UNSATISFIABLE, Blame.NEXT_REPLICA


class SpreadState(NamedTuple):
    constraint: SpreadConstraint
    unlabelled: Bits  # nodes that lack the key; unlike with anti-affinity, they fail
    skewed: Bits  # nodes that fail for good, as the replicas do not count in this constraint
    domains: int
    rule: Spread | None  # if the replicas do count


class PodTopologySpread(FilterPlugin[list[SpreadState] | None]):
    reads = ("Node", "Pod")
    field = ("topologySpreadConstraints",)
    capacity_rule = RuleId.SPREAD_UNSATISFIABLE

    def filter(self, pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
        if not pod.spreads or not pod.hard_spreads:
            return PASSES
        states = _states(at, pod, cycle.state(TaintToleration))
        rejections = []
        for state in states:
            rejections.append(Rejection(SpreadReason.UNLABELLED, state.unlabelled, state))
            if state.rule is None:
                rejections.append(Rejection(SpreadReason.SKEWED, state.skewed, state))
            elif (full := state.rule.quotas() == 0).any():
                codes = at.fleet.nodes.domains(state.rule.key).codes
                rejections.append(Rejection(SpreadReason.AHEAD, from_mask(np.append(full, False)[codes]), state))
        constraints = tuple([state.rule for state in states if state.rule])
        return FilterResult(tuple(rejections), constraints=constraints, state=states)

    def on_new_node(self, node: NodeTemplate, cycle: CycleState) -> int:
        return UNLIMITED if all(node.has(spread.key) for spread in cycle.pod.hard_spreads) else 0

    def describe(self, why: Rejection, cycle: CycleState) -> Iterable[Obstacle]:
        if why.reason is SpreadReason.UNLABELLED:
            return self.summarize(why, cycle)
        at, state = cycle.scenario, why.subject
        constraint, pods = state.constraint, at.fleet.pods
        predicate = f"are in a {constraint.key} that is full at maxSkew {constraint.max_skew}{_held_down(at, state)}"
        matching = at.split(pods.selected(constraint.selector or None, [cycle.pod.namespace]))[0]
        counting = matching[~pods.terminating[matching]]
        return [Obstacle(predicate, why.nodes, at.names_near(counting, why.nodes, constraint.key))]

    def diagnose(self, shortage: Shortage, cycle: CycleState) -> Diagnosis:
        details = []
        nodes = cycle.scenario.fleet.nodes
        for constraint, unlabelled, skewed, domains, rule in (cycle.state(PodTopologySpread) or [])[:4]:
            about = f"the spread over {constraint.key} (maxSkew {constraint.max_skew})"
            if not cycle.eligible & ~unlabelled:
                details.append(f"{about} admits only nodes with that label, and no eligible node has it")
            elif rule is None:
                details += [f"{about} finds domains too full of other pods"] if skewed else []
            elif rule.too_few:
                found = f"finds {counted(domains, 'domain')}, below minDomains {constraint.min_domains}"
                details.append(f"{about} {found}, so each takes {constraint.max_skew} at most")
            elif rule.binding.any():
                room = totals(rule.codes, shortage.problem.room, len(rule.counts))
                tightest = int(np.where(rule.binding, room + rule.counts + rule.lift, UNLIMITED**2).argmin())
                name, held = nodes.domains(rule.key).names[tightest], counted(int(room[tightest]), "replica")
                details.append(
                    f"{about} counts {counted(domains, 'domain')}; {name} has room for {held}, which caps the rest"
                )
        return Diagnosis(details, [], self.field if shortage.written.spreads else None)


def _held_down(at: Scenario, state: SpreadState) -> str:
    """Words what keeps a spread's minimum from rising, as a clause to append."""
    rule = state.rule
    if rule and rule.too_few:
        return f", with {counted(state.domains, 'domain')} for minDomains {state.constraint.min_domains}"
    if rule is None or not rule.binding.any():
        return ""
    emptiest = np.flatnonzero(rule.binding & (rule.counts == rule.minimum()))[0]
    return f", as {at.fleet.nodes.domains(rule.key).names[emptiest]} holds {counted(rule.minimum(), 'matching pod')}"


def _states(scenario: Scenario, pod: PodShape, taints: dict[Taint, Bits]) -> list[SpreadState]:
    constraints = pod.hard_spreads
    nodes = scenario.fleet.nodes
    # A node forms a domain only if it has the keys of all the hard constraints.
    labelled = scenario.nodes
    for constraint in constraints:
        labelled &= nodes.having.get(constraint.key, 0)
    lasting = passing = 0
    for taint, bits in taints.items():
        if scenario.nodes_recover and scenario.passes(taint):
            passing |= bits
        else:
            lasting |= bits
    found = []
    for constraint in constraints:
        possible, sure = labelled, labelled & ~_may_go(scenario)
        if constraint.honours_affinity:
            possible &= attracted(nodes, pod, assume_ready=scenario.nodes_recover)
            sure &= attracted(nodes, pod)
        # By default tainted, cordoned and full nodes still form domains, and hold the minimum down.
        if constraint.honours_taints:
            possible &= ~lasting
            sure &= ~lasting & ~passing
        found.append(_tally(scenario, pod, constraint, possible, sure))
    return found


def _may_go(scenario: Scenario) -> Bits:
    """Returns the nodes that may be removed in the best case, and so may take their domain with them."""
    if not scenario.nodes_recover:
        return 0
    nodes = scenario.fleet.nodes
    bits = nodes.vanished
    for taint, tainted in nodes.taints.items():
        bits |= tainted if taint.leaving else 0
    for pool in scenario.fleet.pools.values():
        bits |= nodes.matching(pool.members)
    return bits


def _tally(scenario: Scenario, pod: PodShape, constraint: SpreadConstraint, possible: Bits, sure: Bits) -> SpreadState:
    nodes, pods = scenario.fleet.nodes, scenario.fleet.pods
    there, maybe = scenario.split(pods.selected(constraint.selector or None, [pod.namespace], scenario.budget.charge))
    unlabelled = scenario.nodes & ~nodes.having.get(constraint.key, 0)
    if constraint.node_by_node:
        beside = np.bincount(pods.node_of[there[~pods.terminating[there]]], minlength=nodes.size)
        crowded = from_mask(beside + constraint.counts(pod.labels) > constraint.max_skew)
        return SpreadState(constraint, unlabelled, crowded, 1, None)
    domains = nodes.domains(constraint.key)
    size = len(domains.names) + 1  # the last entry collects the nodes that do not count
    codes = np.where(nodes.mask(possible), domains.codes, -1)
    sure_codes = codes if sure == possible else np.where(nodes.mask(sure), domains.codes, -1)
    binding = np.zeros(size, np.bool_)
    binding[sure_codes] = True
    binding = binding[:-1]
    count = int(np.count_nonzero(binding if sure == possible else np.bincount(codes + 1, minlength=size)[1:]))

    def per_domain(chosen: Column, among: Column) -> Column:
        if not len(chosen):
            return np.zeros(size - 1, np.int64)
        return np.bincount(among[pods.node_of[chosen[~pods.terminating[chosen]]]] + 1, minlength=size)[1:]

    counts = per_domain(there, sure_codes)
    lift = per_domain(maybe, codes)
    if sure != possible:
        lift += per_domain(there, codes) - counts
    if scenario.targets_arrive and pod.affinity and _counts_targets(pod, constraint):
        binding = np.zeros_like(binding)
    rule = Spread(constraint.key, codes, constraint.max_skew, counts, lift, binding, count < constraint.min_domains)
    if constraint.counts(pod.labels):
        return SpreadState(constraint, unlabelled, 0, count, rule)
    skewed = np.append(counts - rule.minimum() > constraint.max_skew, False)[domains.codes]
    return SpreadState(constraint, unlabelled, from_mask(skewed), count, None)


def _counts_targets(pod: PodShape, constraint: SpreadConstraint) -> bool:
    """Tells whether the spread would count an affinity target that arrives, which could raise its minimum."""
    labels = {
        rule.key: rule.values[0] for term in pod.affinity for rule in term.selector or () if rule.operator == "In"
    }
    return constraint.counts(labels) and not labels.items() <= pod.labels.items()
