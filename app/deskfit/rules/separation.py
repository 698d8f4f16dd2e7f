"""Rules that are meant to keep replicas apart, and do not."""

from collections.abc import Iterator

import numpy as np

from deskfit.fleet.bits import from_mask
from deskfit.model.affinity import PodTerm, Spread
from deskfit.model.findings import Finding, Fix, Severity
from deskfit.model.names import GROUP_LABEL, HOSTNAME, REGION, ZONE
from deskfit.model.selectors import matches
from deskfit.model.storage import LEGACY_TOPOLOGY
from deskfit.placement.assessment import Assessment
from deskfit.placement.pod_affinity import selected_pods
from deskfit.placement.problem import HOST_PORT
from deskfit.rules.case import Case, Written
from deskfit.rules.causes import count_path
from deskfit.rules.patches import append_at, remove_at, set_at, value_at
from deskfit.rules.wording import counted, listed, nearest

_WELL_KNOWN = {"hostname": HOSTNAME, "host": HOSTNAME, "zone": ZONE, "region": REGION}


def separation(case: Case) -> Iterator[Finding]:
    separators = list(case.separators())
    for written in (*separators, *case.pod_terms("podAffinity")):
        yield from _unknown_key(case, written)
    if case.injected_already:
        return
    if case.subject.workload.replicas > 1 and not any(_selects_itself(case, written.rule) for written in separators):
        for written in separators:
            yield from _misses_own_pods(case, written)
    for written in separators:
        if (
            case.assessment
            and written.hard
            and isinstance(written.rule, PodTerm)
            and _selects_itself(case, written.rule)
        ):
            yield from _unlabelled_nodes(case, case.assessment, written)
            yield from _catches_others(case, case.assessment, written.rule, written)


def _selects_itself(case: Case, rule: PodTerm | Spread) -> bool:
    pod = case.subject.pod
    if isinstance(rule, Spread):
        return rule.counts(pod.labels)
    if case.assessment is None and rule.namespace_selector:
        return matches(rule.selector, pod.labels)
    here = case.assessment.world.fleet.namespace_labels(pod.namespace) if case.assessment else {}
    return rule.selects(pod.namespace, here, pod.labels)


def _unknown_key(case: Case, written: Written) -> Iterator[Finding]:
    key = written.rule.key
    fleet = case.assessment.world.fleet if case.assessment else None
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
    refuses = written.hard and (isinstance(written.rule, Spread) or "podAffinity" in written.path)
    message = f"{problem}, so this rule {'admits no node' if refuses else 'has no effect'}"
    message += f"; did you mean {better}?" if better else ""
    fixes = (case.setting(f"use {better}", path, better),) if better else ()
    yield Finding("unknown-topology-key", Severity.WARNING, path, message, fixes=fixes)


def _usual_spelling(key: str) -> str | None:
    if key in _WELL_KNOWN.values():
        return key
    return _WELL_KNOWN.get(key.rpartition("/")[2].lower()) or nearest(key, _WELL_KNOWN.values(), 0.9)


def _own_selector(case: Case, written: Written) -> tuple[Fix, ...]:
    selector = case.subject.workload.selector and case.subject.workload.spec.get("selector")
    if not selector:
        return ()
    return (case.setting("select the workload's own pods", (*written.path, "labelSelector"), selector),)


def _misses_own_pods(case: Case, written: Written) -> Iterator[Finding]:
    rule, pod = written.rule, case.subject.pod
    if isinstance(rule, PodTerm) and matches(rule.selector, pod.labels):
        fields = [name for name in ("namespaces", "namespaceSelector") if name in value_at(case.manifest, written.path)]
        fix = Fix("look in the pod's own namespace", [remove_at((*written.path, name)) for name in fields])
        message = f"the term does not look in namespace {pod.namespace}, so it does not keep these replicas apart"
        yield Finding("selector-misses-own-pods", Severity.WARNING, (*written.path, fields[0]), message, fixes=(fix,))
        return
    if case.assessment and rule.selector:
        fleet = case.assessment.world.fleet
        others = (
            selected_pods(fleet, rule)
            if isinstance(rule, PodTerm)
            else fleet.pods.selected(rule.selector, [pod.namespace])
        )
        if len(others):
            return  # it is about those
    missed = [requirement for requirement in rule.selector or () if not matches((requirement,), pod.labels)]
    why = f"its own pods do not meet {listed(map(str, missed), 2)}" if missed else "it selects no pod"
    message = f"the selector does not keep these replicas apart: {why}"
    path = (*written.path, "labelSelector")
    yield Finding("selector-misses-own-pods", Severity.WARNING, path, message, fixes=_own_selector(case, written))


def _unlabelled_nodes(case: Case, assessment: Assessment, written: Written) -> Iterator[Finding]:
    key = written.rule.key
    having = assessment.world.fleet.nodes.having.get(key, 0)
    lacking = assessment.now.eligible & ~having
    if not having or not lacking or not (lacking := lacking & from_mask(assessment.problem.room > 0)):
        return
    exists = {"key": key, "operator": "Exists"}
    patch = [
        append_at(case.manifest, (*at, "matchExpressions"), exists)
        for term, at in case.required_node_terms()
        if any(term)
    ]
    patch = patch or [set_at(case.manifest, case.terms_path, [{"matchExpressions": [exists]}])]
    message = (
        f"{key} is missing on {counted(lacking.bit_count(), 'eligible node')}, where any number of replicas may land"
    )
    fixes = (Fix(f"require the label {key}", patch),)
    yield Finding("topology-key-missing", Severity.WARNING, (*written.path, "topologyKey"), message, fixes=fixes)


def _catches_others(case: Case, assessment: Assessment, term: PodTerm, written: Written) -> Iterator[Finding]:
    if any(requirement.key == GROUP_LABEL for requirement in term.selector or ()):
        return  # a group is shared on purpose
    world, workload = assessment.world, case.subject.workload
    others = world.split(selected_pods(world.fleet, term))[0]
    if workload.like == "Pod" and term.selector:
        # Bare Pods that repel their own kind mean to.
        others = others[
            [pod.owner.kind != "Pod" for pod in world.fleet.pods.each(others[:50].tolist())]
            + [True] * (len(others) - 50)
        ]
    if not len(others) and term.selector:
        return
    owners = {pod.owner for pod in world.fleet.pods.each(others[:50].tolist()) if pod.namespace == workload.namespace}
    names = listed((f"{kind} {name}" for kind, name in owners), 3)
    caught = f"{counted(len(others), 'pod')} of other workloads" if term.selector else "every other pod"
    message = f"the selector also repels {caught}" + (f" ({names})" if names else "")
    path = (*written.path, "labelSelector")
    yield Finding("selector-catches-others", Severity.WARNING, path, message, fixes=_own_selector(case, written))


def resilience(case: Case) -> Iterator[Finding]:
    """Notes on what a failure would do."""
    workload, pod, assessment = case.subject.workload, case.subject.pod, case.assessment
    if workload.replicas < 2 or workload.runs_in_waves:
        return
    rules = (*pod.anti_affinity, *(term for _, term in pod.preferred_anti_affinity), *pod.spreads)
    if not pod.ports and not rules:
        message = f"nothing keeps the {workload.replicas} replicas apart, so one node's failure can take them all"
        hint = "give the profile an ha.level" if case.profile else "add pod anti-affinity or a spread constraint"
        yield Finding("replicas-not-separated", Severity.NOTE, count_path(case), message, hints=(hint,))
    if assessment is None or assessment.placed.at_least < assessment.wanted:
        return
    for rule in assessment.problem.apart:
        codes = rule.codes[assessment.problem.room > 0]
        if (
            rule.key != HOST_PORT
            and codes.min(initial=0) >= 0
            and np.count_nonzero(np.bincount(codes)) == workload.replicas
        ):
            message = (
                f"the replicas use every eligible {rule.key}, so after one of them fails a replica has nowhere to go"
            )
            yield Finding("no-spare-domain", Severity.NOTE, count_path(case), message)
            return
