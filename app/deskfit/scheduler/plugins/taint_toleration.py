"""Taints that the pod does not tolerate. One that a controller lifts again never makes a workload impossible."""

from collections.abc import Iterable, Mapping

from deskfit.fleet.bits import Bits
from deskfit.model.findings import RuleId
from deskfit.model.nodes import Taint, tolerated
from deskfit.model.pods import PodShape
from deskfit.model.wording import listed
from deskfit.scheduler.framework import (
    UNAVAILABLE,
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
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.problem import UNLIMITED

_MESSAGE = "node(s) had untolerated taint(s)"


class TaintReason(Reason):
    LASTING = _MESSAGE, "have the taint {}", RuleId.UNTOLERATED_TAINT, Blame.TAINTS
    PASSING = _MESSAGE, "have the passing taint {.key}", RuleId.NODE_UNAVAILABLE, Blame.UNAVAILABLE


def untolerated(taints: Mapping[Taint, Bits], pod: PodShape) -> dict[Taint, Bits]:
    """Returns the taints that bar the pod. With nodeName it skips the scheduler, and only NoExecute counts."""
    effects = ("NoExecute",) if pod.node_name else ("NoSchedule", "NoExecute")
    return {
        taint: bits
        for taint, bits in taints.items()
        if taint.effect in effects and not tolerated(taint, pod.tolerations)
    }


class TaintToleration(FilterPlugin[dict[Taint, Bits]]):
    field = ("tolerations",)
    kubelet_checks = True

    def filter(self, pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
        taints = untolerated(at.taints, pod)
        rejections = []
        for taint, bits in taints.items():
            if not at.passes(taint):
                rejections.append(Rejection(TaintReason.LASTING, bits, taint))
            elif not at.nodes_recover:
                rejections.append(Rejection(TaintReason.PASSING, bits, taint))
        return FilterResult(tuple(rejections), state=taints)

    def on_new_node(self, node: NodeTemplate, cycle: CycleState) -> int:
        at = cycle.scenario
        if at.fleet.nodes.matching(node.pool.members) & cycle.attracted & ~cycle.tainted:
            return UNLIMITED  # a present member outranks the declaration
        declared = untolerated(dict.fromkeys(node.pool.taints, 0), cycle.pod)
        return UNLIMITED if all(map(at.passes, declared)) else 0

    def describe(self, why: Rejection, cycle: CycleState) -> Iterable[Obstacle]:
        passing = "passing " if why.reason is TaintReason.PASSING else ""
        return [Obstacle(f"have the {passing}taint {why.subject}", why.nodes)]

    def diagnose(self, shortage: Shortage, cycle: CycleState) -> Diagnosis:
        if shortage.rejections[0].reason is TaintReason.PASSING:
            return Diagnosis([UNAVAILABLE], [])
        taints: list[Taint] = [one.subject for one in shortage.rejections if one.nodes & cycle.attracted]
        details = [f"the pod does not tolerate {listed(map(str, taints), 3)}"]
        for taint in taints[:3]:
            for toleration in cycle.pod.tolerations:
                if toleration.key == taint.key:
                    field = "effect" if toleration.effect not in ("", taint.effect) else "value"
                    details.append(f"its toleration for {taint.key} has the {field} {getattr(toleration, field)!r}")
        return Diagnosis(details, [], self.field)
