"""Every filter of the scheduler, run for one pod over the whole fleet at once."""

from functools import reduce

import numpy as np

from deskfit.fleet.bits import Bits
from deskfit.model.pods import PodShape
from deskfit.model.selectors import Selector
from deskfit.placement import node_rules, pod_affinity, room
from deskfit.placement.problem import HOST_PORT, Apart, Problem
from deskfit.placement.spread import spreadings
from deskfit.placement.volumes import Ties
from deskfit.placement.world import World


def union(sets: "list[Bits]") -> Bits:
    return reduce(int.__or__, sets, 0)


class Survey:
    """Each filter's own result is kept, so that findings can say which rule removes which nodes."""

    def __init__(self, world: World, pod: PodShape, ties: Ties, siblings: Selector | None = None) -> None:
        fleet, nodes = world.fleet, world.fleet.nodes
        self.world, self.pod, self.ties = world, pod, ties
        scheduled = not pod.node_name
        self.attracted = world.nodes & node_rules.attracted(nodes, pod, hopeful=world.nodes_recover)
        self.taints = node_rules.untolerated(nodes, pod)
        self.cordoned = node_rules.cordoned(nodes, pod)
        self.tainted = union([bits for taint, bits in self.taints.items() if not world.passes(taint)])
        self.unavailable = 0
        if not world.nodes_recover:
            self.unavailable = self.cordoned | union([b for taint, b in self.taints.items() if world.passes(taint)])
        self.near_volumes = ties.allowed(nodes) if scheduled else nodes.known
        self.ports_taken = room.ports_taken(world, pod)
        self.free = room.free(world, pod)
        self.room = room.replicas_per_node(self.free, pod.requests)
        self.spreadings = spreadings(world, pod, self.taints) if scheduled else []
        self.repelling = pod_affinity.repelling(world, pod) if scheduled else []
        self.repelled_by = pod_affinity.repelled_by(world, pod) if scheduled else []
        self.attractions = [pod_affinity.Attraction(world.nodes)]
        if scheduled and pod.affinity:
            self.attractions = pod_affinity.attractions(world, pod, siblings)
        self.apart = [
            pod_affinity.apart_rule(fleet, key) for key in pod_affinity.self_repelling_keys(fleet, pod) if scheduled
        ]
        if pod.ports:
            self.apart.append(Apart(HOST_PORT, np.arange(nodes.size), per_node=True))

    @property
    def eligible(self) -> Bits:
        """The nodes that the pod may use, whatever runs on them."""
        return self.attracted & ~self.tainted & ~self.unavailable & self.near_volumes

    @property
    def closed(self) -> Bits:
        """The nodes that anti-affinity with existing pods closes."""
        return union([repulsion.nodes for repulsion in self.repelling + self.repelled_by])

    @property
    def unspread(self) -> Bits:
        return union([spreading.unlabelled | spreading.skewed for spreading in self.spreadings])

    def problems(self, among: Bits = -1) -> list[Problem]:
        """One for each way in which pod affinity can be met; in the present world there is exactly one."""
        passing = among & self.eligible & ~self.ports_taken & ~self.closed & ~self.unspread
        even = tuple([spreading.rule for spreading in self.spreadings if spreading.rule])
        mask = self.world.fleet.nodes.mask
        return [
            Problem(self.room * mask(passing & attraction.nodes), tuple(self.apart), even, attraction.together)
            for attraction in self.attractions
        ]
