"""Required affinity and anti-affinity between pods."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Column, Mask
from deskfit.fleet.fleet import Fleet
from deskfit.fleet.pod_groups import Charge, free_of_charge
from deskfit.fleet.pods import as_column
from deskfit.model.affinity import PodTerm
from deskfit.model.fields import Labels
from deskfit.model.findings import RuleId
from deskfit.model.names import REQUIRED
from deskfit.model.pods import PodShape
from deskfit.model.selectors import matches
from deskfit.model.wording import counted, listed
from deskfit.scheduler.framework import (
    AffinityDomain,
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
from deskfit.scheduler.scenario import NOTHING, Scenario
from deskfit.solver.problem import UNLIMITED, AntiAffinity, SelfAffinity

_CLOSED = "are closed by anti-affinity with other pods"


class AntiAffinityMatch(NamedTuple):
    """Nodes that anti-affinity closes, and the pods that close them."""

    key: str
    nodes: Bits
    pods: Column


class AffinityReason(Reason):
    """Why pod affinity or anti-affinity refuses a node. The subject of the last two is an AntiAffinityMatch."""

    NO_TARGET = (
        "node(s) didn't match pod affinity rules",
        "are not beside a pod that the affinity asks for",
        RuleId.AFFINITY_UNSATISFIED,
        Blame.AFFINITY,
    )
    AVOIDS = "node(s) didn't match pod anti-affinity rules", _CLOSED, RuleId.BLOCKED_BY_PODS, Blame.OTHER_PODS
    REPELLED = (
        "node(s) didn't satisfy existing pods anti-affinity rules",
        _CLOSED,
        RuleId.BLOCKED_BY_PODS,
        Blame.OTHER_PODS,
    )


class InterPodAffinity(FilterPlugin[None]):
    reads = ("Node", "Pod", "Namespace")
    field = ("affinity",)

    def filter(self, pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
        alternatives = _alternatives(at, pod) if pod.affinity else []
        rejections = [Rejection(AffinityReason.NO_TARGET, at.nodes & ~widest.nodes) for widest in alternatives[:1]]
        rejections += [Rejection(AffinityReason.AVOIDS, match.nodes, match) for match in _avoided(at, pod)]
        rejections += [Rejection(AffinityReason.REPELLED, match.nodes, match) for match in _repelling(at, pod)]
        constraints = tuple([anti_affinity_over(at.fleet, key) for key in _self_repelling_keys(at.fleet, pod)])
        return FilterResult(tuple(rejections), constraints=constraints, alternatives=tuple(alternatives))

    def on_new_node(self, node: NodeTemplate, cycle: CycleState) -> int:
        return UNLIMITED if all(node.has(term.key) for term in cycle.pod.affinity) else 0

    def describe(self, why: Rejection, cycle: CycleState) -> Iterable[Obstacle]:
        if why.reason is AffinityReason.NO_TARGET:
            terms = cycle.pod.affinity
            keys = " and ".join(dict.fromkeys(term.key for term in terms))
            wanted = listed({str(rule) for term in terms for rule in term.selector or ()}, 4) or "the affinity"
            homes = listed({name for term in terms for name in term.namespaces}, 3)
            scope = f" in namespace {homes}" if all(term.namespace_selector is None for term in terms) else ""
            return [Obstacle(f"are in no {keys} with a pod{scope} that matches {wanted}", why.nodes)]
        key, _, pods = why.subject
        which = (
            "that this one must avoid" if why.reason is AffinityReason.AVOIDS else "whose anti-affinity repels this one"
        )
        return [
            Obstacle(f"are in a {key} with a pod {which}", why.nodes, cycle.scenario.names_near(pods, why.nodes, key))
        ]

    def diagnose(self, shortage: Shortage, cycle: CycleState) -> Diagnosis:
        reasons = {why.reason for why in shortage.rejections}
        if AffinityReason.NO_TARGET in reasons or shortage.problem.self_affinity:
            return _no_target(cycle)
        return _blocked(shortage, cycle) if reasons else _too_few_domains(shortage, cycle)


def _everywhere(term: PodTerm) -> bool:
    # In the incoming pod's own terms, Kubernetes 1.34 takes a namespaceSelector that no labels satisfy for "all".
    return matches(term.namespace_selector, {})


def selects(fleet: Fleet, term: PodTerm, namespace: str, labels: Labels) -> bool:
    """Tells whether a term of the incoming pod selects a pod with these labels."""
    if _everywhere(term):
        return matches(term.selector, labels)
    return term.selects(namespace, fleet.namespace_labels(namespace), labels)


def selected_pods(fleet: Fleet, term: PodTerm, charge: Charge = free_of_charge) -> Column:
    if _everywhere(term):
        return fleet.pods.selected(term.selector, None, charge)
    chosen = fleet.namespaces_matching(term.namespace_selector, charge) if term.namespace_selector else []
    return fleet.pods.selected(term.selector, [*term.namespaces, *chosen], charge)


def _avoided(scenario: Scenario, pod: PodShape) -> list[AntiAffinityMatch]:
    """Finds the nodes that the pod's own anti-affinity closes."""
    if scenario.others_leave and not scenario.staying:
        return []
    # One match for each key that nodes have, since a match can hold every pod and a Pod can have hundreds of terms.
    by_key: dict[str, list[PodTerm]] = {}
    for term in pod.anti_affinity:
        if term.key in scenario.fleet.nodes.having:
            by_key.setdefault(term.key, []).append(term)
    found = [(key, scenario.split(_selected_by_any(scenario, terms))[0]) for key, terms in by_key.items()]
    return [AntiAffinityMatch(key, scenario.around(pods, key), pods) for key, pods in found if len(pods)]


def _selected_by_any(scenario: Scenario, terms: list[PodTerm]) -> Column:
    fleet, charge = scenario.fleet, scenario.budget.charge
    if len(terms) == 1:
        return selected_pods(fleet, terms[0], charge)
    selected = np.zeros(len(fleet.pods.node_of), np.bool_)
    for term in terms:
        selected[selected_pods(fleet, term, charge)] = True
    return np.flatnonzero(selected)


def _repelling(scenario: Scenario, pod: PodShape) -> list[AntiAffinityMatch]:
    """Finds the nodes that the anti-affinity of existing pods closes to this pod."""
    if scenario.others_leave and not scenario.staying:
        return []
    holders: dict[str, set[int]] = {}
    fleet = scenario.fleet
    for term, slots in fleet.pods.anti_affinity_index.against(
        pod.namespace, fleet.namespace_labels(pod.namespace), pod.labels, scenario.budget.charge
    ):
        holders.setdefault(term.key, set()).update(slots)
    found = [(key, scenario.split(as_column(slots))[0]) for key, slots in holders.items()]
    return [AntiAffinityMatch(key, scenario.around(pods, key), pods) for key, pods in found if len(pods)]


def anti_affinity_over(fleet: Fleet, key: str) -> AntiAffinity:
    return AntiAffinity(key, fleet.nodes.domains(key).codes, fleet.nodes.is_per_node(key))


def _self_repelling_keys(fleet: Fleet, pod: PodShape) -> list[str]:
    """Lists the topology keys on which the replicas repel each other.

    Terms are taken as written: where Kubernetes releases differ, that denies less.
    """
    here = fleet.namespace_labels(pod.namespace)
    return list(dict.fromkeys(term.key for term in pod.anti_affinity if term.selects(pod.namespace, here, pod.labels)))


def is_own_target(fleet: Fleet, pod: PodShape) -> bool:
    return all(selects(fleet, term, pod.namespace, pod.labels) for term in pod.affinity)


def _alternatives(scenario: Scenario, pod: PodShape) -> list[AffinityDomain]:
    """Lists the ways in which required pod affinity can be met; exactly one if nothing is relaxed."""
    fleet, keys = scenario.fleet, list(dict.fromkeys(term.key for term in pod.affinity))
    labelled = reduce(int.__and__, (fleet.nodes.having.get(key, 0) for key in keys), scenario.nodes)
    if scenario.targets_arrive and not _wants_only_siblings(fleet, pod):
        return [AffinityDomain(labelled)]
    # A pod is a target only if it matches every term.
    sure, maybe = scenario.split(
        reduce(np.intersect1d, (selected_pods(fleet, term, scenario.budget.charge) for term in pod.affinity))
    )
    targets = np.concatenate([sure, maybe]) if len(maybe) else sure
    beside = AffinityDomain(reduce(int.__and__, (scenario.around(targets, key) for key in keys), labelled))
    if not is_own_target(fleet, pod) or any(scenario.around(sure, key) for key in keys):
        return [beside]
    # With no target anywhere, the first pod of a group that attracts itself may go to any node.
    first = AffinityDomain(labelled, tuple(SelfAffinity(key, fleet.nodes.domains(key).codes) for key in keys))
    return [first, beside] if maybe is not NOTHING and beside.nodes else [first]


def _wants_only_siblings(fleet: Fleet, pod: PodShape) -> bool:
    """Tells whether every possible target matches the workload's own selector, so that no other pod can be one."""
    asked = {requirement for term in pod.affinity for requirement in term.selector or ()}
    at_home = any(term.namespaces == (pod.namespace,) and term.namespace_selector is None for term in pod.affinity)
    return bool(pod.siblings) and at_home and asked.issuperset(pod.siblings or ()) and is_own_target(fleet, pod)


def _no_target(cycle: CycleState) -> Diagnosis:
    terms, widest = cycle.pod.affinity, cycle.results[InterPodAffinity].alternatives[0]
    keys = " and ".join(dict.fromkeys(term.key for term in terms))
    if widest.self_affinity:
        detail = f"all replicas must follow the first into one {keys}, and none has room for them all"
    elif cycle.scenario.targets_arrive or widest.nodes:
        detail = f"too few eligible nodes share a {keys} with the pods that the affinity asks for"
    elif len(terms) > 1:
        detail = f"no running pod matches all {len(terms)} affinity terms; one pod has to meet them all"
    else:
        scope = "" if terms[0].namespaces != (cycle.pod.namespace,) else " in this namespace"
        detail = f"no running pod{scope} matches {listed(map(str, terms[0].selector or ())) or 'the affinity term'}"
    return Diagnosis([detail], [], ("affinity", "podAffinity", REQUIRED), RuleId.AFFINITY_UNSATISFIED)


def _blocked(shortage: Shortage, cycle: CycleState) -> Diagnosis:
    details = []
    pods, namespace = cycle.scenario.fleet.pods, cycle.pod.namespace
    for whose, reason in (("the pod's", AffinityReason.AVOIDS), ("their", AffinityReason.REPELLED)):
        for key, nodes, slots in [why.subject for why in cycle.rejections if why.reason is reason][:3]:
            if closed := (nodes & cycle.eligible).bit_count():
                # Pods of other namespaces are counted, never named.
                names = listed((pod.name for pod in pods.each(slots[:50].tolist()) if pod.namespace == namespace), 3)
                blockers = counted(len(slots), "running pod") + (f" ({names})" if names and shortage.names_pods else "")
                details.append(f"{blockers}: {whose} anti-affinity on {key} closes {counted(closed, 'eligible node')}")
    return Diagnosis(details, [], ("affinity", "podAntiAffinity", REQUIRED) if shortage.written.anti_affinity else None)


def _too_few_domains(shortage: Shortage, cycle: CycleState) -> Diagnosis:
    rules, details = shortage.problem.anti_affinity, []
    for rule in rules[:4]:
        is_written = not shortage.profile or any(term.key == rule.key for term in shortage.written.anti_affinity)
        source = "required anti-affinity" if is_written else f"profile {shortage.profile}"
        spanned = _spanned(cycle, rule, shortage.problem.room > 0)
        details.append(f"{source} keeps one replica per {rule.key}; eligible nodes span {spanned}")
    if len(rules) > 1:
        details.append("each replica needs a domain of its own under every one of these keys")
    keys = " and ".join(rule.key for rule in rules[:4])
    return Diagnosis(details, [f"add an eligible node in another {keys}"], rule=RuleId.TOO_FEW_DOMAINS)


def _spanned(cycle: CycleState, rule: AntiAffinity, usable: Mask) -> str:
    names = cycle.scenario.fleet.nodes.domains(rule.key).names
    codes = np.flatnonzero(np.bincount(rule.codes[usable] + 1)[1:])
    noun = {"zone": "zone", "region": "region", "hostname": "host"}.get(rule.key.rpartition("/")[2], "domain")
    return f"{counted(len(codes), noun)} ({listed(names[code] for code in codes[:20])})"
