"""A pod that exists, trimmed to what its neighbours need. Replicas share their equal parts, to save memory."""

import sys
from collections.abc import Hashable, Sized
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, TypeVar, cast

from deskfit.model.affinity import PodTerm, parse_pod_term
from deskfit.model.device_claims import ClaimReference, get_claim_references
from deskfit.model.fields import (
    MAX_CONDITIONS,
    MAX_RULES,
    Json,
    Labels,
    descend,
    each_map,
    get_int,
    get_labels,
    get_map,
    get_str,
    identity,
)
from deskfit.model.kept_fields import POD_RULES
from deskfit.model.names import APPLIED_ANNOTATION, DO_NOT_DISRUPT, REQUIRED, ROLLOUT_HASH, TEMPLATE_HASH
from deskfit.model.resources import Port, usage
from deskfit.model.storage import claim_names
from deskfit.model.waiting import Waiting, encoded, parse_waiting, placed_volumes

_Value = TypeVar("_Value")
_ANTI_AFFINITY = ("spec", "affinity", "podAntiAffinity")
_RULE_FIELDS = (*POD_RULES, "priorityClassName", "resourceClaims")
_MOST_SHARED_ITEMS = 24
_LONGEST_SHARED_TEXT = 1024


class Owner(NamedTuple):
    """The workload behind a pod: a Deployment, not its ReplicaSet. A bare Pod is its own owner."""

    kind: str
    name: str

    @property
    def is_per_node(self) -> bool:
        """Whether its pods belong to their nodes: those of a DaemonSet, and static pods."""
        return self.kind in ("DaemonSet", "Node")


class PodInfo(NamedTuple):
    namespace: str
    name: str
    node: str  # empty while the pod is unbound
    owner: Owner
    labels: Labels
    requests: dict[str, int]
    limits: dict[str, int]
    ports: tuple[Port, ...]
    anti_affinity: tuple[PodTerm, ...]
    claims: tuple[str, ...]
    priority: int
    terminating: bool
    applied: str  # the annotation that injection left, if any
    waiting: Waiting | None = None  # for an unbound pod
    unallocated: tuple[ClaimReference, ...] = ()  # the device claims of a pod that has no node, or only an assumed one
    priority_class: str = ""
    has_deadline: bool = False
    protections: tuple[tuple[str, str], ...] = ()  # those of DO_NOT_DISRUPT that it has
    rules: int = 0  # a hash of the other fields that the scheduler reads

    @property
    def key(self) -> "PodKey":
        return self.namespace, self.name

    @property
    def signature(self) -> Hashable:
        """All that decides where the pod can go. Pods with equal signatures can stand in for each other."""
        amounts = frozenset(self.requests.items()), frozenset(self.limits.items())
        own = self.ports, self.claims, self.priority, self.applied, self.rules
        return self.namespace, frozenset(self.labels.items()), *amounts, *own


@lru_cache(maxsize=8192, typed=True)
def _first_equal(value: Any) -> Any:
    return value


@lru_cache(maxsize=2048)
def _mapping(items: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    return {
        sys.intern(key): sys.intern(value) if isinstance(value, str) else _first_equal(value) for key, value in items
    }


def _shared(value: _Value) -> _Value:
    """Interns a value, so that pods share one copy. The caches outlive the pods, so they take only small values."""
    if isinstance(value, dict):
        return cast(_Value, _mapping(tuple(value.items()))) if len(value) <= _MOST_SHARED_ITEMS else value
    size, most = len(cast(Sized, value)), _LONGEST_SHARED_TEXT if isinstance(value, str) else _MOST_SHARED_ITEMS
    return cast(_Value, _first_equal(value)) if size <= most else value


def _within_limits(amounts: dict[str, int]) -> dict[str, int]:
    """Keeps at most MAX_RULES resources, native ones first. No node has more, so the kubelet will refuse such a pod."""
    if len(amounts) <= MAX_RULES:
        return amounts
    return dict(sorted(amounts.items(), key=lambda item: "/" in item[0])[:MAX_RULES])


def _anti_affinity(pod: Json, namespace: str, labels: Labels) -> tuple[PodTerm, ...]:
    """Reads required anti-affinity terms, up to the limits for a pod under review. Dropping the rest only adds room."""
    terms = []
    conditions = 0
    for raw, at in islice(each_map(descend(pod, *_ANTI_AFFINITY), REQUIRED, _ANTI_AFFINITY), MAX_RULES):
        term = parse_pod_term(raw, at, namespace, labels)
        conditions += len(term.selector or ()) + len(term.namespace_selector or ())
        if conditions > MAX_CONDITIONS:
            break
        terms.append(term)
    return tuple(terms)


def controller_of(obj: Json) -> Owner | None:
    for reference, at in each_map(get_map(obj, "metadata", ()), "ownerReferences", ("metadata",)):
        if reference.get("controller") is True:
            return Owner(get_str(reference, "kind", at), get_str(reference, "name", at))
    return None


def owner_of(pod: Json, name: str, labels: Labels) -> Owner:
    owner = controller_of(pod) or Owner("Pod", name)
    if owner.kind == "ReplicaSet":
        for kind, label in (("Deployment", TEMPLATE_HASH), ("Rollout", ROLLOUT_HASH)):
            if label in labels and owner.name.endswith(suffix := f"-{labels[label]}"):
                return Owner(kind, owner.name.removesuffix(suffix))
    return owner


def parse_pod_info(pod: Json) -> PodInfo | None:
    """Parses an existing Pod. Returns None for a finished one, which the scheduler does not see."""
    status = get_map(pod, "status", ())
    if status.get("phase") in ("Succeeded", "Failed"):
        return None
    metadata, spec = get_map(pod, "metadata", ()), get_map(pod, "spec", ())
    namespace, name = identity(pod)
    namespace = sys.intern(namespace)
    labels = _shared(get_labels(metadata, "labels", ("metadata",)))
    requests, limits, ports = usage(spec, ("spec",), status)
    annotations = get_map(metadata, "annotations", ("metadata",))
    node = sys.intern(get_str(spec, "nodeName", ("spec",)))
    return PodInfo(
        namespace=namespace,
        name=name,
        node=node,
        owner=owner_of(pod, name, labels),
        labels=labels,
        requests=_shared(_within_limits(requests)),
        limits=_shared(_within_limits(limits)),
        ports=_shared(ports),
        anti_affinity=_anti_affinity(pod, namespace, labels) if "affinity" in spec else (),
        claims=claim_names(spec, ("spec",), name),
        priority=get_int(spec, "priority", ("spec",), 0, least=-(2**31)),
        terminating=metadata.get("deletionTimestamp") is not None,
        applied=_shared(get_str(annotations, APPLIED_ANNOTATION, ("metadata", "annotations"))),
        waiting=None if node else parse_waiting(pod),
        unallocated=() if node else get_claim_references(spec, ("spec",)),
        priority_class=sys.intern(get_str(spec, "priorityClassName", ("spec",))),
        has_deadline=spec.get("activeDeadlineSeconds") is not None,
        protections=_shared(tuple([one for one in DO_NOT_DISRUPT if annotations.get(one[0]) == one[1]]))
        if annotations
        else (),
        rules=hash(encoded([*map(spec.get, _RULE_FIELDS), placed_volumes(spec)]) or name),
    )


PodKey = tuple[str, str]
