"""Runs every filter plugin for one pod, and gives the result as a counting problem and in the scheduler's words."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Column, union
from deskfit.model.nodes import Taint
from deskfit.model.pods import PodShape
from deskfit.scheduler.framework import (
    PASSES,
    AffinityDomain,
    Blame,
    CycleState,
    FilterPlugin,
    Obstacle,
    Reason,
    Rejection,
)
from deskfit.scheduler.node_template import NodeTemplate
from deskfit.scheduler.plugins.dynamic_resources import DynamicResources
from deskfit.scheduler.plugins.inter_pod_affinity import InterPodAffinity
from deskfit.scheduler.plugins.node_affinity import NodeAffinity, named_nodes
from deskfit.scheduler.plugins.node_ports import NodePorts
from deskfit.scheduler.plugins.node_resources_fit import NodeResourcesFit
from deskfit.scheduler.plugins.node_unschedulable import NodeUnschedulable
from deskfit.scheduler.plugins.node_volume_limits import NodeVolumeLimits
from deskfit.scheduler.plugins.pod_topology_spread import PodTopologySpread, SpreadState
from deskfit.scheduler.plugins.taint_toleration import TaintToleration
from deskfit.scheduler.plugins.volume_binding import VolumeBinding
from deskfit.scheduler.plugins.volume_restrictions import VolumeRestrictions
from deskfit.scheduler.plugins.volume_zone import VolumeZone
from deskfit.scheduler.scenario import Scenario
from deskfit.scheduler.volumes import VolumeConstraints
from deskfit.solver.problem import UNLIMITED, AntiAffinity, Problem, SelfAffinity, Spread

PLUGINS: list[FilterPlugin[Any]] = [
    NodeUnschedulable(),
    TaintToleration(),
    NodeAffinity(),
    NodePorts(),
    NodeResourcesFit(),
    VolumeRestrictions(),
    NodeVolumeLimits(),
    VolumeBinding(),
    VolumeZone(),
    PodTopologySpread(),
    InterPodAffinity(),
    DynamicResources(),
]
_ANYWHERE = (AffinityDomain(-1),)
_NOT_NAMED = "node(s) didn't satisfy plugin(s) [NodeAffinity]"


class FilterResults(CycleState):
    """Runs the filters for one pod. It keeps each result, so that findings can say which rule removes which nodes."""

    def __init__(self, scenario: Scenario, pod: PodShape) -> None:
        super().__init__(scenario, pod)
        self.plugins = [plugin for plugin in PLUGINS if plugin.kubelet_checks] if pod.node_name else PLUGINS
        self.anti_affinity: tuple[AntiAffinity, ...] = ()
        self.spreads: tuple[Spread, ...] = ()
        self.alternatives: tuple[AffinityDomain, ...] = _ANYWHERE
        self._self_affinity: tuple[SelfAffinity, ...] = ()
        self.limit = UNLIMITED  # on all the replicas together
        self._sure_capacities: list[Column] = []
        self._unknown: list[tuple[tuple[str, ...], str]] = []
        room = None
        for plugin in self.plugins:
            result = self.results[type(plugin)] = plugin.filter(pod, scenario, self)
            if result is PASSES:
                continue
            self.rejections += result.rejections
            self.alternatives = result.alternatives or self.alternatives
            if result.capacity is not None:
                room = result.capacity if room is None else np.minimum(room, result.capacity)
            if result.sure_capacity is not None:
                self._sure_capacities.append(result.sure_capacity)
            if result.limit is not None:
                self.limit = min(self.limit, result.limit)
            if result.unknown:
                self._unknown.append((plugin.field, result.unknown))
            for constraint in result.constraints:
                if isinstance(constraint, Spread):
                    self.spreads += (constraint,)
                elif isinstance(constraint, SelfAffinity):
                    self._self_affinity += (constraint,)
                else:
                    self.anti_affinity += (constraint,)
        # Replicas for each node, by room alone. Do not write to it.
        self.room: Column = np.full(scenario.fleet.nodes.size, UNLIMITED) if room is None else room

    @property
    def feasible(self) -> Bits:
        """The nodes that take a replica, but for the constraints between the replicas."""
        return self.scenario.nodes & ~self.rejected(Blame.NODE_RULES, Blame.OTHER_PODS)

    def problems(self) -> list[Problem]:
        """Returns a Problem for each way in which pod affinity can be met. With nothing relaxed there is just one."""
        passing, mask = self.feasible, self.scenario.fleet.nodes.mask
        return [
            Problem(self.room * mask(passing & nodes), self.anti_affinity, self.spreads, self._self_affinity + together)
            for nodes, together in self.alternatives
        ]

    def surely(self, problem: Problem) -> Problem:
        """Cuts a problem down to the room that is there whatever the plugins choose. Most often it is unchanged."""
        for capacity in self._sure_capacities:
            problem = problem._replace(room=np.minimum(problem.room, capacity))
        return problem

    @property
    def is_certain(self) -> bool:
        """Whether the room is there whatever the plugins choose."""
        return not self._sure_capacities

    def on_new_node(self, node: NodeTemplate) -> int:
        return min(plugin.on_new_node(node, self) for plugin in self.plugins)

    def plugin_of(self, reason: Reason) -> FilterPlugin[Any]:
        return next(
            plugin
            for plugin in self.plugins
            if any(why.reason is reason for why in self.results[type(plugin)].rejections)
        )

    def unknown(self) -> list[tuple[tuple[str, ...], str]]:
        """Lists why filters could not be decided, each with the field of the pod's spec that it is about."""
        return self._unknown

    # What single plugins worked out.

    @property
    def taints(self) -> dict[Taint, Bits]:
        return self.state(TaintToleration)

    @property
    def free(self) -> dict[str, Column]:
        return self.state(NodeResourcesFit)

    @property
    def volumes(self) -> VolumeConstraints:
        return self.state(VolumeBinding)

    @property
    def spread_states(self) -> list[SpreadState]:
        return self.results.get(PodTopologySpread, PASSES).state or []


class Refusal(NamedTuple):
    """The rejections that the scheduler reports in the same words."""

    plugin: FilterPlugin[Any]
    message: str
    rejections: tuple[Rejection, ...]

    @property
    def nodes(self) -> Bits:
        return union([why.nodes for why in self.rejections])

    def within(self, nodes: Bits) -> "Refusal":
        """Returns the refusal for just these nodes."""
        cut = (why._replace(nodes=why.nodes & nodes) for why in self.rejections)
        return self._replace(rejections=tuple(why for why in cut if why.nodes))


def refusals(filtered: FilterResults, among: Bits = -1) -> list[Refusal]:
    """Lists what each filter refuses on its own, so a node can be in several refusals."""
    among &= filtered.scenario.nodes
    return _merged(
        [
            Refusal(plugin, why.message, (why,)).within(among)
            for plugin in filtered.plugins
            for why in filtered.results[type(plugin)].rejections
        ]
    )


def first_refusals(filtered: FilterResults, among: Bits = -1) -> list[Refusal]:
    """Lists the refusals as the scheduler reports them: each node under the first filter that it fails."""
    left, found = among & filtered.scenario.nodes, []
    if (named := named_nodes(filtered.scenario.fleet.nodes, filtered.pod)) is not None:
        found.append(
            Refusal(NodeAffinity(), _NOT_NAMED, filtered.results[NodeAffinity].rejections).within(left & ~named)
        )
        left &= named
    for plugin in filtered.plugins:
        tried = left
        for why in filtered.results[type(plugin)].rejections:
            same_words = union([one.nodes for one in found if one.message == why.message])
            found.append(
                Refusal(plugin, why.message, (why,)).within(tried if plugin.reports_all else left | same_words)
            )
            left &= ~why.nodes
    return _merged(found)


def _merged(found: list[Refusal]) -> list[Refusal]:
    merged: dict[str, Refusal] = {}
    for one in found:
        if earlier := merged.get(one.message):
            merged[one.message] = earlier._replace(rejections=earlier.rejections + one.rejections)
        elif one.rejections:
            merged[one.message] = one
    return list(merged.values())


def summaries(filtered: FilterResults) -> Iterator[Obstacle]:
    """Yields a few words on each rejection, in the order of blame."""
    for why in sorted(filtered.rejections, key=lambda why: why.reason.blame):
        for obstacle in filtered.plugin_of(why.reason).summarize(why, filtered) if why.nodes else ():
            yield obstacle._replace(nodes=obstacle.nodes & why.nodes)


def by_first_obstacle(nodes: Bits, obstacles: Iterable[Obstacle]) -> dict[str, Bits]:
    """Sorts nodes under the predicate of the first obstacle that holds each. Those with none are left out."""
    found: dict[str, Bits] = {}
    for predicate, bits, _ in obstacles:
        if bits & nodes:
            found[predicate] = found.get(predicate, 0) | bits & nodes
            nodes &= ~bits
    return found
