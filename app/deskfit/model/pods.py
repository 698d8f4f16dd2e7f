"""A pod that wants a node: everything about it that the scheduler reads."""

from collections.abc import Mapping
from dataclasses import dataclass

from deskfit.model.affinity import PodTerm, SpreadConstraint, get_spreads, get_weight, preferred_terms, required_terms
from deskfit.model.device_claims import ClaimReference, get_claim_references
from deskfit.model.fields import (
    MAX_CONDITIONS,
    MAX_RULES,
    InvalidObject,
    Json,
    Labels,
    Path,
    each_map,
    get_int,
    get_labels,
    get_list,
    get_map,
    get_str,
)
from deskfit.model.names import PREFERRED, REQUIRED
from deskfit.model.nodes import Toleration, get_tolerations
from deskfit.model.pod_info import Owner, PodInfo
from deskfit.model.resources import Port, usage
from deskfit.model.selectors import NodeTerm, Selector, equalities, get_node_terms, matches, parse_node_term
from deskfit.model.storage import Claim, claim_names

DEFAULT_SCHEDULER = "default-scheduler"


@dataclass(slots=True)
class PodShape:
    namespace: str
    labels: Labels
    requests: dict[str, int]
    limits: dict[str, int]
    ports: tuple[Port, ...]
    node_name: str
    node_selector: Selector
    node_terms: tuple[NodeTerm, ...] | None
    preferred_nodes: tuple[tuple[int, NodeTerm], ...]
    tolerations: tuple[Toleration, ...]
    affinity: tuple[PodTerm, ...]
    anti_affinity: tuple[PodTerm, ...]
    preferred_affinity: tuple[tuple[int, PodTerm], ...]
    preferred_anti_affinity: tuple[tuple[int, PodTerm], ...]
    spreads: tuple[SpreadConstraint, ...]
    claims: tuple[str, ...]
    priority: int
    preempts: bool
    scheduler: str
    gated: bool
    device_claims: tuple[ClaimReference, ...]
    spec: Json  # as it was read, for a plugin that has fields of its own
    siblings: Selector | None = None  # its workload's selector
    planned_claims: Mapping[str, Claim] | None = None  # those of `claims` that its controller makes if they are absent

    @property
    def has_pod_rules(self) -> bool:
        """Whether it has any rule about other pods, required or preferred."""
        preferred = self.preferred_affinity or self.preferred_anti_affinity
        return bool(self.affinity or self.anti_affinity or self.spreads or preferred)

    @property
    def hard_spreads(self) -> list[SpreadConstraint]:
        return [spread for spread in self.spreads if spread.hard]

    def on_node(self, node: str, name: str, owner: Owner) -> PodInfo:
        """The record that this pod would have if it were bound to the node."""
        return PodInfo(
            namespace=self.namespace,
            name=name,
            node=node,
            owner=owner,
            labels=self.labels,
            requests=self.requests,
            limits=self.limits,
            ports=self.ports,
            anti_affinity=self.anti_affinity,
            claims=self.claims,
            priority=self.priority,
            terminating=False,
            applied="",
            unallocated=self.device_claims,
            priority_class=self.spec.get("priorityClassName") or "",
            has_deadline=self.spec.get("activeDeadlineSeconds") is not None,
        )

    def allows_node(self, name: str, labels: Labels) -> bool:
        """Whether one node meets the node selector and the required node affinity."""
        return matches(self.node_selector, labels) and (
            self.node_terms is None or any(term.accepts(name, labels) for term in self.node_terms)
        )


def parse_pod(pod: Json, namespace: str, at: Path = ()) -> PodShape:
    """Reads a Pod or a pod template; `at` is where it stands in its manifest."""
    labels = get_labels(get_map(pod, "metadata", at), "labels", (*at, "metadata"))
    spec, at = get_map(pod, "spec", at), (*at, "spec")
    if not get_list(spec, "containers", at):
        raise InvalidObject((*at, "containers"), "a pod needs at least one container")
    affinity, in_affinity = get_map(spec, "affinity", at), (*at, "affinity")
    nodes, in_nodes = get_map(affinity, "nodeAffinity", in_affinity), (*in_affinity, "nodeAffinity")
    near, liked_near = _pod_terms(affinity, "podAffinity", in_affinity, namespace, labels)
    apart, liked_apart = _pod_terms(affinity, "podAntiAffinity", in_affinity, namespace, labels)
    requests, limits, ports = usage(spec, at)
    shape = PodShape(
        namespace=namespace,
        labels=labels,
        requests=requests,
        limits=limits,
        ports=ports,
        node_name=get_str(spec, "nodeName", at),
        node_selector=equalities(get_labels(spec, "nodeSelector", at)) if "nodeSelector" in spec else (),
        node_terms=get_node_terms(nodes, REQUIRED, in_nodes) if nodes else None,
        preferred_nodes=tuple([_preferred_node_term(*item) for item in each_map(nodes, PREFERRED, in_nodes)]),
        tolerations=get_tolerations(spec, at),
        affinity=near,
        anti_affinity=apart,
        preferred_affinity=liked_near,
        preferred_anti_affinity=liked_apart,
        spreads=get_spreads(spec, at, labels) if "topologySpreadConstraints" in spec else (),
        claims=claim_names(spec, at) if "volumes" in spec else (),
        priority=get_int(spec, "priority", at, 0, least=-(2**31)),
        preempts=get_str(spec, "preemptionPolicy", at) != "Never",
        scheduler=get_str(spec, "schedulerName", at, DEFAULT_SCHEDULER),
        gated=bool(get_list(spec, "schedulingGates", at)),
        device_claims=get_claim_references(spec, at) if "resourceClaims" in spec else (),
        spec=spec,
    )
    _check_limits(shape, at)
    return shape


def _pod_terms(
    affinity: Json, field: str, at: Path, namespace: str, labels: Labels
) -> tuple[tuple[PodTerm, ...], tuple[tuple[int, PodTerm], ...]]:
    """The required and the preferred terms under podAffinity or podAntiAffinity."""
    if field not in affinity:
        return (), ()
    rules, at = get_map(affinity, field, at), (*at, field)
    return required_terms(rules, at, namespace, labels), preferred_terms(rules, at, namespace, labels)


def _preferred_node_term(raw: Json, at: Path) -> tuple[int, NodeTerm]:
    return get_weight(raw, at), parse_node_term(get_map(raw, "preference", at), (*at, "preference"))


def _check_limits(shape: PodShape, at: Path) -> None:
    node_terms = [*(shape.node_terms or ()), *[term for _, term in shape.preferred_nodes]]
    required: tuple[PodTerm | SpreadConstraint, ...] = (*shape.affinity, *shape.anti_affinity, *shape.spreads)
    conditions = len(shape.node_selector)
    for labels, names in node_terms:
        conditions += len(labels) + len(names)
    for rule in required:
        conditions += len(rule.selector or ())
    if conditions > MAX_CONDITIONS:
        raise InvalidObject(at, f"has {conditions} conditions in its selectors; the limit is {MAX_CONDITIONS}")
    for what, count in (
        ("node selector terms", len(node_terms)),
        (
            "pod affinity terms and spread constraints",
            len(required) + len(shape.preferred_affinity) + len(shape.preferred_anti_affinity),
        ),
        ("tolerations", len(shape.tolerations)),
        ("host ports", len(shape.ports)),
        ("volume claims", len(shape.claims)),
        ("kinds of resource", len(shape.requests)),
    ):
        if count > MAX_RULES:
            raise InvalidObject(at, f"has {count} {what}; the limit is {MAX_RULES}")
