"""How many volumes a node can have attached: a limit for each CSI driver, in the node's CSINode."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Column, from_mask
from deskfit.fleet.fleet import Fleet
from deskfit.fleet.pods import as_column
from deskfit.model import kinds
from deskfit.model.findings import RuleId
from deskfit.model.pods import PodShape
from deskfit.model.wording import listed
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
    Supply,
)
from deskfit.scheduler.plugins.node_resources_fit import NodeResourcesFit
from deskfit.scheduler.scenario import Scenario
from deskfit.scheduler.volume_indexes import attach_limits
from deskfit.scheduler.volumes import driver_of, has_volumes, private_claims
from deskfit.solver.problem import UNLIMITED


class LimitReason(Reason):
    TOO_MANY_VOLUMES = (
        "node(s) exceed max volume count",
        "can attach no more volumes of {}",
        RuleId.VOLUME_CONFLICT,
        Blame.OTHER_PODS,
    )


class Attachments(NamedTuple):
    """A pod's volumes of one driver."""

    driver: str
    shared: frozenset[str]  # claims that a node attaches once for all replicas
    private: int  # volumes for each replica


class NodeVolumeLimits(FilterPlugin[list[Attachments]]):
    reads = ("CSINode", "PersistentVolumeClaim", "PersistentVolume", "StorageClass", "Pod")
    field = ("volumes",)
    capacity_rule = RuleId.VOLUME_CONFLICT

    def filter(self, pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
        if not has_volumes(pod) or not at.fleet.store(kinds.CSI_NODE) or not (demands := _demands(at.fleet, pod)):
            return PASSES
        limits = attach_limits(at.fleet)
        demands = [demand for demand in demands if demand.driver in limits]
        if not demands:
            return PASSES
        room = cycle.results[NodeResourcesFit].capacity
        assert room is not None
        rejections, capacities, free = [], [], []
        for demand in demands:
            left, spare = _slots(at, pod.namespace, demand, limits[demand.driver], room)
            fits = spare // demand.private if demand.private else np.where(spare >= 0, UNLIMITED, 0)
            capacities.append(np.clip(fits, 0, UNLIMITED))
            free.append(np.maximum(left, 0))
            if full := from_mask(fits <= 0) & at.nodes:
                rejections.append(Rejection(LimitReason.TOO_MANY_VOLUMES, full, demand.driver))
        least = min(demand.private for demand in demands)
        supply = Supply(np.minimum.reduce(free), least, max(len(one.shared) + one.private for one in demands))
        return FilterResult(tuple(rejections), np.minimum.reduce(capacities), supply=supply, state=demands)

    def describe(self, why: Rejection, cycle: CycleState) -> Iterable[Obstacle]:
        fleet = cycle.scenario.fleet
        most = int(attach_limits(fleet)[why.subject][fleet.nodes.mask(why.nodes)].max(initial=0))
        return [Obstacle(f"can attach no more volumes of {why.subject} (the limit is {most})", why.nodes)]

    def diagnose(self, shortage: Shortage, cycle: CycleState) -> Diagnosis:
        drivers = listed(demand.driver for demand in cycle.state(NodeVolumeLimits))
        detail = f"the eligible nodes are at or near their limit on attached volumes of {drivers}"
        return Diagnosis([detail], ["use fewer volumes for each pod, or add nodes"], self.field)


def _demands(fleet: Fleet, pod: PodShape) -> list[Attachments]:
    own, claims = private_claims(fleet, pod), fleet.claims.get(pod.namespace, {})
    private = Counter(driver_of(fleet, claim) for claim in own.values())
    shared: dict[str, set[str]] = {}
    for name in pod.claims:
        if name in claims and name not in own:
            shared.setdefault(driver_of(fleet, claims[name]), set()).add(name)
    return [
        Attachments(driver, frozenset(shared.get(driver, ())), private[driver])
        for driver in sorted({*private, *shared})
    ]


def _slots(at: Scenario, namespace: str, demand: Attachments, limits: Column, room: Column) -> tuple[Column, Column]:
    """Returns the attachments that each node has left: now, and once the shared claims are attached too.

    Volumes are told apart only on nodes where it matters. Elsewhere every mounted claim is taken to use one up.
    """
    fleet = at.fleet
    left = limits - fleet.pods.mounts()
    spare = left - len(demand.shared)
    tight = at.nodes & from_mask(spare < demand.private * np.maximum(room, 1))
    if not tight:
        return left, spare
    attached: dict[int, set[tuple[str, str]]] = {
        fleet.nodes.slot_of[node.name]: set() for node in fleet.nodes.each(tight)
    }
    for slot, claim in _attached_claims(at, tight, demand.driver):
        attached[slot].add(claim)
    shared = {(namespace, name) for name in demand.shared}
    for slot, claims in attached.items():
        left[slot] = limits[slot] - len(claims)
        new = len(shared - claims)
        # A pod that needs no new attachment passes even on a node that is over its limit.
        spare[slot] = left[slot] - new if new or demand.private else 0
    return left, spare


def _attached_claims(at: Scenario, among: int, driver: str) -> Iterator[tuple[int, tuple[str, str]]]:
    """Yields each claim of this driver that pods mount on these nodes, after the slot of its node."""
    fleet, pods = at.fleet, at.fleet.pods
    there = as_column([slot for node in fleet.nodes.each(among) for slot in pods.on_node(node.name)])
    at.budget.begin()
    at.budget.spend(among.bit_count() + len(there) // 4)  # only so that an impatient budget can give up here
    for pod in pods.each(at.split(there)[0].tolist()):
        claims = fleet.claims.get(pod.namespace, {}) if pod.claims else {}
        for name in pod.claims:
            if name in claims and driver_of(fleet, claims[name]) == driver:
                yield fleet.nodes.slot_of[pod.node], (pod.namespace, name)
