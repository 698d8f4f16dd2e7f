"""Rules between pods: affinity terms and spread constraints, with matchLabelKeys merged in."""

from typing import NamedTuple

from deskfit.model.fields import (
    InvalidObject,
    Json,
    Labels,
    Path,
    each_map,
    get_choice,
    get_int,
    get_map,
    get_str,
    get_strings,
)
from deskfit.model.names import PREFERRED, REQUIRED
from deskfit.model.selectors import Requirement, Selector, get_selector, matches


class PodTerm(NamedTuple):
    """A pod affinity or anti-affinity term. Where it names no namespace, the pod's own is already filled in."""

    key: str
    selector: Selector | None
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None

    def selects(self, namespace: str, namespace_labels: Labels, labels: Labels) -> bool:
        in_scope = namespace in self.namespaces or matches(self.namespace_selector, namespace_labels)
        return in_scope and matches(self.selector, labels)


class SpreadConstraint(NamedTuple):
    key: str
    selector: Selector | None
    max_skew: int
    min_domains: int
    hard: bool
    honours_affinity: bool
    honours_taints: bool
    node_by_node: bool = False  # it sees no node but the one that is being tried

    def counts(self, labels: Labels) -> bool:
        """Whether a pod with these labels is counted. Unlike in an affinity term, the empty selector matches none."""
        return bool(self.selector) and matches(self.selector, labels)


def _topology_key(raw: Json, at: Path) -> str:
    if key := get_str(raw, "topologyKey", at):
        return key
    raise InvalidObject((*at, "topologyKey"), "is required")


def _merged_selector(raw: Json, at: Path, labels: Labels) -> Selector | None:
    selector = get_selector(raw, "labelSelector", at)
    for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
        if field in raw and (keys := get_strings(raw, field, at)):
            if selector is None:
                raise InvalidObject((*at, field), "needs a labelSelector")
            added = [Requirement(key, operator, (labels[key],)) for key in keys if key in labels]
            selector = tuple(dict.fromkeys((*selector, *added)))  # a stored pod holds them already
    return selector


def parse_pod_term(raw: Json, at: Path, namespace: str, labels: Labels) -> PodTerm:
    namespaces, chosen = get_strings(raw, "namespaces", at), get_selector(raw, "namespaceSelector", at)
    if not namespaces and chosen is None:
        namespaces = (namespace,)
    return PodTerm(_topology_key(raw, at), _merged_selector(raw, at, labels), namespaces, chosen)


def required_terms(rules: Json, at: Path, namespace: str, labels: Labels) -> tuple[PodTerm, ...]:
    """Reads the required terms of a podAffinity or podAntiAffinity mapping."""
    if REQUIRED not in rules:
        return ()
    return tuple([parse_pod_term(*item, namespace, labels) for item in each_map(rules, REQUIRED, at)])


def preferred_terms(rules: Json, at: Path, namespace: str, labels: Labels) -> tuple[tuple[int, PodTerm], ...]:
    """Reads the preferred terms of a podAffinity or podAntiAffinity mapping, each with its weight."""
    found = []
    for raw, where in each_map(rules, PREFERRED, at):
        term = parse_pod_term(get_map(raw, "podAffinityTerm", where), (*where, "podAffinityTerm"), namespace, labels)
        found.append((get_weight(raw, where), term))
    return tuple(found)


def get_weight(raw: Json, at: Path) -> int:
    weight = get_int(raw, "weight", at, 0)
    if not 1 <= weight <= 100:
        raise InvalidObject((*at, "weight"), "must be between 1 and 100")
    return weight


def get_spreads(spec: Json, at: Path, labels: Labels) -> tuple[SpreadConstraint, ...]:
    if "topologySpreadConstraints" not in spec:
        return ()
    return tuple(
        SpreadConstraint(
            key=_topology_key(raw, where),
            selector=_merged_selector(raw, where, labels),
            max_skew=get_int(raw, "maxSkew", where, 1, least=1),
            min_domains=get_int(raw, "minDomains", where, 1, least=1),
            hard=get_choice(raw, "whenUnsatisfiable", where, ("DoNotSchedule", "ScheduleAnyway")) == "DoNotSchedule",
            honours_affinity=get_choice(raw, "nodeAffinityPolicy", where, ("Honor", "Ignore")) == "Honor",
            honours_taints=get_choice(raw, "nodeTaintsPolicy", where, ("Ignore", "Honor")) == "Honor",
        )
        for raw, where in each_map(spec, "topologySpreadConstraints", at)
    )
