"""The seats that pools can still add for one pod."""

from deskfit.autoscaler.node_templates import node_templates, units_per_card
from deskfit.fleet.bits import Bits, union
from deskfit.model.names import HOSTNAME
from deskfit.model.pools import Pool
from deskfit.profiles.gpu import naming
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.framework import Blame
from deskfit.scheduler.node_template import NodeTemplate
from deskfit.solver.problem import HOST_PORT, UNLIMITED

PoolKey = tuple[str, str]  # its kind and name


def replicas_on_one(template: NodeTemplate, filtered: FilterResults) -> int:
    """Counts the replicas that one new node takes, with their anti-affinity."""
    kept_apart = any(rule.key in (HOST_PORT, HOSTNAME) or template.value(rule.key) for rule in filtered.anti_affinity)
    return min(template.room, 1) if kept_apart else template.room


def headroom(filtered: FilterResults, template: NodeTemplate, members: Bits) -> int:
    """Counts the most pods that a pool's size and limits allow on new nodes, beside these members.

    Under a limit on GPUs, a node that is up counts with all its slices, and a new machine with its cards alone.
    """
    nodes, requests, pool = filtered.scenario.fleet.nodes, filtered.pod.requests, template.pool
    seats = max(0, template.nodes - members.bit_count()) * replicas_on_one(template, filtered)
    for name, limit in pool.limits.items():
        used = int(nodes.allocatable[name][nodes.mask(members)].sum()) if name in nodes.allocatable else 0
        left = max(0, limit - used)
        if name in requests:
            units = units_per_card(pool, name, nodes) if naming.vendor_of(name) else 1
            seats = min(seats, left * units // requests[name])
        elif not left and "/" not in name:
            seats = 0
    return min(seats, UNLIMITED)


class Growth:
    """What the pools can add for a pod right now, in the domains that HA leaves open to it."""

    def __init__(self, filtered: FilterResults) -> None:
        self._filtered = filtered
        self._templates = [node for node in node_templates(filtered) if node.room and self._is_open(node)]
        self.seats: dict[PoolKey, int] = {}
        for node in self._templates:
            key = node.pool.kind, node.pool.name
            self.seats[key] = max(self.seats.get(key, 0), headroom(filtered, node, self._settled_members(node.pool)))

    def domains(self, key: str) -> int:
        """Counts the values of a topology key that the new nodes can have."""
        if key == HOSTNAME:
            pools = {(node.pool.kind, node.pool.name): node for node in self._templates}.values()
            return sum(max(0, node.nodes - self._settled_members(node.pool).bit_count()) for node in pools)
        values = {node.value(key) for node in self._templates}
        return UNLIMITED if None in values else len(values)

    def _is_open(self, node: NodeTemplate) -> bool:
        """A new node is of no use in a domain that HA has closed."""
        filtered, nodes = self._filtered, self._filtered.scenario.fleet.nodes
        for why in filtered.rejections:
            key = getattr(why.subject, "key", "") if why.reason.blame is Blame.OTHER_PODS else ""
            if key and why.nodes & nodes.labels.get(key, {}).get(node.value(key) or "", 0):
                return False
        for spread in filtered.spreads:
            code = nodes.domains(spread.key).code_of.get(node.value(spread.key) or "")
            if code is not None and not spread.quotas()[code]:
                return False
        return True

    def _settled_members(self, pool: Pool) -> int:
        """A node that is still starting offers no seat yet, so it counts as one that is to come."""
        scenario, nodes = self._filtered.scenario, self._filtered.scenario.fleet.nodes
        starting = union([*nodes.unsettled.values(), *(nodes.taints.get(taint, 0) for taint in pool.startup_taints)])
        return nodes.matching(pool.members) & scenario.nodes & ~starting
