"""Replicas that share a failure domain, measured against what their profile or their own rules ask for."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from deskfit.checks.seats import ProfileSeats
from deskfit.context import Context
from deskfit.fleet.bits import Mask, union
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.kubevirt import INSTANCE
from deskfit.model.names import GROUP_LABEL, HOSTNAME, PROFILE_LABEL, TEMPLATE_HASH
from deskfit.model.pod_info import Owner, PodInfo
from deskfit.model.pods import PodShape, parse_pod
from deskfit.model.wording import listed
from deskfit.model.workloads import Workload
from deskfit.reports.audit_finding import AuditFinding, PodsByOwner, audit_finding
from deskfit.scheduler.plugins.node_affinity import attracted
from deskfit.scheduler.plugins.taint_toleration import untolerated

_RULE = RuleId.REPLICAS_SHARE_DOMAIN
_MOVE = ("delete all but one of them; the scheduler never moves a pod",)


class _Wish(NamedTuple):
    """A rule that replicas should be spread evenly over a topology key."""

    key: str
    source: str
    skew: int
    eligible: Callable[[], Mask]


def colocated_replicas(
    context: Context, pods_by_owner: PodsByOwner, workloads: Mapping[tuple[str, Owner], Workload]
) -> Iterator[AuditFinding]:
    eligible = cache(partial(_seated, context))
    for (namespace, owner, name), pods in _groups(context, pods_by_owner).items():
        profile = context.profiles.get(name)
        clashes = _own_rules(context, pods)
        wishes = []
        if profile and (key := profile.spec.ha.key) and profile.spec.ha.mode == "required":
            clashes = {key: _clashing(context, pods, key, profile.spec.ha.across_revisions == "required"), **clashes}
        elif profile and key:
            wishes.append(_Wish(key, f"profile {name}", 1, partial(eligible, name)))
        if workload := workloads.get((namespace, owner)):
            wishes += _written_wishes(context, workload, pods[0])
        faults = [_broken(key, crowded) for key, crowded in clashes.items() if crowded]
        faults = faults or list(filter(None, (_uneven(context, pods, wish) for wish in wishes)))
        if not faults and len({pod.node for pod in pods}) == 1:
            message = f"all {len(pods)} replicas are on node {pods[0].node}"
            hint = "give the profile an ha.level" if profile else "add pod anti-affinity or a spread constraint"
            faults = [(Finding(_RULE, Severity.WARNING, (), message, hints=() if wishes else (hint,)), pods)]
        yield from (audit_finding(namespace, owner, finding, affected) for finding, affected in faults)


def _groups(context: Context, pods_by_owner: PodsByOwner) -> dict[tuple[str, Owner, str], list[PodInfo]]:
    """Groups replicas by namespace, owner and profile. Owners that share the group label count as one Group."""
    nodes = context.fleet.nodes
    present = {node.name for node in nodes.each(nodes.present)}
    members: dict[tuple[str, Owner, str], list[PodInfo]] = {}
    for (namespace, owner), pods in pods_by_owner.items():
        for pod in pods[:1] if owner.kind == INSTANCE else pods:  # a machine has two Pods while it migrates
            name, group = pod.labels.get(PROFILE_LABEL, ""), pod.labels.get(GROUP_LABEL)
            # A Job's pods are not replicas, unless a profile keeps them apart.
            if pod.node in present and ((name and group) or not (owner.is_per_node or owner.kind == "Job")):
                together = Owner("Group", group) if name and group else owner
                members.setdefault((namespace, together, name), []).append(pod)
    return {
        (namespace, pods[0].owner if all(pod.owner == pods[0].owner for pod in pods) else group, name): pods
        for (namespace, group, name), pods in members.items()
        if len(pods) > 1
    }


def _by_domain(context: Context, pods: list[PodInfo], key: str) -> dict[str, list[PodInfo]]:
    found: dict[str, list[PodInfo]] = {}
    for pod in pods:
        node = context.fleet.nodes.get(pod.node)
        if node and (domain := node.labels.get(key, pod.node if key == HOSTNAME else None)) is not None:
            found.setdefault(domain, []).append(pod)
    return found


def _clashing(context: Context, pods: list[PodInfo], key: str, across: bool) -> dict[str, list[PodInfo]]:
    """Finds domains with several replicas. Unless `across`, an old and a new pod of one Deployment may share one."""

    def rolling(together: list[PodInfo]) -> bool:
        revisions = {pod.labels.get(TEMPLATE_HASH) for pod in together}
        return not across and len({pod.owner for pod in together}) == 1 and len(revisions) == len(together)

    domains = _by_domain(context, pods, key)
    return {name: together for name, together in domains.items() if len(together) > 1 and not rolling(together)}


def _own_rules(context: Context, pods: list[PodInfo]) -> dict[str, dict[str, list[PodInfo]]]:
    """Finds required anti-affinity that no longer holds, as after a node was relabelled or a pod given a nodeName."""
    namespace = pods[0].namespace
    labels = context.fleet.namespace_labels(namespace)
    clashes: dict[str, dict[str, list[PodInfo]]] = {}
    for key in {term.key for pod in pods for term in pod.anti_affinity}:
        for domain, together in _by_domain(context, pods, key).items():
            holders = {term: pod for pod in together for term in pod.anti_affinity if term.key == key}
            if len(together) > 1 and any(
                term.selects(namespace, labels, other.labels)
                for term, holder in holders.items()
                for other in together
                if other is not holder
            ):
                clashes.setdefault(key, {})[domain] = together
    return clashes


def _broken(key: str, crowded: dict[str, list[PodInfo]]) -> tuple[Finding, list[PodInfo]]:
    where = listed((f"{domain} holds {len(pods)}" for domain, pods in crowded.items()), 3)
    message = f"replicas must each have their own {key}, but {where}"
    return Finding(_RULE, Severity.ERROR, (), message, hints=_MOVE), [pod for pods in crowded.values() for pod in pods]


def _seated(context: Context, name: str) -> Mask:
    profile_seats = ProfileSeats(context, name)
    return profile_seats.emptied().room > 0


def _allowed(context: Context, pod: PodShape) -> Mask:
    nodes = context.fleet.nodes
    return nodes.mask(nodes.present & attracted(nodes, pod) & ~union(list(untolerated(nodes.taints, pod).values())))


def _written_wishes(context: Context, workload: Workload, sample: PodInfo) -> Iterator[_Wish]:
    pod = parse_pod(workload.template, workload.namespace, workload.template_path)
    labels = context.fleet.namespace_labels(workload.namespace)
    eligible = partial(_allowed, context, pod)
    for _, term in pod.preferred_anti_affinity:
        if term.selects(workload.namespace, labels, sample.labels):
            yield _Wish(term.key, "preferred anti-affinity", 1, eligible)
    for spread in pod.spreads:
        if spread.counts(sample.labels):
            yield _Wish(spread.key, "a spread constraint", spread.max_skew, eligible)


def _uneven(context: Context, pods: list[PodInfo], wish: _Wish) -> tuple[Finding, list[PodInfo]] | None:
    """Warns of replicas that are all in one domain, or could be spread more evenly. Mere sharing is no fault."""
    domains = _by_domain(context, pods, wish.key)
    fullest = max(sorted(domains), key=lambda name: len(domains[name]), default=None)
    if fullest is None or (most := len(domains[fullest])) <= wish.skew:
        return None
    index = context.fleet.nodes.domains(wish.key)
    held = np.zeros(len(index.names) + 1, np.int64)
    for name, together in domains.items():
        held[index.code_of.get(name, -1)] = len(together)
    codes = index.codes[wish.eligible() & (index.codes >= 0)]
    message = f"{wish.source} spreads replicas over {wish.key}, but {fullest} holds {most} of {len(pods)}"
    if len(codes) and most - held[emptiest := codes[held[codes].argmin()]] > wish.skew:
        message += f" and {index.names[emptiest]} holds {held[emptiest]}"
        hint = "delete some of them once the other domains have room; the scheduler never moves a pod"
    elif most == len(pods):
        hint = f"add an eligible node in another {wish.key}"
    else:
        return None
    return Finding(_RULE, Severity.WARNING, (), message, hints=(hint,)), domains[fullest]
