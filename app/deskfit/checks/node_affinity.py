"""Finds node rules and tolerations that let a pod be scheduled, but do not do what was meant."""

from collections.abc import Iterator

from deskfit.checks.context import CheckContext
from deskfit.checks.remedies import toleration_for
from deskfit.model.findings import Finding, Fix, RuleId, Severity
from deskfit.model.nodes import Taint
from deskfit.model.patches import remove_at, value_at
from deskfit.model.selectors import parse_integer
from deskfit.model.wording import counted, listed
from deskfit.workloads.replica_fit import ReplicaFit


def node_affinity_mistakes(check: CheckContext) -> Iterator[Finding]:
    if check.injected_already:
        return
    yield from _split_terms(check)
    yield from _idle_tolerations(check)
    if check.fit:
        yield from _untolerated_gpus(check, check.fit)
    if check.fit and (check.resolved.written.node_terms or check.resolved.written.preferred_nodes):
        yield from _uncomparable_labels(check, check.fit)
        yield from _unmet_preferences(check, check.fit)


def _is_about_gpus(check: CheckContext, key: str) -> bool:
    return "gpu" in key.lower() or "accelerator" in key or check.hardware.is_gpu_label(key)


def _claims_devices(check: CheckContext) -> bool:
    return bool(check.resolved.spec.get("resourceClaims"))


def _split_terms(check: CheckContext) -> Iterator[Finding]:
    terms = check.resolved.written.node_terms or ()
    if len(terms) < 2:
        return
    keys = [{rule.key for rule in term.labels if _is_about_gpus(check, rule.key)} for term in terms]
    asks = any(map(check.hardware.is_gpu_resource, check.resolved.pod.requests)) or _claims_devices(check)
    # One term for each label scheme is the right use of OR; two halves of one scheme are not.
    schemes = {key.rpartition("/")[0] for found in keys for key in found}
    halves = len(schemes) == 1 and all(keys) and not set.intersection(*keys)
    if not (halves or (any(keys) and not all(keys))) or not (asks or halves):
        return
    loose = keys.index(set()) if not all(keys) else 0
    skipped = listed(set().union(*keys) - keys[loose], 3)
    written = value_at(check.manifest, check.terms_path)
    merged = {
        field: rules
        for field in ("matchExpressions", "matchFields")
        if (rules := [rule for term in written for rule in (term or {}).get(field) or ()])
    }
    message = f"terms are alternatives: a node that meets term {loose} is allowed whatever its {skipped}"
    fixes = (check.setting("join the terms into one", check.terms_path, [merged]),)
    yield Finding(RuleId.SPLIT_NODE_TERMS, Severity.WARNING, check.terms_path, message, fixes=fixes)


def _idle_tolerations(check: CheckContext) -> Iterator[Finding]:
    pod = check.resolved.pod
    steered = pod.node_selector or pod.node_terms or pod.preferred_nodes or pod.node_name or pod.affinity
    if (
        steered
        or check.resolved.workload.adapter.per_node
        or any("/" in name for name in pod.requests)
        or _claims_devices(check)
    ):
        return
    own = value_at(check.manifest, check.at("tolerations")) or ()
    for index, (key, _, value, effect) in enumerate(check.resolved.written.tolerations[: len(own)]):
        if (
            key
            and not Taint(key, value, effect).passing
            and key != "CriticalAddonsOnly"
            and "kubernetes.io/" not in key
        ):
            path = check.at("tolerations", index)
            message = f"the pod tolerates {key}, but nothing sends it to those nodes: it may land on any, or crowd them"
            hints = ("add a node selector or ask for the device, if the pod belongs there",)
            fixes = (Fix("remove the toleration", [remove_at(path)]),)
            yield Finding(RuleId.TOLERATION_WITHOUT_ATTRACTION, Severity.WARNING, path, message, (), fixes, hints)


def _uncomparable_labels(check: CheckContext, fit: ReplicaFit) -> Iterator[Finding]:
    labels = fit.scenario.fleet.nodes.labels
    seen = set()
    for term, at in (*check.required_node_terms(), *check.preferred_node_terms()):
        for index, rule in enumerate(term.labels):
            if rule.operator in ("Gt", "Lt") and rule.key not in seen:
                seen.add(rule.key)
                if odd := [value for value in labels.get(rule.key, ()) if parse_integer(value) is None]:
                    message = (
                        f"{rule.operator} never matches nodes whose {rule.key} is not a whole number: {listed(odd, 3)}"
                    )
                    hints = ("list the wanted values with In, or label the nodes with plain numbers",)
                    path = (*at, "matchExpressions", index)
                    yield Finding(RuleId.NON_INTEGER_LABEL, Severity.WARNING, path, message, hints=hints)


def _untolerated_gpus(check: CheckContext, fit: ReplicaFit) -> Iterator[Finding]:
    filtered = fit.now
    if not filtered.tainted:
        return
    for resource in filter(check.hardware.is_gpu_resource, filtered.pod.requests):
        offering = filtered.scenario.fleet.nodes.offering.get(resource, 0) & filtered.attracted
        for taint, bits in filtered.taints.items():
            if (
                bits & offering
                and not filtered.scenario.passes(taint)
                and "gpu" in f"{taint.key}={taint.value}".lower()
            ):
                closed = counted((bits & offering).bit_count(), "node")
                message = f"the pod asks for {resource}, but does not tolerate {taint} on {closed} with it"
                fixes = (toleration_for(check, taint),)
                yield Finding(
                    RuleId.GPU_WITHOUT_TOLERATION, Severity.WARNING, check.at("tolerations"), message, fixes=fixes
                )
                return


def _unmet_preferences(check: CheckContext, fit: ReplicaFit) -> Iterator[Finding]:
    filtered, fleet = fit.now, fit.scenario.fleet
    candidates = filtered.attracted & ~filtered.tainted
    for term, at in check.preferred_node_terms() if candidates and not fleet.pools else ():
        if (
            any(term)
            and not any(rule.broken for rule in term.labels)
            and not fleet.nodes.matching_any((term,)) & candidates
        ):
            message = f"no eligible node meets the preference {listed(map(str, term.labels + term.names), 3)}"
            fixes = (Fix("remove the preference", [remove_at(at[:-1])]),)
            yield Finding(RuleId.PREFERENCE_UNMET, Severity.WARNING, at, message, fixes=fixes)
