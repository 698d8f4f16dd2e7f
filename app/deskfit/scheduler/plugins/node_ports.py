"""Host ports. Any of them allows one replica on a node."""

from collections.abc import Iterable

import numpy as np

from deskfit.fleet.bits import Column
from deskfit.fleet.pods import as_column
from deskfit.model.findings import RuleId
from deskfit.model.pods import PodShape
from deskfit.model.resources import Port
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
)
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.problem import HOST_PORT, AntiAffinity


class PortReason(Reason):
    IN_USE = (
        "node(s) didn't have free ports for the requested pod ports",
        "have the host port in use",
        RuleId.HOST_PORT_CONFLICT,
        Blame.PORTS,
    )


class NodePorts(FilterPlugin[None]):
    reads = ("Pod",)
    capacity_rule = RuleId.HOST_PORT_CONFLICT
    kubelet_checks = True

    def filter(self, pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
        if not pod.ports:
            return PASSES
        taken = [Rejection(PortReason.IN_USE, at.under(_holders(at, port)), port) for port in dict.fromkeys(pod.ports)]
        one_each = AntiAffinity(HOST_PORT, np.arange(at.fleet.nodes.size), per_node=True)
        return FilterResult(tuple(taken), constraints=(one_each,))

    def describe(self, why: Rejection, cycle: CycleState) -> Iterable[Obstacle]:
        at, port = cycle.scenario, why.subject
        predicate = f"have host port {port.number}/{port.protocol} in use"
        return [Obstacle(predicate, why.nodes, at.names_near(_holders(at, port), why.nodes))]

    def diagnose(self, shortage: Shortage, cycle: CycleState) -> Diagnosis:
        numbers = listed(f"{port.number}/{port.protocol}" for port in cycle.pod.ports)
        hint = "drop hostPort and reach the pods through a Service"
        return Diagnosis([f"host port {numbers} allows one pod on each node"], [hint])


def _holders(at: Scenario, port: Port) -> Column:
    sure, maybe = at.split(
        as_column([slot for slots in at.fleet.pods.clashing(port, at.budget.charge) for slot in slots])
    )
    if not at.others_leave:
        return sure
    others = maybe[~np.isin(maybe, as_column(at.lingering))]
    daemons = [pod.owner.is_per_node and not at.may_evict(pod) for pod in at.fleet.pods.each(others.tolist())]
    return np.concatenate([sure, others[np.array(daemons, np.bool_)]])
