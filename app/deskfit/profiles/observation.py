"""What a fleet shows that bears on the node terms of one choice. Equal observations give equal terms."""

from typing import NamedTuple

from deskfit.fleet.bits import Bits
from deskfit.model.names import HOSTNAME
from deskfit.model.pools import KARPENTER_POOL_LABEL
from deskfit.model.selectors import Requirement, Selector
from deskfit.profiles.gpu import naming
from deskfit.profiles.gpu.autopilot import is_autopilot
from deskfit.profiles.gpu.devices import objection
from deskfit.profiles.gpu.node_groups import NodeGroups
from deskfit.profiles.gpu.observed_terms import Observed
from deskfit.profiles.gpu.platforms import Platforms, platforms_of
from deskfit.profiles.gpu.spec import Gpu
from deskfit.profiles.schema import ProfileSpec

# Up to here, naming nodes is shorter and more exact than ruling out their kind.
_FEW_NODES = 16


class Observation(NamedTuple):
    platforms: Platforms
    kinds: Observed
    rules: Selector  # for what GPU labels cannot tell apart
    autopilot: bool


def observe(groups: NodeGroups, spec: ProfileSpec, gpu: Gpu, resource: str, *, spreads: bool) -> Observation:
    """With `spreads`, nodes that lack the resource matter too: a spread constraint would count their domains."""
    platforms = platforms_of(groups, gpu, spreads=spreads)
    misleading = groups.misleading(resource, gpu.sharing)[1]
    usable = groups.able(resource, gpu.count if spreads else 1) & ~misleading
    prospects = [each for each in groups.prospects if resource in each.resources]
    offering = {kind.signature for kind in groups.kinds if kind.nodes & usable} | {each.signature for each in prospects}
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
    if spec.ha.spreads and spec.ha.key != HOSTNAME:
        rules += _idle_domains(groups, spec, gpu, resource, usable)
    launchable = {each.signature for each in prospects if each.pool.is_karpenter}
    kinds = Observed(tuple(sorted(offering)), tuple(sorted(unusable)), tuple(sorted(launchable)))
    return Observation(platforms, kinds, rules, is_autopilot(groups.nodes))


def _bearing_alone(groups: NodeGroups, key: str, nodes: Bits, others: Bits) -> Bits:
    """Those of the nodes whose value of a label none of the others has."""
    found = 0
    for value in {node.labels[key] for node in groups.nodes.each(nodes) if key in node.labels}:
        bearing = groups.nodes.labels[key][value]
        found |= 0 if bearing & others else bearing & nodes
    return found


def _idle_domains(groups: NodeGroups, spec: ProfileSpec, gpu: Gpu, resource: str, usable: Bits) -> Selector:
    """Rules out the domains with no usable node that the terms admit all the same, as their labels look alike."""
    key = spec.ha.key or ""
    admitted, serving = 0, 0
    for signature, nodes in groups.kinds:
        if nodes & usable and objection(gpu, groups.hardware.device(signature, resource)) is None:
            serving |= nodes & usable
            # A term for nodes that have no GPU label cannot keep off any other node.
            admitted |= nodes if signature and not naming.vm_device(resource) else groups.nodes.known
    for name, count in spec.network_resources.items():
        serving &= groups.able(name, count)
    growing = [each.pool for each in groups.prospects if resource in each.resources]
    idle = [
        value
        for value, nodes in groups.nodes.labels.get(key, {}).items()
        if nodes & admitted
        and not nodes & serving
        and not any(pool.could_have(key, [Requirement(key, "In", (value,))]) for pool in growing)
    ]
    return (Requirement(key, "NotIn", tuple(sorted(idle))),) if idle and serving else ()
