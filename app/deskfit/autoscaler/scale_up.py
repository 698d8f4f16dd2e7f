"""Bounds the replicas once every pool has grown. Each zone of a pool is one more row, for all its future nodes."""

import numpy as np

from deskfit.autoscaler.headroom import headroom, replicas_on_one
from deskfit.fleet.bits import Column, Mask, grown, union
from deskfit.model.names import HOSTNAME
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.node_template import NodeTemplate
from deskfit.solver.budget import StepBudget
from deskfit.solver.counting import at_most
from deskfit.solver.problem import UNLIMITED, AntiAffinity, Problem, SelfAffinity, Spread


def at_most_grown(filtered: FilterResults, found: list[NodeTemplate], wanted: int, budget: StepBudget) -> int:
    """An upper bound with every pool at its best size and shape."""
    best = 0
    for problem in filtered.problems():
        in_zones = at_most(_extended(problem, filtered, found), wanted, budget)
        best = max(best, min(in_zones, _pool_totals(problem, filtered, found, wanted, budget)))
    return best


def _extended(problem: Problem, filtered: FilterResults, found: list[NodeTemplate]) -> Problem:
    nodes = filtered.scenario.fleet.nodes

    def codes(key: str, present: Column) -> Column:
        domains = nodes.domains(key)
        numbers: dict[str, int] = {}
        added = [
            -1
            if (value := template.value(key)) is None
            else domains.code_of.get(value, numbers.setdefault(value, len(domains.names) + len(numbers)))
            for template in found
        ]
        return np.concatenate([present, np.array(added, np.int64)])

    def together_codes(rule: SelfAffinity) -> Column:
        column = codes(rule.key, rule.codes)
        return np.where(column < 0, np.arange(len(column)) + column.max() + 1, column)

    together = [
        rule for rule in problem.self_affinity if rule.key == HOSTNAME or not any(o.unnamed(rule.key) for o in found)
    ]
    on_one_node = any(rule.key == HOSTNAME for rule in together)
    room = [
        min(UNLIMITED, replicas_on_one(template, filtered) * min(template.nodes, 1 if on_one_node else UNLIMITED))
        for template in found
    ]
    even = []
    for spreading in filtered.spread_states:
        if rule := spreading.rule:
            column = codes(rule.key, rule.codes)
            size = max(len(rule.counts), int(column.max()) + 1)
            domains = int(np.count_nonzero(np.bincount(column + 1)[1:])) + sum(
                o.nodes for o in found if o.unnamed(rule.key)
            )
            binding: Mask = grown(rule.binding, size)
            too_few = domains < spreading.constraint.min_domains
            if too_few and not spreading.constraint.honours_affinity:
                too_few = False  # pools that the pod cannot use form domains too
            even.append(
                Spread(rule.key, column, rule.skew, grown(rule.counts, size), grown(rule.lift, size), binding, too_few)
            )
    return Problem(
        np.concatenate([problem.room, np.array(room, np.int64)]),
        tuple(AntiAffinity(rule.key, codes(rule.key, rule.codes)) for rule in problem.anti_affinity),
        tuple(even),
        tuple(SelfAffinity(rule.key, together_codes(rule)) for rule in together),
    )


def _pool_totals(
    problem: Problem, filtered: FilterResults, found: list[NodeTemplate], wanted: int, budget: StepBudget
) -> int:
    """Bounds the replicas by the pools' sizes and limits, since each zone's row may take a whole pool."""
    nodes = filtered.scenario.fleet.nodes
    pools = {(template.pool.kind, template.pool.name): template.pool for template in found}.values()
    members = [nodes.matching(pool.members) for pool in pools]
    total = at_most(Problem(problem.room * ~nodes.mask(union(members)), problem.anti_affinity), wanted, budget)
    for pool, bits in zip(pools, members, strict=True):
        template = max((template for template in found if template.pool is pool), key=lambda template: template.room)
        held = at_most(Problem(problem.room * nodes.mask(bits & nodes.present), problem.anti_affinity), wanted, budget)
        # Any member may be replaced by a better one, so the pool is taken to start from none.
        total += max(held, headroom(filtered, template, members=0))
    return total
