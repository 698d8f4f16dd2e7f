"""Cordoned nodes."""

from deskfit.model.findings import RuleId
from deskfit.model.nodes import CORDON, tolerated
from deskfit.model.pods import PodShape
from deskfit.scheduler.framework import (
    PASSES,
    UNAVAILABLE,
    Blame,
    CycleState,
    Diagnosis,
    FilterPlugin,
    FilterResult,
    Reason,
    Rejection,
    Shortage,
)
from deskfit.scheduler.scenario import Scenario


class CordonReason(Reason):
    CORDONED = "node(s) were unschedulable", "are cordoned", RuleId.NODE_UNAVAILABLE, Blame.UNAVAILABLE


class NodeUnschedulable(FilterPlugin[None]):
    def filter(self, pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
        cordoned = at.fleet.nodes.cordoned | at.cordoned
        if not cordoned or at.nodes_recover or tolerated(CORDON, pod.tolerations):
            return PASSES
        return FilterResult((Rejection(CordonReason.CORDONED, cordoned),))

    def diagnose(self, shortage: Shortage, cycle: CycleState) -> Diagnosis:
        return Diagnosis([UNAVAILABLE], [])
