"""Finds the rule that limits the replica count, by applying the filters one at a time in the order of blame."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from deskfit.checks.context import CheckContext, count_path
from deskfit.fleet.bits import Bits, union
from deskfit.model.fields import Path
from deskfit.model.findings import RuleId
from deskfit.model.wording import counted, listed, saying
from deskfit.scheduler.filtering import FilterResults, by_first_obstacle, summaries
from deskfit.scheduler.framework import Blame, FilterPlugin, Obstacle, Reason, Rejection, Shortage
from deskfit.scheduler.plugins.inter_pod_affinity import InterPodAffinity
from deskfit.scheduler.plugins.node_affinity import NodeAffinity, NodeRuleReason
from deskfit.scheduler.plugins.node_ports import NodePorts
from deskfit.scheduler.plugins.node_resources_fit import large_enough
from deskfit.scheduler.plugins.pod_topology_spread import PodTopologySpread
from deskfit.scheduler.plugins.volume_binding import VolumeBinding
from deskfit.solver.counting import count
from deskfit.solver.problem import HOST_PORT, UNLIMITED, Problem
from deskfit.workloads.replica_fit import ReplicaFit

_MOST_REASONS = 8


class Cause(NamedTuple):
    rule: RuleId
    path: Path
    details: list[str]
    hints: list[str]


class _Stage(NamedTuple):
    """The problem once one more filter applies."""

    problem: Problem
    plugin: FilterPlugin[Any]
    rejections: tuple[Rejection, ...] = ()


def limiting_cause(check: CheckContext, fit: ReplicaFit, filtered: FilterResults, reached: int) -> Cause:
    """Finds the first rule with which no more than `reached` replicas fit."""
    for stage in _stages(fit, filtered):
        if count(stage.problem, fit.wanted, fit.budget, search=False).at_most <= reached:
            break
    else:  # only a search or the volumes of single replicas brought the count down
        if any(run.volumes.restricts for run in fit.ordinals):
            cause = _diagnosed(check, fit, filtered, _Stage(stage.problem, VolumeBinding()))
            is_in_template = filtered.volumes.places or filtered.volumes.zones
            return cause if is_in_template else cause._replace(path=("spec", "volumeClaimTemplates"))
        stage = _Stage(stage.problem, PodTopologySpread()) if stage.problem.spreads else stage
    return _diagnosed(check, fit, filtered, stage)


def _diagnosed(check: CheckContext, fit: ReplicaFit, filtered: FilterResults, stage: _Stage) -> Cause:
    problem, plugin, rejections = stage
    if isinstance(plugin, NodeAffinity) and all(why.reason is NodeRuleReason.UNMATCHED for why in rejections):
        return _unmet_node_rules(check, filtered)
    written = check.resolved.written
    shortage = Shortage(
        rejections=list(rejections),
        problem=problem,
        written=replace(written, anti_affinity=()) if check.injected_already and not rejections else written,
        profile=check.profile.name if check.profile else None,
        # A machine names its own device, so a fallback is of no use to it.
        has_fallback=check.resolved.workload.adapter.is_virtual_machine
        or bool(check.profile and check.profile.has_fallback),
        is_gpu=check.hardware.is_gpu_resource,
        names_pods=check.names_pods,
        volumes=[filtered.volumes, *(run.volumes for run in fit.ordinals)],
    )
    details, hints, field, rule = plugin.diagnose(shortage, filtered)
    rule = rule or (rejections[0].reason.rule if rejections else plugin.capacity_rule)
    return Cause(rule, count_path(check) if field is None else check.at(*field), details, hints)


def _stages(fit: ReplicaFit, filtered: FilterResults) -> Iterator[_Stage]:
    mask = filtered.scenario.fleet.nodes.mask
    one_each = fit.resolved.workload.adapter.per_node
    plenty = 1 if one_each else UNLIMITED
    left = fit.among & filtered.scenario.nodes
    # Nodes that are too small anyway must not hide the taint, volume or cordon that closes those which would do.
    if not one_each and left & filtered.attracted & (large := large_enough(filtered)):
        left &= large
    for closed, plugin, rejections in _rejections(filtered, Blame.NODE_RULES, Blame.AFFINITY):
        if left & closed or rejections[0].reason is NodeRuleReason.UNMATCHED:
            left &= ~closed
            yield _Stage(Problem(mask(left) * plenty), plugin, rejections)

    room, anti_affinity = mask(left) * plenty, filtered.anti_affinity
    if between_pods := tuple(rule for rule in anti_affinity if rule.key != HOST_PORT):
        yield _Stage(Problem(room, between_pods), InterPodAffinity())
    if filtered.pod.ports:
        yield _Stage(Problem(room, anti_affinity), NodePorts())
    for plugin in filtered.plugins:
        if (capacity := filtered.results[type(plugin)].capacity) is not None:
            room = np.minimum(room, capacity)
            yield _Stage(Problem(room, anti_affinity), plugin)

    for closed, plugin, rejections in _rejections(filtered, Blame.OTHER_PODS, Blame.OTHER_PODS):
        if left & closed:
            left &= ~closed
            room = room * mask(left)
            yield _Stage(Problem(room, anti_affinity), plugin, rejections)
    if filtered.spreads:
        yield _Stage(Problem(room, anti_affinity, filtered.spreads), PodTopologySpread())
    if self_affinity := filtered.alternatives[0].self_affinity:
        yield _Stage(Problem(room, anti_affinity, filtered.spreads, self_affinity), InterPodAffinity())


def _rejections(
    filtered: FilterResults, first: Blame, last: Blame
) -> Iterator[tuple[Bits, FilterPlugin[Any], tuple[Rejection, ...]]]:
    """Yields the nodes that are closed for each reason, in the order of blame."""
    by_reason: dict[Reason, list[Rejection]] = {}
    for why in sorted(filtered.rejections, key=lambda why: why.reason.blame):
        if first <= why.reason.blame <= last:
            by_reason.setdefault(why.reason, []).append(why)
    for reason, rejections in by_reason.items():
        yield union([why.nodes for why in rejections]), filtered.plugin_of(reason), tuple(rejections)


def census(check: CheckContext, filtered: FilterResults) -> str:
    """Counts the nodes by first obstacle, in one line. Vanished nodes go apart, as an operator cannot see them."""
    vanished = filtered.scenario.fleet.nodes.vanished & filtered.scenario.nodes
    present = filtered.scenario.nodes & ~vanished
    unfit = filtered.rejected(Blame.NODE_RULES) | filtered.rejected(Blame.ROOM)
    unsuited = [Obstacle(text, bits & unfit) for text, bits in (check.profile.exclusions() if check.profile else ())]
    refused = by_first_obstacle(present & ~filtered.feasible, [*unsuited, *summaries(filtered)])
    left = present & ~union(refused.values())
    parts = [(bits.bit_count(), predicate) for predicate, bits in refused.items()]
    if len(parts) > _MOST_REASONS:
        parts[_MOST_REASONS:] = [(sum(number for number, _ in parts[_MOST_REASONS:]), "are ruled out otherwise")]
    summary = ", ".join([f"{left.bit_count()} eligible", *(saying(*part) for part in parts)])
    if back := (vanished & filtered.feasible).bit_count():
        summary += f"; also counted: {counted(back, 'vanished node')} that may return"
    return f"{counted(present.bit_count(), 'node')}: {summary}"


def selectors_against_profile(check: CheckContext, filtered: FilterResults) -> list[str]:
    """The keys of the pod's own node selector that rule out every node which meets its profile."""
    nodes, written = filtered.scenario.fleet.nodes, check.resolved.written
    if not check.profile or not written.node_selector:
        return []
    suitable = nodes.known & ~union(bits for _, bits in check.profile.exclusions())
    return [rule.key for rule in written.node_selector if suitable and not suitable & nodes.meeting(rule)]


def _unmet_node_rules(check: CheckContext, filtered: FilterResults) -> Cause:
    """Points at the node rule that no node meets, in terms of the manifest and the profile, not of a filter."""
    written, nodes = check.resolved.written, filtered.scenario.fleet.nodes
    if written.node_name:
        return Cause(
            RuleId.NO_ELIGIBLE_NODE,
            check.at("nodeName"),
            [f"node {written.node_name} is absent, or fails the pod's node rules"],
            [],
        )
    if check.profile and (keys := selectors_against_profile(check, filtered)):
        rule = next(rule for rule in written.node_selector if rule.key == keys[0])
        selector = f"the pod's node selector {rule.key}={rule.values[0]}"
        details = [f"{selector} contradicts profile {check.profile.name}: none of its nodes has that label"]
        hint = "the profile chooses the nodes, so a selector left from before it can go"
        return Cause(RuleId.NO_ELIGIBLE_NODE, check.at("nodeSelector", rule.key), details, [hint])
    rules = [(rule, check.at("nodeSelector", rule.key)) for rule in written.node_selector]
    for term, at in check.required_node_terms():
        rules += [(rule, (*at, "matchExpressions", index)) for index, rule in enumerate(term.labels)]
    for rule, at in rules:
        if not nodes.meeting(rule):
            values = nodes.labels.get(rule.key)
            seen = f"the nodes have {listed(values)}" if values else "no node has that label"
            return Cause(RuleId.NO_ELIGIBLE_NODE, at, [f"no node meets {rule}; {seen}"], [])
    if check.resolved.workload.adapter.per_node:
        detail = (
            "the DaemonSet makes a pod for every node that its template allows, even where the profile rules it out"
        )
        return Cause(RuleId.NO_ELIGIBLE_NODE, check.at(), [detail], [])
    if check.profile and (not rules or nodes.matching(written.node_selector) & nodes.matching_any(written.node_terms)):
        path = (*check.resolved.workload.template_path, "metadata", "labels", "deskfit.io/profile")
        detail = f"no node meets profile {check.profile.name}" + (" and the pod's own node rules" if rules else "")
        return Cause(
            RuleId.NO_ELIGIBLE_NODE, path, [detail], ["add such nodes, or declare their pool as a DesktopPool"]
        )
    if not rules and not written.node_terms:
        return Cause(RuleId.NO_ELIGIBLE_NODE, check.at(), ["the cluster has no node"], [])
    return Cause(
        RuleId.NO_ELIGIBLE_NODE,
        check.terms_path if written.node_terms else check.at("nodeSelector"),
        ["no node meets all the node rules"],
        [],
    )
