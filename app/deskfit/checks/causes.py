"""Names the rule that holds the count down, by adding the filters' results one at a time in the order of blame."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from deskfit.checks import diagnoses
from deskfit.checks.context import CheckContext
from deskfit.checks.diagnoses import Cause, Diagnose
from deskfit.fleet.bits import Bits, from_mask, union
from deskfit.model.wording import counted, saying
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import Blame, FilterPlugin, Obstacle, Rejection
from deskfit.scheduler.plugins.node_resources_fit import NodeResourcesFit, demands
from deskfit.solver.counting import count
from deskfit.solver.problem import HOST_PORT, UNLIMITED, Problem
from deskfit.workloads.replica_fit import ReplicaFit

_MOST_REASONS = 8


class _Stage(NamedTuple):
    """The problem once one more filter applies, and what to say if that is enough to hold the count down."""

    problem: Problem
    diagnose: Diagnose


def limiting_cause(check: CheckContext, fit: ReplicaFit, filtered: FilterResults, reached: int) -> Cause:
    """The first rule with which no more than `reached` replicas fit."""
    for problem, diagnose in _stages(fit, filtered):
        if count(problem, fit.wanted, fit.budget, search=False).at_most <= reached:
            return diagnose(check, filtered, problem)
    # Only a search or the volumes of single replicas brought the count down.
    if any(run.volumes.restricts for run in fit.ordinals):
        diagnose = diagnoses.volumes
    elif problem.spreads:
        diagnose = diagnoses.spread
    return diagnose(check, filtered, problem)


def _stages(fit: ReplicaFit, filtered: FilterResults) -> Iterator[_Stage]:
    mask = filtered.scenario.fleet.nodes.mask
    one_each = fit.resolved.workload.adapter.per_node
    plenty = 1 if one_each else UNLIMITED
    left = fit.among & filtered.scenario.nodes
    # Nodes that are too small anyway must not hide the taint, volume or cordon that closes those which would do.
    if not one_each and left & filtered.attracted & (large := _large_enough(filtered)):
        left &= large
    for closed, diagnose in _rejections(filtered, Blame.NODE_RULES, Blame.AFFINITY):
        if left & closed or diagnose is diagnoses.node_rules:
            left &= ~closed
            yield _Stage(Problem(mask(left) * plenty), diagnose)

    room, anti_affinity = mask(left) * plenty, filtered.anti_affinity
    if between_pods := tuple(rule for rule in anti_affinity if rule.key != HOST_PORT):
        yield _Stage(Problem(room, between_pods), diagnoses.domains)
    if filtered.pod.ports:
        yield _Stage(Problem(room, anti_affinity), diagnoses.ports)
    for plugin in filtered.plugins:
        if (capacity := filtered.results[type(plugin)].capacity) is not None:
            room = np.minimum(room, capacity)
            own = isinstance(plugin, NodeResourcesFit)
            yield _Stage(Problem(room, anti_affinity), diagnoses.resources if own else _by_plugin(plugin, []))

    for closed, diagnose in _rejections(filtered, Blame.OTHER_PODS, Blame.OTHER_PODS):
        if left & closed:
            left &= ~closed
            room = room * mask(left)
            yield _Stage(Problem(room, anti_affinity), diagnose)
    if filtered.spreads:
        yield _Stage(Problem(room, anti_affinity, filtered.spreads), diagnoses.spread)
    if self_affinity := filtered.alternatives[0].self_affinity:
        yield _Stage(Problem(room, anti_affinity, filtered.spreads, self_affinity), diagnoses.affinity)


def _rejections(filtered: FilterResults, first: Blame, last: Blame) -> Iterator[tuple[Bits, Diagnose]]:
    """The nodes that each filter closes, in the order of blame. Those that get the same words go together."""
    found = [
        (why, plugin)
        for plugin in filtered.plugins
        for why in filtered.results[type(plugin)].rejections
        if first <= why.reason.blame <= last
    ]
    found.sort(key=lambda item: item[0].reason.blame)
    for _, group in groupby(found, lambda item: diagnoses.BY_REASON.get(item[0].reason) or item[0].reason):
        rejections, plugins = zip(*group, strict=True)
        diagnose = diagnoses.BY_REASON.get(rejections[0].reason) or _by_plugin(plugins[0], list(rejections))
        yield union([why.nodes for why in rejections]), diagnose


def _by_plugin(plugin: FilterPlugin[Any], why: list[Rejection]) -> Diagnose:
    def diagnose(check: CheckContext, filtered: FilterResults, _: Problem) -> Cause:
        rule = why[0].reason.rule if why else plugin.capacity_rule
        return Cause(rule, check.at(*plugin.field), *plugin.diagnose(why, filtered))

    return diagnose


def _large_enough(filtered: FilterResults) -> Bits:
    nodes, large = filtered.scenario.fleet.nodes, -1
    for name, amount in demands(filtered.pod.requests).items():
        large &= (from_mask(nodes.potential[name] >= amount) if name in nodes.potential else 0) | nodes.awaiting(name)
    return large


def census(check: CheckContext, filtered: FilterResults) -> str:
    """Vanished nodes are counted apart, as they are no part of what an operator sees."""
    vanished = filtered.scenario.fleet.nodes.vanished & filtered.scenario.nodes
    present = left = filtered.scenario.nodes & ~vanished
    counts: dict[str, int] = {}
    for predicate, bits, _ in _obstacles(check, filtered):
        if bits & left:
            counts[predicate] = counts.get(predicate, 0) + (bits & left).bit_count()
            left &= ~bits
    parts = [(number, predicate) for predicate, number in counts.items()]
    if len(parts) > _MOST_REASONS:
        parts[_MOST_REASONS:] = [(sum(number for number, _ in parts[_MOST_REASONS:]), "are ruled out otherwise")]
    summary = ", ".join([f"{left.bit_count()} eligible", *(saying(*part) for part in parts)])
    if back := (vanished & filtered.feasible).bit_count():
        summary += f"; also counted: {counted(back, 'vanished node')} that may return"
    return f"{counted(present.bit_count(), 'node')}: {summary}"


def _obstacles(check: CheckContext, filtered: FilterResults) -> Iterator[Obstacle]:
    unfit = filtered.rejected(Blame.NODE_RULES) | filtered.rejected(Blame.ROOM)
    for predicate, bits in check.profile.exclusions() if check.profile else ():
        yield Obstacle(predicate, bits & unfit)
    for why in sorted(filtered.rejections, key=lambda why: why.reason.blame):
        if why.nodes and why.reason.blame is not Blame.NEXT_REPLICA:
            yield from filtered.plugin_of(why.reason).summarize(why, filtered)
