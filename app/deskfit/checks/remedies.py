"""Candidate fixes for replicas that get no node, the least drastic first. The engine tries each one."""

from collections.abc import Iterator

from deskfit.checks.causes import selectors_against_profile
from deskfit.checks.context import CheckContext
from deskfit.model.affinity import SpreadConstraint
from deskfit.model.fields import dotted
from deskfit.model.findings import Fix, RuleId
from deskfit.model.names import HOSTNAME, PREFERRED, PROFILE_LABEL, REQUIRED
from deskfit.model.nodes import BUILT_IN_PREFIX, Taint
from deskfit.model.patches import append_at, drop_selector, remove_at, set_at, value_at
from deskfit.model.wording import nearest
from deskfit.workloads.own_pods import OwnPods
from deskfit.workloads.replica_fit import ReplicaFit

_MOST_OF_A_KIND = 3


def remedies(check: CheckContext, fit: ReplicaFit, rule: RuleId, ever: int) -> Iterator[Fix]:
    workload, least = check.resolved.workload, fit.placed.at_least
    # Running replicas are given up only as far as they can never be placed again: not for a cordon or a full fleet.
    if workload.replicas_path and least >= max(1, min(ever, len(OwnPods(fit.scenario.fleet, workload).running))):
        yield check.setting(f"set {dotted(workload.replicas_path)} to {least}", workload.replicas_path, least)
    if check.injected_already:
        return
    if rule in (
        RuleId.QUOTA_EXCEEDED,
        RuleId.VOLUME_CONFLICT,
        RuleId.SCHEDULING_GATED,
        RuleId.NEEDS_SCALE_UP,
        RuleId.NODE_UNAVAILABLE,
    ):
        return
    if check.profile and (check.resolved.pod.anti_affinity or check.resolved.pod.spreads):
        path = (*workload.template_path, "metadata", "labels", PROFILE_LABEL)
        for name, field in check.profile.relatives()[:_MOST_OF_A_KIND]:
            yield check.setting(f"use profile {name}, which differs only in {field}", path, name)
    if rule == RuleId.NO_ELIGIBLE_NODE:
        yield from (
            drop_selector(check.at("nodeSelector", key))
            for key in selectors_against_profile(check, fit.now)[:_MOST_OF_A_KIND]
        )
        yield from _respell(check, fit)
    if rule in (RuleId.NO_ELIGIBLE_NODE, RuleId.INSUFFICIENT_RESOURCES) and workload.adapter.per_node and check.profile:
        yield from _follow_profile(check)
    yield from _tolerate(check, fit)
    yield from _loosen_spreads(check)
    if rule in (RuleId.TOO_FEW_DOMAINS, RuleId.BLOCKED_BY_PODS, RuleId.ORDER_DEPENDENT):
        yield from _loosen_terms(check, "podAntiAffinity", "anti-affinity")
    if rule in (RuleId.AFFINITY_UNSATISFIED, RuleId.ORDER_DEPENDENT):
        yield from _widen_affinity(check)
        yield from _loosen_terms(check, "podAffinity", "pod affinity")


def _follow_profile(check: CheckContext) -> Iterator[Fix]:
    """Offers to copy the injected rules into a DaemonSet's template, by which alone its controller picks nodes."""
    terms = value_at(check.resolved.spec, ("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"))
    if not terms:
        return
    patch = [set_at(check.manifest, check.terms_path, terms)]
    own = value_at(check.manifest, check.at("tolerations")) or []
    injected = [
        toleration
        for toleration in check.resolved.spec.get("tolerations") or ()
        if toleration not in own and not (toleration.get("key") or "").startswith(BUILT_IN_PREFIX)
    ]
    if injected:
        patch.append(set_at(check.manifest, check.at("tolerations"), own + injected))
    yield Fix("limit the template to the profile's nodes", patch)


def toleration_for(check: CheckContext, taint: Taint) -> Fix:
    toleration = {"key": taint.key, "operator": "Exists", "effect": taint.effect}
    return Fix(f"tolerate the taint {taint.key}", [append_at(check.manifest, check.at("tolerations"), toleration)])


def _tolerate(check: CheckContext, fit: ReplicaFit) -> Iterator[Fix]:
    filtered = fit.now
    worthwhile = [
        taint
        for taint, bits in filtered.taints.items()
        if bits & filtered.attracted
        and not fit.scenario.passes(taint)
        and not taint.key.startswith(("node-role.kubernetes.io/", "CriticalAddonsOnly"))
    ]
    for taint in list({(taint.key, taint.effect): taint for taint in worthwhile}.values())[:_MOST_OF_A_KIND]:
        yield toleration_for(check, taint)


def _respell(check: CheckContext, fit: ReplicaFit) -> Iterator[Fix]:
    """Offers a value that extends the written one or differs in case alone: a merely similar one is another GPU."""
    nodes = fit.scenario.fleet.nodes
    written = [(rule, check.at("nodeSelector", rule.key)) for rule in check.resolved.written.node_selector]
    for term, at in check.required_node_terms():
        rules = enumerate(term.labels)
        written += [(rule, (*at, "matchExpressions", n, "values", 0)) for n, rule in rules if rule.operator == "In"]
    for rule, path in [(rule, path) for rule, path in written if not nodes.meeting(rule)][:_MOST_OF_A_KIND]:
        wanted = rule.values[0].lower()
        values = nodes.labels.get(rule.key, ())
        close = [value for value in values if f"-{wanted}-" in f"-{value.lower()}-"] if len(values) <= 300 else []
        if better := nearest(rule.values[0], close, 0):
            yield check.setting(f"select {rule.key}={better}", path, better)


def _loosen_spreads(check: CheckContext) -> Iterator[Fix]:
    hard = [(rule, path) for rule, path, hard in check.separators() if hard and isinstance(rule, SpreadConstraint)]
    for spread, path in hard[:_MOST_OF_A_KIND]:
        about = f"the spread over {spread.key}"
        if not spread.honours_taints:
            yield check.setting(f"set nodeTaintsPolicy: Honor on {about}", (*path, "nodeTaintsPolicy"), "Honor")
        if not spread.honours_affinity:
            yield check.setting(f"set nodeAffinityPolicy: Honor on {about}", (*path, "nodeAffinityPolicy"), "Honor")
        # minDomains is valid on hard constraints only.
        drop = [remove_at((*path, "minDomains"))] if value_at(check.manifest, (*path, "minDomains")) else []
        if spread.min_domains > 1:
            yield Fix(f"remove minDomains from {about}", drop)
        if not any(other.key == spread.key and not other.hard for other in check.resolved.written.spreads):
            soften = set_at(check.manifest, (*path, "whenUnsatisfiable"), "ScheduleAnyway")
            yield Fix(f"set whenUnsatisfiable: ScheduleAnyway on {about}", [*drop, soften])


def _loosen_terms(check: CheckContext, field: str, name: str) -> Iterator[Fix]:
    hard = [written for written in check.pod_terms(field) if written.hard]
    for term, path, _ in hard[:_MOST_OF_A_KIND]:
        if field == "podAntiAffinity" and len(hard) == 1 and term.key != HOSTNAME:
            yield check.setting("keep the replicas on separate hosts instead", (*path, "topologyKey"), HOSTNAME)
        preferred = {"weight": 100, "podAffinityTerm": value_at(check.manifest, path)}
        patch = [
            append_at(check.manifest, check.at("affinity", field, PREFERRED), preferred),
            remove_at(path if len(hard) > 1 else path[:-1]),
        ]
        yield Fix(f"make the {name} on {term.key} preferred", patch)


def _widen_affinity(check: CheckContext) -> Iterator[Fix]:
    pod = check.resolved.written
    if len(pod.affinity) == 1 and pod.affinity[0].namespace_selector is None:
        path = check.at("affinity", "podAffinity", REQUIRED, 0, "namespaceSelector")
        yield check.setting("look for the affinity's target in every namespace", path, {})
