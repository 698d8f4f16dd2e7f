"""The words and the manifest's path for each rule that can hold the count down."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from deskfit.checks.context import CheckContext
from deskfit.fleet.bits import Mask, from_mask, union
from deskfit.model.fields import Path
from deskfit.model.findings import RuleId
from deskfit.model.names import REQUIRED
from deskfit.model.resources import format_units
from deskfit.model.wording import counted, listed
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import Reason
from deskfit.scheduler.plugins.inter_pod_affinity import AffinityReason
from deskfit.scheduler.plugins.node_affinity import NodeRuleReason
from deskfit.scheduler.plugins.node_ports import PortReason
from deskfit.scheduler.plugins.node_resources_fit import ResourceReason, demands
from deskfit.scheduler.plugins.node_unschedulable import CordonReason
from deskfit.scheduler.plugins.pod_topology_spread import SpreadReason
from deskfit.scheduler.plugins.taint_toleration import TaintReason
from deskfit.scheduler.plugins.volume_binding import BindingReason
from deskfit.scheduler.plugins.volume_zone import ZoneReason
from deskfit.solver.problem import UNLIMITED, AntiAffinity, Problem, totals


class Cause(NamedTuple):
    rule: RuleId
    path: Path
    details: list[str]
    hints: list[str]


Diagnose = Callable[[CheckContext, FilterResults, Problem], Cause]


def count_path(check: CheckContext) -> Path:
    return check.resolved.workload.replicas_path or check.at()


def selectors_against_profile(check: CheckContext, filtered: FilterResults) -> list[str]:
    """The keys of the pod's own node selector that rule out every node which meets its profile."""
    nodes, written = filtered.scenario.fleet.nodes, check.resolved.written
    if not check.profile or not written.node_selector:
        return []
    suitable = nodes.known & ~union(bits for _, bits in check.profile.exclusions())
    return [rule.key for rule in written.node_selector if suitable and not suitable & nodes.meeting(rule)]


def node_rules(check: CheckContext, filtered: FilterResults, _: Problem) -> Cause:
    written, nodes = check.resolved.written, filtered.scenario.fleet.nodes
    if written.node_name:
        return Cause(
            RuleId.NO_ELIGIBLE_NODE,
            check.at("nodeName"),
            [f"node {written.node_name} is absent, or fails the pod's node rules"],
            [],
        )
    if check.profile and (keys := selectors_against_profile(check, filtered)):
        rule = next(rule for rule in written.node_selector if rule.key == keys[0])
        selector = f"the pod's node selector {rule.key}={rule.values[0]}"
        details = [f"{selector} contradicts profile {check.profile.name}: none of its nodes has that label"]
        hint = "the profile chooses the nodes, so a selector left from before it can go"
        return Cause(RuleId.NO_ELIGIBLE_NODE, check.at("nodeSelector", rule.key), details, [hint])
    rules = [(rule, check.at("nodeSelector", rule.key)) for rule in written.node_selector]
    for term, at in check.required_node_terms():
        rules += [(rule, (*at, "matchExpressions", index)) for index, rule in enumerate(term.labels)]
    for rule, at in rules:
        if not nodes.meeting(rule):
            values = nodes.labels.get(rule.key)
            seen = f"the nodes have {listed(values)}" if values else "no node has that label"
            return Cause(RuleId.NO_ELIGIBLE_NODE, at, [f"no node meets {rule}; {seen}"], [])
    if check.resolved.workload.adapter.per_node:
        detail = (
            "the DaemonSet makes a pod for every node that its template allows, even where the profile rules it out"
        )
        return Cause(RuleId.NO_ELIGIBLE_NODE, check.at(), [detail], [])
    if check.profile and (not rules or nodes.matching(written.node_selector) & nodes.matching_any(written.node_terms)):
        path = (*check.resolved.workload.template_path, "metadata", "labels", "deskfit.io/profile")
        detail = f"no node meets profile {check.profile.name}" + (" and the pod's own node rules" if rules else "")
        return Cause(
            RuleId.NO_ELIGIBLE_NODE, path, [detail], ["add such nodes, or declare their pool as a DesktopPool"]
        )
    if not rules and not written.node_terms:
        return Cause(RuleId.NO_ELIGIBLE_NODE, check.at(), ["the cluster has no node"], [])
    return Cause(
        RuleId.NO_ELIGIBLE_NODE,
        check.terms_path if written.node_terms else check.at("nodeSelector"),
        ["no node meets all the node rules"],
        [],
    )


def volumes(check: CheckContext, filtered: FilterResults, _: Problem) -> Cause:
    ordinals = check.fit.ordinals if check.fit else []
    all_volumes = [filtered.volumes, *(run.volumes for run in ordinals)]
    details = [reason for each in all_volumes for reason in each.shortages()]
    for each in all_volumes:
        for claim, terms in each.places.items():
            details.append(f"claim {claim} ties its pod to {listed(map(str, terms[0].labels + terms[0].names), 2)}")
        details += [
            f"claim {claim} ties its pod to {listed(map(str, rules), 2)}" for claim, rules in each.zones.items()
        ]
    path = (
        check.at("volumes") if filtered.volumes.places or filtered.volumes.zones else ("spec", "volumeClaimTemplates")
    )
    tied = any(each.places or each.zones for each in all_volumes)
    hints = ["move the volume, or add a suitable node where it is"] if tied else []
    return Cause(RuleId.VOLUME_CONFLICT, path, details[:6], hints)


def unavailable(check: CheckContext, filtered: FilterResults, _: Problem) -> Cause:
    detail = "nodes that would do are cordoned, under a passing taint, or starting their driver"
    return Cause(RuleId.NODE_UNAVAILABLE, count_path(check), [detail], [])


def resources(check: CheckContext, filtered: FilterResults, problem: Problem) -> Cause:
    eligible = filtered.scenario.fleet.nodes.mask(filtered.eligible)
    wanted = demands(filtered.pod.requests)
    fits = {name: np.clip(filtered.free[name][eligible] // amount, 0, UNLIMITED) for name, amount in wanted.items()}
    name = min(fits, key=lambda name: int(fits[name].sum()))
    largest = format_units(name, int(filtered.free[name][eligible].max(initial=0)))
    state = "allocatable" if filtered.scenario.others_leave else "free"
    each = "a pod slot" if name == "pods" else f"{format_units(name, wanted[name])} {name}"
    if not filtered.eligible & filtered.scenario.fleet.nodes.offering.get(name, 0):
        detail = f"no node that meets the pod's node rules offers {name}"
        return Cause(
            RuleId.NO_ELIGIBLE_NODE, check.at("containers"), [detail], [f"add a node with {name} that meets them"]
        )
    large = filtered.eligible & from_mask(filtered.scenario.fleet.nodes.allocatable[name] >= wanted[name])
    if not fits[name].any() and large and not filtered.scenario.others_leave:
        return _full(check, large.bit_count(), name, wanted[name])
    if not fits[name].any() and large:
        detail = f"each pod needs {each}; DaemonSet and static pods, which never leave, leave at most {largest}"
        hint = "lower the request, or that of the DaemonSets on those nodes"
        return Cause(RuleId.INSUFFICIENT_RESOURCES, check.at("containers"), [detail], [hint])
    if not fits[name].any():
        detail = f"each pod needs {each}; the most that an eligible node has {state} is {largest}"
        return Cause(
            RuleId.INSUFFICIENT_RESOURCES,
            check.at("containers"),
            [detail],
            ["lower the request, or add a node that is large enough"],
        )
    room = int(filtered.room[eligible].sum())
    detail = f"each pod needs {each}; what is {state} on the eligible nodes holds {counted(room, 'pod')}"
    return Cause(RuleId.INSUFFICIENT_RESOURCES, count_path(check), [detail], [f"add nodes with {name}"])


def _full(check: CheckContext, nodes: int, resource: str, amount: int) -> Cause:
    """The nodes are large enough, and taken."""
    is_gpu = check.hardware.is_gpu_resource(resource)
    if resource == "pods" or (is_gpu and amount == 1):
        lack = f"no free {'GPU' if is_gpu else 'pod slot'}"
    else:
        lack = f"less than {format_units(resource, amount)} {resource} free"
    detail = f"all {nodes} suitable nodes have {lack}" if nodes > 1 else f"the one suitable node has {lack}"
    hint = "wait for other pods to leave, or add such nodes" + (
        ", or give the profile a fallback" * (is_gpu and bool(check.profile))
    )
    return Cause(RuleId.INSUFFICIENT_RESOURCES, count_path(check), [detail], [hint])


def ports(check: CheckContext, filtered: FilterResults, _: Problem) -> Cause:
    numbers = listed(f"{port.number}/{port.protocol}" for port in filtered.pod.ports)
    detail = f"host port {numbers} allows one pod on each node"
    return Cause(
        RuleId.HOST_PORT_CONFLICT, count_path(check), [detail], ["drop hostPort and reach the pods through a Service"]
    )


def _spanned(filtered: FilterResults, rule: AntiAffinity, usable: Mask) -> str:
    names = filtered.scenario.fleet.nodes.domains(rule.key).names
    codes = np.flatnonzero(np.bincount(rule.codes[usable] + 1)[1:])
    noun = {"zone": "zone", "region": "region", "hostname": "host"}.get(rule.key.rpartition("/")[2], "domain")
    return f"{counted(len(codes), noun)} ({listed(names[code] for code in codes[:20])})"


def domains(check: CheckContext, filtered: FilterResults, problem: Problem) -> Cause:
    own = {term.key for term in check.resolved.written.anti_affinity if not check.injected_already}
    details = []
    for rule in problem.anti_affinity[:4]:
        source = f"profile {check.profile.name}" if check.profile and rule.key not in own else "required anti-affinity"
        spanned = _spanned(filtered, rule, problem.room > 0)
        details.append(f"{source} keeps one replica per {rule.key}; eligible nodes span {spanned}")
    if len(problem.anti_affinity) > 1:
        details.append("each replica needs a domain of its own under every one of these keys")
    keys = " and ".join(rule.key for rule in problem.anti_affinity[:4])
    return Cause(RuleId.TOO_FEW_DOMAINS, count_path(check), details, [f"add an eligible node in another {keys}"])


def blocked(check: CheckContext, filtered: FilterResults, _: Problem) -> Cause:
    details = []
    pods, namespace = filtered.scenario.fleet.pods, filtered.pod.namespace
    for whose, reason in (("the pod's", AffinityReason.AVOIDS), ("their", AffinityReason.REPELLED)):
        for key, nodes, slots in [why.subject for why in filtered.rejections if why.reason is reason][:3]:
            if closed := (nodes & filtered.eligible).bit_count():
                # Pods of other namespaces are counted, never named.
                names = listed((pod.name for pod in pods.each(slots[:50].tolist()) if pod.namespace == namespace), 3)
                blockers = counted(len(slots), "running pod") + (f" ({names})" if names and check.names_pods else "")
                details.append(f"{blockers}: {whose} anti-affinity on {key} closes {counted(closed, 'eligible node')}")
    path = (
        check.at("affinity", "podAntiAffinity", REQUIRED) if check.resolved.written.anti_affinity else count_path(check)
    )
    return Cause(RuleId.BLOCKED_BY_PODS, path, details, [])


def spread(check: CheckContext, filtered: FilterResults, problem: Problem) -> Cause:
    details = []
    nodes = filtered.scenario.fleet.nodes
    for constraint, unlabelled, skewed, domains, rule in filtered.spread_states[:4]:
        about = f"the spread over {constraint.key} (maxSkew {constraint.max_skew})"
        if not filtered.eligible & ~unlabelled:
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
    path = check.at("topologySpreadConstraints") if check.resolved.written.spreads else count_path(check)
    return Cause(RuleId.SPREAD_UNSATISFIABLE, path, details, [])


def affinity(check: CheckContext, filtered: FilterResults, problem: Problem) -> Cause:
    terms = filtered.pod.affinity
    keys = " and ".join(dict.fromkeys(term.key for term in terms))
    if filtered.alternatives[0].self_affinity:
        detail = f"all replicas must follow the first into one {keys}, and none has room for them all"
    elif filtered.scenario.targets_arrive or filtered.alternatives[0].nodes:
        detail = f"too few eligible nodes share a {keys} with the pods that the affinity asks for"
    elif len(terms) > 1:
        detail = f"no running pod matches all {len(terms)} affinity terms; one pod has to meet them all"
    else:
        scope = "" if terms[0].namespaces != (filtered.pod.namespace,) else " in this namespace"
        detail = f"no running pod{scope} matches {listed(map(str, terms[0].selector or ())) or 'the affinity term'}"
    return Cause(RuleId.AFFINITY_UNSATISFIED, check.at("affinity", "podAffinity", REQUIRED), [detail], [])


# Any other reason gets its plugin's own diagnosis.
BY_REASON: dict[Reason, Diagnose] = {
    NodeRuleReason.UNMATCHED: node_rules,
    BindingReason.NODE_AFFINITY: volumes,
    ZoneReason.OTHER_ZONE: volumes,
    CordonReason.CORDONED: unavailable,
    TaintReason.PASSING: unavailable,
    **dict.fromkeys(ResourceReason, resources),
    PortReason.IN_USE: ports,
    **dict.fromkeys(SpreadReason, spread),
    AffinityReason.NO_TARGET: affinity,
    AffinityReason.AVOIDS: blocked,
    AffinityReason.REPELLED: blocked,
}
