"""A pool of nodes that can grow: a declared DesktopPool, or a Karpenter NodePool."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from deskfit.model.fields import Json, Labels, descend, each_map, get_int, get_labels, get_str, identity
from deskfit.model.names import HOSTNAME, ZONE
from deskfit.model.nodes import Node
from deskfit.model.quantity import get_quantities, to_units
from deskfit.model.selectors import Requirement, Selector, can_hold, parse_integer, parse_requirement
from deskfit.model.taints import Taint, get_taints

KARPENTER_POOL_LABEL = "karpenter.sh/nodepool"
# Kubelets and clouds put labels of these domains on every node, whether or not a pool mentions them.
_STANDARD_DOMAINS = ("kubernetes.io", "k8s.io")
# Each of Karpenter's providers describes the instance that it chose under a domain of its own.
_PROVIDER_DOMAINS = ("k8s.aws", "eks.amazonaws.com", "azure.com", "cloud.google.com")


@dataclass(frozen=True, slots=True)
class Pool:
    kind: str
    name: str
    labels: Labels  # on every node of the pool
    members: Selector  # picks the pool's present nodes
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    allocatable: dict[str, int] | None = (
        None  # per node, in the scheduler's units; None if the size is chosen on demand
    )
    zones: tuple[str, ...] = ()  # empty if they are not known
    min_nodes: int = 0
    max_nodes: int | None = None
    requirements: Selector = ()  # labels whose value is chosen on demand
    limits: dict[str, int] = field(default_factory=dict)  # totals over the pool
    open_domains: tuple[str, ...] = _STANDARD_DOMAINS  # labels of these may have any value

    def could_have(self, key: str, wanted: list[Requirement]) -> bool:
        """Whether a future node could meet these requirements on one label."""
        if key in self.labels:
            return all(requirement.accepts(self.labels[key]) for requirement in wanted)
        own = [requirement for requirement in self.requirements if requirement.key == key]
        if key == ZONE and self.zones:
            own.append(Requirement(ZONE, "In", self.zones))
        if own or self._leaves_open(key):
            return can_hold(own + wanted)
        return all(requirement.accepts(None) for requirement in wanted)

    def _leaves_open(self, key: str) -> bool:
        domain = key.rpartition("/")[0]
        if domain.startswith(("node-role.", "node-restriction.")) or domain.endswith("feature.node.kubernetes.io"):
            return False
        return domain.endswith(self.open_domains)

    def node(self, index: int) -> Node:
        """The pool's nth node, with the zones taken in turn."""
        name = f"{self.name}-{index + 1}"
        zone = {ZONE: self.zones[index % len(self.zones)]} if self.zones else {}
        labels = {"kubernetes.io/os": "linux", **self.labels, **zone, HOSTNAME: name}
        return Node(name, labels, self.taints, False, self.allocatable or {}, self.allocatable or {})


def parse_karpenter_pool(obj: Json) -> Pool:
    name = identity(obj)[1]
    spec, at = descend(obj, "spec", "template", "spec"), ("spec", "template", "spec")
    labels = get_labels(descend(obj, "spec", "template", "metadata"), "labels", ("spec", "template", "metadata"))
    requirements = tuple(_karpenter_requirements(spec, at))
    outer = descend(obj, "spec")
    limits = {key: to_units(key, amount) for key, amount in get_quantities(outer, "limits", ("spec",)).items()}
    fixed_size = get_int(outer, "replicas", ("spec",), -1)
    most = limits.pop("nodes", None)
    zoning = [rule for rule in requirements if rule.key == ZONE]
    listed = next((rule.values for rule in zoning if rule.operator == "In"), ())
    seen = [get_str(descend(spec, "nodeClassRef", at=at), "group", (*at, "nodeClassRef"))]
    seen += [rule.key.rpartition("/")[0] for rule in requirements]
    providers = [domain for domain in _PROVIDER_DOMAINS if any(name.endswith(domain) for name in seen)]
    return Pool(
        kind="NodePool",
        name=name,
        labels={**labels, KARPENTER_POOL_LABEL: name},
        members=(Requirement(KARPENTER_POOL_LABEL, "In", (name,)),),
        taints=get_taints(spec, "taints", at),
        startup_taints=get_taints(spec, "startupTaints", at),
        zones=tuple(zone for zone in listed if all(rule.accepts(zone) for rule in zoning)),
        max_nodes=fixed_size if fixed_size >= 0 else most,
        requirements=requirements,
        limits=limits,
        open_domains=(*_STANDARD_DOMAINS, "karpenter.sh", *(providers or _PROVIDER_DOMAINS)),
    )


def _karpenter_requirements(spec: Json, at: tuple[str, ...]) -> Iterator[Requirement]:
    for raw, where in each_map(spec, "requirements", at):
        if get_str(raw, "operator", where) not in ("Gte", "Lte"):
            yield parse_requirement(raw, where)
            continue
        key, operator, values = parse_requirement(raw, where, ("Gte", "Lte"))
        bound = (parse_integer(values[0]) or 0) + (-1 if operator == "Gte" else 1)
        yield Requirement(key, operator[:2], (str(bound),)) if bound >= 0 else Requirement(key, "Exists")
