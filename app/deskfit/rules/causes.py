"""Names the rule that holds the count down, by adding the scheduler's rules one at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Mask, from_mask
from deskfit.model.fields import Path
from deskfit.model.names import REQUIRED
from deskfit.model.quantity import format_units
from deskfit.placement.assessment import Assessment
from deskfit.placement.counting import count
from deskfit.placement.problem import HOST_PORT, UNLIMITED, Apart, Problem, totals
from deskfit.placement.room import demands
from deskfit.placement.survey import Survey, union
from deskfit.rules.case import Case
from deskfit.rules.wording import counted, listed


class Cause(NamedTuple):
    rule: str
    path: Path
    details: list[str]
    hints: list[str]


def count_path(case: Case) -> Path:
    return case.subject.workload.replicas_path or case.at()


def limiting_cause(case: Case, assessment: Assessment, survey: Survey, reached: int) -> Cause:
    """The first rule with which no more than `reached` replicas fit."""
    stages = list(_stages(assessment, survey))
    rule, problem = next(
        (
            (rule, problem)
            for rule, problem in stages
            if count(problem, assessment.wanted, assessment.budget, search=False).at_most <= reached
        ),
        (None, stages[-1][1]),
    )
    if rule is None:
        # Only a search or the volumes of single replicas brought the count down.
        pinned = any(ties.places or ties.zones or ties.blocked for _, ties in assessment.ordinals)
        rule = "volume-conflict" if pinned else "spread-unsatisfiable" if problem.even else stages[-1][0]
    cause = _DESCRIBE[rule](case, survey, problem)
    return cause._replace(rule=cause.rule or rule)


def _stages(assessment: Assessment, survey: Survey) -> Iterator[tuple[str, Problem]]:
    mask = survey.world.fleet.nodes.mask
    one_each = assessment.subject.workload.like == "DaemonSet"
    plenty = 1 if one_each else UNLIMITED
    left: Bits = assessment.among
    # Nodes that are too small anyway must not hide the taint, volume or cordon that closes those which would do.
    if not one_each and left & survey.attracted & (large := _large_enough(survey)):
        left &= large
    for rule, passing in (
        ("no-eligible-node", survey.attracted),
        ("untolerated-taint", ~survey.tainted),
        ("volume-conflict", survey.near_volumes),
        ("node-unavailable", ~survey.unavailable),
        ("insufficient-resources", from_mask(survey.room > 0)),
        ("host-port-conflict", ~survey.ports_taken),
        ("spread-unsatisfiable", ~survey.unspread),
        ("affinity-unsatisfied", union([attraction.nodes for attraction in survey.attractions])),
    ):
        if rule == "no-eligible-node" or left & ~passing:
            left &= passing
            yield rule, Problem(mask(left) * plenty)
    repelled = tuple(rule for rule in survey.apart if rule.key != HOST_PORT)
    if repelled:
        yield "too-few-domains", Problem(mask(left) * plenty, repelled)
    if survey.pod.ports:
        yield "host-port-conflict", Problem(mask(left) * plenty, tuple(survey.apart))
    room = np.minimum(survey.room, plenty)
    yield "insufficient-resources", Problem(room * mask(left), tuple(survey.apart))
    if left & survey.closed:
        left &= ~survey.closed
        yield "blocked-by-pods", Problem(room * mask(left), tuple(survey.apart))
    whole = survey.problems(assessment.among)[0]
    if whole.even:
        yield "spread-unsatisfiable", Problem(room * mask(left), whole.apart, whole.even)
    if whole.together:
        yield "affinity-unsatisfied", whole._replace(room=room * mask(left))


def _large_enough(survey: Survey) -> Bits:
    nodes, large = survey.world.fleet.nodes, -1
    for name, amount in demands(survey.pod.requests).items():
        large &= (from_mask(nodes.potential[name] >= amount) if name in nodes.potential else 0) | nodes.awaiting(name)
    return large


def _no_node(case: Case, survey: Survey, _: Problem) -> Cause:
    written, nodes = case.subject.written, survey.world.fleet.nodes
    if written.node_name:
        return Cause(
            "", case.at("nodeName"), [f"node {written.node_name} is absent, or fails the pod's node rules"], []
        )
    rules = [(rule, case.at("nodeSelector", rule.key)) for rule in written.node_selector]
    for term, at in case.required_node_terms():
        rules += [(rule, (*at, "matchExpressions", index)) for index, rule in enumerate(term.labels)]
    for rule, at in rules:
        if not nodes.meeting(rule):
            values = nodes.labels.get(rule.key)
            seen = f"the nodes have {listed(values)}" if values else "no node has that label"
            return Cause("", at, [f"no node meets {rule}; {seen}"], [])
    if case.subject.workload.like == "DaemonSet":
        detail = (
            "the DaemonSet makes a pod for every node that its template allows, even where the profile rules it out"
        )
        return Cause("", case.at(), [detail], [])
    if case.profile and (not rules or nodes.matching(written.node_selector) & nodes.matching_any(written.node_terms)):
        path = (*case.subject.workload.template_path, "metadata", "labels", "deskfit.io/profile")
        detail = f"no node meets profile {case.profile.name}" + (" and the pod's own node rules" if rules else "")
        return Cause("", path, [detail], ["add such nodes, or declare their pool as a DesktopPool"])
    if not rules and not written.node_terms:
        return Cause("", case.at(), ["the cluster has no node"], [])
    return Cause(
        "", case.terms_path if written.node_terms else case.at("nodeSelector"), ["no node meets all the node rules"], []
    )


def _tainted(case: Case, survey: Survey, _: Problem) -> Cause:
    taints = [t for t, bits in survey.taints.items() if bits & survey.attracted and not survey.world.passes(t)]
    details = [f"the pod does not tolerate {listed(map(str, taints), 3)}"]
    for taint in taints[:3]:
        for toleration in survey.pod.tolerations:
            if toleration.key == taint.key:
                field = "effect" if toleration.effect not in ("", taint.effect) else "value"
                details.append(f"its toleration for {taint.key} has the {field} {getattr(toleration, field)!r}")
    return Cause("", case.at("tolerations"), details, [])


def _volumes(case: Case, survey: Survey, _: Problem) -> Cause:
    ordinals = case.assessment.ordinals if case.assessment else []
    all_ties = [survey.ties, *(ties for _, ties in ordinals)]
    details = [reason for ties in all_ties for reason in ties.blocked]
    for ties in all_ties:
        for claim, terms in ties.places.items():
            details.append(f"claim {claim} ties its pod to {listed(map(str, terms[0].labels + terms[0].names), 2)}")
        details += [
            f"claim {claim} ties its pod to {listed(map(str, rules), 2)}" for claim, rules in ties.zones.items()
        ]
    path = case.at("volumes") if survey.ties.places or survey.ties.zones else ("spec", "volumeClaimTemplates")
    return Cause("", path, details[:6], ["move the volume, or add a suitable node where it is"])


def _unavailable(case: Case, survey: Survey, _: Problem) -> Cause:
    detail = "nodes that would do are cordoned, under a passing taint, starting their driver, or gone for now"
    return Cause("", count_path(case), [detail], [])


def _resources(case: Case, survey: Survey, problem: Problem) -> Cause:
    eligible = survey.world.fleet.nodes.mask(survey.eligible)
    wanted = demands(survey.pod.requests)
    fits = {name: np.clip(survey.free[name][eligible] // amount, 0, UNLIMITED) for name, amount in wanted.items()}
    name = min(fits, key=lambda name: int(fits[name].sum()))
    largest = format_units(name, int(survey.free[name][eligible].max(initial=0)))
    state = "allocatable" if survey.world.others_leave else "free"
    each = "a pod slot" if name == "pods" else f"{format_units(name, wanted[name])} {name}"
    if not survey.eligible & survey.world.fleet.nodes.offering.get(name, 0):
        detail = f"no node that meets the pod's node rules offers {name}"
        return Cause("no-eligible-node", case.at("containers"), [detail], [f"add a node with {name} that meets them"])
    if not fits[name].any():
        detail = f"each pod needs {each}; the most that an eligible node has {state} is {largest}"
        return Cause("", case.at("containers"), [detail], ["lower the request, or add a node that is large enough"])
    room = int(survey.room[eligible].sum())
    detail = f"each pod needs {each}; what is {state} on the eligible nodes holds {counted(room, 'pod')}"
    return Cause("", count_path(case), [detail], [f"add nodes with {name}"])


def _ports(case: Case, survey: Survey, _: Problem) -> Cause:
    ports = listed(f"{port.number}/{port.protocol}" for port in survey.pod.ports)
    detail = f"host port {ports} allows one pod on each node"
    return Cause("", count_path(case), [detail], ["drop hostPort and reach the pods through a Service"])


def _spanned(survey: Survey, rule: Apart, usable: Mask) -> str:
    names = survey.world.fleet.nodes.domains(rule.key).names
    codes = np.flatnonzero(np.bincount(rule.codes[usable] + 1)[1:])
    noun = {"zone": "zone", "region": "region", "hostname": "host"}.get(rule.key.rpartition("/")[2], "domain")
    return f"{counted(len(codes), noun)} ({listed(names[code] for code in codes[:20])})"


def _domains(case: Case, survey: Survey, problem: Problem) -> Cause:
    own = {term.key for term in case.subject.written.anti_affinity if not case.injected_already}
    details = []
    for rule in problem.apart[:4]:
        source = f"profile {case.profile.name}" if case.profile and rule.key not in own else "required anti-affinity"
        spanned = _spanned(survey, rule, problem.room > 0)
        details.append(f"{source} keeps one replica per {rule.key}; eligible nodes span {spanned}")
    if len(problem.apart) > 1:
        details.append("each replica needs a domain of its own under every one of these keys")
    keys = " and ".join(rule.key for rule in problem.apart[:4])
    return Cause("", count_path(case), details, [f"add an eligible node in another {keys}"])


def _blocked(case: Case, survey: Survey, _: Problem) -> Cause:
    details = []
    pods, namespace = survey.world.fleet.pods, survey.pod.namespace
    for whose, repulsions in (
        ("the pod's anti-affinity", survey.repelling),
        ("their anti-affinity", survey.repelled_by),
    ):
        for key, nodes, slots in repulsions[:3]:
            if closed := (nodes & survey.eligible).bit_count():
                # Pods of other namespaces are counted, never named.
                names = listed((pod.name for pod in pods.each(slots[:50].tolist()) if pod.namespace == namespace), 3)
                blockers = counted(len(slots), "running pod") + (f" ({names})" if names else "")
                details.append(f"{blockers}: {whose} on {key} closes {counted(closed, 'eligible node')}")
    path = case.at("affinity", "podAntiAffinity", REQUIRED) if case.subject.written.anti_affinity else count_path(case)
    return Cause("", path, details, [])


def _spread(case: Case, survey: Survey, problem: Problem) -> Cause:
    details = []
    nodes = survey.world.fleet.nodes
    for constraint, unlabelled, skewed, domains, rule in survey.spreadings[:4]:
        about = f"the spread over {constraint.key} (maxSkew {constraint.max_skew})"
        if not survey.eligible & ~unlabelled:
            details.append(f"{about} admits only nodes with that label, and no eligible node has it")
        elif rule is None:
            details += [f"{about} finds domains too full of other pods"] if skewed else []
        elif rule.too_few:
            found = f"finds {counted(domains, 'domain')}, below minDomains {constraint.min_domains}"
            details.append(f"{about} {found}, so each takes {constraint.max_skew} at most")
        elif rule.binding.any():
            room = totals(rule.codes, problem.room, len(rule.counts))
            tightest = int(np.where(rule.binding, room + rule.counts + rule.lift, UNLIMITED**2).argmin())
            name, held = nodes.domains(rule.key).names[tightest], counted(int(room[tightest]), "replica")
            details.append(
                f"{about} counts {counted(domains, 'domain')}; {name} has room for {held}, which caps the rest"
            )
    path = case.at("topologySpreadConstraints") if case.subject.written.spreads else count_path(case)
    return Cause("", path, details, [])


def _affinity(case: Case, survey: Survey, problem: Problem) -> Cause:
    terms = survey.pod.affinity
    keys = " and ".join(dict.fromkeys(term.key for term in terms))
    if survey.attractions[0].together:
        detail = f"all replicas must follow the first into one {keys}, and none has room for them all"
    elif survey.world.targets_arrive or survey.attractions[0].nodes:
        detail = f"too few eligible nodes share a {keys} with the pods that the affinity asks for"
    elif len(terms) > 1:
        detail = f"no running pod matches all {len(terms)} affinity terms; one pod has to meet them all"
    else:
        scope = "" if terms[0].namespaces != (survey.pod.namespace,) else " in this namespace"
        detail = f"no running pod{scope} matches {listed(map(str, terms[0].selector or ())) or 'the affinity term'}"
    return Cause("", case.at("affinity", "podAffinity", REQUIRED), [detail], [])


_DESCRIBE = {
    "no-eligible-node": _no_node,
    "untolerated-taint": _tainted,
    "volume-conflict": _volumes,
    "node-unavailable": _unavailable,
    "insufficient-resources": _resources,
    "host-port-conflict": _ports,
    "too-few-domains": _domains,
    "blocked-by-pods": _blocked,
    "spread-unsatisfiable": _spread,
    "affinity-unsatisfied": _affinity,
}
