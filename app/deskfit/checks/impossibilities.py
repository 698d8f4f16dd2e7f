"""Finds rules that cannot work on any cluster. An error here needs no view, and means that no pod is ever placed."""

import re
from collections.abc import Iterator

from deskfit.checks.context import CheckContext
from deskfit.model.affinity import PodTerm
from deskfit.model.fields import Path
from deskfit.model.findings import Finding, Fix, RuleId, Severity
from deskfit.model.names import HOSTNAME, REQUIRED
from deskfit.model.patches import drop_selector, value_at
from deskfit.model.selectors import NodeTerm, Requirement, Selector, by_key, can_hold, matches

_SIZE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([GM])?i?B?", re.IGNORECASE)


def impossibilities(check: CheckContext) -> Iterator[Finding]:
    yield from _required_node_rules(check)
    written = check.resolved.written
    if written.preferred_nodes:
        yield from _preferred_node_rules(check)
    if written.affinity and not check.resolved.pod.node_name:
        yield from _affinity_against_itself(check)
    if written.has_pod_rules and not check.resolved.workload.adapter.is_pod:
        yield from _repeated_label_keys(check)


def _contradiction(always: Selector, term: NodeTerm | None) -> str | None:
    if term is None:
        term = NodeTerm(())
    elif not term.labels and not term.names:
        return "an empty term matches no node"
    every = (*always, *term.labels, *term.names)
    if len({rule.key for rule in every}) == len(every):
        return None
    for rules in (*by_key(always + term.labels).values(), list(term.names)):
        if len(rules) > 1 and not any(rule.broken for rule in rules) and not can_hold(rules):
            return f"{' and '.join(map(str, rules[:4]))} cannot all hold"
    return None


def _required_node_rules(check: CheckContext) -> Iterator[Finding]:
    written, pod = check.resolved.written, check.resolved.pod
    if not (written.node_terms or written.node_selector):
        return
    dead = []
    for term, at in check.required_node_terms():
        broken = [(rule, (*at, "matchExpressions", index)) for index, rule in enumerate(term.labels) if rule.broken]
        dead.append((broken, _contradiction(written.node_selector, term), at))
    fatal = bool(dead) and all(broken or why for broken, why, _ in dead)
    severity = Severity.ERROR if fatal else Severity.WARNING
    for broken, why, at in dead:
        for rule, where in broken:
            yield _comparison(check, rule, where, severity, "so its term matches no node")
        if why and (fatal or not check.injected_already):
            yield Finding(RuleId.CONTRADICTORY_RULES, severity, at, why)
    # The profile and the runtime class add rules, which can only contradict the pod's own.
    if not fatal and pod is not written and (written.node_terms or written.node_selector):
        shapes = [shape for _, shape in check.resolved.choices] or [pod]
        reasons = (_contradiction(one.node_selector, term) for one in shapes for term in one.node_terms or (None,))
        if (first := next(reasons)) and all(reasons):
            yield _against_added_rules(check, first)


def _against_added_rules(check: CheckContext, why: str) -> Finding:
    """Reports node rules that contradict the profile or RuntimeClass, most often a leftover node selector."""
    written, terms = check.resolved.written, check.resolved.pod.node_terms or ()
    source = f"profile {check.profile.name}" if check.profile else "its runtime class"
    for rule in written.node_selector if terms else ():
        if all(_contradiction((rule,), term) for term in terms):
            at, message = check.at("nodeSelector", rule.key), f"the node selector {rule.key} contradicts {source}"
            return Finding(RuleId.CONTRADICTORY_RULES, Severity.ERROR, at, message, (why,), (drop_selector(at),))
    path = check.terms_path if written.node_terms else check.at("nodeSelector")
    return Finding(
        RuleId.CONTRADICTORY_RULES, Severity.ERROR, path, f"the pod's node rules contradict {source}", (why,)
    )


def _preferred_node_rules(check: CheckContext) -> Iterator[Finding]:
    # With one feasible node the scheduler skips scoring, and the pod runs.
    pinned = check.resolved.pod.node_name or check.resolved.workload.adapter.per_node
    harmless = pinned or (check.fit and not check.fit.scoring_fails)
    for term, at in check.preferred_node_terms():
        for index, rule in enumerate(term.labels):
            if rule.broken:
                effect = "so scheduling fails whenever more than one node would do"
                severity = Severity.WARNING if harmless else Severity.ERROR
                yield _comparison(check, rule, (*at, "matchExpressions", index), severity, effect)


def _comparison(check: CheckContext, rule: Requirement, at: Path, severity: Severity, effect: str) -> Finding:
    fixes: tuple[Fix, ...] = ()
    size = _SIZE.fullmatch(rule.values[0])
    # The common memory labels are in MiB.
    if size and (not size[2] or "mem" in rule.key):
        number = float(size[1]) * (1024 if (size[2] or "").upper() == "G" else 1)
        whole = int(number) + (rule.operator == "Lt" and not number.is_integer())
        fixes = (check.setting(f"compare with {whole}", (*at, "values", 0), str(whole)),)
    message = f"{rule} needs a plain whole number, {effect}"
    hints = ("for a floor on GPU memory, a profile's minMemory handles units and what cards really report",)
    return Finding(
        RuleId.NON_INTEGER_COMPARISON, severity, (*at, "values"), message, (), fixes, hints if "mem" in rule.key else ()
    )


def _covers(wide: PodTerm, narrow: PodTerm) -> bool:
    """Whether `wide` selects every pod that `narrow` does."""
    if wide.selector is None or narrow.selector is None or not set(wide.selector) <= set(narrow.selector):
        return False
    return wide.namespace_selector == () or (
        narrow.namespace_selector is None and set(narrow.namespaces) <= set(wide.namespaces)
    )


def _affinity_against_itself(check: CheckContext) -> Iterator[Finding]:
    pod = check.resolved.written
    for index, near in enumerate(pod.affinity):
        at = check.at("affinity", "podAffinity", REQUIRED, index)
        if near.selector is None or not all(map(can_hold, by_key(near.selector).values())):
            yield Finding(
                RuleId.CONTRADICTORY_RULES, Severity.ERROR, at, "the required affinity term can select no pod"
            )
        elif not matches(near.selector, check.resolved.pod.labels):
            for apart in pod.anti_affinity:
                if apart.key == near.key and _covers(apart, near):
                    unit = "node" if near.key == HOSTNAME else near.key
                    message = f"the pod must both share and avoid the {unit} of the same pods"
                    yield Finding(RuleId.CONTRADICTORY_RULES, Severity.ERROR, at, message)


def _repeated_label_keys(check: CheckContext) -> Iterator[Finding]:
    for _, at, _ in (*check.separators(), *check.pod_terms("podAffinity")):
        raw = value_at(check.manifest, at)
        for key in raw.get("matchLabelKeys") or ():
            selector = raw["labelSelector"]
            named = {*(selector.get("matchLabels") or ()), *(r["key"] for r in selector.get("matchExpressions") or ())}
            if key in named and key in check.resolved.written.labels:
                rest = [other for other in raw["matchLabelKeys"] if other != key]
                fix = check.setting(f"remove {key} from matchLabelKeys", (*at, "matchLabelKeys"), rest)
                message = f"{key} is in both matchLabelKeys and the selector, so the API server refuses every pod"
                yield Finding(RuleId.POD_REFUSED, Severity.ERROR, (*at, "matchLabelKeys"), message, fixes=(fix,))
