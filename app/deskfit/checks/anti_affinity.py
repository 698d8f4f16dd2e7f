"""Rules that are meant to keep replicas apart, and do not."""

from collections.abc import Iterator

import numpy as np

from deskfit.checks.context import CheckContext, Written, count_path
from deskfit.fleet.bits import from_mask
from deskfit.model.affinity import PodTerm, SpreadConstraint
from deskfit.model.findings import Finding, Fix, RuleId, Severity
from deskfit.model.names import GROUP_LABEL, HOSTNAME, REGION, ZONE
from deskfit.model.patches import append_at, remove_at, set_at, value_at
from deskfit.model.selectors import matches
from deskfit.model.storage import LEGACY_TOPOLOGY
from deskfit.model.wording import counted, listed, nearest
from deskfit.scheduler.plugins.inter_pod_affinity import selected_pods
from deskfit.solver.problem import HOST_PORT
from deskfit.workloads.replica_fit import ReplicaFit

_WELL_KNOWN = {"hostname": HOSTNAME, "host": HOSTNAME, "zone": ZONE, "region": REGION}


def anti_affinity_mistakes(check: CheckContext) -> Iterator[Finding]:
    if not check.resolved.written.has_pod_rules:
        return
    separators = list(check.separators())
    for written in (*separators, *check.pod_terms("podAffinity")):
        yield from _unknown_key(check, written)
    if check.injected_already:
        return
    if check.resolved.workload.replicas > 1 and not any(_selects_itself(check, written.rule) for written in separators):
        for written in separators:
            yield from _misses_own_pods(check, written)
    for written in separators:
        if check.fit and written.hard and isinstance(written.rule, PodTerm) and _selects_itself(check, written.rule):
            yield from _unlabelled_nodes(check, check.fit, written)
            yield from _catches_others(check, check.fit, written.rule, written)


def _selects_itself(check: CheckContext, rule: PodTerm | SpreadConstraint) -> bool:
    pod = check.resolved.pod
    if isinstance(rule, SpreadConstraint):
        return rule.counts(pod.labels)
    if check.fit is None and rule.namespace_selector:
        return matches(rule.selector, pod.labels)
    here = check.fit.scenario.fleet.namespace_labels(pod.namespace) if check.fit else {}
    return rule.selects(pod.namespace, here, pod.labels)


def _unknown_key(check: CheckContext, written: Written) -> Iterator[Finding]:
    key = written.rule.key
    fleet = check.fit.scenario.fleet if check.fit else None
    if fleet is not None and fleet.nodes.known:
        known = fleet.nodes.having
        if key in known or any(key in pool.labels or (key == ZONE and pool.zones) for pool in fleet.pools.values()):
            return
        usual = _usual_spelling(key)
        better, problem = usual if usual in known else nearest(key, known), f"no node has the label {key}"
    else:
        # Without nodes, only a key in Kubernetes' own domain is known to be wrong.
        better = _usual_spelling(key) if "kubernetes.io" in key or "k8s.io" in key else None
        if better in (None, key):
            return
        problem = f"{key} is {'no longer set on nodes' if key in LEGACY_TOPOLOGY else 'not a standard label'}"
    path = (*written.path, "topologyKey")
    refuses = written.hard and (isinstance(written.rule, SpreadConstraint) or "podAffinity" in written.path)
    message = f"{problem}, so this rule {'admits no node' if refuses else 'has no effect'}"
    message += f"; did you mean {better}?" if better else ""
    fixes = (check.setting(f"use {better}", path, better),) if better else ()
    yield Finding(RuleId.UNKNOWN_TOPOLOGY_KEY, Severity.WARNING, path, message, fixes=fixes)


def _usual_spelling(key: str) -> str | None:
    if key in _WELL_KNOWN.values():
        return key
    return _WELL_KNOWN.get(key.rpartition("/")[2].lower()) or nearest(key, _WELL_KNOWN.values(), 0.9)


def _own_selector(check: CheckContext, written: Written) -> tuple[Fix, ...]:
    selector = check.resolved.workload.selector and check.resolved.workload.spec.get("selector")
    if not selector:
        return ()
    return (check.setting("select the workload's own pods", (*written.path, "labelSelector"), selector),)


def _misses_own_pods(check: CheckContext, written: Written) -> Iterator[Finding]:
    rule, pod = written.rule, check.resolved.pod
    if isinstance(rule, PodTerm) and matches(rule.selector, pod.labels):
        fields = [
            name for name in ("namespaces", "namespaceSelector") if name in value_at(check.manifest, written.path)
        ]
        fix = Fix("look in the pod's own namespace", [remove_at((*written.path, name)) for name in fields])
        message = f"the term does not look in namespace {pod.namespace}, so it does not keep these replicas apart"
        yield Finding(
            RuleId.SELECTOR_MISSES_OWN_PODS, Severity.WARNING, (*written.path, fields[0]), message, fixes=(fix,)
        )
        return
    if check.fit and rule.selector:
        fleet = check.fit.scenario.fleet
        others = (
            selected_pods(fleet, rule, check.fit.budget.charge)
            if isinstance(rule, PodTerm)
            else fleet.pods.selected(rule.selector, [pod.namespace], check.fit.budget.charge)
        )
        if len(others):
            return  # the rule is meant for those other pods
    missed = [requirement for requirement in rule.selector or () if not matches((requirement,), pod.labels)]
    why = f"its own pods do not meet {listed(map(str, missed), 2)}" if missed else "it selects no pod"
    message = f"the selector does not keep these replicas apart: {why}"
    path = (*written.path, "labelSelector")
    yield Finding(RuleId.SELECTOR_MISSES_OWN_PODS, Severity.WARNING, path, message, fixes=_own_selector(check, written))


def _unlabelled_nodes(check: CheckContext, fit: ReplicaFit, written: Written) -> Iterator[Finding]:
    key = written.rule.key
    having = fit.scenario.fleet.nodes.having.get(key, 0)
    lacking = fit.now.eligible & ~having
    if not having or not lacking or not (lacking := lacking & from_mask(fit.problem.room > 0)):
        return
    exists = {"key": key, "operator": "Exists"}
    patch = [
        append_at(check.manifest, (*at, "matchExpressions"), exists)
        for term, at in check.required_node_terms()
        if any(term)
    ]
    patch = patch or [set_at(check.manifest, check.terms_path, [{"matchExpressions": [exists]}])]
    message = (
        f"{key} is missing on {counted(lacking.bit_count(), 'eligible node')}, where any number of replicas may land"
    )
    fixes = (Fix(f"require the label {key}", patch),)
    yield Finding(RuleId.TOPOLOGY_KEY_MISSING, Severity.WARNING, (*written.path, "topologyKey"), message, fixes=fixes)


def _catches_others(check: CheckContext, fit: ReplicaFit, term: PodTerm, written: Written) -> Iterator[Finding]:
    if any(requirement.key == GROUP_LABEL for requirement in term.selector or ()):
        return  # a group is shared on purpose
    scenario, workload = fit.scenario, check.resolved.workload
    others = scenario.split(selected_pods(scenario.fleet, term, fit.budget.charge))[0]
    if workload.adapter.is_pod and term.selector:
        # A bare Pod that repels other bare Pods does so on purpose.
        others = others[
            [pod.owner.kind != "Pod" for pod in scenario.fleet.pods.each(others[:50].tolist())]
            + [True] * (len(others) - 50)
        ]
    if not len(others) and term.selector:
        return
    owners = {
        pod.owner for pod in scenario.fleet.pods.each(others[:50].tolist()) if pod.namespace == workload.namespace
    }
    names = listed((f"{kind} {name}" for kind, name in owners), 3)
    caught = f"{counted(len(others), 'pod')} of other workloads" if term.selector else "every other pod"
    message = f"the selector also repels {caught}" + (f" ({names})" if names and check.names_pods else "")
    path = (*written.path, "labelSelector")
    yield Finding(RuleId.SELECTOR_CATCHES_OTHERS, Severity.WARNING, path, message, fixes=_own_selector(check, written))


def resilience(check: CheckContext) -> Iterator[Finding]:
    """Yields notes on replicas that one node's failure can take together, or that have no spare domain."""
    workload, pod, fit = check.resolved.workload, check.resolved.pod, check.fit
    if workload.replicas < 2 or workload.runs_in_waves:
        return
    rules = (*pod.anti_affinity, *(term for _, term in pod.preferred_anti_affinity), *pod.spreads)
    if not pod.ports and not rules:
        message = f"nothing keeps the {workload.replicas} replicas apart, so one node's failure can take them all"
        hint = "give the profile an ha.level" if check.profile else "add pod anti-affinity or a spread constraint"
        yield Finding(RuleId.REPLICAS_NOT_SEPARATED, Severity.NOTE, count_path(check), message, hints=(hint,))
    if fit is None or fit.placed.at_least < fit.wanted:
        return
    for rule in fit.problem.anti_affinity:
        codes = rule.codes[fit.problem.room > 0]
        if (
            rule.key != HOST_PORT
            and codes.min(initial=0) >= 0
            and np.count_nonzero(np.bincount(codes)) == workload.replicas
        ):
            message = (
                f"the replicas use every eligible {rule.key}, so after one of them fails a replica has nowhere to go"
            )
            yield Finding(RuleId.NO_SPARE_DOMAIN, Severity.NOTE, count_path(check), message)
            return
