"""The nodes that could come for a pod: a template for each zone of each pool, and signs of pools that are not known."""

import math

from deskfit.context import Context
from deskfit.fleet.bits import Bits, union
from deskfit.fleet.fleet import Fleet
from deskfit.fleet.nodes import NodeIndex
from deskfit.model.instance_types import MachineType
from deskfit.model.kinds import AUTOSCALER_STATUS
from deskfit.model.pools import KARPENTER_POOL_LABEL, Pool
from deskfit.model.selectors import parse_integer
from deskfit.profiles.gpu import naming
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.node_template import ANY_NODE, NodeTemplate, names_hosts
from deskfit.scheduler.plugins.node_affinity import NodeAffinity
from deskfit.solver.problem import UNLIMITED

_VALUES_PER_STEP = 32
_MOST_SLICES = 7  # of one card under MIG
_REPLICAS = "nvidia.com/gpu.replicas"
_MIG_LABELS = ("nvidia.com/mig", "nvidia.com/gpu.slices.")
_AUTOSCALER_TAINTS = ("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler")
_APP_LABELS = ("app", "k8s-app", "app.kubernetes.io/name")
_AUTOSCALER_APPS = (
    "cluster-autoscaler",
    *(f"{cloud}-cluster-autoscaler" for cloud in ("aws", "azure", "gce", "clusterapi")),
)


def node_templates(filtered: FilterResults) -> list[NodeTemplate]:
    """The future nodes that meet the pod's node rules. One that cannot take the pod has no room."""
    pod, fleet, found = filtered.pod, filtered.scenario.fleet, []
    if not fleet.pools:
        return []
    rules = (*pod.node_selector, *(rule for term in pod.node_terms or () for rule in term.labels))
    steps = (len(rules) + sum(len(rule.values) for rule in rules) // _VALUES_PER_STEP) // 2
    for pool in fleet.pools.values():
        machines = _machines(pool, pod.requests, fleet.nodes)
        for zone in pool.zones or (None,):
            room = None
            for variant, most in machines:
                filtered.scenario.budget.charge(steps)
                node = NodeTemplate(variant, zone, gpus=most)
                if NodeAffinity().on_new_node(node, filtered) and (room := filtered.on_new_node(node)):
                    break
            if room is not None:
                found.append(NodeTemplate(pool, zone, room))
    return found


def _machines(pool: Pool, requests: dict[str, int], nodes: NodeIndex) -> list[tuple[Pool, dict[str, int]]]:
    """The kinds of machine that a pool can add for these GPU requests, each with its GPUs, the roomiest first."""
    if not any(map(naming.vendor_of, requests)) or pool.allocatable is not None:
        return [(pool, {})]
    machines = [(variant, _gpus_on(variant, pool, requests, nodes)) for variant in pool.with_gpus]
    return sorted(machines, key=lambda machine: -min(machine[1].values(), default=UNLIMITED))


def is_pinned(filtered: FilterResults) -> bool:
    """Whether the pod, or a volume of it, is tied to nodes by name, so that no new node can help it."""
    pod = filtered.pod
    alternatives = [pod.node_terms or ANY_NODE, *filtered.volumes.places.values()]
    return bool(pod.node_name) or any(all(names_hosts(pod.node_selector, t) for t in terms) for terms in alternatives)


def _gpus_on(variant: Pool, pool: Pool, requests: dict[str, int], nodes: NodeIndex) -> dict[str, int]:
    """Returns the most of each GPU resource on one machine that holds the pod, for a kind whose machines are known."""
    if not variant.machines or pool.provider is None:
        return {}
    most, cards = {}, max((machine.cards for machine in variant.machines if _holds(machine, requests)), default=0)
    for name in filter(naming.vendor_of, requests):
        # Karpenter picks a machine by its cards, so two slices of one card still need a machine with two.
        enough = requests[name] <= cards and naming.vendor_of(name) == variant.labels[pool.provider.vendor]
        offered = not naming.slice_of(name) or _is_partitioned(pool) or _members_offer(pool, name, nodes)
        most[name] = cards * units_per_card(pool, name, nodes) if enough and offered else 0
    return most


def _holds(machine: MachineType, requests: dict[str, int]) -> bool:
    """The kubelet keeps some of a machine's CPUs and memory, so a pod cannot have them all."""
    return requests.get("cpu", 0) < machine.cpus * 1000 and requests.get("memory", 0) < machine.gib << 30


def smallest_machine(pool: Pool, requests: dict[str, int]) -> dict[str, int]:
    """Bounds from below what the next node for a pod takes of a pool's limits."""
    least = {name: amount + 1 for name, amount in requests.items() if name in ("cpu", "memory")}
    if any(map(naming.vendor_of, requests)) and pool.gpu_variants and all(one.machines for one in pool.gpu_variants):
        machines = (machine for one in pool.gpu_variants for machine in one.machines if _holds(machine, requests))
        least["cpu"] = min((machine.cpus * 1000 for machine in machines), default=1)
    return least


def needs_an_overlay(template: NodeTemplate, requests: dict[str, int]) -> bool:
    """Tells whether Karpenter launches for a pod only under a NodeOverlay. No machine type lists a renamed resource."""
    renamed = (name for name in requests if naming.vendor_of(name) and name not in naming.DEFAULT_RESOURCE.values())
    return template.pool.is_karpenter and any(renamed)


def _members_offer(pool: Pool, resource: str, nodes: NodeIndex) -> Bits:
    return nodes.matching(pool.members) & nodes.offering.get(resource, 0)


def _is_partitioned(pool: Pool) -> bool:
    return any(key.startswith(_MIG_LABELS) or "-MIG-" in value for key, value in pool.labels.items())


def units_per_card(pool: Pool, resource: str, nodes: NodeIndex) -> int:
    """The most units of a resource that one card offers, judged by the pool's labels and its present nodes."""
    replicas = parse_integer(pool.labels.get(_REPLICAS, ""))
    if replicas is None and pool.labels.get("nvidia.com/gpu.sharing-strategy") in naming.REPLICATED:
        return UNLIMITED
    most = max(replicas or 1, 1) * (_MOST_SLICES if _is_partitioned(pool) else 1)
    members = _members_offer(pool, resource, nodes)
    by_cards = nodes.labels.get(pool.provider.cards, {}) if pool.provider else {}
    for cards, bits in (*by_cards.items(), ("1", members & ~union(list(by_cards.values())))):
        if bits & members:
            offered = int(nodes.allocatable[resource][nodes.mask(bits & members)].max())
            most = max(most, math.ceil(offered / max(parse_integer(cards) or 1, 1)))
    return most


def may_grow_unseen(context: Context, filtered: FilterResults | None = None) -> bool:
    """Tells whether nodes for this pod (by default, a GPU pod) could come from a pool that deskfit cannot read."""
    if context.fleet.sync_status.hides_nodes:
        return True
    if context.settings.autoscaler != "detect":
        return context.settings.autoscaler == "present"
    if AUTOSCALER_STATUS.name in context.fleet.sync_status.incomplete:
        return True
    if not _has_unread_autoscaler(context.fleet):
        return False
    if not any(kind == "DesktopPool" for kind, _ in context.fleet.pools):
        return True
    # Whoever declares pools is taken to declare every GPU pool, but not every other.
    if filtered is None or any(map(context.hardware.is_gpu_resource, filtered.pod.requests)):
        return False
    return not any(template.room for template in node_templates(filtered))


def _runs(fleet: Fleet, *apps: str) -> bool:
    return any(app in fleet.pods.labels.get(key, ()) for key in _APP_LABELS for app in apps)


def runs_cluster_autoscaler(fleet: Fleet) -> bool:
    has_tainted = any(taint.key in _AUTOSCALER_TAINTS for taint in fleet.nodes.taints)
    return bool(fleet.autoscaler_status) or _runs(fleet, *_AUTOSCALER_APPS) or has_tainted


def _has_unread_autoscaler(fleet: Fleet) -> bool:
    if runs_cluster_autoscaler(fleet):
        return True
    if "NodePool" in fleet.listed:
        return False
    in_use = fleet.nodes.labels.get(KARPENTER_POOL_LABEL, ())
    unread = _runs(fleet, "karpenter") and not any(kind == "NodePool" for kind, _ in fleet.pools)
    return unread or any(("NodePool", name) not in fleet.pools for name in in_use)
