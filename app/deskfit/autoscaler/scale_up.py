"""The seats that pools can still add: for one pod now, and for a workload once every pool has grown."""

from collections.abc import Iterable

import numpy as np

from deskfit.autoscaler.node_templates import (
    is_pinned,
    may_grow_unseen,
    node_templates,
    smallest_machine,
    units_per_card,
)
from deskfit.context import Context
from deskfit.fleet.bits import Bits, Column, Mask, grown, union
from deskfit.model.names import HOSTNAME
from deskfit.model.pools import Pool, PoolKey
from deskfit.profiles.gpu import naming
from deskfit.scheduler.devices.room import selected_by
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import Blame
from deskfit.scheduler.node_template import NodeTemplate
from deskfit.scheduler.plugins.dynamic_resources import DynamicResources
from deskfit.solver.budget import StepBudget
from deskfit.solver.counting import at_most
from deskfit.solver.problem import HOST_PORT, UNLIMITED, AntiAffinity, Problem, SelfAffinity, Spread


def replicas_on_one(template: NodeTemplate, filtered: FilterResults) -> int:
    """Counts the replicas that one new node takes, with their anti-affinity."""
    kept_apart = any(rule.key in (HOST_PORT, HOSTNAME) or template.value(rule.key) for rule in filtered.anti_affinity)
    return min(template.room, 1) if kept_apart else template.room


def headroom(filtered: FilterResults, template: NodeTemplate, members: Bits) -> int:
    """Counts the most pods that a pool's size and limits allow on new nodes, beside these members.

    Under a limit on GPUs, a node that is up counts with all its slices, and a new machine with its cards alone.
    """
    nodes, requests, pool = filtered.scenario.fleet.nodes, filtered.pod.requests, template.pool
    seats = max(0, template.nodes - members.bit_count()) * replicas_on_one(template, filtered)
    least = smallest_machine(pool, requests) if pool.limits else {}
    for name, limit in pool.limits.items():
        left = max(
            0, limit - sum(node.capacity.get(name, node.allocatable.get(name, 0)) for node in nodes.each(members))
        )
        if left < least.get(name, 0):
            seats = 0
        elif name in requests:
            units = units_per_card(pool, name, nodes) if naming.vendor_of(name) else 1
            seats = min(seats, left * units // requests[name])
        elif not left and "/" not in name:
            seats = 0
    return min(seats, UNLIMITED)


class Growth:
    """What the pools can add for a pod right now, in the domains that HA leaves open to it."""

    def __init__(self, filtered: FilterResults) -> None:
        self._filtered = filtered
        self._templates = [
            one
            for one in node_templates(filtered)
            if one.room and one.pool.is_ready and self._is_open(one) and self._may_publish(one.pool)
        ]
        self.seats: dict[PoolKey, int] = {}
        for node in self._templates:
            key = node.pool.key
            self.seats[key] = max(self.seats.get(key, 0), headroom(filtered, node, self._settled_members(node.pool)))
        # A stalled pool may yet deliver, but nothing counts on it.
        self.stalled = {key for key in filtered.scenario.fleet.stalled_pools if self.seats.pop(key, 0)}

    def domains(self, key: str) -> int:
        """Counts the values of a topology key that the new nodes can have."""
        if key == HOSTNAME:
            pools = {node.pool.key: node for node in self._templates}.values()
            return sum(max(0, node.nodes - self._settled_members(node.pool).bit_count()) for node in pools)
        values = {node.value(key) for node in self._templates}
        return UNLIMITED if None in values else len(values)

    def _is_open(self, node: NodeTemplate) -> bool:
        """Whether anti-affinity and spread constraints still allow the pod in the new node's domains."""
        filtered, nodes = self._filtered, self._filtered.scenario.fleet.nodes
        for why in filtered.rejections:
            key = getattr(why.subject, "key", "") if why.reason.blame is Blame.OTHER_PODS else ""
            if key and why.nodes & nodes.labels.get(key, {}).get(node.value(key) or "", 0):
                return False
        for spread in filtered.spreads:
            code = nodes.domains(spread.key).code_of.get(node.value(spread.key) or "")
            if code is not None and not spread.quotas()[code]:
                return False
        return True

    def _may_publish(self, pool: Pool) -> bool:
        """Whether a pool's new nodes may have the devices that the pod claims, by its members or its resources."""
        state = self._filtered.state(DynamicResources)
        if state is None or not state.needs.to_allocate:
            return True
        if members := self._settled_members(pool):
            return bool(members & state.view.nodes_with(selected_by(state.view, state.needs.to_allocate)))
        return not any(map(naming.vendor_of, pool.allocatable or ()))

    def _settled_members(self, pool: Pool) -> int:
        """The pool's nodes that have finished starting. The others offer no seat yet, and count as still to come."""
        scenario, nodes = self._filtered.scenario, self._filtered.scenario.fleet.nodes
        starting = union([*nodes.unsettled.values(), *(nodes.taints.get(taint, 0) for taint in pool.startup_taints)])
        return nodes.matching(pool.members) & scenario.nodes & ~starting


def at_most_grown(filtered: FilterResults, found: list[NodeTemplate], wanted: int, budget: StepBudget) -> int:
    """An upper bound on the replicas that fit, once every pool has grown to its best size and shape."""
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
    pools = {template.pool.key: template.pool for template in found}.values()
    members = [nodes.matching(pool.members) for pool in pools]
    total = at_most(Problem(problem.room * ~nodes.mask(union(members)), problem.anti_affinity), wanted, budget)
    for pool, bits in zip(pools, members, strict=True):
        template = max((template for template in found if template.pool is pool), key=lambda template: template.room)
        held = at_most(Problem(problem.room * nodes.mask(bits & nodes.present), problem.anti_affinity), wanted, budget)
        # Any member may be replaced by a better one, so the pool is taken to start from none.
        total += max(held, headroom(filtered, template, members=0))
    return total


def can_grow(context: Context, results: Iterable[FilterResults]) -> bool:
    """Tells whether any autoscaler may add a node for one more pod, under any of its choices."""
    return any(
        may_grow_unseen(context, one) or any(Growth(one).seats.values()) for one in results if not is_pinned(one)
    )
