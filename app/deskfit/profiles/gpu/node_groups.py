"""The kinds of GPU node in a fleet. Nodes whose GPU labels are equal are one kind, so 5,000 nodes make a few dozen."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from deskfit.fleet.bits import Bits, from_mask
from deskfit.fleet.fleet import Fleet
from deskfit.fleet.nodes import MIG_SETTLED
from deskfit.model.fields import Labels
from deskfit.model.pools import Pool
from deskfit.profiles.gpu import naming
from deskfit.profiles.hardware import Hardware, Signature


class NodeGroup(NamedTuple):
    signature: Signature
    nodes: Bits


class FutureNode(NamedTuple):
    """A kind of node that a pool can add."""

    signature: Signature
    pool: Pool
    resources: dict[str, int]


class NodeGroups:
    def __init__(self, hardware: Hardware, fleet: Fleet) -> None:
        self.hardware, self.fleet, self.nodes = hardware, fleet, fleet.nodes
        self.pools = [pool for pool in fleet.pools.values() if pool.max_nodes != 0]
        self._on_nodes = sorted(filter(hardware.is_gpu_resource, fleet.nodes.potential))

    @cached_property
    def kinds(self) -> list[NodeGroup]:
        groups = [NodeGroup((), self.nodes.known)] if self.nodes.known else []
        for key in sorted(filter(self.hardware.reads, self.nodes.labels)):
            having: dict[str | None, Bits] = {None: ~self.nodes.having[key]}
            for value, bits in self.nodes.labels[key].items():
                read = self.hardware.significant(key, value)
                having[read] = having.get(read, 0) | bits
            groups = [
                NodeGroup(signature if value is None else (*signature, (key, value)), alike)
                for signature, nodes in groups
                for value, bits in having.items()
                if (alike := nodes & bits)
            ]
        return groups

    @cached_property
    def future_nodes(self) -> list[FutureNode]:
        return [each for pool in self.pools for each in self._of_pool(pool)]

    @cached_property
    def resources(self) -> list[str]:
        of_pools = (name for future in self.future_nodes for name in future.resources)
        return sorted({*self._on_nodes, *filter(self.hardware.is_gpu_resource, of_pools)})

    @cached_property
    def in_mig_change(self) -> Bits:
        return self.nodes.known & ~self.nodes.meeting(MIG_SETTLED)

    @cached_property
    def model_labels(self) -> tuple[str, ...]:
        """The label keys by which this fleet's GPU nodes can be told from the others."""
        keys = (scheme.model for scheme in self.hardware.schemes)
        return tuple(dict.fromkeys(key for key in keys if key in self.nodes.labels))

    def able(self, resource: str, count: int = 1) -> Bits:
        """The nodes that offer at least `count` of a resource, or will when their drivers have started."""
        column = self.nodes.potential.get(resource)
        return 0 if column is None else from_mask(column >= count)

    def seats(self, nodes: Bits, resource: str, count: int) -> int:
        return int((self.nodes.potential[resource][self.nodes.mask(nodes)] // count).sum()) if nodes else 0

    def signatures(self, resource: str) -> tuple[Signature, ...]:
        """The GPU labels of each kind of node, present or future, on which a pod could get this resource."""
        able = self.able(resource)
        found = {kind.signature for kind in self.kinds if kind.nodes & able}
        return tuple(sorted(found | {each.signature for each in self.future_nodes if resource in each.resources}))

    def misleading(self, resource: str, sharing: str) -> tuple[str, Bits]:
        """The nodes on which a resource is not what the labels say, with a phrase that follows a count."""
        if sharing in naming.REPLICATED:
            # Beside a renamed resource, the plain one is the cards that are not shared.
            both = self.able(resource) & self.able(resource + naming.RENAMED)
            return f"offer whole cards as {resource}", both
        column, found = self.nodes.allocatable.get(resource), 0
        if sharing == "exclusive" and column is not None:
            for signature, nodes in self.kinds:
                cards = self.hardware.whole_cards(dict(signature), self.hardware.device(signature, resource))
                found |= 0 if cards is None else nodes & from_mask(column > cards)
        return "offer more GPUs than they have cards", found

    def _signature(self, labels: Labels) -> Signature:
        read = ((key, self.hardware.significant(key, labels[key])) for key in filter(self.hardware.reads, labels))
        return tuple(sorted((key, value) for key, value in read if value is not None))

    def _of_pool(self, pool: Pool) -> Iterator[FutureNode]:
        members = self.nodes.matching(pool.members)
        offered = [name for name in self._on_nodes if members & self.nodes.offering.get(name, 0)]
        for variant in pool.with_gpus:
            for labels in self._label_sets(variant):
                resources = self.hardware.expected(labels) if pool.allocatable is None else pool.allocatable
                if pool.allocatable is None and offered and resources:
                    # Its nodes show under which names the device plugin offers the cards, which labels may not.
                    resources = dict.fromkeys(offered, max(resources.values()))
                yield FutureNode(self._signature(labels), variant, {name: n for name, n in resources.items() if n})

    def _label_sets(self, pool: Pool) -> list[Labels]:
        """The label sets of a pool's future nodes: its fixed labels, with each model that it allows."""
        models = {scheme.model for scheme in self.hardware.schemes}
        fixed, variants = dict(pool.labels), []
        for rule in pool.requirements:
            if rule.operator != "In" or rule.key in fixed:
                continue
            if rule.key in models:
                variants += [{rule.key: value} for value in rule.values]
            elif len(rule.values) == 1:
                fixed[rule.key] = rule.values[0]
        return [fixed | variant for variant in variants] or [fixed]
