"""A pool of nodes that can grow: a declared DesktopPool, or a Karpenter NodePool."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from deskfit.model.fields import Json, Labels, descend, each_map, get_int, get_labels, get_str, identity
from deskfit.model.instance_types import INSTANCE_TYPE, PROVIDERS, MachineType, Provider
from deskfit.model.names import HOSTNAME, REGION, ZONE
from deskfit.model.nodes import Node, Taint, get_taints
from deskfit.model.resources import get_quantities, to_units
from deskfit.model.selectors import (
    Requirement,
    Selector,
    by_key,
    can_hold,
    equalities,
    parse_integer,
    parse_requirement,
)

PoolKey = tuple[str, str]  # its kind and name
KARPENTER_POOL_LABEL = "karpenter.sh/nodepool"
# Kubelets and clouds put labels of these domains on every node, whether or not a pool mentions them.
_STANDARD_DOMAINS = ("kubernetes.io", "k8s.io")
# Each of Karpenter's providers describes the instance that it chose under a domain of its own.
_PROVIDER_DOMAINS = ("k8s.aws", "eks.amazonaws.com", "azure.com", "cloud.google.com")
# Labels that a node gets with the same value as a standard one: older names, and those of the disk drivers.
_ALIASES = {
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "topology.ebs.csi.aws.com/zone": ZONE,
    "topology.ebs.csi.eks.amazonaws.com/zone": ZONE,
    "topology.disk.csi.azure.com/zone": ZONE,
    "topology.gke.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "beta.kubernetes.io/arch": "kubernetes.io/arch",
    "beta.kubernetes.io/os": "kubernetes.io/os",
}
_CARD_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}


def standard_key(key: str) -> str:
    return _ALIASES.get(key, key)


@dataclass(frozen=True, slots=True)
class Pool:
    kind: str
    name: str
    labels: Labels  # on every node of the pool
    members: Selector  # picks the pool's present nodes
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    # For each node, in the scheduler's units; None if the size is chosen on demand.
    allocatable: dict[str, int] | None = None
    zones: tuple[str, ...] = ()  # empty if they are not known
    min_nodes: int = 0
    max_nodes: int | None = None
    requirements: Selector = ()  # labels whose value is chosen on demand
    limits: dict[str, int] = field(default_factory=dict)  # totals over the pool
    open_domains: tuple[str, ...] = _STANDARD_DOMAINS  # labels of these may have any value
    provider: Provider | None = None  # of a NodePool, if deskfit knows its machine types
    # The pool narrowed to each kind of GPU machine that its provider can add to it.
    gpu_variants: tuple["Pool", ...] = ()
    machines: tuple[MachineType, ...] = ()  # of such a variant; none if they are not known
    is_ready: bool = True

    @property
    def key(self) -> "PoolKey":
        return self.kind, self.name

    @property
    def is_karpenter(self) -> bool:
        return self.kind == "NodePool"

    @property
    def with_gpus(self) -> tuple["Pool", ...]:
        """What the pool can add for a pod that asks for a GPU."""
        return self.gpu_variants if self.provider else (self,)

    def could_have(self, key: str, wanted: list[Requirement]) -> bool:
        """Whether a future node could meet these requirements on one label."""
        key = key if key in self.labels else standard_key(key)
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
    requirements = tuple(rule._replace(key=standard_key(rule.key)) for rule in _karpenter_requirements(spec, at))
    outer = descend(obj, "spec")
    limits = {key: to_units(key, amount) for key, amount in get_quantities(outer, "limits", ("spec",)).items()}
    fixed_size = get_int(outer, "replicas", ("spec",), -1)
    most = limits.pop("nodes", None)
    zoning = [rule for rule in (*requirements, *equalities(labels)) if standard_key(rule.key) == ZONE]
    listed = next((rule.values for rule in zoning if rule.operator == "In"), ())
    seen = [get_str(descend(spec, "nodeClassRef", at=at), "group", (*at, "nodeClassRef"))]
    seen += [rule.key.rpartition("/")[0] for rule in requirements]
    providers = [domain for domain in _PROVIDER_DOMAINS if any(name.endswith(domain) for name in seen)]
    provider = next((each for name in seen for each in PROVIDERS if each.domain == name), None)
    pool = Pool(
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
        is_ready=not any(
            (condition.get("type"), condition.get("status")) == ("Ready", "False")
            for condition, _ in each_map(descend(obj, "status"), "conditions", ("status",))
        ),
        open_domains=(*_STANDARD_DOMAINS, "karpenter.sh", *(providers or _PROVIDER_DOMAINS)),
    )
    return replace(pool, provider=provider, gpu_variants=tuple(_gpu_variants(pool, provider))) if provider else pool


def _gpu_variants(pool: Pool, provider: Provider) -> Iterator[Pool]:
    rules = by_key((*pool.requirements, *equalities(pool.labels)))
    alike: dict[tuple[tuple[str, str], ...], list[MachineType]] = {}
    for machine in provider.machine_types:
        if _allows(rules, machine) and machine.cards <= _card_limit(pool, machine.gpu[provider.vendor], machine.cards):
            alike.setdefault(tuple(machine.gpu.items()), []).append(machine)
    for gpu, machines in alike.items():
        cards = [machine.cards for machine in machines]
        counts = Requirement(provider.cards, "In", tuple(map(str, sorted(set(cards)))))
        if max(cards):
            yield replace(
                pool,
                labels=dict(gpu) | dict(pool.labels),
                requirements=(*pool.requirements, counts),
                machines=tuple(machines),
            )
    if _may_add_unlisted_gpus(pool, provider, rules):
        yield pool


def _allows(rules: dict[str, list[Requirement]], machine: MachineType) -> bool:
    """Whether a machine type meets the rules. A rule on a label that the table lacks, such as bandwidth, is met."""
    return all(rule.accepts(value) for key, value in machine.labels.items() for rule in rules.get(key, ()))


def _card_limit(pool: Pool, vendor: str, default: int) -> int:
    return pool.limits.get(_CARD_RESOURCES[vendor], default)


def _may_add_unlisted_gpus(pool: Pool, provider: Provider, rules: dict[str, list[Requirement]]) -> bool:
    """Whether the pool may add a GPU machine type that the table lacks. Only the pool's own rules can exclude that."""
    needs = (
        Requirement(provider.machine_class, "In", provider.gpu_classes),
        Requirement(provider.vendor, "In", tuple(_CARD_RESOURCES)),
        Requirement(provider.cards, "Gt", ("0",)),
    )
    if not all(pool.could_have(need.key, [need]) for need in needs):
        return False
    for key, prefixes in provider.gpu_prefixes.items():
        known = {machine.labels[key] for machine in provider.machine_types}
        for rule in rules.get(key, ()):
            unlisted = any(value.startswith(prefixes) and value not in known for value in rule.values)
            if rule.operator == "DoesNotExist" or (rule.operator == "In" and not unlisted):
                return False
    return True


def _karpenter_requirements(spec: Json, at: tuple[str, ...]) -> Iterator[Requirement]:
    for raw, where in each_map(spec, "requirements", at):
        if get_str(raw, "operator", where) not in ("Gte", "Lte"):
            yield parse_requirement(raw, where)
            continue
        key, operator, values = parse_requirement(raw, where, ("Gte", "Lte"))
        bound = (parse_integer(values[0]) or 0) + (-1 if operator == "Gte" else 1)
        yield Requirement(key, operator[:2], (str(bound),)) if bound >= 0 else Requirement(key, "Exists")
