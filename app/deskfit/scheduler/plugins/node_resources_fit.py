"""Room on each node for the pod's requests and for one more pod."""

from collections.abc import Iterator
from heapq import nsmallest
from itertools import islice

import numpy as np

from deskfit.fleet.bits import Bits, Column, from_mask
from deskfit.fleet.nodes import LARGEST_AMOUNT
from deskfit.model.findings import RuleId
from deskfit.model.pods import PodShape
from deskfit.model.resources import format_units
from deskfit.model.wording import counted
from deskfit.scheduler.framework import (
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
from deskfit.scheduler.scenario import MOST_NAMED, Scenario
from deskfit.solver.choices import fitting
from deskfit.solver.problem import UNLIMITED

_TOO_SMALL = 6  # the distance of a node that no departure would cure


class ResourceReason(Reason):
    INSUFFICIENT = "Insufficient {}", "have too little {}", RuleId.INSUFFICIENT_RESOURCES, Blame.ROOM
    TOO_MANY_PODS = "Too many pods", "have no pod slot left", RuleId.INSUFFICIENT_RESOURCES, Blame.ROOM


def demands(requests: dict[str, int]) -> dict[str, int]:
    """Returns a pod's requests, with the pod slot that it takes."""
    return {name: min(amount, LARGEST_AMOUNT) for name, amount in requests.items()} | {"pods": 1}


class NodeResourcesFit(FilterPlugin[dict[str, Column]]):
    """Checks requests against free room. Its state is each node's free amounts; negative if overcommitted."""

    reads = ("Node", "Pod")
    field = ("containers",)
    kubelet_checks = reports_all = True

    def filter(self, pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
        wanted = demands(pod.requests)
        free = {name: _offered(at, pod, name) - at.used(name) for name in wanted}
        rejections = [
            Rejection(ResourceReason.TOO_MANY_PODS if name == "pods" else ResourceReason.INSUFFICIENT, short, name)
            for name, amount in wanted.items()
            if (short := from_mask(free[name] < amount) & at.nodes)
        ]
        return FilterResult(tuple(rejections), fitting(free, wanted), state=free)

    def on_new_node(self, node: NodeTemplate, cycle: CycleState) -> int:
        # Present members may show devices that the declaration leaves out.
        nodes = cycle.scenario.fleet.nodes
        members = nodes.mask(nodes.matching(node.pool.members) & cycle.attracted & ~cycle.tainted)
        room = cycle.results[NodeResourcesFit].capacity
        proven = 0 if room is None else int(room[members].max(initial=0))
        return max(proven, min(node.holds(name, amount) for name, amount in demands(cycle.pod.requests).items()))

    def summarize(self, why: Rejection, cycle: CycleState) -> Iterator[Obstacle]:
        at, name = cycle.scenario, why.subject
        if why.reason is ResourceReason.TOO_MANY_PODS:
            yield Obstacle(why.reason.predicate, why.nodes)
            return
        yield Obstacle(f"offer no {name}", why.nodes & ~at.fleet.nodes.offering.get(name, 0))
        amount = format_units(name, demands(cycle.pod.requests)[name])
        yield Obstacle(f"have less than {amount} {name}{'' if at.others_leave else ' free'}", why.nodes)

    def describe(self, why: Rejection, cycle: CycleState) -> Iterator[Obstacle]:
        nodes, name = cycle.scenario.fleet.nodes, why.subject
        amount = demands(cycle.pod.requests)[name]
        offering = why.nodes & nodes.offering.get(name, 0)
        yield Obstacle(f"offer no {name}", ~offering)
        if not offering:
            return
        if why.reason is ResourceReason.TOO_MANY_PODS:
            yield Obstacle(why.reason.predicate, offering)
            return

        def having(bits: Bits, column: Column, state: str) -> str:
            most = int(column[nodes.mask(bits)].max(initial=0))
            bound = "at most " if most and bits.bit_count() > 1 else ""
            left = f"{bound}{format_units(name, most)} {name} {state}"
            return f"have {left}, against a request of {format_units(name, amount)}"

        small = offering & from_mask(nodes.allocatable[name] < amount)
        yield Obstacle(having(small, nodes.allocatable[name], "allocatable"), small)
        full, free = offering & ~small, cycle.state(NodeResourcesFit)[name]
        yield Obstacle(having(full, free, "free"), full, _holders(cycle.scenario, name, full))

    def diagnose(self, shortage: Shortage, cycle: CycleState) -> Diagnosis:
        nodes, wanted = cycle.scenario.fleet.nodes, demands(cycle.pod.requests)
        eligible, emptied = nodes.mask(cycle.eligible), cycle.scenario.others_leave
        free = {name: column[eligible] for name, column in cycle.state(NodeResourcesFit).items()}
        fits = {name: np.clip(free[name] // amount, 0, UNLIMITED) for name, amount in wanted.items()}
        name = min(fits, key=lambda name: int(fits[name].sum()))
        if not cycle.eligible & nodes.offering.get(name, 0):
            detail = f"no node that meets the pod's node rules offers {name}"
            return Diagnosis([detail], [f"add a node with {name} that meets them"], self.field, RuleId.NO_ELIGIBLE_NODE)
        needs = "each pod needs " + ("a pod slot" if name == "pods" else f"{format_units(name, wanted[name])} {name}")
        state, largest = "allocatable" if emptied else "free", format_units(name, int(free[name].max(initial=0)))
        if fits[name].any():
            room = counted(int(np.min(list(fits.values()), axis=0).sum()), "pod")
            return Diagnosis(
                [f"{needs}; what is {state} on the eligible nodes holds {room}"], [f"add nodes with {name}"]
            )
        if not (large := cycle.eligible & from_mask(nodes.allocatable[name] >= wanted[name])):
            detail = f"{needs}; the most that an eligible node has {state} is {largest}"
            return Diagnosis([detail], ["lower the request, or add a node that is large enough"], self.field)
        if emptied:
            detail = f"{needs}; DaemonSet and static pods, which never leave, leave at most {largest}"
            return Diagnosis([detail], ["lower the request, or that of the DaemonSets on those nodes"], self.field)
        return _full(shortage, large.bit_count(), name, wanted[name])

    def distance(self, why: Rejection, cycle: CycleState) -> float | np.ndarray:
        name = why.subject
        amount = demands(cycle.pod.requests)[name]
        missing: np.ndarray = np.clip(1 - cycle.state(NodeResourcesFit)[name] / amount, 0, 1)
        small = cycle.scenario.fleet.nodes.allocatable.get(name, 0) < amount
        distance: np.ndarray = 1 + missing / 2 + _TOO_SMALL * small
        return distance


def _offered(at: Scenario, pod: PodShape, name: str) -> Column:
    nodes = at.fleet.nodes
    if pod.node_name and "/" in name and (node := nodes.get(pod.node_name)) and name not in node.allocatable:
        return np.full(nodes.size, LARGEST_AMOUNT)  # the kubelet skips a resource that it does not list
    column = (nodes.potential if at.nodes_recover else nodes.allocatable).get(name)
    column = np.zeros(nodes.size, np.int64) if column is None else column
    if at.nodes_recover and (starting := nodes.awaiting(name) & ~nodes.offering.get(name, 0)):
        return np.where(nodes.mask(starting) & (column == 0), LARGEST_AMOUNT, column)
    return column


def _holders(at: Scenario, resource: str, among: Bits) -> tuple[str, ...]:
    """Names the pods that take most of a resource on the first few of these nodes."""
    pods, gone = at.fleet.pods, set(at.without)
    homes = islice(at.fleet.nodes.each(among), MOST_NAMED)
    there = pods.each(slot for node in homes for slot in pods.on_node(node.name) if slot not in gone)
    holding = (pod for pod in there if pod.requests.get(resource))
    largest = nsmallest(MOST_NAMED, holding, lambda pod: (-pod.requests[resource], pod.namespace, pod.name))
    return tuple(f"{pod.namespace}/{pod.name}" for pod in largest)


def _full(shortage: Shortage, nodes: int, resource: str, amount: int) -> Diagnosis:
    """Says that the nodes are large enough, and taken."""
    is_gpu = shortage.is_gpu(resource)
    if resource == "pods" or (is_gpu and amount == 1):
        lack = f"no free {'GPU' if is_gpu else 'pod slot'}"
    else:
        lack = f"less than {format_units(resource, amount)} {resource} free"
    detail = f"all {nodes} suitable nodes have {lack}" if nodes > 1 else f"the one suitable node has {lack}"
    hint = "wait for other pods to leave, or add such nodes" + (
        ", or give the profile a fallback" * (is_gpu and bool(shortage.profile) and not shortage.has_fallback)
    )
    return Diagnosis([detail], [hint])


def large_enough(filtered: CycleState) -> Bits:
    nodes, large = filtered.scenario.fleet.nodes, -1
    for name, amount in demands(filtered.pod.requests).items():
        large &= (from_mask(nodes.potential[name] >= amount) if name in nodes.potential else 0) | nodes.awaiting(name)
    return large
