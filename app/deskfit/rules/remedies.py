"""Candidate fixes for replicas that get no node, the least drastic first. The engine tries each one."""

from collections.abc import Iterator

from deskfit.model.affinity import Spread
from deskfit.model.fields import dotted
from deskfit.model.findings import Fix
from deskfit.model.names import HOSTNAME, PREFERRED, PROFILE_LABEL, REQUIRED
from deskfit.model.taints import BUILT_IN_PREFIX, Taint
from deskfit.placement.assessment import Assessment
from deskfit.rules.case import Case
from deskfit.rules.patches import append_at, remove_at, set_at, value_at
from deskfit.rules.wording import nearest

_MOST_OF_A_KIND = 3


def remedies(case: Case, assessment: Assessment, rule: str) -> Iterator[Fix]:
    workload, least = case.subject.workload, assessment.placed.at_least
    if workload.replicas_path and least >= 1:
        yield case.setting(f"set {dotted(workload.replicas_path)} to {least}", workload.replicas_path, least)
    if case.injected_already:
        return
    if rule in ("quota-exceeded", "volume-conflict", "scheduling-gated", "needs-scale-up", "node-unavailable"):
        return
    if case.profile and (case.subject.pod.anti_affinity or case.subject.pod.spreads):
        path = (*workload.template_path, "metadata", "labels", PROFILE_LABEL)
        for name, field in case.profile.relatives()[:_MOST_OF_A_KIND]:
            yield case.setting(f"use profile {name}, which differs only in {field}", path, name)
    if rule == "no-eligible-node":
        yield from _respell(case, assessment)
    if rule in ("no-eligible-node", "insufficient-resources") and workload.like == "DaemonSet" and case.profile:
        yield from _follow_profile(case)
    yield from _tolerate(case, assessment)
    yield from _loosen_spreads(case)
    if rule in ("too-few-domains", "blocked-by-pods", "order-dependent"):
        yield from _loosen_terms(case, "podAntiAffinity", "anti-affinity")
    if rule in ("affinity-unsatisfied", "order-dependent"):
        yield from _widen_affinity(case)
        yield from _loosen_terms(case, "podAffinity", "pod affinity")


def _follow_profile(case: Case) -> Iterator[Fix]:
    """A DaemonSet's controller picks nodes by the template alone, so the injected rules have to stand there."""
    terms = value_at(case.subject.spec, ("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"))
    if not terms:
        return
    patch = [set_at(case.manifest, case.terms_path, terms)]
    own = value_at(case.manifest, case.at("tolerations")) or []
    injected = [
        toleration
        for toleration in case.subject.spec.get("tolerations") or ()
        if toleration not in own and not (toleration.get("key") or "").startswith(BUILT_IN_PREFIX)
    ]
    if injected:
        patch.append(set_at(case.manifest, case.at("tolerations"), own + injected))
    yield Fix("limit the template to the profile's nodes", patch)


def toleration_for(case: Case, taint: Taint) -> Fix:
    toleration = {"key": taint.key, "operator": "Exists", "effect": taint.effect}
    return Fix(f"tolerate the taint {taint.key}", [append_at(case.manifest, case.at("tolerations"), toleration)])


def _tolerate(case: Case, assessment: Assessment) -> Iterator[Fix]:
    survey = assessment.now
    worthwhile = [
        taint
        for taint, bits in survey.taints.items()
        if bits & survey.attracted
        and not assessment.world.passes(taint)
        and not taint.key.startswith(("node-role.kubernetes.io/", "CriticalAddonsOnly"))
    ]
    for taint in list({(taint.key, taint.effect): taint for taint in worthwhile}.values())[:_MOST_OF_A_KIND]:
        yield toleration_for(case, taint)


def _respell(case: Case, assessment: Assessment) -> Iterator[Fix]:
    """Offers a value that extends the written one or differs in case alone: a merely similar one is another GPU."""
    nodes = assessment.world.fleet.nodes
    written = [(rule, case.at("nodeSelector", rule.key)) for rule in case.subject.written.node_selector]
    for term, at in case.required_node_terms():
        rules = enumerate(term.labels)
        written += [(rule, (*at, "matchExpressions", n, "values", 0)) for n, rule in rules if rule.operator == "In"]
    for rule, path in [(rule, path) for rule, path in written if not nodes.meeting(rule)][:_MOST_OF_A_KIND]:
        wanted = rule.values[0].lower()
        values = nodes.labels.get(rule.key, ())
        close = [value for value in values if f"-{wanted}-" in f"-{value.lower()}-"] if len(values) <= 300 else []
        if better := nearest(rule.values[0], close, 0):
            yield case.setting(f"select {rule.key}={better}", path, better)


def _loosen_spreads(case: Case) -> Iterator[Fix]:
    hard = [(rule, path) for rule, path, hard in case.separators() if hard and isinstance(rule, Spread)]
    for spread, path in hard[:_MOST_OF_A_KIND]:
        about = f"the spread over {spread.key}"
        if not spread.honours_taints:
            yield case.setting(f"set nodeTaintsPolicy: Honor on {about}", (*path, "nodeTaintsPolicy"), "Honor")
        if not spread.honours_affinity:
            yield case.setting(f"set nodeAffinityPolicy: Honor on {about}", (*path, "nodeAffinityPolicy"), "Honor")
        # minDomains is valid on hard constraints only.
        drop = [remove_at((*path, "minDomains"))] if value_at(case.manifest, (*path, "minDomains")) else []
        if spread.min_domains > 1:
            yield Fix(f"remove minDomains from {about}", drop)
        if not any(other.key == spread.key and not other.hard for other in case.subject.written.spreads):
            soften = set_at(case.manifest, (*path, "whenUnsatisfiable"), "ScheduleAnyway")
            yield Fix(f"set whenUnsatisfiable: ScheduleAnyway on {about}", [*drop, soften])


def _loosen_terms(case: Case, field: str, name: str) -> Iterator[Fix]:
    hard = [written for written in case.pod_terms(field) if written.hard]
    for term, path, _ in hard[:_MOST_OF_A_KIND]:
        if field == "podAntiAffinity" and len(hard) == 1 and term.key != HOSTNAME:
            yield case.setting("keep the replicas on separate hosts instead", (*path, "topologyKey"), HOSTNAME)
        preferred = {"weight": 100, "podAffinityTerm": value_at(case.manifest, path)}
        patch = [
            append_at(case.manifest, case.at("affinity", field, PREFERRED), preferred),
            remove_at(path if len(hard) > 1 else path[:-1]),
        ]
        yield Fix(f"make the {name} on {term.key} preferred", patch)


def _widen_affinity(case: Case) -> Iterator[Fix]:
    pod = case.subject.written
    if len(pod.affinity) == 1 and pod.affinity[0].namespace_selector is None:
        path = case.at("affinity", "podAffinity", REQUIRED, 0, "namespaceSelector")
        yield case.setting("look for the affinity's target in every namespace", path, {})
