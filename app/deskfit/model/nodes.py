"""A node, trimmed to what placement reads, with its taints and the tolerations that meet them."""

import sys
from collections.abc import Mapping
from typing import NamedTuple

from deskfit.model.fields import (
    InvalidObject,
    Json,
    Labels,
    Path,
    each_map,
    get_bool,
    get_choice,
    get_labels,
    get_map,
    get_str,
    identity,
)
from deskfit.model.resources import format_units, get_quantities, to_units
from deskfit.model.selectors import parse_integer

BUILT_IN_PREFIX = "node.kubernetes.io/"  # Kubernetes sets these taints, and adds tolerations of them to pods
_OPERATORS = ("Equal", "Exists", "Gt", "Lt")  # the last two from Kubernetes 1.35 on, behind a feature gate
# Proposed for a later Kubernetes. They are read, and taken to match whatever the value.
UNMODELLED_OPERATORS = ("SemverEq", "SemverGt", "SemverLt")
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
# A node with one of these may be gone soon.
_LEAVING = frozenset(
    {
        "ToBeDeletedByClusterAutoscaler",
        "DeletionCandidateOfClusterAutoscaler",
        "cloud.google.com/impending-node-termination",
        "karpenter.sh/disrupted",
        "node.cloudprovider.kubernetes.io/shutdown",
        "node.kubernetes.io/out-of-service",
    }
)
_PASSING = _LEAVING | {
    "NodeWithImpairedVolumes",
    "amd-dcm",
    "amd-gpu-driver-upgrade",
    "amd-gpu-unhealthy",
    "karpenter.sh/unregistered",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
}
_PASSING_PREFIXES = (
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "readiness.k8s.io/",
)


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    @property
    def blocks(self) -> bool:
        return self.effect != "PreferNoSchedule"

    @property
    def passing(self) -> bool:
        """Whether the taint is temporary: a controller sets and lifts it, so it never makes a pod impossible."""
        return self.key in _PASSING or self.key.startswith(_PASSING_PREFIXES) or self.key.endswith("/agent-not-ready")

    @property
    def leaving(self) -> bool:
        return self.key in _LEAVING

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator == "Equal":
            return self.value == taint.value
        if self.operator in ("Gt", "Lt"):
            return self._compares_with(taint)
        return True

    def _compares_with(self, taint: Taint) -> bool:
        """Compares the two values as integers. Gt tolerates a taint whose value is greater than the toleration's."""
        own, theirs = parse_integer(self.value), parse_integer(taint.value)
        if own is None or theirs is None:
            return False
        return theirs > own if self.operator == "Gt" else theirs < own

    def covers(self, other: "Toleration") -> bool:
        """Whether it tolerates every taint that the other does."""
        return (
            self.effect in ("", other.effect)
            and self.key in ("", other.key)
            and (self.operator == "Exists" or (self.operator, self.value) == (other.operator, other.value))
        )

    def to_json(self) -> Json:
        return {field: value for field, value in self._asdict().items() if value}


def tolerated(taint: Taint, tolerations: tuple[Toleration, ...]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


def get_taints(parent: Json, key: str, at: Path) -> tuple[Taint, ...]:
    return tuple(
        Taint(get_str(raw, "key", where), get_str(raw, "value", where), get_choice(raw, "effect", where, _EFFECTS))
        for raw, where in each_map(parent, key, at)
    )


def get_tolerations(parent: Json, at: Path, field: str = "tolerations") -> tuple[Toleration, ...]:
    found = []
    for raw, where in each_map(parent, field, at):
        key = get_str(raw, "key", where)
        operator = raw.get("operator")
        if operator not in UNMODELLED_OPERATORS:
            operator = get_choice(raw, "operator", where, _OPERATORS)
        if not key and operator != "Exists":
            raise InvalidObject((*where, "operator"), "must be Exists when key is empty")
        effect = get_choice(raw, "effect", where, ("", *_EFFECTS))
        found.append(Toleration(key, operator, get_str(raw, "value", where), effect))
    return tuple(found)


class Node(NamedTuple):
    """A parsed Node. Amounts are in the scheduler's units."""

    name: str
    labels: Labels
    taints: tuple[Taint, ...]
    cordoned: bool
    allocatable: dict[str, int]
    capacity: dict[str, int]


class PendingCapacity(NamedTuple):
    """What a node may still gain when its drivers have started."""

    resources: Mapping[str, int]
    # Labels and resources under these prefixes have not been published yet, so they could turn out to be anything.
    open_prefixes: tuple[str, ...] = ()


def parse_node(obj: Json) -> Node:
    name = identity(obj)[1]
    if not name:
        raise InvalidObject(("metadata", "name"), "a Node needs a name")
    labels = get_labels(get_map(obj, "metadata", ()), "labels", ("metadata",))
    spec, status = get_map(obj, "spec", ()), get_map(obj, "status", ())
    capacity, allocatable = (
        {sys.intern(name): to_units(name, amount) for name, amount in get_quantities(status, key, ("status",)).items()}
        for key in ("capacity", "allocatable")
    )
    return Node(
        name=sys.intern(name),
        labels={sys.intern(key): sys.intern(value) for key, value in labels.items()},
        taints=get_taints(spec, "taints", ("spec",)),
        cordoned=get_bool(spec, "unschedulable", ("spec",)),
        allocatable=allocatable or capacity,
        capacity=capacity,
    )


def node_manifest(node: Node) -> Json:
    """The smallest object that parse_node reads back as this node."""
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node.name, "labels": dict(node.labels)},
        "spec": {"taints": [taint._asdict() for taint in node.taints], "unschedulable": node.cordoned},
        "status": {
            key: {name: format_units(name, amount) for name, amount in amounts.items()}
            for key, amounts in (("allocatable", node.allocatable), ("capacity", node.capacity))
        },
    }
