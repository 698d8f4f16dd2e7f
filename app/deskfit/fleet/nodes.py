"""Nodes, indexed by label, taint and resource."""

import copy
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from operator import or_

import numpy as np

from deskfit.fleet.bits import Bits, Column, Mask, copy_nested, grown, slots, to_mask, toggle
from deskfit.model.names import HOSTNAME, MIG_CHANGING, MIG_STATE, REGION, ZONE
from deskfit.model.nodes import Node, PendingCapacity, Taint
from deskfit.model.selectors import NodeTerm, Requirement, Selector, parse_integer

NO_DOMAIN = -1
MIG_SETTLED = Requirement(MIG_STATE, "NotIn", MIG_CHANGING)  # every node comes to meet it
# Keeps sums over a node's pods inside int64.
LARGEST_AMOUNT = 2**53
_USUAL_TOPOLOGIES = (HOSTNAME, ZONE, REGION)

PredictCapacity = Callable[[Node], PendingCapacity | None]


class Domains:
    def __init__(self, size: int) -> None:
        self.codes: Column = np.full(size, NO_DOMAIN, np.int64)
        self.names: list[str] = []
        self.code_of: dict[str, int] = {}
        self._free: list[int] = []

    def copy(self) -> "Domains":
        twin = copy.copy(self)
        twin.codes, twin.names = self.codes.copy(), self.names.copy()
        twin.code_of, twin._free = self.code_of.copy(), self._free.copy()
        return twin

    def join(self, slot: int, value: str) -> None:
        if value not in self.code_of:
            if self._free:
                self.code_of[value] = self._free.pop()
                self.names[self.code_of[value]] = value
            else:
                self.code_of[value] = len(self.names)
                self.names.append(value)
        self.codes[slot] = self.code_of[value]

    def leave(self, slot: int, value: str, *, last: bool) -> None:
        self.codes[slot] = NO_DOMAIN
        if last:
            self._free.append(self.code_of.pop(value))


class NumberedNodes:
    def __init__(self, by_value: dict[str, Bits]) -> None:
        pairs = sorted((number, bits) for text, bits in by_value.items() if (number := parse_integer(text)) is not None)
        self._numbers = [number for number, _ in pairs]
        self._first = [0, *accumulate((bits for _, bits in pairs), or_)]  # the nodes of the first n numbers

    def below(self, bound: int) -> Bits:
        return self._first[bisect_left(self._numbers, bound)]

    def above(self, bound: int) -> Bits:
        return self._first[-1] ^ self._first[bisect_right(self._numbers, bound)]


class NodeIndex:
    """Indexes nodes, each in a slot. A slot outlives its node for as long as pods are bound to the node's name."""

    def __init__(self, pending_capacity: PredictCapacity | None = None) -> None:
        self.size = 8
        self.version = 0  # rises whenever a node changes in a way that placement can see
        self.records: list[Node | None] = []
        self.slot_of: dict[str, int] = {}
        self.present: Bits = 0
        self.vanished: Bits = 0  # gone, but expected back
        self.cordoned: Bits = 0
        self.labels: dict[str, dict[str, Bits]] = {}
        self.having: dict[str, Bits] = {}
        self.taints: dict[Taint, Bits] = {}
        self.offering: dict[str, Bits] = {}  # nodes with an allocatable amount above zero
        self.unsettled: dict[str, Bits] = {}  # by the prefix of the labels and resources still to come
        self.allocatable: dict[str, Column] = {}
        self.potential: dict[str, Column] = {}  # allocatable, once drivers have started and devices are healthy
        self._predict = pending_capacity
        self._pending: dict[int, PendingCapacity] = {}
        self._holds: dict[int, int] = {}
        self._free: list[int] = []
        self._naming: dict[str, Bits] = {}  # the nodes that have an amount of each resource, be it zero
        self._domains = {key: Domains(self.size) for key in _USUAL_TOPOLOGIES}
        self._numbered: dict[str, NumberedNodes] = {}  # built when a key is first compared with Gt or Lt

    def copy(self) -> "NodeIndex":
        twin = copy.copy(self)
        twin.records, twin.slot_of = self.records.copy(), self.slot_of.copy()
        twin.labels, twin.having, twin.taints = copy_nested(self.labels), self.having.copy(), self.taints.copy()
        twin.offering, twin.unsettled, twin._naming = self.offering.copy(), self.unsettled.copy(), self._naming.copy()
        twin.allocatable, twin.potential = copy_nested(self.allocatable), copy_nested(self.potential)
        twin._pending, twin._holds, twin._free = self._pending.copy(), self._holds.copy(), self._free.copy()
        # Readers on other threads add to these two, so each is first copied in one step.
        twin._domains, twin._numbered = copy_nested(self._domains.copy()), self._numbered.copy()
        return twin

    def put(self, node: Node, *, vanished: bool = False) -> None:
        slot = self.slot_of.get(node.name)
        if slot is not None and self.records[slot] == node and bool(self.vanished >> slot & 1) == vanished:
            return
        slot = self.hold(node.name)
        self.remove(node.name)
        self.records[slot] = node
        if self._predict and (pending := self._predict(node)):
            self._pending[slot] = pending
        if vanished:
            self.vanished |= 1 << slot
        else:
            self.present |= 1 << slot
        self._index(slot, node, adding=True)

    def remove(self, name: str) -> None:
        slot = self.slot_of.get(name)
        if slot is None or (node := self.records[slot]) is None:
            return
        self._index(slot, node, adding=False)
        self.records[slot] = None
        self._pending.pop(slot, None)
        self.present &= ~(1 << slot)
        self.vanished &= ~(1 << slot)
        self.release(name)

    def hold(self, name: str) -> int:
        """Returns the slot of a node name, and reserves it until a matching `release`."""
        slot = self.slot_of.get(name)
        if slot is None:
            slot = self.slot_of[name] = self._free.pop() if self._free else self._new_slot()
        self._holds[slot] = self._holds.get(slot, 0) + 1
        return slot

    def release(self, name: str) -> None:
        slot = self.slot_of[name]
        self._holds[slot] -= 1
        if not self._holds[slot]:
            del self._holds[slot], self.slot_of[name]
            self._free.append(slot)

    def _new_slot(self) -> int:
        self.records.append(None)
        if len(self.records) > self.size:
            self.size += max(8, self.size // 16)
            for columns in (self.allocatable, self.potential):
                for name, column in columns.items():
                    columns[name] = grown(column, self.size)
            for domains in self._domains.values():
                domains.codes = grown(domains.codes, self.size, NO_DOMAIN)
        return len(self.records) - 1

    def _index(self, slot: int, node: Node, *, adding: bool) -> None:
        bit = 1 << slot
        self.version += 1
        for key, value in node.labels.items():
            self._index_label(slot, key, value, adding=adding)
        for taint in set(node.taints):
            toggle(self.taints, taint, bit)
        if node.cordoned:
            self.cordoned ^= bit
        pending = self._pending.get(slot) or PendingCapacity({})
        for prefix in set(pending.open_prefixes):
            toggle(self.unsettled, prefix, bit)
        for name in {*node.allocatable, *node.capacity, *pending.resources}:
            now = node.allocatable.get(name, 0)
            # Unhealthy devices stay in capacity; for cpu and memory the difference is reserved for good.
            later = max(now, pending.resources.get(name, 0), node.capacity.get(name, 0) if "/" in name else 0)
            if now:
                toggle(self.offering, name, bit)
            self._index_resource(slot, name, *((now, later) if adding else (0, 0)))

    def _index_label(self, slot: int, key: str, value: str, *, adding: bool) -> None:
        values = self.labels.setdefault(key, {})
        toggle(values, value, 1 << slot)
        toggle(self.having, key, 1 << slot)
        self._numbered.pop(key, None)
        if domains := self._domains.get(key):
            if adding:
                domains.join(slot, value)
            else:
                domains.leave(slot, value, last=value not in values)
        if not values:
            del self.labels[key]
            if key not in _USUAL_TOPOLOGIES:
                self._domains.pop(key, None)

    def _index_resource(self, slot: int, name: str, now: int, later: int) -> None:
        toggle(self._naming, name, 1 << slot)
        for columns, amount in ((self.allocatable, now), (self.potential, later)):
            if name not in self._naming:
                del columns[name]
                continue
            if name not in columns:
                columns[name] = np.zeros(self.size, np.int64)
            columns[name][slot] = min(amount, LARGEST_AMOUNT)

    @property
    def known(self) -> Bits:
        return self.present | self.vanished

    def get(self, name: str) -> Node | None:
        slot = self.slot_of.get(name)
        return None if slot is None else self.records[slot]

    def each(self, bits: Bits) -> Iterator[Node]:
        return (node for slot in slots(bits) if (node := self.records[slot]))

    def mask(self, bits: Bits) -> Mask:
        return to_mask(bits, self.size)

    def named(self, name: str) -> Bits:
        return 1 << self.slot_of[name] & self.known if name in self.slot_of else 0

    def domains(self, key: str) -> Domains:
        """The topology domains of a label key. They are built on first use, and kept current from then on."""
        domains = self._domains.get(key)
        if domains is None:
            domains = Domains(self.size)
            for value, bits in self.labels.get(key, {}).items():
                for slot in slots(bits):
                    domains.join(slot, value)
            if key in self.labels:
                self._domains[key] = domains
        return domains

    def is_per_node(self, key: str) -> bool:
        """Whether no two nodes share a value of this label."""
        return len(self.labels.get(key, ())) == self.having.get(key, 0).bit_count()

    def meeting(self, requirement: Requirement) -> Bits:
        """The known nodes, vanished ones included, that meet a requirement."""
        key, operator, wanted = requirement
        if operator in ("Gt", "Lt"):
            return self._comparing(requirement)
        bits, values = 0, self.labels.get(key)
        if operator in ("Exists", "DoesNotExist"):
            bits = self.having.get(key, 0)
        elif values:
            for value in wanted:
                if value in values:
                    bits |= values[value]
        return self.known & ~bits if operator in ("NotIn", "DoesNotExist") else bits

    def _comparing(self, requirement: Requirement) -> Bits:
        key, bound = requirement.key, requirement.bound
        if bound is None or key not in self.labels:
            return 0
        numbered = self._numbered.get(key) or self._numbered.setdefault(key, NumberedNodes(self.labels[key]))
        return numbered.above(bound) if requirement.operator == "Gt" else numbered.below(bound)

    def matching(self, selector: Selector, *, assume_ready: bool = False) -> Bits:
        """The nodes that match a selector. With `assume_ready`, a label that a starting node has yet to set is met."""
        assume_ready = assume_ready and bool(self.unsettled)
        bits = self.known
        for requirement in (rule for rule in selector if rule != MIG_SETTLED) if assume_ready else selector:
            met = self.meeting(requirement)
            if assume_ready and not requirement.broken:
                met |= self.awaiting(requirement.key) & ~self.having.get(requirement.key, 0)
            if not (bits := bits & met):
                break
        return bits

    def matching_any(self, terms: tuple[NodeTerm, ...] | None, *, assume_ready: bool = False) -> Bits:
        if terms is None:
            return self.known
        found = 0
        for term in terms:
            bits = self.matching(term.labels, assume_ready=assume_ready) if term.labels or term.names else 0
            for _, operator, names in term.names:
                listed = sum(map(self.named, set(names)))
                bits &= listed if operator == "In" else ~listed
            found |= bits
        return found

    def awaiting(self, name: str) -> Bits:
        """The nodes that may yet publish a label or a resource of this name."""
        bits = 0
        for prefix, nodes in self.unsettled.items():
            if name.startswith(prefix):
                bits |= nodes
        return bits
