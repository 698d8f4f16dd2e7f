"""The pod's node rules: nodeName, the node selector and the required node affinity."""

from collections.abc import Iterator

from deskfit.fleet.bits import Bits
from deskfit.fleet.nodes import NodeIndex
from deskfit.model.findings import RuleId
from deskfit.model.nodes import Node
from deskfit.model.pods import PodShape
from deskfit.model.selectors import NodeTerm, Requirement
from deskfit.model.wording import listed
from deskfit.scheduler.framework import Blame, CycleState, FilterPlugin, FilterResult, Obstacle, Reason, Rejection
from deskfit.scheduler.node_template import NodeTemplate
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.problem import UNLIMITED

_MOST_SUMMARIZED = 32
_MOST_DESCRIBED = 7


class NodeRuleReason(Reason):
    UNMATCHED = (
        "node(s) didn't match Pod's node affinity/selector",
        "do not meet the node affinity",
        RuleId.NO_ELIGIBLE_NODE,
        Blame.NODE_RULES,
    )


def attracted(nodes: NodeIndex, pod: PodShape, *, assume_ready: bool = False) -> Bits:
    bits = nodes.matching_any(pod.node_terms, assume_ready=assume_ready)
    if pod.node_selector:
        bits &= nodes.matching(pod.node_selector, assume_ready=assume_ready)
    return bits & nodes.named(pod.node_name) if pod.node_name else bits


def named_nodes(nodes: NodeIndex, pod: PodShape) -> Bits | None:
    """Returns the nodes that the terms name, or None unless every term does. The scheduler tries no others."""
    terms = pod.node_terms or ()
    if terms and all(any(rule.operator == "In" for rule in term.names) for term in terms):
        return nodes.matching_any(tuple(term._replace(labels=()) for term in terms))
    return None


def breaks_scoring(pod: PodShape) -> bool:
    """Tells whether a preferred term is unparsable, which fails every cycle that has more than one node to score."""
    return not pod.node_name and any(rule.broken for _, term in pod.preferred_nodes for rule in term.labels)


class NodeAffinity(FilterPlugin[None]):
    kubelet_checks = True

    def filter(self, pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
        met = attracted(at.fleet.nodes, pod, assume_ready=at.nodes_recover)
        return FilterResult((Rejection(NodeRuleReason.UNMATCHED, at.nodes & ~met),))

    def on_new_node(self, node: NodeTemplate, cycle: CycleState) -> int:
        nodes, pod = cycle.scenario.fleet.nodes, cycle.pod
        seen = nodes if nodes.matching(node.pool.members) & cycle.attracted else None
        return UNLIMITED if not pod.node_name and node.could_meet(pod.node_selector, pod.node_terms, seen) else 0

    def summarize(self, why: Rejection, cycle: CycleState) -> Iterator[Obstacle]:
        nodes, pod = cycle.scenario.fleet.nodes, cycle.pod
        first, *others = pod.node_terms or (NodeTerm(()),)
        in_every_term = [rule for rule in first.labels[:_MOST_SUMMARIZED] if all(rule in t.labels for t in others)]
        for rule in (*pod.node_selector, *in_every_term)[:_MOST_SUMMARIZED]:
            yield Obstacle(f"do not meet {rule}", why.nodes & ~nodes.meeting(rule))
        yield Obstacle(f"are not {pod.node_name}" if pod.node_name else why.reason.predicate, why.nodes)

    def describe(self, why: Rejection, cycle: CycleState) -> Iterator[Obstacle]:
        nodes, pod, left = cycle.scenario.fleet.nodes, cycle.pod, why.nodes
        if pod.node_name:
            yield Obstacle(f"are not {pod.node_name}", ~nodes.named(pod.node_name))
            left &= nodes.named(pod.node_name)
        for rule in pod.node_selector:
            yield _unmet(nodes, rule, left & ~nodes.meeting(rule))
            left &= nodes.meeting(rule)
        terms = pod.node_terms or ()
        for _ in range(_MOST_DESCRIBED):
            if not left or not (unmet := _nearest_term(terms, next(nodes.each(left)))):
                break
            if unmet[0].key == "metadata.name":
                failing = ~nodes.matching_any((NodeTerm((), (unmet[0],)),))
            else:
                failing = ~nodes.meeting(unmet[0])
            found = _unmet(nodes, unmet[0], left & failing)
            yield found._replace(predicate=f"{found.predicate}, nor any other term") if len(terms) > 1 else found
            left &= ~failing
        yield Obstacle(why.reason.predicate, left)


def _nearest_term(terms: tuple[NodeTerm, ...], node: Node) -> list[Requirement]:
    """Returns the requirements that a node fails in the term that it comes closest to."""
    gaps = [
        [rule for rule in term.names if not rule.accepts(node.name)]
        + [rule for rule in term.labels if not rule.accepts(node.labels.get(rule.key))]
        for term in terms
    ]
    return min(filter(None, gaps), key=len, default=[])


def _unmet(nodes: NodeIndex, rule: Requirement, failing: Bits) -> Obstacle:
    seen = listed((value for value, bits in nodes.labels.get(rule.key, {}).items() if bits & failing), 3)
    found = f" (found: {seen})" if seen else "" if rule.key == "metadata.name" else " (no such label)"
    return Obstacle(f"do not meet {rule}{found}", failing)
