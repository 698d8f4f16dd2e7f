"""The fleet plus assumptions: the cluster as it is, or as it could become."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from heapq import nsmallest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deskfit.context import Context
from deskfit.fleet.bits import Bits, Column, from_mask
from deskfit.fleet.fleet import Fleet
from deskfit.fleet.nodes import LARGEST_AMOUNT
from deskfit.fleet.pods import as_column
from deskfit.model.kinds import AnyKind
from deskfit.model.lazy import lazy
from deskfit.model.nodes import CORDON, Node, Taint
from deskfit.model.pod_info import PodInfo
from deskfit.solver.budget import StepBudget

NOTHING: Column = np.zeros(0, np.int64)


MOST_NAMED = 10
Stored = tuple[AnyKind, str, str, Any]  # a record of the fleet, after its kind, namespace and name


@dataclass(frozen=True)
class Scenario:
    """A fleet under assumptions. It never writes to the fleet. Pods and nodes are given by their slots."""

    fleet: Fleet
    without: Collection[int] = ()  # pods that do not count: the workload's own
    passing_taints: tuple[str, ...] = ()  # keys, besides the well-known ones
    lost: Bits = 0  # nodes that are gone for good, with their pods
    cordoned: Bits = 0  # nodes taken as cordoned, besides those that really are
    budget: StepBudget = field(default_factory=StepBudget, compare=False)

    # The rest only open possibilities, so counts made under them are upper bounds.
    lingering: Collection[int] = ()  # those of `without` that may stay for as long as they help
    nodes_recover: bool = False  # cordons and passing taints lift, drivers start, vanished nodes return
    others_leave: bool = False  # any pod may leave but the `staying`, and DaemonSet and static pods
    staying: Collection[int] = ()
    evict_below: int | None = None  # pods of a lower priority may leave
    targets_arrive: bool = False  # what pod affinity asks for may arrive anywhere

    @classmethod
    def of(cls, context: Context, without: Collection[int] = ()) -> "Scenario":
        """Returns the cluster as it is, but for the pods in these slots."""
        return cls(context.fleet, without, context.settings.passing_taints, budget=context.budget)

    def assume(
        self,
        *,
        pods: Collection[PodInfo] = (),
        nodes: Collection[Node] = (),
        records: Collection[Stored] = (),
        gone: Collection[PodInfo | Node] = (),
    ) -> "Scenario":
        """Returns the scenario with some objects gone and others put, in a copy of the fleet that keeps every slot."""
        if not (pods or nodes or records or gone):
            return self
        fleet = self.fleet.copy(share_indexes=not (pods or nodes or gone))
        for one in gone:
            if isinstance(one, PodInfo):
                fleet.pods.remove(one.namespace, one.name)
            else:
                fleet.nodes.remove(one.name)
        for node in nodes:
            fleet.nodes.put(node)
        for pod in pods:
            fleet.pods.put(pod)
        for record in records:
            fleet.put_record(*record)
        return replace(self, fleet=fleet)

    def at_best(self) -> "Scenario":
        """Returns the best case: all that could change without a change to the manifest, except that pools grow."""
        return replace(self, nodes_recover=True, others_leave=True, targets_arrive=True)

    @lazy
    def nodes(self) -> Bits:
        nodes = self.fleet.nodes.known if self.nodes_recover else self.fleet.nodes.present
        return nodes & ~self.lost if self.lost else nodes

    @property
    def taints(self) -> Mapping[Taint, Bits]:
        """The nodes under each taint. Nodes taken as cordoned get the taint that a controller would give them."""
        taints = self.fleet.nodes.taints
        return {**taints, CORDON: taints.get(CORDON, 0) | self.cordoned} if self.cordoned else taints

    def used(self, resource: str) -> Column:
        """Returns what the pods that are sure to stay request on each node. Do not write to it."""
        nodes, pods = self.fleet.nodes, self.fleet.pods
        total = pods.used(resource, from_priority=self.evict_below, daemons=self.others_leave)
        if not self.without and not self.staying:
            return total

        def is_counted(pod: PodInfo) -> bool:
            return not self.may_evict(pod) and (pod.owner.is_per_node or not self.others_leave)

        changes = [(pod, -1) for pod in pods.each(self.without) if is_counted(pod)]
        if self.others_leave:
            changes += [(pod, 1) for pod in pods.each(self.staying) if not is_counted(pod)]
        total = total.copy() if changes else total
        for pod, sign in changes:
            if pod.node:
                amount = 1 if resource == "pods" else min(pod.requests.get(resource, 0), LARGEST_AMOUNT)
                total[nodes.slot_of[pod.node]] += sign * amount
        return total

    def may_evict(self, pod: PodInfo) -> bool:
        return self.evict_below is not None and pod.priority < self.evict_below

    def passes(self, taint: Taint) -> bool:
        if taint.passing or taint.key in self.passing_taints:
            return True
        return any(taint in pool.startup_taints for pool in self.fleet.pools.values())

    @lazy
    def _without(self) -> NDArray[np.bool_]:
        """A mask over the pods' slots."""
        mask = np.zeros(len(self.fleet.pods.node_of), np.bool_)
        mask[as_column(self.without)] = True
        return mask

    def split(self, pods: Column) -> tuple[Column, Column]:
        """Splits pods into those that surely hold a node, and those that may stay or leave."""
        if not len(pods):
            return NOTHING, NOTHING
        index, nodes = self.fleet.pods, self.fleet.nodes
        self.budget.charge(5 + (nodes.size + len(pods)) // 500)
        homes = index.node_of[pods]
        pods = pods[(homes >= 0) & nodes.mask(nodes.present & ~self.lost)[homes]]
        lingering = pods[np.isin(pods, as_column(self.lingering))] if self.lingering else NOTHING
        if self.without:
            pods = pods[~self._without[pods]]
        if self.others_leave:
            sure = np.isin(pods, as_column(self.staying)) if self.staying else np.zeros(len(pods), np.bool_)
        elif self.evict_below is not None:
            sure = index.priority[pods] >= self.evict_below
        else:
            return pods, lingering
        return pods[sure], np.concatenate([pods[~sure], lingering])

    def around(self, pods: Column, key: str) -> Bits:
        """Returns the nodes that share a domain with one of these pods."""
        if not len(pods):
            return 0
        domains = self.fleet.nodes.domains(key)
        marked = np.zeros(len(domains.names) + 1, np.bool_)
        marked[domains.codes[self.fleet.pods.node_of[pods]]] = True
        marked[-1] = False
        return from_mask(marked[domains.codes])

    def under(self, pods: Column) -> Bits:
        """Returns the nodes that these pods are on."""
        mask = np.zeros(self.fleet.nodes.size, np.bool_)
        mask[self.fleet.pods.node_of[pods]] = True
        return from_mask(mask)

    def names_near(self, pods: Column, among: Bits, key: str | None = None) -> tuple[str, ...]:
        """Names a few of the pods that are on one of these nodes or, with a key, in a domain of one."""
        nodes, index = self.fleet.nodes, self.fleet.pods
        codes = nodes.domains(key).codes if key else np.arange(nodes.size)
        reached = codes[nodes.mask(among & nodes.known)]
        close = pods[np.isin(codes[index.node_of[pods]], reached[reached >= 0])]
        first = nsmallest(MOST_NAMED, index.each(close.tolist()), lambda pod: (pod.namespace, pod.name))
        return tuple(f"{pod.namespace}/{pod.name}" for pod in first)
