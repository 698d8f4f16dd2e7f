"""What a profile adds to any Pod, worked out once for each state of the fleet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from deskfit.fleet.bits import Bits, union
from deskfit.fleet.fleet import Fleet
from deskfit.fleet.nodes import MIG_SETTLED
from deskfit.model.fields import Json
from deskfit.model.lazy import memoized
from deskfit.model.names import HOSTNAME, ZONE
from deskfit.model.pools import KARPENTER_POOL_LABEL
from deskfit.model.selectors import Requirement, Selector, matches
from deskfit.profiles.checks import ProfileFindings, check_profile
from deskfit.profiles.choices import Choice
from deskfit.profiles.gpu import naming
from deskfit.profiles.gpu.karpenter import with_preferred_first
from deskfit.profiles.gpu.node_groups import NodeGroups
from deskfit.profiles.gpu.observed_terms import Observed, ObservedTerms
from deskfit.profiles.gpu.platforms import (
    AUTOPILOT_UNSHARED,
    Platforms,
    autopilot_accelerators,
    is_autopilot,
    platforms_of,
)
from deskfit.profiles.gpu.preferences import Preference, preferences
from deskfit.profiles.gpu.rules import expressions, implies, none_of
from deskfit.profiles.gpu.spec import Gpu
from deskfit.profiles.gpu.wrong_pools import WrongPool, excluding, wrong_pools
from deskfit.profiles.hardware import Hardware, Signature, objection, vm_objection
from deskfit.profiles.schema import LOAD_LABELS, DesktopProfile, ProfileSpec
from deskfit.profiles.supply import excluded_nodes, node_rules, repels, supplies, tolerations

# Up to here, naming nodes is shorter and more exact than ruling out their kind.
_FEW_NODES = 16
_CACHE_SIZE = 1024
# For a profile that no known node can meet: an empty list of terms is not valid.
_NOWHERE = (Requirement("deskfit.io/no-gpu-meets-the-profile", "Exists"),)
# A preference that every node meets. As the heaviest, it is the one that Karpenter tries with each required term.
_ANY_NODE = (Requirement("deskfit.io/no-such-label", "DoesNotExist"),)
_MOST_TERMS = 128  # half of what deskfit reads in a Pod; leaving out a term only narrows
_AVOID_WEIGHT = _HEAVIEST = 100


# Says whether a term is one that the profile gave under another state of the fleet.
Voucher = Callable[[Selector], bool]


class Observation(NamedTuple):
    platforms: Platforms
    kinds: Observed
    rules: Selector  # for what GPU labels cannot tell apart
    autopilot: bool
    min_domains: int  # for a balanced spread; 0 for none


def observe(groups: NodeGroups, spec: ProfileSpec, gpu: Gpu, resource: str, *, spreads: bool) -> Observation:
    """Gathers what the fleet means for the node selector terms of one GPU section and resource.

    With `spreads`, nodes that lack the resource matter too: a spread constraint would count their domains.
    """
    platforms = platforms_of(groups, gpu, spreads=spreads)
    misleading = groups.misleading(resource, gpu.sharing)[1]
    usable = groups.able(resource, gpu.count if spreads else 1) & ~misleading
    future_nodes = [each for each in groups.future_nodes if resource in each.resources]
    offering = {kind.signature for kind in groups.kinds if kind.nodes & usable} | {
        each.signature for each in future_nodes
    }
    # Karpenter starts no machine for a pod with a rule on host names, so there a whole NodePool is named instead.
    key = KARPENTER_POOL_LABEL if platforms.karpenter else HOSTNAME
    nameable = _bearing_alone(groups, key, misleading, usable)
    named = nameable if nameable.bit_count() <= _FEW_NODES else 0
    unusable = []
    for signature, nodes in groups.kinds:
        if signature in offering:
            named |= nodes & nameable
        elif nodes & (~named if spreads else misleading & ~named):
            unusable.append(signature)
    names = sorted({node.labels[key] for node in groups.nodes.each(named)})
    rules: Selector = (Requirement(key, "NotIn", tuple(names)),) if names else ()
    rules += excluding(list(wrong_pools(groups, gpu, resource)))
    if groups.in_mig_change & usable:  # a pod that starts there holds a card, and the change then fails
        rules += (MIG_SETTLED,)
    if spec.ha.spreads and spec.ha.key != HOSTNAME:
        rules += _idle_domains(groups, spec, gpu, resource, usable)
    launchable = {each.signature for each in future_nodes if each.pool.is_karpenter}
    kinds = Observed(tuple(sorted(offering)), tuple(sorted(unusable)), tuple(sorted(launchable)))
    zones = _zones_to_fill(groups, spec, gpu, resource, rules) if spec.ha.spreads and spec.ha.key == ZONE else 0
    return Observation(platforms, kinds, rules, is_autopilot(groups.nodes), zones)


def _zones_to_fill(groups: NodeGroups, spec: ProfileSpec, gpu: Gpu, resource: str, rules: Selector) -> int:
    """Counts the zones that have or can get a node, if a declared pool can add one to a zone that has none. Else 0.

    A spread counts only zones that have a node, so from zero Cluster Autoscaler would put all replicas into one.
    """
    nodes, rules, coming = groups.nodes, rules + node_rules(spec), set[str]()
    usable = groups.able(resource, gpu.count) & ~union(bits for _, bits in excluded_nodes(groups, gpu, resource))
    usable &= (
        nodes.present
        & nodes.matching(rules)
        & ~union(nodes.taints[one] for one in nodes.taints if repels(spec, gpu, one))
    )
    present = {zone for zone, bits in nodes.labels.get(ZONE, {}).items() if bits & usable}
    for signature, pool, resources in groups.future_nodes:
        members, empty = nodes.matching(pool.members) & nodes.present, set(pool.zones) - present - coming
        has_room = pool.max_nodes is None or pool.max_nodes - members.bit_count() >= len(empty)
        delivers = not pool.is_karpenter and has_room and pool.key not in groups.fleet.stalled_pools
        suits = resources.get(resource, 0) >= gpu.count and not objection(
            gpu, groups.hardware.device(signature, resource)
        )
        is_allowed = not any(repels(spec, gpu, taint) for taint in pool.taints)
        for zone in empty if delivers and suits and is_allowed else ():
            coming |= {zone} if matches(rules, {**pool.labels, ZONE: zone}) else set()
    return len(present | coming) if coming else 0


def _bearing_alone(groups: NodeGroups, key: str, nodes: Bits, others: Bits) -> Bits:
    """Returns those of `nodes` whose value of the label `key` none of `others` has."""
    found = 0
    for value in {node.labels[key] for node in groups.nodes.each(nodes) if key in node.labels}:
        bearing = groups.nodes.labels[key][value]
        found |= 0 if bearing & others else bearing & nodes
    return found


def _idle_domains(groups: NodeGroups, spec: ProfileSpec, gpu: Gpu, resource: str, usable: Bits) -> Selector:
    """Excludes the topology domains that have no usable node, but match the terms as their labels look alike."""
    key = spec.ha.key or ""
    admitted, serving = 0, 0
    for signature, nodes in groups.kinds:
        if nodes & usable and objection(gpu, groups.hardware.device(signature, resource)) is None:
            serving |= nodes & usable
            # A term for nodes that have no GPU label cannot keep off any other node.
            admitted |= nodes if signature and not naming.vm_device(resource) else groups.nodes.known
    for name, count in spec.network_resources.items():
        serving &= groups.able(name, count)
    growing = [each.pool for each in groups.future_nodes if resource in each.resources]
    idle = [
        value
        for value, nodes in groups.nodes.labels.get(key, {}).items()
        if nodes & admitted
        and not nodes & serving
        and not any(pool.could_have(key, [Requirement(key, "In", (value,))]) for pool in growing)
    ]
    return (Requirement(key, "NotIn", tuple(sorted(idle))),) if idle and serving else ()


@dataclass(frozen=True, slots=True)
class InjectionPlan:
    """The scheduling rules that one choice of a profile adds to any Pod. Pods share them, so do not write to them."""

    terms: list[Json]
    selectors: list[Selector]  # the same terms, parsed
    accelerators: Sequence[str]  # on GKE Autopilot: the values that its node selector may have, the best first
    preferred_nodes: list[Json]
    written_preferences: list[Json]  # those of preferred_nodes that do not follow the fleet
    tolerations: list[Json]
    required_near: list[Json]
    preferred_near: list[Json]
    min_domains: int
    voucher: Callable[[], Voucher]  # a new one for each Pod, as its effort is limited


class Offer(NamedTuple):
    """A profile's choices of GPU on this fleet, its default choice, and the findings about it."""

    choices: tuple[Choice, ...]
    default: Choice
    findings: ProfileFindings


class Planner:
    def __init__(self, hardware: Hardware, fleet: Fleet) -> None:
        self._hardware, self._fleet = hardware, fleet
        self._current: Plans | None = None

    def current(self) -> "Plans":
        plans = self._current
        if plans is None or plans.version != self._fleet.version:
            plans = self._current = Plans(self._hardware, self._fleet)
        return plans


class Plans:
    """Caches the offers, plans and exclusions for one version of the fleet's nodes and pools."""

    def __init__(self, hardware: Hardware, fleet: Fleet) -> None:
        self.version = fleet.version
        self._hardware, self._groups = hardware, NodeGroups(hardware, fleet)

    @memoized(_CACHE_SIZE)
    def offer(self, profile: DesktopProfile) -> Offer:
        by_tier = [supplies(self._groups, profile.spec, gpu) for gpu in profile.spec.tiers]
        choices = tuple(Choice(tier, supply.resource) for tier, found in enumerate(by_tier) for supply in found)
        most_plentiful = min(by_tier[0], key=lambda supply: (supply.tainted, -supply.seats))
        return Offer(choices, Choice(0, most_plentiful.resource), self._findings(profile))

    @memoized(_CACHE_SIZE)
    def plan(self, profile: DesktopProfile, choice: Choice, spreads: bool) -> InjectionPlan:
        """Builds the plan for one choice. `spreads` says whether the Pod has its own hard spread constraint."""
        spec, seen = profile.spec, None
        if (gpu := spec.tiers[choice.tier]) and choice.resource:
            seen = observe(self._groups, spec, gpu, choice.resource, spreads=spreads or spec.ha.spreads)
        avoided = self._groups.model_labels if spec.gpu and not gpu else ()
        return _build(profile, choice, seen, any(pool.is_karpenter for pool in self._groups.pools), avoided)

    def _findings(self, profile: DesktopProfile) -> ProfileFindings:
        names = sorted({*self._groups.resources, *profile.spec.resource_names})
        shown = tuple((signature, name) for name in names for signature in self._groups.signatures(name))
        return _check(self._hardware, profile, shown)

    @memoized(_CACHE_SIZE)
    def wrong_pools(self, profile: DesktopProfile, choice: Choice) -> list[WrongPool]:
        gpu = profile.spec.tiers[choice.tier]
        return list(wrong_pools(self._groups, gpu, choice.resource)) if gpu and choice.resource else []

    @memoized(_CACHE_SIZE)
    def exclusions(self, profile: DesktopProfile, choice: Choice) -> list[tuple[str, Bits]]:
        gpu = profile.spec.tiers[choice.tier]
        return excluded_nodes(self._groups, gpu, choice.resource) if gpu and choice.resource else []


# These two caches outlive a version of the fleet, as most changes leave its kinds of node alone.
@lru_cache(maxsize=_CACHE_SIZE)
def _check(hardware: Hardware, profile: DesktopProfile, shown: tuple[tuple[Signature, str], ...]) -> ProfileFindings:
    return check_profile(hardware, profile, [hardware.device(signature, resource) for signature, resource in shown])


@lru_cache(maxsize=_CACHE_SIZE)
def _build(
    profile: DesktopProfile, choice: Choice, seen: Observation | None, has_node_pools: bool, avoided: tuple[str, ...]
) -> InjectionPlan:
    """`avoided` are the labels of GPU nodes, on which a desktop with no GPU would take the CPUs of one that has."""
    spec = profile.spec
    gpu, extra = spec.tiers[choice.tier], node_rules(spec)
    for_gpu = _gpu_rules(gpu, choice.resource, seen) if gpu and seen else _GpuRules([()])
    written: list[Preference] = [(rule.weight, (rule.requirement,)) for rule in spec.nodes.preferred]
    if gpu:
        written += [(_AVOID_WEIGHT, (none_of(LOAD_LABELS[state], ()),)) for state in dict.fromkeys(spec.avoid)]
    if avoided:
        written.append((_HEAVIEST, tuple(Requirement(key, "DoesNotExist") for key in avoided)))
    liked = [*for_gpu.preferences, *written]
    liked = _harmless_first(liked) if (has_node_pools or (seen and seen.platforms.karpenter)) and gpu else liked
    near: dict[str, list[Json]] = {"required": [], "preferred": []}
    for each in spec.near:
        term: Json = {"labelSelector": {"matchLabels": each.match_labels}, "topologyKey": each.key}
        near[each.mode].append(term | ({"namespaces": each.namespaces} if each.namespaces else {}))

    def voucher() -> Voucher:
        fits = for_gpu.observed.voucher() if for_gpu.observed else None
        return lambda term: implies(term, extra) and (not fits or implies(term, _NOWHERE) or fits(term))

    selectors = [term + extra for term in for_gpu.terms if term or extra]
    return InjectionPlan(
        terms=[{"matchExpressions": expressions(term)} for term in selectors],
        selectors=selectors,
        accelerators=for_gpu.accelerators,
        preferred_nodes=_preferred(liked),
        written_preferences=_preferred(written),
        tolerations=tolerations(spec, gpu),
        required_near=near["required"],
        preferred_near=[{"weight": 50, "podAffinityTerm": term} for term in near["preferred"]],
        min_domains=seen.min_domains if seen else 0,
        voucher=voucher,
    )


class _GpuRules(NamedTuple):
    terms: list[Selector]
    preferences: Sequence[Preference] = ()
    accelerators: Sequence[str] = ()
    observed: ObservedTerms | None = None


def _gpu_rules(gpu: Gpu, resource: str, seen: Observation) -> _GpuRules:
    hardware = seen.platforms.hardware
    if naming.vm_device(resource):
        # The resource's name tells the device, and nodes for VMs have no GPU labels.
        return _GpuRules([_NOWHERE if vm_objection(hardware, gpu, resource) else seen.rules])
    if seen.autopilot and (accelerators := autopilot_accelerators(hardware, gpu)):
        return _GpuRules([AUTOPILOT_UNSHARED], accelerators=accelerators)
    observed = ObservedTerms(seen.platforms, gpu, resource)
    terms = observed.terms(seen.kinds)
    liked = preferences(seen.platforms, gpu, resource, seen.kinds.offering)
    terms = with_preferred_first(terms, liked) if seen.platforms.karpenter else terms
    terms = [term + seen.rules for term in terms[-_MOST_TERMS:]]
    return _GpuRules(terms or [_NOWHERE], liked, observed=observed)


def _harmless_first(liked: list[Preference]) -> list[Preference]:
    """Makes the heaviest preference one that any new node meets, so that it costs Karpenter no required term."""

    def is_harmless(preference: Preference) -> bool:
        return all(rule.operator == "DoesNotExist" for rule in preference[1])

    ranked = sorted(liked, key=lambda preference: (-preference[0], not is_harmless(preference)))
    if not ranked or is_harmless(ranked[0]):
        return ranked
    return [(min(ranked[0][0] + 1, _HEAVIEST), _ANY_NODE), *ranked]


def _preferred(liked: list[Preference]) -> list[Json]:
    return [{"weight": weight, "preference": {"matchExpressions": expressions(term)}} for weight, term in liked]
