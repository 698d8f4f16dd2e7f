"""Which resource names can meet a GPU section on a fleet, and why the other nodes cannot."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from deskfit.fleet.bits import Bits
from deskfit.model.fields import Json
from deskfit.model.names import HOSTNAME
from deskfit.model.nodes import Taint, get_tolerations, tolerated
from deskfit.model.selectors import Requirement, Selector, by_key
from deskfit.profiles.gpu import naming
from deskfit.profiles.gpu.devices import Device
from deskfit.profiles.gpu.naming import DEFAULT_RESOURCE
from deskfit.profiles.gpu.node_groups import NodeGroups
from deskfit.profiles.gpu.spec import Gpu, resource_objection
from deskfit.profiles.hardware import objection
from deskfit.profiles.schema import ProfileSpec


class GpuSupply(NamedTuple):
    """What the nodes and pools that meet a profile have of one resource."""

    resource: str
    seats: int = 0  # whether free or not
    memory: float = 0  # GiB that a desktop gets of the smallest device; 0 if it is not known
    tainted: bool = False  # all of it is behind taints that the profile does not tolerate


class _Source(NamedTuple):
    device: Device
    tainted: bool
    seats: int


def supplies(groups: NodeGroups, spec: ProfileSpec, gpu: Gpu | None) -> list[GpuSupply]:
    """Lists the resources that meet a GPU section, the smallest first; with none, the vendor's usual resource."""
    if gpu is None or gpu.uses_dra:
        return [GpuSupply("")]
    if gpu.resource_name:
        return [GpuSupply(gpu.resource_name)]
    found = []
    for name in groups.resources:
        # A container can do nothing with a device that is meant for a virtual machine.
        if naming.vendor_of(name) != gpu.vendor or resource_objection(gpu, name) or naming.vm_device(name):
            continue
        sources = _sources(groups, spec, gpu, name, partial(repels, spec, gpu))
        fitting = [each for each in sources if each.seats and objection(gpu, each.device) is None]
        if usable := [each for each in fitting if not each.tainted] or fitting:
            memory = min(each.device.memory or 0 for each in usable)
            found.append(GpuSupply(name, sum(each.seats for each in usable), memory, usable[0].tainted))
    found.sort(key=lambda supply: (supply.tainted, supply.memory, -supply.seats, supply.resource))
    return found or [GpuSupply(DEFAULT_RESOURCE[gpu.vendor])]


def _sources(
    groups: NodeGroups, spec: ProfileSpec, gpu: Gpu, name: str, repels: Callable[[Taint], bool]
) -> Iterator[_Source]:
    """The devices on the nodes and pools that meet the rest of the profile."""
    nodes, rules = groups.nodes, node_rules(spec)
    needs = {**spec.network_resources, name: gpu.count}
    allowed = nodes.matching(rules) & ~groups.misleading(name, gpu.sharing)[1]
    for resource, count in needs.items():
        allowed &= groups.able(resource, count)
    tainted = 0
    for taint in filter(repels, nodes.taints):
        tainted |= nodes.taints[taint]
    for kind in groups.kinds:
        if bits := kind.nodes & allowed:
            device = groups.hardware.device(kind.signature, name)
            yield _Source(device, False, groups.seats(bits & ~tainted, name, gpu.count))
            yield _Source(device, True, groups.seats(bits & tainted, name, gpu.count))
    for signature, pool, resources in groups.future_nodes:
        wanted = needs if pool.allocatable else {name: gpu.count}
        enough = all(resources.get(resource, 0) >= count for resource, count in wanted.items())
        if enough and all(pool.could_have(key, each) for key, each in by_key(rules).items()):
            # How much a pool of machines chosen on demand will add is not known, so it counts for little.
            growth = max(pool.max_nodes - nodes.matching(pool.members).bit_count(), 0) if pool.max_nodes else 1
            each = resources[name] // gpu.count if pool.allocatable else 1
            yield _Source(groups.hardware.device(signature, name), any(map(repels, pool.taints)), growth * each)


def excluded_nodes(groups: NodeGroups, gpu: Gpu, resource: str) -> list[tuple[str, Bits]]:
    reasons: dict[str, Bits] = {}
    changing = groups.in_mig_change & groups.able(resource)
    left = groups.nodes.known & ~changing
    for name in dict.fromkeys((resource, *groups.resources)):
        able = left & groups.able(name)
        left &= ~able
        too_few = ~groups.able(name, gpu.count)
        phrase, misleading = groups.misleading(name, gpu.sharing)
        for kind in groups.kinds:
            if not (bits := kind.nodes & able):
                continue
            if naming.vendor_of(name) not in (None, gpu.vendor):
                reason = f"have no {gpu.vendor} GPU"
            elif not (reason := objection(gpu, groups.hardware.device(kind.signature, name)) or ""):
                reasons[phrase] = reasons.get(phrase, 0) | (bits & misleading)
                bits &= ~misleading
                reason = f"have fewer than {gpu.count} GPUs" if name == resource else f"offer {name}, not {resource}"
                bits &= too_few if name == resource else bits
            reasons[reason] = reasons.get(reason, 0) | bits
    found = [
        ("have no GPU", left),
        ("are in the midst of a MIG change", changing),
        *sorted(reasons.items(), key=lambda item: (-item[1].bit_count(), item[0])),
    ]
    return [(reason, bits) for reason, bits in found if bits]


def node_rules(spec: ProfileSpec) -> Selector:
    """Returns the profile's required node rules, plus Exists on the topology key of required anti-affinity.

    Anti-affinity does not bind on a node that lacks that label. The host name gets no rule: every node has one, and
    Karpenter starts no machine for a pod with a rule on it.
    """
    key = spec.ha.key if spec.ha.mode == "required" else None
    binding = (Requirement(key, "Exists"),) if key and key != HOSTNAME else ()
    return tuple(dict.fromkeys((*spec.nodes.selector, *binding)))


def tolerations(spec: ProfileSpec, gpu: Gpu | None) -> list[Json]:
    found = [{"key": DEFAULT_RESOURCE[gpu.vendor], "operator": "Exists", "effect": "NoSchedule"}] if gpu else []
    for toleration in spec.tolerations:
        entry = toleration.model_dump(by_alias=True, exclude_defaults=True) | {"operator": toleration.operator}
        if entry not in found:
            found.append(entry)
    return found


def repels(spec: ProfileSpec, gpu: Gpu, taint: Taint) -> bool:
    """Tells whether a lasting taint keeps a profile's desktops away."""
    tolerating = get_tolerations({"tolerations": tolerations(spec, gpu)}, ())
    return taint.blocks and not taint.passing and not tolerated(taint, tolerating)
